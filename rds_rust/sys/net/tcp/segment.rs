// SPDX-License-Identifier: GPL-2.0

//! Received bytes that stay in the buffers which the network put them in.

use super::{
    super::super::{
        atomic,
        bytes::Appender, //
    },
    bindings,
    Locked, //
};
use core::mem::MaybeUninit;
use kernel::{
    error::to_result,
    iov::IovIterDest,
    prelude::*,
    sync::{
        Arc,
        UniqueArc, //
    }, //
};

/// A clone of an skb.
///
/// # Invariants
///
/// It owns `skb`, which no socket has, and whose bytes nothing writes.
struct Skb {
    /// The clone.
    skb: *mut bindings::sk_buff,
    /// The memory that it keeps.
    memory: usize,
}

// SAFETY: It is only read, and can be freed from any thread.
unsafe impl Send for Skb {}
// SAFETY: As above.
unsafe impl Sync for Skb {}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: It is ours by the invariant.
        unsafe { bindings::rds_rust_consume_skb(self.skb) }
    }
}

/// A counted reference to some of the bytes of a segment.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// The bytes lie within the skb.
pub(crate) struct Segment {
    /// What has them.
    skb: Arc<Skb>,
    /// The offset of the first.
    offset: u32,
    /// Their number.
    len: u32,
}

impl Locked<'_> {
    /// Takes what is left of the next segment, if that is at least `min_len` bytes that can be kept
    /// where they are, and there is memory for that. It calls no handler.
    pub(crate) fn take_segment(&self, min_len: usize) -> Option<Segment> {
        let room: UniqueArc<MaybeUninit<Skb>> = UniqueArc::new_uninit(atomic()).ok()?;
        let mut taken = bindings::rds_rust_segment {
            len: min_len as u32,
            ..Default::default()
        };
        // SAFETY: The socket is locked, by the invariant.
        unsafe { bindings::rds_rust_tcp_take(self.0, &mut taken) };
        let bindings::rds_rust_segment {
            skb,
            offset,
            len,
            memory,
        } = taken;
        // INVARIANT: One that is not null is a new clone, of whose bytes the shim has vouched.
        (!skb.is_null()).then(|| Segment {
            skb: room
                .write(Skb {
                    skb,
                    memory: memory as usize,
                })
                .into(),
            offset,
            len,
        })
    }
}

impl Segment {
    /// The number of its bytes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The address and size of what this keeps alive, for memory accounting.
    #[inline]
    pub(crate) fn allocation(&self) -> (usize, usize) {
        (self.skb.skb.addr(), self.skb.memory)
    }

    /// Up to `len` of its first bytes.
    pub(crate) fn prefix(&self, len: usize) -> Self {
        Self {
            skb: self.skb.clone(),
            offset: self.offset,
            len: self.len().min(len) as u32,
        }
    }

    /// Drops up to `len` of its first bytes.
    pub(crate) fn advance(&mut self, len: usize) {
        let len = self.len().min(len) as u32;
        (self.offset, self.len) = (self.offset + len, self.len - len);
    }

    /// Moves up to `len` of its first bytes to `block`, as far as that has room. Fails with `EFAULT`
    /// if they are in memory that only a device can read.
    pub(crate) fn move_to(&mut self, block: &mut Appender, len: usize) -> Result {
        let (len, mut result) = (self.len().min(len).min(block.room()), Ok(()));
        // SAFETY: By the invariants the skb has these bytes, and the block has room for them. They
        // count only if all have been written.
        unsafe {
            block.append_with(|room| {
                result = to_result(bindings::skb_copy_bits(
                    self.skb.skb,
                    self.offset as c_int,
                    room.as_mut_ptr().cast(),
                    len as c_int,
                ));
                result.map_or(0, |()| len)
            });
        }
        result.map(|()| self.advance(len))
    }

    /// Copies as many of its bytes as `to` has room for, and returns their number, which is 0 after a
    /// fault.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn copy_to(&self, to: &mut IovIterDest<'_>) -> usize {
        let len = self.len().min(to.len());
        // SAFETY: By the invariants the skb has these bytes, and the iterator is a destination.
        let error = unsafe {
            bindings::skb_copy_datagram_iter(
                self.skb.skb,
                self.offset as c_int,
                to.as_raw(),
                len as c_int,
            )
        };
        to_result(error).map_or(0, |()| len)
    }
}
