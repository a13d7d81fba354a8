# SPDX-License-Identifier: GPL-2.0
"""What the cases share: the runner, the socket ABI, traffic and faults."""
