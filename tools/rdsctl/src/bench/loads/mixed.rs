// SPDX-License-Identifier: GPL-2.0

//! Small requests beside a bulk stream on the same connection. The counted messages are the bulk.

use super::{echo, number_of, Link, Load, Stream};
use crate::bench::tasks::{task, Meter, Run, Task};
use crate::units;
use anyhow::Result;
use clap::Args;
use rds::RdsSocket;
use serde::{Deserialize, Serialize};
use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

const REQUEST_BYTES: usize = 64;

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Mixed {
    /// Size of a bulk datagram
    #[arg(short, long, value_name = "BYTES", default_value = "1M", value_parser = units::message_size)]
    size: usize,
    /// Time from one 64-byte request to the next
    #[arg(short, long, value_name = "SECONDS", default_value = "0.01", value_parser = units::seconds)]
    interval: Duration,
}

impl Load for Mixed {
    fn size(&self) -> usize {
        self.size
    }

    fn tos_of_each_socket(&self) -> Vec<u8> {
        vec![0, 0]
    }

    fn prime(&self, links: &[Link], socket_buffer: usize) -> Result<()> {
        self.bulk().prime(links, socket_buffer)
    }

    fn drive(&self, links: &Arc<[Link]>) -> Vec<Task<Run>> {
        let (load, epoch) = (*self, Instant::now());
        let (asking, timing) = (links.clone(), links.clone());
        let mut tasks = self.bulk().drive(links);
        tasks.push(task(move |run| load.ask(&asking[1], epoch, run)));
        tasks.push(task(move |run| time_replies(&timing[1], epoch, run)));
        tasks
    }

    fn answer(&self, mut sockets: Vec<RdsSocket>) -> Vec<Task<Meter>> {
        let small = sockets.remove(1);
        let mut tasks = self.bulk().answer(sockets);
        tasks.push(task(move |_| {
            while echo(&small, &mut [0; REQUEST_BYTES])? {}
            Ok(())
        }));
        tasks
    }
}

/// In place of a time: no request follows this one.
const LAST: u64 = u64::MAX;

impl Mixed {
    fn bulk(self) -> Stream {
        let size = self.size;
        Stream { size, tos: 0 }
    }

    /// It does not wait for replies, or a long delay would hide the requests that it held up.
    fn ask(self, link: &Link, epoch: Instant, run: &Run) -> Result<()> {
        let mut request = [1; REQUEST_BYTES];
        while run.goes_on() {
            link.ask(&mut request, epoch.elapsed().as_nanos() as u64)?;
            thread::sleep(self.interval);
        }
        link.ask(&mut request, LAST)
    }
}

fn time_replies(link: &Link, epoch: Instant, run: &Run) -> Result<()> {
    let mut reply = [0; REQUEST_BYTES];
    loop {
        link.receive(&mut reply)?;
        match number_of(&reply) {
            LAST => return link.end(),
            asked => run.record_reply(epoch + Duration::from_nanos(asked)),
        }
    }
}
