// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers, atomics and registrations: what each holds until its status is reported.

use crate::{
    proto::{
        control::Status,
        rdma::{
            operation::{
                Fault,
                Tracker, //
            },
            Link, //
        }, //
    },
    session::message::Attached,
    sys::{
        cleanup::Deferred,
        deque::Deque,
        pinned::UserMemory,
        rdma::{
            memory::Region,
            operation::{
                Atomic,
                Remote, //
            },
            PostError, //
        }, //
    },
    transport::Session, //
};
use kernel::prelude::*;

/// What an operation has the device do.
pub(crate) enum Work {
    /// An RDMA read.
    Read {
        /// The pages that it fills.
        memory: Deferred<UserMemory>,
        /// The first byte that has yet to be asked for.
        remote: Remote,
    },
    /// An RDMA write.
    Write {
        /// The pages that it sends.
        memory: Deferred<UserMemory>,
        /// Where the next byte goes.
        remote: Remote,
    },
    /// A fetch-and-add or a compare-and-swap.
    Atomic {
        /// Which of them, and its operands.
        atomic: Atomic,
        /// Where the old value goes.
        result: Deferred<UserMemory>,
        /// The word that it works on.
        remote: Remote,
    },
    /// The registration of a local region.
    Register(Deferred<Region>),
}

/// Who is told how an operation ended.
pub(crate) trait Outcome: Send {
    /// Is called once for an operation that was queued, when the device has let go of its memory.
    ///
    /// Context: under a connection's spinlock.
    fn report(&mut self, status: Status);
}

/// An operation, and those of the same message that follow it.
pub(crate) struct Operation {
    /// What it does.
    work: Work,
    /// Who is told of its end.
    outcome: KBox<dyn Outcome>,
    /// The operation that follows it.
    next: Option<KBox<Operation>>,
}

impl Operation {
    /// Makes an operation that goes ahead of `next`.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(
        work: Work,
        outcome: KBox<dyn Outcome>,
        next: Option<KBox<Self>>,
    ) -> Result<KBox<Self>> {
        Ok(KBox::new(
            Self {
                work,
                outcome,
                next,
            },
            GFP_KERNEL_ACCOUNT,
        )?)
    }
}

impl Attached for KBox<Operation> {
    fn end(self, status: Status) {
        let mut next = Some(self);
        while let Some(operation) = next {
            let Operation {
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

/// An operation that a link has started.
struct Running {
    /// The operation alone. Those that follow it are still with their message.
    operation: KBox<Operation>,
    /// How many of its pages are posted.
    pages: usize,
    /// Its place in the send ring.
    tracker: Tracker,
}

/// The operations of a link that have been started and not reported, oldest first.
pub(super) struct Operations(Deque<Running>);

impl Operations {
    /// No operations. It allocates nothing.
    pub(super) fn new() -> Self {
        Self(Deque::new())
    }

    /// The operation that is to be posted, how many of its pages are, and its tracker. If none is
    /// partly posted, the next one of the current message is started.
    pub(super) fn current(
        &mut self,
        link: &Link,
        session: &mut Session,
    ) -> Result<(&mut Work, &mut usize, &mut Tracker), PostError> {
        if self
            .0
            .last_mut()
            .is_none_or(|running| running.tracker.is_posted())
        {
            self.0.reserve().map_err(|_| PostError::NoMemory)?;
            self.start(link, session).ok_or(PostError::Fatal(EINVAL))?;
        }
        let running = self.0.last_mut().ok_or(PostError::Fatal(EINVAL))?;
        Ok((
            &mut running.operation.work,
            &mut running.pages,
            &mut running.tracker,
        ))
    }

    /// Takes the next operation from the current message. There is room for it.
    fn start(&mut self, link: &Link, session: &mut Session) -> Option<()> {
        let outbox = &mut session.protocol_mut().outbox;
        let body = outbox.current_body()?;
        let mut operation = body.take_operation()?;
        body.set_operation(operation.next.take());
        let tracker = link.start_operation(outbox)?;
        self.0
            .push(Running {
                operation,
                pages: 0,
                tracker,
            })
            .ok()
    }

    /// Reports the oldest operations, as far as they have succeeded.
    #[inline]
    pub(super) fn report_successes(&mut self, link: &Link, session: &Session) {
        let has_succeeded = |oldest: &Running| oldest.tracker.has_succeeded(link, session.outbox());
        while self.0.get(0).is_some_and(has_succeeded) {
            if let Some(running) = self.0.pop() {
                running.operation.end(Status::Success);
            }
        }
    }

    /// Reports every operation of a link whose queue pair is gone.
    pub(super) fn report_all(mut self, link: &Link, session: &Session, fault: Option<Fault>) {
        while let Some(running) = self.0.pop() {
            let status = running.tracker.final_status(link, session.outbox(), fault);
            running.operation.end(status);
        }
    }
}
