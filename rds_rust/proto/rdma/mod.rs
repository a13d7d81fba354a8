// SPDX-License-Identifier: GPL-2.0

//! The protocol on one queue pair, from its first frame to its drop.
//!
//! The caller feeds in what arrives ([`Link::receive`] and [`Link::delivered`]), what completes
//! ([`Link::retire`]) and the passing of time ([`Link::tick`]). After each, it posts receives while
//! [`Link::receives_wanted`] and carries out [`Link::plan`] until that says to stop.

mod check;
mod classic;
pub(crate) mod credits;
mod frame;
mod native;
pub(crate) mod operation;
pub(crate) mod recovery;
pub(crate) mod ring;

pub(crate) use check::Verdict;
pub(crate) use frame::Frame;

use super::{
    congestion::{
        Groups,
        PortMap, //
    },
    control::Cookie,
    lifecycle::Origin,
    link::{
        Arrival,
        Reassembly,
        Tick,
        Wait, //
    },
    outbox::{
        Key,
        Outbox,
        Queue, //
    },
    session::Session,
    time::Duration,
    wire::{
        self,
        native::Check, //
    },
    Mode,
    Peer,
    Role,
    Violation,
    MAX_MESSAGE, //
};
use classic::Classic;
use core::ops::DerefMut;
use credits::Credits;
use native::Native;
use ring::SendRing;

/// Ticks between probes of a peer that has a congested port and is otherwise idle.
const CONGESTED_TICKS: u32 = 50;

/// The family of a device, as `rdma_transport_type` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TransportType {
    /// InfiniBand or RoCE.
    Ib,
    /// iWARP, which runs over TCP and has no receiver-not-ready retries.
    Iwarp,
}

/// The sizes and limits of a link. They are fixed when it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    /// The depth of the send queue.
    pub(crate) send_slots: u32,
    /// The depth of the receive queue.
    pub(crate) receive_slots: u32,
    /// At least one request in so many is signaled.
    pub(crate) signal_interval: u32,
    /// So is every native frame with at least so many bytes of messages.
    pub(crate) signaled_len: usize,
    /// The handshake has settled on small buffers for a link without load.
    pub(crate) small_buffers: bool,
    /// Classic mode asks for an acknowledgement after this many messages without one.
    pub(crate) max_unacked_messages: usize,
    /// It also asks after this many bytes.
    pub(crate) max_unacked_bytes: usize,
    /// A peer is given up that owes an answer and is silent for this long.
    pub(crate) peer_timeout: Duration,
    /// The device's fence is not to be used. It never is on iWARP, whatever this says.
    pub(crate) avoid_fence: bool,
    /// The link goes to another address of the peer than the one that programs name.
    pub(crate) is_alternate: bool,
    /// The number of the first send request. Any will do; tests start near the wrap.
    pub(crate) first_slot: u32,
}

/// What to do next on the send queue.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nothing here allocates")]
pub(crate) enum Step {
    /// Post this, then call [`Link::sent`].
    Send(Frame),
    /// Post one request of the current message's operation, then call [`Link::operation_sent`].
    /// Before the message's first, ask [`Link::admit`].
    Operate,
    /// Call [`Outbox::split`] for the message with this key, which is the current one.
    Split(Key),
    /// Post nothing more for now.
    Stop(Wait),
}

/// The state that both modes have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Common {
    transport: TransportType,
    ring: SendRing,
    /// The last sequence number received, and the last that a frame carried to the peer.
    ack: u64,
    ack_sent: u64,
    ack_is_due: bool,
    /// Groups of local ports whose state the peer has yet to hear.
    changed: Groups,
    /// The next message must wait for an RDMA read or an atomic before it.
    fence: bool,
    /// The device makes it wait. That is not so on iWARP: while siw holds a fenced frame it answers
    /// no read of the peer's, so two ends would wait for each other.
    device_fences: bool,
    /// Otherwise the message waits here, until the send ring has retired this far.
    read_end: Option<u32>,
    /// The requests of the present write since the last that was signaled.
    unsignaled_writes: u32,
    /// See [`Settings::signaled_len`].
    signaled_len: usize,
    /// A message has begun to arrive, and has not ended.
    is_in_message: bool,
    congested_ticks: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "nothing here allocates")]
enum Dialect {
    Classic(Classic),
    Native(Native),
}

/// The protocol state of one queue pair.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    common: Common,
    dialect: Dialect,
}

impl Link {
    /// Before the link sends, the caller reports the local ports that are congested through
    /// [`Self::ports_changed`].
    pub(crate) fn new(
        mode: Mode,
        role: Role,
        transport: TransportType,
        settings: &Settings,
    ) -> Self {
        let (slots, interval) = (settings.send_slots, settings.signal_interval);
        Self {
            common: Common {
                transport,
                ring: SendRing::new(slots, interval, settings.first_slot),
                ack: 0,
                ack_sent: 0,
                ack_is_due: false,
                changed: Groups::default(),
                fence: false,
                device_fences: transport != TransportType::Iwarp && !settings.avoid_fence,
                read_end: None,
                unsignaled_writes: 0,
                signaled_len: settings.signaled_len,
                is_in_message: false,
                congested_ticks: 0,
            },
            dialect: match mode {
                Mode::Classic => Dialect::Classic(Classic::new(role, settings)),
                Mode::Native => Dialect::Native(Native::new(role, settings)),
            },
        }
    }

    /// The wire mode.
    pub(crate) fn mode(&self) -> Mode {
        match self.dialect {
            Dialect::Classic(_) => Mode::Classic,
            Dialect::Native(_) => Mode::Native,
        }
    }

    /// The state of the send queue.
    pub(crate) fn ring(&self) -> &SendRing {
        &self.common.ring
    }

    /// The state of flow control. A classic link has none.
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

    /// What the other end has shown of itself, once the link is open.
    pub(crate) fn peer(&self) -> Peer {
        Peer {
            mode: self.mode(),
            origin: match self.peer_has(wire::native::PRIVILEGED_PORTS) {
                true => Origin::Privileged,
                false => Origin::Unproven,
            },
            has_paths: self.peer_has(wire::native::PATHS),
        }
    }

    /// Whether the peer has greeted with this feature.
    fn peer_has(&self, feature: u32) -> bool {
        matches!(&self.dialect, Dialect::Native(native) if native.peer_features & feature != 0)
    }

    /// Whether the peer keeps to what [`Self::grant`] allows it.
    #[inline]
    pub(crate) fn peer_keeps_allowance(&self) -> bool {
        self.peer_has(wire::native::KEEPS_ALLOWANCE)
    }

    /// Sets what the peer may have unacknowledged, as [`super::allowance::grant`] gives it.
    #[inline]
    pub(crate) fn grant(&mut self, allowance: u16) {
        if let Dialect::Native(native) = &mut self.dialect {
            native.grant(allowance);
        }
    }

    /// The size of the receive buffers that are wanted now.
    pub(crate) fn receive_size(&self) -> usize {
        match self.credit_state() {
            None => wire::classic::FRAME_SIZE,
            Some(credits) if credits.is_small() => wire::native::SMALL_FRAME_SIZE,
            Some(_) => wire::native::FRAME_SIZE,
        }
    }

    /// The receives that the caller should post now.
    pub(crate) fn receives_wanted(&self) -> u32 {
        match &self.dialect {
            Dialect::Classic(classic) => classic.receives_wanted,
            Dialect::Native(native) => native.credits.receives_wanted().into(),
        }
    }

    /// On a classic link, only a solicited frame has to be looked at without delay, and the peer sends
    /// one at least once in so many. A host with fewer receives posted has to look at every frame.
    pub(crate) fn solicited_within(&self) -> Option<usize> {
        (self.mode() == Mode::Classic).then_some(MAX_MESSAGE / wire::classic::FRAGMENT_SIZE)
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

    /// The peer is to be told the state of these groups of local ports.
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

    /// The link has been dropped. If the peer may now believe a port congested, the session has a
    /// demand for another link, on which to tell it when that clears.
    pub(crate) fn ended<Q, S: DerefMut<Target = [u8]>>(
        &self,
        session: &mut Session<Q>,
        local_map: &PortMap<S>,
    ) {
        if self.is_open() {
            session.owes_map = !local_map.is_empty() || !self.common.changed.is_empty();
        }
    }

    /// Whether a message that has just been queued joins others that wait to share a frame. It then
    /// changes nothing that [`Self::plan`] decides. `last_wait` is why the sender last stopped.
    #[inline(always)]
    pub(crate) fn is_packing<Q: Queue>(&self, last_wait: Wait, outbox: &Outbox<Q>) -> bool {
        last_wait == Wait::Packing
            && matches!(&self.dialect, Dialect::Native(native) if native.is_packing(outbox))
    }

    /// Decides the next request. Nothing changes until it is reported as sent, so a step that
    /// fails for want of memory can be planned again.
    #[inline(always)]
    pub(crate) fn plan<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        session: &Session<Q>,
        map: Option<&PortMap<S>>,
    ) -> Step {
        let outbox = &session.outbox;
        if let Some(key) = outbox.current_to_split(self.mode() == Mode::Classic) {
            return Step::Split(key);
        }
        let mut step = match &self.dialect {
            Dialect::Classic(classic) => classic.plan(&self.common, outbox),
            Dialect::Native(native) => native.plan(&self.common, session, map),
        };
        if self.common.ring.is_full() && !matches!(step, Step::Stop(_)) {
            step = Step::Stop(Wait::Slot);
        }
        step
    }

    /// Records that `frame`, which is the last that was planned, has been posted.
    #[inline(always)]
    pub(crate) fn sent<Q: Queue>(&mut self, frame: &Frame, outbox: &mut Outbox<Q>) {
        let common = &mut self.common;
        common.ring.post(frame.signal);
        common.ack_sent = common.ack;
        common.ack_is_due = false;
        common.fence &= frame.end().is_none();
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.sent(common, frame, outbox),
            Dialect::Native(native) => native.sent(common, frame, outbox),
        }
        if let Some(end) = frame.end() {
            outbox.advance(end.messages, end.offset);
        }
    }

    /// A signaled completion has freed the oldest `count` slots.
    pub(crate) fn retire(&mut self, count: u32) {
        self.common.ring.retire(count);
        let Common { ring, read_end, .. } = &mut self.common;
        *read_end = read_end.filter(|&end| !ring.has_retired(end));
        match &mut self.dialect {
            _ if count == 0 => {}
            Dialect::Classic(classic) => classic.retired(ring),
            Dialect::Native(native) => native.retired(&self.common),
        }
    }

    /// Whether [`Self::receive`] may mark a port of the peer as congested for this `frame`.
    #[inline(always)]
    pub(crate) fn may_congest(&self, frame: &[u8]) -> bool {
        self.mode() == Mode::Classic || wire::native::has_updates(frame)
    }

    /// Takes in a frame's acknowledgement, credits and congestion, and has `reassembly` begin on its
    /// messages. Anything but another frame may come between this and [`Self::delivered`].
    #[inline(always)]
    pub(crate) fn receive<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        frame: &[u8],
        session: &mut Session<Q>,
        peer_map: &mut PortMap<S>,
        reassembly: &mut Reassembly,
    ) -> Result<Arrival, Violation> {
        let arrival = match &mut self.dialect {
            Dialect::Classic(classic) => classic.receive(&self.common, frame, session, peer_map),
            Dialect::Native(native) => native.receive(frame, session, peer_map),
        }?;
        reassembly.begin(&arrival, session.receive_sequence);
        Ok(arrival)
    }

    /// Follows [`Self::receive`]. If the frame has a cookie check, `judge` gives the answer. After
    /// [`Verdict::Pending`] this has to be called again.
    #[inline]
    pub(crate) fn answer_check(&mut self, judge: impl FnOnce(&Check) -> Verdict) {
        if let Dialect::Native(native) = &mut self.dialect {
            native.checks.answer(judge);
        }
    }

    /// Whether the next frame refuses the peer's check.
    #[inline]
    pub(crate) fn refuses_check(&self) -> bool {
        matches!(&self.dialect, Dialect::Native(native) if native.checks.answer_flag() == wire::native::REFUSED)
    }

    /// Takes a slot of the send ring, which is not full, for the signaled registration that such a
    /// verdict waits for.
    pub(crate) fn registration_sent(&mut self) {
        self.common.ring.post(ring::Signal::Routine);
    }

    /// What an operation's requests name the region of `cookie` by. It is known once
    /// [`Self::admit`] has said to start.
    pub(crate) fn remote(&self, cookie: Cookie) -> Option<Cookie> {
        match &self.dialect {
            Dialect::Classic(_) => Some(cookie),
            Dialect::Native(native) => native.remote(cookie),
        }
    }

    /// Records what `reassembly` has delivered as received, so that it is acknowledged. A link that
    /// has failed meanwhile has to be told too, or the next would deliver it again.
    #[inline(always)]
    pub(crate) fn delivered<Q>(&mut self, reassembly: &mut Reassembly, session: &mut Session<Q>) {
        let (common, receipt) = (&mut self.common, reassembly.receipt());
        session.receive_sequence = receipt.sequence;
        common.ack = receipt.ack;
        common.ack_is_due |= receipt.wants_ack;
        common.is_in_message = receipt.is_in_message;
    }

    /// Called every [`super::link::TICK`] until it says to rest. It sends late acknowledgements,
    /// shrinks an idle window, repeats what a greeting needs, and watches for a dead peer.
    pub(crate) fn tick<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        outbox: &Outbox<Q>,
        peer_map: Option<&PortMap<S>>,
    ) -> Tick {
        let common = &mut self.common;
        common.ack_is_due |= common.ack != common.ack_sent;
        let tick = match &mut self.dialect {
            Dialect::Classic(classic) => classic.tick(outbox),
            Dialect::Native(native) => native.tick(common, outbox),
        };
        let ticks = &mut common.congested_ticks;
        if tick != Tick::Rest || peer_map.is_none_or(PortMap::is_empty) {
            *ticks = 0;
            return tick;
        }
        // While a port of the peer is congested, senders wait with nothing in flight. They would
        // wait for ever if the peer had crashed, so it is sent a frame now and then.
        *ticks = (*ticks + 1) % CONGESTED_TICKS;
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.probe_is_due |= *ticks == 0,
            Dialect::Native(native) => native.must_speak |= *ticks == 0,
        }
        Tick::Again
    }
}
