# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build

# Kbuild refuses a second output directory once it has built inside the
# source, and the lab needs one for each of its kernels.
OUTPUT := $(CURDIR)/build

.PHONY: modules clean demo test soak bench lint help

modules:
	@test -f '$(KDIR)/Makefile' || { \
		echo 'No kernel build tree at $(KDIR): name one with KDIR=, or try "make demo".' >&2; \
		exit 1; }
	$(MAKE) -C '$(KDIR)' M='$(CURDIR)' MO='$(OUTPUT)' modules
	cp '$(OUTPUT)/rds_rust.ko' .

clean:
	rm -rf '$(OUTPUT)' rds_rust.ko
	$(MAKE) -C samples clean

demo test bench lint:
	@tools/lab/$@ $(ARGS)

soak:
	@tools/testing/selftests/rds/run_soak $(ARGS)

help:
	@echo 'make [KDIR=DIR] [LLVM=1]  build rds_rust.ko (default: for the running kernel)'
	@echo 'make clean                remove what that built'
	@echo 'make demo                 exchange datagrams between two guests, on rxe and siw'
	@echo 'make test                 run the host tests, the lab tests and the selftests'
	@echo 'make soak                 inject random faults under checked traffic'
	@echo 'make bench                measure rds_rust beside the C module, raw verbs and TCP'
	@echo 'make lint                 check formatting, and run the linters'
	@echo
	@echo 'The last five set up their own toolchain and kernels (Documentation/lab.rst),'
	@echo 'and take options in ARGS: try ARGS=--help.'
