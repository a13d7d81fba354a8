// SPDX-License-Identifier: GPL-2.0

//! A reliable connection as strict hardware has it, without what rxe and siw forgive.

use super::outcomes::{Outcomes, Request};
use crate::proto::region::AccessKind;
use std::{
    collections::VecDeque,
    fmt,
    hash::{Hash, Hasher},
    mem,
    sync::Arc,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fabric {
    /// A SEND that finds no receive is retried. A request completes once the peer's adapter has it.
    Roce,
    /// A SEND or a write completes when TCP takes it. A SEND needs a receive, and the initiator
    /// sends first.
    Iwarp,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Bytes(pub(crate) Arc<Vec<u8>>);

/// A frame's headers and first bytes say where it starts, and its length where it ends.
impl Hash for Bytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.len(), &self.0[..self.0.len().min(144)]).hash(state);
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    Send {
        bytes: Bytes,
        solicited: bool,
        fence: bool,
    },
    Operate(Request),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Posted {
    work: Work,
    signaled: bool,
}

/// A request that has left, and has not completed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Outstanding {
    signaled: bool,
    /// What the peer's adapter has to respond to. Without it, only earlier requests hold it up.
    request: Option<Request>,
    /// The response, which is on its way.
    response: Option<u32>,
}

impl Outstanding {
    fn fetches(&self) -> bool {
        self.request.is_some_and(|r| r.kind != AccessKind::Write)
    }
}

/// The sizes of one end, and what wakes its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) send_slots: u32,
    pub(crate) receive_slots: u32,
    /// With so many receives posted, only a solicited frame wakes the host.
    pub(crate) solicited_within: Option<usize>,
}

/// One host's queues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct End {
    shape: Shape,
    /// Set for the accepting side of iWARP until it has received.
    must_listen: bool,
    /// Posted, and not yet carried out.
    send_queue: VecDeque<Posted>,
    /// Carried out, and not yet at the peer.
    wire: VecDeque<Work>,
    outstanding: VecDeque<Outstanding>,
    /// Slots that no polled completion has freed.
    occupied: u32,
    /// Requests that have finished since the last completion.
    unreported: u32,
    /// For each completion, the slots that polling it frees.
    send_completions: VecDeque<u32>,
    /// A request is blamed for a refusal of access: the one this far behind the last completion.
    pub(crate) blamed: Option<u32>,
    /// The sizes of the posted receives, in the order in which they are used.
    receives: VecDeque<u16>,
    receive_completions: VecDeque<Bytes>,
    is_woken: bool,
    /// How many more posts succeed, if one is to fail.
    posts_left: Option<u32>,
    has_refused: bool,
    has_failed: bool,
}

impl End {
    pub(crate) fn new(shape: Shape, must_listen: bool) -> Self {
        Self {
            shape,
            must_listen,
            ..Self::default()
        }
    }

    pub(crate) fn occupied(&self) -> u32 {
        self.occupied
    }

    pub(crate) fn receives(&self) -> u32 {
        self.receives.len() as u32
    }

    pub(crate) fn receive_memory(&self) -> usize {
        self.receives.iter().map(|&size| usize::from(size)).sum()
    }

    /// Whether the host has been given a reason to drop the connection.
    pub(crate) fn is_doomed(&self) -> bool {
        self.has_failed || self.has_refused
    }

    pub(crate) fn sends_under_way(&self) -> u32 {
        let queued = self.send_queue.iter().map(|request| &request.work);
        let all = queued.chain(&self.wire);
        all.filter(|work| matches!(work, Work::Send { .. })).count() as u32
    }

    pub(crate) fn has_completion_coming(&self) -> bool {
        self.has_completion()
            || self.outstanding.iter().any(|request| request.signaled)
            || self.send_queue.iter().any(|request| request.signaled)
    }

    pub(crate) fn refuse_after(&mut self, posts: u32) {
        self.posts_left = Some(posts);
    }

    /// A refusal cuts the chain there. The requests before it still go out.
    pub(crate) fn post(&mut self, work: Work, signaled: bool) {
        assert!(!self.must_listen, "the accepting side of iWARP sends first");
        assert!(
            self.occupied < self.shape.send_slots,
            "a send slot is used twice"
        );
        self.occupied += 1;
        self.has_refused |= self.posts_left == Some(0);
        self.posts_left = self.posts_left.map(|left| left.saturating_sub(1));
        if !self.is_doomed() {
            self.send_queue.push_back(Posted { work, signaled });
        }
    }

    pub(crate) fn post_receive(&mut self, size: usize) {
        let unpolled = self.receive_completions.len() as u32;
        assert!(
            self.receives() + unpolled < self.shape.receive_slots,
            "the receive queue or its completion queue can overflow"
        );
        self.receives.push_back(size.try_into().unwrap());
    }

    pub(crate) fn has_completion(&self) -> bool {
        !self.send_completions.is_empty()
    }

    pub(crate) fn poll_send(&mut self) -> u32 {
        let freed = self.send_completions.pop_front().unwrap();
        self.occupied -= freed;
        freed
    }

    pub(crate) fn has_frame(&self) -> bool {
        !self.receive_completions.is_empty()
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.is_woken
    }

    pub(crate) fn poll_receive(&mut self) -> Bytes {
        let bytes = self.receive_completions.pop_front().unwrap();
        self.is_woken &= self.has_frame();
        self.must_listen = false;
        bytes
    }

    /// Enters the error state. What is flushed frees no slot.
    pub(crate) fn fail(&mut self) {
        self.has_failed = true;
        self.wire.clear();
        self.outstanding.clear();
        self.send_queue.clear();
    }

    /// Completes the oldest request as a success if it is a read, though its result has not come.
    /// rxe does that as it fails for responses that are out of order.
    pub(crate) fn fake_read(&mut self) {
        let oldest = self.outstanding.front().and_then(|oldest| oldest.request);
        if oldest.is_some_and(|request| request.kind == AccessKind::Read) {
            let read = self.outstanding.pop_front().unwrap();
            self.complete(read.signaled);
        }
    }

    /// An overflow of the completion queues, which loses what they held.
    pub(crate) fn lose_completions(&mut self) {
        self.send_completions.clear();
        self.blamed = None;
        self.receive_completions.clear();
        self.is_woken = false;
    }

    fn complete(&mut self, signaled: bool) {
        self.unreported += 1;
        if signaled {
            let freed = mem::take(&mut self.unreported);
            self.send_completions.push_back(freed);
        }
    }

    /// Whether [`Self::transmit`] can go ahead. Only a classic link may wait for a receive.
    pub(crate) fn can_transmit(&self, to: &Self, retries: bool) -> bool {
        let next = self.send_queue.front();
        next.is_some_and(|request| match request.work {
            Work::Send { fence, .. } => {
                let is_held = fence && self.outstanding.iter().any(Outstanding::fetches);
                !is_held && (!retries || to.receives() > 0)
            }
            Work::Operate(_) => true,
        })
    }

    pub(crate) fn transmit(&mut self, fabric: Fabric) {
        let Posted { work, signaled } = self.send_queue.pop_front().unwrap();
        let request = match work {
            Work::Operate(request) => Some(request),
            Work::Send { .. } => None,
        };
        self.outstanding.push_back(Outstanding {
            signaled,
            request: request.filter(|r| fabric == Fabric::Roce || r.kind != AccessKind::Write),
            response: None,
        });
        self.complete_finished();
        self.wire.push_back(work);
    }

    fn complete_finished(&mut self) {
        let is_finished = |oldest: &Outstanding| oldest.request.is_none();
        while self.outstanding.front().is_some_and(is_finished) {
            let oldest = self.outstanding.pop_front().unwrap();
            self.complete(oldest.signaled);
        }
    }

    pub(crate) fn has_response(&self) -> bool {
        let oldest = self.outstanding.front();
        oldest.is_some_and(|oldest| oldest.response.is_some())
    }

    pub(crate) fn take_response(&mut self, outcomes: &mut Outcomes) {
        let oldest = self.outstanding.front_mut().unwrap();
        outcomes.fetched(oldest.request.take().unwrap(), oldest.response.unwrap());
        self.complete_finished();
    }

    pub(crate) fn can_land(&self) -> bool {
        !self.wire.is_empty()
    }

    /// Returns whether the peer's adapter takes the request. If not, the oldest that is outstanding
    /// gets the blame, which need not be the culprit.
    pub(crate) fn land(&mut self, to: &mut Self, outcomes: &mut Outcomes) -> bool {
        match self.wire.pop_front().unwrap() {
            Work::Operate(request) => {
                let Some(value) = outcomes.carry_out(request) else {
                    self.blamed = self.outstanding.front().map(|_| self.unreported);
                    return false;
                };
                let mut all = self.outstanding.iter_mut();
                if let Some(own) = all.find(|own| own.request == Some(request)) {
                    own.response = Some(value);
                }
            }
            Work::Send {
                bytes, solicited, ..
            } => {
                let posted = to.receives.len() + to.receive_completions.len();
                let size = to.receives.pop_front().expect("a SEND finds no receive");
                assert!(bytes.0.len() <= size.into(), "a SEND overruns its receive");
                to.receive_completions.push_back(bytes);
                to.is_woken |= solicited || to.shape.solicited_within.is_none_or(|n| posted < n);
            }
        }
        true
    }
}
