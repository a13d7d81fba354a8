# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local

# Kbuild refuses a second output directory once it has built inside the
# source, and the lab needs one for each of its kernels.
OUTPUT := $(CURDIR)/build
# Where the kernel's Rust metadata is rebuilt, if its headers lack it.
METADATA ?= $(OUTPUT)/metadata
# "no" leaves out the fixed siw.
SIW ?= yes

PACKAGING := tools/packaging

release = $(file <$(KDIR)/include/config/kernel.release)
problem = $(shell RUSTC='$(RUSTC)' BINDGEN='$(BINDGEN)' $(PACKAGING)/check-kernel '$(KDIR)')
stop-on = $(if $1,$(error $1))

lacks-metadata = $(if $(wildcard $(KDIR)/rust/libkernel.rmeta),,y)
built-by-clang = $(filter CONFIG_CC_IS_CLANG=y,$(file <$(KDIR)/include/config/auto.conf))
kernel-make = $(MAKE) -C '$(KDIR)' $(if $(built-by-clang),$(if $(LLVM),,LLVM=1))
kbuild = $(kernel-make) M='$(CURDIR)' MO='$(OUTPUT)' \
	$(if $(lacks-metadata),O='$(abspath $(METADATA))/$(release)')

siw-dir = $(OUTPUT)/siw
with-siw = $(filter-out no,$(SIW))
updates = $(DESTDIR)/lib/modules/$(release)/updates
modprobe-conf = $(DESTDIR)$(PREFIX)/lib/modprobe.d/rds_rust.conf

.PHONY: modules siw install uninstall deb rdsctl install-rdsctl uninstall-rdsctl deb-rdsctl \
	rust-analyzer clean demo test test-full test-install soak bench profile lint docs help

modules:
	$(call stop-on,$(problem))
	$(if $(lacks-metadata),+$(PACKAGING)/rebuild-metadata '$(KDIR)' '$(METADATA)/$(release)')
	+$(kbuild) modules
	cp '$(OUTPUT)/rds_rust.ko' .
	$(if $(with-siw),+$(MAKE) --no-print-directory siw)

siw:
	@$(PACKAGING)/prepare-siw '$(KDIR)' '$(METADATA)' '$(siw-dir)'
	+[ ! -d '$(siw-dir)' ] || $(kernel-make) M='$(siw-dir)' CONFIG_RDMA_SIW=m modules

install: modules
	install -D -m 644 rds_rust.ko '$(updates)/rds_rust.ko'
	$(if $(with-siw),[ ! -d '$(siw-dir)' ] || install -m 644 '$(siw-dir)/siw.ko' '$(updates)')
	install -D -m 644 $(PACKAGING)/rds_rust.conf '$(modprobe-conf)'
	$(if $(DESTDIR),,depmod '$(release)')

# From every kernel, since the modprobe rules are shared and headers come and go.
# A siw.ko that does not name rds_rust is somebody else's.
uninstall:
	rm -f '$(modprobe-conf)'
	for kernel in '$(DESTDIR)'/lib/modules/*; do \
		[ -e "$$kernel/updates/rds_rust.ko" ] || continue; \
		if grep -qs rds_rust "$$kernel/updates/siw.ko"; then rm "$$kernel/updates/siw.ko"; fi; \
		rm "$$kernel/updates/rds_rust.ko" $(if $(DESTDIR),,&& depmod "$${kernel##*/}") || exit; \
	done

deb:
	@$(PACKAGING)/build-deb rds-rust-dkms

rdsctl:
	cargo build --locked --release --manifest-path tools/rdsctl/Cargo.toml \
		--target-dir '$(OUTPUT)/cargo'

# It does not build, since root seldom has the user's Cargo.
install-rdsctl:
	$(PACKAGING)/rdsctl-files install '$(DESTDIR)$(PREFIX)'

uninstall-rdsctl:
	$(PACKAGING)/rdsctl-files remove '$(DESTDIR)$(PREFIX)'

deb-rdsctl: rdsctl
	@$(PACKAGING)/build-deb rdsctl

rust-analyzer: modules
	+$(kbuild) rust-analyzer
	tools/rust-project '$(OUTPUT)' >rust-project.json

clean:
	rm -rf '$(OUTPUT)' rds_rust.ko rust-project.json rds-rust-dkms_*.deb rdsctl_*.deb
	$(MAKE) -C samples clean

demo test test-full test-install bench profile lint docs:
	@tools/lab/$@ $(ARGS)

soak:
	@tools/testing/selftests/rds/run_soak $(ARGS)

help:
	@echo 'make [KDIR=DIR]        build rds_rust.ko and a fixed siw.ko (SIW=no: only the first)'
	@echo 'make siw               build only the fixed siw.ko'
	@echo 'make install           install them, to load in place of rds, rds_rdma, rds_tcp and siw'
	@echo 'make uninstall         undo that'
	@echo 'make deb               make a DKMS package of them'
	@echo 'make rdsctl            build rdsctl; also {install,uninstall,deb}-rdsctl'
	@echo 'make rust-analyzer     write rust-project.json for the module'
	@echo 'make clean             remove what these built'
	@echo
	@echo 'These set up their own toolchain and kernels (Documentation/lab.rst), and take'
	@echo 'options in ARGS: try ARGS=--help.'
	@echo
	@echo 'make demo              exchange datagrams on rxe, siw and TCP, and survive a cut link'
	@echo 'make test              run the host tests, the lab tests and the selftests'
	@echo 'make test-full         also every configuration, packages, mutations and a soak'
	@echo "make test-install      install, use and remove it on Debian's own kernel"
	@echo 'make soak              inject random faults under checked traffic'
	@echo 'make bench             measure rds_rust beside the C module, raw verbs and TCP'
	@echo 'make profile ARGS=ROW  split a row of the benchmark by function'
	@echo 'make lint              check formatting, and run the linters'
	@echo 'make docs              build the manual as HTML'
