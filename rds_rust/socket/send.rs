// SPDX-License-Identifier: GPL-2.0

//! `sendmsg`.

use super::{
    blocks::Blocks,
    congestion::await_port,
    names,
    operations::Prepared,
    zero_copy::ZeroCopy,
    Binding,
    Socket, //
};
use crate::{
    connection::{
        Host,
        Obstacle,
        Route, //
    },
    netns::{
        Destination,
        Destinations,
        Namespace, //
    },
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        control::Requests,
        wire::native::RECORD_LEN,
        Header,
        MAX_MESSAGE, //
    },
    session::{
        backlog::Backlog,
        payload::{
            Payload,
            SMALL, //
        }, //
    },
    stats::Counter,
    sys::compat::{
        EHOSTUNREACH,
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
    iov::IovIterSource,
    prelude::*,
    sync::Arc, //
};

/// `write`, `sendmmsg` and io_uring add flags of their own, which change nothing here.
const ACCEPTED_FLAGS: u32 = MSG_DONTWAIT | MSG_CMSG_COMPAT | MSG_EOR | MSG_BATCH | MSG_NOSIGNAL;

#[derive(Default)]
pub(super) struct Sending {
    pub(super) destinations: Destinations,
    pub(super) blocks: Blocks,
    /// Keeps the connection of the latest send from being evicted.
    pub(super) latest: Option<Route>,
}

impl Sending {
    pub(super) fn has_sent(&self) -> bool {
        !self.destinations.is_empty()
    }

    /// The way to a peer, and what is queued for it. The peer is among the destinations from now on.
    fn route_to(
        &mut self,
        socket: &Socket,
        binding: &Binding,
        peer: &Address,
    ) -> Result<(Route, Arc<Backlog>)> {
        if let Some(known) = self.destinations.get(peer) {
            if let Some(route) = known.connection.as_ref().and_then(Route::revive) {
                return Ok((route, known.backlog.clone()));
            }
        }
        let key = match self.destinations.get(peer) {
            Some(known) => *known.backlog.key(),
            None => socket.key_to(binding, peer),
        };
        let route = Namespace::route(&socket.namespace, key, socket.sock.uid())?;
        let connection = route.connection().clone();
        self.destinations
            .add(connection, || socket.account.clone())?;
        let added = self.destinations.get(peer).ok_or(ENOTCONN)?;
        Ok((route, added.backlog.clone()))
    }

    /// Copies a message that has been admitted.
    fn copy(
        &mut self,
        socket: &Arc<Socket>,
        key: &ConnectionKey,
        data: &mut IovIterSource<'_>,
    ) -> Result<Payload> {
        let is_large = data.len() >= SMALL;
        if is_large && key.is_loopback() {
            // The receiver keeps this memory, so it is that whose cgroup is charged.
            return Payload::from_user(data, GFP_KERNEL);
        }
        let open = &mut self.destinations.get(&key.peer).ok_or(ENOTCONN)?.block;
        let payload = Payload::gather(data, GFP_KERNEL_ACCOUNT, |data, len| {
            let block = self.blocks.room(socket, open, len)?;
            block.append_from(data, len)?;
            Ok(block.take())
        });
        if is_large {
            self.blocks.filled(open);
        }
        payload
    }
}

impl Socket {
    /// The connection to `peer`. TCP leaves the addresses of its own namespace to memory.
    fn key_to(&self, binding: &Binding, peer: &Address) -> ConnectionKey {
        let tos = self.state.lock().tos;
        let mut key = ConnectionKey {
            local: binding.name.address,
            peer: *peer,
            tos,
            transport: binding.transport,
        };
        let tcp = self.namespace.transports().tcp();
        if key.has_loopback_address() || (key.transport == Transport::Tcp && tcp.is_local(peer)) {
            key.transport = Transport::Loopback;
        }
        key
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
    pub(super) fn wait(&mut self, socket: &Socket, mut ready: impl FnMut() -> bool) -> Result {
        let (queue, timeout) = self.sleep(socket).ok_or(EAGAIN)?;
        queue.wait(timeout, || socket.is_destroyed() || ready())?;
        socket.check_alive()
    }
}

#[inline(always)]
pub(super) fn send(
    socket: &Arc<Socket>,
    queue: &WaitQueue,
    mut outgoing: Outgoing<'_>,
) -> Result<usize> {
    let len = outgoing.data().len();
    match send_at_once(socket, &mut outgoing, len) {
        Some(result) => result,
        None => send_when_admitted(socket, queue, outgoing, len),
    }?;
    socket
        .counters
        .count_message(Counter::SendQueued, Counter::CopyFromUser, len);
    Ok(len)
}

/// Sends a small, plain message to a known peer, if nothing stands in its way. It is copied first,
/// so that the connection is locked only once. After `None`, `outgoing` is as it was.
#[inline(always)]
fn send_at_once(socket: &Arc<Socket>, outgoing: &mut Outgoing<'_>, len: usize) -> Option<Result> {
    let is_plain = outgoing.flags() & !ACCEPTED_FLAGS == 0 && outgoing.control().is_empty();
    let limit = socket.sock.send_limit();
    if !is_plain || len >= SMALL || len > limit || socket.sock.has_error() {
        return None;
    }
    let source_port = socket.bound().ok()?.name.port;
    let (peer, dest_port) = names::unchecked_destination(socket, outgoing.name())?;
    let sending = &mut *socket.sender.lock();
    let Destination {
        backlog,
        connection,
        block,
    } = sending.destinations.get(peer)?;
    let connection = connection.as_ref().filter(|known| known.has_links())?;
    if !matches!(&sending.latest, Some(latest) if Arc::ptr_eq(latest.connection(), connection)) {
        // If it has been evicted, nothing is sent here, and the longer way replaces this.
        sending.latest = Some(Route::new(connection));
    }
    let block = sending.blocks.room(socket, block, RECORD_LEN + len).ok()?;
    let (account, backlog) = (&*socket.account, &*backlog);
    block.offer::<RECORD_LEN, _>(
        outgoing.data(),
        len,
        #[inline(always)]
        |block| {
            connection.send_record(
                backlog,
                Header::new(len, source_port, dest_port),
                #[inline(always)]
                || account.reserve_with_ease(backlog, len, limit),
                move |is_up| account.reserve(backlog, is_up, len, limit),
                block,
            )
        },
    )
}

/// Sends any message, and waits for that if it may.
#[inline(never)]
fn send_when_admitted(
    socket: &Arc<Socket>,
    queue: &WaitQueue,
    mut outgoing: Outgoing<'_>,
    len: usize,
) -> Result {
    let flags = outgoing.flags();
    if flags & !(ACCEPTED_FLAGS | MSG_ZEROCOPY) != 0 {
        return Err(EOPNOTSUPP);
    }
    // This comes first, since destroying a socket also clears its default destination.
    socket.check_alive()?;
    let (binding, to) = names::destination(socket, outgoing.name())?;
    let mut limit = socket.sock.send_limit();
    if len > MAX_MESSAGE || len > limit {
        return Err(EMSGSIZE);
    }
    let is_zero_copy = flags & MSG_ZEROCOPY != 0;
    if is_zero_copy && socket.sock.wants_zero_copy() && binding.transport == Transport::Loopback {
        return Err(EOPNOTSUPP);
    } else if is_zero_copy && (!socket.sock.wants_zero_copy() || outgoing.control().is_empty()) {
        return Err(EINVAL);
    }
    socket.sock.take_error()?;
    let mut blocking = Blocking::new(queue, flags & MSG_DONTWAIT == 0);
    let (mut prepared, mut zero_copy) = (None, None);
    if !outgoing.control().is_empty() {
        let requests = Requests::parse(outgoing.control()).map_err(|_| EINVAL)?;
        match (requests.zero_copy, is_zero_copy) {
            (Some(cookie), true) if len > 0 => {
                zero_copy = Some(ZeroCopy::new(
                    socket,
                    cookie,
                    outgoing.data(),
                    &mut blocking,
                )?)
            }
            (None, false) => {}
            _ => return Err(EINVAL),
        }
        prepared = Some(Prepared::new(
            socket,
            binding,
            &to,
            requests,
            &mut blocking,
        )?);
    }

    // The data is not consumed before the message is admitted: io_uring retries with the iterator
    // as it is left.
    let (mut sender, route, backlog, reserved) = loop {
        let mut sender = socket.sender.lock();
        socket.check_alive()?;
        let (route, backlog) = sender.route_to(socket, binding, &to.address)?;
        let in_buffer = |is_up| socket.account.reserve(&backlog, is_up, len, limit);
        let obstacle = match route.reserve(&backlog, to.port, len, in_buffer) {
            Ok(reserved) => break (sender, route, backlog, reserved),
            Err(obstacle) => obstacle,
        };
        drop(sender);
        if obstacle != Obstacle::SendBuffer {
            await_port(socket, &route, &backlog, to.port, blocking.sleep(socket))?;
        } else {
            socket.counters.count(Counter::SendQueueFull);
            blocking.wait(socket, || {
                limit = socket.sock.send_limit();
                socket.account.has_room_for(&backlog, route.is_up(), limit)
            })?;
        }
        if route.is_closed() {
            // The messages ahead of this one are lost, so it must not take their place unnoticed.
            return socket.sock.take_error().and(Err(EHOSTUNREACH));
        }
    };
    // A receiver in this namespace would keep the pages until it read them, so it gets a copy.
    let payload = match zero_copy.as_ref().filter(|_| route.has_links()) {
        Some(zero_copy) => zero_copy
            .payload()
            .inspect(|_| outgoing.data().advance(len)),
        None => sender.copy(socket, route.key(), outgoing.data()),
    };
    let queued = payload.and_then(|payload| {
        let header = Header::new(len, binding.name.port, to.port);
        let mut message = Message::new(header, Body::new(payload, backlog.clone(), to.port));
        message.wants_ack = reserved.wants_ack || is_zero_copy;
        if let Some(prepared) = &mut prepared {
            prepared.attach(&mut message, &route);
        }
        route.send(message)
    });
    queued.inspect_err(|_| route.unreserve(&backlog, to.port, len))?;
    sender.latest = Some(route);
    drop(sender);
    if let Some(prepared) = prepared {
        prepared.commit();
    }
    if let Some(zero_copy) = zero_copy {
        zero_copy.commit();
    }
    Ok(())
}
