// SPDX-License-Identifier: GPL-2.0

//! Cookie checks, by which one end asks whether an access would succeed before it tries.
//!
//! A device answers a bad cookie by ending the queue pair, and often cannot say whose it was. A
//! check costs a round trip instead. Each direction of a link has one at a time.

use super::super::{
    region::Access,
    wire::native::{
        ALLOWED,
        REFUSED, //
    },
    Violation, //
};

/// What the peer has said of one message's operations, which are checked in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Answers {
    /// How many it has allowed.
    pub(super) allowed: usize,
    /// It has refused the next.
    pub(super) refused: bool,
}

/// The checks of one link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Checks {
    /// The message that this end last asked about.
    sequence: u64,
    answers: Answers,
    awaits_answer: bool,
    /// The peer's check, until it has been looked up.
    received: Option<Access>,
    /// The flag that the next frame answers it with, or 0.
    answer: u8,
}

impl Checks {
    /// The answers so far for the message with this number, unless one is on its way.
    pub(super) fn answers(&self, sequence: u64) -> Option<Answers> {
        match self.sequence == sequence {
            _ if self.awaits_answer => None,
            true => Some(self.answers),
            false => Some(Answers::default()),
        }
    }

    /// A check for the message with this number has been posted.
    pub(super) fn sent(&mut self, sequence: u64) {
        self.answers = self.answers(sequence).unwrap_or_default();
        (self.sequence, self.awaits_answer) = (sequence, true);
    }

    /// Takes in the answer among a frame's `flags`, and returns whether it allows the access.
    pub(super) fn answered(&mut self, flags: u8) -> Result<bool, Violation> {
        if !core::mem::take(&mut self.awaits_answer) || flags == ALLOWED | REFUSED {
            return Err(Violation::StrayAnswer);
        }
        self.answers.allowed += usize::from(flags == ALLOWED);
        self.answers.refused = flags == REFUSED;
        Ok(flags == ALLOWED)
    }

    /// Takes in the peer's check.
    pub(super) fn received(&mut self, access: Access) -> Result<(), Violation> {
        match self.answer == 0 && self.received.replace(access).is_none() {
            true => Ok(()),
            false => Err(Violation::SecondCheck),
        }
    }

    /// Answers the peer's check, if one has come, by what `is_allowed` says.
    #[inline]
    pub(super) fn answer(&mut self, is_allowed: impl FnOnce(&Access) -> bool) {
        if let Some(access) = self.received.take() {
            self.answer = if is_allowed(&access) {
                ALLOWED
            } else {
                REFUSED
            };
        }
    }

    /// The flag that the next frame has to carry, or 0.
    pub(super) fn answer_flag(&self) -> u8 {
        self.answer
    }

    /// A frame with [`Self::answer_flag`] has been posted.
    pub(super) fn answer_sent(&mut self) {
        self.answer = 0;
    }
}
