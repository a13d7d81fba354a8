// SPDX-License-Identifier: GPL-2.0

/*
 * The rules of each driver, from its source in Linux 7.3. Where the firmware decides, the choice is
 * a harsh one.
 */

#include "adapter.h"

static const struct profile profiles[] = {
	{
		/* The real one has masked atomics too, which rxe cannot carry. */
		.name = "mlx4", .driver = RDMA_DRIVER_MLX4, .vendor = 0x02c9,
		.inline_rule = INLINE_CLAMPED, .max_inline = 0,
		.max_sge = 32, .max_sge_rd = 30, .max_qp_wr = 16351, .rounds_depths = true,
		.max_region_pages = 511, .key_rule = KEYS_COUNTED,
		.advertised = ATOMICS_PLAIN, .posted = ATOMICS_PLAIN,
	}, {
		.name = "mlx5", .driver = RDMA_DRIVER_MLX5, .vendor = 0x02c9,
		.inline_rule = INLINE_REFUSED_ABOVE, .max_inline = 316,
		.max_sge = 30, .max_sge_rd = 30, .max_qp_wr = 8192, .rounds_depths = true,
		.send_queue_bytes = SZ_2M,
		.max_region_pages = 512, .key_rule = KEYS_COUNTED,
		.advertised = ATOMICS_PLAIN, .posted = ATOMICS_NONE, .refuses_atomic_access = true,
	}, {
		.name = "bnxt_re", .driver = RDMA_DRIVER_BNXT_RE, .vendor = 0x14e4,
		.inline_rule = INLINE_SENT_EMPTY, .max_inline = 96,
		.max_sge = 6, .max_sge_rd = 6, .max_qp_wr = 4351,
		.max_region_pages = 512, .key_rule = KEYS_REPEATED,
		.advertised = ATOMICS_MASKED, .posted = ATOMICS_PLAIN,
	}, {
		.name = "irdma", .driver = RDMA_DRIVER_IRDMA, .vendor = 0x8086,
		.inline_rule = INLINE_REFUSED_ABOVE, .max_inline = 101,
		.max_sge = 13, .max_sge_rd = 13, .max_qp_wr = 4063, .rounds_depths = true,
		.max_region_pages = 262144, .key_rule = KEYS_FRESH,
		.advertised = ATOMICS_MASKED, .posted = ATOMICS_PLAIN, .ignores_atomic_access = true,
	}, {
		.name = "hns", .driver = RDMA_DRIVER_HNS, .vendor = 0x19e5,
		.inline_rule = INLINE_CLAMPED, .max_inline = 32,
		.max_sge = 32, .max_sge_rd = 32, .max_qp_wr = 32768, .rounds_depths = true,
		.max_region_pages = 512, .key_rule = KEYS_REPEATED, .lacks_invalidation = true,
		.advertised = ATOMICS_PLAIN, .posted = ATOMICS_PLAIN,
	}, {
		/* The real one takes 17 SGEs, which siw cannot carry. */
		.name = "cxgb4", .driver = RDMA_DRIVER_CXGB4, .vendor = 0x1425,
		.inline_rule = INLINE_FIXED, .max_inline = 280,
		.max_sge = 6, .max_sge_rd = 1, .max_qp_wr = 8191,
		.max_region_pages = 128, .key_rule = KEYS_FRESH,
	}, {
		/* The real one takes 96 SGEs, which rxe cannot carry. */
		.name = "hfi1", .driver = RDMA_DRIVER_HFI1, .vendor = 0x1175,
		.inline_rule = INLINE_CLAMPED, .max_inline = 0,
		.max_sge = 32, .max_sge_rd = 32, .max_qp_wr = 16383,
		.max_region_pages = U32_MAX, .key_rule = KEYS_FRESH,
		.advertised = ATOMICS_PLAIN, .posted = ATOMICS_PLAIN,
	},
};

const struct profile *find_profile(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(profiles); i++)
		if (sysfs_streq(profiles[i].name, name))
			return &profiles[i];
	return NULL;
}
