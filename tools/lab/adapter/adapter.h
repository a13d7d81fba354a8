/* SPDX-License-Identifier: GPL-2.0 */

/*
 * Makes rxe or siw act as an adapter's driver does. The lab links the provider against this module,
 * which puts its own verbs in front of the provider's when a device is registered.
 */

#ifndef LAB_ADAPTER_H
#define LAB_ADAPTER_H

#include <linux/dma-direction.h>
#include <rdma/ib_verbs.h>

/* The lab fails a run whose kernel logs this. */
#define breach(format, ...) \
	pr_err_ratelimited("lab_adapter: breach of %s: " format "\n", profile->name, ##__VA_ARGS__)

enum inline_rule {
	INLINE_REFUSED_ABOVE,	/* It grants the request, or refuses the queue pair. */
	INLINE_CLAMPED,		/* It rounds up to a power of two, and clamps silently. */
	INLINE_FIXED,		/* It grants its limit, or refuses the queue pair. */
	INLINE_SENT_EMPTY,	/* As the first, but the bytes never reach the wire. */
};

enum key_rule {
	KEYS_FRESH,		/* A freed index does not return soon. */
	KEYS_COUNTED,		/* The lowest free index, and a byte that counts up. */
	KEYS_REPEATED,		/* The lowest free index, and a byte of 0. */
};

enum atomics { ATOMICS_NONE, ATOMICS_PLAIN, ATOMICS_MASKED };

struct profile {
	const char *name;
	enum rdma_driver_id driver;
	u32 vendor;
	enum inline_rule inline_rule;
	u32 max_inline, max_sge, max_sge_rd, max_qp_wr, max_region_pages;
	/* The send queue has this many bytes, if its entries grow with their SGEs and inline data. */
	u32 send_queue_bytes;
	bool rounds_depths;
	enum key_rule key_rule;
	enum atomics advertised, posted;
	bool refuses_atomic_access, ignores_atomic_access;
	bool lacks_invalidation;
};

const struct profile *find_profile(const char *name);

/* Those of the one device. */
extern const struct profile *profile;
extern struct ib_device_ops provider;

/* ib_core allocates queues for the driver, and this module's state follows the provider's. */
static inline void *state_after(const void *object, size_t provider_size)
{
	return (void *)object + ALIGN(provider_size, sizeof(long));
}

struct mapping;

struct device *dma_init(void);
void dma_exit(void);
void dma_check_none_left(void);
struct mapping *dma_hold(u64 address, u32 len, enum dma_data_direction direction);
void dma_release(struct mapping *mapping);
u64 dma_to_provider(u64 address);

struct completion_queue {
	struct list_head entry;
	struct ib_cq *cq;
	/* Its requests that may yet complete, and how many it has room for. */
	atomic_t pending;
	u32 size;
	/* Only the queues of connections are checked, and made to fail. */
	bool has_connection;
	bool fails_polling, fails_arming;
};

static inline struct completion_queue *cq_state(struct ib_cq *cq)
{
	return state_after(cq, provider.size_ib_cq);
}

void completions_intercept(struct ib_device_ops *ops);
bool completions_inject(const char *fault);

void queue_pairs_intercept(struct ib_device_ops *ops);
void queue_pairs_complete(const struct ib_wc *wc);

void regions_intercept(struct ib_device_ops *ops);
int regions_register(struct ib_reg_wr *wr);
void regions_invalidated(u32 key);
void regions_reset(void);

#endif
