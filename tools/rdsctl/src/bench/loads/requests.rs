// SPDX-License-Identifier: GPL-2.0

//! Requests and replies between pairs of tasks. A request and its reply count as one message.

use super::{echo, Link, Load};
use crate::bench::tasks::{task, Meter, Run, Task};
use crate::units;
use anyhow::Result;
use clap::{value_parser, Args};
use rds::RdsSocket;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Requests {
    /// Size of a request, and of its reply
    #[arg(short, long, value_name = "BYTES", default_value = "64", value_parser = units::message_size)]
    size: usize,
    /// Threads on each side, each with a socket and one partner
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    tasks: u8,
    /// Requests that each task keeps in flight. They must fit in the socket buffer
    #[arg(short, long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    depth: u16,
}

impl Load for Requests {
    fn size(&self) -> usize {
        self.size
    }

    fn bytes_in_flight(&self) -> usize {
        self.size * usize::from(self.depth)
    }

    fn tos_of_each_socket(&self) -> Vec<u8> {
        vec![0; self.tasks.into()]
    }

    fn drive(&self, links: &Arc<[Link]>) -> Vec<Task<Run>> {
        let asker = |index: usize| {
            let (load, links) = (*self, links.clone());
            task(move |run| load.ask(&links[index], run))
        };
        (0..links.len()).map(asker).collect()
    }

    fn answer(&self, sockets: Vec<RdsSocket>) -> Vec<Task<Meter>> {
        let load = *self;
        let replier = |socket| task(move |meter| load.reply(&socket, meter));
        sockets.into_iter().map(replier).collect()
    }
}

impl Requests {
    fn ask(self, link: &Link, run: &Run) -> Result<()> {
        let mut message = vec![1; self.size];
        let (mut asked, mut answered) = (0, 0);
        loop {
            if run.goes_on() && asked - answered < self.depth.into() {
                link.ask(&mut message, asked)?;
                asked += 1;
            } else if answered < asked {
                link.expect(&mut message, answered)?;
                answered += 1;
            } else {
                return link.end();
            }
        }
    }

    fn reply(self, socket: &RdsSocket, meter: &Meter) -> Result<()> {
        let mut message = vec![0; self.size];
        while echo(socket, &mut message)? {
            meter.count();
        }
        Ok(())
    }
}
