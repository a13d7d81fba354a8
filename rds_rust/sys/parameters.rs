// SPDX-License-Identifier: GPL-2.0

//! Module parameters that are strings, which `module!` cannot declare. `shim.c` declares them.

use super::bindings;
use kernel::prelude::*;

/// The value of `listen`.
///
/// Context: any.
pub(crate) fn listen() -> &'static CStr {
    // SAFETY: It is a static C string. The parameter is read-only, so the kernel writes it only
    // before the module's `init`.
    unsafe { CStr::from_char_ptr(bindings::rds_rust_listen_parameter()) }
}
