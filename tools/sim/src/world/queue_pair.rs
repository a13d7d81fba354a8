// SPDX-License-Identifier: GPL-2.0

//! A reliable connection as strict hardware has it, without what rxe and siw forgive.

use super::ledger::{Id, Ledger};
use std::{
    collections::VecDeque,
    fmt,
    hash::{Hash, Hasher},
    mem,
    sync::Arc,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fabric {
    /// A SEND that finds no receive is retried, and completes once the peer's adapter has it.
    Roce,
    /// A SEND completes when TCP takes it, and needs a receive. The initiator sends first.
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
    /// A write takes effect in order. A read is certain to be over only at a later fence.
    Transfer { id: Id, needs_fence: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Request {
    work: Work,
    signaled: bool,
}

/// The sizes of one end, and what wakes its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) send_slots: u32,
    pub(crate) receive_slots: u32,
    pub(crate) receive_size: usize,
    pub(crate) solicited_only: bool,
}

/// One host's queues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct End {
    shape: Shape,
    /// Set for the accepting side of iWARP until it has received.
    must_listen: bool,
    /// Posted, and not yet carried out.
    send_queue: VecDeque<Request>,
    /// Carried out, and not yet at the peer.
    wire: VecDeque<Work>,
    /// Slots that no polled completion has freed.
    occupied: u32,
    /// Requests carried out since the last completion.
    unreported: u32,
    /// For each completion, the slots that polling it frees.
    send_completions: VecDeque<u32>,
    unfenced_reads: Vec<Id>,
    /// The slots to be freed before the completion of the last such read has been polled.
    read_slots: u32,
    receives: u32,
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
        self.receives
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
        self.has_completion() || self.send_queue.iter().any(|request| request.signaled)
    }

    pub(crate) fn refuse_after(&mut self, posts: u32) {
        self.posts_left = Some(posts);
    }

    /// A refusal cuts the chain there. The requests before it still go out.
    pub(crate) fn post(&mut self, mut work: Work, signaled: bool) {
        assert!(!self.must_listen, "the accepting side of iWARP sends first");
        assert!(
            self.occupied < self.shape.send_slots,
            "a send slot is used twice"
        );
        self.occupied += 1;
        match &mut work {
            Work::Transfer {
                needs_fence: true, ..
            } => self.read_slots = self.occupied,
            Work::Transfer { .. } => {}
            // Waiting for a read's completion is as good as a fence.
            Work::Send { fence, .. } => *fence |= self.read_slots == 0,
        }
        self.has_refused |= self.posts_left == Some(0);
        self.posts_left = self.posts_left.map(|left| left.saturating_sub(1));
        if !self.is_doomed() {
            self.send_queue.push_back(Request { work, signaled });
        }
    }

    pub(crate) fn post_receive(&mut self) {
        let unpolled = self.receive_completions.len() as u32;
        assert!(
            self.receives + unpolled < self.shape.receive_slots,
            "the receive queue or its completion queue can overflow"
        );
        self.receives += 1;
    }

    pub(crate) fn has_completion(&self) -> bool {
        !self.send_completions.is_empty()
    }

    pub(crate) fn poll_send(&mut self) -> u32 {
        let freed = self.send_completions.pop_front().unwrap();
        self.occupied -= freed;
        self.read_slots = self.read_slots.saturating_sub(freed);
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

    /// Enters the error state. Adapters differ in whether they flush unsignaled requests.
    pub(crate) fn fail(&mut self, flushes_unsignaled: bool) {
        self.has_failed = true;
        self.wire.clear();
        for request in mem::take(&mut self.send_queue) {
            self.complete(request.signaled || flushes_unsignaled);
        }
    }

    /// An overflow of the completion queues, which loses what they held.
    pub(crate) fn lose_completions(&mut self) {
        self.send_completions.clear();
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
        self.send_queue.front().is_some_and(|request| {
            !retries || to.receives > 0 || matches!(request.work, Work::Transfer { .. })
        })
    }

    pub(crate) fn transmit(&mut self) {
        let request = self.send_queue.pop_front().unwrap();
        self.complete(request.signaled);
        self.wire.push_back(request.work);
    }

    pub(crate) fn can_land(&self) -> bool {
        !self.wire.is_empty()
    }

    pub(crate) fn land(&mut self, to: &mut Self, ledger: &mut Ledger) {
        match self.wire.pop_front().unwrap() {
            Work::Transfer { id, needs_fence } if needs_fence => self.unfenced_reads.push(id),
            Work::Transfer { id, .. } => ledger.transferred(id),
            Work::Send {
                bytes,
                solicited,
                fence,
            } => {
                if fence {
                    let reads = self.unfenced_reads.drain(..);
                    reads.for_each(|id| ledger.transferred(id));
                }
                assert!(to.receives > 0, "a SEND finds no receive");
                assert!(
                    bytes.0.len() <= to.shape.receive_size,
                    "a SEND overruns its receive"
                );
                to.receives -= 1;
                to.receive_completions.push_back(bytes);
                to.is_woken |= solicited || !to.shape.solicited_only;
            }
        }
    }
}
