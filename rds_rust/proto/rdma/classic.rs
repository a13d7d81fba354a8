// SPDX-License-Identifier: GPL-2.0

//! A link to the kernel's C module. Receiver-not-ready retries are its flow control.

use super::{
    super::{
        congestion::{
            Groups,
            PortMap,
            MAP_BYTES, //
        },
        link::{
            packing::End,
            reassembly::Rest,
            ticks,
            Arrival,
            Tick,
            Wait, //
        },
        outbox::{
            Message,
            Outbox,
            Queue, //
        },
        session::Session,
        wire::{
            classic::*,
            Encoded, //
        },
        Header,
        Role,
        Violation, //
    },
    frame::{
        Body,
        Frame, //
    },
    ring::{
        SendRing,
        Signal, //
    },
    Common,
    Settings,
    Step, //
};
use core::ops::DerefMut;

/// The number of the probe after which the peer expects 0.
const REWIND: u64 = u64::MAX;

/// The C module cannot see that this node has started afresh. It would take the first messages for
/// old ones if they had to be resent, so none is sent before a probe has rewound what it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rewind {
    NotAsked,
    Asked,
    Done,
}

/// The state that only a classic link has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Classic {
    /// Messages can flow.
    pub(super) open: bool,
    /// The receives that are missing from a full queue.
    pub(super) receives_wanted: u32,
    /// How much is posted of a map that has to be sent. One opens each link.
    map_sent: Option<usize>,
    /// How much has arrived of the peer's.
    map_received: usize,
    /// The flags of the message that is partly posted.
    flags: u8,
    /// What was sent since the last request for an acknowledgement.
    unasked_messages: usize,
    unasked_bytes: usize,
    max_unasked_messages: usize,
    max_unasked_bytes: usize,
    sent_since_tick: bool,
    /// Where the send ring's head was after the last acknowledgement frame, until that is retired.
    ack_end: Option<u32>,
    /// A probe is to be sent once the outbox has nothing to post.
    pub(super) probe_is_due: bool,
    rewind: Rewind,
    ticks_without_news: u32,
    timeout_ticks: u32,
}

impl Classic {
    /// A link that has sent nothing. The active side's is open from the start.
    pub(super) fn new(role: Role, settings: &Settings) -> Self {
        Self {
            open: role == Role::Active,
            receives_wanted: settings.receive_slots,
            map_sent: Some(0),
            map_received: 0,
            flags: 0,
            unasked_messages: 0,
            unasked_bytes: 0,
            max_unasked_messages: settings.max_unacked_messages,
            max_unasked_bytes: settings.max_unacked_bytes,
            sent_since_tick: false,
            ack_end: None,
            probe_is_due: false,
            rewind: Rewind::NotAsked,
            ticks_without_news: 0,
            timeout_ticks: ticks(settings.peer_timeout),
        }
    }

    /// Whether some of a congestion map is still to be posted.
    pub(super) fn owes_map(&self) -> bool {
        self.map_sent.is_some()
    }

    /// Decides the next request, as if the send ring had room.
    pub(super) fn plan<Q: Queue>(&self, common: &Common, outbox: &Outbox<Q>) -> Step {
        if !self.open {
            return Step::Stop(Wait::Handshake);
        }
        // Only acknowledgements may come between the fragments of a message.
        if outbox.offset().is_none() && (self.owes_map() || !common.changed.is_empty()) {
            return Step::Send(self.map_fragment(common));
        }
        let is_fresh = outbox.highest_begun() == 0;
        let must_wait = is_fresh && self.rewind != Rewind::Done;
        let is_held = must_wait || common.read_end.is_some();
        match outbox.current() {
            _ if is_fresh && self.rewind == Rewind::NotAsked => Step::Send(probe(common, outbox)),
            Some(message) if !is_held && !message.awaits_operation() => {
                Step::Send(self.fragment(common, outbox, message))
            }
            None if self.probe_is_due => Step::Send(probe(common, outbox)),
            _ if common.ack_is_due && self.ack_end.is_none() => Step::Send(acknowledgement(common)),
            Some(_) if must_wait => Step::Stop(Wait::Handshake),
            Some(message) if message.awaits_operation() => Step::Operate,
            Some(_) => Step::Stop(Wait::Read),
            None => Step::Stop(Wait::Nothing),
        }
    }

    fn map_fragment(&self, common: &Common) -> Frame {
        let header = Header {
            len: MAP_BYTES as u32,
            ..Header::default()
        };
        let start = self.map_sent.unwrap_or(0);
        let mut frame = frame(common, header, CONGESTION_MAP);
        frame.len += FRAGMENT_SIZE;
        frame.body = Body::Map(start..start + FRAGMENT_SIZE);
        frame
    }

    fn fragment<Q: Queue>(
        &self,
        common: &Common,
        outbox: &Outbox<Q>,
        message: &Message<Q::Body>,
    ) -> Frame {
        let header = message.header;
        let (start, flags) = match outbox.offset() {
            Some(offset) => (offset, self.flags),
            None if outbox.was_begun(header.sequence) => (0, RETRANSMITTED | ACK_REQUIRED),
            None if message.wants_ack || self.has_gone_unasked(&header) => (0, ACK_REQUIRED),
            None => (0, 0),
        };
        let stop = header.size().min(start + FRAGMENT_SIZE);
        let is_last = stop == header.size();
        let mut frame = match header.is_probe() && header.len == 0 {
            true => padded_frame(common, header, flags),
            false => frame(common, header, flags),
        };
        frame.len += stop - start;
        // The C module is woken by solicited frames only.
        frame.solicited = is_last || frame.signal != Signal::No;
        frame.fence = common.fence && common.device_fences;
        let end = End {
            messages: usize::from(is_last),
            offset: (!is_last).then_some(stop),
        };
        frame.body = Body::Fragment(start..stop, end);
        frame
    }

    fn has_gone_unasked(&self, header: &Header) -> bool {
        self.unasked_messages >= self.max_unasked_messages
            || self.unasked_bytes + header.size() > self.max_unasked_bytes
    }

    /// Records a posted frame, before the outbox's cursor moves past it.
    pub(super) fn sent<Q: Queue>(
        &mut self,
        common: &mut Common,
        frame: &Frame,
        outbox: &Outbox<Q>,
    ) {
        match &frame.body {
            Body::Map(range) => {
                // A change from here on may miss this map, and so calls for another.
                if range.start == 0 {
                    common.changed = Groups::default();
                }
                self.map_sent = (range.end < MAP_BYTES).then_some(range.end);
            }
            Body::Fragment(..) if outbox.offset().is_none() => {
                self.flags = frame.flags;
                self.sent_since_tick = true;
                self.unasked_messages += 1;
                self.unasked_bytes += outbox.current().map_or(0, |m| m.header.size());
                if frame.flags & ACK_REQUIRED != 0 {
                    (self.unasked_messages, self.unasked_bytes) = (0, 0);
                }
            }
            Body::Empty if frame.flags & ACK_REQUIRED != 0 => {
                (self.unasked_messages, self.unasked_bytes) = (0, 0);
                self.probe_is_due = false;
                if self.rewind == Rewind::NotAsked {
                    self.rewind = Rewind::Asked;
                }
            }
            Body::Empty => self.ack_end = Some(common.ring.head()),
            Body::Fragment(..) | Body::Records(_) => {}
        }
    }

    /// A completion has freed slots of `ring`.
    pub(super) fn retired(&mut self, ring: &SendRing) {
        self.ack_end = self.ack_end.filter(|&end| !ring.has_retired(end));
        // A completion means that the peer's adapter has taken the frames.
        self.ticks_without_news = 0;
    }

    /// Takes in a frame's header, and its payload if that is part of a congestion map.
    pub(super) fn receive<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        common: &Common,
        frame: &[u8],
        session: &mut Session<Q>,
        peer_map: &mut PortMap<S>,
    ) -> Result<Arrival, Violation> {
        self.open = true;
        self.receives_wanted += 1;
        self.ticks_without_news = 0;
        let header = FrameHeader::parse(frame)?;
        session.receive_sequence.meet(0);
        session.allowance.assume();
        if (header.ack, self.rewind) == (REWIND, Rewind::Asked) {
            self.rewind = Rewind::Done;
        }
        // One that is out of range, as that of the rewinding probe is, acknowledges nothing.
        let _ = session.outbox.acknowledge(header.ack);

        let payload = frame.get(HEADER_LEN..).unwrap_or_default();
        if header.message.is_probe() && payload.is_empty() {
            return Ok(Arrival::new(Rest::Nothing));
        }
        if header.flags != CONGESTION_MAP {
            return match self.map_received {
                0 => Ok(Arrival::new(Rest::Fragment(header))),
                _ => Err(Violation::MessageInsideMap),
            };
        }
        if common.is_in_message {
            return Err(Violation::MapInsideMessage);
        }
        if header.message.size() != MAP_BYTES {
            return Err(Violation::MapLength(header.message.len));
        }
        let groups = parse_map_fragment(payload)?;
        let mut arrival = Arrival::new(Rest::Nothing);
        for (group, congested) in (self.map_received / 8..).zip(groups) {
            arrival.cleared |= peer_map.replace(group as u16, congested);
        }
        self.map_received = (self.map_received + FRAGMENT_SIZE) % MAP_BYTES;
        arrival.has_congestion_update = self.map_received == 0;
        Ok(arrival)
    }

    /// The C module acknowledges only when asked, so a lull ends with a probe.
    pub(super) fn tick<Q: Queue>(&mut self, outbox: &Outbox<Q>) -> Tick {
        let is_lull = !core::mem::take(&mut self.sent_since_tick);
        if outbox.is_empty() {
            self.ticks_without_news = 0;
            return Tick::Rest;
        }
        self.probe_is_due |= is_lull && self.unasked_messages > 0;
        self.ticks_without_news = self.ticks_without_news.saturating_add(1);
        match self.ticks_without_news > self.timeout_ticks {
            true => Tick::PeerIsDead,
            false => Tick::Again,
        }
    }
}

/// A C peer whose send buffer is half full asks with every message. So one answer is in flight at a
/// time, and its completion sends the next.
fn acknowledgement(common: &Common) -> Frame {
    Frame {
        signal: Signal::Routine,
        ..frame(common, Header::default(), 0)
    }
}

/// A probe that is not in the outbox. It repeats the highest number sent, which leaves the peer
/// expecting what it did.
fn probe<Q: Queue>(common: &Common, outbox: &Outbox<Q>) -> Frame {
    let sequence = match outbox.highest_begun() {
        0 => REWIND,
        highest => highest,
    };
    let header = Header {
        sequence,
        ..Header::default()
    };
    padded_frame(common, header, ACK_REQUIRED)
}

/// An empty probe would read as an acknowledgement frame, so it gets one byte.
fn padded_frame(common: &Common, header: Header, flags: u8) -> Frame {
    let mut frame = frame(common, Header { len: 1, ..header }, flags);
    frame.head.put(&0u8);
    frame.len += 1;
    frame
}

fn frame(common: &Common, header: Header, flags: u8) -> Frame {
    let frame_header = FrameHeader {
        message: header,
        ack: common.ack,
        flags,
    };
    let mut head = Encoded::new();
    head.put(&frame_header.encode());
    Frame::new(head, flags, common.ring.next_signal(false))
}
