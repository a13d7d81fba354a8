// SPDX-License-Identifier: GPL-2.0

//! What differs between the `kernel` crates of the kernels that the module builds on.
//!
//! `Kbuild` asks the compiler whether the crate has an item, and sets a `lacks_*` option if not.
//! So a kernel that is newer than this file gets the newest code. A C declaration that only some
//! kernels' bindings have needs nothing here: `bindgen_parameters` can name it.

use super::bindings;

/// Gives each error code a name here, which shadows the prelude's once it is imported.
macro_rules! error_codes {
    ($($name:ident)*) => {$(
        #[cfg(not(lacks_network_errors))]
        pub(crate) use kernel::error::code::$name;

        /// The C error code of the same name.
        #[cfg(lacks_network_errors)]
        pub(crate) const $name: kernel::error::Error =
            // SAFETY: An `Error` has one field, the negated code as a `NonZeroI32`. The sizes are
            // checked to be equal, so it has no other bytes. No constructor of it is `const`.
            unsafe { core::mem::transmute::<i32, kernel::error::Error>(-(bindings::$name as i32)) };
    )*};
}

// Those that the module uses and Linux 7.2 has no name for.
error_codes! {
    EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT ECANCELED ECONNABORTED ECONNREFUSED ECONNRESET EDESTADDRREQ
    EHOSTUNREACH EISCONN ENETDOWN ENETUNREACH ENOBUFS ENOPROTOOPT ENOTCONN EOPNOTSUPP EPROTOTYPE
    EREMOTEIO ESHUTDOWN ESOCKTNOSUPPORT
}

/// This module.
#[cfg(not(lacks_this_module))]
pub(super) const THIS_MODULE: *mut bindings::module =
    kernel::module::this_module::<crate::LocalModule>().as_ptr();

/// This module.
#[cfg(lacks_this_module)]
pub(super) const THIS_MODULE: *mut bindings::module = crate::THIS_MODULE.as_ptr();
