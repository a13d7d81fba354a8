// SPDX-License-Identifier: GPL-2.0

//! Writing to a stream. No call waits for room.
//!
//! Context: process; it sleeps.

use super::{
    super::super::{
        bytes::Slice,
        user_bytes::UserBytes, //
    },
    bindings,
    Stream, //
};
use core::{
    iter::Peekable,
    mem, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The parts that one call of `sendmsg` takes.
const VECTORS: usize = 24;

/// To copy a shorter slice costs less than to take its pages.
const MIN_SPLICED: usize = 2048;

/// A page, and an offset and a length in it.
type PageRange = (*mut bindings::page, usize, usize);

/// Bytes to be sent.
pub(crate) enum Piece {
    /// TCP copies these, or takes references to their pages if they are long and have any.
    Own(Slice),
    /// It takes references to the pages of these.
    User(UserBytes),
}

impl Piece {
    /// Its bytes, if they are the module's own.
    #[inline]
    fn slice(&self) -> Option<&Slice> {
        match self {
            Self::Own(slice) => Some(slice),
            Self::User(_) => None,
        }
    }

    /// The number of its bytes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Own(slice) => slice.len(),
            Self::User(bytes) => bytes.len(),
        }
    }
}

/// How far a write has come.
#[derive(Default)]
struct Progress {
    /// The bytes that TCP has taken.
    sent: usize,
    /// It has had no room for some.
    is_full: bool,
}

impl Progress {
    /// Has `send` take `parts`, each with its length, a few at a time. That is told their total
    /// length, and whether more follows at once, as it does behind the last if it `has_more`.
    #[inline(always)]
    fn send<V: Copy + Default>(
        &mut self,
        mut parts: Peekable<impl Iterator<Item = (V, usize)>>,
        has_more: bool,
        send: impl Fn(&mut [V], usize, bool) -> c_int,
    ) -> Result {
        while !self.is_full && parts.peek().is_some() {
            let (mut vectors, mut count, mut len) = ([V::default(); VECTORS], 0, 0);
            for (to, (vector, own_len)) in vectors.iter_mut().zip(&mut parts) {
                (*to, count, len) = (vector, count + 1, len + own_len);
            }
            let sent = send(
                vectors.get_mut(..count).unwrap_or_default(),
                len,
                has_more || parts.peek().is_some(),
            );
            match usize::try_from(sent) {
                Ok(sent) => (self.sent, self.is_full) = (self.sent + sent, sent < len),
                Err(_) if sent == EAGAIN.to_errno() => self.is_full = true,
                Err(_) => return to_result(sent),
            }
        }
        Ok(())
    }
}

impl Stream {
    /// Has TCP copy `parts`.
    fn copy<'a>(
        &self,
        progress: &mut Progress,
        parts: impl Iterator<Item = &'a [u8]>,
        has_more: bool,
    ) -> Result {
        let vector = |part: &[u8]| {
            (
                bindings::kvec {
                    iov_base: part.as_ptr().cast_mut().cast(),
                    iov_len: part.len(),
                },
                part.len(),
            )
        };
        progress.send(
            parts.map(vector).peekable(),
            has_more,
            |vectors, len, has_more| {
                // SAFETY: The socket is valid. The vectors name borrowed bytes, which are only read.
                unsafe {
                    bindings::rds_rust_tcp_send(
                        self.socket.socket,
                        vectors.as_mut_ptr(),
                        vectors.len(),
                        len,
                        has_more,
                    )
                }
            },
        )
    }

    /// Has TCP take references to the pages of `parts`.
    ///
    /// # Safety
    ///
    /// Each part lies within a page, which may be compound and which is kept during the call. Unless
    /// it `may_change`, its bytes are not written while TCP has the page.
    unsafe fn splice(
        &self,
        progress: &mut Progress,
        parts: impl Iterator<Item = PageRange>,
        has_more: bool,
        may_change: bool,
    ) -> Result {
        let vector = |(bv_page, offset, len): PageRange| {
            (
                bindings::bio_vec {
                    bv_page,
                    bv_len: len as u32,
                    bv_offset: offset as u32,
                },
                len,
            )
        };
        progress.send(
            parts.map(vector).peekable(),
            has_more,
            |vectors, len, has_more| {
                let (start, count) = (vectors.as_mut_ptr(), vectors.len());
                // SAFETY: The socket is valid, and the caller vouches for the pages.
                unsafe {
                    bindings::rds_rust_tcp_splice(
                        self.socket.socket,
                        start,
                        count,
                        len,
                        has_more,
                        may_change,
                    )
                }
            },
        )
    }

    /// Queues as much of `pieces` as TCP has room for, but for their first `skip` bytes. Returns the
    /// length of that. If some is left, [`super::Event::Acknowledged`] follows, unless memory was
    /// short.
    pub(crate) fn send(&self, mut pieces: &[Piece], mut skip: usize) -> Result<usize> {
        // Short slices go along with long ones, which spares a call for each.
        let has_long = pieces.iter().any(|piece| {
            piece
                .slice()
                .is_some_and(|slice| slice.len() >= MIN_SPLICED)
        });
        let place = |slice: &Slice| has_long.then(|| slice.place_in_pages()).flatten();
        let mut progress = Progress::default();
        while let (Some(first), false) = (pieces.first(), progress.is_full) {
            let is_spliced = first.slice().and_then(place).is_some();
            let run = pieces.iter().map_while(Piece::slice);
            let count = run
                .clone()
                .take_while(|slice| place(slice).is_some() == is_spliced)
                .count();
            pieces = pieces.get(count.max(1)..).unwrap_or_default();
            let (run, has_more, mut skipped) =
                (run.take(count), !pieces.is_empty(), || mem::take(&mut skip));
            match first {
                Piece::User(bytes) => {
                    let parts = bytes
                        .pages(skipped())
                        .map(|part| (part.page, part.offset, part.len));
                    // SAFETY: The pages are pinned.
                    unsafe { self.splice(&mut progress, parts, has_more, true) }
                }
                Piece::Own(_) if is_spliced => {
                    let parts = run.filter_map(|slice| {
                        let (skip, (page, offset)) = (skipped().min(slice.len()), place(slice)?);
                        Some((page, offset + skip, slice.len() - skip))
                    });
                    // SAFETY: Each slice keeps its block, which is not written over while TCP has it.
                    unsafe { self.splice(&mut progress, parts, has_more, false) }
                }
                Piece::Own(_) => {
                    let parts = run.map(|slice| slice.get(skipped()..).unwrap_or_default());
                    self.copy(&mut progress, parts, has_more)
                }
            }?;
        }
        Ok(progress.sent)
    }

    /// Queues a few `bytes` on a stream that is new, and so has room. Fails with `ENOMEM` if not.
    pub(crate) fn send_all(&self, bytes: &[u8]) -> Result {
        let mut progress = Progress::default();
        self.copy(&mut progress, [bytes].into_iter(), false)?;
        (!progress.is_full).then_some(()).ok_or(ENOMEM)
    }
}
