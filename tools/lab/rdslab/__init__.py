# SPDX-License-Identifier: GPL-2.0
"""The lab: builds test kernels and runs commands in guests. See Documentation/lab.rst."""
