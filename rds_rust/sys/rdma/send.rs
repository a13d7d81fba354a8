// SPDX-License-Identifier: GPL-2.0

//! Builds one SEND from bytes that are copied and slices that are not.

use super::{
    super::{
        atomic,
        bytes::{
            Appender,
            Slice, //
        },
    },
    bindings,
    device::Device,
    send_queue::{
        Mapped,
        SendQueue,
        TO_DEVICE, //
    },
    PostError, //
};
use core::ops::Range;
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*, //
};

/// Shorter slices are copied: that costs less than a mapping and a scatter element.
const MIN_ATTACHED: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) struct SendFlags {
    pub(crate) signaled: bool,
    pub(crate) solicited: bool,
    pub(crate) fence: bool,
}

/// A SEND under construction. Dropping it leaves the queue as it was.
///
/// # Invariants
///
/// The queue has a vacancy, whose first `elements` elements and mapped bytes belong together.
pub(crate) struct SendBuilder<'a> {
    device: &'a Device,
    queue: &'a mut SendQueue,
    /// Where copied bytes go, unless the SEND is inline.
    scratch: &'a mut Appender,
    len: usize,
    remaining: usize,
    inline: bool,
    elements: usize,
    max_elements: usize,
    finished: bool,
}

impl<'a> SendBuilder<'a> {
    #[inline]
    pub(super) fn new(
        device: &'a Device,
        queue: &'a mut SendQueue,
        scratch: &'a mut Appender,
        len: usize,
        max_inline: usize,
        max_elements: usize,
    ) -> Result<Self, PostError> {
        queue.vacancy().map_err(PostError::Fatal)?;
        Ok(Self {
            device,
            queue,
            scratch,
            len,
            remaining: len,
            inline: 0 < len && len <= max_inline,
            elements: 0,
            max_elements,
            finished: false,
        })
    }

    #[inline]
    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Result<(), PostError> {
        let left = self.remaining.checked_sub(bytes.len());
        let left = left.ok_or(PostError::Fatal(EINVAL))?;
        if self.inline {
            let (_, request) = self.queue.vacancy().map_err(PostError::Fatal)?;
            let room = request
                .inline
                .get_mut(self.len - self.remaining..self.len - left);
            room.ok_or(PostError::Fatal(EINVAL))?.copy_from_slice(bytes);
        } else {
            if self.scratch.room() < bytes.len() {
                self.renew_scratch()?;
            }
            self.scratch.append(bytes).map_err(PostError::Fatal)?;
        }
        self.remaining = left;
        Ok(())
    }

    /// The new block holds all that remains, so this takes at most one element of a SEND.
    #[cold]
    fn renew_scratch(&mut self) -> Result<(), PostError> {
        self.add_copied()?;
        let capacity = self.remaining.max(PAGE_SIZE).next_power_of_two();
        *self.scratch = Appender::new(capacity, atomic()).map_err(|_| PostError::NoMemory)?;
        Ok(())
    }

    /// Adds part of a slice, without a copy where that pays and the device has an element for it.
    #[inline]
    pub(crate) fn attach(&mut self, slice: &Slice, range: Range<usize>) -> Result<(), PostError> {
        let bytes = slice.get(range.clone()).ok_or(PostError::Fatal(EINVAL))?;
        // What follows may have to be copied, and into two blocks.
        let reserved = if bytes.len() < self.remaining { 2 } else { 0 };
        let needed = self.elements + usize::from(self.scratch.pending() > 0) + 1 + reserved;
        if bytes.len() < MIN_ATTACHED || needed > self.max_elements || bytes.len() > self.remaining
        {
            return self.copy(bytes);
        }
        self.remaining -= bytes.len();
        self.add_copied()?;
        self.add(slice.part(range))
    }

    fn add_copied(&mut self) -> Result<(), PostError> {
        if self.scratch.pending() == 0 {
            return Ok(());
        }
        let copied = self.scratch.take();
        self.add(copied)
    }

    fn add(&mut self, slice: Slice) -> Result<(), PostError> {
        let (slot, request) = self.queue.vacancy().map_err(PostError::Fatal)?;
        let held = slot.bytes.get_mut(self.elements);
        let (Some(held), Some(element)) = (held, request.elements.get_mut(self.elements)) else {
            return Err(PostError::Fatal(E2BIG));
        };
        let (start, mut address) = (slice.as_ptr().cast_mut().cast(), 0);
        // SAFETY: A slice is memory from `kmalloc` that is never written, and the slot keeps it.
        let mapped = unsafe {
            bindings::rds_rust_dma_map(
                self.device.as_ptr(),
                start,
                slice.len(),
                TO_DEVICE,
                &mut address,
            )
        };
        to_result(mapped).map_err(|_| PostError::NoMemory)?;
        self.device.audit.mapped();
        *element = bindings::ib_sge {
            addr: address,
            length: slice.len() as u32,
            lkey: self.device.local_key(),
        };
        *held = Some(Mapped { slice, address });
        self.elements += 1;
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
            let (_, request) = self.queue.vacancy().map_err(PostError::Fatal)?;
            // An inline element holds a CPU address.
            request.elements[0] = bindings::ib_sge {
                addr: request.inline.as_ptr().expose_provenance() as u64,
                length: self.len as u32,
                lkey: self.device.local_key(),
            };
            self.elements = 1;
        }
        let flag = |flag, condition| if condition { flag } else { 0 };
        let flags = flag(bindings::IB_SEND_SIGNALED, flags.signaled)
            | flag(bindings::IB_SEND_SOLICITED, flags.solicited)
            | flag(bindings::IB_SEND_FENCE, flags.fence)
            | flag(bindings::IB_SEND_INLINE, self.inline);
        // SAFETY: By the invariant the slot keeps what the elements name; inline bytes are in the
        // request.
        unsafe { self.queue.stage(bindings::IB_WR_SEND, flags, self.elements) };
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
        drop(self.scratch.take());
        if let Ok((slot, _)) = self.queue.vacancy() {
            // SAFETY: The bytes were mapped for this device, which has not been told of them.
            unsafe { slot.release_bytes(self.device) };
        }
    }
}
