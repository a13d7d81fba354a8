# SPDX-License-Identifier: GPL-2.0
"""Connections that have several paths. The guests have two links."""
