// SPDX-License-Identifier: GPL-2.0

//! Regions: local memory that a peer may reach.

use crate::{
    abi::{self, Plain},
    message, options, Buffer, RdsSocket, Refused,
};
use memmap2::MmapOptions;
use socket2::Socket;
use std::{
    io,
    marker::PhantomData,
    net::SocketAddr,
    sync::{atomic::Ordering::Relaxed, Arc},
};

/// The name of a region. It comes with a datagram, or can travel in a payload as a `u64`.
///
/// ```no_run
/// # fn f(region: rds::Region<'_>) -> std::io::Result<()> {
/// let bytes = u64::from(region.cookie()).to_be_bytes();
/// let same = rds::Cookie::from(u64::from_be_bytes(bytes));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cookie(pub(crate) u64);

impl From<u64> for Cookie {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Cookie> for u64 {
    fn from(cookie: Cookie) -> Self {
        cookie.0
    }
}

/// A buffer that is lent to peers. Dropping it releases the registration.
///
/// Every call returns a `Region<'static>`. It borrows nothing and keeps its socket open, so it can
/// be stored, or moved to another thread or task.
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer)
/// # -> std::io::Result<()> {
/// let mut lent: std::collections::HashMap<u32, rds::Region<'static>> = Default::default();
/// lent.insert(7, socket.send_with_region(b"request 7", peer, buffer)?);
/// # Ok(()) }
/// ```
///
/// A peer may write at any time, so there is no slice of the bytes until it has been released:
///
/// ```compile_fail,E0382
/// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer) {
/// let region = socket.send_with_region(b"", peer, buffer);
/// let first = buffer[0];
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transfer to a released region fails"]
pub struct Region<'a> {
    /// It comes first, so that the peer is shut out before the buffer is unmapped.
    registration: Registration,
    buffer: Buffer,
    stays_reachable: bool,
    lifetime: PhantomData<&'a ()>,
}

impl Region<'_> {
    /// What a peer needs to reach it.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, region: rds::Region<'_>)
    /// # -> std::io::Result<()> {
    /// socket.send_to(&u64::from(region.cookie()).to_be_bytes(), peer)?;
    /// # Ok(()) }
    /// ```
    pub fn cookie(&self) -> Cookie {
        self.registration.cookie
    }

    /// The size in bytes.
    ///
    /// ```no_run
    /// # fn f(region: rds::Region<'_>) -> std::io::Result<()> {
    /// println!("{} bytes are lent", region.size());
    /// # Ok(()) }
    /// ```
    pub fn size(&self) -> usize {
        self.buffer.size()
    }

    /// See [`Buffer::read_at`]. It may see a part of a write that is under way.
    ///
    /// ```no_run
    /// # fn f(region: rds::Region<'_>) -> std::io::Result<()> {
    /// let mut header = [0; 16];
    /// region.read_at(0, &mut header);
    /// # Ok(()) }
    /// ```
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        self.buffer.read_at(offset, bytes);
    }

    /// See [`Buffer::write_at`]. A read that is under way may see a part of it.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, mut region: rds::Region<'_>)
    /// # -> std::io::Result<()> {
    /// region.write_at(0, b"next");
    /// socket.send_with_cookie(b"read it again", peer, &region)?;
    /// # Ok(()) }
    /// ```
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        self.buffer.write_at(offset, bytes);
    }

    /// See [`Buffer::read_u64`]. It reads the word in one piece.
    ///
    /// ```no_run
    /// # fn f(region: rds::Region<'_>) -> std::io::Result<()> {
    /// println!("peers have counted to {}", region.read_u64(0));
    /// # Ok(()) }
    /// ```
    pub fn read_u64(&self, offset: usize) -> u64 {
        self.buffer.read_u64(offset)
    }

    /// Ends the registration. rds_rust shuts the peer out now, but the C module may put that off.
    ///
    /// ```no_run
    /// # fn f(region: rds::Region<'_>) -> std::io::Result<()> {
    /// let buffer = region.release()?;
    /// # Ok(()) }
    /// ```
    pub fn release(self) -> io::Result<Buffer> {
        self.end(0)
    }

    /// Ends the registration, and has the C module too shut the peer out now.
    ///
    /// ```no_run
    /// # fn f(region: rds::Region<'_>) -> std::io::Result<()> {
    /// let buffer = region.invalidate()?;
    /// # Ok(()) }
    /// ```
    pub fn invalidate(self) -> io::Result<Buffer> {
        self.end(abi::RDMA_INVALIDATE)
    }

    fn end(mut self, flags: u64) -> io::Result<Buffer> {
        self.registration.free(flags)?;
        self.buffer.set_reachable(self.stays_reachable);
        Ok(self.buffer)
    }
}

#[derive(Debug)]
struct Registration {
    /// It is `None` once the region has been freed.
    socket: Option<Arc<Socket>>,
    cookie: Cookie,
}

impl Registration {
    fn free(&mut self, flags: u64) -> io::Result<()> {
        let Some(socket) = self.socket.take() else {
            return Ok(());
        };
        let cookie = self.cookie.0;
        let arguments = abi::FreeMrArgs { cookie, flags };
        options::set(&socket, abi::FREE_MR, arguments.as_bytes())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // If this fails, closing the socket frees it.
        let _ = self.free(0);
    }
}

/// The datagram that offers a new region, if there is one.
type Offer<'a> = Option<(&'a [u8], SocketAddr)>;

impl RdsSocket {
    /// Registers `buffer` for reading and writing, and sends its cookie along with a datagram.
    ///
    /// On the C module, even a blocking socket fails with `WouldBlock` until the connection is up.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
    /// let region = socket.send_with_region(b"fill this", peer, rds::Buffer::new(4096)?)?;
    /// socket.recv(&mut [])?;
    /// println!("{:?}", &region.release()?[..16]);
    /// # Ok(()) }
    /// ```
    pub fn send_with_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'static>, Refused> {
        self.lend(Some((payload, to)), buffer, abi::RDMA_READWRITE)
    }

    /// Like [`send_with_region`](Self::send_with_region), but a peer can only read the buffer.
    /// A write to it fails with [`RemoteAccess`](crate::TransferError::RemoteAccess).
    ///
    /// Fails with `Unsupported`, and lends nothing, if the module cannot keep writers out. The C
    /// module and the first release of rds_rust cannot.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer)
    /// # -> std::io::Result<()> {
    /// let region = socket.send_with_read_only_region(b"read this", peer, buffer)?;
    /// # Ok(()) }
    /// ```
    pub fn send_with_read_only_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'static>, Refused> {
        match self.require_read_only_regions() {
            Ok(()) => self.lend(Some((payload, to)), buffer, abi::RDMA_READ_ONLY),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// Registers `buffer` for reading and writing, and sends nothing. The C module fails with
    /// `EOPNOTSUPP`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let counter = socket.register(rds::Buffer::new(8)?)?;
    /// # Ok(()) }
    /// ```
    pub fn register(&self, buffer: Buffer) -> Result<Region<'static>, Refused> {
        self.lend(None, buffer, abi::RDMA_READWRITE)
    }

    /// Sends a datagram with the cookie of a region that this socket has, so one registration can
    /// serve many requests. Another socket's region gives `InvalidInput`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, region: rds::Region<'_>)
    /// # -> std::io::Result<()> {
    /// socket.send_with_cookie(b"fill this again", peer, &region)?;
    /// # Ok(()) }
    /// ```
    pub fn send_with_cookie(
        &self,
        payload: &[u8],
        to: SocketAddr,
        region: &Region<'_>,
    ) -> io::Result<usize> {
        let cookie = (abi::CMSG_RDMA_DEST, region.cookie().0);
        // SAFETY: There is no address in a cookie.
        unsafe { message::send(&self.socket, payload, to, cookie) }.map(|()| payload.len())
    }

    /// A module that does not know the flag ignores it, and would let the peer write. Such a
    /// module pins every region for writing, so it gives itself away on a read-only page.
    fn require_read_only_regions(&self) -> io::Result<()> {
        if self.shared.has_read_only_regions.load(Relaxed) {
            return Ok(());
        }
        let page = MmapOptions::new().len(1).populate().map_anon()?;
        let page = page.make_read_only()?;
        let memory = abi::Iovec {
            addr: page.as_ptr().expose_provenance() as u64,
            bytes: 1,
        };
        // SAFETY: Nothing in this process reads the page.
        match unsafe { self.map(None, memory, abi::RDMA_READ_ONLY) } {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => {
                let message = "this RDS module cannot lend memory for reading only";
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            result => drop(result?),
        }
        self.shared.has_read_only_regions.store(true, Relaxed);
        Ok(())
    }

    fn lend(
        &self,
        offer: Offer<'_>,
        mut buffer: Buffer,
        flags: u64,
    ) -> Result<Region<'static>, Refused> {
        let stays_reachable = !self.gives_memory_back_at_once();
        buffer.set_reachable(true);
        // SAFETY: A buffer that is reachable may change at any time.
        match unsafe { self.map(offer, buffer.iovec(), flags) } {
            Ok(registration) => Ok(Region {
                registration,
                buffer,
                stays_reachable,
                lifetime: PhantomData,
            }),
            Err(error) => {
                buffer.set_reachable(stays_reachable);
                Err(Refused { error, buffer })
            }
        }
    }

    /// # Safety
    ///
    /// The process must be ready for `memory` to change at any time.
    unsafe fn map(
        &self,
        offer: Offer<'_>,
        memory: abi::Iovec,
        flags: u64,
    ) -> io::Result<Registration> {
        let (socket, mut cookie) = (&self.socket, 0u64);
        let arguments = abi::GetMrArgs {
            vec: memory,
            cookie_addr: (&raw mut cookie).expose_provenance() as u64,
            flags,
        };
        // SAFETY: The cookie is written during the call, and the caller answers for the memory.
        unsafe {
            match offer {
                Some((payload, to)) => {
                    message::send(socket, payload, to, (abi::CMSG_RDMA_MAP, arguments))
                }
                None => options::set_raw(socket, abi::SOL_RDS, abi::GET_MR, arguments.as_bytes()),
            }
        }?;
        Ok(Registration {
            socket: Some(socket.clone()),
            cookie: Cookie(cookie),
        })
    }
}
