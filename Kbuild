# SPDX-License-Identifier: GPL-2.0

obj-m := rds_rust.o
rds_rust-y := rds_rust/lib.o $(addprefix rds_rust/sys/,shim.o shim_diag.o shim_rdma.o shim_tcp.o)

# Rust is the shim's only caller, and takes its declarations from the definitions.
ccflags-remove-y := -Wmissing-prototypes -Wmissing-declarations
CFLAGS_rds_rust/sys/shim.o := -I$(src)/rds_rust/sys

# A static branch needs this file, which some distributions' Rust metadata lacks.
rds-branch-asm := $(objtree)/rust/kernel/generated_arch_static_branch_asm.rs
rustflags-y += $(if $(wildcard $(rds-branch-asm)),--cfg static_branch_asm)

# What rds_rust/sys/compat.rs has a stand-in for: an option, and the item whose absence sets it.
# The compiler is asked, since a distribution's headers hold no Rust source to search.
rds-probes := lacks_network_errors=error::code::ENOTCONN lacks_this_module=module::this_module
rds-features := rds_rust/sys/features
targets += $(rds-features)
RUSTFLAGS_rds_rust/lib.o := @$(obj)/$(rds-features)

# The first probe must pass, so that a compiler that cannot run is not taken for an answer.
quiet_cmd_rds_probe = PROBE   $@
      cmd_rds_probe = mkdir -p $(@D); \
	has() { echo "$(pound)![no_std] pub use kernel::$$1;" | $(RUSTC) $(KBUILD_RUSTFLAGS) \
		-Zunstable-options --cap-lints=allow --crate-type=rlib --sysroot=/dev/null \
		-L $(objtree)/rust --extern kernel --emit=metadata=$(tmp-target) --out-dir $(@D) -; }; \
	has prelude; \
	for probe in $(rds-probes); do \
		has $${probe$(pound)*=} 2>/dev/null || echo --cfg=$${probe%=*}; \
	done >$@; \
	rm -f $(tmp-target)

$(obj)/$(rds-features): $(objtree)/rust/libkernel.rmeta FORCE
	$(call if_changed,rds_probe)

rds-bindings := rds_rust/sys/bindings_generated.rs
rds-uapi := rds_rust/sys/uapi_generated.rs
targets += $(rds-bindings) $(rds-uapi)

# GCC's flags name no target, and libclang would take the host's.
rds-bindgen-target = $(if $(CONFIG_CC_IS_CLANG),,--target=$(shell $(CC) -dumpmachine))

# libclang gets only the flags that affect layout, since the rest may be GCC's.
rds-bindgen-cflags = $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(rds-bindgen-target) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -fms-% -fshort-wchar -funsigned-char -m64 -m%-endian --target=%, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	-DMODULE -D__BINDGEN__ -DKBUILD_MODNAME='"rds_rust"' -DKBUILD_BASENAME='"shim"' \
	-I$(src)/rds_rust/sys -fno-builtin -w -Wp,-MMD,$(depfile)

# The prerequisites are the C input, then a file of bindgen's options.
quiet_cmd_rds_bindgen = BINDGEN $@
      cmd_rds_bindgen = mkdir -p $(@D); $(BINDGEN) $< \
	$(shell grep -Ev '^$(pound)|^$$' $(word 2,$^)) \
	-o $@ -- $(rds-bindgen-cflags)

$(obj)/$(rds-bindings): rds-bindgen-cflags += \
	$(addprefix -include $(src)/rds_rust/sys/,shim_diag.c shim_rdma.c shim_tcp.c)
$(obj)/$(rds-bindings): $(src)/rds_rust/sys/shim.c $(src)/rds_rust/sys/bindgen_parameters FORCE
	$(call if_changed_dep,rds_bindgen)

$(obj)/$(rds-uapi): $(src)/rds_rust/sys/uapi.h $(src)/rds_rust/sys/uapi_parameters FORCE
	$(call if_changed_dep,rds_bindgen)

$(obj)/rds_rust/lib.o: $(obj)/$(rds-bindings) $(obj)/$(rds-uapi) $(obj)/$(rds-features)
export RDS_RUST_BINDINGS := $(abspath $(obj)/$(rds-bindings))
export RDS_RUST_UAPI := $(abspath $(obj)/$(rds-uapi))
