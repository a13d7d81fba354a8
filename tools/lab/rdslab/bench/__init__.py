# SPDX-License-Identifier: GPL-2.0
"""The benchmark: what is measured (plan), how (qperf, schedule), and the result (report)."""
