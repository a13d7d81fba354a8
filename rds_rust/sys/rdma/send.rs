// SPDX-License-Identifier: GPL-2.0

//! Builds one SEND from bytes that are copied and slices that are not.

use super::{
    super::bytes::{
        Slice,
        Span, //
    },
    bindings,
    domain::Domain,
    scratch::Scratch,
    send_queue::{
        SendQueue,
        MAX_SEND_SGES,
        TO_DEVICE, //
    },
    PostError, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Shorter slices are copied: that costs less than a mapping and an SGE.
const MIN_ATTACHED: usize = 2048;

/// The `IB_SEND_*` flags that the user of a SEND chooses.
#[derive(Clone, Copy)]
pub(crate) struct SendFlags {
    /// It gets a completion, which also retires the slots before it.
    pub(crate) signaled: bool,
    /// It wakes a peer that has armed its queue for solicited events only.
    pub(crate) solicited: bool,
    /// It waits for the reads and atomics before it.
    pub(crate) fence: bool,
}

/// A SEND under construction. Dropping it leaves the queue as it was.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// The queue has a free slot, whose first `sges` SGEs and mapped bytes belong together.
pub(crate) struct SendBuilder<'a> {
    /// The bytes are mapped for the device of this domain.
    domain: &'a Domain,
    /// The queue whose next slot is being filled.
    queue: &'a mut SendQueue,
    /// Where copied bytes go, unless the SEND is inline.
    scratch: &'a mut Scratch,
    /// The length that was stated.
    len: usize,
    /// How much of that has yet to be added.
    remaining: usize,
    /// Whether the bytes go into the work request itself.
    inline: bool,
    /// The SGEs that are filled in.
    sges: usize,
    /// The most that it may use.
    max_sges: usize,
    /// Whether the slot has been taken, and so owns the mappings.
    finished: bool,
}

impl<'a> SendBuilder<'a> {
    /// Starts a SEND of `len` bytes in the next slot of `queue`.
    #[inline]
    pub(super) fn new(
        domain: &'a Domain,
        queue: &'a mut SendQueue,
        scratch: &'a mut Scratch,
        len: usize,
        max_inline: usize,
        max_sges: usize,
    ) -> Result<Self, PostError> {
        queue.next_slot().map_err(PostError::Fatal)?;
        Ok(Self {
            domain,
            queue,
            scratch,
            len,
            remaining: len,
            inline: 0 < len && len <= max_inline,
            sges: 0,
            max_sges,
            finished: false,
        })
    }

    /// Adds a copy of `bytes`. To exceed the stated length is [`PostError::Fatal`].
    #[inline]
    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Result<(), PostError> {
        let left = self.remaining.checked_sub(bytes.len());
        let left = left.ok_or(PostError::Fatal(EINVAL))?;
        if self.inline {
            let (_, request) = self.queue.next_slot().map_err(PostError::Fatal)?;
            let room = request
                .inline
                .get_mut(self.len - self.remaining..self.len - left);
            room.ok_or(PostError::Fatal(EINVAL))?.copy_from_slice(bytes);
        } else {
            if self.scratch.open.room() < bytes.len() {
                self.renew_scratch()?;
            }
            self.scratch.open.append(bytes).map_err(PostError::Fatal)?;
        }
        self.remaining = left;
        Ok(())
    }

    /// Replaces a full scratch block. The new one holds all that remains, so this takes at most one
    /// SGE of a SEND.
    #[cold]
    fn renew_scratch(&mut self) -> Result<(), PostError> {
        self.add_copied()?;
        let renewed = self.scratch.renew(self.remaining);
        renewed.map_err(|_| PostError::NoMemory)
    }

    /// Adds `span`, without a copy where that pays and the device has an SGE for it.
    #[inline]
    pub(crate) fn attach(&mut self, span: Span<'_>) -> Result<(), PostError> {
        let bytes = span.bytes();
        // What follows may have to be copied, and into two blocks.
        let reserved = if bytes.len() < self.remaining { 2 } else { 0 };
        let needed = self.sges + usize::from(self.scratch.open.pending() > 0) + 1 + reserved;
        if bytes.len() < MIN_ATTACHED || needed > self.max_sges || bytes.len() > self.remaining {
            return self.copy(bytes);
        }
        self.remaining -= bytes.len();
        self.add_copied()?;
        self.add(span.into())
    }

    /// Gives an SGE to the bytes that were copied since the last one.
    #[inline]
    fn add_copied(&mut self) -> Result<(), PostError> {
        if self.scratch.open.pending() == 0 {
            return Ok(());
        }
        let copied = self.scratch.open.take();
        self.add(copied)
    }

    /// Maps `slice` as the next SGE, and has the slot keep it.
    fn add(&mut self, slice: Slice) -> Result<(), PostError> {
        let (slot, request) = self.queue.next_slot().map_err(PostError::Fatal)?;
        let slot = slot.send().map_err(PostError::Fatal)?;
        let sge = request.sges[..MAX_SEND_SGES].get_mut(self.sges);
        let (Some(sge), Ok(len)) = (sge, u16::try_from(slice.len())) else {
            return Err(PostError::Fatal(E2BIG));
        };
        let (start, mut address) = (slice.as_ptr().cast_mut().cast(), 0);
        // SAFETY: A slice is memory from `kmalloc` that is not written, and the slot keeps it.
        let mapped = unsafe {
            bindings::rds_rust_dma_map(
                self.domain.raw_device(),
                start,
                slice.len(),
                TO_DEVICE,
                &mut address,
            )
        };
        to_result(mapped).map_err(|_| PostError::NoMemory)?;
        self.domain.audit.mapped();
        *sge = bindings::ib_sge {
            addr: address,
            length: len.into(),
            lkey: self.domain.local_key(),
        };
        // SAFETY: The slice has just been mapped, and by the invariant the others are kept.
        unsafe { slot.keep(self.sges, slice.into_block(), address, len) };
        self.sges += 1;
        Ok(())
    }

    /// Stages the SEND, which must have the length that was stated.
    #[inline]
    pub(crate) fn finish(mut self, flags: SendFlags) -> Result<(), PostError> {
        if self.remaining != 0 {
            return Err(PostError::Fatal(EINVAL));
        }
        self.add_copied()?;
        if self.inline {
            let (_, request) = self.queue.next_slot().map_err(PostError::Fatal)?;
            // An inline SGE holds a CPU address.
            request.sges[0] = bindings::ib_sge {
                addr: request.inline.as_ptr().expose_provenance() as u64,
                length: self.len as u32,
                lkey: self.domain.local_key(),
            };
            self.sges = 1;
        }
        let flag = |flag, condition| if condition { flag } else { 0 };
        let flags = flag(bindings::IB_SEND_SIGNALED, flags.signaled)
            | flag(bindings::IB_SEND_SOLICITED, flags.solicited)
            | flag(bindings::IB_SEND_FENCE, flags.fence)
            | flag(bindings::IB_SEND_INLINE, self.inline);
        // SAFETY: By the invariant the slot keeps what the SGEs name; inline bytes are in the
        // request.
        unsafe { self.queue.stage(bindings::IB_WR_SEND, flags, self.sges) };
        self.queue.occupy();
        self.finished = true;
        Ok(())
    }
}

impl Drop for SendBuilder<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.finished {
            return;
        }
        self.scratch.open.discard();
        if let Ok((slot, _)) = self.queue.next_slot() {
            // SAFETY: The bytes were mapped for this device, which has not been told of them.
            unsafe { slot.release_bytes(self.domain) };
        }
    }
}
