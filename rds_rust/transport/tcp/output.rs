// SPDX-License-Identifier: GPL-2.0

//! The frames that a link has planned, until TCP has taken them.

use crate::{
    proto::{
        link::Part,
        tcp::Frame,
        wire::native::encode_record, //
    },
    sys::{
        self,
        bytes::{
            Appender,
            Span, //
        },
        net::tcp::{
            Piece,
            Stream, //
        }, //
    },
    transport::{
        Body,
        Session, //
    }, //
};
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// Shorter parts are copied together, so that a frame is few pieces.
const MIN_ATTACHED: usize = 256;

/// Bytes that wait for TCP. Whoever writes them takes this out of the link meanwhile.
///
/// Context: process or bottom half, but for [`Self::write`].
#[derive(Default)]
pub(crate) struct Output {
    /// The bytes, in order. The pieces keep them, whatever becomes of their messages.
    pieces: KVec<Piece>,
    /// The first piece that TCP has not taken in full, and how much it has taken of that.
    written: (usize, usize),
    /// The length of all that it has not taken.
    len: usize,
    /// Where headers and short parts are copied.
    scratch: Option<Appender>,
}

impl Output {
    /// The bytes that wait.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Adds `frame`, or fails with `ENOMEM` and adds none of it.
    pub(super) fn add(&mut self, frame: &Frame, session: &Session, map: &[u8]) -> Result {
        let (count, last_len) = (self.pieces.len(), self.pieces.last().map_or(0, Piece::len));
        let added = frame.parts(session.outbox(), map, |part| match part {
            Part::Bytes(bytes) => self.copy(bytes),
            Part::Payload(body, range) => self.add_payload(body, range),
            Part::Record(message, len) => match message.body.record(len) {
                Some(record) => self.attach(record),
                None => {
                    self.copy(encode_record(&message.header).bytes())?;
                    self.add_payload(&message.body, 0..len)
                }
            },
        });
        match added {
            Ok(()) => self.len += frame.len,
            Err(_) => {
                self.pieces.truncate(count);
                if let Some(Piece::Own(last)) = self.pieces.last_mut() {
                    last.truncate(last_len);
                }
            }
        }
        added
    }

    /// Adds this `range` of the payload of `body`.
    fn add_payload(&mut self, body: &Body, range: Range<usize>) -> Result {
        match body.user_bytes() {
            Some(bytes) => Ok(self
                .pieces
                .push(Piece::User(bytes.part(range)), sys::atomic())?),
            None => body.visit(range, |span| self.attach(span)),
        }
    }

    /// Adds `span` to the last piece, if it lies right behind that. Returns whether it does.
    #[inline]
    fn join(&mut self, span: Span<'_>) -> bool {
        match self.pieces.last_mut() {
            Some(Piece::Own(last)) => last.join(span),
            _ => false,
        }
    }

    /// Adds a copy of `bytes`.
    fn copy(&mut self, bytes: &[u8]) -> Result {
        for part in bytes.chunks(PAGE_SIZE) {
            let has_room = |block: &mut Appender| block.room() >= part.len() || block.rewind();
            if !self.scratch.as_mut().is_some_and(has_room) {
                self.scratch = Some(Appender::for_tcp(PAGE_SIZE, sys::atomic())?);
            }
            let block = self.scratch.as_mut().ok_or(ENOMEM)?;
            block.append(part)?;
            let copy = block.take();
            if !self.join(copy.span(0..usize::MAX)) {
                self.pieces.push(Piece::Own(copy), sys::atomic())?;
            }
        }
        Ok(())
    }

    /// Adds `span`, without a copy where that pays.
    #[inline]
    fn attach(&mut self, span: Span<'_>) -> Result {
        if self.join(span) {
            Ok(())
        } else if span.bytes().len() < MIN_ATTACHED {
            self.copy(span.bytes())
        } else {
            Ok(self.pieces.push(Piece::Own(span.into()), sys::atomic())?)
        }
    }

    /// Gives `stream` as much as it has room for.
    ///
    /// Context: process, without the connection's spinlock; it sleeps.
    pub(super) fn write(&mut self, stream: &Stream) -> Result {
        let (index, offset) = &mut self.written;
        let sent = stream.send(self.pieces.get(*index..).unwrap_or_default(), *offset)?;
        (self.len, *offset) = (self.len - sent, *offset + sent);
        if self.len == 0 {
            self.pieces.clear();
            self.written = (0, 0);
            return Ok(());
        }
        while let Some(piece) = self
            .pieces
            .get(*index)
            .filter(|piece| piece.len() <= *offset)
        {
            (*index, *offset) = (*index + 1, *offset - piece.len());
        }
        Ok(())
    }

    /// Frees its memory, if nothing waits.
    pub(super) fn trim(&mut self) {
        if self.len == 0 {
            *self = Self::default();
        }
    }
}
