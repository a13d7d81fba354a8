# SPDX-License-Identifier: GPL-2.0
"""The benchmark: what is measured (plan, targets), how (schedule), and the result (report)."""
