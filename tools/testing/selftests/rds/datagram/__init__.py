# SPDX-License-Identifier: GPL-2.0
"""Datagrams: the socket calls, the transport beneath them, and the module's life cycle."""
