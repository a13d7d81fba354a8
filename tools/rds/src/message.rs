// SPDX-License-Identifier: GPL-2.0

//! `sendmsg` and `recvmsg`, with one control message at most.

use crate::{
    abi::{self, Plain},
    address, Cookie, Datagram, PortSet,
};
use libc::{c_int, cmsghdr};
use socket2::{MaybeUninitSlice, MsgHdr, MsgHdrMut, Socket};
use std::{
    io::{self, IoSlice},
    mem::{self, MaybeUninit},
    net::SocketAddr,
    ptr, slice,
};

/// One control message. socket2 takes these as bytes, and leaves their layout to its caller.
#[repr(C)]
struct Control<T> {
    header: cmsghdr,
    body: T,
}

impl<T> Control<T> {
    fn new(kind: c_int, body: T) -> Self {
        const { assert!(size_of::<Self>() == size_of::<cmsghdr>() + size_of::<T>()) };
        // SAFETY: The header holds only integers.
        let mut header: cmsghdr = unsafe { mem::zeroed() };
        header.cmsg_len = size_of::<Self>() as _;
        header.cmsg_level = abi::SOL_RDS;
        header.cmsg_type = kind;
        Self { header, body }
    }
}

// SAFETY: Neither field has padding, and `new` asserts that there is none around them.
unsafe impl<T: Plain> Plain for Control<T> {}

/// Sends a datagram with a control message.
///
/// # Safety
///
/// The addresses in `body` must be valid for what the kernel does with a message of this `kind`.
pub(crate) unsafe fn send(
    socket: &Socket,
    payload: &[u8],
    to: SocketAddr,
    kind: c_int,
    body: impl Plain,
) -> io::Result<()> {
    let (to, data, control) = (to.into(), [IoSlice::new(payload)], Control::new(kind, body));
    let message = MsgHdr::new()
        .with_addr(&to)
        .with_buffers(&data)
        .with_control(control.as_bytes());
    socket.sendmsg(&message, 0).map(drop)
}

pub(crate) enum Received {
    Datagram(Datagram),
    Status(abi::RdmaNotify),
    Uncongested(PortSet),
}

pub(crate) fn receive(socket: &Socket, payload: &mut [u8]) -> io::Result<Received> {
    let mut from = address::empty();
    // With room for one status, the kernel keeps the others queued.
    // The other bodies are a single `u64`, which lands in `user_token`.
    let body = abi::RdmaNotify {
        user_token: 0,
        status: 0,
    };
    let mut control = Control::new(0, body);
    // SAFETY: Only the kernel writes through these slices. It stores only initialized bytes, and
    // any such bytes are valid for both values.
    let (payload, room) = unsafe { (as_uninit(payload), as_uninit(&mut control)) };
    let mut data = [MaybeUninitSlice::new(payload)];
    let mut message = MsgHdrMut::new()
        .with_addr(&mut from)
        .with_buffers(&mut data)
        .with_control(room);
    let length = socket.recvmsg(&mut message, 0)?;
    let truncated = message.flags().is_truncated();

    let Control { header, body } = control;
    let kind = (header.cmsg_level == abi::SOL_RDS).then_some(header.cmsg_type);
    Ok(match kind {
        Some(abi::CMSG_RDMA_STATUS) => Received::Status(body),
        Some(abi::CMSG_CONG_UPDATE) => Received::Uncongested(PortSet(body.user_token)),
        _ => Received::Datagram(Datagram {
            length,
            truncated,
            from: address::from_kernel(&from)?,
            cookie: (kind == Some(abi::CMSG_RDMA_DEST)).then_some(Cookie(body.user_token)),
        }),
    })
}

/// The bytes of `value`, in the form in which socket2 takes memory to receive into.
///
/// # Safety
///
/// What is written to the slice must leave a valid `T`.
unsafe fn as_uninit<T: ?Sized>(value: &mut T) -> &mut [MaybeUninit<u8>] {
    let size = size_of_val(value);
    // SAFETY: The slice covers exactly `value`, and takes over its borrow.
    unsafe { slice::from_raw_parts_mut(ptr::from_mut(value).cast(), size) }
}
