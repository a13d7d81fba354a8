// SPDX-License-Identifier: GPL-2.0

//! `rdsctl bench`. A client makes the load; a server answers it and counts what arrives.

mod client;
mod control;
mod loads;
mod report;
mod server;
mod sockets;
mod tasks;

use anyhow::Result;
use clap::{Args, Subcommand};
use loads::{Mixed, Rdma, Requests, Spread, Stream, Workload};

#[derive(Subcommand)]
pub enum Command {
    /// Answer the other commands. There is no authentication
    Serve(server::Options),
    /// Send datagrams one way, as fast as they are taken
    Stream(Run<Stream>),
    /// Exchange requests and replies
    Requests(Run<Requests>),
    /// Have the server read or write a region that is registered each time
    Rdma(Run<Rdma>),
    /// Keep one message in flight over many connections or sockets
    Spread(Run<Spread>),
    /// Time small requests beside a bulk stream
    Mixed(Run<Mixed>),
}

#[derive(Args)]
pub struct Run<L: Args> {
    #[command(flatten)]
    load: L,
    #[command(flatten)]
    options: client::Options,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Serve(options) => server::run(&options),
            Self::Stream(run) => client::run(Workload::Stream(run.load), &run.options),
            Self::Requests(run) => client::run(Workload::Requests(run.load), &run.options),
            Self::Rdma(run) => client::run(Workload::Rdma(run.load), &run.options),
            Self::Spread(run) => client::run(Workload::Spread(run.load), &run.options),
            Self::Mixed(run) => client::run(Workload::Mixed(run.load), &run.options),
        }
    }
}
