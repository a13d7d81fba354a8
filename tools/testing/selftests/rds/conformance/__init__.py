# SPDX-License-Identifier: GPL-2.0
"""The whole socket interface, with the same expectations of both modules.

The exceptions are listed in differences.py.
"""
