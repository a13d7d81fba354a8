// SPDX-License-Identifier: GPL-2.0

//! `sendmsg`.

use super::{
    congestion::await_port,
    names,
    operations::Prepared,
    Binding,
    Socket, //
};
use crate::{
    connection::Route,
    netns::{
        Name,
        Namespace, //
    },
    proto::{
        address::ConnectionKey,
        control::Requests,
        quota::{
            Reserved,
            Usage, //
        },
        Header,
        MAX_MESSAGE, //
    },
    session::{
        message::Sender,
        payload::{
            FragCache,
            Payload,
            SMALL, //
        }, //
    },
    stats::Counter,
    sys::net::{
        message::{
            flags::*,
            Outgoing, //
        },
        sock::WaitQueue, //
    },
    transport::{
        Body,
        Message, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        MutexGuard, //
    }, //
};

/// `write`, `sendmmsg` and io_uring add flags of their own, which change nothing here.
const ACCEPTED_FLAGS: u32 =
    MSG_DONTWAIT | MSG_CMSG_COMPAT | MSG_ZEROCOPY | MSG_EOR | MSG_BATCH | MSG_NOSIGNAL;

#[derive(Default)]
pub(super) struct Sending {
    /// `SO_RDS_TRANSPORT` has been set.
    pub(super) chose_rdma: bool,
    pub(super) tos: u8,
    /// The way to the last destination.
    route: Option<Route>,
    /// The port for which the cache is in use. Messages to one port are freed in order.
    port: u16,
    cache: FragCache,
}

impl Sending {
    pub(super) fn has_sent(&self) -> bool {
        self.route.is_some()
    }

    pub(super) fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    #[inline]
    fn route_to(&mut self, socket: &Socket, binding: &Binding, to: &Name) -> Result<&Route> {
        if self
            .route
            .as_ref()
            .is_none_or(|route| route.key().peer != to.address)
        {
            let key = ConnectionKey {
                local: binding.name.address,
                peer: to.address,
                tos: self.tos,
            };
            self.route = Some(Namespace::route(&socket.namespace, key)?);
            self.cache = FragCache::default();
        } else if self.port != to.port {
            self.cache = FragCache::default();
        }
        self.port = to.port;
        self.route.as_ref().ok_or(ENOTCONN)
    }
}

pub(super) fn send(
    socket: &Arc<Socket>,
    queue: &WaitQueue,
    outgoing: Outgoing<'_>,
) -> Result<usize> {
    let (flags, len) = (outgoing.flags, outgoing.data.len());
    if flags & !ACCEPTED_FLAGS != 0 {
        return Err(EOPNOTSUPP);
    }
    let (binding, to) = names::destination(socket, outgoing.name)?;
    let limit = socket.sock.send_limit();
    if len > MAX_MESSAGE || len > limit {
        return Err(EMSGSIZE);
    } else if flags & MSG_ZEROCOPY != 0 {
        // Only the C module's TCP transport can do it.
        return Err(if socket.sock.wants_zero_copy() {
            EOPNOTSUPP
        } else {
            EINVAL
        });
    }
    socket.sock.take_error()?;
    let mut prepared = None;
    if !outgoing.control.is_empty() {
        let requests = Requests::parse(outgoing.control).map_err(|_| EINVAL)?;
        prepared = Some(Prepared::new(socket, binding, &to, requests)?);
    }

    // The data is not touched before the message is admitted: io_uring retries with the iterator
    // as it is left.
    let queue = (flags & MSG_DONTWAIT == 0).then_some(queue);
    let (mut sender, reserved) = admit(socket, binding, &to, len, limit, queue)?;
    let sending = &mut *sender;
    let payload = match len < SMALL {
        true => sending.cache.copy_from_user(outgoing.data),
        false => Payload::from_user(outgoing.data),
    };
    let queued = payload.and_then(|payload| {
        let header = Header {
            len: len as u32,
            source_port: binding.name.port,
            dest_port: to.port,
            ..Header::default()
        };
        let body = Body::new(payload, socket.account.clone(), to.port);
        let mut message = Message::new(header, body);
        message.wants_ack = reserved.wants_ack;
        let route = sending.route().ok_or(ENOTCONN)?;
        if let Some(prepared) = &mut prepared {
            prepared.attach(&mut message, route);
        }
        route.send(message)
    });
    drop(sender);
    queued.inspect_err(|_| socket.account.released(Usage::message(len)))?;
    if let Some(prepared) = prepared {
        prepared.commit();
    }
    Counter::SendQueued.count();
    Counter::CopyFromUser.add(len);
    Ok(len)
}

/// Waits, on `queue` if there is one, until the port is clear and the send buffer has room, and
/// takes that room.
#[inline]
fn admit<'a>(
    socket: &'a Arc<Socket>,
    binding: &Binding,
    to: &Name,
    len: usize,
    mut limit: usize,
    queue: Option<&WaitQueue>,
) -> Result<(MutexGuard<'a, Sending>, Reserved)> {
    let mut timeout = None;
    loop {
        let mut sender = socket.sender.lock();
        let route = sender.route_to(socket, binding, to)?;
        if route.is_congested(to.port) {
            let route = route.clone();
            drop(sender);
            await_port(socket, &route, to.port, queue)?;
            continue;
        }
        if let Some(reserved) = socket.account.reserve(len, limit) {
            return Ok((sender, reserved));
        }
        drop(sender);
        Counter::SendQueueFull.count();
        let timeout = timeout.get_or_insert_with(|| socket.sock.send_timeout());
        queue.ok_or(EAGAIN)?.wait(timeout, || {
            limit = socket.sock.send_limit();
            socket.account.has_room(limit)
        })?;
    }
}
