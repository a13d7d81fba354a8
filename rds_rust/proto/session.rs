// SPDX-License-Identifier: GPL-2.0

//! The state that a connection keeps from one link to the next.

use super::{
    allowance::Allowance,
    congestion::PortMap,
    lifecycle::Demand,
    notice::Notices,
    outbox::{
        Message,
        Outbox,
        Queue, //
    },
    sequence::ReceiveSequence,
    tcp::Lanes,
    wire::native::{
        Greeting,
        NOTICES, //
    },
    Header,
    Violation, //
};
use core::ops::DerefMut;

/// How far a session has received. The default is that of a new one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ReceiveState {
    sequence: ReceiveSequence,
    lanes: Lanes,
}

/// The two sequence spaces of a connection, and the messages that the peer has yet to acknowledge.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Session<Q> {
    /// Not 0, and different for each session that a connection key ever has.
    pub(crate) generation: u64,
    /// What this end sends.
    pub(crate) outbox: Outbox<Q>,
    /// How much of that the peer has room for.
    pub(crate) allowance: Allowance,
    /// How far it has received.
    pub(crate) receive_sequence: ReceiveSequence,
    /// What each end knows of why the last link ended.
    pub(crate) notices: Notices,
    /// How far it has on each lane of a C peer over TCP.
    pub(super) lanes: Lanes,
    /// The last link ended while the peer may have thought a local port congested.
    pub(super) owes_map: bool,
    /// How many of the next operations are checked with the peer though nothing else calls for it.
    pub(super) checks_due: u32,
}

impl<Q: Queue> Session<Q> {
    /// A session that has sent and received nothing. Its generation is made from `random`.
    pub(crate) fn new(random: u64, queue: Q) -> Self {
        Self {
            generation: random.max(1),
            outbox: Outbox::new(queue, 1),
            allowance: Allowance::default(),
            receive_sequence: ReceiveSequence::default(),
            notices: Notices::default(),
            lanes: Lanes::default(),
            owes_map: false,
            checks_due: 0,
        }
    }

    /// What it has received, as far as that outlasts its eviction.
    pub(crate) fn receive_state(&self) -> ReceiveState {
        ReceiveState {
            sequence: self.receive_sequence,
            lanes: self.lanes,
        }
    }

    /// Goes on from where an evicted session stopped receiving. It precedes the first link.
    pub(crate) fn resume(&mut self, state: ReceiveState) {
        (self.receive_sequence, self.lanes) = (state.sequence, state.lanes);
    }

    /// What it tells the peer at the start of a native link.
    pub(super) fn greeting(&self, frame_size: usize, features: u32) -> Greeting {
        Greeting {
            generation: self.generation,
            peer_generation: self.receive_sequence.peer_generation(),
            received: self.receive_sequence.received(),
            frame_size: frame_size as u32,
            notice: self.notices.own(),
            features,
        }
    }

    /// Takes in the peer's greeting, which says where to resume.
    pub(super) fn greeted(&mut self, greeting: &Greeting) -> Result<(), Violation> {
        let knows_session = greeting.peer_generation == self.generation;
        if knows_session {
            self.outbox.acknowledge(greeting.received)?;
            self.outbox.skip_acknowledged();
        }
        let listens = greeting.features & NOTICES != 0;
        self.notices
            .greeted(greeting.notice, knows_session, listens);
        self.receive_sequence.meet(greeting.generation);
        Ok(())
    }

    /// Whether anything waits for a link. Senders on either side that wait for a congested port
    /// count too, since only a link can tell them that it has cleared.
    pub(crate) fn demand(
        &self,
        peer_map: Option<&PortMap<impl DerefMut<Target = [u8]>>>,
    ) -> Demand {
        let peer_is_congested = peer_map.is_some_and(|map| !map.is_empty());
        let is_awaited = self.owes_map || self.lanes.peer_cannot_call();
        match !self.outbox.is_empty() || peer_is_congested || is_awaited {
            true => Demand::Pending,
            false => Demand::Idle,
        }
    }

    /// Queues the answer to `ping`, and returns whether it did. There is none for a congested port,
    /// or for a peer that leaves too many unacknowledged.
    pub(crate) fn answer_ping(
        &mut self,
        ping: &Header,
        peer_map: &PortMap<impl DerefMut<Target = [u8]>>,
        body: Q::Body,
    ) -> bool {
        let pong = ping.pong();
        !peer_map.contains(pong.dest_port)
            && self.outbox.has_room_for_pong()
            && self.outbox.push(Message::new(pong, body)).is_ok()
    }
}
