// SPDX-License-Identifier: GPL-2.0

//! The server: one socket for all clients, and a task for each request.

use crate::protocol::{Operation, Reply, Request, Status, BLOCK_SIZE};
use rds::{tokio::RdsSocket, Buffer, Cookie, Direction, Event, Transfer};
use std::{
    fs::File, future::Future, io, net::SocketAddr, os::unix::fs::FileExt, sync::Arc, time::Duration,
};
use tokio::{
    sync::{Mutex, Semaphore},
    task,
    time::timeout,
};

/// It bounds the memory that is pinned. Later requests wait in the socket, until congestion holds
/// their senders back.
const MAX_REQUESTS: usize = 64;
const LOCKS: u64 = 4096;

struct Server {
    socket: RdsSocket,
    file: Arc<File>,
    blocks: u64,
    /// Block `n` has lock `n % LOCKS`. They are fair, so requests for it run in their order, and a
    /// write that its client has given up cannot land on a later one.
    locks: Vec<Mutex<()>>,
    timeout: Duration,
}

/// It needs a runtime with one thread, on which tasks begin in the order of their requests.
pub async fn serve(socket: RdsSocket, file: File, timeout: Duration) -> io::Result<()> {
    let server = Arc::new(Server {
        socket,
        blocks: file.metadata()?.len() / BLOCK_SIZE as u64,
        file: Arc::new(file),
        locks: (0..LOCKS).map(|_| Mutex::new(())).collect(),
        timeout,
    });
    println!(
        "listening on {} with {} blocks",
        server.socket.local_addr()?,
        server.blocks
    );
    let room = Arc::new(Semaphore::new(MAX_REQUESTS));
    let mut payload = [0; Request::SIZE];
    loop {
        let permit = room.clone().acquire_owned().await;
        let Event::Datagram(datagram) = server.socket.recv_event(&mut payload).await? else {
            continue;
        };
        let request = Request::decode(&payload[..datagram.length]).filter(|_| !datagram.truncated);
        let (client, Some(request), Some(cookie)) = (datagram.from, request, datagram.cookie)
        else {
            eprintln!("{}: not a request", datagram.from);
            continue;
        };
        let server = server.clone();
        task::spawn(async move {
            server.answer(client, request, cookie).await;
            drop(permit);
        });
    }
}

impl Server {
    async fn answer(&self, client: SocketAddr, request: Request, cookie: Cookie) {
        let Request {
            id,
            block,
            operation,
        } = request;
        let reply = |status| Reply { id, status }.encode();
        let outcome = match operation {
            _ if block >= self.blocks => Ok(Status::NoSuchBlock),
            Operation::Write => self.write(client, cookie, block).await,
            Operation::Read => match self.read(client, cookie, block, &reply(Status::Done)).await {
                // The reply has gone with the data.
                Ok(Status::Done) => return,
                outcome => outcome,
            },
        };
        let status = outcome.unwrap_or_else(|error| {
            eprintln!("{client}: block {block}: {error}");
            Status::TransferFailed
        });
        let reply = reply(status);
        if let Err(error) = self
            .limit(client, self.socket.send_to(&reply, client))
            .await
        {
            eprintln!("{client}: no reply: {error}");
        }
    }

    /// The datagram of a transfer arrives after its data, so it can be the reply.
    async fn read(
        &self,
        client: SocketAddr,
        cookie: Cookie,
        block: u64,
        reply: &[u8],
    ) -> io::Result<Status> {
        let lock = self.lock_of(block).lock().await;
        let loaded = self.on_disk(block, Buffer::new(BLOCK_SIZE)?, |file, buffer, offset| {
            file.read_exact_at(buffer, offset)
        });
        let Some(buffer) = loaded.await else {
            return Ok(Status::DiskFailed);
        };
        drop(lock);
        let transfer = Transfer {
            direction: Direction::Write,
            cookie,
            offset: 0,
            buffer,
        };
        self.limit(client, self.socket.transfer(reply, client, transfer))
            .await?;
        Ok(Status::Done)
    }

    /// Only a block that has arrived whole is stored, so a client that dies tears none.
    async fn write(&self, client: SocketAddr, cookie: Cookie, block: u64) -> io::Result<Status> {
        let _lock = self.lock_of(block).lock().await;
        let buffer = Buffer::new(BLOCK_SIZE)?;
        let transfer = Transfer {
            direction: Direction::Read,
            cookie,
            offset: 0,
            buffer,
        };
        let buffer = self
            .limit(client, self.socket.transfer(&[], client, transfer))
            .await?;
        let stored = self.on_disk(block, buffer, |file, buffer, offset| {
            file.write_all_at(buffer, offset)?;
            file.sync_data()
        });
        Ok(stored.await.map_or(Status::DiskFailed, |_| Status::Done))
    }

    fn lock_of(&self, block: u64) -> &Mutex<()> {
        &self.locks[(block % LOCKS) as usize]
    }

    /// Runs `work` on another thread. It logs a failure, and otherwise returns the buffer.
    async fn on_disk(
        &self,
        block: u64,
        mut buffer: Buffer,
        work: fn(&File, &mut [u8], u64) -> io::Result<()>,
    ) -> Option<Buffer> {
        let (file, offset) = (self.file.clone(), block * BLOCK_SIZE as u64);
        let work = move || work(&file, &mut buffer, offset).map(|()| buffer);
        let done = task::spawn_blocking(work)
            .await
            .expect("the work does not panic");
        done.inspect_err(|error| eprintln!("block {block}: {error}"))
            .ok()
    }

    /// Gives up on a client that takes too long. A transfer would wait for a dead one for ever, and
    /// keep its buffer, so all that is queued for the client is cancelled.
    async fn limit<T, E: Into<io::Error>>(
        &self,
        client: SocketAddr,
        work: impl Future<Output = Result<T, E>>,
    ) -> io::Result<T> {
        if let Ok(result) = timeout(self.timeout, work).await {
            return result.map_err(Into::into);
        }
        self.socket.cancel_sent_to(client).await?;
        Err(io::ErrorKind::TimedOut.into())
    }
}
