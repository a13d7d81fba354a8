// SPDX-License-Identifier: GPL-2.0

//! `AF_RDS` sockets. `Documentation/sockets.rst` describes what a process sees of them.

#![forbid(unsafe_code)]

mod congestion;
mod inbound;
mod info;
mod names;
mod namespace;
mod operations;
mod options;
mod receive;
mod regions;
mod send;

pub(crate) use namespace::Service;

use crate::{
    proto::{
        address::Address,
        quota::Usage, //
    },
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        net::{
            address::RawAddress,
            family::{
                poll,
                Protocol, //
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
                Timeout,
                WaitQueue, //
            }, //
        }, //
    },
    transport::{
        LocalAddress,
        Node, //
    },
};
use congestion::Watch;
use inbound::Inbound;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex,
        SetOnce, //
    },
};
use namespace::{
    Membership,
    Namespaces, //
};
use operations::Statuses;
use regions::Regions;
use send::Sending;

const AF_RDS: u32 = 21;
const SOCK_SEQPACKET: u32 = 5;

/// An address and a port.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    /// First, because it is the cheaper to compare.
    port: u16,
    address: Address,
}

struct Binding {
    name: Name,
    /// A loopback address has none.
    local: Option<Arc<LocalAddress>>,
}

/// What the transport reaches from its bottom halves, and what sleepers wait for.
#[derive(Default)]
struct State {
    inbound: Inbound,
    /// What has been sent and not yet acknowledged.
    outbound: Usage,
    statuses: Statuses,
    watch: Watch,
    regions: Regions,
    /// The default destination.
    peer: Option<Name>,
    closed: bool,
}

#[pin_data]
pub(crate) struct Socket {
    sock: Sock,
    member: Membership,
    binding: SetOnce<Binding>,
    /// Serialises sending, and the calls that change how a socket sends.
    #[pin]
    sender: Mutex<Sending>,
    /// Serialises receiving.
    #[pin]
    reader: Mutex<()>,
    #[pin]
    state: BhLock<State>,
}

impl Socket {
    fn node(&self) -> &Arc<Node> {
        self.member.node()
    }

    /// Tells it from every other socket.
    fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    fn bound(&self) -> Result<&Binding> {
        self.binding.as_ref().ok_or(ENOTCONN)
    }
}

impl Protocol for Socket {
    const FAMILY: u32 = AF_RDS;

    type Shared = Namespaces;

    fn create(
        namespaces: Arc<Namespaces>,
        sock: Sock,
        kind: u32,
        protocol: i32,
    ) -> Result<Arc<Self>> {
        if kind != SOCK_SEQPACKET || protocol != 0 {
            return Err(ESOCKTNOSUPPORT);
        }
        let member = Namespaces::join(namespaces, sock.net())?;
        let namespace = member.clone();
        let socket = pin_init!(Self {
            sock,
            member,
            binding: SetOnce::new(),
            sender <- new_mutex!(Sending::default(), "rds socket sender"),
            reader <- new_mutex!((), "rds socket reader"),
            state <- new_bh_lock!(State::default(), c"rds socket"),
        });
        let socket = Arc::pin_init(socket, GFP_KERNEL_ACCOUNT).and_then(|socket| {
            namespace.list(&socket)?;
            Ok(socket)
        });
        socket.inspect_err(|_| namespace.leave())
    }

    fn release(this: &Arc<Self>, queue: &WaitQueue) {
        this.stop_receiving();
        this.member.unlist(this);
        // Neither a signal nor the end of the time can fail `close`; they only end the waits.
        if let Some(mut linger) = this.sock.linger() {
            let _ = queue.wait(&mut linger, || this.state.lock().outbound.messages == 0);
        }
        this.cancel(None);
        // The process may reuse an operation's buffers once `close` has returned.
        let mut never = Timeout::NEVER;
        let _ = queue.wait(&mut never, || !this.state.lock().statuses.is_awaiting());
        this.free_regions();
        *this.sender.lock() = Sending::default();
        this.member.leave();
    }

    fn bind(this: &Arc<Self>, address: &[u8]) -> Result {
        names::bind(this, address)
    }

    fn connect(&self, address: &[u8]) -> Result {
        names::connect(self, address)
    }

    fn name(&self, peer: bool) -> Result<RawAddress> {
        names::report(self, peer)
    }

    fn poll(&self) -> u32 {
        let limit = self.sock.send_limit();
        let mut state = self.state.lock();
        let flag = |flag, condition| if condition { flag } else { 0 };
        flag(poll::READABLE, state.is_readable())
            | flag(poll::WRITABLE, state.outbound.admits(limit))
            | flag(poll::READABLE | poll::WRITE_BAND, state.watch.take_hint())
    }

    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        options::ioctl(self, command, argument)
    }

    fn set_option(this: &Arc<Self>, level: i32, name: i32, value: OptionIn<'_>) -> Result {
        options::set(this, level, name, value)
    }

    fn get_option(&self, level: i32, name: i32, value: OptionOut<'_>) -> Result<i32> {
        options::get(self, level, name, value)
    }

    #[inline]
    fn send(this: &Arc<Self>, queue: &WaitQueue, message: Outgoing<'_>) -> Result<usize> {
        send::send(this, queue, message)
    }

    #[inline]
    fn receive(&self, queue: &WaitQueue, message: Incoming<'_>, flags: u32) -> Result<usize> {
        receive::receive(self, queue, message, flags)
    }
}

impl State {
    fn is_readable(&self) -> bool {
        self.inbound.usage().messages > 0 || self.statuses.has_unread() || self.watch.notice() != 0
    }
}
