// SPDX-License-Identifier: GPL-2.0

//! `rdsctl forget`.

use crate::{
    module::{self, Module},
    output,
    selection::Selection,
};
use anyhow::{anyhow, ensure, Context, Result};
use clap::{Args, ValueHint};
use nix::libc;
use rds::{
    queues::{self, Queue},
    Transport,
};

#[derive(Args)]
pub struct Options {
    /// Forget the connections to this host
    #[arg(value_hint = ValueHint::Hostname)]
    host: String,
    #[command(flatten)]
    selection: Selection,
    /// Do not list them
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let host = &options.host;
    let is_wanted = options.selection.filter(Some(host))?;
    ensure!(
        module::require()? == Module::Rust,
        "the C module cannot forget a connection"
    );
    let listed = queues::list().context("cannot list the connections")?;
    let mut listed = listed.context("this release of rds_rust cannot forget a connection")?;
    listed.retain(|each| {
        each.transport != Transport::Loopback && is_wanted(each.local, each.peer, Some(each.tos))
    });
    listed.sort_by_key(|each| (each.local, each.peer, each.tos));
    ensure!(!listed.is_empty(), "there is no such connection to {host}");

    // The list comes last, so that a reader who leaves cannot cut the work short.
    let (mut lines, mut outcome) = (Vec::new(), Ok(()));
    for queue in &listed {
        match queue.remove() {
            Ok(()) => lines.push(describe(queue)),
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => {}
            Err(error) => outcome = outcome.and(Err(explain(queue, error))),
        }
    }
    output::print_lines(lines.into_iter().filter(|_| !options.quiet))?;
    outcome
}

fn name(queue: &Queue) -> String {
    format!("{} -> {} tos {}", queue.local, queue.peer, queue.tos)
}

fn describe(queue: &Queue) -> String {
    let plural = |count: u64| if count == 1 { "" } else { "s" };
    let Queue {
        messages, bytes, ..
    } = *queue;
    format!(
        "forgot {}: dropped {messages} message{}, {bytes} byte{}",
        name(queue),
        plural(messages),
        plural(bytes)
    )
}

fn explain(queue: &Queue, error: std::io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EPERM) => anyhow!("forgetting a connection needs CAP_NET_ADMIN"),
        Some(libc::EISCONN) => anyhow!(
            "{} has a link, so it is kept. If the peer is gone, run \"rdsctl reset {}\" first",
            name(queue),
            queue.peer
        ),
        _ => anyhow!(error).context(format!("cannot forget {}", name(queue))),
    }
}
