// SPDX-License-Identifier: GPL-2.0

//! Reads one stream, and delivers its messages. That needs nothing of the link or the session, so
//! the connection's senders do not wait for it.
//!
//! Headers and short messages are copied out of the socket in chunks. The payload of a long message
//! stays in the segments that it arrived in, and is copied once, to the process.
//!
//! Context: process or bottom half, under the socket's lock.

use crate::{
    proto::{
        link::{
            Disposition,
            Fragment, //
        },
        tcp::{
            Control,
            Item,
            Parser, //
        },
        Mode,
        Violation, //
    },
    session::{
        delivery::{
            Batch,
            Data,
            Refusal, //
        },
        payload::{
            Payload,
            Streamed,
            BLOCK, //
        }, //
    },
    stats::Counter,
    sys::{
        self,
        bytes::{
            Appender,
            Slice,
            Span, //
        },
        clock::LocalInstant,
        net::tcp::{
            Locked,
            Segment, //
        },
        recycler::Recycler, //
    },
    transport::Cause, //
};
use core::mem;
use kernel::prelude::*;

/// The smallest block that is read into.
const MIN_BLOCK: usize = 512;
/// The most full blocks that are kept until sockets have read them.
const MAX_SPARES: usize = 256;
/// A segment with fewer bytes is copied, since its memory would be out of proportion.
const MIN_SEGMENT: usize = 2048;
/// So is one that takes more than so many times the length of a message in it.
const MAX_WASTE: usize = 32;
/// The chunk behind a long message is this short, since another is likely to follow its header.
const PEEK_LEN: usize = 48;

/// Why the reading has stopped.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    /// All that has arrived has been read.
    Empty,
    /// There is no memory or no room for what comes next. That stays where it is.
    Stalled(Refusal),
    /// The stream has ended, or is of no more use.
    Ended(Cause),
}

/// The blocks that a stream is read into.
#[derive(Default)]
struct Blocks {
    /// The one that is being filled.
    open: Option<Appender>,
    /// Full ones of the largest size, which sockets may still have.
    spares: Recycler<Appender>,
}

impl Blocks {
    /// A block with room, which is replaced by a larger one if the stream has `wanted` bytes for it.
    fn room(&mut self, wanted: usize) -> Result<&mut Appender> {
        let size = wanted.clamp(MIN_BLOCK, BLOCK).next_power_of_two();
        let is_usable =
            |open: &mut Appender| open.capacity() >= size && (open.rewind() || open.room() > 0);
        if !self.open.as_mut().is_some_and(is_usable) {
            if let Some(full) = self.open.take().filter(|full| full.capacity() == BLOCK) {
                self.spares.put(full, MAX_SPARES);
            }
            self.open = self.spares.take(Appender::is_free);
            if !self.open.as_mut().is_some_and(Appender::rewind) {
                self.open = Some(Appender::new(size, sys::atomic())?);
            }
        }
        self.open.as_mut().ok_or(ENOMEM)
    }
}

/// The message that is being put together from several fragments.
#[derive(Default)]
struct Partial {
    /// Those of a long one.
    kept: KVec<Streamed>,
    /// Those of a short one, which must not keep a block from being used again.
    copied: KVec<u8>,
    /// Their length.
    len: usize,
    /// When the first of them arrived.
    arrived: Option<LocalInstant>,
}

impl Partial {
    /// Takes the bytes of a fragment: by reference if that `is_kept`, and else as a copy.
    fn store(&mut self, bytes: Span<'_>, is_kept: bool) -> Result {
        if !is_kept {
            return Ok(self
                .copied
                .extend_from_slice(bytes.bytes(), sys::atomic())?);
        } else if let Some(Streamed::Slice(last)) = self.kept.last_mut() {
            if last.join(bytes) {
                return Ok(());
            }
        }
        self.keep(Streamed::Slice(bytes.into()))
    }

    /// Adds a part of a long message.
    fn keep(&mut self, part: Streamed) -> Result {
        if self.kept.is_empty() {
            self.kept.reserve(4, sys::atomic())?;
        }
        Ok(self.kept.push(part, sys::atomic())?)
    }

    /// Has `store` keep the bytes of `fragment`, and delivers the message if that ends it. After a
    /// refusal it can be called again.
    fn add(
        &mut self,
        fragment: &Fragment,
        batch: &mut Batch<'_>,
        store: impl FnOnce(&mut Self) -> Result,
    ) -> Result<(), Stop> {
        let header = &fragment.header;
        if self.len < header.size() {
            store(self).map_err(|_| Stop::Stalled(Refusal::NoMemory))?;
            self.len += fragment.bytes.len();
        }
        let arrived = *self.arrived.get_or_insert(batch.started());
        if !fragment.is_last {
            return Ok(());
        }
        let mut payload = Payload::Streamed(mem::take(&mut self.kept));
        let data = match fragment.keeps_buffer {
            true => Data::Shared(&mut payload),
            false => Data::Borrowed(&self.copied),
        };
        let delivered = batch.deliver(header, data, arrived);
        match (delivered, payload) {
            (Err(_), Payload::Streamed(kept)) => self.kept = kept,
            _ => *self = Self::default(),
        }
        delivered.map_err(Stop::Stalled)
    }
}

/// How far a stream has been read.
pub(super) struct Reader {
    /// Finds the messages.
    pub(super) parser: Parser,
    /// What has been copied and has not been parsed to its end.
    chunk: Option<Slice>,
    /// What has been taken from the socket and follows that.
    segment: Option<Segment>,
    /// Where chunks are copied to.
    blocks: Blocks,
    /// The message that has begun and not ended.
    partial: Partial,
    /// The last message was long.
    expects_long: bool,
    /// It has stalled for want of a block.
    pub(super) lacks_block: bool,
    /// Nothing more is read.
    pub(super) is_finished: bool,
}

impl Reader {
    /// One that has read nothing, and holds no memory.
    pub(super) fn new(mode: Mode) -> Self {
        Self {
            parser: Parser::new(mode),
            chunk: None,
            segment: None,
            blocks: Blocks::default(),
            partial: Partial::default(),
            expects_long: false,
            lacks_block: false,
            is_finished: false,
        }
    }

    /// A block for [`Self::supply`].
    ///
    /// Context: process; it sleeps.
    pub(super) fn new_block() -> Option<Appender> {
        Appender::new(BLOCK, GFP_KERNEL).ok()
    }

    /// Gives it the block that it lacks.
    pub(super) fn supply(&mut self, block: Option<Appender>) {
        (self.blocks.open, self.lacks_block) = (block, false);
    }

    /// Lets go of the blocks that have not been needed since the last call, and of a large open one
    /// if the link `is_idle`. Returns whether it has to be called again.
    pub(super) fn trim(&mut self, is_idle: bool) -> bool {
        self.blocks.spares.expire();
        self.blocks
            .open
            .take_if(|open| is_idle && open.capacity() > MIN_BLOCK);
        self.blocks.spares.len() > 0
    }

    /// Gives `batch` the messages up to whatever is for the link, and returns that.
    pub(super) fn deliver(
        &mut self,
        socket: &Locked<'_>,
        batch: &mut Batch<'_>,
    ) -> Result<Control, Stop> {
        loop {
            if let Some(control) = self.deliver_chunk(batch)? {
                return Ok(control);
            }
            if self.segment.is_none() && socket.unread() >= MIN_SEGMENT {
                self.segment = socket.take_segment(MIN_SEGMENT);
            }
            if !self.keep_segment(batch)? {
                self.copy_chunk(socket)?;
            }
            self.segment.take_if(|segment| segment.len() == 0);
        }
    }

    /// The next thing for the link, if it is in the chunk and no message can come before it.
    pub(super) fn next_control(&mut self) -> Result<Option<Control>, Violation> {
        match self.chunk.as_ref().filter(|_| self.parser.is_in_control()) {
            Some(chunk) => Ok(match self.parser.next(chunk)? {
                Some(Item::Control(control)) => Some(control),
                Some(Item::Fragment(_)) | None => None,
            }),
            None => Ok(None),
        }
    }

    /// Has a long message keep the start of the segment, if that is next. Returns whether it does.
    fn keep_segment(&mut self, batch: &mut Batch<'_>) -> Result<bool, Stop> {
        let Some(segment) = &mut self.segment else {
            return Ok(false);
        };
        let is_thrifty =
            |fragment: &Fragment| segment.allocation().1 <= MAX_WASTE * fragment.header.size();
        let Some(fragment) = self.parser.next_kept(segment.len()).filter(is_thrifty) else {
            return Ok(false);
        };
        let len = fragment.bytes.len();
        self.partial.add(&fragment, batch, |partial| {
            partial.keep(Streamed::Segment(segment.prefix(len)))
        })?;
        self.parser.consume(&fragment);
        self.parser.begin_chunk();
        segment.advance(len);
        self.expects_long = true;
        Ok(true)
    }

    /// Copies the next chunk, from the segment or else from the socket.
    fn copy_chunk(&mut self, socket: &Locked<'_>) -> Result<(), Stop> {
        let is_in_long = self.parser.next_kept(1).is_some();
        let wanted = match &self.segment {
            Some(_) if self.expects_long && !is_in_long => PEEK_LEN,
            Some(segment) => segment.len(),
            None => socket.unread(),
        };
        if wanted > 0 {
            // A long message should not come to lie in many small blocks.
            let block = self.blocks.room(if is_in_long { BLOCK } else { wanted });
            self.lacks_block = block.is_err();
            let block = block.map_err(|_| Stop::Stalled(Refusal::NoMemory))?;
            match &mut self.segment {
                Some(segment) => segment
                    .move_to(block, wanted)
                    .map_err(|error| Stop::Ended(Cause::StreamEnded(Some(error))))?,
                None => socket.read(block),
            }
            self.chunk = (block.pending() > 0).then(|| block.take());
        }
        match socket.ending() {
            _ if self.chunk.is_some() => Ok(()),
            Some(ending) => Err(Stop::Ended(Cause::StreamEnded(ending.err()))),
            None => Err(Stop::Empty),
        }
    }

    /// Goes through the chunk, up to its end or to something for the link.
    fn deliver_chunk(&mut self, batch: &mut Batch<'_>) -> Result<Option<Control>, Stop> {
        let Self {
            parser,
            partial,
            expects_long,
            ..
        } = self;
        loop {
            // Even without bytes the parser may have a frame to end.
            let bytes = self.chunk.as_deref().unwrap_or_default();
            let plain = parser.deliver_plain(
                bytes,
                #[inline(always)]
                |header, payload| {
                    *expects_long = false;
                    batch.deliver(header, Data::Borrowed(payload), batch.started())
                },
            );
            plain.map_err(Stop::Stalled)?;
            let fragment = match parser
                .next(bytes)
                .map_err(|violation| Stop::Ended(violation.into()))?
            {
                Some(Item::Fragment(fragment)) => fragment,
                Some(Item::Control(control)) => return Ok(Some(control)),
                None => {
                    self.chunk = None;
                    parser.begin_chunk();
                    return Ok(None);
                }
            };
            *expects_long = fragment.keeps_buffer;
            let disposition = fragment.disposition();
            match (disposition, &self.chunk) {
                (Disposition::Deliver, Some(chunk))
                    if fragment.keeps_buffer || !fragment.is_whole() =>
                {
                    let span = chunk.span(fragment.bytes.clone());
                    partial.add(&fragment, batch, |partial| {
                        partial.store(span, fragment.keeps_buffer)
                    })?;
                }
                (Disposition::Deliver, _) => {
                    let data =
                        Data::Borrowed(bytes.get(fragment.bytes.clone()).unwrap_or_default());
                    batch
                        .deliver(&fragment.header, data, batch.started())
                        .map_err(Stop::Stalled)?;
                }
                (Disposition::Duplicate, _) => batch
                    .counters()
                    .add(Counter::RecvDropOldSeq, fragment.is_last.into()),
                (Disposition::Ping | Disposition::Ignore, _) => {}
            }
            parser.consume(&fragment);
            if disposition == Disposition::Ping {
                return Ok(Some(Control::Ping(fragment.header)));
            }
        }
    }
}
