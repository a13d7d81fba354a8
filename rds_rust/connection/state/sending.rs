// SPDX-License-Identifier: GPL-2.0

//! What senders do under the spinlock: admit, queue, write and cancel messages.

use super::{
    Locked,
    State, //
};
use crate::{
    connection::Obstacle,
    proto::{
        quota::{
            Reserved,
            Usage, //
        },
        wire::native::{
            parse_plain_record,
            plain_record, //
        },
        Header,
        Mode, //
    },
    session::{
        backlog::Backlog,
        payload::FragCache, //
    },
    sys::bytes::Appender,
    transport::{
        Body,
        Flow,
        Message,
        Operation, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The writes that one call makes, some of which may be for other senders.
const WRITE_BUDGET: usize = 16;

/// Whether a task that has queued a message has to call [`Locked::write`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(in crate::connection) enum Queued {
    /// The message has been sent, or something else will send it.
    Done,
    /// It has to.
    ToWrite,
}

impl Locked<'_> {
    /// Fails if the peer's `port` takes no message of `backlog` now. Senders are woken when it may.
    #[inline(always)]
    pub(in crate::connection) fn check_port(
        &mut self,
        backlog: &Backlog,
        port: u16,
    ) -> Result<(), Obstacle> {
        let session = &mut self.state.session;
        if session.peer_map().contains(port) {
            return Err(Obstacle::Congestion);
        }
        let allowance = &mut session.protocol_mut().allowance;
        let is_admitted = allowance.admits(port, backlog.usage().memory());
        is_admitted.then_some(()).ok_or(Obstacle::Allowance)
    }

    /// Does what [`Self::reserve`] would, if no limit is so near that it takes any thought.
    #[inline(always)]
    pub(in crate::connection) fn reserve_with_ease(
        &mut self,
        port: u16,
        len: usize,
        in_buffer: impl FnOnce() -> bool,
    ) -> bool {
        let (session, memory) = (&mut self.state.session, Usage::message(len).memory());
        session.peer_map().is_empty()
            && (session.protocol_mut().allowance).take_with_ease(port, memory, in_buffer)
    }

    /// See [`crate::connection::Route::reserve`].
    #[inline(never)]
    pub(in crate::connection) fn reserve(
        &mut self,
        backlog: &Backlog,
        port: u16,
        len: usize,
        in_buffer: impl FnOnce(bool) -> Option<Reserved>,
    ) -> Result<Reserved, Obstacle> {
        self.check_port(backlog, port)?;
        let own = backlog.usage().memory();
        let mut reserved = in_buffer(self.is_up()).ok_or(Obstacle::SendBuffer)?;
        let allowance = &mut self.state.session.protocol_mut().allowance;
        reserved.wants_ack |= allowance.take(port, Usage::message(len).memory(), own);
        Ok(reserved)
    }

    /// Gives back to the allowance what [`Self::reserve`] took for a message that was not queued.
    pub(in crate::connection) fn unreserve(&mut self, port: u16, len: usize) {
        let allowance = &mut self.state.session.protocol_mut().allowance;
        allowance.release(port, Usage::message(len).memory());
    }

    /// Numbers a message that is delivered without a link.
    pub(in crate::connection) fn take_sequence(&mut self) -> u64 {
        self.state.session.take_sequence()
    }

    /// Queues a message, and sends it or has the worker connect.
    #[inline(always)]
    pub(in crate::connection) fn queue(&mut self, message: Message) -> Result<Queued> {
        let state = &mut *self.state;
        let was_empty = state.session.outbox().is_empty();
        state.session.queue(message)?;
        if was_empty {
            state.waiting_since = None;
        }
        if let Some(link) = &state.link {
            let joins_others = link.is_packing(&state.session);
            self.keep_ticking();
            if !joins_others {
                return Ok(self.transmit_queued());
            }
        } else if was_empty {
            self.connection.work.run_now();
        }
        Ok(Queued::Done)
    }

    /// Like [`Self::queue`], for a plain message that is pending in `block`, behind room for its
    /// record header.
    #[inline(always)]
    pub(in crate::connection) fn queue_record(
        &mut self,
        backlog: &Arc<Backlog>,
        mut header: Header,
        wants_ack: bool,
        block: &mut Appender,
    ) -> Result<Queued> {
        let State { session, link, .. } = &mut *self.state;
        header.sequence = session.outbox().next_sequence();
        *block.pending_mut().first_chunk_mut().ok_or(EINVAL)? = plain_record(&header);
        // A C peer takes one message to a frame.
        let may_coalesce = link.as_ref().is_none_or(|link| link.mode() == Mode::Native);
        if !may_coalesce || !session.coalesce(backlog, block, header.size(), wants_ack) {
            return self.queue_apart(backlog, wants_ack, block);
        }
        // Whatever the entry waits for will send this too. The next entry looks if a frame is full.
        Ok(Queued::Done)
    }

    /// Gives that message an entry of its own.
    #[inline(never)]
    fn queue_apart(
        &mut self,
        backlog: &Arc<Backlog>,
        wants_ack: bool,
        block: &mut Appender,
    ) -> Result<Queued> {
        let record = block.take();
        let header = parse_plain_record(&record).ok_or(EINVAL)?;
        let body = Body::in_record(record, backlog.clone(), header.dest_port);
        let mut message = Message::new(header, body);
        message.wants_ack = wants_ack;
        self.queue(message)
    }

    /// See [`crate::session::Session::separate`]. Returns whether it has to be called again.
    pub(in crate::connection) fn separate(&mut self, backlog: &Backlog) -> Result<bool> {
        self.state.session.separate(backlog)
    }

    /// Precedes [`Self::separate`], [`Self::cancel`] or [`Self::compact`].
    pub(in crate::connection) fn begin_walk(&self, backlog: &Backlog) {
        self.state.session.begin_walk(backlog);
    }

    /// See [`crate::session::Session::compact`]. Returns whether it has to be called again.
    pub(in crate::connection) fn compact(
        &mut self,
        backlog: &Backlog,
        cache: &mut FragCache,
    ) -> bool {
        self.state.session.compact(backlog, cache)
    }

    /// See [`crate::session::Session::cancel`]. Returns whether it has to be called again.
    pub(in crate::connection) fn cancel(
        &mut self,
        backlog: &Backlog,
        chosen: impl FnMut(&Message) -> bool,
        to_end: &mut Option<Operation>,
    ) -> bool {
        let has_more = self.state.session.cancel(backlog, chosen, to_end);
        if !has_more {
            self.transmit();
        }
        has_more
    }

    /// Sends what can be sent, but leaves a write to the caller.
    #[inline(never)]
    fn transmit_queued(&mut self) -> Queued {
        match self.try_transmit() {
            Ok(Flow::NeedsWrite) => return Queued::ToWrite,
            result => self.follow_up(result),
        }
        Queued::Done
    }

    /// Follows up on a message that has been `queued`, and lets go of the lock. A write that the
    /// sender makes itself spares the worker a wakeup.
    ///
    /// Context: process, with no other spinlock held; it sleeps.
    #[inline(always)]
    pub(in crate::connection) fn write(self, queued: Queued) {
        if queued == Queued::ToWrite {
            self.write_all();
        }
    }

    /// Writes until nothing is left, or the rest is the worker's.
    #[inline(never)]
    fn write_all(mut self) {
        let connection = self.connection;
        for _ in 0..WRITE_BUDGET {
            let link = self.state.usable_link().zip(connection.local.as_deref());
            let Some(step) =
                link.and_then(|((link, session), local)| link.plan_write(session, local))
            else {
                return;
            };
            drop(self);
            let result = step.run();
            self = connection.lock();
            match result.map(|result| self.commit(result)) {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => return self.fail(cause),
                Err(_) => break,
            }
        }
        self.transmit();
    }
}
