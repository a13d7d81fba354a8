// SPDX-License-Identifier: GPL-2.0

//! The protocol on one queue pair, from its first frame to its drop.
//!
//! The caller feeds in what arrives ([`Link::receive`]), what completes ([`Link::retire`]) and the
//! passing of time ([`Link::tick`]). After each, it posts receives while
//! [`Link::receives_wanted`] and carries out [`Link::plan`] until that says to stop.

mod classic;
mod frame;
mod native;
mod reassembly;

pub(crate) use frame::{
    Frame,
    Part, //
};
pub(crate) use reassembly::{
    Arrival,
    Piece, //
};

use super::{
    congestion::{
        Groups,
        PortMap, //
    },
    credits::Credits,
    inbox::Inbox,
    outbox::{
        Outbox,
        Queue, //
    },
    ring::{
        SendRing,
        Signal, //
    },
    wire,
    Mode,
    Violation, //
};
use classic::Classic;
use core::ops::DerefMut;
use native::Native;
use reassembly::Reassembly;

/// Milliseconds between calls of [`Link::tick`].
pub(crate) const TICK: u64 = 100;
/// Ticks between probes of a peer that has a congested port and is otherwise idle.
const CONGESTED_TICKS: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    pub(crate) send_slots: u32,
    pub(crate) receive_slots: u32,
    pub(crate) signal_interval: u32,
    /// Classic mode asks for an acknowledgement after this many messages, or bytes, without.
    pub(crate) max_unacked_messages: usize,
    pub(crate) max_unacked_bytes: usize,
    /// A peer is given up that owes an answer and is silent for this many ticks.
    pub(crate) patience: u32,
    /// The number of the first send request. Any will do; tests start near the wrap.
    pub(crate) first_slot: u32,
}

/// What a connection keeps from one link to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Session<Q> {
    /// Not 0, and different for each session that a path ever has.
    pub(crate) incarnation: u64,
    pub(crate) outbox: Outbox<Q>,
    pub(crate) inbox: Inbox,
}

/// What to do next on the send queue.
#[derive(Debug)]
pub(crate) enum Step {
    /// Post this, then call [`Link::sent`].
    Send(Frame),
    /// Post one request of the current message's operation, then call [`Link::operation_sent`]. It
    /// is signaled if it fetches, if it is the operation's last, or if [`SendRing::next_signal`]
    /// says so.
    Operate,
    Stop(Wait),
}

/// Why the sender stops. Each but `Nothing` names an event that is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wait {
    Nothing,
    Handshake,
    Slot,
    Credit,
    /// An RDMA read has to complete first.
    Read,
    /// The link is busy, and what waits will share a frame when the peer acknowledges.
    Packing,
}

/// What [`Link::tick`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tick {
    /// No more ticks until something is sent or received.
    Rest,
    Again,
    PeerIsDead,
}

/// The state that both modes have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Common {
    ring: SendRing,
    /// The last sequence number received, and the last that a frame carried to the peer.
    ack: u64,
    ack_sent: u64,
    ack_is_due: bool,
    /// Groups of local ports whose state the peer has yet to hear.
    changed: Groups,
    /// The next message must wait for an RDMA read or an atomic before it.
    fence: bool,
    /// The device's fence is not to be used. The message waits here instead, until the send ring
    /// has retired up to `read_end`.
    fences_itself: bool,
    read_end: Option<u32>,
    reassembly: Reassembly,
    congested_ticks: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Dialect {
    Classic(Classic),
    Native(Native),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    common: Common,
    dialect: Dialect,
}

impl Link {
    /// Before the link sends, the caller reports the local ports that are congested through
    /// [`Self::ports_changed`].
    pub(crate) fn new(mode: Mode, connecting: bool, settings: &Settings) -> Self {
        let (slots, interval) = (settings.send_slots, settings.signal_interval);
        Self {
            common: Common {
                ring: SendRing::new(slots, interval, settings.first_slot),
                ack: 0,
                ack_sent: 0,
                ack_is_due: false,
                changed: Groups::default(),
                fence: false,
                fences_itself: false,
                read_end: None,
                reassembly: Reassembly::default(),
                congested_ticks: 0,
            },
            dialect: match mode {
                Mode::Classic => Dialect::Classic(Classic::new(connecting, settings)),
                Mode::Native => Dialect::Native(Native::new(connecting, settings)),
            },
        }
    }

    /// Has a native link hold a fenced frame back until the reads before it have completed. While
    /// siw holds one, it answers no read of the peer's, so two ends would wait for each other.
    pub(crate) fn fence_without_device(&mut self) {
        self.common.fences_itself = true;
    }

    pub(crate) fn mode(&self) -> Mode {
        match self.dialect {
            Dialect::Classic(_) => Mode::Classic,
            Dialect::Native(_) => Mode::Native,
        }
    }

    pub(crate) fn ring(&self) -> &SendRing {
        &self.common.ring
    }

    pub(crate) fn credit_state(&self) -> Option<&Credits> {
        match &self.dialect {
            Dialect::Classic(_) => None,
            Dialect::Native(native) => Some(&native.credits),
        }
    }

    /// The credits that this end holds, where there are any.
    pub(crate) fn credits(&self) -> Option<u16> {
        self.credit_state().map(Credits::held)
    }

    /// The connection manager has seen the handshake through.
    pub(crate) fn established(&mut self) {
        if let Dialect::Classic(classic) = &mut self.dialect {
            classic.open = true;
        }
    }

    /// Whether messages can flow.
    pub(crate) fn is_open(&self) -> bool {
        match &self.dialect {
            Dialect::Classic(classic) => classic.open,
            Dialect::Native(native) => native.is_open(),
        }
    }

    pub(crate) fn receive_size(&self) -> usize {
        match self.mode() {
            Mode::Classic => wire::classic::FRAME_SIZE,
            Mode::Native => wire::native::FRAME_SIZE,
        }
    }

    pub(crate) fn receives_wanted(&self) -> u32 {
        match &self.dialect {
            Dialect::Classic(classic) => classic.receives_wanted,
            Dialect::Native(native) => native.credits.receives_wanted().into(),
        }
    }

    /// The receives that are posted or wanted.
    pub(crate) fn receives_kept(&self) -> u32 {
        match &self.dialect {
            Dialect::Classic(classic) => classic.receive_slots,
            Dialect::Native(native) => native.credits.receives_kept().into(),
        }
    }

    /// Takes the window back to its idle size, for want of memory.
    pub(crate) fn shrink_window(&mut self) {
        if let Dialect::Native(native) = &mut self.dialect {
            native.credits.shrink();
        }
    }

    /// One of the receives that were wanted is posted, ahead of any frame planned from now on.
    pub(crate) fn receive_posted(&mut self) {
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.receives_wanted -= 1,
            Dialect::Native(native) => native.credits.receive_posted(),
        }
    }

    pub(crate) fn ports_changed(&mut self, groups: &Groups) {
        groups
            .iter()
            .for_each(|group| self.common.changed.insert(group));
    }

    /// Whether [`Self::plan`] and [`Frame::parts`] will look at the local congestion map.
    pub(crate) fn needs_map(&self) -> bool {
        !self.common.changed.is_empty()
            || matches!(&self.dialect, Dialect::Classic(classic) if classic.owes_map())
    }

    /// Whether the peer may believe a port congested that no longer is.
    pub(crate) fn owes_updates(&self) -> bool {
        !self.common.changed.is_empty()
    }

    /// Whether a message that has just been queued joins others that wait to share a frame. It then
    /// changes nothing that [`Self::plan`] decides.
    #[inline]
    pub(crate) fn is_packing<Q: Queue>(&self, outbox: &Outbox<Q>) -> bool {
        matches!(&self.dialect, Dialect::Native(native) if native.is_packing(outbox))
    }

    /// Decides the next request. Nothing changes until it is reported as sent, so a step that
    /// fails for want of memory can be planned again.
    pub(crate) fn plan<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        session: &Session<Q>,
        map: Option<&PortMap<S>>,
    ) -> Step {
        let step = match &self.dialect {
            Dialect::Classic(classic) => classic.plan(&self.common, &session.outbox),
            Dialect::Native(native) => native.plan(&self.common, session, map),
        };
        match step {
            Step::Send(_) | Step::Operate if self.common.ring.is_full() => Step::Stop(Wait::Slot),
            step => step,
        }
    }

    pub(crate) fn sent<Q: Queue>(&mut self, frame: &Frame, outbox: &mut Outbox<Q>) {
        let common = &mut self.common;
        common.ring.post(frame.signal);
        common.ack_sent = common.ack;
        common.ack_is_due = false;
        common.fence &= !frame.fence;
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.sent(common, frame, outbox),
            Dialect::Native(native) => native.sent(common, frame),
        }
        if let Some(end) = frame.end() {
            outbox.advance(end.messages, end.offset);
        }
    }

    /// Records a request of the current message's operation. `fetches` says that its result comes
    /// back from the peer, so that the message, which may release the region, must wait for it.
    pub(crate) fn operation_sent<Q: Queue>(
        &mut self,
        signal: Signal,
        finished: bool,
        fetches: bool,
        outbox: &mut Outbox<Q>,
    ) {
        self.common.ring.post(signal);
        if let Dialect::Native(native) = &mut self.dialect {
            native.operation_sent(outbox);
        }
        self.common.fence |= fetches && outbox.current().is_some_and(|message| !message.silent);
        if self.common.fence && self.common.fences_itself {
            self.common.read_end = Some(self.common.ring.head());
        }
        outbox.advance_operation(finished);
    }

    /// A signaled completion has freed the oldest `count` slots.
    pub(crate) fn retire(&mut self, count: u32) {
        self.common.ring.retire(count);
        let Common { ring, read_end, .. } = &mut self.common;
        *read_end = read_end.filter(|&end| !ring.has_retired(end));
        if let (Dialect::Classic(classic), 1..) = (&mut self.dialect, count) {
            classic.retired(ring);
        }
    }

    /// Takes in a frame's acknowledgement, credits and congestion. Its messages follow from
    /// [`Self::next_piece`].
    pub(crate) fn receive<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        frame: &[u8],
        session: &mut Session<Q>,
        peer_map: &mut PortMap<S>,
    ) -> Result<Arrival, Violation> {
        let common = &mut self.common;
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.receive(common, frame, session, peer_map),
            Dialect::Native(native) => native.receive(common, frame, session, peer_map),
        }
    }

    /// The next stretch of a message in `frame`. After the last piece of a message the caller
    /// delivers it and calls [`Self::delivered`], or else drops the link.
    pub(crate) fn next_piece(
        &mut self,
        frame: &[u8],
        arrival: &mut Arrival,
        inbox: &Inbox,
    ) -> Result<Option<Piece>, Violation> {
        self.common.reassembly.next_piece(frame, arrival, inbox)
    }

    pub(crate) fn delivered(&mut self, piece: &Piece, inbox: &mut Inbox) {
        let sequence = piece.envelope.sequence;
        if !piece.duplicate {
            inbox.accept(sequence);
        }
        // The C module believes the latest value that it sees, so this must never fall.
        self.common.ack = self.common.ack.max(sequence);
        self.common.ack_is_due |= piece.wants_ack;
    }

    /// Tidies up what no one is waiting for: late acknowledgements and an idle window. It also
    /// watches for a dead peer. The flow of messages never depends on it.
    pub(crate) fn tick<Q: Queue>(&mut self, outbox: &Outbox<Q>) -> Tick {
        let common = &mut self.common;
        common.ack_is_due |= common.ack != common.ack_sent;
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.tick(outbox),
            Dialect::Native(native) => native.tick(outbox),
        }
    }

    /// Amends a tick while a port of the peer is `congested`. Senders then wait with nothing in
    /// flight, and would wait for ever if the peer had crashed, so it is sent a frame now and then.
    pub(crate) fn watch_congestion(&mut self, tick: Tick, congested: bool) -> Tick {
        let ticks = &mut self.common.congested_ticks;
        if tick != Tick::Rest || !congested {
            *ticks = 0;
            return tick;
        }
        *ticks = (*ticks + 1) % CONGESTED_TICKS;
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.probe_is_due |= *ticks == 0,
            Dialect::Native(native) => native.must_speak |= *ticks == 0,
        }
        Tick::Again
    }
}
