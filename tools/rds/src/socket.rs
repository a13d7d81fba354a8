// SPDX-License-Identifier: GPL-2.0

//! The socket, its addresses and its descriptor.

use crate::{abi, address, in_flight::InFlight, notifications::Unread, options};
use libc::c_int;
use socket2::Socket;
use std::{
    fmt, io,
    net::{SocketAddr, ToSocketAddrs},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd},
    sync::{atomic::AtomicBool, Arc, OnceLock},
};

/// A bound RDS socket. It has the calls of `std::net::UdpSocket`, but for those of broadcast,
/// multicast and the time to live.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let socket = rds::RdsSocket::bind("192.0.2.2:4000")?;
/// let mut message = [0; 1024];
/// let (length, client) = socket.recv_from(&mut message)?;
/// socket.send_to(&message[..length], client)?;
/// # Ok(()) }
/// ```
///
/// # Dropping it
///
/// The socket closes once its clones and its [`Region`](crate::Region)s have been dropped too.
///
/// The datagrams that it has queued are still delivered, in the background, within the limits
/// `net.rds.orphan_timeout_ms` and `net.rds.max_orphan_bytes`. The C module discards them.
///
/// The drop blocks until the socket's RDMA transfers have ended, even if the socket is
/// non-blocking. It gives up on a peer that makes no progress for `net.rds.peer_timeout_ms`. No one
/// learns the results of those transfers. [`set_linger`](Self::set_linger) changes both rules.
pub struct RdsSocket {
    /// It comes first, so that it is closed before the buffers of its transfers are unmapped.
    pub(crate) socket: Arc<Socket>,
    pub(crate) shared: Arc<Shared>,
}

/// What a socket has in common with its clones.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) in_flight: InFlight,
    pub(crate) unread: Unread,
    pub(crate) has_zero_copy: AtomicBool,
    /// The module is known to honour `RDS_RDMA_READ_ONLY`.
    pub(crate) has_read_only_regions: AtomicBool,
    gives_memory_back_at_once: OnceLock<bool>,
    #[cfg(feature = "tokio")]
    pub(crate) edges: Arc<crate::tokio::Edges>,
}

/// What carries a socket's datagrams to other nodes.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let socket = rds::RdsSocket::bind_with("192.0.2.1:0", rds::Transport::Tcp)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// InfiniBand, RoCE or iWARP.
    Rdma = 0,
    /// TCP, which has no RDMA operations and no types of service.
    Tcp = 2,
    /// Nothing, since its address is a loopback one.
    Loopback = 3,
}

pub(crate) fn open() -> io::Result<Socket> {
    Socket::new(libc::AF_RDS.into(), libc::SOCK_SEQPACKET.into(), None)
}

impl RdsSocket {
    /// Binds to a local address. Port 0 picks a free port.
    ///
    /// It uses RDMA if a device serves the address, and else TCP. Fails with `AddrNotAvailable` if
    /// TCP is needed and has not been turned on.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let socket = rds::RdsSocket::bind("192.0.2.1:0")?;
    /// # Ok(()) }
    /// ```
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        let socket = open()?;
        address::try_each(address, |address| socket.bind(address))?;
        Ok(OwnedFd::from(socket).into())
    }

    /// Like [`bind`](Self::bind), with this `transport` or not at all (`ENOPROTOOPT`).
    ///
    /// If TCP is off, a process with `CAP_NET_ADMIN` turns it on by this, for the whole machine.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let socket = rds::RdsSocket::bind_with("192.0.2.1:0", rds::Transport::Rdma)?;
    /// # Ok(()) }
    /// ```
    pub fn bind_with<A: ToSocketAddrs>(address: A, transport: Transport) -> io::Result<Self> {
        let socket = open()?;
        options::set(&socket, abi::TRANSPORT, &(transport as c_int).to_ne_bytes())?;
        address::try_each(address, |address| socket.bind(address))?;
        Ok(OwnedFd::from(socket).into())
    }

    /// The transport that it is bound with.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let has_rdma = socket.transport()? == rds::Transport::Rdma;
    /// # Ok(()) }
    /// ```
    pub fn transport(&self) -> io::Result<Transport> {
        let number = options::get(&self.socket, abi::TRANSPORT)?;
        let mut known = [Transport::Rdma, Transport::Tcp, Transport::Loopback].into_iter();
        known
            .find(|&each| each as c_int == number)
            .ok_or(io::ErrorKind::Unsupported.into())
    }

    /// Sets the destination of [`send`](Self::send). Unlike UDP, RDS still receives from anyone.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.connect("192.0.2.2:4000")?;
    /// # Ok(()) }
    /// ```
    pub fn connect<A: ToSocketAddrs>(&self, peer: A) -> io::Result<()> {
        address::try_each(peer, |address| self.socket.connect(address))
    }

    /// The address and port that it is bound to.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// println!("listening on {}", socket.local_addr()?);
    /// # Ok(()) }
    /// ```
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        address::from_kernel(&self.socket.local_addr()?)
    }

    /// What was given to [`connect`](Self::connect), or else `NotConnected`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// println!("sending to {}", socket.peer_addr()?);
    /// # Ok(()) }
    /// ```
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        address::from_kernel(&self.socket.peer_addr()?)
    }

    /// Another handle to the same socket. Either can receive the other's completions.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let reader = socket.try_clone()?;
    /// std::thread::spawn(move || reader.recv(&mut [0; 64]));
    /// # Ok(()) }
    /// ```
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            socket: Arc::new(self.socket.try_clone()?),
            shared: self.shared.clone(),
        })
    }

    /// Whether no device touches memory once its region is freed or its transfer has failed.
    ///
    /// The modules that promise so are those that know of paths.
    pub(crate) fn gives_memory_back_at_once(&self) -> bool {
        *self.shared.gives_memory_back_at_once.get_or_init(|| {
            match options::get(&self.socket, abi::PATH_GROUPS) {
                Ok(_) => true,
                Err(error) => error.raw_os_error() == Some(libc::ENOSPC),
            }
        })
    }
}

impl fmt::Debug for RdsSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RdsSocket");
        if let Ok(address) = self.local_addr() {
            fields.field("addr", &address);
        }
        fields.field("fd", &self.as_raw_fd()).finish()
    }
}

impl AsFd for RdsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for RdsSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// The socket knows of no transfer that was started before. It reports the end of one as
/// `InvalidData`.
impl From<OwnedFd> for RdsSocket {
    fn from(fd: OwnedFd) -> Self {
        Self {
            socket: Arc::new(fd.into()),
            shared: Arc::default(),
        }
    }
}

/// Unfinished transfers go on, but their buffers do not come back. If a region still holds the
/// descriptor, this gives a duplicate, and panics if the process can open no more.
impl From<RdsSocket> for OwnedFd {
    fn from(socket: RdsSocket) -> Self {
        let own = Arc::try_unwrap(socket.socket).or_else(|held| held.try_clone());
        own.expect("cannot duplicate the descriptor").into()
    }
}

impl FromRawFd for RdsSocket {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: The caller gives up an open descriptor.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl IntoRawFd for RdsSocket {
    fn into_raw_fd(self) -> RawFd {
        OwnedFd::from(self).into_raw_fd()
    }
}
