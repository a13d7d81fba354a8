// SPDX-License-Identifier: GPL-2.0

//! Regions that a peer may reach, and transfers to and from a peer's regions.

use crate::{
    abi::{self, Plain},
    message, socket, Buffer, Completion, RdsSocket, TransferError,
};
use memmap2::MmapOptions;
use std::{
    collections::BTreeMap,
    error::Error,
    fmt, io,
    net::SocketAddr,
    sync::{atomic::Ordering::Relaxed, Mutex, MutexGuard, PoisonError},
};

/// The name of a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub(crate) u64);

/// Which way a transfer moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer's region to the local buffer.
    Read,
    /// From the local buffer to the peer's region.
    Write,
}

/// An RDMA read or write of a whole buffer.
#[derive(Debug)]
pub struct Transfer {
    /// Which way the data goes.
    pub direction: Direction,
    /// The peer's region.
    pub cookie: Cookie,
    /// Where in the region to start.
    pub offset: u64,
    /// The local memory. It comes back in the [`Completion`].
    pub buffer: Buffer,
}

/// Tells a socket's transfers apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransferId(pub(crate) u64);

/// A send that failed, with the buffer for another try.
#[derive(Debug)]
pub struct Refused {
    /// The cause.
    pub error: io::Error,
    /// The buffer, untouched.
    pub buffer: Buffer,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl Error for Refused {}

/// A buffer that is lent to a peer. Dropping it releases the registration.
///
/// It cannot outlive its socket:
///
/// ```compile_fail,E0505
/// # fn offer(socket: rds::RdsSocket, to: std::net::SocketAddr, buffer: rds::Buffer) {
/// let region = socket.send_with_region(b"", to, buffer);
/// drop(socket);
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transfer to a released region fails"]
pub struct Region<'socket> {
    registration: Registration<'socket>,
    buffer: Buffer,
}

impl Region<'_> {
    /// Ends the registration. rds_rust shuts the peer out now, but the C module may put that off.
    pub fn release(mut self) -> io::Result<Buffer> {
        self.registration.free(0).map(|()| self.buffer)
    }

    /// Ends the registration, and has the C module too shut the peer out now.
    pub fn invalidate(mut self) -> io::Result<Buffer> {
        let freed = self.registration.free(abi::RDMA_INVALIDATE);
        freed.map(|()| self.buffer)
    }
}

#[derive(Debug)]
struct Registration<'socket> {
    socket: &'socket RdsSocket,
    cookie: Option<u64>,
}

impl Registration<'_> {
    fn free(&mut self, flags: u64) -> io::Result<()> {
        let Some(cookie) = self.cookie.take() else {
            return Ok(());
        };
        let arguments = abi::FreeMrArgs { cookie, flags };
        socket::set_option(&self.socket.socket, abi::FREE_MR, arguments.as_bytes())
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        // If this fails, closing the socket frees it.
        let _ = self.free(0);
    }
}

/// The buffers of a socket's unfinished transfers.
#[derive(Debug, Default)]
pub(crate) struct InFlight(Mutex<Tokens>);

#[derive(Debug, Default)]
struct Tokens {
    last: u64,
    buffers: BTreeMap<u64, Buffer>,
}

impl InFlight {
    pub(crate) fn complete(&self, status: abi::RdmaNotify) -> io::Result<Completion> {
        let (token, status) = (status.user_token, status.status);
        Ok(Completion {
            id: TransferId(token),
            result: TransferError::check(status),
            buffer: self.take(token).ok_or_else(|| {
                let message = format!("status {status} of an unknown transfer, with token {token}");
                io::Error::new(io::ErrorKind::InvalidData, message)
            })?,
        })
    }

    fn add(&self, buffer: Buffer) -> u64 {
        let mut tokens = self.lock();
        tokens.last += 1;
        let token = tokens.last;
        tokens.buffers.insert(token, buffer);
        token
    }

    fn take(&self, token: u64) -> Option<Buffer> {
        self.lock().buffers.remove(&token)
    }

    fn lock(&self) -> MutexGuard<'_, Tokens> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RdsSocket {
    /// Registers `buffer` for reading and writing, and sends its cookie along with a datagram.
    ///
    /// On the C module, even a blocking socket fails with `WouldBlock` until the connection is up.
    pub fn send_with_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'_>, Refused> {
        self.lend(payload, to, buffer, abi::RDMA_READWRITE)
    }

    /// Like [`send_with_region`](Self::send_with_region), but a peer can only read the buffer.
    /// A write to it fails with [`TransferError::RemoteAccess`].
    ///
    /// Fails with `Unsupported`, and lends nothing, if the module cannot keep writers out. The C
    /// module and the first release of rds_rust cannot.
    pub fn send_with_read_only_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'_>, Refused> {
        match self.require_read_only_regions() {
            Ok(()) => self.lend(payload, to, buffer, abi::RDMA_READ_ONLY),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// A module that does not know the flag ignores it, and would let the peer write. Such a
    /// module pins every region for writing, so it gives itself away on a read-only page.
    fn require_read_only_regions(&self) -> io::Result<()> {
        if self.has_read_only_regions.load(Relaxed) {
            return Ok(());
        }
        let page = MmapOptions::new().len(1).populate().map_anon()?;
        let page = page.make_read_only()?;
        let mut cookie = 0u64;
        let arguments = abi::GetMrArgs {
            vec: abi::Iovec {
                addr: page.as_ptr().expose_provenance() as u64,
                bytes: 1,
            },
            cookie_addr: (&raw mut cookie).expose_provenance() as u64,
            flags: abi::RDMA_READ_ONLY,
        };
        // SAFETY: The cookie is written during the call. Nothing in this process reads the page.
        match unsafe { socket::set_raw_option(&self.socket, abi::GET_MR, arguments.as_bytes()) } {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => {
                let message = "this RDS module cannot lend memory for reading only";
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            result => result?,
        }
        drop(Registration {
            socket: self,
            cookie: Some(cookie),
        });
        self.has_read_only_regions.store(true, Relaxed);
        Ok(())
    }

    fn lend(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
        flags: u64,
    ) -> Result<Region<'_>, Refused> {
        let mut cookie = 0u64;
        let arguments = abi::GetMrArgs {
            vec: buffer.iovec(),
            cookie_addr: (&raw mut cookie).expose_provenance() as u64,
            flags,
        };
        // SAFETY: The cookie is written during the call. A `Buffer` may change at any time.
        match unsafe { message::send(&self.socket, payload, to, abi::CMSG_RDMA_MAP, arguments) } {
            Ok(()) => Ok(Region {
                registration: Registration {
                    socket: self,
                    cookie: Some(cookie),
                },
                buffer,
            }),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// Starts a transfer. The datagram reaches the peer after the data has moved.
    ///
    /// The socket holds the buffer until [`recv_event`](Self::recv_event) returns it. Only a
    /// receive tells of a failure, so wait for the [`Completion`] before dropping the socket.
    pub fn send_with_transfer(
        &self,
        payload: &[u8],
        to: SocketAddr,
        transfer: Transfer,
    ) -> Result<TransferId, Refused> {
        let local = transfer.buffer.iovec();
        // Before sending, since another thread may receive the status at once.
        let token = self.in_flight.add(transfer.buffer);
        let direction = match transfer.direction {
            // Without the fence, the datagram could overtake the read.
            Direction::Read => abi::RDMA_FENCE,
            Direction::Write => abi::RDMA_READWRITE,
        };
        let arguments = abi::RdmaArgs {
            cookie: transfer.cookie.0,
            remote_vec: abi::Iovec {
                addr: transfer.offset,
                bytes: local.bytes,
            },
            local_vec_addr: (&raw const local).expose_provenance() as u64,
            nr_local: 1,
            flags: direction | abi::RDMA_NOTIFY_ME,
            user_token: token,
        };
        // SAFETY: `local` is read during the call. A `Buffer` may change at any time.
        match unsafe { message::send(&self.socket, payload, to, abi::CMSG_RDMA_ARGS, arguments) } {
            Ok(()) => Ok(TransferId(token)),
            Err(error) => {
                let buffer = self.in_flight.take(token);
                let buffer = buffer.expect("a refused transfer has no status");
                Err(Refused { error, buffer })
            }
        }
    }
}
