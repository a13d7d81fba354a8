// SPDX-License-Identifier: GPL-2.0

//! `struct msghdr`, as `sendmsg` and `recvmsg` see it.
//!
//! Context: the system call. Copying from or to the process may sleep.

use super::{
    address::RawAddress,
    bindings, //
};
use core::slice;
use kernel::{
    error::to_result,
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*, //
};

/// The `MSG_*` flags.
pub(crate) mod flags {
    pub(crate) use kernel::bindings::{
        MSG_BATCH,
        MSG_CMSG_COMPAT,
        MSG_DONTWAIT,
        MSG_EOR,
        MSG_ERRQUEUE,
        MSG_NOSIGNAL,
        MSG_OOB,
        MSG_PEEK,
        MSG_TRUNC,
        MSG_ZEROCOPY, //
    };
}

/// What a process sends.
///
/// # Invariants
///
/// It is the argument of a `sendmsg` operation. So the socket layer has copied the name and the
/// control data into the kernel, and has set the iterator up as a source.
pub(crate) struct Outgoing<'a>(&'a mut bindings::msghdr);

/// A slice of a C buffer, which is empty for a null pointer.
///
/// # Safety
///
/// `start` is null, or valid for reading `len` bytes during `'a`.
pub(super) unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: By the caller's promise.
    unsafe { slice::from_raw_parts(start.cast(), len) }
}

impl<'a> Outgoing<'a> {
    /// Borrows `header`.
    ///
    /// # Safety
    ///
    /// `header` is the argument of a `sendmsg` operation that lasts for `'a`.
    #[inline]
    pub(super) unsafe fn new(header: *mut bindings::msghdr) -> Self {
        // SAFETY: By the caller's promise.
        Self(unsafe { &mut *header })
    }

    /// The destination, which has not been checked. It is empty if none was given.
    #[inline]
    pub(crate) fn name(&self) -> &[u8] {
        // SAFETY: By the invariant.
        unsafe { bytes(self.0.msg_name, self.0.msg_namelen.max(0) as usize) }
    }

    /// Control messages in the kernel's own layout, also from a 32-bit process.
    #[inline]
    pub(crate) fn control(&self) -> &[u8] {
        // SAFETY: By the invariant.
        unsafe { bytes(self.0.__bindgen_anon_1.msg_control, self.0.msg_controllen) }
    }

    /// The `MSG_*` flags.
    #[inline]
    pub(crate) fn flags(&self) -> u32 {
        self.0.msg_flags
    }

    /// The payload, which is still in the process's memory.
    #[inline]
    pub(crate) fn data(&mut self) -> &mut IovIterSource<'_> {
        // SAFETY: By the invariant the iterator is a source that outlives the borrow.
        unsafe { IovIterSource::from_raw(&raw mut self.0.msg_iter) }
    }
}

/// Where a process receives.
///
/// # Invariants
///
/// It is the argument of a `recvmsg` operation.
pub(crate) struct Incoming<'a>(&'a mut bindings::msghdr);

impl<'a> Incoming<'a> {
    /// Borrows `header`.
    ///
    /// # Safety
    ///
    /// `header` is the argument of a `recvmsg` operation that lasts for `'a`.
    pub(super) unsafe fn new(header: *mut bindings::msghdr) -> Self {
        // SAFETY: By the caller's promise.
        Self(unsafe { &mut *header })
    }

    /// The process's buffers for the payload.
    #[inline]
    pub(crate) fn data(&mut self) -> &mut IovIterDest<'_> {
        // SAFETY: By the invariant the iterator is a destination that outlives the borrow.
        unsafe { IovIterDest::from_raw(&raw mut self.0.msg_iter) }
    }

    /// Copies all of `bytes` to those buffers, or none if they are too short or not in memory.
    /// Returns whether it did.
    ///
    /// Context: it does not sleep, so a spinlock may be held.
    #[inline(always)]
    pub(crate) fn copy_without_fault(&mut self, bytes: &[u8]) -> bool {
        let to = &raw mut self.0.msg_iter;
        // SAFETY: By the invariant the iterator is a destination, and `bytes` is only read.
        unsafe { bindings::rds_rust_copy_to_iter_nofault(bytes.as_ptr(), bytes.len(), to) }
    }

    /// Reports the sender, if the process asked for it.
    #[inline]
    pub(crate) fn set_name(&mut self, name: impl FnOnce() -> RawAddress) {
        if !self.0.msg_name.is_null() {
            // SAFETY: By the invariant a name has the room of a `sockaddr_storage`.
            self.0.msg_namelen = unsafe { name().write_to(self.0.msg_name) };
        }
    }

    /// Reports `MSG_TRUNC`: the datagram was longer than the buffers.
    pub(crate) fn set_truncated(&mut self) {
        self.0.msg_flags |= flags::MSG_TRUNC;
    }

    /// Whether a control message has not fitted.
    pub(crate) fn is_control_truncated(&self) -> bool {
        self.0.msg_flags & bindings::MSG_CTRUNC != 0
    }

    /// The bytes that are left for control messages.
    pub(crate) fn control_room(&self) -> usize {
        self.0.msg_controllen
    }

    /// Adds a control message. One that does not fit sets `MSG_CTRUNC`, which is no error.
    pub(crate) fn put_control(&mut self, level: i32, kind: i32, data: &[u8]) -> Result {
        let (start, len) = (data.as_ptr().cast_mut().cast(), data.len().try_into()?);
        // SAFETY: The header is valid by the invariant, and `data` is only read.
        to_result(unsafe { bindings::put_cmsg(self.0, level, kind, len, start) })
    }
}
