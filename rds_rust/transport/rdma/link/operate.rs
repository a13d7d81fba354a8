// SPDX-License-Identifier: GPL-2.0

//! Posts the requests of RDMA transfers, atomics and registrations.

use super::{
    super::operations::Work,
    Link, //
};
use crate::{
    proto::rdma::{
        operation::{
            Posted,
            Verb, //
        },
        ring::Signal, //
    },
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

/// What came of a call of [`Link::stage_operation`].
pub(super) enum Staged {
    /// One request has taken a slot.
    Request,
    /// Nothing, since an earlier read has to complete first.
    AwaitsRead,
}

impl<E: Events> Link<E> {
    /// Stages the next request of the current message's operation.
    pub(super) fn stage_operation(&mut self, session: &mut Session) -> Result<Staged, PostError> {
        let (work, pages, tracker) = self.operations.current(&self.protocol, session)?;
        let (verb, is_whole, len) = match work {
            Work::Read { .. } if !self.qp.can_read() => return Ok(Staged::AwaitsRead),
            Work::Read { memory, remote } => {
                let progress = self.qp.read(memory, *pages, *remote)?;
                let len = progress.advance(pages, remote);
                Counter::SendRdmaBytes.add(len);
                (Verb::Read, *pages == memory.page_count(), len)
            }
            Work::Write { memory, remote } => {
                // The queue pair signals the last request in any case, as the protocol expects.
                let signal = self.protocol.operation_signal(Verb::Write, Posted::Part);
                let progress = self
                    .qp
                    .write(memory, *pages, *remote, signal != Signal::No)?;
                let len = progress.advance(pages, remote);
                Counter::SendRdmaBytes.add(len);
                (Verb::Write, *pages == memory.page_count(), len)
            }
            Work::Atomic {
                atomic,
                result,
                remote,
            } => {
                self.qp.atomic(*atomic, result, *remote)?;
                match atomic {
                    Atomic::FetchAdd { .. } => Counter::AtomicFadd.count(),
                    Atomic::CompareSwap { .. } => Counter::AtomicCswp.count(),
                }
                (Verb::Atomic, true, size_of::<u64>())
            }
            Work::Register(region) => {
                self.qp.register(region)?;
                (Verb::Register, true, 0)
            }
        };
        let outbox = &mut session.protocol_mut().outbox;
        let posted = match outbox.current() {
            _ if !is_whole => Posted::Part,
            Some(message) if message.body.has_operation() => Posted::Operation,
            _ => Posted::All,
        };
        let signal = self.protocol.operation_sent(tracker, verb, posted, outbox);
        self.posted(signal, len);
        Ok(Staged::Request)
    }

    /// Reports the oldest operations, as far as they have succeeded.
    #[inline]
    pub(in crate::transport) fn report_operations(&mut self, session: &Session) {
        self.operations.report_successes(&self.protocol, session);
    }
}
