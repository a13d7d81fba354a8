// SPDX-License-Identifier: GPL-2.0

//! Reliable connections over ib_core and rdma_cm.
//!
//! Ownership keeps the rules of the verbs. A [`QueuePair`] owns every buffer that is posted to it,
//! and frees none before it has completed or the queue pair is destroyed. Whatever needs a
//! [`Device`] holds a counted reference to it, and the device's removal waits for those.
//!
//! # The life of a connection
//!
//! A [`device::Client`] learns of the devices, and makes a [`domain::Domain`] on one. Then:
//!
//! 1. The active side makes an [`Id`], binds it, and resolves the address and the route. The
//!    passive side gets its id from a [`listener::Request`].
//! 2. Each makes a [`QueuePair`] of its id, and connects or accepts.
//! 3. Work requests are *staged*, and then posted as one chain, with one doorbell.
//!    [`Handler::completions`] says when to poll.
//! 4. Dropping the queue pair drains and destroys it, and then the id.
//!
//! The send queue is counted in *slots*. A slot is one SEND, RDMA operation, registration or
//! invalidation, and is *retired* when a completion proves that the device is done with it.
//!
//! # Locking
//!
//! A queue pair has no lock: whatever posts or polls takes `&mut self`. A user that shares one with
//! its completion handler keeps it under a [`BhLock`](super::lock::BhLock), and takes it out from
//! there for the calls that sleep.
//!
//! C headers: `include/rdma/ib_verbs.h` and `include/rdma/rdma_cm.h`.
//!
//! [`Device`]: device::Device
//! [`Handler::completions`]: cm::Handler::completions
//! [`Id`]: cm::Id
//! [`QueuePair`]: queue_pair::QueuePair

mod audit;
pub(crate) mod cm;
mod completion;
pub(crate) mod device;
pub(crate) mod domain;
mod drivers;
mod keys;
pub(crate) mod listener;
mod mapping;
pub(crate) mod memory;
pub(crate) mod operation;
mod pool;
mod quarantine;
pub(crate) mod queue_pair;
pub(crate) mod receive;
mod scratch;
pub(crate) mod send;
mod send_queue;
pub(crate) mod watch;

use super::bindings;
use kernel::prelude::*;

/// Why a work request could not be staged.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PostError {
    /// Nothing has changed, and the request can be tried again.
    NoMemory,
    /// The queue pair is of no more use.
    Fatal(Error),
}

/// Borrows one of ib_core's messages.
///
/// # Safety
///
/// `text` is a C string that lives as long as the kernel or a module that this one depends on.
unsafe fn static_text(text: *const c_char) -> &'static str {
    // SAFETY: By the caller's promise.
    unsafe { CStr::from_char_ptr(text) }
        .to_str()
        .unwrap_or_default()
}
