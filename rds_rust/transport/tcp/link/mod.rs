// SPDX-License-Identifier: GPL-2.0

//! The streams of a link, with its protocol state.

mod receive;

use super::{
    channel::Channel,
    output::Output,
    Context,
    Request,
    Step,
    StepResult, //
};
use crate::{
    proto::{
        self,
        congestion::Groups,
        control::Status,
        link::{
            Tick,
            Wait, //
        },
        wire::{
            classic::HEADER_LEN,
            tcp::{
                FRAME_SIZE,
                LANES, //
            }, //
        },
        Mode,
        Peer,
        Role, //
    },
    session::{
        congestion::LocalCongestion,
        message::Attached,
        overflow::Share, //
    },
    stats::Counter,
    transport::{
        Action,
        Cause,
        Events,
        Flow,
        Session, //
    }, //
};
use core::{
    mem,
    net::SocketAddr, //
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::Arc, //
};

/// No frame is added to an output that has so many bytes.
const OUTPUT_LEN: usize = 2 * FRAME_SIZE;

/// One link. The methods that have a namesake in the seam do as that says.
pub(crate) struct Link {
    /// The namespace's part of the transport.
    context: Arc<Context>,
    /// The connection that it serves.
    events: Arc<dyn Events>,
    /// Decides what is sent, and makes sense of what arrives.
    protocol: proto::tcp::Link,
    /// Its streams.
    lanes: [Option<KBox<Channel>>; LANES],
    /// A bit for each lane that the worker has to read.
    to_read: u8,
    /// One for each that is to be read again at the next tick.
    stalled: u8,
    /// One for each that has been reset.
    closed: u8,
    /// What waits for TCP, unless a task is writing it.
    output: Option<KBox<Output>>,
    /// The worker has been asked to write, and nobody has looked since.
    awaits_worker: bool,
    /// TCP has had no room for all of that.
    is_blocked: bool,
    /// It has reported room since the last write began.
    has_room: bool,
    /// A congestion update has been lost for want of memory.
    lacks_map: bool,
    /// Its share of the room on congested ports, if it can tell its peer of that.
    share: Option<Share>,
}

/// What `RDS_INFO_TCP_SOCKETS` shows of a stream.
#[derive(Clone, Copy)]
pub(crate) struct LaneInfo {
    /// The local address and the peer's.
    pub(crate) ends: [SocketAddr; 2],
    /// The bytes of a header and of a payload that are awaited.
    pub(crate) awaited: (usize, usize),
    /// TCP's sequence numbers of the next byte to be queued and the next to be acknowledged.
    pub(crate) sequences: (u32, u32),
}

/// What is left of a link once its streams are gone.
pub(crate) struct Drained(proto::tcp::Link);

impl Link {
    /// Makes a link with one stream.
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(super) fn new(
        context: &Arc<Context>,
        events: Arc<dyn Events>,
        channel: KBox<Channel>,
        mode: Mode,
        role: Role,
    ) -> Result<KBox<Self>> {
        let mut lanes = [const { None }; LANES];
        let slot = lanes.get_mut(channel.receiver.lane).ok_or(EINVAL)?;
        *slot = Some(channel);
        let this = Self {
            context: context.clone(),
            events,
            protocol: proto::tcp::Link::new(mode, role, &context.settings()),
            lanes,
            to_read: 0,
            stalled: 0,
            closed: 0,
            output: Some(KBox::new(Output::default(), GFP_KERNEL)?),
            awaits_worker: false,
            is_blocked: false,
            has_room: false,
            lacks_map: false,
            share: (mode == Mode::Native).then(Share::new),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// The lane with this number, if it has a stream.
    #[inline]
    fn lane(&self, lane: usize) -> Option<&Channel> {
        self.lanes.get(lane)?.as_deref()
    }

    /// TCP's numbers of the next bytes to be queued and acknowledged, on the lane that it sends on.
    fn sequences(&self) -> (u32, u32) {
        let main = self.protocol.main_lane().and_then(|main| self.lane(main));
        main.map_or((0, 0), |lane| lane.stream.sequences())
    }

    /// Those that have one.
    fn present(&self) -> impl Iterator<Item = &Channel> {
        self.lanes.iter().filter_map(Option::as_deref)
    }

    /// Tells the protocol of a new lane, and has the worker read that.
    fn open_lane(&mut self, number: usize, session: &mut Session) {
        if let Some(Some(channel)) = self.lanes.get_mut(number) {
            channel.probe = self.protocol.add_lane(number, session.protocol_mut());
            if channel.probe.is_some() {
                channel.base = channel.base.wrapping_add(HEADER_LEN as u32);
            }
            self.to_read |= 1 << number;
        }
    }

    /// Has the worker read its first stream. Other streams of a C peer can join it from now on.
    pub(in crate::transport) fn start(
        &mut self,
        session: &mut Session,
        congested: &Groups,
    ) -> Flow {
        self.protocol.ports_changed(congested);
        (0..LANES).for_each(|lane| self.open_lane(lane, session));
        self.refill();
        self.context.offer_again();
        Flow::NeedsWorker
    }

    /// How the two ends talk.
    #[inline]
    pub(in crate::transport) fn mode(&self) -> Mode {
        self.protocol.mode()
    }

    /// What the peer has shown of itself.
    pub(in crate::transport) fn peer(&self) -> Peer {
        self.protocol.peer()
    }

    /// Whether messages can flow.
    #[inline]
    pub(in crate::transport) fn is_open(&self) -> bool {
        self.protocol.is_open()
    }

    /// The lane that `request` would be, if it can join.
    pub(in crate::transport) fn lane_for(
        &self,
        request: &Request,
        session: &Session,
    ) -> Option<usize> {
        self.protocol
            .free_lane(request.lane_port()?, session.protocol())
    }

    /// Whether a silent stream from `port` is likely to be one of its lanes.
    pub(in crate::transport) fn awaits(&self, port: u16, session: &Session) -> bool {
        self.protocol.awaits(port, session.protocol())
    }

    /// Has the next frames name these groups of local ports.
    pub(in crate::transport) fn ports_changed(&mut self, changed: &Groups) {
        self.protocol.ports_changed(changed);
    }

    /// Why nothing is to be written now, if that is so. A task that is writing looks again.
    #[inline(always)]
    fn wait(&self, session: &Session) -> Option<Wait> {
        match &self.output {
            Some(output) if !self.is_blocked && output.len() > 0 => None,
            Some(_) if !self.is_blocked => self.protocol.wait(session.outbox()),
            _ => Some(Wait::Buffer),
        }
    }

    /// Whether a message that was just queued has to wait with others.
    #[inline(always)]
    pub(in crate::transport) fn is_packing(&self, session: &Session) -> bool {
        (self.awaits_worker && self.protocol.expects_more(session.outbox()))
            || self.wait(session).is_some()
    }

    /// Only says who has to do what, since everything sleeps.
    ///
    /// A write costs as much as queueing ten small messages, so a stream of those leaves it to the
    /// worker. That takes all that has been queued by the time it runs.
    pub(in crate::transport) fn transmit(&mut self, session: &Session) -> Flow {
        if self.to_read != 0 || self.protocol.lane_to_call().is_some() {
            Flow::NeedsWorker
        } else if self.wait(session).is_some() {
            Flow::Done
        } else if self.protocol.expects_more(session.outbox()) {
            self.awaits_worker = true;
            Flow::NeedsWorker
        } else {
            Flow::NeedsWrite
        }
    }

    /// Works out the peer's allowance.
    #[inline]
    pub(in crate::transport) fn refill(&mut self) {
        if let Some(share) = &self.share {
            self.protocol.grant(share.allowance());
        }
    }

    /// The worker's next step.
    pub(in crate::transport) fn plan(
        &mut self,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Option<Step> {
        while self.to_read != 0 {
            let number = self.to_read.trailing_zeros() as usize;
            self.to_read &= self.to_read - 1;
            if let Some(Some(lane)) = self.lanes.get_mut(number) {
                let step = Step::Read((**lane).clone());
                lane.probe = None;
                return Some(step);
            }
        }
        match self.protocol.lane_to_call() {
            Some(lane) => Some(Step::Call(lane, self.context.clone(), self.events.clone())),
            None => self.plan_write(session, local),
        }
    }

    /// The next write, with any frames that are due.
    pub(in crate::transport) fn plan_write(
        &mut self,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Option<Step> {
        self.awaits_worker = false;
        let main = self
            .protocol
            .main_lane()
            .filter(|_| self.wait(session).is_none())?;
        let stream = self.lane(main)?.stream.clone();
        let mut output = self.output.take()?;
        // What TCP has left is written first, so that the output does not grow without end.
        if output.len() == 0 {
            self.stage(&mut output, session, local);
        }
        if output.len() == 0 {
            self.output = Some(output);
            return self.wait(session).is_none().then_some(Step::AwaitMemory);
        }
        self.has_room = false;
        Some(Step::Write(stream, output))
    }

    /// Adds frames to `output` until none is due, it is full, or memory runs out.
    fn stage(
        &mut self,
        output: &mut Output,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Option<()> {
        while output.len() < OUTPUT_LEN {
            // That is rare, so under lockdep it is always locked, for the order to be checked.
            let ports =
                (cfg!(CONFIG_PROVE_LOCKING) || self.protocol.needs_map()).then(|| local.read());
            let map = ports.as_ref().map(|ports| ports.map());
            match self.protocol.plan(session.protocol(), map) {
                proto::tcp::Step::Send(frame) => {
                    output
                        .add(&frame, session, map.map_or(&[], |map| map.bytes()))
                        .ok()?;
                    self.protocol
                        .sent(&frame, &mut session.protocol_mut().outbox);
                    self.context
                        .counters
                        .add(Counter::TcpTxPacked, frame.packed);
                }
                proto::tcp::Step::Split(key) => _ = session.split(key)?,
                proto::tcp::Step::Fail => {
                    // Reporting takes the socket's lock, which comes first in the order.
                    drop(ports);
                    session.fail_current(|operations| operations.end(Status::Dropped));
                }
                proto::tcp::Step::Stop => break,
            }
        }
        Some(())
    }

    /// Takes the result of a step, which a sender may have planned on an earlier link.
    pub(in crate::transport) fn commit(
        &mut self,
        session: &mut Session,
        result: StepResult,
    ) -> Result<(), Cause> {
        match result {
            StepResult::Written(stream, output, result) => {
                if self.present().any(|lane| lane.is(&stream)) {
                    self.context
                        .counters
                        .add(Counter::TcpSndbufFull, (output.len() > 0).into());
                    self.is_blocked = output.len() > 0 && !self.has_room;
                    self.output = Some(output);
                    result.map_err(|error| Cause::StreamEnded(Some(error)))?;
                }
                Ok(())
            }
            StepResult::Added(lane) => {
                let lane = lane.map_err(Action::Connect.failed())?;
                let number = lane.receiver.lane;
                if let Some(slot) = self.lanes.get_mut(number) {
                    *slot = Some(lane);
                }
                self.open_lane(number, session);
                Ok(())
            }
            StepResult::Done(result) => result.map_err(Action::Post.failed()),
        }
    }

    /// Runs the protocol's timers, tries again what memory has held up, and lets go of buffers.
    pub(in crate::transport) fn tick(&mut self, session: &mut Session) -> Tick {
        self.to_read |= mem::take(&mut self.stalled);
        // A write that fails for want of memory may leave nothing for TCP to acknowledge.
        self.is_blocked = false;
        self.protocol.watch_backlog(self.sequences());
        let tick = self.protocol.tick(session.protocol_mut());
        let is_idle =
            tick == Tick::Rest && self.output.is_some() && self.transmit(session) == Flow::Done;
        let has_spares = self
            .present()
            .fold(false, |has, lane| lane.receiver.trim(is_idle) | has);
        if let Some(output) = self.output.as_mut().filter(|_| is_idle) {
            output.trim();
        }
        match tick {
            Tick::Rest if has_spares || !is_idle => Tick::Again,
            tick => tick,
        }
    }

    /// The step that resets one more of its streams, until none is left.
    pub(in crate::transport) fn plan_close(&mut self) -> Option<Step> {
        let lane = self
            .present()
            .find(|lane| self.closed & (1 << lane.receiver.lane) == 0)?;
        let channel = lane.clone();
        self.closed |= 1 << channel.receiver.lane;
        Some(Step::Close(channel, self.mode()))
    }

    /// Frees it. Its streams have been reset.
    pub(in crate::transport) fn drain(self) -> Drained {
        for lane in self.lanes.into_iter().flatten() {
            KBox::into_inner(lane).stream.release();
        }
        Drained(self.protocol)
    }

    /// Its streams.
    pub(in crate::transport) fn info(&self) -> impl Iterator<Item = LaneInfo> + '_ {
        self.present().map(|lane| LaneInfo {
            ends: lane.ends,
            awaited: lane.awaited,
            sequences: lane.stream.sequences(),
        })
    }

    /// Prints its mode, its lanes and what TCP has yet to acknowledge.
    pub(in crate::transport) fn report(&self, file: &SeqFile, session: &Session) {
        let (queued, acknowledged) = self.sequences();
        seq_print!(
            file,
            "  mode={} lanes={} stalled={} in_tcp={} waiting={}\n",
            self.mode().name(),
            self.present().count(),
            self.stalled.count_ones(),
            queued.wrapping_sub(acknowledged),
            self.wait(session).unwrap_or(Wait::Nothing).name()
        );
    }
}

impl Drained {
    /// What the peer has shown of itself, if the link was ever open.
    pub(in crate::transport) fn peer(&self) -> Option<Peer> {
        self.0.is_open().then(|| self.0.peer())
    }

    /// Records whether the peer is owed a congestion map.
    pub(in crate::transport) fn settle(self, session: &mut Session, local: &LocalCongestion) {
        self.0.ended(session.protocol_mut(), local.read().map());
    }
}
