// SPDX-License-Identifier: GPL-2.0

//! The client: any number of tasks can have a request under way on its one socket.

use crate::protocol::{Operation, Reply, Request, Status};
use rds::{tokio::RdsSocket, Buffer};
use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        Mutex, MutexGuard,
    },
    time::{Duration, SystemTime},
};
use tokio::{sync::oneshot, time::timeout};

type Waiting = HashMap<u64, oneshot::Sender<Status>>;

pub struct Client {
    socket: RdsSocket,
    server: SocketAddr,
    timeout: Duration,
    next_id: AtomicU64,
    waiting: Mutex<Waiting>,
}

/// Takes a request out of the table however its future ends.
struct Entry<'a>(&'a Client, u64);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.waiting().remove(&self.1);
    }
}

impl Client {
    pub async fn connect(local: &str, server: &str, timeout: Duration) -> io::Result<Self> {
        let socket = RdsSocket::bind((local, 0)).await?;
        socket.connect(server).await?;
        // A request that outlived the client could not be served, as its region would be gone.
        socket.set_linger(Some(Duration::ZERO))?;
        let server = socket.peer_addr()?;
        // The C module registers memory only once it is connected, which a ping sees to.
        socket.send_to(&[], (server.ip(), 0)).await?;
        let answer = tokio::time::timeout(timeout, socket.recv(&mut [])).await;
        answer.map_err(io::Error::from)??;
        // A reply to an earlier user of this port must not match a request of ours.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            socket,
            server,
            timeout,
            next_id: AtomicU64::new(now.as_nanos() as u64),
            waiting: Mutex::default(),
        })
    }

    /// Passes each reply to its request. It has to run for as long as there are any.
    pub async fn receive_replies(&self) -> io::Result<Infallible> {
        let mut payload = [0; Reply::SIZE];
        loop {
            let (length, sender) = self.socket.recv_from(&mut payload).await?;
            // An empty datagram only follows the server's read of a region.
            let reply = Reply::decode(&payload[..length]).filter(|_| sender == self.server);
            if let Some(Reply { id, status }) = reply {
                // The request may have been given up.
                let _ = self.waiting().remove(&id).map(|waiter| waiter.send(status));
            }
        }
    }

    /// Fills or stores `buffer`, which has the size of a block, and returns it.
    ///
    /// A time-out drops the region, so the server's transfer then fails and touches nothing. A
    /// write that has timed out may still have been stored.
    pub async fn request(
        &self,
        operation: Operation,
        block: u64,
        buffer: Buffer,
    ) -> io::Result<Buffer> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let (sender, reply) = oneshot::channel();
        self.waiting().insert(id, sender);
        let _entry = Entry(self, id);
        let exchange = async {
            let request = Request {
                id,
                block,
                operation,
            }
            .encode();
            let region = self
                .socket
                .send_with_region(&request, self.server, buffer)
                .await?;
            reply.await.map_err(io::Error::other)?.into_result()?;
            region.release()
        };
        timeout(self.timeout, exchange).await?
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().expect("no holder panics")
    }
}
