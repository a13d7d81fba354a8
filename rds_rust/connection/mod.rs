// SPDX-License-Identifier: GPL-2.0

//! A connection: the session of one [`ConnectionKey`], the link that carries it at the moment, and
//! the worker that starts and ends links.
//!
//! This layer names no transport. It reaches its network namespace through [`Host`].

#![forbid(unsafe_code)]
#![warn(clippy::missing_docs_in_private_items)]

mod history;
mod pacing;
mod paths;
mod pending;
mod route;
mod state;
mod worker;

pub(crate) use pacing::Pacing;
pub(crate) use paths::{
    Directory,
    Paths, //
};
pub(crate) use route::{
    Obstacle,
    Route, //
};
pub(crate) use state::{
    ConnectionInfo,
    MessageList,
    PathInfo,
    QueueInfo,
    Switch, //
};

use crate::{
    proto::{
        address::ConnectionKey,
        congestion::Groups,
        control::Status,
        handoff,
        path::Joined,
        session::ReceiveState,
        time::Instant,
        Header,
        Role, //
    },
    session::{
        backlog::Backlog,
        congestion::LocalCongestion,
        delivery::{
            Batch,
            Ports, //
        },
        message::Attached,
        payload::FragCache, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        work::DelayedWork, //
    },
    transport::{
        self,
        Cause,
        Events,
        Incoming,
        Input,
        Message,
        Polled,
        Progress,
        Reception,
        Round, //
    }, //
};
use kernel::{
    new_mutex,
    prelude::*,
    seq_file::SeqFile,
    sync::{
        atomic::{
            Acquire,
            Atomic, //
        },
        Arc,
        Mutex, //
    },
    task::might_sleep,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use state::{
    Locked,
    Service,
    State, //
};
use worker::Handshake;

/// What a connection needs of its network namespace.
///
/// Context: any, unless a method says more; none sleeps.
pub(crate) trait Host: Send + Sync {
    /// Where its messages are delivered.
    fn ports(&self) -> &dyn Ports;

    /// What its attempts are made with.
    fn transports(&self) -> &transport::Context;

    /// When a slow handshake of any connection there last led to an open link.
    fn last_handshake(&self) -> Instant;

    /// Sets [`Self::last_handshake`].
    fn set_last_handshake(&self, time: Instant);

    /// Where its connections take turns to end and to make links.
    fn pacing(&self) -> &Pacing;

    /// Calls [`Connection::restate_allowance`] for each of them.
    ///
    /// Context: process, with no spinlock held.
    fn restate_allowances(&self);

    /// Where its connections find their paths. Those that are monitors have none to find.
    fn directory(&self) -> Option<&Directory>;

    /// Calls `visit` for each that has the addresses and the transport of `key`, whatever its TOS.
    ///
    /// Context: process, with no spinlock held. `visit` may sleep.
    fn for_each_beside(&self, key: &ConnectionKey, visit: &mut dyn FnMut(&Connection));
}

/// One connection. Between [`Self::start`] and [`Self::stop`] its worker holds a reference to it.
///
/// Context: process or bottom half, without the connection's spinlock, unless a method says more.
#[pin_data]
pub(crate) struct Connection {
    /// Its addresses and its TOS.
    key: ConnectionKey,
    /// [`Role::Passive`] marks the accepting end of an address that talks to itself.
    role: Role,
    /// Its network namespace.
    host: Arc<dyn Host>,
    /// The counters there.
    counters: Counters,
    /// The congested ports of the local address. A loopback connection has no map, and no link.
    local: Option<Arc<LocalCongestion>>,
    /// How many [`Route`]s lead here.
    routes: Atomic<usize>,
    /// What senders, the link's handlers and the worker share.
    #[pin]
    state: BhLock<State>,
    /// The receiving half of the link. Whoever polls holds it, and so keeps the link in place.
    #[pin]
    reception: BhLock<Option<Reception>>,
    /// What only the worker uses. It is locked for the whole of each run.
    #[pin]
    handshake: Mutex<Handshake>,
    /// Runs the worker.
    #[pin]
    work: DelayedWork<Self>,
}

impl Connection {
    /// Makes a connection that is down. `local` is `None` for a loopback key.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(
        host: Arc<dyn Host>,
        key: ConnectionKey,
        role: Role,
        local: Option<Arc<LocalCongestion>>,
    ) -> Result<Arc<Self>> {
        let counters = host.transports().counters().clone();
        let state = State::new(role, counters.clone());
        let connection = pin_init!(Self {
            key,
            role,
            host,
            counters,
            local,
            routes: Atomic::new(0),
            state <- new_bh_lock!(state, c"rds connection"),
            reception <- new_bh_lock!(None, c"rds reception"),
            handshake <- new_mutex!(Handshake::default(), "rds handshake"),
            work <- DelayedWork::new(kernel::static_lock_class!()),
        });
        Arc::pin_init(connection, GFP_KERNEL_ACCOUNT)
    }

    /// Lets the worker run. It goes on `from` where an evicted connection stopped receiving.
    pub(crate) fn start(this: &Arc<Self>, from: Option<ReceiveState>) {
        if let Some(sequence) = from {
            this.lock().set_receive_state(sequence);
        }
        this.work.start(this.clone());
    }

    /// Its addresses and its TOS.
    #[inline]
    pub(crate) fn key(&self) -> &ConnectionKey {
        &self.key
    }

    /// Whether it connects, or only accepts.
    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// Takes the spinlock.
    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        Locked::new(self)
    }

    /// Leaves a peer's request for the worker. Returns `None`, which rejects it, if another waits.
    /// A join has to be `joined`.
    pub(crate) fn offer(&self, incoming: Incoming<'_>, joined: Option<Joined>) -> Option<()> {
        self.lock().offer(incoming, joined)
    }

    /// Queues a `probe`, and sends it or makes one attempt to connect for it.
    ///
    /// Context: process, with no spinlock held.
    pub(crate) fn send_probe(&self, probe: Message) -> Result {
        let mut state = self.lock();
        state.queue(probe).map(|queued| state.write(queued))
    }

    /// Whether it has no link, and its last attempt has failed. If so it tries again.
    ///
    /// Context: process, with no spinlock held.
    pub(crate) fn is_failing(&self) -> bool {
        let mut state = self.lock();
        let is_failing = !state.is_up() && state.failures() > 0;
        if is_failing {
            state.probe();
        }
        is_failing
    }

    /// Whether a silent TCP stream from `port` is likely to be a lane of its link.
    pub(crate) fn awaits(&self, port: u16) -> bool {
        self.lock().awaits(port)
    }

    /// Has the peer told that these groups of local ports have `changed`.
    pub(crate) fn ports_changed(&self, changed: &Groups) {
        self.lock().ports_changed(changed);
    }

    /// Tells the peer its allowance, if that has fallen much.
    pub(crate) fn restate_allowance(&self) {
        self.lock().refill();
    }

    /// Has [`Self::cancel`] show every message of `backlog` by itself, which a choice by port needs.
    ///
    /// Context: as for that. A cancel cannot fail, so this waits for memory if it has to.
    pub(crate) fn separate(&self, backlog: &Backlog) {
        self.lock().begin_walk(backlog);
        loop {
            let has_more = self.lock().separate(backlog);
            match has_more {
                Ok(true) => might_sleep(),
                Ok(false) => return,
                Err(_) => {
                    fsleep(worker::MEMORY_RETRY);
                    self.lock().begin_walk(backlog);
                }
            }
        }
    }

    /// Cancels the messages of `backlog` that `chosen` picks, each with those that are coalesced
    /// with it. That sees the newest first, under the spinlock.
    ///
    /// An operation that has begun goes on until it is done, or until [`Self::stop_operations`].
    ///
    /// Context: process; it sleeps. No other call for `backlog` overlaps it, nor does a send.
    pub(crate) fn cancel(&self, backlog: &Backlog, mut chosen: impl FnMut(&Message) -> bool) {
        let before = backlog.usage().messages;
        self.lock().begin_walk(backlog);
        let mut operations = None;
        while self.lock().cancel(backlog, &mut chosen, &mut operations) {
            might_sleep();
        }
        if let Some(operations) = operations {
            operations.end(Status::Cancelled);
        }
        if (1..before).contains(&backlog.usage().messages) {
            self.compact(backlog);
        }
    }

    /// Moves the small messages of `backlog` together. Those that a cancel has left could otherwise
    /// each keep a block, and so take far more than their send buffer.
    fn compact(&self, backlog: &Backlog) {
        self.lock().begin_walk(backlog);
        let mut cache = FragCache::default();
        while self.lock().compact(backlog, &mut cache) {
            might_sleep();
        }
    }

    /// Does the completion handler's work, if there is any and nobody else is at it.
    ///
    /// Context: process, with no spinlock held.
    pub(crate) fn busy_poll(&self) {
        let Some(mut reception) = self.reception.try_lock() else {
            return;
        };
        if Locked::try_new(self).is_some_and(|mut state| state.has_events()) {
            self.counters.count(Counter::RxBusyPolled);
            self.poll(&mut reception);
        }
    }

    /// Takes in what has arrived, and sends what that makes possible. Messages are delivered
    /// without the spinlock.
    fn poll(&self, reception: &mut Option<Reception>) {
        let Some(reception) = reception else {
            return;
        };
        let mut batch = Batch::new(&self.key, self.host.ports(), &self.counters);
        let mut round = Round::default();
        let mut state = self.lock();
        while state.poll(reception, &mut batch, &mut round) == Polled::Messages {
            drop(state);
            let result = reception.deliver(&mut batch);
            batch.publish_congestion();
            state = self.lock();
            state.delivered(reception, result);
        }
        state.finish_round(&round);
        drop(state);
        batch.finish();
    }

    /// Drops the link, if there is one. Cancelled operations end with it, and others are resumed.
    pub(crate) fn stop_operations(&self) {
        self.lock().fail_link(Cause::Cancelled);
    }

    /// For how long messages have been waiting with none of them acknowledged.
    pub(crate) fn stalled_for(&self) -> Delta {
        self.lock().stalled_for()
    }

    /// Whether messages can flow.
    pub(crate) fn is_up(&self) -> bool {
        self.local.is_none() || self.lock().is_up()
    }

    /// Drops the link. The messages stay queued.
    pub(crate) fn reset(&self) {
        self.lock().reset();
    }

    /// Connects anew at once, if it has been trying in vain.
    pub(crate) fn port_came_up(&self) {
        self.lock().port_came_up();
    }

    /// Has the worker end the link, and make no other until [`Self::resume`].
    pub(crate) fn suspend(&self) {
        self.lock().set_service(Service::Suspended);
    }

    /// Waits until a suspended connection holds nothing of a transport.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn await_suspension(this: &Arc<Self>) {
        worker::run(this);
    }

    /// Undoes [`Self::suspend`].
    pub(crate) fn resume(&self) {
        self.lock().set_service(Service::Open);
    }

    /// Has the worker end the link, and make no other. [`Self::stop`] has to follow.
    pub(crate) fn close(&self) {
        self.lock().set_service(Service::Closed);
    }

    /// Waits for the worker to finish what [`Self::close`] began, and lets it run no more.
    ///
    /// Context: process, but not a handler of a transport, which the worker may be waiting for.
    pub(crate) fn stop(&self) {
        self.work.stop();
    }

    /// How far it has received, if it is down and nothing leads to it or waits in it.
    pub(crate) fn unused(&self) -> Option<ReceiveState> {
        handoff::if_unused(|| self.routes.load(Acquire), || self.lock().idle_state())
    }

    /// Does [`Self::close`] if it is [`Self::unused`]. A socket that remembers it can send without a
    /// route, so the two are one step.
    pub(crate) fn close_if_unused(&self) -> Option<ReceiveState> {
        let mut state = self.lock();
        handoff::if_unused(|| self.routes.load(Acquire), || state.close_if_idle())
    }

    /// Closes it unless it is up, drops its messages, and returns how far it had received. Those who
    /// still have a route to it get `EHOSTUNREACH`. See [`Locked::close_if_down`] for the errors.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn give_up(this: &Arc<Self>) -> Result<ReceiveState> {
        this.lock().close_if_down()?;
        Self::await_suspension(this);
        while this.lock().discard() {
            might_sleep();
        }
        let sequence = this.lock().forget_peer();
        this.host.ports().wake_senders(u64::MAX);
        Ok(sequence)
    }

    /// Whether it has been evicted or given up.
    pub(crate) fn is_closed(&self) -> bool {
        self.lock().is_closed()
    }

    /// Sums up its queue, under the spinlock.
    pub(crate) fn queue_info(&self) -> QueueInfo {
        self.lock().queue_info()
    }

    /// What `RDS_INFO_*` shows of it.
    pub(crate) fn info(&self) -> ConnectionInfo {
        self.lock().info()
    }

    /// Calls `visit`, under the spinlock, for each message in `list` that a socket still owns.
    pub(crate) fn for_each_message(&self, list: MessageList, visit: impl FnMut(&Header)) {
        self.lock().for_each_message(list, visit);
    }

    /// Calls `visit`, under the spinlock, for each TCP stream that it has.
    pub(crate) fn for_each_lane(&self, visit: impl FnMut(transport::tcp::LaneInfo)) {
        self.lock().for_each_lane(visit);
    }

    /// Prints its lines of the debugfs report.
    pub(crate) fn report(&self, file: &SeqFile) {
        self.lock().report(file);
    }
}

impl Events for Connection {
    fn key(&self) -> &ConnectionKey {
        &self.key
    }

    #[inline]
    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn progressed(&self, progress: Progress) {
        self.lock().progressed(progress);
    }

    fn failed(&self, cause: Cause) {
        self.lock().fail(cause);
    }

    fn has_failed(&self) -> bool {
        self.lock().has_failed()
    }

    fn ready(&self) {
        self.poll(&mut self.reception.lock());
    }

    fn input(&self, input: &mut Input<'_>) {
        // The lanes of a link take turns, as its pollers would.
        let _reception = self.reception.lock();
        let (mut batch, mut round) = (
            Batch::new(&self.key, self.host.ports(), &self.counters),
            Round::default(),
        );
        let mut state = self.lock();
        while state.take_input(input, &mut batch, &mut round) == Polled::Messages {
            drop(state);
            input.deliver(&mut batch);
            batch.publish_congestion();
            state = self.lock();
        }
        state.finish_round(&round);
        drop(state);
        batch.finish();
    }
}
