// SPDX-License-Identifier: GPL-2.0

//! Numeric sysctls under `net`.

use super::bindings;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    task::might_sleep,
};

/// A number that the administrator can set within bounds.
///
/// Context: any.
pub(crate) struct Sysctl {
    /// The name of its file.
    name: &'static CStr,
    /// An `unsigned long`, which `proc_doulongvec_minmax()` reads and writes.
    value: Atomic<usize>,
    /// The least that can be written to the file.
    min: Bound,
    /// The most.
    max: Bound,
}

/// One end of the range of a [`Sysctl`].
pub(crate) enum Bound {
    /// A constant.
    Fixed(usize),
    /// Whatever that one is set to.
    Other(&'static Sysctl),
}

impl Bound {
    /// The `unsigned long` that the handler compares with.
    fn as_ptr(&self) -> *mut c_void {
        match self {
            Self::Fixed(value) => ptr::from_ref(value).cast_mut().cast(),
            Self::Other(other) => other.value.as_ptr().cast(),
        }
    }
}

impl Sysctl {
    /// A sysctl with fixed bounds, which are inclusive.
    pub(crate) const fn new(name: &'static CStr, default: usize, min: usize, max: usize) -> Self {
        Self::between(name, default, Bound::Fixed(min), Bound::Fixed(max))
    }

    /// A sysctl whose bounds may follow other sysctls.
    pub(crate) const fn between(
        name: &'static CStr,
        default: usize,
        min: Bound,
        max: Bound,
    ) -> Self {
        Self {
            name,
            value: Atomic::new(default),
            min,
            max,
        }
    }

    /// The current value.
    pub(crate) fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    /// Changes the value, without a check of the bounds.
    pub(crate) fn set(&self, value: usize) {
        self.value.store(value, Relaxed);
    }
}

/// A directory of sysctls in the initial namespace, which is there until this is dropped.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// `header` is registered, with `_table` as its table.
pub(crate) struct Directory {
    /// The handle for unregistering.
    header: NonNull<bindings::ctl_table_header>,
    /// The kernel points into it.
    _table: KVec<bindings::ctl_table>,
}

// SAFETY: It can be unregistered from any thread.
unsafe impl Send for Directory {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Directory {}

impl Directory {
    /// Makes a file for each entry under `path`, such as `net/rds`. Only root can write them.
    pub(crate) fn register(path: &'static CStr, entries: &[&'static Sysctl]) -> Result<Self> {
        let mut table = KVec::with_capacity(entries.len(), GFP_KERNEL)?;
        for entry in entries {
            let row = bindings::ctl_table {
                procname: entry.name.as_char_ptr(),
                data: entry.value.as_ptr().cast(),
                maxlen: size_of::<usize>() as c_int,
                mode: 0o644,
                proc_handler: Some(bindings::proc_doulongvec_minmax),
                extra1: entry.min.as_ptr(),
                extra2: entry.max.as_ptr(),
                ..Default::default()
            };
            table.push(row, GFP_KERNEL)?;
        }
        // SAFETY: The table stays allocated until it is unregistered, and points to static data.
        // The handler only reads the bounds, and accesses the value with single loads and stores.
        let header = unsafe {
            bindings::register_net_sysctl_sz(
                &raw mut bindings::init_net,
                path.as_char_ptr(),
                table.as_mut_ptr(),
                table.len(),
            )
        };
        Ok(Self {
            header: NonNull::new(header).ok_or(ENOMEM)?,
            _table: table,
        })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The header is registered. This waits for handlers that are running.
        unsafe { bindings::unregister_net_sysctl_table(self.header.as_ptr()) }
    }
}
