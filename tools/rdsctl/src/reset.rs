// SPDX-License-Identifier: GPL-2.0

//! `rdsctl reset`.

use crate::{
    hosts::{self, Family},
    module::{self, Module},
    output,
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
    family: Family,
    /// Only those from this address, or from this interface's
    #[arg(short = 'I', long, value_name = "SOURCE", value_hint = ValueHint::Hostname)]
    source: Option<String>,
    /// Only those with this type of service
    #[arg(short = 'Q', long)]
    tos: Option<u8>,
    /// Do not list them
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let is_peer = options.family.filter(options.host.as_deref())?;
    let sources = options
        .source
        .as_deref()
        .map(|name| hosts::sources(name, options.family));
    let sources = sources.transpose()?;
    let is_source = |ip| {
        sources
            .as_ref()
            .is_none_or(|all| all.iter().any(|each| each.ip() == ip))
    };
    ensure!(
        module::require()? == Module::Rust,
        "the C module cannot reset a connection"
    );

    let mut connections = info::connections().context("cannot list the connections")?;
    connections.retain(|each| {
        let has_link = (each.is_rdma() || each.is_tcp()) && each.state != State::Down;
        let has_tos = options.tos.is_none() || options.tos == each.tos;
        has_link && has_tos && is_peer(each.peer) && is_source(each.local)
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
