// SPDX-License-Identifier: GPL-2.0

//! A text file in the module's debugfs directory.
//!
//! A file of `kernel::debugfs` does not pin the module, which could then be unloaded while the file
//! is open.

use super::bindings;
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    sync::Arc, //
};

pub(crate) trait Show: Send + Sync + 'static {
    fn show(&self, file: &SeqFile);
}

#[repr(C)]
struct Source<T> {
    raw: bindings::rds_rust_report,
    shown: Arc<T>,
}

/// The file is there until this is dropped.
///
/// # Invariants
///
/// `directory` is what debugfs returned, and its file's data is `_source`.
pub(crate) struct Report<T: Show> {
    directory: *mut bindings::dentry,
    _source: Pin<KBox<Source<T>>>,
}

// SAFETY: The directory can be removed from any thread.
unsafe impl<T: Show> Send for Report<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Show> Sync for Report<T> {}

impl<T: Show> Report<T> {
    pub(crate) fn new(name: &CStr, shown: Arc<T>) -> Result<Self> {
        let raw = bindings::rds_rust_report {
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

    /// # Safety
    ///
    /// `file` is being read, and `raw` is the start of a live `Source<T>`.
    unsafe extern "C" fn show(
        file: *mut bindings::seq_file,
        raw: *const bindings::rds_rust_report,
    ) {
        // SAFETY: By the caller's promise.
        unsafe {
            (*raw.cast::<Source<T>>())
                .shown
                .show(SeqFile::from_raw(file))
        }
    }
}

impl<T: Show> Drop for Report<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. This waits for readers, and lets no other in.
        unsafe { bindings::rds_rust_debugfs_remove(self.directory) }
    }
}
