// SPDX-License-Identifier: GPL-2.0

//! `AF_RDS` sockets. `Documentation/sockets.rst` describes what a process sees of them.

#![forbid(unsafe_code)]

mod blocks;
mod busy_poll;
mod cancel;
mod charge;
mod close;
mod congestion;
mod connections;
mod destroy;
mod diag;
mod inbound;
mod info;
mod names;
mod operations;
mod options;
mod oracle;
mod paths;
mod pins;
mod receive;
mod regions;
mod send;
mod status;
mod zero_copy;

use crate::{
    connection::Host,
    netns::{
        Account,
        Member,
        Name,
        Namespace,
        Namespaces, //
    },
    proto::{
        address::{
            Address,
            Transport, //
        },
        congestion::Watch, //
    },
    session::congestion::LocalCongestion,
    stats::Counters,
    sys::{
        cleanup::CleanupQueue,
        compat::{
            ENOTCONN,
            ESOCKTNOSUPPORT, //
        },
        counted::CountedRef,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        memlock,
        net::{
            address::RawAddress,
            family::{
                poll,
                End,
                Protocol,
                AF_RDS,
                SOCK_SEQPACKET, //
            },
            message::{
                Incoming,
                Outgoing, //
            },
            option::{
                OptionIn,
                OptionOut, //
            },
            sock::{
                Sock,
                WaitQueue, //
            }, //
        },
        task::Pid,
        work::DelayedWork, //
    }, //
};
use inbound::Inbound;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::AtomicFlag,
        Arc,
        Mutex,
        SetOnce, //
    }, //
};
use regions::Regions;
use send::Sending;
use status::Statuses;
use zero_copy::Completions;

struct Binding {
    name: Name,
    /// What carries its messages to other nodes.
    transport: Transport,
    /// The congested ports of the address. A loopback address has no such map.
    local: Option<Arc<LocalCongestion>>,
}

impl Binding {
    /// The address, if an RDMA device serves it.
    fn rdma_address(&self) -> Option<Address> {
        (self.transport == Transport::Rdma).then_some(self.name.address)
    }
}

/// What the transport reaches from its bottom halves, and what sleepers wait for.
#[derive(Default)]
struct State {
    inbound: Inbound,
    statuses: Statuses,
    watch: Watch,
    regions: Regions,
    /// The default destination.
    peer: Option<Name>,
    /// What `SO_RDS_TRANSPORT` has been set to. This and the TOS change under the sender's lock.
    chosen: Option<Transport>,
    tos: u8,
    closed: bool,
}

/// One `AF_RDS` socket.
#[pin_data]
pub(crate) struct Socket {
    sock: Sock,
    namespace: Arc<Namespace<Socket>>,
    /// The namespace's.
    counters: Counters,
    binding: SetOnce<Binding>,
    /// The process that made it.
    owner: Pid,
    /// See [`Self::destroy`].
    is_destroyed: AtomicFlag,
    /// What has been sent and not yet acknowledged.
    account: Arc<Account>,
    /// Those of its zero-copy sends, from the first on.
    completions: SetOnce<Arc<Completions>>,
    /// Where pinned pages are charged.
    memlock: memlock::Accounts,
    /// Serialises sending, and the calls that change how a socket sends.
    #[pin]
    sender: Mutex<Sending>,
    /// Serialises the receiving that may sleep.
    #[pin]
    reader: Mutex<()>,
    #[pin]
    state: BhLock<State>,
    /// Lets go of the sender's blocks. Once that has started it, it holds the socket until `close`.
    #[pin]
    trimming: DelayedWork<Self>,
}

impl Socket {
    /// Where pinned pages and regions are freed that are let go of in atomic context.
    fn cleanup(&self) -> &CountedRef<CleanupQueue> {
        self.namespace.transports().cleanup()
    }

    #[inline(always)]
    fn bound(&self) -> Result<&Binding> {
        self.binding.as_ref().ok_or(ENOTCONN)
    }

    /// The address and the port that it holds.
    fn held_name(&self) -> Option<Name> {
        let binding = self.bound().ok().filter(|_| !self.is_destroyed());
        binding.map(|binding| binding.name)
    }

    /// Whether `recvmsg` has anything to return.
    #[inline]
    fn has_news(&self) -> bool {
        self.state.lock().is_readable() || self.sock.has_error() || self.is_destroyed()
    }
}

impl Protocol for Socket {
    const FAMILY: u32 = AF_RDS;

    type Shared = Namespaces<Self>;

    fn create(
        namespaces: Arc<Namespaces<Self>>,
        sock: Sock,
        kind: u32,
        protocol: i32,
    ) -> Result<Arc<Self>> {
        if kind != SOCK_SEQPACKET || protocol != 0 {
            return Err(ESOCKTNOSUPPORT);
        }
        let namespace = namespaces.get(&sock.net())?;
        let account = Account::new(sock.clone(), namespaces.cgroups.share(&sock)?)?;
        let state = State {
            inbound: Inbound::new(&sock, namespaces.cgroups.share(&sock)?),
            ..State::default()
        };
        let socket = pin_init!(Self {
            sock,
            counters: namespace.counters().clone(),
            namespace,
            binding: SetOnce::new(),
            owner: Pid::current(),
            is_destroyed: AtomicFlag::new(false),
            account,
            completions: SetOnce::new(),
            memlock: namespaces.memlock.clone(),
            sender <- new_mutex!(Sending::default(), "rds socket sender"),
            reader <- new_mutex!((), "rds socket reader"),
            state <- new_bh_lock!(state, c"rds socket"),
            trimming <- DelayedWork::new(kernel::static_lock_class!()),
        });
        let socket = Arc::pin_init(socket, GFP_KERNEL_ACCOUNT)?;
        Namespace::join(&socket.namespace, &socket)?;
        Ok(socket)
    }

    fn release(this: &Arc<Self>, queue: &WaitQueue) {
        close::close(this, queue);
    }

    fn bind(this: &Arc<Self>, address: &[u8]) -> Result {
        names::bind(this, address)
    }

    fn connect(&self, address: &[u8]) -> Result {
        names::connect(self, address)
    }

    fn name(&self, end: End) -> Result<RawAddress> {
        names::report(self, end)
    }

    fn poll(&self) -> u32 {
        let has_room = self.account.is_writable(self.sock.send_limit());
        let has_completions = self.has_completions();
        let mut state = self.state.lock();
        let flag = |flag, condition| if condition { flag } else { 0 };
        flag(poll::READABLE, state.is_readable() || has_completions)
            | flag(poll::WRITABLE, has_room)
            | flag(
                poll::HUNG_UP | poll::READABLE | poll::WRITABLE,
                self.is_destroyed(),
            )
            | flag(poll::ERROR, self.sock.has_error())
            | flag(poll::READABLE | poll::WRITE_BAND, state.watch.take_hint())
    }

    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        options::ioctl(self, command, argument)
    }

    fn set_option(
        this: &Arc<Self>,
        queue: &WaitQueue,
        level: i32,
        name: i32,
        value: OptionIn<'_>,
    ) -> Result {
        options::set(this, queue, level, name, value)
    }

    fn get_option(&self, level: i32, name: i32, value: OptionOut<'_>) -> Result<i32> {
        options::get(self, level, name, value)
    }

    #[inline(always)]
    fn send(this: &Arc<Self>, queue: &WaitQueue, message: Outgoing<'_>) -> Result<usize> {
        send::send(this, queue, message)
    }

    #[inline(always)]
    fn receive(&self, queue: &WaitQueue, message: Incoming<'_>, flags: u32) -> Result<usize> {
        receive::receive(self, queue, message, flags)
    }
}

impl Member for Socket {
    fn ports_cleared(&self, bits: u64) {
        let wakes = self.state.lock().watch.ports_cleared(bits);
        if wakes {
            self.sock.wake_all();
        }
    }

    fn inode(&self) -> u64 {
        self.sock.inode()
    }

    fn cookie(&self) -> u64 {
        self.sock.cookie()
    }
}

impl State {
    fn is_readable(&self) -> bool {
        self.inbound.usage().messages > 0 || self.statuses.has_unread() || self.watch.notice() != 0
    }
}
