// SPDX-License-Identifier: GPL-2.0

//! Posts the requests of RDMA transfers, atomics, registrations and invalidations.

use super::{
    super::operations::{
        Current,
        Operation,
        Work, //
    },
    Link, //
};
use crate::{
    proto::{
        control::Status,
        link::Wait,
        outbox,
        rdma::{
            operation::{
                Posted,
                Verb, //
            },
            recovery::Admission,
            ring::Signal, //
        }, //
    },
    session::congestion::LocalCongestion,
    stats::Counter,
    sys::rdma::{
        operation::Atomic,
        PostError, //
    },
    transport::{
        Events,
        Session, //
    }, //
};

impl<E: Events> Link<E> {
    /// Takes the current message's operations a step further, or returns what they wait for.
    pub(super) fn operate(
        &mut self,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Result<Option<Wait>, PostError> {
        let waiting = session
            .outbox()
            .current()
            .filter(|message| message.operation == outbox::Operation::Waiting)
            .and_then(|message| message.body.operation());
        let ports = self.lock_map(local);
        let map = ports.as_ref().map(|ports| ports.map());
        let admission = waiting.map_or(Admission::Start, |first| {
            self.protocol
                .admit(session.protocol(), map, first.histories(), || {
                    session.is_current_followed()
                })
        });
        match admission {
            Admission::Start => {
                drop(ports);
                return self.stage_operation(session);
            }
            Admission::Stop(wait) => return Ok(Some(wait)),
            Admission::Check(mut frame) => {
                self.stage_frame(&mut frame, session, map)?;
                self.counters.count(Counter::CookieChecked);
            }
            Admission::Fail { refused } => {
                // Reporting takes the socket's lock, which comes first in the order.
                drop(ports);
                self.counters
                    .add(Counter::CookieRefused, refused.is_some().into());
                session.fail_current(|first| {
                    Operation::end_each(first, |index| match Some(index) == refused {
                        true => Status::RemoteError,
                        false => Status::Dropped,
                    });
                });
            }
        }
        Ok(None)
    }

    /// Stages the next request of the current message's operation.
    fn stage_operation(&mut self, session: &mut Session) -> Result<Option<Wait>, PostError> {
        let Current {
            work,
            pages,
            remote,
            tracker,
        } = self.operations.current(&self.protocol, session)?;
        let outbox = &mut session.protocol_mut().outbox;
        let is_silent = outbox
            .current()
            .is_some_and(|message| message.header.is_probe());
        self.activity.has_operation = true;
        self.activity.has_unrepeatable |= is_silent || matches!(work, Some(Work::Atomic(..)));
        let whole = match outbox.current() {
            Some(message) if message.body.operation().is_some() => Posted::Operation,
            _ => Posted::All,
        };
        let (verb, is_whole, len) = match work {
            None => {
                self.protocol.operation_skipped(tracker, whole, outbox);
                return Ok(None);
            }
            // Its address has moved to this device. The region is deregistered instead.
            Some(Work::Invalidate(region)) if !self.qp.serves(region) => {
                self.protocol.operation_skipped(tracker, whole, outbox);
                self.qp.schedule();
                return Ok(None);
            }
            Some(Work::Read(_)) if !self.qp.can_read() => return Ok(Some(Wait::Read)),
            Some(Work::Read(memory)) => {
                let progress = self.qp.read(memory, *pages, *remote)?;
                let len = progress.advance(pages, remote);
                self.counters.add(Counter::SendRdmaBytes, len);
                (Verb::Read, *pages == memory.page_count(), len)
            }
            Some(Work::Write(memory)) => {
                // The queue pair signals the last request in any case, as the protocol expects.
                let signal = self.protocol.operation_signal(Verb::Write, Posted::Part);
                let progress = self
                    .qp
                    .write(memory, *pages, *remote, signal != Signal::No)?;
                let len = progress.advance(pages, remote);
                self.counters.add(Counter::SendRdmaBytes, len);
                (Verb::Write, *pages == memory.page_count(), len)
            }
            Some(Work::Atomic(atomic, result)) => {
                self.qp.atomic(*atomic, result, *remote)?;
                match atomic {
                    Atomic::FetchAdd { .. } => self.counters.count(Counter::AtomicFadd),
                    Atomic::CompareSwap { .. } => self.counters.count(Counter::AtomicCswp),
                }
                (Verb::Atomic, true, size_of::<u64>())
            }
            Some(Work::Register(region)) => {
                self.qp.register(region)?;
                (Verb::Register, true, 0)
            }
            Some(Work::Invalidate(region)) => {
                self.qp.invalidate(region)?;
                (Verb::Register, true, 0)
            }
        };
        let posted = if is_whole { whole } else { Posted::Part };
        let signal = self
            .protocol
            .operation_sent(tracker, verb, posted, len, outbox);
        self.posted(signal, len);
        Ok(None)
    }

    /// Reports the oldest operations, as far as they have succeeded.
    #[inline]
    pub(in crate::transport) fn report_operations(&mut self, session: &Session) {
        self.operations.report_successes(&self.protocol, session);
    }
}
