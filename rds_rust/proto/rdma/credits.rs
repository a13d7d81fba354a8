// SPDX-License-Identifier: GPL-2.0

//! Credit flow control: every SEND, of whatever kind, finds a posted receive.
//!
//! Two rules keep it moving. The last credit is spent only on a frame that grants some, so the two
//! ends are never both without. And an end grants as soon as it sees the other down to half its
//! window, so a sender that is out of credits has a grant coming.
//!
//! Where both ends can, an end that has no load posts small buffers, and says so in each frame.

use super::super::{
    wire::native::SMALL_GRANT,
    Role,
    Violation, //
};
use core::mem::replace;

/// The smallest window. A grant fills the window and the answer to it takes one credit; what is
/// left must be more than half, or two idle ends would trade grants for ever.
pub(crate) const MIN_WINDOW: u16 = 3;
/// The window of a new or idle link that has small buffers. With any less, a message and a grant
/// would call for a grant, and two ends that take turns would go on sending both.
const SMALL_WINDOW: u16 = 5;
/// That of any other, and the least that goes with large buffers.
const LARGE_WINDOW: u16 = 8;
/// The window never grows past this.
const MAX_WINDOW: u16 = 128;
/// The most credits that a peer may have outstanding.
const MAX_CREDITS: u16 = 4096;
/// What the active side may send before any grant: its greeting, and one reminder.
const IMPLICIT: u16 = 2;

/// The credits of a native link, in both directions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Credits {
    /// SENDs that this end may post.
    held: u16,
    /// How many the peer wants it to hold at most.
    peer_window: u16,
    /// Receives that are posted.
    posted: u16,
    /// Those of them that the peer has been told of.
    granted: u16,
    window: u16,
    max_window: u16,
    /// The peer said that it is throttled, and has not been granted anything since.
    prompted: bool,
    /// The link may have small buffers.
    may_be_small: bool,
    /// This end posts small buffers.
    is_small: bool,
    /// One that it has posted has not been granted yet.
    owes_small: bool,
    /// Its last frame granted small buffers.
    stated_small: bool,
    /// The receives that are left from before it changed to large buffers.
    left_small: u16,
    /// The peer's last frame granted small buffers.
    peer_is_small: bool,
    /// So many of the next credits may stand for a small buffer.
    held_small: u16,
    /// So many of the next stand for a large one that the peer wants to free.
    held_unwanted: u16,
}

/// What a frame's header says of credits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    /// The receives that the peer has posted since its last frame.
    pub(crate) count: u16,
    /// The peer's window.
    pub(crate) window: u16,
    /// The peer lacks credits, or large buffers.
    pub(crate) throttled: bool,
    /// Its own buffers are small.
    pub(crate) is_small: bool,
}

impl Credits {
    /// The passive side must post [`Self::receives_wanted`] before it replies.
    pub(crate) fn new(receive_slots: u32, role: Role, may_be_small: bool) -> Self {
        let max_window = receive_slots.clamp(MIN_WINDOW.into(), MAX_WINDOW.into()) as u16;
        let mut this = Self {
            held: if role == Role::Active { IMPLICIT } else { 0 },
            peer_window: MAX_CREDITS,
            posted: 0,
            granted: if role == Role::Active { 0 } else { IMPLICIT },
            window: max_window,
            max_window,
            prompted: false,
            may_be_small,
            is_small: false,
            owes_small: false,
            stated_small: may_be_small,
            left_small: 0,
            peer_is_small: may_be_small,
            held_small: 0,
            held_unwanted: 0,
        };
        this.shrink();
        this
    }

    /// The SENDs that this end may post.
    pub(crate) fn held(&self) -> u16 {
        self.held
    }

    /// What the peer holds, as far as this end can tell.
    pub(crate) fn granted(&self) -> u16 {
        self.granted
    }

    /// The receives that this end aims to keep posted.
    pub(crate) fn window(&self) -> u16 {
        self.window
    }

    /// The receives that are missing from the window.
    pub(crate) fn receives_wanted(&self) -> u16 {
        self.window.saturating_sub(self.posted)
    }

    /// Counts a receive, which the next frame grants.
    pub(crate) fn receive_posted(&mut self) {
        self.posted += 1;
        self.owes_small |= self.is_small;
    }

    /// Whether the receives that are wanted are small ones.
    pub(crate) fn is_small(&self) -> bool {
        self.is_small
    }

    /// Whether the next frame has to say that its grant is of small buffers.
    pub(crate) fn grants_small(&self) -> bool {
        self.is_small || self.owes_small
    }

    /// Whether the peer has yet to hear that the size has changed. Only by hearing of each change
    /// can it know which buffers this end wants to free.
    pub(crate) fn has_new_size(&self) -> bool {
        self.stated_small != self.is_small
    }

    /// Whether the next frame has to fit a small buffer.
    pub(crate) fn next_is_small(&self) -> bool {
        self.held_small > 0
    }

    /// Whether a frame that such a buffer cuts short is to ask for large ones.
    pub(crate) fn wants_large(&self) -> bool {
        self.peer_is_small
    }

    /// What the next frame grants.
    pub(crate) fn grant(&self) -> u16 {
        self.posted.saturating_sub(self.granted)
    }

    /// Whether a grant must go out even with nothing else to send.
    pub(crate) fn grant_is_due(&self) -> bool {
        self.grant() > 0 && (self.prompted || self.granted <= self.window / 2)
    }

    /// Whether a frame with a message may be sent. The last credit is reserved.
    pub(crate) fn allow_data(&self) -> bool {
        self.held > 1
    }

    /// Whether one more frame of data would be the last.
    pub(crate) fn is_last_for_data(&self) -> bool {
        self.held == 2
    }

    /// Whether a frame without a message may be sent.
    pub(crate) fn allow_control(&self) -> bool {
        self.allow_data() || (self.held == 1 && self.grant() > 0)
    }

    /// Whether the peer has shrunk its window or its buffers. It can free a receive only once that
    /// is used, so the surplus is spent on empty frames.
    pub(crate) fn has_surplus(&self) -> bool {
        self.held > self.peer_window || self.held_unwanted > 0
    }

    /// Spends a credit on a frame that carries [`Self::grant`].
    pub(crate) fn frame_sent(&mut self) {
        debug_assert!(self.held > 0);
        self.held = self.held.saturating_sub(1);
        self.held_small = self.held_small.saturating_sub(1);
        self.held_unwanted = self.held_unwanted.saturating_sub(1);
        (self.stated_small, self.owes_small) = (self.grants_small(), false);
        self.prompted &= self.grant() == 0;
        self.granted += self.grant();
    }

    /// Takes in what a frame's header says. A peer that is throttled gets large buffers, and after
    /// that a window that doubles.
    ///
    /// It also grows when the peer's does. On a slow link, a grant waits behind a window's worth of
    /// this end's frames, and the peer needs a credit to answer each of those.
    #[inline(always)]
    pub(crate) fn frame_received(&mut self, grant: Grant) -> Result<(), Violation> {
        let (held, window) = (self.held.saturating_add(grant.count), grant.window);
        if self.granted == 0 || self.posted == 0 {
            return Err(Violation::NoCredit);
        } else if held > MAX_CREDITS {
            return Err(Violation::ExcessGrant(grant.count));
        } else if window < MIN_WINDOW {
            return Err(Violation::WindowTooSmall(window));
        } else if grant.is_small && !self.may_be_small {
            return Err(Violation::UnknownFrameFlags(SMALL_GRANT));
        }
        self.granted -= 1;
        self.posted -= 1;
        if replace(&mut self.peer_is_small, grant.is_small) != grant.is_small {
            // This grant too may be of large buffers that were posted before the change.
            self.held_unwanted = if grant.is_small { held } else { 0 };
        }
        if grant.is_small {
            self.held_small = held;
        }
        self.held = held;
        if window > replace(&mut self.peer_window, window) {
            self.window = self.window.max(window.min(self.max_window));
        }
        // The frames that fill what is left of the small buffers say nothing of the window.
        let was_left = self.left_small > 0;
        self.left_small -= u16::from(was_left);
        self.prompted |= grant.throttled;
        if grant.throttled && self.is_small {
            (self.is_small, self.left_small) = (false, self.posted);
            self.window = self.window.max(LARGE_WINDOW).min(self.max_window);
        } else if grant.throttled && !was_left {
            self.window = self.max_window.min(self.window * 2);
        }
        Ok(())
    }

    /// The window of an idle link, if it can be that large.
    fn idle_window(&self) -> u16 {
        match self.may_be_small {
            true => SMALL_WINDOW,
            false => LARGE_WINDOW,
        }
    }

    /// Whether the window or the buffers are larger than those of an idle link.
    pub(crate) fn is_grown(&self) -> bool {
        self.window > self.idle_window() || self.is_small != self.may_be_small
    }

    /// Takes them back to those of an idle link.
    pub(crate) fn shrink(&mut self) {
        self.window = self.window.min(self.idle_window());
        (self.is_small, self.left_small) = (self.may_be_small, 0);
    }
}
