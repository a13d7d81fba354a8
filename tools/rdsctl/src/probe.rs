// SPDX-License-Identifier: GPL-2.0

//! One ping, and waiting for the answers to several.

use crate::module;
use nix::{
    errno::Errno,
    poll::{ppoll, PollFd, PollFlags},
};
use rds::{
    info::{self, Queue},
    RdsSocket,
};
use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

/// An answer is empty, so only a port of its own ties it to its ping. Dropping the probe cancels a
/// ping that is still queued.
pub struct Probe {
    socket: RdsSocket,
    peer: SocketAddr,
    pub sent: Instant,
}

impl Probe {
    pub fn bind(local: SocketAddr, wants_tcp: bool) -> io::Result<RdsSocket> {
        let socket = module::bind(local, wants_tcp)?;
        socket.set_nonblocking(true)?;
        // A ping that outlived its socket would have the module call an absent peer for minutes.
        socket.set_linger(Some(Duration::ZERO))?;
        Ok(socket)
    }

    /// `socket` is from [`Self::bind`]. The ping goes to port 0, whatever `peer` says.
    pub fn send(
        socket: RdsSocket,
        mut peer: SocketAddr,
        tos: u8,
        payload: &[u8],
    ) -> io::Result<Self> {
        peer.set_port(0);
        module::set_tos(&socket, tos)?;
        if !payload.is_empty() {
            socket.set_send_buffer_size(payload.len())?;
        }
        let sent = Instant::now();
        socket.send_to(payload, peer)?;
        Ok(Self { socket, peer, sent })
    }

    /// The round trip, if the answer is here.
    pub fn answer(&self) -> io::Result<Option<Duration>> {
        loop {
            match self.socket.recv_from(&mut []) {
                Ok((_, from)) if (from.ip(), from.port()) == (self.peer.ip(), 0) => {
                    return Ok(Some(self.sent.elapsed()))
                }
                // It was meant for whoever had this port before.
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the peer's module has taken the ping.
    pub fn is_acknowledged(&self) -> io::Result<bool> {
        let own = self.socket.local_addr()?;
        // A link that drops between two looks moves the ping back.
        for queue in [Queue::Unsent, Queue::Unacknowledged, Queue::Unsent] {
            let mut ends = info::messages(queue)?
                .into_iter()
                .map(|message| message.local);
            if ends.any(|end| (end.ip(), end.port()) == (own.ip(), own.port())) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn answer_by(&self, deadline: Instant) -> io::Result<Option<Duration>> {
        loop {
            let answer = self.answer()?;
            if answer.is_some() || Instant::now() >= deadline {
                return Ok(answer);
            }
            wait([self.as_fd()], deadline)?;
        }
    }
}

impl AsFd for Probe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Returns once any of them may be readable, or at the deadline.
pub fn wait<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    deadline: Instant,
) -> io::Result<()> {
    let mut fds: Vec<_> = fds
        .into_iter()
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    let timeout = deadline.saturating_duration_since(Instant::now());
    match ppoll(&mut fds, Some(timeout.into()), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
