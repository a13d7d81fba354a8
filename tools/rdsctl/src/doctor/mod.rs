// SPDX-License-Identifier: GPL-2.0

//! `rdsctl doctor`. Each check adds what it finds, and a failure ends the examination of the way to
//! the peer. The traffic and the hazards come last, so that they neither hide that failure nor are
//! hidden by it.

mod devices;
mod finding;
mod flapping;
mod hazards;
mod iwarp;
mod listeners;
mod node;
mod paths;
mod peer;
mod ports;
mod queues;
mod readers;
mod resources;
mod scope;
mod senders;
mod tcp;
mod tcp_listeners;

use crate::{
    conns,
    hosts::{self, Way},
    module::{self, Module},
    output, report, units,
};
use anyhow::Result;
use clap::{value_parser, Args, ValueHint};
use finding::Findings;
use rds::Transport;
use scope::Scope;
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
    /// Time for which a queue must stand still to count as stuck
    #[arg(short, long, value_name = "SECONDS", default_value = "3", value_parser = units::seconds)]
    watch: Duration,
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
    if let Some(module) = module::current()? {
        let scope = Scope::new(options, findings.is_healthy())?;
        examine_the_traffic(module, &scope, options.watch, &mut findings)?;
        paths::check(scope.peer, &mut findings)?;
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
                findings.extend(node::check_address(module, address, way.tcp)?);
            }
        }
        None => node::check_every_address(module, way, findings)?,
    }
    Ok(())
}

fn examine_the_traffic(
    module: Module,
    scope: &Scope,
    watch: Duration,
    findings: &mut Findings,
) -> Result<()> {
    let report = report::read(module);
    let connections = conns::gather(report.as_ref().ok())?;
    flapping::check(scope, &connections, &report, findings);
    queues::check(module, scope, watch, findings)
}

fn examine_the_way(host: &str, options: &Options, findings: &mut Findings) -> Result<()> {
    let (peer, chosen) = options.way.ends(host)?;
    let Some(module) = node::check_module(findings)? else {
        return Ok(());
    };
    let Some(local) = node::check_route(peer, chosen, findings) else {
        return Ok(());
    };
    findings.extend(node::check_address(module, local, options.way.tcp)?);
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
    if findings.is_healthy() && !target.is_tcp && node::is_on_siw(local)? {
        findings.add(iwarp::check(&target, options.timeout));
    }
    if findings.is_healthy() {
        ports::check(&target, options.port, options.watch, findings)?;
    }
    Ok(())
}
