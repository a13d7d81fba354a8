// SPDX-License-Identifier: GPL-2.0

/* Regions: their sizes, their keys, and for how long the device can reach their memory. */

#include "adapter.h"

struct segment {
	u64 address;
	u32 len;
	/* Set from the registration until it is known to have ended. */
	struct mapping *hold;
};

struct region {
	struct ib_mr *mr;
	u32 pages;
	bool is_valid;
	int count;
	/* What the provider is given in place of the caller's list. */
	struct scatterlist *list;
	struct segment segments[];
};

/* By the index of their key. */
static DEFINE_XARRAY_FLAGS(regions, XA_FLAGS_LOCK_IRQ);
static DEFINE_MUTEX(firmware);
static struct task_struct *allocator;

static unsigned int allocations, deregistrations, failing_deregistrations;
module_param(allocations, uint, 0444);
MODULE_PARM_DESC(allocations, "Counts calls of ib_alloc_mr");
module_param(deregistrations, uint, 0444);
MODULE_PARM_DESC(deregistrations, "Counts calls of ib_dereg_mr");
module_param(failing_deregistrations, uint, 0644);
MODULE_PARM_DESC(failing_deregistrations, "So many calls of ib_dereg_mr fail, and change nothing");

/* The providers call this in place of its namesake. A region's index is then the lowest free one. */
typeof(__xa_alloc_cyclic) lab___xa_alloc_cyclic;

int lab___xa_alloc_cyclic(struct xarray *array, u32 *id, void *entry, struct xa_limit limit,
			  u32 *next, gfp_t flags)
{
	if (READ_ONCE(allocator) == current && profile->key_rule != KEYS_FRESH)
		*next = limit.min;
	return __xa_alloc_cyclic(array, id, entry, limit, next, flags);
}
EXPORT_SYMBOL_GPL(lab___xa_alloc_cyclic);

static void invalidate(struct region *region)
{
	for (int i = 0; region->is_valid && i < region->count; i++)
		if (region->segments[i].hold)
			dma_release(region->segments[i].hold);
	region->is_valid = false;
}

static void free_region(struct region *region)
{
	kfree(region->list);
	kfree(region);
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct region *region;
	struct ib_mr *mr;

	if (pages > profile->max_region_pages) {
		breach("a region has %u pages, of %u", pages, profile->max_region_pages);
		return ERR_PTR(-EINVAL);
	}
	region = kzalloc(struct_size(region, segments, pages), GFP_KERNEL);
	if (!region)
		return ERR_PTR(-ENOMEM);
	region->pages = pages;
	region->list = kcalloc(pages, sizeof(*region->list), GFP_KERNEL);

	guard(mutex)(&firmware);
	allocations++;
	WRITE_ONCE(allocator, current);
	mr = region->list ? provider.alloc_mr(pd, type, pages) : ERR_PTR(-ENOMEM);
	WRITE_ONCE(allocator, NULL);
	region->mr = mr;
	if (!IS_ERR(mr) && xa_insert_irq(&regions, mr->rkey >> 8, region, GFP_KERNEL)) {
		provider.dereg_mr(mr, NULL);
		mr = ERR_PTR(-ENOMEM);
	}
	if (IS_ERR(mr))
		free_region(region);
	else if (profile->key_rule != KEYS_FRESH)
		ib_update_fast_reg_key(mr, profile->key_rule == KEYS_COUNTED ? allocations : 0);
	return mr;
}

static int destroy(struct region *region)
{
	int error;

	xa_erase_irq(&regions, region->mr->rkey >> 8);
	error = provider.dereg_mr(region->mr, NULL);
	invalidate(region);
	free_region(region);
	return error;
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	/* That of a protection domain itself. */
	if (mr->type != IB_MR_TYPE_MEM_REG)
		return provider.dereg_mr(mr, udata);
	guard(mutex)(&firmware);
	deregistrations++;
	if (!failing_deregistrations)
		return destroy(xa_load(&regions, mr->rkey >> 8));
	failing_deregistrations--;
	return -EIO;
}

static int map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int count, unsigned int *offset)
{
	struct region *region = xa_load(&regions, mr->rkey >> 8);
	struct scatterlist *sg;
	int i, mapped;

	if (region->is_valid) {
		breach("a region is mapped anew while it is valid");
		return -EINVAL;
	}
	count = min_t(u32, count, region->pages);
	sg_init_table(region->list, count);
	for_each_sg(list, sg, count, i) {
		region->segments[i] = (struct segment) { sg_dma_address(sg), sg_dma_len(sg) };
		sg_dma_address(&region->list[i]) = dma_to_provider(sg_dma_address(sg));
		sg_dma_len(&region->list[i]) = sg_dma_len(sg);
	}
	/* It stops at a gap, as a driver does, since both use ib_sg_to_pages(). */
	mapped = provider.map_mr_sg(mr, region->list, count, offset);
	region->count = max(mapped, 0);
	return mapped;
}

int regions_register(struct ib_reg_wr *wr)
{
	struct region *region = xa_load(&regions, wr->key >> 8);
	bool is_written = wr->access & IB_ACCESS_LOCAL_WRITE;

	if (wr->access & IB_ACCESS_REMOTE_ATOMIC && profile->refuses_atomic_access) {
		breach("a registration asks for atomic access");
		return -EINVAL;
	}
	if (!region || region->is_valid) {
		breach("key %#x names no idle region", wr->key);
		return -EINVAL;
	}
	if (profile->ignores_atomic_access)
		wr->access &= ~IB_ACCESS_REMOTE_ATOMIC;
	for (struct segment *at = region->segments; at < region->segments + region->count; at++)
		at->hold = dma_hold(at->address, at->len, is_written ? DMA_FROM_DEVICE : DMA_TO_DEVICE);
	region->is_valid = true;
	return 0;
}

void regions_invalidated(u32 key)
{
	struct region *region = xa_load(&regions, key >> 8);

	if (region)
		invalidate(region);
}

/* The device is going, which ends even the regions that could not be deregistered. */
void regions_reset(void)
{
	struct region *region;
	unsigned long index;

	guard(mutex)(&firmware);
	xa_for_each(&regions, index, region)
		destroy(region);
}

void regions_intercept(struct ib_device_ops *ops)
{
	ops->alloc_mr = alloc_mr;
	ops->dereg_mr = dereg_mr;
	ops->map_mr_sg = map_mr_sg;
}
