// SPDX-License-Identifier: GPL-2.0

//! What a network namespace owns: bound ports, the table of connections, orphans and listeners.
//!
//! The state lives as long as the namespace. A listener or a link would keep that alive for ever,
//! so any namespace but the initial one has those only while it has sockets, and for a moment after.
//! Orphans keep them too, but only while something else keeps the namespace.
//!
//! This layer knows a socket only as a [`Member`].

#![forbid(unsafe_code)]
#![warn(clippy::missing_docs_in_private_items)]

mod account;
mod cgroup;
mod connections;
mod destinations;
mod groups;
mod orphans;
mod ports;
mod registry;
mod requests;

pub(crate) use account::Account;
pub(crate) use cgroup::Share;
pub(crate) use destinations::{
    AddressKey, //
    Destination,
    Destinations,
};
pub(crate) use ports::Name;
pub(crate) use registry::Namespaces;

use crate::{
    connection::{
        Connection,
        Directory,
        Host,
        Pacing,
        Route, //
    },
    proto::{
        self,
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        quota::Usage,
        Role, //
    },
    session::{
        congestion::LocalCongestion,
        delivery::{
            Ports,
            Receiver, //
        }, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        self,
        net::pernet::WeakNet,
        work::{
            DelayedWork,
            WorkItem, //
        }, //
    },
    transport::{
        self,
        Listeners, //
    }, //
};
use connections::{
    Connections,
    Owner, //
};
use kernel::{
    new_mutex,
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use orphans::Orphans;
use ports::Sockets;
use requests::Requests;

/// How long links outlast the last socket, whose last messages may still be leaving.
const LINGER: Delta = Delta::from_secs(1);
/// How often the orphans are looked at, while there are any.
const ORPHAN_INTERVAL: Delta = Delta::from_secs(1);

/// A socket, as its namespace sees it.
pub(crate) trait Member: Receiver + 'static {
    /// Some port whose number, modulo 64, is among `bits` is no longer congested.
    ///
    /// Context: process or bottom half, with no spinlock held.
    fn ports_cleared(&self, bits: u64);

    /// The number that `/proc/PID/fd` shows for it.
    ///
    /// Context: any.
    fn inode(&self) -> u64;

    /// Its `SO_COOKIE`, which is not 0, and which no other socket ever has.
    ///
    /// Context: any.
    fn cookie(&self) -> u64;
}

/// Who needs the namespace to listen.
struct Users {
    /// The sockets, and in the initial namespace the module itself.
    count: usize,
    /// When the count last fell.
    last_left: Instant<Monotonic>,
    /// Without them the connections are suspended.
    listeners: Option<Listeners>,
}

/// The state of one network namespace.
///
/// Context: process, unless a method says more; it may sleep.
#[pin_data]
pub(crate) struct Namespace<S: Member> {
    /// The number that `/proc/PID/ns/net` shows.
    inode: u32,
    /// The transports' part of the state.
    transports: Arc<transport::Context>,
    /// See [`Host::last_handshake`].
    last_handshake: Atomic<u64>,
    /// Its closed sockets that have messages left.
    orphans: Arc<Orphans>,
    /// Its sockets and their ports.
    #[pin]
    sockets: Sockets<S>,
    /// Its connections. Each refers back to this until [`Self::close`].
    #[pin]
    connections: Connections,
    /// The turns that those take.
    #[pin]
    pacing: Pacing,
    /// Their paths, and the groups of its addresses.
    #[pin]
    directory: Directory,
    /// Held while those groups are changed.
    #[pin]
    grouping: Mutex<()>,
    /// It is also held while the connections are suspended or resumed.
    #[pin]
    users: Mutex<Users>,
    /// Expires orphans, and suspends the connections once there has been no user for [`LINGER`].
    #[pin]
    idle_work: DelayedWork<Self>,
}

impl<S: Member> Namespace<S> {
    /// Makes the state of `net`, which does not listen yet. [`Self::close`] has to follow.
    fn new(transports: &transport::Handle, net: WeakNet) -> Result<Arc<Self>> {
        let (inode, transports) = (net.inode(), transport::Context::new(transports, net)?);
        let users = Users {
            count: 0,
            last_left: Instant::now(),
            listeners: None,
        };
        let orphans = Orphans::new()?;
        let this = pin_init!(Self {
            inode,
            transports,
            last_handshake: Atomic::new(0),
            orphans,
            sockets <- Sockets::new(),
            connections <- Connections::new(),
            pacing <- Pacing::new(),
            directory <- Directory::new(),
            grouping <- new_mutex!((), "rds groups"),
            users <- new_mutex!(users, "rds namespace"),
            idle_work <- DelayedWork::new(kernel::static_lock_class!()),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        this.idle_work.start(this.clone());
        Ok(this)
    }

    /// Counts a user in, and starts to listen if it is the first for a while.
    fn enter(this: &Arc<Self>) -> Result {
        let mut users = this.users.lock();
        if users.listeners.is_none() {
            this.connections.resume();
            this.directory.open();
            let listeners = Arc::new(Requests(this.clone()), GFP_KERNEL).map_err(Error::from);
            let listeners = listeners.and_then(|owner| Listeners::new(&this.transports, owner));
            users.listeners = Some(listeners.inspect_err(|_| this.suspend())?);
        }
        users.count += 1;
        Ok(())
    }

    /// Ends every link, once there are no listeners, and waits for that.
    fn suspend(&self) {
        self.connections.suspend();
        self.directory.close(self);
    }

    /// Lists a new socket, and counts it as a user until [`Self::leave`].
    pub(crate) fn join(this: &Arc<Self>, socket: &Arc<S>) -> Result {
        Self::enter(this)?;
        this.sockets.insert(socket).inspect_err(|_| this.leave())
    }

    /// Counts out a socket that has been removed from [`Self::sockets`], and holds no route.
    pub(crate) fn leave(&self) {
        let mut users = self.users.lock();
        users.count -= 1;
        if users.count == 0 {
            users.last_left = Instant::now();
            self.idle_work.run_after(LINGER);
        }
    }

    /// Whether [`Self::orphan`] could take these messages of `user`, and drop none of the others.
    pub(crate) fn has_room_for_orphan(&self, user: u32, usage: Usage) -> bool {
        self.orphans.has_room(user, usage)
    }

    /// Takes over the `account` and the `destinations` of a socket that is closing. Its messages are
    /// still sent.
    pub(crate) fn orphan(
        &self,
        account: &Arc<Account>,
        mut destinations: Destinations,
        user: u32,
        name: Option<Name>,
    ) {
        let messages = account.usage().messages;
        let Some(name) = name.filter(|_| messages > 0) else {
            return account.detach(None);
        };
        self.counters().add(Counter::SendOrphaned, messages);
        destinations.close();
        account.keep_destinations(destinations);
        let Ok(ticket) = Orphans::add(&self.orphans, account, user, name) else {
            self.report_loss(
                self.cancel(account),
                Counter::SendOrphanDropped,
                "no memory",
            );
            return account.detach(None);
        };
        account.detach(Some(ticket));
        self.idle_work.run_after(ORPHAN_INTERVAL);
        let excess = self
            .orphans
            .expire_excess(user, account, &|account| self.cancel(account));
        let why = "their user is past net.rds.max_orphan_bytes";
        self.report_loss(excess, Counter::SendOrphanDropped, why);
    }

    /// Takes the messages of an orphan out of the connections, and returns how many they were.
    fn cancel(&self, account: &Account) -> usize {
        let mut messages = 0;
        for Destination { backlog, .. } in account.take_destinations().iter() {
            if let Some(connection) = self.connections.get(backlog.key()) {
                connection.cancel(backlog, |message| {
                    messages += message.count();
                    true
                });
            }
        }
        messages
    }

    /// Drains every connection, and breaks the cycles of references. No socket is left.
    fn close(&self) {
        self.users.lock().listeners = None;
        self.idle_work.stop();
        let why = "the module or their namespace is going";
        let all = self.orphans.expire_all(&|account| self.cancel(account));
        self.report_loss(all, Counter::SendOrphanDropped, why);
        self.directory.close(self);
        self.connections.close();
        self.transports.close();
    }

    /// Its counters.
    ///
    /// Context: any.
    pub(crate) fn counters(&self) -> &Counters {
        self.transports.counters()
    }

    /// Its sockets and their ports.
    ///
    /// Context: any.
    pub(crate) fn sockets(&self) -> &Sockets<S> {
        &self.sockets
    }

    /// Its connections.
    ///
    /// Context: any.
    pub(crate) fn connections(&self) -> &Connections {
        &self.connections
    }

    /// The transport of `address`, which has to be any that is `wanted`, and its congested ports.
    /// Fails with `EADDRNOTAVAIL` if there is none.
    pub(crate) fn claim(
        &self,
        address: Address,
        wanted: Option<Transport>,
    ) -> Result<(Transport, Arc<LocalCongestion>)> {
        let transport = self.claim_transport(address, wanted)?;
        Ok((transport, self.connections.local_congestion(address)?))
    }

    /// The way for `user` to send on `key`. Fails with `ENOSPC` if that has too many connections.
    pub(crate) fn route(this: &Arc<Self>, key: ConnectionKey, user: u32) -> Result<Route> {
        this.connections
            .route(this.clone(), key, Role::Active, Owner::User(user))
    }

    /// Prints its part of the debugfs report.
    fn report(&self, file: &SeqFile) {
        seq_print!(file, "net:[{}]\n", self.inode);
        self.sockets.for_each(|socket| {
            if socket.is_congested() {
                seq_print!(file, "socket:[{}] congested\n", socket.inode());
            }
        });
        let over = |transport| {
            self.connections
                .iter(None)
                .filter(move |one| one.key().transport == transport)
        };
        over(Transport::Rdma).for_each(|connection| connection.report(file));
        if !self.orphans.is_empty() || over(Transport::Tcp).next().is_some() {
            // The rdsctl of 0.1.0 refuses lines that it does not know, but stops at a heading.
            seq_print!(file, "net:[{}]\n", self.inode);
            over(Transport::Tcp).for_each(|connection| connection.report(file));
            self.orphans.report(file);
        }
    }

    /// Counts and logs `messages` of orphans that have been dropped.
    fn report_loss(&self, messages: usize, counter: Counter, why: &str) {
        self.counters().add(counter, messages);
        if messages > 0 && sys::may_log_loss() {
            pr_warn!("dropped {messages} unacknowledged messages of closed sockets: {why}\n");
        }
    }
}

impl<S: Member> WorkItem for Namespace<S> {
    fn run(this: &Arc<Self>) {
        let overdue = this.orphans.expire_overdue(&|account| this.cancel(account));
        this.report_loss(overdue, Counter::SendOrphanExpired, "their time is up");
        let has_orphans = !this.orphans.is_empty();
        if has_orphans {
            this.idle_work.run_after(ORPHAN_INTERVAL);
        }

        // The links end under the lock, so that a new socket does not meet one that is going down.
        let mut users = this.users.lock();
        if users.count > 0
            || users.listeners.is_none()
            || (has_orphans && this.transports.is_active())
        {
            return;
        }
        let left = LINGER - users.last_left.elapsed();
        if left > Delta::ZERO {
            return this.idle_work.run_after(left);
        }
        users.listeners = None;
        this.suspend();
    }
}

impl<S: Member> Ports for Namespace<S> {
    #[inline]
    fn find(&self, &address: &Address, port: u16) -> Option<Arc<dyn Receiver>> {
        Some(self.sockets.find(&Name { port, address })?)
    }

    fn wake_senders(&self, bits: u64) {
        self.sockets.ports_cleared(bits);
    }

    fn publish_congestion(&self, address: &Address) {
        self.connections.publish_congestion(address);
    }
}

impl<S: Member> Host for Namespace<S> {
    fn ports(&self) -> &dyn Ports {
        self
    }

    fn transports(&self) -> &transport::Context {
        &self.transports
    }

    fn last_handshake(&self) -> proto::time::Instant {
        proto::time::Instant::from_millis(self.last_handshake.load(Relaxed))
    }

    fn set_last_handshake(&self, time: proto::time::Instant) {
        self.last_handshake.store(time.as_millis(), Relaxed);
    }

    fn pacing(&self) -> &Pacing {
        &self.pacing
    }

    fn restate_allowances(&self) {
        self.connections
            .iter(None)
            .for_each(|connection| connection.restate_allowance());
    }

    fn directory(&self) -> Option<&Directory> {
        Some(&self.directory)
    }

    fn for_each_beside(&self, key: &ConnectionKey, visit: &mut dyn FnMut(&Connection)) {
        self.connections
            .beside(*key)
            .for_each(|connection| visit(&connection));
    }
}
