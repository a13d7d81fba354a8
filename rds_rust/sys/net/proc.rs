// SPDX-License-Identifier: GPL-2.0

//! A table in the `/proc/net` of every network namespace.

use super::{
    super::singleton::Singleton,
    bindings,
    Reader, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    seq_file::SeqFile,
    sync::{
        Arc,
        ArcBorrow, //
    },
    task::might_sleep,
    types::Opaque, //
};

/// The contents of a [`File`]. Each row has a position, which need not follow the last.
///
/// Context: process, in the reader's task; it may sleep.
pub(crate) trait Table: Send + Sync + 'static {
    /// The name of the file.
    const NAME: &'static CStr;

    /// The position of the first row from `position` on.
    fn find(&self, reader: &Reader<'_>, position: u64) -> Option<u64>;
    /// Prints the row that has `position`, unless it has gone since.
    fn show(&self, reader: &Reader<'_>, position: u64, file: &SeqFile);
}

/// Set while a [`File`] exists, to its table.
static TABLE: Singleton = Singleton::new();

/// The file, which anyone can read. Dropping it waits for readers, and lets no other in.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// The operations are registered, and `TABLE` holds a `T`.
pub(crate) struct File<T: Table>(KBox<Opaque<bindings::pernet_operations>>, PhantomData<T>);

// SAFETY: Only the kernel uses the operations, and they can be unregistered from any thread.
unsafe impl<T: Table> Send for File<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Table> Sync for File<T> {}

#[expect(
    clippy::missing_safety_doc,
    reason = "each is called only by the kernel, as its namesake"
)]
impl<T: Table> File<T> {
    /// How it is read. The position is all the state that there is, so the iterator is only a token.
    const OPERATIONS: &'static bindings::seq_operations = &bindings::seq_operations {
        start: Some(Self::start),
        stop: Some(Self::stop),
        next: Some(Self::next),
        show: Some(Self::show),
    };

    /// Gives every namespace the file, now and later. Fails with `EBUSY` if the module has another.
    pub(crate) fn new(table: Arc<T>) -> Result<Self> {
        let operations = bindings::pernet_operations {
            init: Some(Self::init),
            exit: Some(Self::exit),
            ..Default::default()
        };
        let operations = KBox::new(Opaque::new(operations), GFP_KERNEL)?;
        TABLE.set(table)?;
        // SAFETY: The operations stay where they are until `drop` has unregistered them. If
        // registration fails, every file has been removed again.
        unsafe {
            to_result(bindings::register_pernet_subsys(operations.get()))
                .inspect_err(|_| TABLE.clear::<T>())?;
        }
        Ok(Self(operations, PhantomData))
    }

    /// Makes the file of a namespace.
    unsafe extern "C" fn init(net: *mut bindings::net) -> c_int {
        // SAFETY: The namespace is valid, and `exit` removes the file before the module goes.
        match unsafe {
            bindings::rds_rust_proc_create(net, T::NAME.as_char_ptr(), Self::OPERATIONS)
        } {
            true => 0,
            false => ENOMEM.to_errno(),
        }
    }

    /// Removes it.
    unsafe extern "C" fn exit(net: *mut bindings::net) {
        // SAFETY: The namespace is valid, and has the file.
        unsafe { bindings::rds_rust_proc_remove(net, T::NAME.as_char_ptr()) }
    }

    /// The table, and who has opened `file`. That is being read for `'a`.
    unsafe fn context<'a>(file: *mut bindings::seq_file) -> Option<(ArcBorrow<'a, T>, Reader<'a>)> {
        // SAFETY: The table outlasts every read, and the open file holds both namespaces.
        unsafe {
            let reader = Reader::new(
                bindings::rds_rust_seq_net(file),
                bindings::rds_rust_seq_users(file),
            );
            TABLE.get::<T>().zip(reader)
        }
    }

    /// Moves `position` on to a row, if one is left.
    unsafe extern "C" fn start(
        file: *mut bindings::seq_file,
        position: *mut bindings::loff_t,
    ) -> *mut c_void {
        // SAFETY: The file is being read, and the position is ours during the call.
        unsafe {
            let found = Self::context(file)
                .and_then(|(table, reader)| table.find(&reader, *position as u64));
            found.map_or(ptr::null_mut(), |found| {
                *position = found as bindings::loff_t;
                ptr::dangling_mut()
            })
        }
    }

    /// Moves it on to the next.
    unsafe extern "C" fn next(
        file: *mut bindings::seq_file,
        _: *mut c_void,
        position: *mut bindings::loff_t,
    ) -> *mut c_void {
        // SAFETY: As for `start`.
        unsafe {
            *position += 1;
            Self::start(file, position)
        }
    }

    /// Nothing is held between two rows.
    extern "C" fn stop(_: *mut bindings::seq_file, _: *mut c_void) {}

    /// Prints the row at the file's position.
    unsafe extern "C" fn show(file: *mut bindings::seq_file, _: *mut c_void) -> c_int {
        // SAFETY: The file is being read, and its index is what `start` and `next` were given.
        unsafe {
            if let Some((table, reader)) = Self::context(file) {
                table.show(&reader, (*file).index as u64, SeqFile::from_raw(file));
            }
        }
        0
    }
}

impl<T: Table> Drop for File<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant. Removing the files waits for their readers.
        unsafe {
            bindings::unregister_pernet_subsys(self.0.get());
            TABLE.clear::<T>();
        }
    }
}
