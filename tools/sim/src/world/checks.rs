// SPDX-License-Identifier: GPL-2.0

//! What must hold of the two sides together: after every step, and once they have come to rest.

use super::{Action, Event, Host, Side, World, SIDES};
use crate::proto::{link::Wait, Mode};
use std::fmt;

/// Far more steps than any backlog here takes.
const MAX_STEPS: u32 = 200_000;
/// Far more ticks than the last acknowledgement and the shrinking of a window take.
const MAX_TICKS: u32 = 40;
/// The bytes of receive buffers that an idle native link may keep, with small ones and without.
const IDLE_MEMORY: [usize; 2] = [20 << 10, 128 << 10];

impl World {
    pub(super) fn check_safety(&self) {
        for index in SIDES {
            let (side, peer) = (&self.sides[index], &self.sides[1 - index]);
            let link = side.node().and_then(|node| node.link.as_ref());
            let (Some(link), Some(end)) = (link, &side.end) else {
                continue;
            };
            assert_eq!(
                link.ring().used(),
                end.occupied(),
                "the ring counts other slots than the adapter"
            );
            if let (Some(credits), Some(to)) = (link.credits(), &peer.end) {
                assert!(
                    u32::from(credits) + end.sends_under_way() <= to.receives(),
                    "{index} has more credits than its peer has receives"
                );
            }
        }
    }

    /// Takes one step that is bound to happen, if there is any. `choose(n)` picks one of `n`.
    pub(crate) fn advance(&mut self, choose: impl FnOnce(usize) -> usize) -> bool {
        const CHOICES: usize = 2 * Action::INEVITABLE.len();
        let first = choose(CHOICES);
        let mut choices = (first..first + CHOICES).map(|choice| choice % CHOICES);
        choices.any(|choice| self.attempt(choice % 2, Action::INEVITABLE[choice / 2]))
    }

    fn drain(&mut self, mut choose: impl FnMut(usize) -> usize) {
        let unexplained = |world: &Self| world.connections - world.count(Event::BadAccess);
        let connections = unexplained(self);
        for _ in 0..MAX_STEPS {
            if !self.advance(&mut choose) {
                return;
            }
            // One to replace a failed link, and one if that meets a refusal set up beforehand.
            assert!(unexplained(self) <= connections + 2, "endless reconnects");
        }
        panic!("the two ends never fall silent");
    }

    /// Drains without a single tick, and checks that nothing that matters is left to a timer.
    pub(crate) fn settle(&mut self, choose: impl FnMut(usize) -> usize) {
        self.drain(choose);
        self.check_rest();
    }

    pub(crate) fn check_rest(&self) {
        for index in SIDES {
            let (side, peer) = (&self.sides[index], &self.sides[1 - index]);
            side.ledger
                .check_settled(|letter| letter.wants_ack || letter.has_operations());
            let blocked = match &side.host {
                Host::Rust(node) => {
                    assert_eq!(node.wait, Wait::Nothing, "stall: {index} still waits");
                    node.blocked_ports()
                }
                Host::C(node) => node.blocked_ports,
            };
            assert_eq!(blocked, peer.congested, "stall: {index} has a stale map");
        }
    }

    /// Lets time pass on a settled link, after which nothing is held and no timer runs.
    pub(crate) fn idle(&mut self, mut choose: impl FnMut(usize) -> usize) {
        let mut ticks = 0;
        while SIDES.map(|index| self.attempt(index, Action::Tick)) != [false; 2] {
            ticks += 1;
            assert!(ticks < MAX_TICKS, "the timers never rest");
            assert!(
                ticks < 3 || !self.sides.iter().any(Side::has_given_up),
                "a live peer is given up"
            );
            self.drain(&mut choose);
        }
        self.check_rest();
        for side in &self.sides {
            side.ledger.check_settled(|_| true);
            let outbox = side.node().map(|node| &node.session.outbox);
            assert!(outbox.is_none_or(|o| o.is_empty()), "a message is held");
            let memory = side.end.as_ref().unwrap().receive_memory();
            let most = IDLE_MEMORY[usize::from(!self.has_small_buffers())];
            assert!(
                self.mode() == Mode::Classic || memory <= most,
                "an idle link keeps {memory} bytes of receives"
            );
        }
    }
}

impl fmt::Debug for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(end) = &self.end else {
            return write!(f, "down");
        };
        let (receives, sends) = (end.receives(), end.sends_under_way());
        write!(f, "{receives} receives, {sends} SENDs under way")?;
        let Some(node) = self.node() else {
            return write!(f, ", C module");
        };
        if let Some(credits) = node.link.as_ref().and_then(|link| link.credits()) {
            write!(f, ", {credits} credits")?;
        }
        write!(f, ", {} slots, waits for {:?}", end.occupied(), node.wait)
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "    0: {:?} | 1: {:?}", self.sides[0], self.sides[1])
    }
}
