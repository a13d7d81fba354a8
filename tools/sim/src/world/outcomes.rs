// SPDX-License-Identifier: GPL-2.0

//! What the operations of one direction do to the peer's memory, checked against their statuses.

use super::{
    ledger::{Id, Letter},
    memory::{Address, Memory, Operation, WORDS},
};
use crate::proto::{
    control::{Cookie, Status},
    region::AccessKind,
};
use std::{collections::BTreeMap, ops::Range};

/// An operation may be given up once so many links have ended under it.
pub(crate) const MAX_LINKS: u32 = 64;

/// Numbers the operations of one direction, across restarts.
pub(crate) type Token = usize;

/// One work request of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) token: Token,
    pub(crate) kind: AccessKind,
    pub(crate) word: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Record {
    message: Id,
    socket: u8,
    operation: Operation,
    cookie: Cookie,
    /// It is a read, or a write that its message or a later one of its socket announces.
    is_repeatable: bool,
    is_started: bool,
    /// The links that have ended since it was started.
    interruptions: u32,
    is_cancelled: bool,
    /// It was started towards a peer that cannot resume it, or that has restarted since.
    is_stranded: bool,
    /// The owner's adapter has ended a link for it.
    is_refused: bool,
    /// Its completions may have been lost.
    is_untracked: bool,
    /// For each word of the region, whether the owner's adapter has carried out the request.
    has_run: [bool; WORDS as usize],
    /// What has come back for each.
    results: [Option<u32>; WORDS as usize],
    status: Option<Status>,
    /// Its sender has restarted, and will give no status.
    is_forgotten: bool,
}

impl Record {
    /// What it leaves in a word that held `old`. No two operations have the same effect.
    fn effect(&self, old: u32) -> u32 {
        let mark = u32::from(self.message) + 1;
        match self.operation.kind {
            AccessKind::Read => old,
            AccessKind::Write => mark << 16,
            AccessKind::Atomic => old.wrapping_add(mark),
        }
    }

    fn is_over(&self) -> bool {
        self.operation.words().map(usize::from).all(|word| {
            let is_write = self.operation.kind == AccessKind::Write;
            self.has_run.get(word) == Some(&true) && (is_write || self.results[word].is_some())
        })
    }

    fn is_bad(&self, memory: &Memory) -> bool {
        let admits = |word| memory.admits(self.operation.kind, (self.cookie, word));
        !self.operation.words().all(admits)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Outcomes {
    /// The peer's.
    pub(crate) memory: Memory,
    records: Vec<Record>,
    /// Both ends of the present link run this version, and the peer has not restarted.
    can_resume: bool,
}

impl Outcomes {
    /// Returns the tokens of the letter's operations.
    pub(super) fn submitted(&mut self, message: Id, letter: &Letter) -> Range<Token> {
        for earlier in self.unfinished().filter(|_| !letter.is_silent) {
            earlier.is_repeatable |=
                earlier.socket == letter.socket && earlier.operation.kind == AccessKind::Write;
        }
        let first = self.records.len();
        for operation in letter.operations() {
            self.records.push(Record {
                message,
                socket: letter.socket,
                operation,
                cookie: self.memory.cookie(operation.region),
                is_repeatable: match operation.kind {
                    AccessKind::Read => true,
                    AccessKind::Write => !letter.is_silent,
                    AccessKind::Atomic => false,
                },
                is_started: false,
                interruptions: 0,
                is_cancelled: false,
                is_stranded: false,
                is_refused: false,
                is_untracked: false,
                has_run: Default::default(),
                results: Default::default(),
                status: None,
                is_forgotten: false,
            });
        }
        first..self.records.len()
    }

    /// The status of each operation so far, in the order of submission.
    pub(crate) fn statuses(&self) -> Vec<Option<Status>> {
        self.records.iter().map(|record| record.status).collect()
    }

    fn of_message(&self, message: Id) -> impl Iterator<Item = &Record> {
        let first = self.records.partition_point(|r| r.message < message);
        let rest = self.records[first..].iter();
        rest.take_while(move |record| record.message == message)
    }

    fn unfinished(&mut self) -> impl Iterator<Item = &mut Record> {
        let records = self.records.iter_mut();
        records.filter(|record| record.status.is_none() && !record.is_forgotten)
    }

    fn under_way(&mut self) -> impl Iterator<Item = &mut Record> {
        self.unfinished().filter(|record| record.is_started)
    }

    /// Whether the operations of the message have run in full, on the peer as it now is, and their
    /// results are back.
    pub(super) fn are_over(&self, message: Id) -> bool {
        let is_present = |r: &Record| r.cookie == self.memory.cookie(r.operation.region);
        self.of_message(message)
            .all(|r| r.is_over() && is_present(r))
    }

    pub(crate) fn started(&mut self, token: Token) {
        let record = &mut self.records[token];
        record.is_started = true;
        record.is_stranded |= !self.can_resume;
    }

    /// The request reaches the owner's adapter. Returns what the word held, unless it is refused.
    pub(crate) fn carry_out(&mut self, request: Request) -> Option<u32> {
        let Request { token, kind, word } = request;
        let record = &mut self.records[token];
        let address = (record.cookie, word);
        assert!(
            record.status.is_none(),
            "operation {token} runs after its status"
        );
        if !self.memory.admits(kind, address) {
            assert!(!record.is_refused, "operation {token} ends a second link");
            record.is_refused = true;
            return None;
        }
        let has_run = &mut record.has_run[usize::from(word)];
        assert!(
            !*has_run || record.is_repeatable,
            "operation {token} runs twice"
        );
        *has_run = true;
        let old = self.memory.get(address);
        if kind != AccessKind::Read {
            self.memory.set(address, record.effect(old));
        }
        Some(old)
    }

    /// The result of a read or an atomic reaches its user's buffer.
    pub(crate) fn fetched(&mut self, request: Request, value: u32) {
        self.records[request.token].results[usize::from(request.word)] = Some(value);
    }

    /// Checks a status. Returns the message, and whether it is now certain never to be delivered.
    pub(super) fn reported(&mut self, token: Token, status: Status) -> (Id, bool) {
        let earlier = self.records[token].status.replace(status);
        assert_eq!(earlier, None, "operation {token} gets a second status");
        let record = &self.records[token];
        // The two of one message share their fate.
        let any = |test: &dyn Fn(&Record) -> bool| self.of_message(record.message).any(test);
        let is_cut_off = any(&|r| r.is_cancelled || r.is_stranded);
        let is_bad = record.is_bad(&self.memory);
        let has_cause = match status {
            Status::Success => record.is_over(),
            Status::Cancelled => record.is_cancelled && !record.is_started,
            // Without a check the adapter's word has to do, and it may blame a neighbour.
            Status::RemoteError => is_bad || is_cut_off,
            Status::Dropped => {
                let is_other = |r: &Record| !std::ptr::eq(r, record);
                let is_in_doubt =
                    any(&|r| r.interruptions >= if r.is_repeatable { MAX_LINKS } else { 1 });
                is_cut_off
                    || any(&|r| is_other(r) && r.is_bad(&self.memory))
                    || (is_in_doubt && !record.is_refused)
            }
            Status::OtherError => false,
        };
        assert!(has_cause, "operation {token} is not to end with {status:?}");
        (record.message, status != Status::Success && !is_cut_off)
    }

    pub(super) fn cancelled(&mut self, message: Id) {
        let records = self.unfinished();
        records.for_each(|record| record.is_cancelled |= record.message == message);
    }

    pub(super) fn link_opened(&mut self, can_resume: bool) {
        self.can_resume = can_resume;
    }

    pub(super) fn link_dropped(&mut self) {
        self.under_way()
            .for_each(|record| record.interruptions += 1);
    }

    /// A read whose completion is lost is repeated, and may then find what was written after it.
    pub(super) fn completions_lost(&mut self) {
        self.under_way()
            .for_each(|record| record.is_untracked = true);
    }

    pub(super) fn sender_restarted(&mut self) {
        self.unfinished()
            .for_each(|record| record.is_forgotten = true);
    }

    pub(super) fn receiver_restarted(&mut self) {
        self.memory.owner_restarted();
        self.can_resume = false;
        self.under_way()
            .for_each(|record| record.is_stranded = true);
    }

    /// Checks that each has its status, and that memory and results are as if they had run once
    /// each, in order. A word that a failed one has changed may hold anything until it is written.
    pub(super) fn check_settled(&self) {
        let mut expected = BTreeMap::<Address, Option<u32>>::new();
        for (token, record) in self.records.iter().enumerate() {
            assert!(
                record.status.is_some() || record.is_forgotten,
                "stall: operation {token} has no status"
            );
            let kind = record.operation.kind;
            for word in record.operation.words().filter(|&word| word < WORDS) {
                let value = expected.entry((record.cookie, word)).or_insert(Some(0));
                let word = usize::from(word);
                if record.status != Some(Status::Success) {
                    *value = value.filter(|_| kind == AccessKind::Read || !record.has_run[word]);
                } else if kind == AccessKind::Write {
                    *value = Some(record.effect(0));
                } else {
                    assert!(
                        value.is_none() || record.results[word] == *value || record.is_untracked,
                        "operation {token} fetches a wrong value"
                    );
                    *value = value.map(|old| record.effect(old));
                }
            }
        }
        for (address, value) in expected {
            assert!(
                value.is_none_or(|value| value == self.memory.get(address)),
                "word {address:?} ends with a wrong value"
            );
        }
    }
}
