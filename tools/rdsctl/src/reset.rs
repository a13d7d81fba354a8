// SPDX-License-Identifier: GPL-2.0

//! `rdsctl reset`.

use crate::{
    module::{self, Module},
    output,
    selection::Selection,
};
use anyhow::{bail, ensure, Context, Result};
use clap::{Args, ValueHint};
use rds::info::{self, State};
use std::io;

#[derive(Args)]
pub struct Options {
    /// Reset the connections to this host
    #[arg(required_unless_present = "all", value_hint = ValueHint::Hostname)]
    host: Option<String>,
    /// Reset those to every host
    #[arg(short, long, conflicts_with = "host")]
    all: bool,
    #[command(flatten)]
    selection: Selection,
    /// Do not list them
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let is_wanted = options.selection.filter(options.host.as_deref())?;
    ensure!(
        module::require()? == Module::Rust,
        "the C module cannot reset a connection"
    );

    let mut connections = info::connections().context("cannot list the connections")?;
    connections.retain(|each| {
        let has_link = (each.is_rdma() || each.is_tcp()) && each.state != State::Down;
        has_link && is_wanted(each.local, each.peer, each.tos)
    });
    let keys = connections
        .iter()
        .filter_map(|each| Some((each.local, each.peer, each.tos?)));
    let keys: Vec<_> = keys.collect();
    ensure!(!keys.is_empty(), "no such connection is up or connecting");
    // The list comes last, so that a reader who leaves cannot cut the work short.
    for &(local, peer, tos) in &keys {
        match rds::reset_connection(local, peer, tos) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("resetting a connection needs CAP_NET_ADMIN")
            }
            result => result.with_context(|| format!("cannot reset {local} -> {peer}"))?,
        }
    }
    let listed = keys.iter().filter(|_| !options.quiet);
    output::print_lines(
        listed.map(|(local, peer, tos)| format!("reset {local} -> {peer} tos {tos}")),
    )
}
