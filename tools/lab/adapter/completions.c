// SPDX-License-Identifier: GPL-2.0

/* Completion queues: what polling frees, and their faults. */

#include "adapter.h"

static DEFINE_MUTEX(lock);
static LIST_HEAD(queues);

static unsigned long vectors;
module_param(vectors, ulong, 0644);
MODULE_PARM_DESC(vectors, "A bit for each completion vector that a queue has been given");

static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *attrs)
{
	struct completion_queue *state = cq_state(cq);
	int error = provider.create_cq(cq, attr, attrs);

	if (error)
		return error;
	if (attr->comp_vector >= cq->device->num_comp_vectors)
		breach("there is no completion vector %u", attr->comp_vector);
	else
		set_bit(attr->comp_vector, &vectors);
	state->cq = cq;
	state->size = profile->rounds_depths ? roundup_pow_of_two(attr->cqe + 1) - 1 : attr->cqe;
	guard(mutex)(&lock);
	list_add(&state->entry, &queues);
	return 0;
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	scoped_guard(mutex, &lock)
		list_del(&cq_state(cq)->entry);
	return provider.destroy_cq(cq, udata);
}

static int poll_cq(struct ib_cq *cq, int most, struct ib_wc *wc)
{
	struct completion_queue *state = cq_state(cq);
	int polled = provider.poll_cq(cq, most, wc);

	/* As in cxgb4, what the same call has polled is lost. */
	if (READ_ONCE(state->fails_polling))
		return -EIO;
	for (int i = 0; state->has_connection && i < polled; i++)
		if (wc[i].status == IB_WC_SUCCESS)
			queue_pairs_complete(&wc[i]);
	return polled;
}

static int req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	struct completion_queue *state = cq_state(cq);

	if (READ_ONCE(state->fails_arming))
		return -EIO;
	/* The entry that cannot be polled is still there. */
	return READ_ONCE(state->fails_polling) ?: provider.req_notify_cq(cq, flags);
}

/* Applies a fault to the queue of each present connection. Returns false for an unknown name. */
bool completions_inject(const char *fault)
{
	bool polling = sysfs_streq(fault, "poll"), arming = sysfs_streq(fault, "arm");
	bool error = sysfs_streq(fault, "cq_error");
	struct completion_queue *state;

	guard(mutex)(&lock);
	list_for_each_entry(state, &queues, entry) {
		struct ib_cq *cq = state->cq;
		struct ib_event event = {
			.device = cq->device, .element.cq = cq, .event = IB_EVENT_CQ_ERR,
		};

		if (!state->has_connection)
			continue;
		WRITE_ONCE(state->fails_polling, polling);
		WRITE_ONCE(state->fails_arming, arming);
		/* As in an interrupt. */
		guard(irqsave)();
		if (polling || arming)
			cq->comp_handler(cq, cq->cq_context);
		else if (error && cq->event_handler)
			cq->event_handler(&event, cq->cq_context);
	}
	return polling || arming || error;
}

void completions_intercept(struct ib_device_ops *ops)
{
	ops->size_ib_cq = ALIGN(ops->size_ib_cq, sizeof(long)) + sizeof(struct completion_queue);
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}
