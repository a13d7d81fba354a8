// SPDX-License-Identifier: GPL-2.0

//! The operations that a node has started, kept as `transport/rdma/operations.rs` keeps them.

use super::{
    body::Body,
    coverage::{Coverage, Event},
    ledger::Ledger,
    outcomes::{Request, Token},
    queue_pair::{End, Work},
};
use crate::{
    proto::{
        control::Status,
        outbox::Outbox,
        rdma::{
            operation::{Fault, Posted, Tracker, Verb},
            recovery::{History, Sequel, Stage},
            ring::Signal,
            Link,
        },
        region::AccessKind,
        session::Session,
    },
    storage::Fifo,
};
use std::{collections::VecDeque, ops::Range};

/// An operation that has no status yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pending {
    pub(crate) token: Token,
    pub(crate) words: Range<u8>,
    pub(crate) history: History,
}

impl Pending {
    pub(crate) fn end(self, status: Status, ledger: &mut Ledger) {
        let status = match status {
            Status::Cancelled if self.history.stage() != Stage::Fresh => Status::Dropped,
            status => status,
        };
        ledger.reported(self.token, status);
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Running {
    operation: Pending,
    /// The words that no request covers yet.
    unposted: Range<u8>,
    tracker: Tracker,
}

/// Oldest first.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Operations(VecDeque<Running>);

impl Operations {
    /// Posts the next request of the current message's operations.
    pub(crate) fn post(
        &mut self,
        link: &mut Link,
        outbox: &mut Outbox<Fifo<Body>>,
        end: &mut End,
        ledger: &mut Ledger,
        coverage: &mut Coverage,
    ) {
        if self.0.back().is_none_or(|last| last.tracker.is_posted()) {
            let operation = outbox.current_body().unwrap().operations.remove(0);
            let history = &operation.history;
            ledger.outcomes.started(operation.token);
            let is_repeat = !matches!(history.stage(), Stage::Fresh | Stage::Done);
            coverage.note(Event::Repeated, is_repeat);
            coverage.note(Event::Skipped, history.stage() == Stage::Done);
            let tracker = link.start_operation(outbox, Some(history.access()));
            self.0.push_back(Running {
                unposted: operation.words.clone(),
                tracker: tracker.unwrap(),
                operation,
            });
        }
        let Running {
            operation,
            unposted,
            tracker,
        } = self.0.back_mut().unwrap();
        let whole = match outbox.current().unwrap().body.operations.is_empty() {
            true => Posted::All,
            false => Posted::Operation,
        };
        if operation.history.stage() == Stage::Done {
            return link.operation_skipped(tracker, whole, outbox);
        }
        let request = Request {
            token: operation.token,
            kind: operation.history.access().kind,
            word: unposted.next().unwrap(),
        };
        let verb = match request.kind {
            AccessKind::Read => Verb::Read,
            AccessKind::Write => Verb::Write,
            AccessKind::Atomic => Verb::Atomic,
        };
        let posted = match unposted.len() {
            0 => whole,
            _ => Posted::Part,
        };
        // A word stands for as much as a request can take, so long transfers are marked too.
        let signal = link.operation_sent(tracker, verb, posted, 64 << 10, outbox);
        end.post(Work::Operate(request), signal != Signal::No);
    }

    pub(crate) fn report_successes(
        &mut self,
        link: &Link,
        outbox: &Outbox<Fifo<Body>>,
        ledger: &mut Ledger,
    ) {
        let has_succeeded = |oldest: &Running| oldest.tracker.has_succeeded(link, outbox);
        while self.0.front().is_some_and(has_succeeded) {
            let oldest = self.0.pop_front().unwrap();
            oldest.operation.end(Status::Success, ledger);
        }
    }

    /// Reports the operations of a link that has been drained, or gives them back to their messages.
    pub(crate) fn settle(
        &mut self,
        link: &Link,
        session: &mut Session<Fifo<Body>>,
        fault: Option<Fault>,
        ledger: &mut Ledger,
    ) {
        while let Some(first) = self.pop_interrupted(link, session, fault) {
            let is_sibling = |next: &Running| next.tracker.shares_message(&first.0.tracker);
            let second = match self.0.front().is_some_and(is_sibling) {
                true => self.pop_interrupted(link, session, fault),
                false => None,
            };
            let body = match (first.1, &second) {
                (Sequel::Resumes(sequence), None | Some((_, Sequel::Resumes(_)))) => {
                    session.outbox.resume(sequence)
                }
                _ => None,
            };
            let both = [Some(first), second].into_iter().flatten();
            match body {
                Some(body) => both
                    .rev()
                    .for_each(|(running, _)| body.operations.insert(0, running.operation)),
                None => both
                    .for_each(|(running, sequel)| running.operation.end(sequel.status(), ledger)),
            }
        }
    }

    fn pop_interrupted(
        &mut self,
        link: &Link,
        session: &Session<Fifo<Body>>,
        fault: Option<Fault>,
    ) -> Option<(Running, Sequel)> {
        let mut running = self.0.pop_front()?;
        let history = Some(&mut running.operation.history);
        let later = self.0.iter().map(|later| &later.tracker);
        let sequel = link.interrupted(session, fault, &running.tracker, history, later);
        Some((running, sequel))
    }
}
