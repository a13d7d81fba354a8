// SPDX-License-Identifier: GPL-2.0

/* The device's identity and limits, and the faults that a test can inject. */

#include <linux/module.h>

#include "adapter.h"

const struct profile *profile;
struct ib_device_ops provider;

static const struct profile *next_profile;
static struct device *dma_device;
/* The one device, from its registration until it is freed. */
static struct ib_device *adapter;

static int set_profile(const char *name, const struct kernel_param *unused)
{
	const struct profile *found = find_profile(name);

	if (!found)
		return -EINVAL;
	WRITE_ONCE(next_profile, found);
	return 0;
}

static int get_profile(char *text, const struct kernel_param *unused)
{
	return sysfs_emit(text, "%s\n", READ_ONCE(next_profile)->name);
}

static const struct kernel_param_ops profile_ops = { .set = set_profile, .get = get_profile };
module_param_cb(profile, &profile_ops, NULL, 0644);
MODULE_PARM_DESC(profile, "The driver that the next device acts as");

static int node = NUMA_NO_NODE;
module_param(node, int, 0644);
MODULE_PARM_DESC(node, "The NUMA node of the next device");

static void dispatch(enum ib_event_type type)
{
	ib_dispatch_event(&(struct ib_event) {
		.device = adapter, .element.port_num = 1, .event = type,
	});
}

/* Each is only reported, and nothing is flushed, so that only the report can end a link. */
static int inject(const char *fault, const struct kernel_param *unused)
{
	if (!adapter)
		return -ENODEV;
	if (sysfs_streq(fault, "device_fatal"))
		dispatch(IB_EVENT_DEVICE_FATAL);
	else if (sysfs_streq(fault, "port_error"))
		dispatch(IB_EVENT_PORT_ERR);
	else if (sysfs_streq(fault, "port_active"))
		dispatch(IB_EVENT_PORT_ACTIVE);
	else if (!completions_inject(fault))
		return -EINVAL;
	return 0;
}

static const struct kernel_param_ops inject_ops = { .set = inject };
module_param_cb(inject, &inject_ops, NULL, 0200);
MODULE_PARM_DESC(inject, "device_fatal, port_error, port_active, cq_error, poll or arm");

static int query_device(struct ib_device *device, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	int error = provider.query_device(device, attr, udata);

	attr->vendor_id = profile->vendor;
	attr->max_qp_wr = profile->max_qp_wr;
	attr->max_send_sge = profile->max_sge;
	attr->max_recv_sge = profile->max_sge;
	attr->max_sge_rd = profile->max_sge_rd;
	attr->max_fast_reg_page_list_len = profile->max_region_pages;
	attr->atomic_cap = profile->advertised >= ATOMICS_PLAIN ? IB_ATOMIC_HCA : IB_ATOMIC_NONE;
	attr->masked_atomic_cap = profile->advertised == ATOMICS_MASKED ? IB_ATOMIC_HCA :
									   IB_ATOMIC_NONE;
	return error;
}

/* The provider would take a process's DMA addresses for pointers. */
static int refuse_process(struct ib_ucontext *context, struct ib_udata *udata)
{
	return -EOPNOTSUPP;
}

static void dealloc_driver(struct ib_device *device)
{
	regions_reset();
	dma_check_none_left();
	provider.dealloc_driver(device);
	kernel_param_lock(THIS_MODULE);
	adapter = NULL;
	kernel_param_unlock(THIS_MODULE);
}

/* The providers call these three in place of their namesakes in ib_core. */
typeof(ib_register_device) lab_ib_register_device;
typeof(ib_device_get_by_netdev) lab_ib_device_get_by_netdev;
typeof(ib_unregister_driver) lab_ib_unregister_driver;

int lab_ib_register_device(struct ib_device *device, const char *name, struct device *unused)
{
	int error;

	if (cmpxchg(&adapter, NULL, device))
		return -EBUSY;
	profile = READ_ONCE(next_profile);
	provider = device->ops;
	device->ops.driver_id = profile->driver;
	device->ops.query_device = query_device;
	device->ops.alloc_ucontext = refuse_process;
	device->ops.dealloc_driver = dealloc_driver;
	completions_intercept(&device->ops);
	queue_pairs_intercept(&device->ops);
	regions_intercept(&device->ops);
	strscpy(device->node_desc, profile->name);
	set_dev_node(dma_device, READ_ONCE(node));
	device->dev.parent = dma_device;
	error = ib_register_device(device, name, dma_device);
	if (error)
		WRITE_ONCE(adapter, NULL);
	return error;
}
EXPORT_SYMBOL_GPL(lab_ib_register_device);

struct ib_device *lab_ib_device_get_by_netdev(struct net_device *netdev, enum rdma_driver_id id)
{
	return ib_device_get_by_netdev(netdev, id == provider.driver_id ? profile->driver : id);
}
EXPORT_SYMBOL_GPL(lab_ib_device_get_by_netdev);

void lab_ib_unregister_driver(enum rdma_driver_id id)
{
	ib_unregister_driver(id == provider.driver_id ? profile->driver : id);
}
EXPORT_SYMBOL_GPL(lab_ib_unregister_driver);

static int __init adapter_init(void)
{
	profile = next_profile;
	if (!profile)
		return -EINVAL;
	dma_device = dma_init();
	return PTR_ERR_OR_ZERO(dma_device);
}
module_init(adapter_init);

static void __exit adapter_exit(void)
{
	dma_exit();
}
module_exit(adapter_exit);

MODULE_DESCRIPTION("Makes rxe or siw act as the driver of an RDMA adapter, for tests");
MODULE_LICENSE("GPL");
