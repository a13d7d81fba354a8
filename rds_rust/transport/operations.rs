// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers, atomics and registrations, from their first request to their status.
//!
//! An operation succeeds once its requests have completed and the peer has acknowledged the message
//! behind it. If the link ends first, it fails and is never repeated.

use super::{
    connection::Queue,
    deque::Deque,
    endpoint::Endpoint,
    stats::Counter,
    Outcome,
    Status, //
};
use crate::{
    proto::{
        link::Link,
        outbox::Outbox,
        ring::Signal, //
    },
    sys::{
        deferred::Deferred,
        pinned::UserMemory,
        rdma::{
            memory::Region,
            operation::{
                Atomic,
                Remote, //
            },
            queue_pair::Failure,
            PostError, //
        }, //
    },
};
use kernel::prelude::*;

pub(crate) enum Work {
    Transfer {
        memory: Deferred<UserMemory>,
        remote: Remote,
        writes: bool,
    },
    Atomic {
        atomic: Atomic,
        result: Deferred<UserMemory>,
        remote: Remote,
    },
    Register(Deferred<Region>),
}

pub(crate) struct Operation {
    pub(crate) work: Work,
    pub(crate) outcome: KBox<dyn Outcome>,
    /// Another operation of the same message, which follows this one.
    pub(crate) next: Option<KBox<Operation>>,
}

impl Operation {
    /// Reports `status` for this operation and those that follow it.
    pub(super) fn end(first: KBox<Self>, status: Status) {
        let mut next = Some(first);
        while let Some(operation) = next {
            let Self {
                work,
                mut outcome,
                next: rest,
            } = KBox::into_inner(operation);
            // Whoever hears of the end may expect to hold the last reference to the memory.
            drop(work);
            outcome.report(status);
            next = rest;
        }
    }
}

struct Running {
    operation: KBox<Operation>,
    /// How many of its pages are posted.
    pages: usize,
    /// The send ring's head before its first request, and after its last.
    start: u32,
    end: Option<u32>,
    /// The message that must be acknowledged too.
    sequence: Option<u64>,
}

/// The operations of a link that have been started and not reported, oldest first.
pub(super) struct Operations(Deque<Running>);

impl Operations {
    pub(super) fn new() -> Self {
        Self(Deque::new())
    }

    #[inline]
    pub(super) fn report_successes(&mut self, link: &Link, outbox: &Outbox<Queue>) {
        while self
            .0
            .get(0)
            .is_some_and(|oldest| oldest.has_succeeded(link, outbox))
        {
            if let Some(running) = self.0.pop() {
                Operation::end(running.operation, Status::Success);
            }
        }
    }

    /// Reports every operation of a link whose queue pair is gone.
    pub(super) fn report_all(
        mut self,
        link: &Link,
        outbox: &Outbox<Queue>,
        failure: Option<Failure>,
    ) {
        while let Some(running) = self.0.pop() {
            let len = running
                .end
                .unwrap_or(link.ring().head())
                .wrapping_sub(running.start);
            let is_own = |slot: u32| slot.wrapping_sub(running.start) < len;
            let status = match failure.filter(|failure| failure.slot.is_some_and(is_own)) {
                _ if running.has_succeeded(link, outbox) => Status::Success,
                Some(failure) if failure.is_remote_access() => Status::RemoteError,
                Some(failure) if !failure.is_lost_contact() => Status::OtherError,
                _ => Status::Dropped,
            };
            Operation::end(running.operation, status);
        }
    }
}

impl Running {
    fn has_succeeded(&self, link: &Link, outbox: &Outbox<Queue>) -> bool {
        self.end.is_some_and(|end| link.ring().has_retired(end))
            && self
                .sequence
                .is_none_or(|sequence| outbox.is_acknowledged(sequence))
    }
}

impl Endpoint {
    /// Stages the next request of the current message's operation. Returns false if that has to
    /// wait for an earlier read to complete.
    pub(super) fn stage_operation(
        &mut self,
        outbox: &mut Outbox<Queue>,
    ) -> Result<bool, PostError> {
        if self
            .operations
            .0
            .last_mut()
            .is_none_or(|running| running.end.is_some())
        {
            self.start_operation(outbox)?;
        }
        let running = self
            .operations
            .0
            .last_mut()
            .ok_or(PostError::Fatal(EINVAL))?;
        let due = self.link.ring().next_signal(false);
        let (finished, fetches, len) = match &mut running.operation.work {
            Work::Transfer { writes: false, .. } if !self.qp.can_read() => return Ok(false),
            Work::Transfer {
                memory,
                remote,
                writes,
            } => {
                let progress = match writes {
                    true => self
                        .qp
                        .write(memory, running.pages, *remote, due != Signal::No)?,
                    false => self.qp.read(memory, running.pages, *remote)?,
                };
                running.pages += progress.pages;
                remote.address = remote.address.wrapping_add(progress.bytes);
                Counter::SendRdmaBytes.add(progress.bytes as usize);
                (
                    running.pages == memory.page_count(),
                    !*writes,
                    progress.bytes as usize,
                )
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
                (true, true, size_of::<u64>())
            }
            Work::Register(region) => {
                self.qp.register(region)?;
                (true, false, 0)
            }
        };
        let signal = if finished || fetches {
            Signal::Routine
        } else {
            due
        };
        let is_last = outbox
            .current()
            .is_none_or(|message| message.body.operation.is_none());
        self.link
            .operation_sent(signal, finished && is_last, fetches, outbox);
        running.end = finished.then(|| self.link.ring().head());
        self.posted(signal, len);
        Ok(true)
    }

    fn start_operation(&mut self, outbox: &mut Outbox<Queue>) -> Result<(), PostError> {
        self.operations
            .0
            .reserve()
            .map_err(|_| PostError::NoMemory)?;
        let message = outbox.current().ok_or(PostError::Fatal(EINVAL))?;
        let sequence = (!message.silent).then_some(message.envelope.sequence);
        let body = outbox.current_body().ok_or(PostError::Fatal(EINVAL))?;
        let mut operation = body.operation.take().ok_or(PostError::Fatal(EINVAL))?;
        body.operation = operation.next.take();
        outbox.advance_operation(false);
        let running = Running {
            operation,
            pages: 0,
            start: self.link.ring().head(),
            end: None,
            sequence,
        };
        self.operations
            .0
            .push(running)
            .map_err(|_| PostError::Fatal(ENOMEM))
    }
}
