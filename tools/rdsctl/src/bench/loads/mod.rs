// SPDX-License-Identifier: GPL-2.0

//! The workloads. In each, an empty datagram tells the server's task to end.

mod mixed;
mod rdma;
mod requests;
mod spread;
mod stream;

pub use {mixed::Mixed, rdma::Rdma, requests::Requests, spread::Spread, stream::Stream};

use super::tasks::{Meter, Run, Task};
use anyhow::{ensure, Context, Result};
use rds::RdsSocket;
use serde::{Deserialize, Serialize};
use std::{net::SocketAddr, sync::Arc};

pub trait Load {
    /// The bytes that one counted message stands for.
    fn size(&self) -> usize;
    /// What a socket may have unread. Were both ends congested, neither would read again.
    fn bytes_in_flight(&self) -> usize {
        0
    }
    /// Each side has these sockets, paired in order.
    fn tos_of_each_socket(&self) -> Vec<u8>;
    /// Reaches the steady state, if the warm-up alone might not.
    fn prime(&self, _links: &[Link], _socket_buffer: usize) -> Result<()> {
        Ok(())
    }
    fn drive(&self, links: &Arc<[Link]>) -> Vec<Task<Run>>;
    fn answer(&self, sockets: Vec<RdsSocket>) -> Vec<Task<Meter>>;
}

#[derive(Serialize, Deserialize)]
pub enum Workload {
    Stream(Stream),
    Requests(Requests),
    Rdma(Rdma),
    Spread(Spread),
    Mixed(Mixed),
}

impl Workload {
    pub fn load(&self) -> &dyn Load {
        match self {
            Self::Stream(load) => load,
            Self::Requests(load) => load,
            Self::Rdma(load) => load,
            Self::Spread(load) => load,
            Self::Mixed(load) => load,
        }
    }
}

/// A client's socket, and the server's socket that it talks to.
pub struct Link {
    pub socket: RdsSocket,
    pub peer: SocketAddr,
}

impl Link {
    fn send(&self, message: &[u8]) -> Result<()> {
        self.socket.send_to(message, self.peer).context("sending")?;
        Ok(())
    }

    fn receive(&self, reply: &mut [u8]) -> Result<usize> {
        Ok(self.socket.recv_from(reply).context("awaiting a reply")?.0)
    }

    fn ask(&self, message: &mut [u8], number: u64) -> Result<()> {
        set_number(message, number);
        self.send(message)
    }

    fn expect(&self, reply: &mut [u8], number: u64) -> Result<()> {
        let whole = self.receive(reply)? == reply.len();
        ensure!(
            whole && number_of(reply) == number,
            "reply {number} is wrong"
        );
        Ok(())
    }

    fn end(&self) -> Result<()> {
        self.send(&[])
    }
}

/// Returns one datagram to its sender. False if it was the end instead.
fn echo(socket: &RdsSocket, message: &mut [u8]) -> Result<bool> {
    let (length, client) = socket.recv_from(message).context("awaiting a request")?;
    if length > 0 {
        let reply = &message[..length];
        socket.send_to(reply, client).context("replying")?;
    }
    Ok(length > 0)
}

fn set_number(message: &mut [u8], number: u64) {
    *message.first_chunk_mut().expect("sizes are checked") = number.to_be_bytes();
}

fn number_of(message: &[u8]) -> u64 {
    u64::from_be_bytes(*message.first_chunk().expect("sizes are checked"))
}
