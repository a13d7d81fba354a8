# SPDX-License-Identifier: GPL-2.0
"""Running the cases outside the lab: finding or making two nodes, and starting a half on each."""
