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
    }, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    alloc::Flags,
    iov::IovIterSource,
    prelude::*, //
};

/// A message shorter than this lies in one block, which it shares with its neighbours.
pub(crate) const SMALL: usize = 4096;
/// The size of the largest block.
pub(crate) const BLOCK: usize = FRAME_SIZE;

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
            Self::Empty | Self::Many(_) => slice.into(),
        };
        Ok(())
    }

    /// Its slices, in order.
    #[inline(always)]
    pub(crate) fn slices(&self) -> &[Slice] {
        match self {
            Self::Empty => &[],
            Self::One(slices) => slices,
            Self::Two(slices) => slices,
            Self::Many(slices) => slices,
        }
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
