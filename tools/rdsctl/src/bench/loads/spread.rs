// SPDX-License-Identifier: GPL-2.0

//! One request in flight, on each socket in turn. A request and its reply count as one message.

use super::{echo, Link, Load};
use crate::bench::tasks::{task, Meter, Run, Task};
use crate::units;
use anyhow::Result;
use clap::{value_parser, Args};
use rds::RdsSocket;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    /// Size of a request, and of its reply
    #[arg(short, long, value_name = "BYTES", default_value = "64", value_parser = units::message_size)]
    size: usize,
    /// Connections, each with a TOS and a socket of its own
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    connections: u16,
    /// Sockets on each side, all on one connection
    #[arg(long, conflicts_with = "connections", value_parser = value_parser!(u16).range(1..))]
    sockets: Option<u16>,
}

impl Load for Spread {
    fn size(&self) -> usize {
        self.size
    }

    fn tos_of_each_socket(&self) -> Vec<u8> {
        match self.sockets {
            Some(sockets) => vec![0; sockets.into()],
            None => (0..=u8::MAX).take(self.connections.into()).collect(),
        }
    }

    fn drive(&self, links: &Arc<[Link]>) -> Vec<Task<Run>> {
        let (load, links) = (*self, links.clone());
        vec![task(move |run| load.ask(&links, run))]
    }

    fn answer(&self, sockets: Vec<RdsSocket>) -> Vec<Task<Meter>> {
        let load = *self;
        vec![task(move |meter| load.reply(&sockets, meter))]
    }
}

impl Spread {
    fn ask(self, links: &[Link], run: &Run) -> Result<()> {
        let mut message = vec![1; self.size];
        for (link, number) in links.iter().cycle().zip(0..) {
            if !run.goes_on() {
                return link.end();
            }
            link.ask(&mut message, number)?;
            link.expect(&mut message, number)?;
        }
        Ok(())
    }

    /// It knows which socket is next, so the figure has no polling in it.
    fn reply(self, sockets: &[RdsSocket], meter: &Meter) -> Result<()> {
        let mut message = vec![0; self.size];
        for socket in sockets.iter().cycle() {
            if !echo(socket, &mut message)? {
                break;
            }
            meter.count();
        }
        Ok(())
    }
}
