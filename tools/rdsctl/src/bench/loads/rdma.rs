// SPDX-License-Identifier: GPL-2.0

//! The client offers a new region in each request; the server moves the data, then replies.
//!
//! The data ends with the request's number, which the side that gets it checks.

use super::{number_of, Link, Load};
use crate::bench::tasks::{task, Meter, Run, Task};
use crate::units::{self, MIN_MESSAGE};
use anyhow::{ensure, Context, Result};
use clap::{value_parser, Args, ValueEnum};
use rds::{Buffer, Direction, Event, RdsSocket, Transfer};
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
enum Operation {
    Read,
    Write,
}

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Rdma {
    /// What the server does to the client's memory
    operation: Operation,
    /// Size of a transfer
    #[arg(short, long, value_name = "BYTES", default_value = "256K", value_parser = units::message_size)]
    size: usize,
    /// Transfers in flight
    #[arg(short, long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    depth: u8,
    /// Have each region invalidated as it is freed
    #[arg(long)]
    invalidate: bool,
}

impl Load for Rdma {
    fn size(&self) -> usize {
        self.size
    }

    fn tos_of_each_socket(&self) -> Vec<u8> {
        vec![0]
    }

    fn drive(&self, links: &Arc<[Link]>) -> Vec<Task<Run>> {
        let (load, links) = (*self, links.clone());
        vec![task(move |run| load.offer(&links[0], run))]
    }

    fn answer(&self, sockets: Vec<RdsSocket>) -> Vec<Task<Meter>> {
        let load = *self;
        vec![task(move |meter| load.transfer(&sockets[0], meter))]
    }
}

impl Rdma {
    fn offer(self, link: &Link, run: &Run) -> Result<()> {
        let mut spare = Vec::new();
        let mut offered = VecDeque::new();
        let mut numbers = 1u64..;
        loop {
            if run.goes_on() && offered.len() < self.depth.into() {
                let number = numbers.next().context("out of numbers")?;
                let buffer = self.prepare(&mut spare, Operation::Read, number)?;
                let region = link
                    .socket
                    .send_with_region(&number.to_be_bytes(), link.peer, buffer);
                offered.push_back((number, region.context("offering a region")?));
            } else if let Some((number, region)) = offered.pop_front() {
                link.expect(&mut [0; MIN_MESSAGE], number)?;
                let buffer = if self.invalidate {
                    region.invalidate()
                } else {
                    region.release()
                };
                let buffer = buffer.context("freeing a region")?;
                self.verify(&buffer, Operation::Write, number)?;
                spare.push(buffer);
            } else {
                return link.end();
            }
        }
    }

    fn transfer(self, socket: &RdsSocket, meter: &Meter) -> Result<()> {
        let mut spare = Vec::new();
        let mut numbers = HashMap::new();
        let mut request = [0; MIN_MESSAGE];
        loop {
            match socket.recv_event(&mut request).context("receiving")? {
                Event::Datagram(datagram) if datagram.length == 0 => return Ok(()),
                Event::Datagram(datagram) => {
                    let number = number_of(&request);
                    let transfer = Transfer {
                        direction: match self.operation {
                            Operation::Read => Direction::Read,
                            Operation::Write => Direction::Write,
                        },
                        cookie: datagram.cookie.context("a request offers no region")?,
                        offset: 0,
                        buffer: self.prepare(&mut spare, Operation::Write, number)?,
                    };
                    let id = socket.send_with_transfer(&request, datagram.from, transfer);
                    numbers.insert(id.context("starting a transfer")?, number);
                }
                Event::Completion(completion) => {
                    completion.result?;
                    let number = numbers.remove(&completion.id).context("a second status")?;
                    self.verify(&completion.buffer, Operation::Read, number)?;
                    spare.push(completion.buffer);
                    meter.count();
                }
                Event::Uncongested(_) => {}
            }
        }
    }

    /// A buffer, which is numbered if this side is the source of the data.
    fn prepare(self, spare: &mut Vec<Buffer>, source_in: Operation, number: u64) -> Result<Buffer> {
        let mut buffer = spare.pop().map_or_else(|| Buffer::new(self.size), Ok)?;
        if self.operation == source_in {
            buffer.write_at(self.size - MIN_MESSAGE, &number.to_be_bytes());
        }
        Ok(buffer)
    }

    fn verify(self, buffer: &Buffer, sink_in: Operation, number: u64) -> Result<()> {
        if self.operation == sink_in {
            let mut tail = [0; MIN_MESSAGE];
            buffer.read_at(self.size - MIN_MESSAGE, &mut tail);
            ensure!(
                number_of(&tail) == number,
                "transfer {number} has stale data"
            );
        }
        Ok(())
    }
}
