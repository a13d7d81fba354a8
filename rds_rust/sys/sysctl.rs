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

/// A directory of sysctls, which is there until this is dropped.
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
    /// Makes a file for each entry under `path`, such as `net/rds`, in the initial namespace. Only
    /// root can write them.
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
        // SAFETY: The namespace never dies, and the table points to static data. The handler only
        // reads the bounds, and accesses the value with single loads and stores.
        unsafe { Self::with_table(&raw mut bindings::init_net, path, table) }
    }

    /// Registers `table` under `path`.
    ///
    /// # Safety
    ///
    /// `net` outlasts the result, and the handlers of the rows can be called until that is dropped.
    unsafe fn with_table(
        net: *mut bindings::net,
        path: &'static CStr,
        mut table: KVec<bindings::ctl_table>,
    ) -> Result<Self> {
        // SAFETY: By the caller's promise, and the table stays allocated until it is unregistered.
        let header = unsafe {
            bindings::register_net_sysctl_sz(
                net,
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

/// Numbers that each network namespace has for itself.
///
/// Context: process; a method may sleep.
pub(crate) trait Values: Send + Sync + 'static {
    /// Their directory, such as `net/rds/tcp`.
    const PATH: &'static CStr;
    /// The name of each, and the least that can be written to it.
    const FILES: &'static [(&'static CStr, c_int)];

    /// The value of the one with this `index` in [`Self::FILES`].
    fn get(&self, index: usize) -> c_int;

    /// Takes what has been written to it.
    fn set(&self, index: usize, value: c_int);
}

impl Directory {
    /// Makes the files of `values` in `net`, which whoever administers that can write.
    ///
    /// # Safety
    ///
    /// Both `net` and `values` outlast the result.
    pub(super) unsafe fn of_namespace<V: Values>(
        net: *mut bindings::net,
        values: &V,
    ) -> Result<Self> {
        let mut table = KVec::with_capacity(V::FILES.len(), GFP_KERNEL)?;
        for (index, (name, min)) in V::FILES.iter().enumerate() {
            let row = bindings::ctl_table {
                procname: name.as_char_ptr(),
                data: ptr::from_ref(values).cast_mut().cast(),
                maxlen: size_of::<c_int>() as c_int,
                mode: 0o644,
                proc_handler: Some(handle::<V>),
                extra1: ptr::from_ref(min).cast_mut().cast(),
                extra2: ptr::without_provenance_mut(index),
                ..Default::default()
            };
            table.push(row, GFP_KERNEL)?;
        }
        // SAFETY: By the caller's promise, and the rows are as the handler wants them.
        unsafe { Self::with_table(net, V::PATH, table) }
    }
}

/// Reads or writes one of a namespace's [`Values`].
///
/// # Safety
///
/// Called by the kernel, for a row that [`Directory::of_namespace`] has made from a `V`.
unsafe extern "C" fn handle<V: Values>(
    row: *const bindings::ctl_table,
    write: c_int,
    buffer: *mut c_void,
    len: *mut usize,
    position: *mut bindings::loff_t,
) -> c_int {
    // SAFETY: By the caller's promise. The values outlast the directory, which waits for handlers.
    let (row, values) = unsafe { (*row, &*(*row).data.cast::<V>()) };
    let index = row.extra2.addr();
    let mut value = values.get(index);
    let row = bindings::ctl_table {
        data: (&raw mut value).cast(),
        extra2: ptr::null_mut(),
        ..row
    };
    // SAFETY: The row names an int and its minimum, and the rest is passed on as it came.
    let error = unsafe { bindings::proc_dointvec_minmax(&row, write, buffer, len, position) };
    if error == 0 && write != 0 {
        values.set(index, value);
    }
    error
}
