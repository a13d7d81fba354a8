// SPDX-License-Identifier: GPL-2.0

//! `rdsctl doctor`. Each check adds what it finds, and a failure ends the examination of the way to
//! the peer. The hazards come last, so that they neither hide that failure nor are hidden by it.

mod devices;
mod finding;
mod hazards;
mod node;
mod paths;
mod peer;
mod ports;
mod tcp;

use crate::{
    hosts::{self, Way},
    module, output, units,
};
use anyhow::Result;
use clap::{value_parser, Args, ValueHint};
use finding::Findings;
use rds::Transport;
use std::time::Duration;

#[derive(Args)]
pub struct Options {
    /// The peer. Without one, only this node is checked
    #[arg(value_hint = ValueHint::Hostname)]
    host: Option<String>,
    /// The port that messages should reach [default: any]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
    #[command(flatten)]
    way: Way,
    /// Time to wait for the peer's answer
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "3", value_parser = units::seconds)]
    timeout: Duration,
    /// Print JSON
    #[arg(short, long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<bool> {
    let mut findings = Findings::default();
    match &options.host {
        Some(host) => examine_the_way(host, options, &mut findings)?,
        None => examine_this_node(&options.way, &mut findings)?,
    }
    if module::current()?.is_some() {
        let peer = options.host.as_deref().map(|host| options.way.ends(host));
        paths::check(peer.transpose()?.map(|(peer, _)| peer.ip()), &mut findings)?;
        hazards::check(&mut findings)?;
    }
    if options.json {
        output::print_json(&findings)?;
    } else {
        output::print_lines(findings.lines())?;
    }
    Ok(findings.is_healthy())
}

fn examine_this_node(way: &Way, findings: &mut Findings) -> Result<()> {
    let chosen = way
        .source
        .as_deref()
        .map(|name| hosts::sources(name, way.family));
    let chosen = chosen.transpose()?;
    let Some(module) = node::check_module(findings)? else {
        return Ok(());
    };
    match chosen {
        Some(chosen) => {
            for address in chosen {
                findings.add(node::check_address(module, address, way.tcp)?);
            }
        }
        None => node::check_every_address(module, way, findings)?,
    }
    Ok(())
}

fn examine_the_way(host: &str, options: &Options, findings: &mut Findings) -> Result<()> {
    let (peer, chosen) = options.way.ends(host)?;
    let Some(module) = node::check_module(findings)? else {
        return Ok(());
    };
    let Some(local) = node::check_route(peer, chosen, findings) else {
        return Ok(());
    };
    findings.add(node::check_address(module, local, options.way.tcp)?);
    if !findings.is_healthy() {
        return Ok(());
    }
    let target = peer::Target {
        module,
        local,
        peer,
        tos: options.way.tos,
        is_tcp: module::bind(local, options.way.tcp)?.transport()? == Transport::Tcp,
    };
    findings.add(peer::check(&target, options.timeout)?);
    if findings.is_healthy() {
        ports::check(&target, options.port, findings)?;
    }
    Ok(())
}
