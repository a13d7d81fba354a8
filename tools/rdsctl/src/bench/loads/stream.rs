// SPDX-License-Identifier: GPL-2.0

//! Datagrams one way.

use super::{Link, Load};
use crate::bench::tasks::{task, Meter, Run, Task};
use crate::units;
use anyhow::{ensure, Context, Result};
use clap::Args;
use rds::RdsSocket;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Stream {
    /// Size of a datagram
    #[arg(short, long, value_name = "BYTES", default_value = "64", value_parser = units::message_size)]
    pub(super) size: usize,
    /// Type of service, which selects the connection
    #[arg(short = 'Q', long, default_value_t = 0)]
    pub(super) tos: u8,
}

impl Load for Stream {
    fn size(&self) -> usize {
        self.size
    }

    fn tos_of_each_socket(&self) -> Vec<u8> {
        vec![self.tos]
    }

    /// Fills the send buffer. While it fills, the sender does work that no receiver counts.
    fn prime(&self, links: &[Link], socket_buffer: usize) -> Result<()> {
        let (link, message) = (&links[0], vec![1; self.size]);
        link.socket.set_nonblocking(true)?;
        // If the receiver keeps up, it never fills. A real error comes again at the next send.
        for _ in 0..socket_buffer / self.size * 2 {
            if link.send(&message).is_err() {
                break;
            }
        }
        Ok(link.socket.set_nonblocking(false)?)
    }

    fn drive(&self, links: &Arc<[Link]>) -> Vec<Task<Run>> {
        let (load, links) = (*self, links.clone());
        vec![task(move |run| load.pour(&links[0], run))]
    }

    fn answer(&self, sockets: Vec<RdsSocket>) -> Vec<Task<Meter>> {
        let load = *self;
        vec![task(move |meter| load.drain(&sockets[0], meter))]
    }
}

impl Stream {
    fn pour(self, link: &Link, run: &Run) -> Result<()> {
        let message = vec![1; self.size];
        while run.goes_on() {
            link.send(&message)?;
        }
        // A full send buffer can take longer to drain than the run took.
        link.socket.cancel_sent_to(link.peer)?;
        link.end()
    }

    fn drain(self, socket: &RdsSocket, meter: &Meter) -> Result<()> {
        let mut message = vec![0; self.size];
        loop {
            match socket.recv_from(&mut message).context("receiving")?.0 {
                0 => return Ok(()),
                length => ensure!(length == self.size, "a datagram has only {length} bytes"),
            }
            meter.count();
        }
    }
}
