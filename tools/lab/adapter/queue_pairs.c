// SPDX-License-Identifier: GPL-2.0

/* What a queue pair is granted, and what may be posted to it. */

#include <linux/delay.h>

#include "adapter.h"

#define MAX_SGES 32

/* A request has its slot, and its memory, until a completion at or behind it is polled. */
struct request {
	struct list_head entry;
	u64 id;
	bool signaled, invalidates;
	u32 key;
	/* The provider is given inline data as ordinary memory, since siw takes too little. */
	void *copy;
	int count;
	struct mapping *holds[];
};

struct work_queue {
	struct list_head requests;
	u32 used, depth;
};

struct queue_pair {
	struct ib_qp_cap granted;
	spinlock_t lock;
	struct work_queue send, receive;
};

static unsigned int create_delay_ms;
module_param(create_delay_ms, uint, 0644);
MODULE_PARM_DESC(create_delay_ms, "How long the firmware takes to create a queue pair");

static struct queue_pair *qp_state(struct ib_qp *qp)
{
	return state_after(qp, provider.size_ib_qp);
}

/* To refuse a queue pair is no breach, since no attribute states these limits. */
static int grant(struct ib_qp_cap *cap)
{
	u32 entry = ALIGN(max(192 + 16 * cap->max_send_sge, 196 + cap->max_inline_data), 64);

	if (max(cap->max_send_wr, cap->max_recv_wr) > profile->max_qp_wr ||
	    max(cap->max_send_sge, cap->max_recv_sge) > profile->max_sge) {
		breach("a queue pair is asked to exceed the device's attributes");
		return -EINVAL;
	}
	if (profile->send_queue_bytes && cap->max_send_wr * entry > profile->send_queue_bytes)
		return -ENOMEM;
	if (profile->inline_rule == INLINE_CLAMPED && cap->max_inline_data)
		cap->max_inline_data = min_t(u32, roundup_pow_of_two(cap->max_inline_data),
					     profile->max_inline);
	if (cap->max_inline_data > profile->max_inline)
		return -EINVAL;
	if (profile->inline_rule == INLINE_FIXED)
		cap->max_inline_data = profile->max_inline;
	if (profile->rounds_depths) {
		cap->max_send_wr = roundup_pow_of_two(cap->max_send_wr);
		cap->max_recv_wr = roundup_pow_of_two(cap->max_recv_wr);
	}
	return 0;
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct queue_pair *state = qp_state(qp);
	int error = grant(&attr->cap);

	if (error)
		return error;
	state->granted = attr->cap;
	attr->cap.max_inline_data = 0;
	error = provider.create_qp(qp, attr, udata);
	attr->cap = state->granted;
	if (error || attr->qp_type != IB_QPT_RC)
		return error;

	spin_lock_init(&state->lock);
	INIT_LIST_HEAD(&state->send.requests);
	INIT_LIST_HEAD(&state->receive.requests);
	state->send.depth = attr->cap.max_send_wr;
	state->receive.depth = attr->cap.max_recv_wr;
	cq_state(attr->send_cq)->has_connection = true;
	cq_state(attr->recv_cq)->has_connection = true;
	if (create_delay_ms)
		msleep(create_delay_ms);
	return 0;
}

static void release(struct request *request)
{
	while (request->count)
		dma_release(request->holds[--request->count]);
	kfree(request->copy);
	kfree(request);
}

static void retire(struct work_queue *queue, struct ib_cq *cq, struct request *request)
{
	list_del(&request->entry);
	queue->used--;
	atomic_dec(&cq_state(cq)->pending);
	release(request);
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	struct queue_pair *state = qp_state(qp);
	struct request *request, *next;
	int error = provider.destroy_qp(qp, udata);

	if (qp->qp_type != IB_QPT_RC)
		return error;
	list_for_each_entry_safe(request, next, &state->send.requests, entry)
		retire(&state->send, qp->send_cq, request);
	list_for_each_entry_safe(request, next, &state->receive.requests, entry)
		retire(&state->receive, qp->recv_cq, request);
	return error;
}

/* Frees what a successful completion frees on an adapter. */
void queue_pairs_complete(const struct ib_wc *wc)
{
	struct queue_pair *state = qp_state(wc->qp);
	bool received = wc->opcode & IB_WC_RECV;
	struct work_queue *queue = received ? &state->receive : &state->send;
	struct request *request, *next;

	guard(spinlock_irqsave)(&state->lock);
	list_for_each_entry_safe(request, next, &queue->requests, entry) {
		bool is_last = request->signaled && request->id == wc->wr_id;

		/* On siw a SEND can complete ahead of a READ. */
		if (request->signaled && !is_last)
			continue;
		if (request->invalidates)
			regions_invalidated(request->key);
		retire(queue, received ? wc->qp->recv_cq : wc->qp->send_cq, request);
		if (is_last)
			break;
	}
}

/* Checks that the device may reach the SGEs, and gives the provider's form of them in `to`. */
static struct request *translate(struct ib_qp *qp, const struct ib_sge *from, int count,
				 enum dma_data_direction direction, struct ib_sge *to)
{
	struct request *request = kzalloc(struct_size(request, holds, count),
					  GFP_ATOMIC | __GFP_NOWARN);

	for (int i = 0; request && i < count; i++) {
		struct mapping *mapping;

		to[i] = from[i];
		if (from[i].lkey != qp->pd->local_dma_lkey || !from[i].length)
			continue;
		mapping = dma_hold(from[i].addr, from[i].length, direction);
		if (!mapping) {
			release(request);
			return NULL;
		}
		request->holds[request->count++] = mapping;
		to[i].addr = dma_to_provider(from[i].addr);
	}
	return request;
}

static struct request *copy_inline(struct ib_qp *qp, struct ib_send_wr *wr, struct ib_sge *to)
{
	struct request *request;
	u32 len = 0;

	for (int i = 0; i < wr->num_sge; i++)
		len += wr->sg_list[i].length;
	if (len > qp_state(qp)->granted.max_inline_data) {
		breach("%u bytes are inline, and %u were granted", len,
		       qp_state(qp)->granted.max_inline_data);
		return NULL;
	}
	request = translate(qp, NULL, 0, DMA_NONE, NULL);
	if (!request)
		return NULL;
	request->copy = kzalloc(len, GFP_ATOMIC | __GFP_NOWARN);
	if (!request->copy) {
		release(request);
		return NULL;
	}
	if (profile->inline_rule == INLINE_SENT_EMPTY)
		breach("inline data is sent as zeroes");
	else
		for (u32 i = 0, at = 0; i < wr->num_sge; at += wr->sg_list[i++].length)
			memcpy(request->copy + at, (void *)(uintptr_t)wr->sg_list[i].addr,
			       wr->sg_list[i].length);
	*to = (struct ib_sge) { (uintptr_t)request->copy, len, qp->pd->local_dma_lkey };
	wr->num_sge = 1;
	wr->send_flags &= ~IB_SEND_INLINE;
	return request;
}

/* Gives the request a slot, or frees it. */
static int occupy(struct ib_qp *qp, struct work_queue *queue, struct ib_cq *cq,
		  struct request *request)
{
	struct queue_pair *state = qp_state(qp);

	/* ib_core's own queue pair is taken on trust. */
	if (qp->qp_type != IB_QPT_RC) {
		release(request);
		return 0;
	}
	guard(spinlock_irqsave)(&state->lock);
	if (queue->used == queue->depth) {
		breach("a %s queue of %u slots overflows", queue == &state->send ? "send" : "receive",
		       queue->depth);
		release(request);
		return -ENOMEM;
	}
	/* An error completes every request, signaled or not. */
	if (atomic_inc_return(&cq_state(cq)->pending) > cq_state(cq)->size)
		breach("a completion queue of %u entries can overflow", cq_state(cq)->size);
	queue->used++;
	list_add_tail(&request->entry, &queue->requests);
	return 0;
}

static bool is_supported(enum ib_wr_opcode opcode)
{
	switch (opcode) {
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		return profile->posted >= ATOMICS_PLAIN;
	case IB_WR_MASKED_ATOMIC_CMP_AND_SWP:
	case IB_WR_MASKED_ATOMIC_FETCH_AND_ADD:
		return profile->posted == ATOMICS_MASKED;
	case IB_WR_LOCAL_INV:
		return !profile->lacks_invalidation;
	default:
		return true;
	}
}

static int post_one_send(struct ib_qp *qp, const struct ib_send_wr *from)
{
	struct queue_pair *state = qp_state(qp);
	enum dma_data_direction direction = DMA_TO_DEVICE;
	u32 max_sges = state->granted.max_send_sge;
	const struct ib_send_wr *bad;
	struct ib_sge sges[MAX_SGES];
	struct request *request;
	union {
		struct ib_send_wr wr;
		struct ib_rdma_wr rdma;
		struct ib_atomic_wr atomic;
		struct ib_reg_wr reg;
		struct ib_ud_wr ud;
	} to = { .wr = *from };
	int error;

	if (!is_supported(from->opcode)) {
		breach("opcode %d is refused", from->opcode);
		return -EINVAL;
	}
	switch (from->opcode) {
	case IB_WR_RDMA_READ:
	case IB_WR_RDMA_READ_WITH_INV:
		direction = DMA_FROM_DEVICE;
		max_sges = min(max_sges, profile->max_sge_rd);
		fallthrough;
	case IB_WR_RDMA_WRITE:
		to.rdma = *rdma_wr(from);
		break;
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		direction = DMA_FROM_DEVICE;
		to.atomic = *atomic_wr(from);
		break;
	case IB_WR_REG_MR:
		to.reg = *reg_wr(from);
		error = regions_register(&to.reg);
		if (error)
			return error;
		break;
	default:
		if (qp->qp_type != IB_QPT_RC)
			to.ud = *ud_wr(from);
	}
	if (from->num_sge > max_sges) {
		breach("opcode %d has %d SGEs, of %u", from->opcode, from->num_sge, max_sges);
		return -EINVAL;
	}

	if (from->send_flags & IB_SEND_INLINE)
		request = copy_inline(qp, &to.wr, sges);
	else
		request = translate(qp, from->sg_list, from->num_sge, direction, sges);
	if (!request)
		return -EINVAL;
	request->id = from->wr_id;
	request->signaled = from->send_flags & IB_SEND_SIGNALED;
	request->invalidates = from->opcode == IB_WR_LOCAL_INV ||
			       from->opcode == IB_WR_RDMA_READ_WITH_INV;
	request->key = from->ex.invalidate_rkey;
	to.wr.sg_list = sges;
	to.wr.next = NULL;
	return occupy(qp, &state->send, qp->send_cq, request) ?:
	       provider.post_send(qp, &to.wr, &bad);
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	int error = 0;

	for (; wr && !error; wr = wr->next) {
		error = post_one_send(qp, wr);
		if (error)
			*bad = wr;
	}
	return error;
}

static int post_one_recv(struct ib_qp *qp, const struct ib_recv_wr *from)
{
	struct queue_pair *state = qp_state(qp);
	struct ib_sge sges[MAX_SGES];
	const struct ib_recv_wr *bad;
	struct ib_recv_wr to = *from;
	struct request *request;

	if (from->num_sge > state->granted.max_recv_sge) {
		breach("a receive has %d SGEs, of %u", from->num_sge, state->granted.max_recv_sge);
		return -EINVAL;
	}
	request = translate(qp, from->sg_list, from->num_sge, DMA_FROM_DEVICE, sges);
	if (!request)
		return -EINVAL;
	request->id = from->wr_id;
	request->signaled = true;
	to.sg_list = sges;
	to.next = NULL;
	return occupy(qp, &state->receive, qp->recv_cq, request) ?:
	       provider.post_recv(qp, &to, &bad);
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	int error = 0;

	for (; wr && !error; wr = wr->next) {
		error = post_one_recv(qp, wr);
		if (error)
			*bad = wr;
	}
	return error;
}

void queue_pairs_intercept(struct ib_device_ops *ops)
{
	ops->size_ib_qp = ALIGN(ops->size_ib_qp, sizeof(long)) + sizeof(struct queue_pair);
	ops->create_qp = create_qp;
	ops->destroy_qp = destroy_qp;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
}
