// SPDX-License-Identifier: GPL-2.0

//! A connection: the messages of one path, and the link that carries them at the moment.

use super::{
    cause::Cause,
    deque::Deque,
    endpoint::Endpoint,
    local::{
        LocalAddress,
        Map, //
    },
    node::Node,
    operations::Operation,
    owner::{
        Attempt,
        Mail, //
    },
    payload::Payload,
    stats::Counter,
    Sender,
    Status, //
};
use crate::{
    proto::{
        address::{
            Address,
            Path, //
        },
        inbox::Inbox,
        lifecycle::{
            Lifecycle,
            Phase, //
        },
        link::{
            Session,
            Wait,
            TICK, //
        },
        outbox::{
            Fate,
            Message,
            Outbox, //
        },
        quota::Usage, //
    },
    sys::{
        self,
        clock,
        job::Job,
        lock::{
            new_bh_lock,
            BhLock, //
        }, //
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Arc,
        Mutex, //
    },
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) path: Path,
    /// An address that talks to itself needs both ends of a queue pair. This is the accepting one.
    pub(super) twin: bool,
}

/// What is kept with a queued message.
#[derive(Default)]
pub(crate) struct Body {
    pub(crate) payload: Payload,
    /// Whose send buffer it counts against, until it is released.
    pub(crate) sender: Option<Arc<dyn Sender>>,
    pub(crate) operation: Option<KBox<Operation>>,
    /// The port that the sender named, which the probe of a silent write does not carry.
    pub(crate) port: u16,
}

pub(super) type Queue = Deque<Message<Body>>;

pub(super) struct State {
    pub(super) session: Session<Queue>,
    pub(super) lifecycle: Lifecycle,
    pub(super) endpoint: Option<KBox<Endpoint>>,
    /// Which of the peer's ports are congested. It outlives links, and comes with the first.
    pub(super) peer_map: Option<Map>,
    pub(super) mail: Mail,
    /// When the owner next calls `Link::tick`.
    pub(super) next_tick: Option<u64>,
    /// The last link ended while the peer may have thought one of our ports congested.
    pub(super) owes_map: bool,
    /// When and why the last attempts or links ended, the latest first.
    pub(super) endings: [Option<(u64, Cause)>; 4],
    /// It makes and accepts no more links.
    pub(super) closed: bool,
}

#[pin_data]
pub(super) struct Connection {
    pub(super) key: Key,
    pub(super) node: Arc<Node>,
    /// A loopback path has none.
    pub(super) local: Option<Arc<LocalAddress>>,
    /// How many [`Route`]s lead here.
    routes: Atomic<usize>,
    #[pin]
    pub(super) state: BhLock<State>,
    #[pin]
    pub(super) attempt: Mutex<Attempt>,
    /// Runs the owner, which alone starts and ends links.
    #[pin]
    pub(super) job: Job<Self>,
}

impl Connection {
    pub(super) fn new(
        node: Arc<Node>,
        key: Key,
        local: Option<Arc<LocalAddress>>,
    ) -> Result<Arc<Self>> {
        let state = State {
            session: Session {
                incarnation: sys::random().max(1),
                outbox: Outbox::new(Deque::new(), 1),
                inbox: Inbox::default(),
            },
            lifecycle: Lifecycle::new(),
            endpoint: None,
            peer_map: None,
            mail: Mail::default(),
            next_tick: None,
            owes_map: false,
            endings: [None; 4],
            closed: false,
        };
        let connection = pin_init!(Self {
            key,
            node,
            local,
            routes: Atomic::new(0),
            state <- new_bh_lock!(state, c"rds connection"),
            attempt <- new_mutex!(Attempt::default(), "rds attempt"),
            job <- Job::new(kernel::static_lock_class!()),
        });
        Arc::pin_init(connection, GFP_KERNEL)
    }

    /// Stops all posting, and has the owner end the attempt or link. The first cause is kept.
    pub(super) fn fail(&self, state: &mut State, cause: Cause) {
        if state.lifecycle.phase() != Phase::Down && state.mail.failure.is_none() {
            state.mail.failure = Some(cause);
            self.job.run_now();
        }
    }

    /// Something was sent or received, so the link needs ticks until it says otherwise.
    #[inline]
    pub(super) fn keep_ticking(&self, state: &mut State) {
        if state.next_tick.is_none() {
            state.next_tick = Some(clock::monotonic_ms() + TICK);
            self.job.run_after(TICK);
        }
    }

    /// What has to be remembered of it, if it is down and nothing leads to it or waits in it.
    pub(super) fn idle_inbox(&self) -> Option<Inbox> {
        if self.routes.load(Acquire) > 0 {
            return None;
        }
        let state = self.state.lock();
        let is_idle = state.lifecycle.phase() == Phase::Down
            && state.session.outbox.is_empty()
            && state.mail.request.is_none();
        is_idle.then_some(state.session.inbox)
    }
}

impl State {
    /// Whether messages are flowing.
    pub(super) fn is_live(&self) -> bool {
        let is_open = self
            .endpoint
            .as_ref()
            .is_some_and(|endpoint| endpoint.link.is_open());
        is_open && self.mail.failure.is_none()
    }

    pub(super) fn peer_is_congested(&self) -> bool {
        self.peer_map.as_ref().is_some_and(|map| !map.is_empty())
    }

    /// Frees what has been acknowledged, and reports the operations that have succeeded.
    pub(super) fn settle(&mut self) {
        let mut released = Released::default();
        let mut count = 0;
        while let Some(mut message) = self.session.outbox.pop_acknowledged() {
            released.add(&mut message);
            count += 1;
        }
        Counter::SendDropAcked.add(count);
        if let Some(endpoint) = self.endpoint.as_deref_mut() {
            endpoint.progressed |= count > 0;
            endpoint
                .operations
                .report_successes(&endpoint.link, &self.session.outbox);
        }
    }
}

/// Returns send-buffer space when it is dropped, in one call for each run of a sender's messages.
#[derive(Default)]
pub(super) struct Released(Option<(Arc<dyn Sender>, Usage)>);

impl Released {
    #[inline]
    pub(super) fn add(&mut self, message: &mut Message<Body>) {
        let Some(sender) = message.body.sender.take() else {
            return;
        };
        let usage = Usage::message(message.envelope.size());
        match &mut self.0 {
            Some((last, sum)) if is_same(last, &*sender) => sum.add(usage),
            _ => *self = Self(Some((sender, usage))),
        }
    }

    /// Adds a message that will not be sent, and ends its operations with `status`.
    pub(super) fn discard(&mut self, message: &mut Message<Body>, status: Status) {
        self.add(message);
        if let Some(operation) = message.body.operation.take() {
            Operation::end(operation, status);
        }
    }
}

impl Drop for Released {
    fn drop(&mut self) {
        if let Some((sender, usage)) = &self.0 {
            sender.released(*usage);
        }
    }
}

fn is_same(one: &Arc<dyn Sender>, other: &dyn Sender) -> bool {
    core::ptr::addr_eq(&raw const **one, other)
}

/// The way to send on a path. It keeps the connection from being evicted.
pub(crate) struct Route(Arc<Connection>);

impl Route {
    /// The caller holds the node's table lock, or another route to the connection.
    pub(super) fn new(connection: &Arc<Connection>) -> Self {
        connection.routes.add(1usize, Relaxed);
        Self(connection.clone())
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.0
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.key.path
    }

    #[inline]
    pub(crate) fn is_congested(&self, port: u16) -> bool {
        if self.0.local.is_none() {
            return self.0.is_loopback_congested(port);
        }
        let state = self.0.state.lock();
        state
            .peer_map
            .as_ref()
            .is_some_and(|map| map.contains(port))
    }

    /// Queues a message, and posts it if it can. On an error nothing is released or reported.
    #[inline]
    pub(crate) fn send(&self, message: Message<Body>) -> Result {
        let connection = &*self.0;
        if connection.local.is_none() {
            return connection.loop_back(message);
        }
        let mut state = connection.state.lock();
        let was_empty = state.session.outbox.is_empty();
        state.session.outbox.push(message).map_err(|_| ENOMEM)?;
        if let Some(endpoint) = &state.endpoint {
            let joins_others =
                endpoint.wait == Wait::Packing && endpoint.link.is_packing(&state.session.outbox);
            connection.keep_ticking(&mut state);
            if !joins_others {
                connection.pump(&mut state);
            }
        } else if was_empty {
            connection.job.run_now();
        }
        Ok(())
    }
}

impl Clone for Route {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.0.routes.fetch_sub(1usize, Release);
    }
}

impl Node {
    /// Cancels what `sender` has queued from `local`: all of it, or that for one destination.
    pub(crate) fn cancel(
        &self,
        local: Address,
        sender: &dyn Sender,
        to: Option<(core::net::IpAddr, u16)>,
    ) {
        for connection in self.connections(Some(local)) {
            if to.is_some_and(|(ip, _)| ip != connection.key.path.peer.ip) {
                continue;
            }
            let chosen = |message: &Message<Body>| {
                let body = &message.body;
                body.sender.as_ref().is_some_and(|own| is_same(own, sender))
                    && to.is_none_or(|(_, port)| port == body.port)
            };
            let mut state = connection.state.lock();
            let (live, mut released) = (state.is_live(), Released::default());
            state
                .session
                .outbox
                .cancel(live, chosen, |message, fate| match fate {
                    Fate::Removed => released.discard(message, Status::Cancelled),
                    Fate::SentOnce => released.add(message),
                });
            connection.pump(&mut state);
        }
    }
}
