// SPDX-License-Identifier: GPL-2.0

//! A second name for this module in `/sys/module`.

use super::bindings;
use kernel::{
    error::to_result,
    prelude::*,
    task::might_sleep, //
};

/// A symbolic link to the module's directory, which is there until this is dropped.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// The link of this name is ours.
pub(crate) struct Alias(&'static CStr);

impl Alias {
    /// Makes `/sys/module/<name>`. Fails with `EEXIST` if a module has that name.
    pub(crate) fn new(name: &'static CStr) -> Result<Self> {
        // SAFETY: The module is in sysfs from before its `init` until after its `exit`.
        to_result(unsafe { bindings::rds_rust_link_module(name.as_char_ptr()) })?;
        Ok(Self(name))
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: As in `new`, and the link is ours.
        unsafe { bindings::rds_rust_unlink_module(self.0.as_char_ptr()) }
    }
}
