// SPDX-License-Identifier: GPL-2.0

//! `rdsctl ping`.

use crate::{
    hosts::{self, Way},
    module, output,
    probe::{self, Probe},
    units,
};
use anyhow::{bail, Context, Result};
use clap::{value_parser, Args, ValueHint};
use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use serde::Serialize;
use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
    time::{Duration, Instant},
};

/// Each holds a descriptor. With this many unanswered, the next ping waits.
const MAX_OUTSTANDING: usize = 256;

#[derive(Args)]
pub struct Options {
    /// The peer
    #[arg(value_hint = ValueHint::Hostname)]
    host: String,
    /// Stop after this many pings, or with --deadline after this many answers
    #[arg(short, long, value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Time between pings
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = units::seconds)]
    interval: Duration,
    /// Time to wait for each answer
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "10", value_parser = units::seconds)]
    timeout: Duration,
    /// Stop after this long
    #[arg(short = 'w', long, value_name = "SECONDS", value_parser = units::seconds)]
    deadline: Option<Duration>,
    /// Payload of each ping. The answer is always empty
    #[arg(short, long, value_name = "BYTES", default_value = "0", value_parser = units::payload_size)]
    size: usize,
    #[command(flatten)]
    way: Way,
    /// Show addresses as numbers, which ping always does
    #[arg(short, long)]
    numeric: bool,
    /// Print only the first line and the summary
    #[arg(short, long)]
    quiet: bool,
    /// Print only the summary, as JSON
    #[arg(short, long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary {
    local: IpAddr,
    peer: IpAddr,
    tos: u8,
    transmitted: u64,
    received: u64,
    elapsed_ms: u128,
    rtt_ms: Option<Spread>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Spread {
    min: f64,
    avg: f64,
    max: f64,
    mdev: f64,
}

/// Round trips in milliseconds, in constant space.
#[derive(Default)]
struct Times {
    count: u64,
    sum: f64,
    sum_of_squares: f64,
    range: Option<(f64, f64)>,
}

impl Times {
    fn add(&mut self, time: f64) {
        self.count += 1;
        self.sum += time;
        self.sum_of_squares += time * time;
        let (min, max) = self.range.unwrap_or((time, time));
        self.range = Some((min.min(time), max.max(time)));
    }

    fn spread(&self) -> Option<Spread> {
        let (min, max) = self.range?;
        let avg = self.sum / self.count as f64;
        let variance = self.sum_of_squares / self.count as f64 - avg * avg;
        Some(Spread {
            min,
            avg,
            max,
            mdev: variance.max(0.0).sqrt(),
        })
    }
}

struct Pinger<'a> {
    options: &'a Options,
    local: SocketAddr,
    peer: SocketAddr,
    payload: Vec<u8>,
    /// With their numbers, the oldest first.
    outstanding: VecDeque<(u64, Probe)>,
    transmitted: u64,
    times: Times,
}

pub fn run(options: &Options) -> Result<bool> {
    let (peer, local) = options.way.ends(&options.host)?;
    module::require()?;
    let local = local.map_or_else(|| hosts::source_for(peer), Ok);
    let local = local.with_context(|| format!("no route to {}", peer.ip()))?;
    let interrupt = SigSet::from(Signal::SIGINT);
    interrupt.thread_block()?;
    let interrupt = SignalFd::with_flags(&interrupt, SfdFlags::SFD_NONBLOCK)?;

    let mut pinger = Pinger {
        options,
        local,
        peer,
        payload: vec![0; options.size],
        outstanding: VecDeque::new(),
        transmitted: 0,
        times: Times::default(),
    };
    let host = output::printable(&options.host);
    if !options.json {
        let (peer, local, size) = (peer.ip(), local.ip(), options.size);
        output::print(format!(
            "RDS PING {host} ({peer}) from {local}: {size} bytes of data\n"
        ))?;
    }
    let start = Instant::now();
    pinger.exchange(start, &interrupt)?;

    let summary = Summary {
        local: local.ip(),
        peer: peer.ip(),
        tos: options.way.tos,
        transmitted: pinger.transmitted,
        received: pinger.times.count,
        elapsed_ms: start.elapsed().as_millis(),
        rtt_ms: pinger.times.spread(),
    };
    if options.json {
        output::print_json(&summary)?;
    } else {
        output::print_lines(summary.lines(&host))?;
    }
    Ok(summary.received >= options.deadline.and(options.count).unwrap_or(1))
}

impl Pinger<'_> {
    fn exchange(&mut self, start: Instant, interrupt: &SignalFd) -> Result<()> {
        let options = self.options;
        let end = options.deadline.map(|deadline| start + deadline);
        let is_count = |number| options.count.is_some_and(|count| number >= count);
        let mut next = start;
        loop {
            self.collect()?;
            let now = Instant::now();
            let has_sent_all = end.is_none() && is_count(self.transmitted);
            let is_done = is_count(self.times.count) || has_sent_all && self.outstanding.is_empty();
            if is_done || end.is_some_and(|end| now >= end) || interrupt.read_signal()?.is_some() {
                return Ok(());
            }
            let may_send = !has_sent_all && self.outstanding.len() < MAX_OUTSTANDING;
            if may_send && now >= next {
                self.send()?;
                next = now + options.interval;
                continue;
            }
            let expiry = self
                .outstanding
                .front()
                .map(|(_, probe)| probe.sent + options.timeout);
            let wake = [may_send.then_some(next), expiry, end]
                .into_iter()
                .flatten()
                .min();
            let probes = self.outstanding.iter().map(|(_, probe)| probe.as_fd());
            probe::wait(probes.chain([interrupt.as_fd()]), wake.unwrap_or(now))?;
        }
    }

    fn send(&mut self) -> Result<()> {
        let (local, peer) = (self.local.ip(), self.peer.ip());
        let socket = match Probe::bind(self.local, self.options.way.tcp) {
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                if let Some(list) = module::list_without(local) {
                    bail!("RDS does not use {local}: rds_rust was loaded with listen={list}")
                }
                bail!("no RDMA device serves {local}, nor does TCP: \"rdsctl doctor {peer}\" says more")
            }
            result => result.with_context(|| format!("cannot bind an RDS socket to {local}"))?,
        };
        let probe = match Probe::send(socket, self.peer, self.options.way.tos, &self.payload) {
            Err(error) if error.raw_os_error() == Some(Errno::EMSGSIZE as i32) => {
                bail!(
                    "{} bytes are more than net.core.wmem_max allows",
                    self.payload.len()
                )
            }
            result => result.with_context(|| format!("cannot send to {peer}"))?,
        };
        self.transmitted += 1;
        self.outstanding.push_back((self.transmitted, probe));
        Ok(())
    }

    /// Takes the answers that have come, and gives up on those that are overdue.
    fn collect(&mut self) -> Result<()> {
        // Every time is read before any is printed, or any socket closed.
        let answers = self.outstanding.iter().map(|(_, probe)| probe.answer());
        let answers = answers
            .collect::<io::Result<Vec<_>>>()
            .context("cannot receive")?;
        let (mut lines, peer) = (Vec::new(), self.peer.ip());
        for ((number, probe), answer) in std::mem::take(&mut self.outstanding)
            .into_iter()
            .zip(answers)
        {
            if let Some(time) = answer {
                let time = time.as_secs_f64() * 1e3;
                self.times.add(time);
                lines.push(format!(
                    "answer from {peer}: seq={number} time={time:.3} ms"
                ));
            } else if probe.sent.elapsed() >= self.options.timeout {
                lines.push(format!("no answer from {peer}: seq={number}"));
            } else {
                self.outstanding.push_back((number, probe));
            }
        }
        if self.options.quiet || self.options.json {
            return Ok(());
        }
        output::print_lines(lines)
    }
}

impl Summary {
    fn lines(&self, host: &str) -> Vec<String> {
        let Self {
            transmitted,
            received,
            elapsed_ms,
            ..
        } = self;
        let loss = ((transmitted - received) * 100).div_ceil(*transmitted.max(&1));
        let mut lines = vec![
            format!("\n--- {host} ping statistics ---"),
            format!("{transmitted} pings transmitted, {received} received, {loss}% loss, time {elapsed_ms}ms"),
        ];
        lines.extend(self.rtt_ms.as_ref().map(
            |Spread {
                 min,
                 avg,
                 max,
                 mdev,
             }| {
                format!("rtt min/avg/max/mdev = {min:.3}/{avg:.3}/{max:.3}/{mdev:.3} ms")
            },
        ));
        lines
    }
}

#[test]
fn the_spread_is_that_of_the_times() {
    let mut times = Times::default();
    assert_eq!(times.spread(), None);
    for time in [4.0, 2.0, 4.0, 4.0, 5.0, 9.0, 5.0, 7.0] {
        times.add(time);
    }
    assert_eq!(
        times.spread(),
        Some(Spread {
            min: 2.0,
            avg: 5.0,
            max: 9.0,
            mdev: 2.0
        })
    );
}
