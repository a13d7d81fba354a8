# SPDX-License-Identifier: GPL-2.0
"""Faults injected into the running kernel, a misbehaving peer, and the soak."""
