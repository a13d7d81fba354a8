// SPDX-License-Identifier: GPL-2.0

//! `sendmsg` and `recvmsg`, with one control message at most.

use crate::{abi, address, Cookie, Datagram, PortSet};
use libc::{c_int, cmsghdr};
use std::{
    io, mem,
    net::SocketAddr,
    os::fd::{AsRawFd, BorrowedFd},
};

#[repr(C)]
struct Control<T> {
    header: cmsghdr,
    body: T,
}

impl<T> Control<T> {
    fn new(kind: c_int, body: T) -> Self {
        const { assert!(mem::offset_of!(Self, body) == size_of::<cmsghdr>()) };
        // SAFETY: The header holds only integers.
        let mut header: cmsghdr = unsafe { mem::zeroed() };
        header.cmsg_len = (size_of::<cmsghdr>() + size_of::<T>()) as _;
        header.cmsg_level = abi::SOL_RDS;
        header.cmsg_type = kind;
        Self { header, body }
    }

    fn message(&mut self, data: &mut libc::iovec) -> libc::msghdr {
        // SAFETY: The structure holds only integers and raw pointers.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut *self).cast();
        message.msg_controllen = size_of::<Self>() as _;
        message
    }
}

/// Sends a datagram with a control message.
///
/// # Safety
///
/// The addresses in `body` must be valid for what the kernel does with a message of this `kind`.
pub(crate) unsafe fn send<T>(
    socket: BorrowedFd<'_>,
    payload: &[u8],
    to: SocketAddr,
    kind: c_int,
    body: T,
) -> io::Result<()> {
    let to = address::Outgoing::new(to);
    let mut data = libc::iovec {
        iov_base: payload.as_ptr().cast_mut().cast(),
        iov_len: payload.len(),
    };
    let mut control = Control::new(kind, body);
    let mut message = control.message(&mut data);
    message.msg_name = to.as_bytes().as_ptr().cast_mut().cast();
    message.msg_namelen = to.as_bytes().len() as _;
    // SAFETY: What `message` points to is alive and only read. The caller answers for `body`.
    abi::check(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, 0) }).map(drop)
}

pub(crate) enum Received {
    Datagram(Datagram),
    Status(abi::RdmaNotify),
    Uncongested(PortSet),
}

pub(crate) fn receive(socket: BorrowedFd<'_>, payload: &mut [u8]) -> io::Result<Received> {
    let mut from = address::Incoming::new();
    let mut data = libc::iovec {
        iov_base: payload.as_mut_ptr().cast(),
        iov_len: payload.len(),
    };
    // With room for one status, the kernel keeps the others queued.
    // The other bodies are a single `u64`, which lands in `user_token`.
    let body = abi::RdmaNotify {
        user_token: 0,
        status: 0,
    };
    let mut control = Control::new(0, body);
    let mut message = control.message(&mut data);
    message.msg_name = (&raw mut from).cast();
    message.msg_namelen = address::Incoming::SIZE;
    // SAFETY: What `message` points to is alive, writable and as long as it says.
    let length = abi::check(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, 0) })?;

    let Control { header, body } = control;
    let kind = (header.cmsg_level == abi::SOL_RDS).then_some(header.cmsg_type);
    Ok(match kind {
        Some(abi::CMSG_RDMA_STATUS) => Received::Status(body),
        Some(abi::CMSG_CONG_UPDATE) => Received::Uncongested(PortSet(body.user_token)),
        _ => Received::Datagram(Datagram {
            length: length as usize,
            truncated: message.msg_flags & libc::MSG_TRUNC != 0,
            from: from.get().ok_or(io::ErrorKind::InvalidData)?,
            cookie: (kind == Some(abi::CMSG_RDMA_DEST)).then_some(Cookie(body.user_token)),
        }),
    })
}
