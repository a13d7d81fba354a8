// SPDX-License-Identifier: GPL-2.0

//! Builds one SEND from bytes that are copied and slices that are not.

use super::{
    super::bytes::{
        Slice,
        Span, //
    },
    super::{
        block::Block,
        user_bytes::{
            PagePart,
            UserBytes, //
        }, //
    },
    bindings,
    domain::Domain,
    scratch::Scratch,
    send_queue::{
        SendQueue,
        MAX_INLINE,
        MAX_SEND_SGES,
        TO_DEVICE, //
    },
    PostError, //
};
use core::mem::MaybeUninit;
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
        if !self.can_attach(bytes.len()) {
            return self.copy(bytes);
        }
        self.remaining -= bytes.len();
        self.add_copied()?;
        self.add(span.into())
    }

    /// Whether the next `len` bytes get an SGE of their own.
    #[inline(always)]
    fn can_attach(&self, len: usize) -> bool {
        // What follows may have to be copied, and into two blocks.
        let reserved = if len < self.remaining { 2 } else { 0 };
        let needed = self.sges + usize::from(self.scratch.open.pending() > 0) + 1 + reserved;
        len >= MIN_ATTACHED && needed <= self.max_sges && len <= self.remaining
    }

    /// Like [`Self::attach`], for each page of `bytes`.
    #[cold]
    pub(crate) fn attach_user_bytes(&mut self, bytes: &UserBytes) -> Result<(), PostError> {
        for part in bytes.pages(0) {
            if !self.can_attach(part.len) {
                self.copy_page(&part)?;
                continue;
            }
            self.remaining -= part.len;
            self.add_copied()?;
            let device = self.domain.raw_device();
            // SAFETY: The block keeps the page pinned, and the device only reads it.
            unsafe {
                self.add_mapped(bytes.block().clone(), part.len, |address| {
                    bindings::rds_rust_dma_map_part(
                        device,
                        part.page,
                        part.offset,
                        part.len,
                        TO_DEVICE,
                        address,
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Like [`Self::copy`], for a part of a page.
    fn copy_page(&mut self, part: &PagePart<'_>) -> Result<(), PostError> {
        if self.inline {
            let mut bytes = [MaybeUninit::uninit(); MAX_INLINE];
            let len = part.copy_to(&mut bytes);
            // SAFETY: So many have just been written.
            return self.copy(unsafe { core::slice::from_raw_parts(bytes.as_ptr().cast(), len) });
        }
        let left = self
            .remaining
            .checked_sub(part.len)
            .ok_or(PostError::Fatal(EINVAL))?;
        if self.scratch.open.room() < part.len {
            self.renew_scratch()?;
        }
        // SAFETY: It writes as many bytes as it returns.
        unsafe { self.scratch.open.append_with(|room| part.copy_to(room)) };
        self.remaining = left;
        Ok(())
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
        let (device, start, len) = (
            self.domain.raw_device(),
            slice.as_ptr().cast_mut().cast(),
            slice.len(),
        );
        // SAFETY: A slice is memory of the linear mapping that is not written while its block is kept.
        unsafe {
            self.add_mapped(slice.into_block(), len, |address| {
                bindings::rds_rust_dma_map(device, start, len, TO_DEVICE, address)
            })
        }
    }

    /// Has `map` map `len` bytes as the next SGE, and has the slot keep their `block`.
    ///
    /// # Safety
    ///
    /// Unless `map` returns an error, it has mapped so many bytes that `block` keeps, for the
    /// domain's device to read, and has stored their address.
    #[inline(always)]
    unsafe fn add_mapped(
        &mut self,
        block: Block,
        len: usize,
        map: impl FnOnce(&mut u64) -> c_int,
    ) -> Result<(), PostError> {
        let (slot, request) = self.queue.next_slot().map_err(PostError::Fatal)?;
        let slot = slot.send().map_err(PostError::Fatal)?;
        let sge = request.sges[..MAX_SEND_SGES].get_mut(self.sges);
        let (Some(sge), Ok(len)) = (sge, u16::try_from(len)) else {
            return Err(PostError::Fatal(E2BIG));
        };
        let mut address = 0;
        to_result(map(&mut address)).map_err(|_| PostError::NoMemory)?;
        self.domain.audit.mapped();
        *sge = bindings::ib_sge {
            addr: address,
            length: len.into(),
            lkey: self.domain.local_key(),
        };
        // SAFETY: The bytes have just been mapped, and by the invariant the others are kept.
        unsafe { slot.keep(self.sges, block, address, len) };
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
