// SPDX-License-Identifier: GPL-2.0

//! `sendmsg` and `recvmsg`, and the layout of their control messages.

use crate::{
    abi::{self, Plain},
    address, Cookie, Datagram, PortSet,
};
use libc::{c_int, msghdr};
use socket2::{MaybeUninitSlice, SockAddr, Socket};
use std::{
    io, iter,
    mem::{self, MaybeUninit},
    net::SocketAddr,
    os::fd::AsRawFd,
    ptr,
};

const WORD: usize = size_of::<usize>();
/// A `cmsghdr` is a length, a level and a type.
const HEADER: usize = WORD + 8;
/// An `rds_rdma_notify`. With room for only one, the kernel keeps the others queued.
const PLAIN_ROOM: usize = HEADER + 16;
/// A region's cookie and an `rds_zcopy_cookies`, which can come with the same datagram.
const ZERO_COPY_ROOM: usize = HEADER + 8 + HEADER + 40;

/// Sends a datagram with one control message.
///
/// # Safety
///
/// The addresses in `control` must be valid for what the kernel does with a message of its type.
pub(crate) unsafe fn send(
    socket: &Socket,
    payload: &[u8],
    to: SocketAddr,
    control: (c_int, impl Plain),
) -> io::Result<()> {
    // SAFETY: The payload is borrowed for the call, and the caller answers for the rest.
    unsafe { send_parts(socket, &[iovec(payload)], to, control, 0) }
}

/// The same with flags, and with a payload that need not be borrowed.
///
/// # Safety
///
/// As for [`send`]. The payload must be valid for as long as `flags` let the kernel read it.
pub(crate) unsafe fn send_parts(
    socket: &Socket,
    payload: &[libc::iovec],
    to: SocketAddr,
    (kind, body): (c_int, impl Plain),
    flags: c_int,
) -> io::Result<()> {
    let (to, body) = (to.into(), body.as_bytes());
    let mut control = [
        &(HEADER + body.len()).to_ne_bytes()[..],
        &abi::SOL_RDS.to_ne_bytes(),
        &kind.to_ne_bytes(),
        body,
    ]
    .concat();
    let mut header = send_header(payload, &to);
    header.msg_controllen = control.len() as _;
    header.msg_control = control.as_mut_ptr().cast();
    // SAFETY: What the header points to outlives the call, and the caller answers for the rest.
    abi::check(unsafe { libc::sendmsg(socket.as_raw_fd(), &header, flags) }).map(drop)
}

/// For the kernel to read.
pub(crate) fn iovec(bytes: &[u8]) -> libc::iovec {
    libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

/// It points to both arguments, for the kernel to read.
pub(crate) fn send_header(payload: &[libc::iovec], to: &SockAddr) -> msghdr {
    let mut header = empty_header();
    header.msg_namelen = to.len();
    header.msg_name = to.as_ptr().cast_mut().cast();
    header.msg_iovlen = payload.len() as _;
    header.msg_iov = payload.as_ptr().cast_mut();
    header
}

/// A control message that is no part of a datagram.
pub(crate) enum Notification {
    Status { token: u64, status: i32 },
    ZeroCopy { cookie: u32 },
    Uncongested(PortSet),
}

/// Where the kernel puts all of one received message but its payload.
pub(crate) struct Metadata {
    /// It has room for a `sockaddr_in` too, which is much less than socket2 would clear and copy.
    from: libc::sockaddr_in6,
    control: [u8; ZERO_COPY_ROOM],
}

impl Metadata {
    pub(crate) fn new() -> Self {
        Self {
            // SAFETY: It holds only integers.
            from: unsafe { mem::zeroed() },
            control: [0; ZERO_COPY_ROOM],
        }
    }

    /// It points into `self` and `payload`.
    pub(crate) fn header(
        &mut self,
        payload: &mut [MaybeUninitSlice<'_>],
        has_zero_copy: bool,
    ) -> msghdr {
        let mut header = empty_header();
        header.msg_namelen = size_of_val(&self.from) as _;
        header.msg_name = (&raw mut self.from).cast();
        // socket2 promises that its slices are laid out as `iovec`.
        header.msg_iovlen = payload.len() as _;
        header.msg_iov = payload.as_mut_ptr().cast();
        header.msg_control = self.control.as_mut_ptr().cast();
        header.msg_controllen = match has_zero_copy {
            true => ZERO_COPY_ROOM,
            false => PLAIN_ROOM,
        } as _;
        header
    }

    /// Passes on the notifications of a call that returned `length`, and gives its datagram.
    pub(crate) fn parse(
        &self,
        header: &msghdr,
        length: usize,
        mut notify: impl FnMut(Notification),
    ) -> Option<Datagram> {
        let mut cookie = None;
        let used: usize = header.msg_controllen as _;
        for (kind, body) in control_messages(&self.control[..used]) {
            let word = field(body, 0).map(u64::from_ne_bytes);
            match (kind, word) {
                (abi::CMSG_RDMA_DEST, _) => cookie = word.map(Cookie),
                (abi::CMSG_CONG_UPDATE, Some(ports)) => {
                    notify(Notification::Uncongested(PortSet(ports)))
                }
                (abi::CMSG_RDMA_STATUS, Some(token)) => {
                    let status = field(body, 8).map_or(-1, i32::from_ne_bytes);
                    notify(Notification::Status { token, status });
                }
                (abi::CMSG_ZCOPY_COMPLETION, _) => {
                    let mut words = (0..).map_while(|n| field(body, 4 * n).map(u32::from_ne_bytes));
                    let count = words.next().unwrap_or(0) as usize;
                    for cookie in words.take(count) {
                        notify(Notification::ZeroCopy { cookie });
                    }
                }
                _ => {}
            }
        }
        Some(Datagram {
            length,
            truncated: header.msg_flags & libc::MSG_TRUNC != 0,
            // Only a datagram has a sender.
            from: address::sender(&self.from)?,
            cookie,
        })
    }
}

fn empty_header() -> msghdr {
    // SAFETY: It holds only integers and pointers.
    unsafe { mem::zeroed() }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// The type and the body of each one at `SOL_RDS`.
fn control_messages(mut rest: &[u8]) -> impl Iterator<Item = (c_int, &[u8])> {
    let all = iter::from_fn(move || {
        let length = usize::from_ne_bytes(field(rest, 0)?);
        let level = c_int::from_ne_bytes(field(rest, WORD)?);
        let kind = c_int::from_ne_bytes(field(rest, WORD + 4)?);
        let body = rest.get(HEADER..length)?;
        rest = rest.get(length.next_multiple_of(WORD)..).unwrap_or(&[]);
        Some((level, kind, body))
    });
    all.filter_map(|(level, kind, body)| (level == abi::SOL_RDS).then_some((kind, body)))
}

/// `bytes`, in the form in which the kernel is given memory to receive into.
///
/// # Safety
///
/// Only initialized bytes may be written to the result.
pub(crate) unsafe fn as_uninit(bytes: &mut [u8]) -> MaybeUninitSlice<'_> {
    // SAFETY: The two types have one layout, and the result takes over the borrow.
    MaybeUninitSlice::new(unsafe { &mut *(ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) })
}
