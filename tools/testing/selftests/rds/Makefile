# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := rds.py

TEST_FILES := \
	conformance \
	datagram \
	faults \
	isolation \
	tcp \
	lib \
	paths \
	standalone \
	suites.py \
	userspace \
# end of TEST_FILES

include ../lib.mk
