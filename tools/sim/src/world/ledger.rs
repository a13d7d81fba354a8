// SPDX-License-Identifier: GPL-2.0

//! What the users of one direction were promised, checked against what happens.

use super::{
    memory::Operation,
    outcomes::{Outcomes, Token},
};
use crate::{
    proto::{control::Status, region::AccessKind, Header, MAX_MESSAGE},
    random::Random,
};
use std::{ops::Range, sync::LazyLock};

/// Numbers the messages of one direction, across restarts. It travels as the source port.
pub(crate) type Id = u16;

/// A message that a user sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Letter {
    pub(crate) len: u32,
    pub(crate) wants_ack: bool,
    /// Stands for the socket, which a cancellation picks.
    pub(crate) socket: u8,
    pub(crate) has_cookie: bool,
    /// The read or write that precedes it.
    pub(crate) transfer: Option<Operation>,
    /// The atomic that does, after any transfer.
    pub(crate) atomic: Option<Operation>,
    /// It has operations and no payload, and is not to be delivered.
    pub(crate) is_silent: bool,
}

impl Letter {
    pub(crate) fn of(len: usize) -> Self {
        Self {
            len: len as u32,
            ..Self::default()
        }
    }

    pub(crate) fn asking(self) -> Self {
        Self {
            wants_ack: true,
            ..self
        }
    }

    pub(crate) fn after(self, operation: Operation) -> Self {
        match operation.kind {
            AccessKind::Read | AccessKind::Write => Self {
                transfer: Some(operation),
                ..self
            },
            AccessKind::Atomic => Self {
                atomic: Some(operation),
                ..self
            },
        }
    }

    pub(crate) fn silent(self) -> Self {
        Self {
            len: 0,
            is_silent: true,
            ..self
        }
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = Operation> {
        self.transfer.into_iter().chain(self.atomic)
    }

    pub(crate) fn has_operations(&self) -> bool {
        self.operations().next().is_some()
    }

    /// Whether it may be coalesced.
    pub(crate) fn is_plain(&self) -> bool {
        !self.has_cookie && !self.has_operations()
    }

    pub(crate) fn header(&self, id: Id) -> Header {
        let touched = self.atomic.map(|atomic| atomic.region as u32 ^ 0x80);
        Header {
            sequence: 0,
            len: self.len,
            source_port: id + 1,
            dest_port: 4000 + u16::from(self.socket),
            cookie: u64::from(self.has_cookie) * (0x0123_0000_0000 + u64::from(id)),
            used_key: (self.transfer.map(|transfer| transfer.region as u32)).or(touched),
        }
    }
}

/// Bytes that differ from message to message and from place to place.
pub(crate) fn payload(id: Id, len: u32) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = Random::new(0);
        let len = MAX_MESSAGE + usize::from(Id::MAX);
        (0..len).map(|_| random.u64() as u8).collect()
    });
    &NOISE[id.into()..][..len as usize]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Promise {
    /// It may arrive or not.
    None,
    UnlessLinkDrops,
    Arrives,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Entry {
    letter: Letter,
    promise: Promise,
    delivered: bool,
    /// The sender has let go of it.
    released: bool,
    /// Its user has been told of a failure that rules its delivery out.
    has_failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ledger {
    entries: Vec<Entry>,
    /// The lowest message that may still arrive.
    next: usize,
    /// The first message since the sender last started.
    first_of_sender: usize,
    pub(crate) outcomes: Outcomes,
}

impl Ledger {
    pub(crate) fn submitted(&mut self, letter: Letter) -> (Id, Range<Token>) {
        let id = self.entries.len() as Id;
        self.entries.push(Entry {
            letter,
            promise: Promise::Arrives,
            delivered: false,
            released: false,
            has_failed: false,
        });
        (id, self.outcomes.submitted(id, &letter))
    }

    pub(crate) fn deliveries(&self) -> usize {
        self.entries.iter().filter(|entry| entry.delivered).count()
    }

    pub(crate) fn weaken(&mut self, id: Id, promise: Promise) {
        let entry = &mut self.entries[usize::from(id)];
        entry.promise = entry.promise.min(promise);
    }

    pub(crate) fn cancelled(&mut self, id: Id, promise: Promise) {
        self.weaken(id, promise);
        self.outcomes.cancelled(id);
    }

    /// The sender gives an operation its status.
    pub(crate) fn reported(&mut self, token: Token, status: Status) {
        let (id, has_failed) = self.outcomes.reported(token, status);
        let entry = &mut self.entries[usize::from(id)];
        assert!(
            !(has_failed && entry.delivered),
            "message {id} has arrived, and its operation fails"
        );
        entry.has_failed |= has_failed;
        match status {
            Status::Success => entry.delivered |= entry.letter.is_silent,
            _ => entry.promise = Promise::None,
        }
    }

    pub(crate) fn delivered(&mut self, header: &Header, bytes: &[u8]) {
        let id = header.source_port - 1;
        let index = usize::from(id);
        assert!(index >= self.next, "message {id} arrives again, or late");
        for (skipped, entry) in self.entries.iter().enumerate().take(index).skip(self.next) {
            assert!(
                entry.promise == Promise::None || entry.letter.is_silent,
                "message {id} arrives without message {skipped}"
            );
        }
        self.next = index + 1;

        let entry = &mut self.entries[index];
        let letter = entry.letter;
        let sent = Header {
            sequence: header.sequence,
            ..letter.header(id)
        };
        assert_eq!(*header, sent, "message {id} has another's header");
        assert!(bytes == payload(id, letter.len), "message {id} is corrupt");
        assert!(!letter.is_silent, "silent message {id} arrives");
        assert!(
            self.outcomes.are_over(id),
            "message {id} arrives before its operations are over"
        );
        assert!(
            !entry.has_failed,
            "message {id} arrives, and its operation has failed"
        );
        entry.delivered = true;
    }

    /// The sender takes the message for acknowledged.
    pub(crate) fn freed(&mut self, id: Id, may_be_lost: bool) {
        let entry = &mut self.entries[usize::from(id)];
        assert!(
            entry.delivered || entry.letter.is_silent || may_be_lost,
            "message {id} is freed before it has arrived"
        );
        entry.released = true;
    }

    /// The sender gives the message up.
    pub(crate) fn discarded(&mut self, id: Id) {
        let entry = &mut self.entries[usize::from(id)];
        assert!(
            entry.promise != Promise::Arrives,
            "message {id} is discarded without cause"
        );
        entry.released = true;
    }

    pub(crate) fn is_excused(&self, id: Id) -> bool {
        self.entries[usize::from(id)].promise == Promise::None
    }

    /// Whether the receiver has had a message from the sender's present life.
    pub(crate) fn sender_is_known(&self) -> bool {
        self.first_of_sender == 0 || self.next > self.first_of_sender
    }

    pub(crate) fn link_dropped(&mut self) {
        self.outcomes.link_dropped();
        for entry in &mut self.entries {
            if entry.promise == Promise::UnlessLinkDrops {
                entry.promise = Promise::None;
            }
        }
    }

    pub(crate) fn sender_restarted(&mut self) {
        self.outcomes.sender_restarted();
        for entry in &mut self.entries {
            (entry.promise, entry.released) = (Promise::None, true);
        }
        self.first_of_sender = self.entries.len();
    }

    /// What the old receiver had and did not acknowledge reaches the new one too.
    pub(crate) fn receiver_restarted(&mut self) {
        self.outcomes.receiver_restarted();
        for entry in self.entries.iter_mut().filter(|entry| entry.delivered) {
            entry.promise = Promise::None;
        }
        self.next = 0;
    }

    /// Checks that all has arrived, and that the sender has let go of what `due` picks.
    pub(crate) fn check_settled(&self, due: impl Fn(&Letter) -> bool) {
        self.outcomes.check_settled();
        for (id, entry) in self.entries.iter().enumerate() {
            assert!(
                entry.delivered || entry.promise == Promise::None,
                "stall: message {id} never arrives"
            );
            assert!(
                entry.released || !due(&entry.letter),
                "stall: message {id} is never acknowledged"
            );
        }
    }
}
