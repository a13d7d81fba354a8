// SPDX-License-Identifier: GPL-2.0

//! The completion handler: retires sends, and takes in frames up to their messages.

use super::{
    Link,
    Reception, //
};
use crate::{
    proto::{
        notice::Notice,
        Violation, //
    },
    session::delivery::{
        accept_ping,
        Batch,
        Refusal, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::rdma::{
        queue_pair::Completion,
        receive::Received, //
    },
    trace,
    transport::{
        Action,
        Body,
        Cause,
        Events,
        Polled,
        Round,
        Session, //
    }, //
};
use kernel::prelude::*;

/// Completions that one round takes before it lets other connections have the CPU.
const BUDGET: usize = 32;
/// It also ends with the frame that brings its messages to this many.
const MESSAGE_BUDGET: usize = 1024;

impl<E: Events> Link<E> {
    /// Makes its receiving half.
    pub(in crate::transport) fn reception(&self) -> Reception {
        Reception::new(self.permissions.clone(), self.qp.domain().id())
    }

    /// Whether the completion queue has anything.
    pub(in crate::transport) fn has_events(&mut self) -> bool {
        self.qp.has_completion()
    }

    /// Takes completions until one has messages, there is none, or a budget is spent.
    #[inline(always)]
    pub(in crate::transport) fn poll(
        &mut self,
        session: &mut Session,
        reception: &mut Reception,
        batch: &mut Batch<'_>,
        round: &mut Round,
    ) -> Result<Polled, Cause> {
        while reception.frame.is_none() {
            if round.events == BUDGET || batch.messages() >= MESSAGE_BUDGET {
                self.qp.schedule();
                return Ok(Polled::Done);
            }
            round.events += 1;
            match self.qp.poll() {
                Some(Completion::Received(frame)) => {
                    round.frames += 1;
                    self.counters.count(Counter::RxCqEvent);
                    self.take_frame(&frame, session, reception, batch)
                        .inspect_err(|cause| count_violation(&self.counters, cause))?;
                    reception.frame = Some(frame);
                    if !reception.reassembly.has_more() {
                        self.end_frame(session, reception)?;
                    }
                }
                Some(Completion::Retired(slots)) => {
                    self.counters.count(Counter::TxCqEvent);
                    self.protocol.retire(slots);
                    trace::send_completion(&self.key, &self.protocol, slots);
                }
                Some(Completion::Failed) => {
                    return Err(self.cause().unwrap_or(Cause::Completion("unexpected")))
                }
                Some(Completion::Lost(error)) => return Err(Cause::Failed(Action::Poll, error)),
                None => return Ok(Polled::Done),
            }
        }
        Ok(Polled::Messages)
    }

    /// Why the queue pair has failed, as far as the device has said.
    #[cold]
    pub(super) fn cause(&self) -> Option<Cause> {
        Some(match self.qp.failure()? {
            // A receive has that status at the end that has refused.
            failure if failure.is_remote_access() && failure.slot.is_none() => Cause::BadCookie,
            failure if failure.is_remote_access() => Cause::CookieRefused,
            failure if failure.is_silence() => Cause::RetriesExceeded(failure.text()),
            _ if self.qp.has_refused_access() => Cause::BadCookie,
            failure if failure.is_connection_error() => Cause::Flushed,
            failure => Cause::Completion(failure.text()),
        })
    }

    /// Takes in one frame, up to its messages.
    #[inline(always)]
    fn take_frame(
        &mut self,
        frame: &Received,
        session: &mut Session,
        reception: &mut Reception,
        batch: &mut Batch<'_>,
    ) -> Result<(), Cause> {
        let (key, link) = (&self.key, &mut self.protocol);
        if link.may_congest(frame.bytes()) {
            let prepared = session.prepare_peer_map();
            prepared.map_err(|_| Cause::Refused(Refusal::NoMemory))?;
        }
        let (session, peer_map) = session.receiving();
        let credits = link.credits();
        let arrival = link.receive(frame.bytes(), session, peer_map, &mut reception.reassembly)?;
        trace::receive_completion(key, link, frame.bytes().len());
        trace::grant(key, link, credits);
        if arrival.has_congestion_update {
            self.counters.count(Counter::CongUpdateReceived);
            trace::peer_congestion(key, link, peer_map, arrival.cleared);
        }
        batch.peer_ports_cleared(arrival.cleared);
        batch.set_limited(link.peer_keeps_allowance());
        self.counters
            .add(Counter::AckReceived, arrival.is_control().into());
        self.answer_check();
        if self.protocol.refuses_check() {
            session.notices.check_refused(Notice::UsedBadCookie);
        }
        Ok(())
    }

    /// Answers a ping that the delivery has stopped at, and records what was delivered.
    #[inline(always)]
    pub(in crate::transport) fn delivered(
        &mut self,
        session: &mut Session,
        reception: &mut Reception,
        result: Result<(), Cause>,
    ) -> Result<(), Cause> {
        if reception.ping.is_some() {
            answer_ping(session, reception, &self.counters);
        }
        if reception.activity.has_operation {
            let activity = core::mem::take(&mut reception.activity);
            self.activity.has_operation = true;
            self.activity.has_unrepeatable |= activity.has_unrepeatable;
        }
        self.buffers.partial = reception.buffers();
        let ended = self.end_frame(session, reception);
        result
            .inspect_err(|cause| count_violation(&self.counters, cause))
            .and(ended)
    }

    /// Has what was delivered acknowledged. If that is the whole frame, its buffer is done with.
    #[inline]
    fn end_frame(&mut self, session: &mut Session, reception: &mut Reception) -> Result<(), Cause> {
        let reassembly = &mut reception.reassembly;
        self.protocol.delivered(reassembly, session.protocol_mut());
        match reception.frame.take_if(|_| !reassembly.has_more()) {
            Some(frame) => self.recycle(frame).map_err(Action::PostReceive.failed()),
            None => Ok(()),
        }
    }
}

/// Queues the answer to the ping that `reception` has stopped at.
#[cold]
fn answer_ping(session: &mut Session, reception: &mut Reception, counters: &Counters) {
    if let Some(ping) = reception.ping.take() {
        let (session, peer_map) = session.receiving();
        let is_answered =
            accept_ping(counters) && session.answer_ping(&ping, peer_map, Body::default());
        counters.add(Counter::SendPong, is_answered.into());
    }
}

/// Counts a frame that ends the link because it breaks the protocol.
#[cold]
fn count_violation(counters: &Counters, cause: &Cause) {
    if let Cause::Violation(violation) = cause {
        counters.count(Counter::RecvProtocolError);
        counters.add(
            Counter::RecvDropBadChecksum,
            (*violation == Violation::Checksum).into(),
        );
    }
}
