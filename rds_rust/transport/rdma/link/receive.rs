// SPDX-License-Identifier: GPL-2.0

//! The completion handler: retires sends, and delivers what has been received.

use super::Link;
use crate::{
    proto::{
        link::{
            Disposition,
            Fragment, //
        },
        Violation, //
    },
    session::{
        delivery::{
            accept_ping,
            Batch,
            Data,
            Refusal, //
        },
        payload::{
            Payload,
            SMALL, //
        }, //
    },
    stats::Counter,
    sys::{
        clock::LocalInstant,
        rdma::{
            queue_pair::Completion,
            receive::Received, //
        }, //
    },
    trace,
    transport::{
        Action,
        Body,
        Cause,
        Events,
        Polled,
        Session, //
    }, //
};
use kernel::prelude::*;

/// Completions that one run takes before it lets other connections have the CPU.
const BUDGET: usize = 32;
/// It also ends with the frame that brings its messages to this many.
const MESSAGE_BUDGET: usize = 1024;

/// The fragments so far of a message that spans frames, and when the first of them arrived.
#[derive(Default)]
pub(super) struct Partial(Option<(Payload, LocalInstant)>);

impl Partial {
    /// The receive buffers that it keeps from being posted again.
    pub(super) fn buffers(&self) -> usize {
        self.0
            .as_ref()
            .map_or(0, |(payload, _)| payload.slice_count())
    }

    /// Adds a fragment that lies in `received`, and delivers the message if that completes it.
    #[inline]
    fn add(
        &mut self,
        fragment: &Fragment,
        received: &mut Received,
        batch: &mut Batch<'_>,
    ) -> Result<(), Refusal> {
        let (header, bytes, now) = (&fragment.header, fragment.bytes.clone(), batch.started());
        if header.size() < SMALL && bytes.len() == header.size() {
            self.0 = None;
            let bytes = received.bytes().get(bytes).unwrap_or_default();
            return batch.deliver(header, Data::Borrowed(bytes), now);
        }
        let (mut payload, arrived) = self.0.take().unwrap_or((Payload::default(), now));
        payload
            .push(received.share(bytes))
            .map_err(|_| Refusal::NoMemory)?;
        if fragment.is_last {
            return batch.deliver(header, Data::Shared(payload), arrived);
        }
        self.0 = Some((payload, arrived));
        Ok(())
    }
}

impl<E: Events> Link<E> {
    /// Takes completions until there is none or a budget is spent.
    #[inline]
    pub(in crate::transport) fn poll(
        &mut self,
        session: &mut Session,
        batch: &mut Batch<'_>,
    ) -> Result<Polled, Cause> {
        let (mut completions, mut frames, mut messages) = (0, 0, 0);
        loop {
            if completions == BUDGET || messages >= MESSAGE_BUDGET {
                self.qp.schedule();
                break;
            }
            completions += 1;
            match self.qp.poll() {
                Some(Completion::Received(mut received)) => {
                    frames += 1;
                    messages += self
                        .take_frame(&mut received, session, batch)
                        .inspect_err(count_violation)?;
                    if let Some(buffer) = received.recycle() {
                        self.stage_receive(buffer)
                            .map_err(Action::PostReceive.failed())?;
                    }
                }
                Some(Completion::Retired(slots)) => {
                    Counter::TxCqEvent.count();
                    self.protocol.retire(slots);
                    trace::send_completion(&self.key, &self.protocol, slots);
                }
                Some(Completion::Failed) => {
                    let status = self.qp.failure().map(|failure| failure.text());
                    return Err(Cause::Completion(status.unwrap_or("unexpected")));
                }
                Some(Completion::Lost(error)) => return Err(Cause::Failed(Action::Poll, error)),
                None => break,
            }
        }
        Counter::RxCqEvent.add(frames);
        Ok(if frames > 0 {
            Polled::Frames
        } else {
            Polled::NoFrames
        })
    }

    /// Takes in one frame, and returns how many messages end in it.
    fn take_frame(
        &mut self,
        received: &mut Received,
        session: &mut Session,
        batch: &mut Batch<'_>,
    ) -> Result<usize, Cause> {
        let (key, link) = (&self.key, &mut self.protocol);
        let (session, peer_map) = session
            .receiving()
            .ok_or(Cause::Failed(Action::PostReceive, EINVAL))?;
        let credits = link.credits();
        let mut arrival = link.receive(received.bytes(), session, peer_map)?;
        link.answer_check(|access| self.permissions.allow(self.qp.domain().id(), access));
        trace::receive_completion(key, link, received.bytes().len());
        trace::grant(key, link, credits);
        if arrival.has_congestion_update {
            Counter::CongUpdateReceived.count();
            trace::peer_congestion(key, link, peer_map, arrival.cleared);
        }
        batch.peer_ports_cleared(arrival.cleared);
        batch.set_limited(link.peer_keeps_allowance());
        Counter::AckReceived.add(arrival.is_control().into());

        let mut messages = 0;
        while let Some(fragment) =
            link.next_fragment(received.bytes(), &mut arrival, &session.receive_sequence)?
        {
            if let (Some(key), true) = (fragment.header.used_key, fragment.is_last) {
                self.permissions.sync_for_cpu(self.qp.domain().id(), key);
            }
            match fragment.disposition() {
                Disposition::Deliver => self
                    .partial
                    .add(&fragment, received, batch)
                    .map_err(Cause::Refused)?,
                Disposition::Duplicate => Counter::RecvDropOldSeq.add(fragment.is_last.into()),
                Disposition::Ping => {
                    let is_answered = accept_ping()
                        && session.answer_ping(&fragment.header, peer_map, Body::default());
                    Counter::SendPong.add(is_answered.into());
                }
                Disposition::Ignore => {}
            }
            if fragment.is_last {
                messages += 1;
                Counter::RecvAckRequired.add(fragment.wants_ack.into());
                link.delivered(&fragment, &mut session.receive_sequence);
            }
        }
        Ok(messages)
    }
}

/// Counts a frame that ends the link because it breaks the protocol.
#[cold]
fn count_violation(cause: &Cause) {
    if let Cause::Violation(violation) = cause {
        Counter::RecvProtocolError.count();
        Counter::RecvDropBadChecksum.add((*violation == Violation::Checksum).into());
    }
}
