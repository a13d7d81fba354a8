// SPDX-License-Identifier: GPL-2.0

//! Reliable connections over ib_core and rdma_cm.
//!
//! Ownership keeps the rules of the verbs. A [`queue_pair::QueuePair`] owns every buffer that is
//! posted to it, and frees none before it is destroyed. Whatever needs a device holds a loan of it,
//! and the device's removal waits for those.

mod audit;
pub(crate) mod cm;
mod completion;
pub(crate) mod device;
pub(crate) mod listener;
pub(crate) mod memory;
pub(crate) mod operation;
mod quarantine;
pub(crate) mod queue_pair;
pub(crate) mod receive;
pub(crate) mod send;
mod send_queue;

use super::bindings;
use kernel::prelude::*;

/// Why a request could not be queued.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PostError {
    /// Nothing has changed, and the request can be tried again.
    NoMemory,
    /// The queue pair is of no more use.
    Fatal(Error),
}

/// # Safety
///
/// `text` is a C string that lives as long as the kernel or a module that this one depends on.
unsafe fn static_text(text: *const c_char) -> &'static str {
    // SAFETY: By the caller's promise.
    unsafe { CStr::from_char_ptr(text) }
        .to_str()
        .unwrap_or_default()
}
