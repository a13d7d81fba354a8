// SPDX-License-Identifier: GPL-2.0

/*
 * The device's DMA. The guest boots with swiotlb=force, so the provider sees only bounce buffers.
 * The DMA API's tracepoints tell of each mapping, since Debian's kernel has no DMA_API_DEBUG.
 */

#include <linux/dma-direct.h>
#include <linux/interval_tree_generic.h>
#include <linux/platform_device.h>
#include <linux/swiotlb.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "adapter.h"

struct mapping {
	struct rb_node node;
	struct list_head spare;
	u64 first, last, subtree_last;
	u64 serial;
	enum dma_data_direction direction;
	/* The entries of its scatterlist, or 0 for a single mapping. */
	int entries;
	/* The requests and the valid regions through which the device can reach it. */
	atomic_t holds;
};

#define FIRST(mapping) ((mapping)->first)
#define LAST(mapping) ((mapping)->last)
INTERVAL_TREE_DEFINE(struct mapping, node, u64, subtree_last, FIRST, LAST, static, tree)

static struct platform_device *platform;
static DEFINE_SPINLOCK(lock);
static struct rb_root_cached live = RB_ROOT_CACHED;
/* One for each bounce buffer, so that a tracepoint never allocates. */
static struct mapping *all;
static size_t used;
static LIST_HEAD(spares);
static u64 serial;

static bool any_direction;
module_param(any_direction, bool, 0444);
MODULE_PARM_DESC(any_direction, "An unmapping may name another direction than its mapping");

static unsigned int far_buffers;
module_param(far_buffers, uint, 0644);
MODULE_PARM_DESC(far_buffers, "Counts receive buffers that are not on the device's NUMA node");

static void add(u64 address, size_t len, enum dma_data_direction direction, int entries)
{
	struct mapping *mapping;

	guard(spinlock_irqsave)(&lock);
	mapping = list_first_entry_or_null(&spares, struct mapping, spare);
	if (mapping)
		list_del(&mapping->spare);
	else
		mapping = &all[used++];
	*mapping = (struct mapping) {
		.first = address, .last = address + len - 1, .serial = ++serial,
		.direction = direction, .entries = entries,
	};
	tree_insert(mapping, &live);
}

/*
 * A single unmapping is traced after the fact, when another CPU may have the buffer again. So two
 * mappings can overlap for a moment, of which the older is going and the newer is in use.
 */
#define for_each_overlap(mapping, address) \
	for (struct mapping *mapping = tree_iter_first(&live, address, address); mapping; \
	     mapping = tree_iter_next(mapping, address, address))

static void remove(u64 address, size_t len, enum dma_data_direction direction, int entries)
{
	struct mapping *found = NULL;

	guard(spinlock_irqsave)(&lock);
	for_each_overlap(mapping, address)
		if (mapping->first == address && mapping->last == address + len - 1 &&
		    (mapping->direction == direction || any_direction) &&
		    mapping->entries == entries &&
		    (!found || mapping->serial < found->serial))
			found = mapping;
	if (!found) {
		breach("an unmapping of %zu bytes matches no mapping", len);
		return;
	}
	tree_remove(found, &live);
	if (atomic_read(&found->holds))
		breach("%zu bytes are unmapped while the device can reach them", len);
	else
		list_add(&found->spare, &spares);
}

static struct mapping *find(u64 address, size_t len)
{
	struct mapping *found = NULL;

	for_each_overlap(mapping, address)
		if (address + len - 1 <= mapping->last && (!found || mapping->serial > found->serial))
			found = mapping;
	return found;
}

static bool allows(const struct mapping *mapping, enum dma_data_direction direction)
{
	return mapping && (mapping->direction == direction || mapping->direction == DMA_BIDIRECTIONAL);
}

/* Returns NULL after a breach. */
struct mapping *dma_hold(u64 address, u32 len, enum dma_data_direction direction)
{
	struct mapping *found;

	guard(spinlock_irqsave)(&lock);
	found = find(address, len);
	if (!allows(found, direction)) {
		breach("%u bytes at %#llx are not mapped in direction %d", len, address, direction);
		return NULL;
	}
	atomic_inc(&found->holds);
	return found;
}

void dma_release(struct mapping *mapping)
{
	atomic_dec(&mapping->holds);
}

/* rxe and siw take a pointer for a DMA address. */
u64 dma_to_provider(u64 address)
{
	return (uintptr_t)phys_to_virt(dma_to_phys(&platform->dev, address));
}

void dma_check_none_left(void)
{
	guard(spinlock_irqsave)(&lock);
	if (!RB_EMPTY_ROOT(&live.rb_root))
		breach("mappings outlive the device");
}

static void on_map(void *unused, struct device *dev, phys_addr_t physical, dma_addr_t address,
		   size_t len, enum dma_data_direction direction, unsigned long attrs)
{
	if (dev != &platform->dev || address == DMA_MAPPING_ERROR)
		return;
	add(address, len, direction, 0);
	/* Those of management datagrams are shorter. */
	if (direction == DMA_FROM_DEVICE && len > SZ_1K &&
	    pfn_to_nid(PHYS_PFN(physical)) != dev_to_node(dev))
		far_buffers++;
}

static void on_unmap(void *unused, struct device *dev, dma_addr_t address, size_t len,
		     enum dma_data_direction direction, unsigned long attrs)
{
	if (dev == &platform->dev)
		remove(address, len, direction, 0);
}

static void on_map_sg(void *unused, struct device *dev, struct scatterlist *list, int entries,
		      int mapped, enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *sg;
	int i;

	if (dev == &platform->dev)
		for_each_sg(list, sg, mapped, i)
			add(sg_dma_address(sg), sg_dma_len(sg), direction, entries);
}

static void on_unmap_sg(void *unused, struct device *dev, struct scatterlist *list, int entries,
			enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *sg;
	int i;

	if (dev == &platform->dev)
		for_each_sg(list, sg, entries, i)
			remove(sg_dma_address(sg), sg_dma_len(sg), direction, entries);
}

static void on_sync(void *unused, struct device *dev, dma_addr_t address, size_t len,
		    enum dma_data_direction direction)
{
	struct mapping *found;

	if (dev != &platform->dev || !len)
		return;
	guard(spinlock_irqsave)(&lock);
	found = find(address, len);
	if (!allows(found, direction))
		breach("a sync of %zu bytes matches no mapping", len);
}

static struct {
	const char *name;
	void *probe;
	struct tracepoint *point;
} probes[] = {
	{ "dma_map_phys", on_map },
	{ "dma_unmap_phys", on_unmap },
	{ "dma_map_sg", on_map_sg },
	{ "dma_unmap_sg", on_unmap_sg },
	{ "dma_sync_single_for_cpu", on_sync },
	{ "dma_sync_single_for_device", on_sync },
};

static void attach(struct tracepoint *point, void *attached)
{
	for (size_t i = 0; i < ARRAY_SIZE(probes); i++)
		if (!strcmp(point->name, probes[i].name) &&
		    !tracepoint_probe_register(point, probes[i].probe, NULL)) {
			probes[i].point = point;
			++*(size_t *)attached;
		}
}

struct device *dma_init(void)
{
	size_t attached = 0;

	platform = platform_device_register_full(&(struct platform_device_info) {
		.name = KBUILD_MODNAME, .id = PLATFORM_DEVID_NONE, .dma_mask = DMA_BIT_MASK(64),
	});
	if (IS_ERR(platform))
		return ERR_CAST(platform);
	if (is_swiotlb_force_bounce(&platform->dev))
		all = vmalloc_array(platform->dev.dma_io_tlb_mem->nslabs + nr_cpu_ids, sizeof(*all));
	if (all)
		for_each_kernel_tracepoint(attach, &attached);
	if (attached == ARRAY_SIZE(probes))
		return &platform->dev;
	pr_err("lab_adapter: it needs swiotlb=force, and the tracepoints of the DMA API\n");
	dma_exit();
	return ERR_PTR(-ENODEV);
}

void dma_exit(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(probes); i++)
		if (probes[i].point)
			tracepoint_probe_unregister(probes[i].point, probes[i].probe, NULL);
	tracepoint_synchronize_unregister();
	vfree(all);
	platform_device_unregister(platform);
}
