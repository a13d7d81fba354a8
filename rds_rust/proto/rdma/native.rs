// SPDX-License-Identifier: GPL-2.0

//! A link between two nodes that run this module.
//!
//! A message that finds the link idle leaves at once. One that finds an earlier message
//! unacknowledged leaves at once too, but asks for an acknowledgement, and so does a frame of
//! several messages. Until that comes the link is busy, and only full frames go out.

use super::{
    super::{
        congestion::{
            Groups,
            PortMap,
            GROUPS, //
        },
        control::Cookie,
        link::{
            packing::{
                fill_batch,
                Batch, //
            },
            reassembly::Rest,
            ticks,
            Arrival,
            Tick,
            Wait, //
        },
        notice::Notice,
        outbox::{
            Outbox,
            Queue, //
        },
        region::{
            Access,
            AccessKind, //
        },
        session::Session,
        wire::{
            native::*,
            Encoded,
            Reader, //
        },
        Role,
        Violation, //
    },
    check::Checks,
    credits::{
        Credits,
        Grant, //
    },
    frame::{
        Body,
        Frame, //
    },
    operation::{
        Tracker,
        Verb, //
    },
    ring::{
        SendRing,
        Signal, //
    },
    Common,
    Settings,
    Step,
    TransportType, //
};
use core::{
    mem,
    ops::DerefMut, //
};

/// Ticks without a message after which a grown window shrinks.
const IDLE_TICKS: u32 = 10;
/// A link on which transfers have so many completions within a tick is fast.
const FAST_COMPLETIONS: u32 = 4;
/// The operations that are checked after one was refused. A client that dies leaves many cookies.
const CHECKS_AFTER_REFUSAL: u32 = 256;
/// Those that are checked while the peer has an atomic under way, which the end of the link would
/// leave in doubt. The answer to the first may be sent ahead of the atomic.
const CHECKS_BESIDE_ATOMIC: u32 = 2;

/// The state that only a native link has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Native {
    /// Flow control.
    pub(super) credits: Credits,
    /// The cookie checks in both directions.
    pub(super) checks: Checks,
    /// What the peer's greeting says that it can do.
    pub(super) peer_features: u32,
    /// See [`Settings::is_alternate`].
    is_alternate: bool,
    /// The allowance that the next frame states, and that which the last one did.
    allowance: u16,
    allowance_sent: u16,
    /// The newest read, with the number of its message.
    last_read: Option<(u64, Access)>,
    greeting_sent: bool,
    /// The size of the frames that this end sends, known once the peer has greeted.
    frame_size: Option<usize>,
    /// A frame must go out, even an empty one.
    pub(super) must_speak: bool,
    /// A frame must go out that has the peer answer, before the present transfer goes on.
    pub(super) asks_for_answer: bool,
    /// Where the send ring's head was after the newest read, until that is retired.
    reads_end: Option<u32>,
    /// The same for the newest write.
    writes_end: Option<u32>,
    /// The completions that transfers have had since the last tick, and between the two before.
    completions: [u32; 2],
    /// A part of a message or of a read has arrived since the last frame was sent.
    owes_answer: bool,
    /// The link is busy until this message is acknowledged.
    pacer: Option<u64>,
    map_complete_sent: bool,
    /// Groups of the peer's ports that were congested on an earlier link, and not named on this.
    unconfirmed: Groups,
    ticks_without_frame: u32,
    ticks_without_message: u32,
    timeout_ticks: u32,
}

impl Native {
    /// A link on which neither end has greeted.
    pub(super) fn new(role: Role, settings: &Settings) -> Self {
        Self {
            credits: Credits::new(settings.receive_slots, role, settings.small_buffers),
            checks: Checks::default(),
            peer_features: 0,
            is_alternate: settings.is_alternate,
            allowance: 1,
            allowance_sent: 0,
            last_read: None,
            greeting_sent: false,
            frame_size: None,
            must_speak: false,
            asks_for_answer: false,
            reads_end: None,
            writes_end: None,
            completions: [0; 2],
            owes_answer: false,
            pacer: None,
            map_complete_sent: false,
            unconfirmed: Groups::default(),
            ticks_without_frame: 0,
            ticks_without_message: 0,
            timeout_ticks: ticks(settings.peer_timeout),
        }
    }

    /// Whether the peer has greeted.
    pub(super) fn is_open(&self) -> bool {
        self.frame_size.is_some()
    }

    /// The size of the buffer that the next frame goes into, once the peer has greeted.
    #[inline(always)]
    fn next_frame_size(&self) -> Option<usize> {
        match self.credits.next_is_small() {
            true => self.frame_size.map(|_| SMALL_FRAME_SIZE),
            false => self.frame_size,
        }
    }

    /// Sets the allowance. One that has halved is stated even if there is nothing else to say.
    #[inline]
    pub(super) fn grant(&mut self, allowance: u16) {
        self.allowance = allowance;
        self.must_speak |= self.is_open() && allowance <= self.allowance_sent / 2;
    }

    /// Decides the next request, as if the send ring had room.
    #[inline(always)]
    pub(super) fn plan<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        common: &Common,
        session: &Session<Q>,
        map: Option<&PortMap<S>>,
    ) -> Step {
        let (Some(frame_size), true) = (self.next_frame_size(), self.greeting_sent) else {
            return self.plan_handshake(common, session);
        };
        let outbox = &session.outbox;
        let urgent = common.ack_is_due
            || self.must_speak
            || self.asks_for_answer
            || self.checks.answer_flag() != 0
            || self.credits.grant_is_due()
            || self.credits.has_surplus()
            || self.credits.has_new_size()
            || !common.changed.is_empty()
            || !self.map_complete_sent;
        let speak = urgent && self.credits.allow_control();
        let updates = common.changed.len().min(MAX_UPDATES);
        let cookie_len = self.checks.answer_cookie().map_or(0, |_| COOKIE_LEN);
        let room = frame_size - HEADER_LEN - updates * UPDATE_LEN - cookie_len;

        let instead = match outbox.current() {
            None => Some(Step::Stop(if urgent {
                Wait::Credit
            } else {
                Wait::Nothing
            })),
            Some(_) if self.asks_for_answer => Some(Step::Stop(Wait::Credit)),
            Some(message) if message.awaits_operation() => Some(Step::Operate),
            Some(_) if common.read_end.is_some() => Some(Step::Stop(Wait::Read)),
            Some(_) if !self.credits.allow_data() => Some(Step::Stop(Wait::Credit)),
            Some(_) if !speak && self.should_pack(outbox, room) => Some(Step::Stop(Wait::Packing)),
            Some(_) => None,
        };
        let batch = match instead {
            None => fill_batch(outbox, room),
            Some(_) if speak => Batch::default(),
            Some(step) => return step,
        };
        Step::Send(self.frame(common, outbox, map, batch, None))
    }

    /// The frame that asks whether `access` would succeed. Like a message, it may not take the
    /// last credit.
    pub(super) fn check<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        common: &Common,
        outbox: &Outbox<Q>,
        map: Option<&PortMap<S>>,
        access: &Access,
    ) -> Option<Frame> {
        let check = Check {
            access: *access,
            translates: self.translates(access.cookie),
        };
        self.credits.allow_data().then(|| Frame {
            translating: check.translates.then_some(access.cookie),
            ..self.frame(common, outbox, map, Batch::default(), Some(&check))
        })
    }

    /// Whether `cookie` is not of the device at the other end of this link.
    fn translates(&self, cookie: Cookie) -> bool {
        self.is_alternate || (cookie.is_indirect() && self.peer_features & PATHS != 0)
    }

    /// What the peer's device knows the region of `cookie` by, unless the peer has to be asked.
    pub(super) fn remote(&self, cookie: Cookie) -> Option<Cookie> {
        match self.translates(cookie) {
            true => self.checks.translation(cookie),
            false => Some(cookie),
        }
    }

    #[inline(always)]
    fn is_busy<Q: Queue>(&self, outbox: &Outbox<Q>) -> bool {
        self.pacer
            .is_some_and(|pacer| !outbox.is_acknowledged(pacer))
    }

    /// Whether all that is unposted waits to share one frame.
    #[inline(always)]
    pub(super) fn is_packing<Q: Queue>(&self, outbox: &Outbox<Q>) -> bool {
        matches!(self.next_frame_size(), Some(size) if self.should_pack(outbox, size - HEADER_LEN))
    }

    #[inline(always)]
    fn should_pack<Q: Queue>(&self, outbox: &Outbox<Q>, room: usize) -> bool {
        self.is_busy(outbox) && outbox.unposted_bytes() < room && !outbox.has_unposted_operation()
    }

    /// The passive side holds no credit until it is greeted, so the active side speaks first,
    /// as iWARP demands.
    #[cold]
    fn plan_handshake<Q: Queue>(&self, common: &Common, session: &Session<Q>) -> Step {
        let flags = if self.greeting_sent { 0 } else { GREETING };
        let may_speak = match self.greeting_sent {
            true => self.must_speak && self.credits.held() > 0,
            false => self.credits.allow_control() && self.credits.grant() > 0,
        };
        if !may_speak {
            return Step::Stop(Wait::Handshake);
        }
        let mut head = Encoded::new();
        self.header(common, flags, 0).encode(&mut head);
        if flags == GREETING {
            session.greeting(FRAME_SIZE, FEATURES).encode(&mut head);
        }
        Step::Send(Frame::new(head, flags, common.ring.next_signal(false)))
    }

    fn header(&self, common: &Common, flags: u8, updates: usize) -> FrameHeader {
        FrameHeader {
            flags: flags | (u8::from(self.credits.grants_small()) * SMALL_GRANT),
            updates: updates as u8,
            grant: self.credits.grant(),
            window: self.credits.window(),
            allowance: self.allowance,
            ack: common.ack,
        }
    }

    #[inline(always)]
    fn frame<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        common: &Common,
        outbox: &Outbox<Q>,
        map: Option<&PortMap<S>>,
        batch: Batch,
        check: Option<&Check>,
    ) -> Frame {
        let has_batch = batch.len > 0;
        let throttled = (has_batch || self.asks_for_answer) && self.credits.is_last_for_data();
        let is_cramped = batch.is_full && self.credits.wants_large();
        // Messages that have had to wait for each other are likely to have more behind them.
        let is_stream = outbox.has_posted() || batch.count > 1;
        let paces = !batch.leaves_some && is_stream && !self.is_busy(outbox);
        let pacer = batch.last.filter(|_| paces);
        let updates = common.changed.len().min(MAX_UPDATES);
        let completes_map = !self.map_complete_sent && updates == common.changed.len();
        let flag = |flag, condition| if condition { flag } else { 0 };
        let flags = flag(THROTTLED, throttled || is_cramped)
            | flag(
                ACK_REQUEST,
                batch.wants_ack || pacer.is_some() || self.asks_for_answer,
            )
            | flag(MAP_COMPLETE, completes_map)
            | flag(CHECK, check.is_some())
            | self.checks.answer_flag();

        let mut head = Encoded::new();
        self.header(common, flags, updates).encode(&mut head);
        if updates > 0 {
            for group in common.changed.iter().take(updates) {
                let congested = map.map_or(0, |map| map.group(group));
                Update { group, congested }.encode(&mut head);
            }
        }
        if let Some(cookie) = self.checks.answer_cookie() {
            encode_cookie(cookie, &mut head);
        }
        if let Some(check) = check {
            encode_check(check, &mut head);
        }
        let signal = match common.ring.next_signal(throttled && batch.leaves_some) {
            Signal::No if batch.len >= common.signaled_len => Signal::Routine,
            signal => signal,
        };
        let mut frame = Frame::new(head, flags, signal);
        if has_batch {
            frame.len += batch.len;
            // The rest of the message may be held for packing, so news cannot wait for that.
            let has_news = self.credits.grant() > 0 || common.ack != common.ack_sent || updates > 0;
            let ends_something =
                batch.last.is_some() || flags & THROTTLED != 0 || signal != Signal::No;
            frame.solicited = has_news || ends_something;
            frame.fence = common.fence && common.device_fences;
            frame.packed = batch.count + usize::from(batch.end.offset.is_some()) - 1;
            frame.body = Body::Records(batch.end);
            frame.pacer = pacer;
        }
        frame
    }

    /// Records a posted frame.
    #[inline(always)]
    pub(super) fn sent<Q: Queue>(
        &mut self,
        common: &mut Common,
        frame: &Frame,
        outbox: &Outbox<Q>,
    ) {
        let carries_updates = self.greeting_sent && self.is_open();
        if carries_updates && !common.changed.is_empty() {
            let changed = common.changed;
            for group in changed.iter().take(MAX_UPDATES) {
                common.changed.remove(group);
            }
        }
        self.credits.frame_sent();
        self.greeting_sent = true;
        (self.must_speak, self.asks_for_answer, self.owes_answer) = (false, false, false);
        self.allowance_sent = self.allowance;
        self.map_complete_sent |= frame.flags & MAP_COMPLETE != 0;
        self.pacer = frame.pacer.or(self.pacer);
        if frame.flags & (ALLOWED | REFUSED) != 0 {
            self.checks.answer_sent();
        }
        if frame.flags & CHECK != 0 {
            let sequence = outbox.current().map_or(0, |next| next.header.sequence);
            self.checks.sent(sequence, frame.translating);
        }
    }

    /// Records a request of an operation. That calls for no frame from the peer, so its silence
    /// counts only while a message is unacknowledged or the ring stands still.
    pub(super) fn operation_sent<Q: Queue>(
        &mut self,
        tracker: &Tracker,
        verb: Verb,
        ring: &SendRing,
        outbox: &Outbox<Q>,
    ) {
        match verb {
            Verb::Read => self.reads_end = Some(ring.head()),
            Verb::Write => self.writes_end = Some(ring.head()),
            Verb::Atomic | Verb::Register => {}
        }
        if outbox.posted().next().is_none_or(|oldest| oldest.silent) {
            self.ticks_without_frame = 0;
        }
        let read = tracker.access.filter(|a| a.kind == AccessKind::Read);
        self.last_read = tracker.sequence.zip(read).or(self.last_read);
    }

    /// A completion has freed slots. That shows the peer to be there, unless it may only mean that
    /// TCP has taken the bytes. The peer's own frames wait behind what a read fetches, so it is told.
    pub(super) fn retired(&mut self, common: &Common) {
        let is_reading = self.reads_end.is_some();
        if is_reading || common.transport != TransportType::Iwarp {
            self.ticks_without_frame = 0;
        }
        self.owes_answer |= is_reading;
        let count = self.completions[0] + u32::from(is_reading || self.writes_end.is_some());
        self.completions[0] = count.min(FAST_COMPLETIONS);
        for end in [&mut self.reads_end, &mut self.writes_end] {
            *end = end.filter(|&end| !common.ring.has_retired(end));
        }
    }

    /// Whether transfers are completing at a rate that leaves the peer timeout no concern.
    pub(super) fn is_fast(&self) -> bool {
        self.completions.contains(&FAST_COMPLETIONS)
    }

    /// Whether `access` changes what the newest read covers, while that may yet be repeated. An
    /// older read is not repeated once anything behind the newest has run.
    pub(super) fn overwrites_read<Q: Queue>(&self, access: &Access, outbox: &Outbox<Q>) -> bool {
        self.last_read.is_some_and(|(sequence, read)| {
            access.overwrites(&read) && !outbox.is_acknowledged(sequence)
        })
    }

    /// Takes in a frame, up to its records.
    #[inline(always)]
    pub(super) fn receive<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        frame: &[u8],
        session: &mut Session<Q>,
        peer_map: &mut PortMap<S>,
    ) -> Result<Arrival, Violation> {
        let mut reader = Reader(frame);
        let header = FrameHeader::parse(&mut reader)?;
        let has = |flag| header.flags & flag != 0;
        self.credits.frame_received(Grant {
            count: header.grant,
            window: header.window,
            throttled: has(THROTTLED),
            is_small: has(SMALL_GRANT),
        })?;
        self.ticks_without_frame = 0;
        session.allowance.granted(header.allowance);
        match (has(GREETING), self.is_open()) {
            (true, true) => return Err(Violation::SecondGreeting),
            (false, false) => return Err(Violation::MissingGreeting),
            _ => {}
        }
        let mut arrival = Arrival::new(Rest::Nothing);
        if has(GREETING) {
            self.greeted(&Greeting::parse(&mut reader)?, session)?;
            self.unconfirmed = peer_map.occupied();
            return Ok(arrival);
        }

        session.outbox.acknowledge(header.ack)?;
        arrival.wants_ack = has(ACK_REQUEST);
        arrival.has_congestion_update = header.updates > 0;
        for _ in 0..header.updates {
            let update = Update::parse(&mut reader)?;
            if update.group >= GROUPS {
                return Err(Violation::UnknownGroup(update.group));
            }
            self.unconfirmed.remove(update.group);
            arrival.cleared |= peer_map.replace(update.group, update.congested);
        }
        if has(MAP_COMPLETE) {
            for group in mem::take(&mut self.unconfirmed).iter() {
                arrival.cleared |= peer_map.replace(group, 0);
            }
        }
        if has(CHECK | ALLOWED | REFUSED) {
            self.receive_check(header.flags, &mut reader, session)?;
        }
        if !reader.0.is_empty() {
            (self.ticks_without_message, self.owes_answer) = (0, true);
            arrival.rest = Rest::Records(frame.len() - reader.0.len());
        }
        Ok(arrival)
    }

    /// Takes in a check, an answer, or both.
    #[cold]
    fn receive_check<Q>(
        &mut self,
        flags: u8,
        reader: &mut Reader<'_>,
        session: &mut Session<Q>,
    ) -> Result<(), Violation> {
        if let answer @ 1.. = flags & (ALLOWED | REFUSED) {
            session.checks_due = match self.checks.answered(answer, reader)? {
                true => session.checks_due.saturating_sub(1),
                false => {
                    session.notices.check_refused(Notice::RefusedCookie);
                    CHECKS_AFTER_REFUSAL
                }
            };
        }
        if flags & CHECK != 0 {
            let check = parse_check(reader)?;
            self.checks.received(check)?;
            if check.access.kind == AccessKind::Atomic {
                session.checks_due = session.checks_due.max(CHECKS_BESIDE_ATOMIC);
            }
        }
        Ok(())
    }

    #[cold]
    fn greeted<Q: Queue>(
        &mut self,
        greeting: &Greeting,
        session: &mut Session<Q>,
    ) -> Result<(), Violation> {
        session.greeted(greeting)?;
        self.peer_features = greeting.features;
        self.frame_size = Some(FRAME_SIZE.min(greeting.frame_size as usize));
        Ok(())
    }

    /// Repeats a frame during the handshake, shows that a long message is arriving, shrinks an idle
    /// window, and times the peer out.
    pub(super) fn tick<Q: Queue>(&mut self, common: &Common, outbox: &Outbox<Q>) -> Tick {
        if !self.is_open() {
            // siw replies to a request before it watches the socket. A greeting that arrives in
            // between lies unread until more data follows it.
            self.must_speak = self.greeting_sent;
            return Tick::Again;
        }
        self.must_speak |= self.owes_answer;
        self.completions = [
            0,
            if outbox.is_empty() {
                0
            } else {
                self.completions[0]
            },
        ];
        self.ticks_without_message = match outbox.is_empty() && !common.is_in_message {
            true => self.ticks_without_message.saturating_add(1),
            false => 0,
        };
        let is_idle = self.ticks_without_message > IDLE_TICKS && !self.credits.has_new_size();
        if is_idle && self.credits.is_grown() {
            self.credits.shrink();
            self.must_speak = true;
        }
        if outbox.is_empty() {
            self.ticks_without_frame = 0;
            return match self.credits.is_grown() {
                true => Tick::Again,
                false => Tick::Rest,
            };
        }
        self.ticks_without_frame = self.ticks_without_frame.saturating_add(1);
        match self.ticks_without_frame > self.timeout_ticks {
            true => Tick::PeerIsDead,
            false => Tick::Again,
        }
    }
}
