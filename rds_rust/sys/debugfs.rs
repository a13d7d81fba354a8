// SPDX-License-Identifier: GPL-2.0

//! A text file in the module's debugfs directory.
//!
//! A file of `kernel::debugfs` does not pin the module, which could then be unloaded while the file
//! is open.

use super::bindings;
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    sync::Arc,
    task::might_sleep, //
};

/// The contents of a [`File`].
pub(crate) trait Show: Send + Sync + 'static {
    /// Prints all of them. It is called again if they overflow the buffer.
    ///
    /// Context: process, in the reader's task; it may sleep.
    fn show(&self, file: &SeqFile);
}

/// The file's private data.
#[repr(C)]
struct Source<T> {
    /// What the shim calls. It comes first, so that its address is the whole's.
    raw: bindings::rds_rust_debugfs_source,
    /// What prints the contents.
    shown: Arc<T>,
}

/// A file that only root can read, which is there until this is dropped. It owns the module's
/// directory, so there can be only one.
///
/// Context: process, also to drop it, which waits for readers.
///
/// # Invariants
///
/// `directory` is what debugfs returned, and its file's data is `_source`.
pub(crate) struct File<T: Show> {
    /// The module's directory, or an error pointer.
    directory: *mut bindings::dentry,
    /// Freed once the file is gone.
    _source: Pin<KBox<Source<T>>>,
}

// SAFETY: The directory can be removed from any thread.
unsafe impl<T: Show> Send for File<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Show> Sync for File<T> {}

impl<T: Show> File<T> {
    /// Makes the directory and the file. A kernel without debugfs is no error.
    pub(crate) fn new(name: &CStr, shown: Arc<T>) -> Result<Self> {
        let raw = bindings::rds_rust_debugfs_source {
            show: Some(Self::show),
        };
        let source = KBox::pin(Source { raw, shown }, GFP_KERNEL)?;
        let data = core::ptr::from_ref::<Source<T>>(&source).cast_mut().cast();
        // SAFETY: debugfs takes its own errors as arguments, and the data outlives the file.
        let directory = unsafe {
            let directory = bindings::rds_rust_debugfs_dir();
            bindings::rds_rust_debugfs_file(directory, name.as_char_ptr(), data);
            directory
        };
        Ok(Self {
            directory,
            _source: source,
        })
    }

    /// Passes a read on to [`Show::show`].
    ///
    /// # Safety
    ///
    /// `file` is being read, and `raw` is the start of a live `Source<T>`.
    unsafe extern "C" fn show(
        file: *mut bindings::seq_file,
        raw: *const bindings::rds_rust_debugfs_source,
    ) {
        // SAFETY: By the caller's promise.
        unsafe {
            (*raw.cast::<Source<T>>())
                .shown
                .show(SeqFile::from_raw(file))
        }
    }
}

impl<T: Show> Drop for File<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant. This waits for readers, and lets no other in.
        unsafe { bindings::rds_rust_debugfs_remove(self.directory) }
    }
}
