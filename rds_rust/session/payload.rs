// SPDX-License-Identifier: GPL-2.0

//! The bytes of a message.

use crate::{
    proto::wire::native::FRAME_SIZE,
    sys::{
        self,
        bytes::{
            Appender,
            Slice,
            Span, //
        }, //
        net::tcp::Segment,
        user_bytes::UserBytes,
    }, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    alloc::Flags,
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*,
    sync::Arc, //
};

/// A message shorter than this lies in one block, which it shares with its neighbours.
pub(crate) const SMALL: usize = 4096;
/// The size of the largest block.
pub(crate) const BLOCK: usize = FRAME_SIZE;

/// The pages of a zero-copy send.
pub(crate) struct Pinned {
    /// The message's bytes.
    pub(crate) bytes: UserBytes,
    /// Dropping it tells the sender that it may change them.
    pub(crate) _completion: Arc<dyn Send + Sync>,
}

/// Part of a message that has come over TCP.
pub(crate) enum Streamed {
    /// It has been copied.
    Slice(Slice),
    /// It lies where the network put it.
    Segment(Segment),
}

impl Streamed {
    /// The address and size of what this keeps alive, for memory accounting.
    fn allocation(&self) -> (usize, usize) {
        match self {
            Self::Slice(slice) => slice.allocation(),
            Self::Segment(segment) => segment.allocation(),
        }
    }
}

/// The bytes of one message, in slices of shared blocks.
// A tag of its own is quicker to test than a niche of the vector.
#[derive(Default)]
#[repr(u8)]
pub(crate) enum Payload {
    /// None.
    #[default]
    Empty,
    /// Most messages are one slice.
    One([Slice; 1]),
    /// One that straddles two frames needs no vector either.
    Two([Slice; 2]),
    /// A long one.
    Many(KVec<Slice>),
    /// That of a zero-copy send, which has no slices.
    Pinned(KBox<Pinned>),
    /// A long one that has come over TCP, which has none either.
    Streamed(KVec<Streamed>),
}

impl Payload {
    /// Copies a message from a process into blocks of its own, which are allocated with `flags`. It
    /// sleeps.
    pub(crate) fn from_user(source: &mut IovIterSource<'_>, flags: Flags) -> Result<Self> {
        Self::gather(source, flags, |source, len| {
            let mut block = Appender::new(len, flags)?;
            block.append_from(source, len)?;
            Ok(block.take())
        })
    }

    /// Has `copy` take what a process sends, in parts of up to a [`BLOCK`]. It sleeps.
    #[inline]
    pub(crate) fn gather(
        source: &mut IovIterSource<'_>,
        flags: Flags,
        mut copy: impl FnMut(&mut IovIterSource<'_>, usize) -> Result<Slice>,
    ) -> Result<Self> {
        let (mut payload, mut left) = (Self::Empty, source.len());
        let slices = left.div_ceil(BLOCK);
        while left > 0 {
            let len = left.min(BLOCK);
            payload.push(copy(source, len)?, slices, flags)?;
            left -= len;
        }
        Ok(payload)
    }

    /// Appends one of about so many `slices`.
    #[inline]
    pub(crate) fn push(&mut self, slice: Slice, slices: usize, flags: Flags) -> Result {
        if let Self::Many(many) = self {
            return Ok(many.push(slice, flags)?);
        }
        *self = match mem::take(self) {
            Self::One([first]) => Self::Two([first, slice]),
            Self::Two([first, second]) => {
                let mut many = KVec::with_capacity(slices.max(3), flags)?;
                for slice in [first, second, slice] {
                    many.push(slice, flags)?;
                }
                Self::Many(many)
            }
            Self::Empty | Self::Many(_) | Self::Pinned(_) | Self::Streamed(_) => slice.into(),
        };
        Ok(())
    }

    /// Its slices, in order.
    #[inline(always)]
    pub(crate) fn slices(&self) -> &[Slice] {
        match self {
            Self::Empty | Self::Pinned(_) | Self::Streamed(_) => &[],
            Self::One(slices) => slices,
            Self::Two(slices) => slices,
            Self::Many(slices) => slices,
        }
    }

    /// Calls `visit` with the address and size of each allocation that a received message keeps.
    #[inline(always)]
    pub(crate) fn for_each_allocation(&self, mut visit: impl FnMut((usize, usize))) {
        match self {
            Self::Streamed(parts) => parts.iter().for_each(|part| visit(part.allocation())),
            _ => self
                .slices()
                .iter()
                .for_each(|slice| visit(slice.allocation())),
        }
    }

    /// Copies a received message to a process, up to the end of its buffers or a fault, and returns
    /// the length of that. It sleeps.
    #[inline]
    pub(crate) fn copy_to(&self, to: &mut IovIterDest<'_>) -> usize {
        let mut copied = 0;
        let mut is_whole = |taken: usize, len: usize| {
            copied += taken;
            taken == len
        };
        match self {
            Self::Streamed(parts) => parts.iter().all(|part| match part {
                Streamed::Slice(slice) => is_whole(to.copy_to_iter(slice), slice.len()),
                Streamed::Segment(segment) => is_whole(segment.copy_to(to), segment.len()),
            }),
            _ => self
                .slices()
                .iter()
                .all(|slice| is_whole(to.copy_to_iter(slice), slice.len())),
        };
        copied
    }

    /// Calls `visit` with each part of a slice that `range` covers.
    #[inline]
    pub(crate) fn visit<'a, E>(
        &'a self,
        range: Range<usize>,
        mut visit: impl FnMut(Span<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut skip, mut left) = (range.start, range.len());
        let mut slices = self.slices();
        // A sender's slices are whole blocks but for the last, so a late frame walks none of them.
        if skip >= BLOCK && slices.first().is_some_and(|first| first.len() == BLOCK) {
            (slices, skip) = (slices.get(skip / BLOCK..).unwrap_or_default(), skip % BLOCK);
        }
        for slice in slices {
            if left == 0 {
                break;
            } else if skip < slice.len() {
                let len = left.min(slice.len() - skip);
                visit(slice.span(skip..skip + len))?;
                left -= len;
            }
            skip = skip.saturating_sub(slice.len());
        }
        Ok(())
    }
}

impl From<Slice> for Payload {
    #[inline(always)]
    fn from(slice: Slice) -> Self {
        Self::One([slice])
    }
}

/// A page-fragment cache: memory that a run of small messages shares, so that few allocate.
///
/// Its blocks start small and double up to [`SMALL`] bytes, and one whose messages have all gone is
/// used again. They must go in about the order in which they came, or a few could keep many blocks.
#[derive(Default)]
pub(crate) struct FragCache(Option<Appender>);

impl FragCache {
    /// Makes room for `len` bytes.
    #[cold]
    fn renew(&mut self, len: usize, flags: Flags) -> Result {
        let size = self.0.as_ref().map_or(0, Appender::capacity);
        if size < len || !self.0.as_mut().is_some_and(Appender::rewind) {
            let capacity = (size * 2).min(SMALL).max(len).next_power_of_two();
            self.0 = Some(Appender::new(capacity, flags)?);
        }
        Ok(())
    }

    /// Copies a small message, and takes any new block with `flags`.
    #[inline(always)]
    pub(crate) fn copy_with(&mut self, bytes: &[u8], flags: Flags) -> Result<Slice> {
        if (self.0.as_ref()).is_none_or(|block| block.room() < bytes.len()) {
            self.renew(bytes.len(), flags)?;
        }
        let block = self.0.as_mut().ok_or(ENOMEM)?;
        block.append(bytes)?;
        Ok(block.take())
    }

    /// Copies a small message, without sleeping.
    #[inline(always)]
    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Result<Slice> {
        self.copy_with(bytes, sys::atomic())
    }
}
