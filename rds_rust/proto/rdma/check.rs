// SPDX-License-Identifier: GPL-2.0

//! Cookie checks, by which one end asks whether an access would succeed before it tries.
//!
//! A device answers a bad cookie by ending the queue pair, and often cannot say whose it was. A
//! check costs a round trip instead. Each direction of a link has one at a time.
//!
//! A cookie is of one device. On a link to another, the check also fetches the cookie that the
//! region has there.

use super::super::{
    control::Cookie,
    wire::{
        native::{
            parse_cookie,
            Check,
            ALLOWED,
            REFUSED, //
        },
        Reader, //
    },
    Violation, //
};

/// The translations that a link keeps. A message can need two.
const TRANSLATIONS: usize = 4;

/// What the owner of a region says to a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The access would succeed, with this cookie.
    Allowed(Cookie),
    /// It would not.
    Refused,
    /// The region has yet to be registered on the link's device.
    Pending,
}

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
    /// The cookie that the answer is to translate.
    translating: Option<Cookie>,
    /// Cookies, each with what it stands for on this link. The newest comes first.
    translations: [Option<(Cookie, Cookie)>; TRANSLATIONS],
    /// The peer's check, until it has its verdict.
    received: Option<Check>,
    /// The flag that the next frame answers it with, or 0.
    answer: u8,
    /// The cookie that goes with that.
    answer_cookie: Option<Cookie>,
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

    /// What `cookie` stands for, if that is known.
    pub(super) fn translation(&self, cookie: Cookie) -> Option<Cookie> {
        let mut known = self.translations.iter().flatten();
        known.find(|(from, _)| *from == cookie).map(|(_, to)| *to)
    }

    /// A check for the message with this number has been posted, which may be `translating`.
    pub(super) fn sent(&mut self, sequence: u64, translating: Option<Cookie>) {
        self.translating = translating;
        self.answers = self.answers(sequence).unwrap_or_default();
        (self.sequence, self.awaits_answer) = (sequence, true);
    }

    /// Takes in the answer among a frame's `flags`, and returns whether it allows the access.
    pub(super) fn answered(
        &mut self,
        flags: u8,
        reader: &mut Reader<'_>,
    ) -> Result<bool, Violation> {
        if !core::mem::take(&mut self.awaits_answer) || flags == ALLOWED | REFUSED {
            return Err(Violation::StrayAnswer);
        }
        if let Some(from) = self.translating.take().filter(|_| flags == ALLOWED) {
            let to = parse_cookie(reader)?;
            self.translations.rotate_right(1);
            self.translations[0] = Some((from, to));
        }
        self.answers.allowed += usize::from(flags == ALLOWED);
        self.answers.refused = flags == REFUSED;
        Ok(flags == ALLOWED)
    }

    /// Takes in the peer's check.
    pub(super) fn received(&mut self, check: Check) -> Result<(), Violation> {
        match self.answer == 0 && self.received.replace(check).is_none() {
            true => Ok(()),
            false => Err(Violation::SecondCheck),
        }
    }

    /// Answers the peer's check, if one has come, by what `judge` says.
    #[inline]
    pub(super) fn answer(&mut self, judge: impl FnOnce(&Check) -> Verdict) {
        let Some(check) = &self.received else {
            return;
        };
        (self.answer, self.answer_cookie) = match judge(check) {
            Verdict::Allowed(cookie) => (ALLOWED, check.translates.then_some(cookie)),
            Verdict::Refused => (REFUSED, None),
            Verdict::Pending => return,
        };
        self.received = None;
    }

    /// The cookie that the next frame has to carry.
    #[inline(always)]
    pub(super) fn answer_cookie(&self) -> Option<Cookie> {
        self.answer_cookie
    }

    /// The flag that the next frame has to carry, or 0.
    pub(super) fn answer_flag(&self) -> u8 {
        self.answer
    }

    /// A frame with [`Self::answer_flag`] has been posted.
    pub(super) fn answer_sent(&mut self) {
        (self.answer, self.answer_cookie) = (0, None);
    }
}
