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
    connection::{
        Obstacle,
        Route, //
    },
    netns::{
        Backlogs,
        Name,
        Namespace, //
    },
    proto::{
        address::ConnectionKey,
        control::Requests,
        quota::Reserved,
        Header,
        MAX_MESSAGE, //
    },
    session::{
        backlog::Backlog,
        payload::{
            FragCache,
            Payload,
            SMALL, //
        }, //
    },
    stats::Counter,
    sys::compat::{
        ENOTCONN,
        EOPNOTSUPP, //
    },
    sys::net::{
        message::{
            flags::*,
            Outgoing, //
        },
        sock::{
            Timeout,
            WaitQueue, //
        }, //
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
    pub(super) backlogs: Backlogs,
    /// The way to the last destination, and what is queued for it.
    last: Option<(Route, Arc<Backlog>)>,
    /// The port for which the cache is in use. Messages to one port are freed in order.
    port: u16,
    cache: FragCache,
}

impl Sending {
    pub(super) fn has_sent(&self) -> bool {
        self.last.is_some()
    }

    pub(super) fn route(&self) -> Option<&Route> {
        self.last.as_ref().map(|(route, _)| route)
    }

    #[inline]
    fn route_to(
        &mut self,
        socket: &Socket,
        binding: &Binding,
        to: &Name,
    ) -> Result<&(Route, Arc<Backlog>)> {
        if self
            .route()
            .is_none_or(|route| route.key().peer != to.address)
        {
            let key = ConnectionKey {
                local: binding.name.address,
                peer: to.address,
                tos: self.tos,
            };
            let route = Namespace::route(&socket.namespace, key, socket.sock.uid())?;
            self.last = Some((route, self.backlogs.get(key, || socket.account.clone())?));
            self.cache = FragCache::default();
        } else if self.port != to.port {
            self.cache = FragCache::default();
        }
        self.port = to.port;
        self.last.as_ref().ok_or(ENOTCONN)
    }
}

/// How a call waits: not at all, or on the socket's queue for up to `SO_SNDTIMEO` in all.
pub(super) struct Blocking<'a> {
    queue: Option<&'a WaitQueue>,
    /// What is left of the timeout, once the call has had to wait.
    timeout: Option<Timeout>,
}

impl<'a> Blocking<'a> {
    #[inline]
    pub(super) fn new(queue: &'a WaitQueue, may_sleep: bool) -> Self {
        Self {
            queue: may_sleep.then_some(queue),
            timeout: None,
        }
    }

    fn sleep(&mut self, socket: &Socket) -> Option<(&WaitQueue, &mut Timeout)> {
        let timeout = self
            .timeout
            .get_or_insert_with(|| socket.sock.send_timeout());
        Some((self.queue?, timeout))
    }

    /// Waits until `ready`, or fails with `EAGAIN` if the call may not.
    pub(super) fn wait(&mut self, socket: &Socket, ready: impl FnMut() -> bool) -> Result {
        let (queue, timeout) = self.sleep(socket).ok_or(EAGAIN)?;
        queue.wait(timeout, ready)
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
    let mut blocking = Blocking::new(queue, flags & MSG_DONTWAIT == 0);
    let mut prepared = None;
    if !outgoing.control.is_empty() {
        let requests = Requests::parse(outgoing.control).map_err(|_| EINVAL)?;
        prepared = Some(Prepared::new(
            socket,
            binding,
            &to,
            requests,
            &mut blocking,
        )?);
    }

    // The data is not touched before the message is admitted: io_uring retries with the iterator
    // as it is left.
    let (mut sender, reserved) = admit(socket, binding, &to, len, limit, &mut blocking)?;
    let sending = &mut *sender;
    let (route, backlog) = sending.last.as_ref().ok_or(ENOTCONN)?;
    let payload = match len < SMALL {
        true => sending.cache.copy_from_user(outgoing.data),
        // The receiver keeps this memory, so it is that whose cgroup is charged.
        false if route.key().is_loopback() => Payload::from_user(outgoing.data, GFP_KERNEL),
        false => Payload::from_user(outgoing.data, GFP_KERNEL_ACCOUNT),
    };
    let queued = payload.and_then(|payload| {
        let header = Header {
            len: len as u32,
            source_port: binding.name.port,
            dest_port: to.port,
            ..Header::default()
        };
        let mut message = Message::new(header, Body::new(payload, backlog.clone(), to.port));
        message.wants_ack = reserved.wants_ack;
        if let Some(prepared) = &mut prepared {
            prepared.attach(&mut message, route);
        }
        route.send(message)
    });
    queued.inspect_err(|_| route.unreserve(backlog, to.port, len))?;
    drop(sender);
    if let Some(prepared) = prepared {
        prepared.commit();
    }
    Counter::SendQueued.count();
    Counter::CopyFromUser.add(len);
    Ok(len)
}

/// Waits until the port, the peer's allowance and the send buffer have room, and takes that room.
#[inline]
fn admit<'a>(
    socket: &'a Arc<Socket>,
    binding: &Binding,
    to: &Name,
    len: usize,
    mut limit: usize,
    blocking: &mut Blocking<'_>,
) -> Result<(MutexGuard<'a, Sending>, Reserved)> {
    loop {
        let mut sender = socket.sender.lock();
        let (route, backlog) = sender.route_to(socket, binding, to)?;
        let in_buffer = |is_up| socket.account.reserve(backlog, is_up, len, limit);
        let obstacle = match route.reserve(backlog, to.port, len, in_buffer) {
            Ok(reserved) => return Ok((sender, reserved)),
            Err(obstacle) => obstacle,
        };
        let (route, backlog) = (route.clone(), backlog.clone());
        drop(sender);
        if obstacle != Obstacle::SendBuffer {
            await_port(socket, &route, &backlog, to.port, blocking.sleep(socket))?;
            continue;
        }
        Counter::SendQueueFull.count();
        blocking.wait(socket, || {
            limit = socket.sock.send_limit();
            socket.account.has_room_for(&backlog, route.is_up(), limit)
        })?;
    }
}
