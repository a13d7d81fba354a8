// SPDX-License-Identifier: GPL-2.0

//! Many datagrams in one system call.

use crate::{
    abi::check,
    message::{self, as_uninit, Metadata},
    Event, RdsSocket,
};
use libc::mmsghdr;
use socket2::SockAddr;
use std::{io, net::SocketAddr, os::fd::AsRawFd, slice, sync::atomic::Ordering::SeqCst};

/// The kernel's limit on the messages of one call.
const MAX_BATCH: usize = libc::UIO_MAXIOV as usize;

/// Events, each with the index of the buffer that holds its payload.
pub(crate) type Batch = Vec<(Event, usize)>;

pub(crate) fn with_payloads<B: AsRef<[u8]>>(batch: Batch, buffers: &[B]) -> Vec<(Event, &[u8])> {
    let with_payload = |(event, index): (Event, usize)| match event {
        Event::Datagram(datagram) => (event, &buffers[index].as_ref()[..datagram.length]),
        _ => (event, &[][..]),
    };
    batch.into_iter().map(with_payload).collect()
}

impl RdsSocket {
    /// Queues datagrams in their order, by `sendmmsg`, and returns how many it has queued.
    ///
    /// It stops at the first that cannot be sent, and fails only if that is the first of all. One
    /// call takes 1024 at most, and on the C module only one.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
    /// let mut rest = &[(b"one", peer), (b"two", peer)][..];
    /// while !rest.is_empty() {
    ///     rest = &rest[socket.send_batch(rest)?..];
    /// }
    /// # Ok(()) }
    /// ```
    pub fn send_batch<P: AsRef<[u8]>>(&self, datagrams: &[(P, SocketAddr)]) -> io::Result<usize> {
        let parts = datagrams.iter().take(MAX_BATCH);
        let parts = parts.map(|(payload, to)| (message::iovec(payload.as_ref()), (*to).into()));
        let parts: Vec<(_, SockAddr)> = parts.collect();
        let headers = parts.iter().map(|(payload, to)| mmsghdr {
            msg_hdr: message::send_header(slice::from_ref(payload), to),
            msg_len: 0,
        });
        let mut headers = Vec::from_iter(headers);
        let mut send = |count: usize| {
            // SAFETY: There are `count` headers or more. They point into `parts` and `datagrams`.
            check(unsafe { libc::sendmmsg(self.as_raw_fd(), headers.as_mut_ptr(), count as _, 0) })
        };
        let sent = match send(parts.len()) {
            // The C module refuses the flag that the kernel puts on all but the last.
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) && parts.len() > 1 => {
                send(1)
            }
            sent => sent,
        };
        Ok(sent? as usize)
    }

    /// Like [`recv_event`](Self::recv_event), but after the first event it also takes those that
    /// are there, by `recvmmsg`. Each datagram takes one of `buffers`.
    ///
    /// Returns the events with their payloads, of which a notification's is empty.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let mut buffers = [[0; 1024]; 32];
    /// for (event, payload) in socket.recv_batch(&mut buffers)? {
    ///     if let rds::Event::Datagram(datagram) = event {
    ///         socket.send_to(payload, datagram.from)?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn recv_batch<'a, B: AsRef<[u8]> + AsMut<[u8]>>(
        &self,
        buffers: &'a mut [B],
    ) -> io::Result<Vec<(Event, &'a [u8])>> {
        Ok(with_payloads(self.next_batch(buffers)?, buffers))
    }

    pub(crate) fn next_batch<B: AsMut<[u8]>>(&self, buffers: &mut [B]) -> io::Result<Batch> {
        if buffers.is_empty() {
            let message = "a batch needs at least one buffer";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut batch = Batch::new();
        while batch.is_empty() {
            match self.shared.unread.pop() {
                Some(news) => batch.push((news?, 0)),
                None => self.waiting(|flags| self.receive_many(buffers, flags, &mut batch))?,
            }
        }
        self.add_unread(&mut batch);
        Ok(batch)
    }

    fn add_unread(&self, batch: &mut Batch) {
        while let Some(event) = self.shared.unread.pop_event() {
            batch.push((event, 0));
        }
    }

    fn receive_many<B: AsMut<[u8]>>(
        &self,
        buffers: &mut [B],
        flags: libc::c_int,
        batch: &mut Batch,
    ) -> io::Result<()> {
        let has_zero_copy = self.shared.has_zero_copy.load(SeqCst);
        let slots = buffers.iter_mut().take(MAX_BATCH);
        // SAFETY: Only the kernel writes to them.
        let slots = slots.map(|buffer| (Metadata::new(), [unsafe { as_uninit(buffer.as_mut()) }]));
        let mut slots = Vec::from_iter(slots);
        let headers = slots.iter_mut().map(|(metadata, room)| mmsghdr {
            msg_hdr: metadata.header(room, has_zero_copy),
            msg_len: 0,
        });
        let mut headers = Vec::from_iter(headers);
        let (fd, count) = (self.as_raw_fd(), headers.len() as _);
        let (flags, no_timeout) = ((flags | libc::MSG_WAITFORONE) as _, std::ptr::null_mut());
        // SAFETY: There are `count` headers. They point into `slots` and `buffers`, with the sizes.
        let filled = unsafe { libc::recvmmsg(fd, headers.as_mut_ptr(), count, flags, no_timeout) };
        headers.truncate(check(filled)? as usize);
        for (index, ((metadata, _), header)) in slots.iter().zip(headers).enumerate() {
            let length = header.msg_len as usize;
            let datagram = metadata.parse(&header.msg_hdr, length, |each| self.dispatch(each));
            self.add_unread(batch);
            batch.extend(datagram.map(|datagram| (Event::Datagram(datagram), index)));
        }
        Ok(())
    }
}
