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
            recovery::{
                History,
                Sequel,
                Stage, //
            },
            Link, //
        },
        region::Access, //
    },
    session::message::Attached,
    stats::Counter,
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
    /// An RDMA read, which fills these pages.
    Read(Deferred<UserMemory>),
    /// An RDMA write, which sends them.
    Write(Deferred<UserMemory>),
    /// A fetch-and-add or a compare-and-swap, and where the old value goes.
    Atomic(Atomic, Deferred<UserMemory>),
    /// The registration of a local region.
    Register(Deferred<Region>),
    /// The invalidation of one.
    Invalidate(Deferred<Region>),
}

/// Who is told how an operation ended.
pub(crate) trait Outcome: Send {
    /// Is called once for an operation that was queued, when the device has let go of its memory.
    ///
    /// Context: process or bottom half, usually under a connection's spinlock.
    fn report(&mut self, status: Status);
}

/// An operation, and those of the same message that follow it.
pub(crate) struct Operation {
    /// What it does.
    work: Work,
    /// What it does to the peer's memory, and how far links have taken it. One on a local region has none.
    history: Option<History>,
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
        access: Option<Access>,
        outcome: KBox<dyn Outcome>,
        next: Option<KBox<Self>>,
    ) -> Result<KBox<Self>> {
        Ok(KBox::new(
            Self {
                work,
                history: access.map(History::new),
                outcome,
                next,
            },
            GFP_KERNEL_ACCOUNT,
        )?)
    }

    /// Its history, and those of the operations that follow it.
    pub(super) fn histories(&self) -> impl Iterator<Item = &History> + Clone {
        core::iter::successors(Some(self), |operation| operation.next.as_deref())
            .filter_map(|operation| operation.history.as_ref())
    }

    /// How far earlier links have taken it.
    fn stage(&self) -> Stage {
        self.history.as_ref().map_or(Stage::Fresh, History::stage)
    }

    /// Ends `first` and those that follow it, each with the status for its index.
    pub(super) fn end_each(first: KBox<Self>, status: impl Fn(usize) -> Status) {
        let (mut next, mut index) = (Some(first), 0);
        while let Some(operation) = next {
            let status = match status(index) {
                // To a process that would say that nothing has been transferred.
                Status::Cancelled if operation.stage() != Stage::Fresh => Status::Dropped,
                status => status,
            };
            let Self {
                work,
                mut outcome,
                next: rest,
                ..
            } = KBox::into_inner(operation);
            // Whoever hears of the end may expect to hold the last reference to the memory.
            drop(work);
            outcome.report(status);
            (next, index) = (rest, index + 1);
        }
    }
}

impl Attached for KBox<Operation> {
    fn end(self, status: Status) {
        Operation::end_each(self, |_| status);
    }

    fn append(&mut self, later: Self) {
        let mut last = &mut self.next;
        while let Some(operation) = last {
            last = &mut operation.next;
        }
        *last = Some(later);
    }
}

/// An operation that a link has started.
struct Running {
    /// The operation alone. Those that follow it are still with their message.
    operation: KBox<Operation>,
    /// How many of its pages are posted.
    pages: usize,
    /// The peer's first byte that no request covers yet.
    remote: Remote,
    /// Its place in the send ring.
    tracker: Tracker,
}

/// The parts of a [`Running`] that posting a request needs.
pub(super) struct Current<'a> {
    /// What is left to post, unless an earlier link has done it all.
    pub(super) work: Option<&'a Work>,
    /// How many of its pages are posted.
    pub(super) pages: &'a mut usize,
    /// The peer's first byte that no request covers yet.
    pub(super) remote: &'a mut Remote,
    /// Its place in the send ring.
    pub(super) tracker: &'a mut Tracker,
}

/// The operations of a link that have been started and not reported, oldest first.
pub(super) struct Operations(Deque<Running>);

impl Operations {
    /// No operations. It allocates nothing.
    pub(super) fn new() -> Self {
        Self(Deque::new())
    }

    /// The operation that is to be posted. If none is partly posted, the next one of the current
    /// message is started.
    pub(super) fn current(
        &mut self,
        link: &Link,
        session: &mut Session,
    ) -> Result<Current<'_>, PostError> {
        if self
            .0
            .last_mut()
            .is_none_or(|running| running.tracker.is_posted())
        {
            self.0.reserve().map_err(|_| PostError::NoMemory)?;
            self.start(link, session).ok_or(PostError::Fatal(EINVAL))?;
        }
        let running = self.0.last_mut().ok_or(PostError::Fatal(EINVAL))?;
        let operation = &running.operation;
        Ok(Current {
            work: (operation.stage() != Stage::Done).then_some(&operation.work),
            pages: &mut running.pages,
            remote: &mut running.remote,
            tracker: &mut running.tracker,
        })
    }

    /// Takes the next operation from the current message. There is room for it.
    fn start(&mut self, link: &Link, session: &mut Session) -> Option<()> {
        let body = session.protocol_mut().outbox.current_body()?;
        let mut operation = body.take_operation()?;
        body.set_operation(operation.next.take());
        let is_repeat = !matches!(operation.stage(), Stage::Fresh | Stage::Done);
        session
            .counters()
            .add(Counter::SendRdmaRepeated, is_repeat.into());
        let access = operation.history.as_ref().map(History::access);
        // One that an earlier link has carried out posts nothing, and so has not been translated.
        let remote = access.and_then(|access| Some((link.remote(access.cookie)?, access.offset)));
        let running = Running {
            operation,
            pages: 0,
            remote: Remote {
                key: remote.map_or(0, |(cookie, _)| cookie.key()),
                address: remote.map_or(0, |(cookie, offset)| cookie.address(offset)),
            },
            tracker: link.start_operation(&mut session.protocol_mut().outbox, access)?,
        };
        self.0.push(running).ok()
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

    /// Reports the operations of a link whose queue pair is gone, or gives them back to their
    /// messages. The two of one message share their fate.
    pub(super) fn settle(mut self, link: &Link, session: &mut Session, fault: Option<Fault>) {
        while let Some((first, sequel)) = self.pop_interrupted(link, session, fault) {
            let is_sibling = |next: &Running| next.tracker.shares_message(&first.tracker);
            let second = match self.0.get(0).is_some_and(is_sibling) {
                true => self.pop_interrupted(link, session, fault),
                false => None,
            };
            let outbox = &mut session.protocol_mut().outbox;
            let body = match (sequel, &second) {
                (Sequel::Resumes(sequence), None | Some((_, Sequel::Resumes(_)))) => {
                    outbox.resume(sequence)
                }
                _ => None,
            };
            let both = [Some((first, sequel)), second].into_iter().flatten();
            match body {
                Some(body) => both.rev().for_each(|(mut running, _)| {
                    running.operation.next = body.take_operation();
                    body.set_operation(Some(running.operation));
                }),
                None => both.for_each(|(running, sequel)| running.operation.end(sequel.status())),
            }
        }
    }

    /// Takes the oldest operation, with what the end of `link` means for it.
    fn pop_interrupted(
        &mut self,
        link: &Link,
        session: &Session,
        fault: Option<Fault>,
    ) -> Option<(Running, Sequel)> {
        let mut running = self.0.pop()?;
        let sequel = link.interrupted(
            session.protocol(),
            fault,
            &running.tracker,
            running.operation.history.as_mut(),
            self.0.iter().map(|later| &later.tracker),
        );
        Some((running, sequel))
    }
}
