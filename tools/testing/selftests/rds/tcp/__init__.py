# SPDX-License-Identifier: GPL-2.0
"""RDS over TCP: what the suites that run on every transport do not reach."""
