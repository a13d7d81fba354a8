// SPDX-License-Identifier: GPL-2.0

//! `recvmsg`.

use super::{
    inbound::{
        Datagram,
        Extras,
        Stages, //
    },
    Socket, //
};
use crate::{
    stats::Counter,
    sys::{
        clock::LocalInstant,
        net::{
            message::{
                flags::*,
                Incoming, //
            },
            sock::{
                Timestamp,
                WaitQueue, //
            }, //
        },
        uapi::{
            rds_cmsg_rx_trace,
            RDS_CMSG_CONG_UPDATE,
            RDS_CMSG_RDMA_DEST,
            RDS_CMSG_RXPATH_LATENCY,
            SOL_RDS, //
        }, //
    }, //
};
use kernel::{
    bindings::{
        SOL_SOCKET,
        SO_TIMESTAMP_NEW,
        SO_TIMESTAMP_OLD, //
    },
    prelude::*,
    time::Delta, //
};

#[inline(always)]
pub(super) fn receive(
    socket: &Socket,
    queue: &WaitQueue,
    mut message: Incoming<'_>,
    flags: u32,
) -> Result<usize> {
    let takes_completions = message.control_room() > 0 && socket.has_completions();
    if flags & (MSG_OOB | MSG_ERRQUEUE | MSG_PEEK) == 0
        && !takes_completions
        && !socket.sock.has_error()
    {
        if let Some(len) = receive_at_once(socket, &mut message) {
            return Ok(len);
        }
    }
    receive_when_ready(socket, queue, message, flags)
}

/// Reads a small, plain message in one hold of the spinlock, if that is what comes next and it fits
/// in buffers that are in memory.
#[inline(always)]
fn receive_at_once(socket: &Socket, message: &mut Incoming<'_>) -> Option<usize> {
    let mut state = socket.state.lock();
    if state.statuses.has_unread() || state.watch.notice() != 0 {
        return None;
    }
    let (len, cost) = state.inbound.read_plain(
        #[inline(always)]
        |from, bytes| {
            let is_copied = message.copy_without_fault(bytes);
            if is_copied {
                message.set_name(|| from.raw());
            }
            is_copied
        },
    )?;
    socket.consume(state, len, cost);
    socket
        .counters
        .count_message(Counter::RecvDelivered, Counter::CopyToUser, len);
    Some(len)
}

/// Reads whatever comes next, and waits for that if it may.
#[inline(never)]
fn receive_when_ready(
    socket: &Socket,
    queue: &WaitQueue,
    mut message: Incoming<'_>,
    flags: u32,
) -> Result<usize> {
    if flags & MSG_OOB != 0 {
        return Ok(0);
    } else if flags & MSG_ERRQUEUE != 0 {
        // Nothing is ever put on the error queue, not even with the pending error.
        return Err(EAGAIN);
    }
    let (mut timeout, may_wait) = (None, flags & MSG_DONTWAIT == 0);
    let mut may_poll = true;
    loop {
        socket.sock.take_error()?;
        if let Some(len) = try_receive(socket, &mut message, flags)? {
            return Ok(len);
        }
        socket.check_alive()?;
        if core::mem::take(&mut may_poll) && socket.busy_poll(may_wait) {
            continue;
        } else if !may_wait {
            return Err(EAGAIN);
        }
        let timeout = timeout.get_or_insert_with(|| socket.sock.receive_timeout());
        queue.wait(timeout, || socket.has_news())?;
    }
}

/// Statuses come first, then news of congestion, then data.
#[inline]
fn try_receive(socket: &Socket, message: &mut Incoming<'_>, flags: u32) -> Result<Option<usize>> {
    let _reader = socket.reader.lock();
    let mut state = socket.state.lock();
    let notice = state.watch.notice();
    if state.statuses.has_unread() {
        drop(state);
        socket.read_statuses(message)?;
        return Ok(Some(0));
    } else if notice != 0 {
        drop(state);
        message.put_control(SOL_RDS, RDS_CMSG_CONG_UPDATE, notice.as_bytes())?;
        socket.state.lock().watch.noticed(notice);
        return Ok(Some(0));
    }
    let stages = state.inbound.stages;
    let Some(mut datagram) = state.inbound.take() else {
        drop(state);
        // As in the C module, completions alone do not end a call that may wait.
        return Ok((flags & MSG_DONTWAIT != 0 && socket.read_completions(message)).then_some(0));
    };
    drop(state);

    if let Some(spent) = datagram
        .extras
        .as_mut()
        .and_then(|extras| extras.spent.take())
    {
        spent.free(socket);
    }
    let copied = copy_out(socket, &datagram, stages, message);
    let len = datagram.len as usize;
    if copied.is_err() || flags & MSG_PEEK != 0 {
        socket.state.lock().inbound.put_back(datagram);
    } else {
        socket.consume(socket.state.lock(), len, datagram.cost);
    }
    copied.map(|copied| Some(if flags & MSG_TRUNC != 0 { len } else { copied }))
}

/// Returns how much of the payload the process's buffer took.
#[inline]
fn copy_out(
    socket: &Socket,
    datagram: &Datagram,
    stages: Stages,
    message: &mut Incoming<'_>,
) -> Result<usize> {
    let data = message.data();
    let wanted = data.len().min(datagram.len as usize);
    let copied = datagram.payload.copy_to(data);
    if copied < wanted {
        return Err(EFAULT);
    } else if copied < datagram.len as usize {
        message.set_truncated();
    }
    if let Some(extras) = &datagram.extras {
        put_extras(socket, extras, stages, message).map_err(|_| EFAULT)?;
    }
    socket.read_completions(message);
    message.set_name(|| datagram.from.raw());
    socket
        .counters
        .count_message(Counter::RecvDelivered, Counter::CopyToUser, copied);
    Ok(copied)
}

fn put_extras(
    socket: &Socket,
    extras: &Extras,
    stages: Stages,
    message: &mut Incoming<'_>,
) -> Result {
    if extras.cookie != 0 {
        message.put_control(SOL_RDS, RDS_CMSG_RDMA_DEST, extras.cookie.as_bytes())?;
    }
    if let (Some(stamp), Some(kind)) = (extras.timestamp, socket.sock.timestamp()) {
        let ns = stamp.as_nanos().unsigned_abs();
        let time = [ns / 1_000_000_000, ns % 1_000_000_000 / 1000];
        let old_time = time.map(|field| field as c_ulong);
        let (kind, bytes) = match kind {
            Timestamp::Old => (SO_TIMESTAMP_OLD, old_time.as_bytes()),
            Timestamp::New => (SO_TIMESTAMP_NEW, time.as_bytes()),
        };
        message.put_control(SOL_SOCKET as i32, kind as i32, bytes)?;
    }
    if stages.count > 0 {
        let now = LocalInstant::now();
        // A message that was queued before the option was set has no times.
        let [arrived, queued] = extras.trace.unwrap_or([now; 2]);
        // Reassembly starts the moment that the header is read.
        let durations = [Delta::ZERO, queued.since(arrived), now.since(queued)];
        let mut trace = rds_cmsg_rx_trace {
            rx_traces: stages.count,
            rx_trace_pos: stages.which,
            ..Default::default()
        };
        let fields = trace.rx_trace.iter_mut().zip(stages.which);
        for (field, stage) in fields.take(stages.count.into()) {
            let duration = durations.get(usize::from(stage));
            *field = duration.map_or(0, |duration| duration.as_nanos().unsigned_abs());
        }
        message.put_control(SOL_RDS, RDS_CMSG_RXPATH_LATENCY, trace.as_bytes())?;
    }
    Ok(())
}
