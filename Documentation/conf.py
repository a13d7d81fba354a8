# SPDX-License-Identifier: GPL-2.0
"""Sphinx's configuration."""

project = "rds_rust"
highlight_language = "none"
html_show_copyright = False
nitpicky = True
