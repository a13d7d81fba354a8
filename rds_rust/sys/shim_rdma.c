// SPDX-License-Identifier: GPL-2.0

/* The part of the shim that is for ib_core and rdma_cm. */

#include <linux/error-injection.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

/* Verbs */

/* What a device can do. A field that has no comment is that of struct ib_device_attr. */
struct rds_rust_limits {
	u32 max_qp_wr, max_cqe, max_send_sge, max_sge_rd, max_mr;
	u32 max_region_pages;		/* The pages that one fast registration covers. */
	u32 max_initiator_depth;	/* Reads and atomics in flight from a queue pair. */
	u32 max_responder_resources;	/* Those in flight towards it. */
	u32 near_vectors;		/* So many completion interrupts, from 0, are on its node. */
	u32 signaled_len;		/* A SEND of so many bytes costs less if it is signaled. */
	int node;			/* Its NUMA node, or NUMA_NO_NODE. */
	enum rdma_driver_id driver;	/* Its driver. */
	bool iwarp;			/* It is an iWARP device. */
	bool unfixed_siw;		/* It is siw, without the patches in siw/. */
	bool regions;			/* It has fast registration. */
	bool invalidation;		/* IB_WR_LOCAL_INV ends all access to a region. */
	bool atomics, masked_atomics;	/* It posts these operations. */
	bool atomic_access;		/* Its regions can allow peers' atomics. */
	bool inline_data, fences;	/* These send flags work. */
};

/* As advertised. Drivers spread their interrupts by cpumask_local_spread(), nearest CPU first. */
void rds_rust_device_limits(struct ib_device *device, struct rds_rust_limits *limits)
{
	int node = ibdev_to_node(device);
	u32 near_cpus = node == NUMA_NO_NODE ? 0 : cpumask_weight(cpumask_of_node(node));

	*limits = (struct rds_rust_limits) {
		.max_qp_wr = device->attrs.max_qp_wr,
		.max_cqe = device->attrs.max_cqe,
		.max_send_sge = device->attrs.max_send_sge,
		.max_sge_rd = device->attrs.max_sge_rd,
		.max_mr = device->attrs.max_mr,
		.max_region_pages = device->attrs.max_fast_reg_page_list_len,
		.max_initiator_depth = device->attrs.max_qp_init_rd_atom,
		.max_responder_resources = device->attrs.max_qp_rd_atom,
		.near_vectors = min_not_zero(near_cpus, (u32)device->num_comp_vectors),
		.signaled_len = U32_MAX,
		.node = node,
		.driver = device->ops.driver_id,
		.iwarp = device->node_type == RDMA_NODE_RNIC,
		.unfixed_siw = device->ops.driver_id == RDMA_DRIVER_SIW &&
			       !strnstr(device->node_desc, KBUILD_MODNAME, IB_DEVICE_NODE_DESC_MAX),
		.regions = device->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS,
		.atomics = device->attrs.atomic_cap != IB_ATOMIC_NONE,
		.masked_atomics = device->attrs.masked_atomic_cap != IB_ATOMIC_NONE,
		.atomic_access = device->attrs.atomic_cap != IB_ATOMIC_NONE,
		.invalidation = true,
		.inline_data = true,
		.fences = true,
	};
}

void rds_rust_init_client(struct ib_client *client, int (*add)(struct ib_device *),
			  void (*remove)(struct ib_device *, void *))
{
	*client = (struct ib_client) { .name = KBUILD_MODNAME, .add = add, .remove = remove };
}

const char *rds_rust_device_name(struct ib_device *device) { return device->name; }
static_assert(IB_DEVICE_NAME_MAX == 64);
struct ib_pd *rds_rust_alloc_pd(struct ib_device *device) { return ib_alloc_pd(device, 0); }
void rds_rust_dealloc_pd(struct ib_pd *pd) { ib_dealloc_pd(pd); }
u32 rds_rust_local_dma_lkey(struct ib_pd *pd) { return pd->local_dma_lkey; }
bool rds_rust_device_try_get(struct ib_device *device) { return ib_device_try_get(device); }
void rds_rust_destroy_cq(struct ib_cq *cq) { ib_destroy_cq(cq); }
int rds_rust_poll_cq(struct ib_cq *cq, int max, struct ib_wc *wc) { return ib_poll_cq(cq, max, wc); }
int rds_rust_req_notify_cq(struct ib_cq *cq, u32 flags) { return ib_req_notify_cq(cq, flags); }
u32 rds_rust_qp_number(struct ib_qp *qp) { return qp->qp_num; }
int rds_rust_dereg_mr(struct ib_mr *mr) { return ib_dereg_mr(mr); }
u32 rds_rust_mr_lkey(struct ib_mr *mr) { return mr->lkey; }
u32 rds_rust_mr_rkey(struct ib_mr *mr) { return mr->rkey; }
u64 *rds_rust_mr_iova(struct ib_mr *mr) { return &mr->iova; }
void rds_rust_mr_set_key(struct ib_mr *mr, u8 key) { ib_update_fast_reg_key(mr, key); }
struct page *rds_rust_sg_page(const struct scatterlist *sg) { return sg_page((void *)sg); }
u64 rds_rust_sg_dma_address(const struct scatterlist *sg) { return sg_dma_address(sg); }
u32 rds_rust_sg_dma_len(const struct scatterlist *sg) { return sg_dma_len(sg); }

struct ib_cq *rds_rust_create_cq(struct ib_device *device, ib_comp_handler handler,
				 void (*event)(struct ib_event *, void *), void *context,
				 const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(device, handler, event, context, attr);
}

int rds_rust_qp_to_error(struct ib_qp *qp)
{
	return ib_modify_qp(qp, &(struct ib_qp_attr) { .qp_state = IB_QPS_ERR }, IB_QP_STATE);
}

bool rds_rust_qp_is_not_sending(struct ib_qp *qp)
{
	struct ib_qp_init_attr init_attr = {};
	struct ib_qp_attr attr = {};

	return !ib_query_qp(qp, &attr, IB_QP_STATE, &init_attr) && attr.qp_state != IB_QPS_RTS;
}

int rds_rust_post_send(struct ib_qp *qp, const struct ib_send_wr *chain)
{
	return ib_post_send(qp, chain, NULL);
}

int rds_rust_post_recv(struct ib_qp *qp, const struct ib_recv_wr *chain)
{
	return ib_post_recv(qp, chain, NULL);
}

int rds_rust_dma_map(struct ib_device *device, void *cpu, size_t len,
		     enum dma_data_direction direction, u64 *address)
{
	*address = ib_dma_map_single(device, cpu, len, direction);
	return ib_dma_mapping_error(device, *address);
}

/* Whether a mapping that the device has had may be a bounce buffer, or be cached. */
bool rds_rust_dma_needs_sync(struct ib_device *device)
{
	return !ib_uses_virt_dma(device) && dma_dev_need_sync(device->dma_device);
}

int rds_rust_dma_map_part(struct ib_device *device, struct page *page, size_t offset, size_t len,
			  enum dma_data_direction direction, u64 *address)
{
	*address = ib_dma_map_page(device, page, offset, len, direction);
	return ib_dma_mapping_error(device, *address);
}

void rds_rust_dma_unmap(struct ib_device *device, u64 address, size_t len,
			enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, address, len, direction);
}

void rds_rust_dma_unmap_synced(struct ib_device *device, u64 address, size_t len,
			       enum dma_data_direction direction)
{
	if (!ib_uses_virt_dma(device))
		dma_unmap_single_attrs(device->dma_device, address, len, direction,
				       DMA_ATTR_SKIP_CPU_SYNC);
}

void rds_rust_dma_sync_for_cpu(struct ib_device *device, u64 address, size_t len,
			       enum dma_data_direction direction)
{
	ib_dma_sync_single_for_cpu(device, address, len, direction);
}

void rds_rust_dma_sync_for_device(struct ib_device *device, u64 address, size_t len,
				  enum dma_data_direction direction)
{
	ib_dma_sync_single_for_device(device, address, len, direction);
}

int rds_rust_dma_map_sg(struct ib_device *device, struct scatterlist *sg, int count,
			enum dma_data_direction direction)
{
	return ib_dma_map_sg(device, sg, count, direction);
}

void rds_rust_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg, int count,
			   enum dma_data_direction direction, bool sync)
{
	ib_dma_unmap_sg_attrs(device, sg, count, direction, sync ? 0 : DMA_ATTR_SKIP_CPU_SYNC);
}

/* Maps the whole page of an entry, whose segment is then its own part of that. */
int rds_rust_dma_map_page(struct ib_device *device, struct scatterlist *sg,
			  enum dma_data_direction direction)
{
	u64 address = ib_dma_map_page(device, sg_page(sg), 0, PAGE_SIZE, direction);

	sg_dma_address(sg) = address + sg->offset;
	sg_dma_len(sg) = sg->length;
	return ib_dma_mapping_error(device, address);
}

/* Undoes that for the segment at this address, without a sync. */
void rds_rust_dma_unmap_page(struct ib_device *device, u64 address,
			     enum dma_data_direction direction)
{
	if (!ib_uses_virt_dma(device))
		dma_unmap_page_attrs(device->dma_device, ALIGN_DOWN(address, PAGE_SIZE), PAGE_SIZE,
				     direction, DMA_ATTR_SKIP_CPU_SYNC);
}

void rds_rust_dma_sync_sg_for_cpu(struct ib_device *device, struct scatterlist *sg, int count,
				  enum dma_data_direction direction)
{
	if (!ib_uses_virt_dma(device))
		dma_sync_sg_for_cpu(device->dma_device, sg, count, direction);
}

void rds_rust_dma_sync_sg_for_device(struct ib_device *device, struct scatterlist *sg, int count,
				     enum dma_data_direction direction)
{
	if (!ib_uses_virt_dma(device))
		dma_sync_sg_for_device(device->dma_device, sg, count, direction);
}

void rds_rust_watch_device(struct ib_device *device, struct ib_event_handler *handler,
			   void (*event)(struct ib_event_handler *, struct ib_event *))
{
	INIT_IB_EVENT_HANDLER(handler, device, event);
	ib_register_event_handler(handler);
}

/* The connection manager */

bool rds_rust_device_has_ids(struct ib_device *device)
{
	return rdma_restrack_count(device, RDMA_RESTRACK_CM_ID, true);
}

struct rdma_cm_id *rds_rust_create_id(struct net *net, rdma_cm_event_handler handler, void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

void **rds_rust_id_context(struct rdma_cm_id *id) { return &id->context; }
rdma_cm_event_handler *rds_rust_id_handler(struct rdma_cm_id *id) { return &id->event_handler; }
struct ib_device *rds_rust_id_device(struct rdma_cm_id *id) { return id->device; }
struct ib_qp *rds_rust_id_qp(struct rdma_cm_id *id) { return id->qp; }
u32 rds_rust_id_port(struct rdma_cm_id *id) { return id->port_num; }
u32 rds_rust_id_interface(struct rdma_cm_id *id) { return id->route.addr.dev_addr.bound_dev_if; }
const void *rds_rust_id_source(struct rdma_cm_id *id) { return &id->route.addr.src_addr; }
const void *rds_rust_id_destination(struct rdma_cm_id *id) { return &id->route.addr.dst_addr; }
bool rds_rust_id_has_path(struct rdma_cm_id *id) { return id->route.path_rec; }
u8 *rds_rust_id_service_level(struct rdma_cm_id *id) { return &id->route.path_rec->sl; }

bool rds_rust_id_takes_qp(struct rdma_cm_id *id)
{
	int mask = 0;

	return !rdma_init_qp_attr(id, &(struct ib_qp_attr) { .qp_state = IB_QPS_INIT }, &mask);
}

/* Exported verbs that are wrapped only so that tests can make them fail */

int rds_rust_resolve_route(struct rdma_cm_id *id, unsigned long timeout_ms)
{
	return rdma_resolve_route(id, timeout_ms);
}

int rds_rust_resolve_addr(struct rdma_cm_id *id, struct sockaddr *to, unsigned long timeout_ms)
{
	return rdma_resolve_addr(id, NULL, to, timeout_ms);
}

int rds_rust_create_qp(struct rdma_cm_id *id, struct ib_pd *pd, struct ib_qp_init_attr *attr)
{
	return rdma_create_qp(id, pd, attr);
}

int rds_rust_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	return rdma_connect(id, parameters);
}

int rds_rust_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	return rdma_accept(id, parameters);
}

struct ib_mr *rds_rust_alloc_mr(struct ib_pd *pd, u32 pages)
{
	return ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, pages);
}

int rds_rust_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int count)
{
	return ib_map_mr_sg(mr, sg, count, NULL, PAGE_SIZE);
}

ALLOW_ERROR_INJECTION(rds_rust_alloc_pd, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_create_id, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_resolve_addr, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_resolve_route, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_create_cq, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_create_qp, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_connect, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_accept, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_post_send, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_post_recv, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_dma_map, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_dma_map_sg, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_alloc_mr, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_map_mr_sg, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_qp_to_error, ERRNO);
