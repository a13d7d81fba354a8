// SPDX-License-Identifier: GPL-2.0

//! The protocol over TCP, from the end of the hello to the drop of the link.
//!
//! A link has one stream, or with a C peer up to [`LANES`]. It sends on one of them. Each has a
//! [`Parser`], whose caller delivers the messages and passes the rest to [`Link::receive`]. After
//! that, an acknowledgement of TCP's or a tick, the caller carries out [`Link::plan`] until that
//! says to stop.

mod classic;
mod lanes;
mod native;
mod parser;
pub(crate) mod waiting;

pub(crate) use lanes::Lanes;
pub(crate) use parser::{
    Control,
    Item,
    Parser, //
};

use super::{
    congestion::{
        Groups,
        PortMap, //
    },
    lifecycle::Origin,
    link::{
        packing::End,
        ticks,
        Part,
        Tick,
        Wait, //
    },
    outbox::{
        Key,
        Message,
        Outbox,
        Queue, //
    },
    session::Session,
    time::Duration,
    wire::{
        self,
        tcp::{
            Bytes,
            Probe,
            LANES,
            LENGTH_LEN, //
        },
        Encoded, //
    },
    Mode,
    Peer,
    Role,
    Violation, //
};
use classic::Classic;
use core::{
    mem,
    ops::DerefMut, //
};
use native::Native;

/// Room for the length and the header of a native frame with its updates, the longest head.
const MAX_HEAD: usize =
    LENGTH_LEN + wire::native::HEADER_LEN + wire::native::MAX_UPDATES * wire::native::UPDATE_LEN;

/// What is fixed when a link is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// A peer is given up that owes an answer or the rest of a frame, and is silent for this long.
    pub(crate) peer_timeout: Duration,
    /// What a C peer is told of this node. It is new for each load of the module, and is not 0.
    pub(crate) generation: u32,
}

impl Settings {
    /// A C peer says nothing on a lane that it has no message for, but it answers this.
    pub(crate) fn probe(&self) -> Bytes {
        let probe = Probe {
            lanes: LANES as u16,
            generation: self.generation,
            has_port_lanes: true,
        };
        probe.encode(0, false)
    }
}

/// What to send next.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nothing here allocates")]
pub(crate) enum Step {
    /// Queue this for TCP, then call [`Link::sent`].
    Send(Frame),
    /// Call [`Outbox::split`] for the message with this key, which is the current one.
    Split(Key),
    /// End the current message's RDMA operations, and call [`Outbox::skip_current`]. Its connection
    /// has fallen back to TCP, which cannot carry them.
    Fail,
    /// Nothing for now, for the reason that [`Link::wait`] gives.
    Stop,
}

/// What follows a frame's head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Body {
    /// Nothing.
    Empty,
    /// Nothing, and the head is a probe or else an answer.
    Probe { is_answer: bool },
    /// The local congestion map.
    Map,
    /// The payload of the current message.
    Message,
    /// Messages from the cursor on, each after its record header.
    Records(End),
}

/// One frame, as [`Link::plan`] has decided it.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// The length of all parts together.
    pub(crate) len: usize,
    /// How many of its messages share it with an earlier one.
    pub(crate) packed: usize,
    head: Encoded<MAX_HEAD>,
    body: Body,
    /// The message whose acknowledgement will end the wait for packing that this frame begins.
    pacer: Option<u64>,
}

impl Frame {
    fn new(head: Encoded<MAX_HEAD>, body: Body, body_len: usize) -> Self {
        Self {
            len: head.bytes().len() + body_len,
            packed: 0,
            head,
            body,
            pacer: None,
        }
    }

    /// Hands `emit` the frame's parts in order. `map` is the local congestion map's bytes.
    #[inline]
    pub(crate) fn parts<'a, Q: Queue, E>(
        &'a self,
        outbox: &'a Outbox<Q>,
        map: &'a [u8],
        mut emit: impl FnMut(Part<'a, Q::Body>) -> Result<(), E>,
    ) -> Result<(), E> {
        emit(Part::Bytes(self.head.bytes()))?;
        match (self.body, outbox.current()) {
            (Body::Map, _) => emit(Part::Bytes(map)),
            (Body::Message, Some(message)) => emit(Part::Payload(&message.body, 0..message.size())),
            (Body::Records(end), _) => end.parts(outbox, emit),
            (Body::Empty | Body::Probe { .. } | Body::Message, _) => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "nothing here allocates")]
enum Dialect {
    Classic(Classic),
    Native(Native),
}

/// The protocol state of one link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    dialect: Dialect,
    /// Groups of local ports whose state the peer has yet to hear.
    changed: Groups,
    /// For each lane that is in the middle of a frame, the ticks since it last had a byte.
    midway: [Option<u32>; LANES],
    /// The ticks for which messages have waited without a sign of the peer.
    silent_ticks: u32,
    timeout_ticks: u32,
    /// What [`Self::watch_backlog`] was last told.
    sequences: (u32, u32),
}

impl Link {
    /// A link without a stream. [`Self::add_lane`] follows, and [`Self::ports_changed`] for the
    /// local ports that are congested. The active end is the one that has called.
    pub(crate) fn new(mode: Mode, role: Role, settings: &Settings) -> Self {
        Self {
            dialect: match mode {
                Mode::Classic => Dialect::Classic(Classic::new(role, settings.generation)),
                Mode::Native => Dialect::Native(Native::default()),
            },
            changed: Groups::default(),
            midway: [None; LANES],
            silent_ticks: 0,
            timeout_ticks: ticks(settings.peer_timeout),
            sequences: (0, 0),
        }
    }

    /// The wire mode.
    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        match self.dialect {
            Dialect::Classic(_) => Mode::Classic,
            Dialect::Native(_) => Mode::Native,
        }
    }

    /// Whether messages can be sent.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        match &self.dialect {
            Dialect::Classic(classic) => classic.main.is_some(),
            Dialect::Native(native) => native.is_open(),
        }
    }

    /// What the other end has shown of itself.
    pub(crate) fn peer(&self) -> Peer {
        let mode = self.mode();
        let origin = match mode {
            Mode::Classic => Origin::Unproven,
            Mode::Native => Origin::Privileged,
        };
        Peer {
            mode,
            origin,
            has_paths: matches!(&self.dialect, Dialect::Native(native) if native.peer_has_paths),
        }
    }

    /// The lane that it sends on, once there is one.
    #[inline]
    pub(crate) fn main_lane(&self) -> Option<usize> {
        match &self.dialect {
            Dialect::Classic(classic) => classic.main,
            Dialect::Native(_) => Some(0),
        }
    }

    /// The lane that another stream of a C peer would be, given its source `port`, if one is free.
    pub(crate) fn free_lane<Q>(&self, port: u16, session: &Session<Q>) -> Option<usize> {
        match &self.dialect {
            Dialect::Classic(classic) => classic.free_lane(port, &session.lanes),
            Dialect::Native(_) => None,
        }
    }

    /// Whether a silent stream from `port` is likely to be a lane, and gets [`Settings::probe`].
    pub(crate) fn awaits<Q>(&self, port: u16, session: &Session<Q>) -> bool {
        matches!(&self.dialect, Dialect::Classic(classic) if classic.awaits(port, &session.lanes))
    }

    /// A lane for which this end has yet to call a C peer.
    pub(crate) fn lane_to_call(&self) -> Option<usize> {
        match &self.dialect {
            Dialect::Classic(classic) => classic.lane_to_call(),
            Dialect::Native(_) => None,
        }
    }

    /// Gives `lane` a stream. Returns what has to be written to that before all else, if anything.
    pub(crate) fn add_lane<Q>(&mut self, lane: usize, session: &mut Session<Q>) -> Option<Bytes> {
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.add_lane(lane, session),
            Dialect::Native(_) => {
                session.lanes = Lanes::default();
                None
            }
        }
    }

    /// The stream of `lane` has ended. Returns whether the link can go on without it.
    #[must_use]
    pub(crate) fn remove_lane(&mut self, lane: usize) -> bool {
        if let Some(midway) = self.midway.get_mut(lane) {
            *midway = None;
        }
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.remove_lane(lane),
            Dialect::Native(_) => false,
        }
    }

    /// Sets what the peer may have unacknowledged, as [`super::allowance::grant`] gives it.
    #[inline]
    pub(crate) fn grant(&mut self, allowance: u16) {
        if let Dialect::Native(native) = &mut self.dialect {
            native.grant(allowance);
        }
    }

    /// The peer is to be told the state of these groups of local ports.
    pub(crate) fn ports_changed(&mut self, groups: &Groups) {
        groups.iter().for_each(|group| self.changed.insert(group));
    }

    /// Whether [`Self::plan`] and [`Frame::parts`] will look at the local congestion map.
    #[inline]
    pub(crate) fn needs_map(&self) -> bool {
        !self.changed.is_empty()
            || matches!(&self.dialect, Dialect::Classic(classic) if classic.owes_map)
    }

    /// The link has been dropped. If the peer may now believe a port congested, the session has a
    /// demand for another link, on which to tell it when that clears.
    pub(crate) fn ended<Q, S: DerefMut<Target = [u8]>>(
        &self,
        session: &mut Session<Q>,
        local_map: &PortMap<S>,
    ) {
        if self.is_open() {
            session.owes_map = !local_map.is_empty() || !self.changed.is_empty();
        }
    }

    /// Why nothing is to be sent now, if that is so.
    #[inline]
    pub(crate) fn wait<Q: Queue>(&self, outbox: &Outbox<Q>) -> Option<Wait> {
        let has_news = !self.changed.is_empty();
        match &self.dialect {
            Dialect::Classic(classic) => classic.wait(outbox, has_news),
            Dialect::Native(native) => native.wait(outbox, has_news),
        }
    }

    /// Whether more messages are likely to join a frame that is due, if their sender is not held up.
    #[inline(always)]
    pub(crate) fn expects_more<Q: Queue>(&self, outbox: &Outbox<Q>) -> bool {
        matches!(&self.dialect, Dialect::Native(native) if native.expects_more(outbox))
    }

    /// Decides the next frame. Nothing changes until it is reported as sent, so one that fails for
    /// want of memory can be planned again.
    pub(crate) fn plan<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        session: &Session<Q>,
        map: Option<&PortMap<S>>,
    ) -> Step {
        if self.wait(&session.outbox).is_some() {
            return Step::Stop;
        } else if let Some(key) = session
            .outbox
            .current_to_split(self.mode() == Mode::Classic)
        {
            return Step::Split(key);
        } else if self.is_open()
            && session
                .outbox
                .current()
                .is_some_and(Message::awaits_operation)
        {
            return Step::Fail;
        }
        Step::Send(match &self.dialect {
            Dialect::Classic(classic) => classic.frame(session, !self.changed.is_empty()),
            Dialect::Native(native) => native.frame(session, &self.changed, map),
        })
    }

    /// Records that `frame`, which is the last that was planned, has been queued for TCP.
    pub(crate) fn sent<Q: Queue>(&mut self, frame: &Frame, outbox: &mut Outbox<Q>) {
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.sent(frame, outbox, &mut self.changed),
            Dialect::Native(native) => native.sent(frame, &mut self.changed),
        }
        match frame.body {
            Body::Message => outbox.advance(1, None),
            Body::Records(end) => outbox.advance(end.messages, end.offset),
            Body::Empty | Body::Probe { .. } | Body::Map => {}
        }
    }

    /// TCP has acknowledged so many `bytes` of the frames that were sent, modulo 2^32.
    pub(crate) fn acknowledged<Q: Queue>(&mut self, bytes: u32, outbox: &mut Outbox<Q>) {
        if let Dialect::Classic(classic) = &mut self.dialect {
            if classic.acknowledged(bytes, outbox) {
                self.silent_ticks = 0;
            }
        }
    }

    /// Records what the `parser` of `lane` has had delivered, and tells it what to expect. That
    /// comes before its first item, after its last, and around [`Self::receive`]. A link that has
    /// failed has to be told too, or the next would deliver the same again.
    #[inline]
    pub(crate) fn settle<Q>(&mut self, lane: usize, parser: &mut Parser, session: &mut Session<Q>) {
        if let Some(midway) = self.midway.get_mut(lane) {
            *midway = parser.is_midway().then_some(0);
        }
        let delivered =
            mem::take(&mut parser.has_delivered).then(|| parser.expected.wrapping_sub(1));
        match &mut self.dialect {
            Dialect::Classic(classic) => {
                if let Some(sequence) = delivered {
                    classic.accept(lane, sequence, session);
                }
                parser.expected = session.lanes.expected(lane);
            }
            Dialect::Native(native) => {
                self.silent_ticks = 0;
                native.settle(delivered, parser, &mut session.receive_sequence);
            }
        }
    }

    /// Takes in what the parser of `lane` has found, but for a ping, which is the session's to
    /// answer. Returns the bits, in their groups, of the peer's ports that have cleared.
    pub(crate) fn receive<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        lane: usize,
        control: &Control,
        session: &mut Session<Q>,
        peer_map: &mut PortMap<S>,
    ) -> Result<u64, Violation> {
        match (&mut self.dialect, control) {
            (Dialect::Native(native), _) => return native.receive(control, session, peer_map),
            (_, Control::Update(update)) => {
                return Ok(peer_map.replace(update.group, update.congested))
            }
            (Dialect::Classic(classic), Control::Probe(probe, header, is_resent)) => {
                classic.probed(lane, probe, header, *is_resent, session);
            }
            (Dialect::Classic(_), _) => {}
        }
        Ok(0)
    }

    /// Precedes a tick, with TCP's numbers of the next bytes to be `queued` and `acknowledged`.
    ///
    /// The peer's TCP holds back its answers while our acknowledgements of them wait behind a
    /// backlog. So one that shrinks is a sign of life. Bytes that pass within a tick are none, since
    /// TCP acknowledges those even if nobody reads them.
    pub(crate) fn watch_backlog(&mut self, (queued, acknowledged): (u32, u32)) {
        let (was_queued, was_acknowledged) =
            mem::replace(&mut self.sequences, (queued, acknowledged));
        if acknowledged != was_acknowledged && was_queued.wrapping_sub(acknowledged) as i32 > 0 {
            self.silent_ticks = 0;
        }
    }

    /// Called every [`super::link::TICK`] until it says to rest. It sends late acknowledgements,
    /// and watches for a dead peer. TCP's keepalive finds one that owes nothing.
    pub(crate) fn tick<Q: Queue>(&mut self, session: &mut Session<Q>) -> Tick {
        match &mut self.dialect {
            Dialect::Classic(classic) => classic.tick(&mut session.lanes),
            Dialect::Native(native) => native.tick(),
        }
        let is_waiting = !session.outbox.is_empty() || !self.is_open();
        self.silent_ticks = if is_waiting { self.silent_ticks + 1 } else { 0 };
        let mut longest = self.silent_ticks;
        for ticks in self.midway.iter_mut().flatten() {
            *ticks += 1;
            longest = longest.max(*ticks);
        }
        match longest {
            0 => Tick::Rest,
            ticks if ticks > self.timeout_ticks => Tick::PeerIsDead,
            _ => Tick::Again,
        }
    }
}
