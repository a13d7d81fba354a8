// SPDX-License-Identifier: GPL-2.0

//! One planned SEND, and the bytes that make it up.

use super::{
    super::{
        control::Cookie,
        link::{
            packing::End,
            Part, //
        },
        outbox::{
            Outbox,
            Queue, //
        },
        wire::{
            native,
            Encoded, //
        }, //
    },
    ring::Signal, //
};
use core::ops::Range;

/// Room for a native header with its updates, a cookie and a check, which is the longest head.
pub(super) const MAX_HEAD: usize = native::HEADER_LEN
    + native::MAX_UPDATES * native::UPDATE_LEN
    + native::COOKIE_LEN
    + native::CHECK_LEN;

/// What follows a frame's head.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Body {
    /// Nothing.
    Empty,
    /// Part of the local congestion map.
    Map(Range<usize>),
    /// Part of the current message's payload.
    Fragment(Range<usize>, End),
    /// Messages from the cursor on, each after its record header.
    Records(End),
}

/// One SEND, as [`super::Link::plan`] has decided it.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// The length of all parts together.
    pub(crate) len: usize,
    /// Whether it asks for a completion.
    pub(crate) signal: Signal,
    /// It is posted as a solicited event.
    pub(crate) solicited: bool,
    /// It is posted with the device's fence.
    pub(crate) fence: bool,
    /// How many of its messages share it with an earlier one.
    pub(crate) packed: usize,
    /// The bytes that it starts with.
    pub(super) head: Encoded<MAX_HEAD>,
    /// What follows them.
    pub(super) body: Body,
    /// The flags in the head.
    pub(super) flags: u8,
    /// The message whose acknowledgement will end the wait for packing that this frame begins.
    pub(super) pacer: Option<u64>,
    /// It is a check that asks to have this cookie translated.
    pub(super) translating: Option<Cookie>,
}

impl Frame {
    /// A frame that consists of its `head` alone.
    #[inline(always)]
    pub(super) fn new(head: Encoded<MAX_HEAD>, flags: u8, signal: Signal) -> Self {
        Self {
            len: head.bytes().len(),
            signal,
            solicited: true,
            fence: false,
            packed: 0,
            head,
            body: Body::Empty,
            flags,
            pacer: None,
            translating: None,
        }
    }

    /// Whether it carries neither a message nor a map.
    pub(crate) fn is_control(&self) -> bool {
        self.body == Body::Empty
    }

    /// Where it leaves the cursor, if it carries any of a message.
    pub(super) fn end(&self) -> Option<End> {
        match self.body {
            Body::Empty | Body::Map(_) => None,
            Body::Fragment(_, end) | Body::Records(end) => Some(end),
        }
    }

    /// Hands `emit` the frame's parts in order. `map` is the local congestion map's bytes.
    #[inline(always)]
    pub(crate) fn parts<'a, Q: Queue, E>(
        &'a self,
        outbox: &'a Outbox<Q>,
        map: &'a [u8],
        mut emit: impl FnMut(Part<'a, Q::Body>) -> Result<(), E>,
    ) -> Result<(), E> {
        emit(Part::Bytes(self.head.bytes()))?;
        match &self.body {
            Body::Empty => Ok(()),
            Body::Map(range) => emit(Part::Bytes(map.get(range.clone()).unwrap_or_default())),
            Body::Fragment(range, _) => match outbox.current() {
                Some(message) => emit(Part::Payload(&message.body, range.clone())),
                None => Ok(()),
            },
            Body::Records(end) => end.parts(outbox, emit),
        }
    }
}
