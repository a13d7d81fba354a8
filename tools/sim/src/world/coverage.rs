// SPDX-License-Identifier: GPL-2.0

//! Counts rare events, so that a test can show that it reached the state it is about.

use std::hash::{Hash, Hasher};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Frame,
    Unsignaled,
    ThrottleSignal,
    RingWrap,
    OutOfSlots,
    OutOfCredits,
    Packing,
    Packed,
    Coalesced,
    /// A link takes coalesced messages apart.
    Split,
    /// A link that has had small buffers posts a large one.
    LargeAfterSmall,
    /// A frame is posted between the arrival of another and the delivery of that.
    FrameAmidDelivery,
    Duplicate,
    Probe,
    DeadPeer,
    DropWithSlotsInUse,
    /// An adapter ends the link for a bad cookie.
    BadAccess,
    Check,
    CheckOutOfCredits,
    CheckRefused,
    /// A later link posts an operation again.
    Repeated,
    /// A later link sends only its message.
    Skipped,
    /// A later link fails it, though its cookie is not refused.
    GivenUp,
    /// A later link's greeting shows that it has succeeded.
    SettledByGreeting,
}

impl Event {
    pub(crate) const ALL: [Self; 24] = [
        Self::Frame,
        Self::Unsignaled,
        Self::ThrottleSignal,
        Self::RingWrap,
        Self::OutOfSlots,
        Self::OutOfCredits,
        Self::Packing,
        Self::Packed,
        Self::Coalesced,
        Self::Split,
        Self::LargeAfterSmall,
        Self::FrameAmidDelivery,
        Self::Duplicate,
        Self::Probe,
        Self::DeadPeer,
        Self::DropWithSlotsInUse,
        Self::BadAccess,
        Self::Check,
        Self::CheckOutOfCredits,
        Self::CheckRefused,
        Self::Repeated,
        Self::Skipped,
        Self::GivenUp,
        Self::SettledByGreeting,
    ];
}

/// It is history and not state: any two compare equal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage([u32; Event::ALL.len()]);

impl Coverage {
    pub(crate) fn note(&mut self, event: Event, happened: bool) {
        self.0[event as usize] += u32::from(happened);
    }

    pub(crate) fn count(&self, event: Event) -> u32 {
        self.0[event as usize]
    }
}

impl PartialEq for Coverage {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Coverage {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
