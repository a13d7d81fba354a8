# SPDX-License-Identifier: GPL-2.0
"""rdsctl, the rds crate and the samples, run as their users run them."""
