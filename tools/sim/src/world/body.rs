// SPDX-License-Identifier: GPL-2.0

//! What a host keeps with a queued message, and with those that are coalesced with it.

use super::{
    ledger::{payload, Id, Ledger, Letter},
    operations::Pending,
};
use crate::proto::{control::Status, wire::native::plain_record, Header};
use std::borrow::Cow;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Body {
    /// It is taken when the operations of the message fail.
    pub(super) id: Option<Id>,
    pub(super) letter: Letter,
    /// Those that the present link has not started.
    pub(super) operations: Vec<Pending>,
    /// The messages that are coalesced with it, and their sequence numbers.
    pub(super) others: Vec<(u64, Id, Letter)>,
    pub(super) is_cancelled: bool,
}

impl Body {
    pub(super) fn end_operations(&mut self, status: Status, ledger: &mut Ledger) {
        let operations = self.operations.drain(..);
        operations.for_each(|operation| operation.end(status, ledger));
    }

    /// Its own message, and the others.
    pub(super) fn ids(&self) -> impl Iterator<Item = Id> + '_ {
        let others = self.others.iter().map(|&(_, id, _)| id);
        self.id.into_iter().chain(others)
    }

    pub(super) fn is_from(&self, socket: u8) -> bool {
        self.id.is_some() && self.letter.socket == socket
    }

    /// Takes on a message if that would lie right behind its own in the socket's block.
    pub(super) fn append(&mut self, sequence: u64, id: Id, letter: Letter) -> bool {
        let appends = self.is_from(letter.socket) && self.letter.is_plain() && !self.is_cancelled;
        if appends {
            self.others.push((sequence, id, letter));
        }
        appends
    }

    /// The header and the body of the others.
    pub(super) fn rest(&self) -> Option<(Header, Self)> {
        let (&(sequence, id, letter), others) = self.others.split_first()?;
        let body = Self {
            id: Some(id),
            letter,
            others: others.to_vec(),
            ..self.clone()
        };
        Some((numbered(sequence, id, letter), body))
    }

    /// Its payload, and the records of the others.
    pub(super) fn bytes(&self) -> Cow<'static, [u8]> {
        let mut bytes = Cow::from(payload(self.id.unwrap_or(0), self.letter.len));
        for &(sequence, id, letter) in &self.others {
            let record = plain_record(&numbered(sequence, id, letter));
            bytes.to_mut().extend_from_slice(&record);
            bytes.to_mut().extend_from_slice(payload(id, letter.len));
        }
        bytes
    }
}

fn numbered(sequence: u64, id: Id, letter: Letter) -> Header {
    Header {
        sequence,
        ..letter.header(id)
    }
}
