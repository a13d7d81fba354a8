// SPDX-License-Identifier: GPL-2.0

//! `rdsctl paths`.

mod setting;
mod view;

use crate::{hosts::Listing, module, output};
use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use rds::{info, paths, Transport};
use serde::Serialize;
use std::{net::IpAddr, time::Duration};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    command: Option<setting::Command>,
    /// Only the connections to this host
    #[arg(value_hint = ValueHint::Hostname)]
    host: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Serialize)]
struct Overview {
    groups: Vec<Group>,
    connections: Vec<Connection>,
}

#[derive(Serialize)]
struct Group {
    address: IpAddr,
    alternates: Vec<IpAddr>,
    tcp: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
struct Ends {
    local: IpAddr,
    peer: IpAddr,
    transport: &'static str,
}

#[derive(Serialize)]
struct Connection {
    #[serde(flatten)]
    ends: Ends,
    tos: u8,
    paths: Vec<Path>,
    /// The latest first.
    switches: Vec<Switch>,
}

#[derive(Serialize)]
struct Path {
    #[serde(flatten)]
    ends: Ends,
    state: &'static str,
    /// A connection's only path is not probed, and has none.
    age_ms: Option<u64>,
    hold_ms: u64,
    cause: Option<String>,
}

#[derive(Serialize)]
struct Switch {
    ms_ago: u64,
    from: Ends,
    to: Ends,
    cause: String,
}

pub fn transport_name(transport: Transport) -> &'static str {
    match transport {
        Transport::Tcp => "tcp",
        _ => "rdma",
    }
}

impl From<paths::Path> for Ends {
    fn from(path: paths::Path) -> Self {
        Self {
            local: path.local,
            peer: path.peer,
            transport: transport_name(path.transport),
        }
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl From<paths::Status> for Path {
    fn from(status: paths::Status) -> Self {
        Self {
            ends: status.path.into(),
            state: match status.state {
                _ if status.is_active => "active",
                paths::State::Up => "standby",
                paths::State::Suspect => "suspect",
                paths::State::Down => "down",
            },
            age_ms: Some(millis(status.age)),
            hold_ms: millis(status.hold),
            cause: status.cause,
        }
    }
}

/// Every connection that has links. The kernel lists the paths of each side by side.
fn connections() -> Result<Vec<Connection>> {
    let mut all = Vec::<Connection>::new();
    for status in paths::statuses().context("cannot list the paths")? {
        let (ends, tos) = (status.connection.into(), status.tos);
        match all
            .last_mut()
            .filter(|last| (last.ends, last.tos) == (ends, tos))
        {
            Some(last) => last.paths.push(status.into()),
            None => all.push(Connection {
                ends,
                tos,
                paths: vec![status.into()],
                switches: Vec::new(),
            }),
        }
    }
    let key = |ends: Ends, tos| (ends.local, ends.peer, tos, ends.transport);
    all.sort_by_key(|each| key(each.ends, each.tos));
    let find = |all: &[Connection], ends, tos| {
        all.binary_search_by_key(&key(ends, tos), |each| key(each.ends, each.tos))
    };
    for switch in paths::switches().context("cannot list the switches")? {
        if let Ok(index) = find(&all, switch.connection.into(), switch.tos) {
            all[index].switches.push(Switch {
                ms_ago: millis(switch.age),
                from: switch.from.into(),
                to: switch.to.into(),
                cause: switch.cause,
            });
        }
    }
    let listed = info::connections().context("cannot list the connections")?;
    for each in listed.iter().filter(|each| each.is_rdma() || each.is_tcp()) {
        let transport = if each.is_tcp() {
            Transport::Tcp
        } else {
            Transport::Rdma
        };
        let ends = Ends {
            local: each.local,
            peer: each.peer,
            transport: transport_name(transport),
        };
        let tos = each.tos.unwrap_or(0);
        if let Err(index) = find(&all, ends, tos) {
            let only = Path {
                ends,
                state: if each.state == info::State::Up {
                    "active"
                } else {
                    "down"
                },
                age_ms: None,
                hold_ms: 0,
                cause: None,
            };
            all.insert(
                index,
                Connection {
                    ends,
                    tos,
                    paths: vec![only],
                    switches: Vec::new(),
                },
            );
        }
    }
    Ok(all)
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(command) = &options.command {
        return command.run();
    }
    let listing = &options.listing;
    let is_wanted = listing.family.filter(options.host.as_deref())?;
    module::require()?;
    let groups = paths::groups()
        .context("cannot list the alternates")?
        .into_iter();
    let groups = groups.filter(|group| listing.family.admits(group.address));
    let mut overview = Overview {
        groups: groups
            .map(
                |paths::Group {
                     address,
                     alternates,
                     tcp,
                 }| Group {
                    address,
                    alternates,
                    tcp,
                },
            )
            .collect(),
        connections: connections()?,
    };
    overview
        .connections
        .retain(|each| is_wanted(each.ends.peer));
    match listing.json {
        true => output::print_json(&overview),
        false => output::print_lines(view::lines(
            &overview,
            listing.no_header,
            &mut listing.names(),
        )),
    }
}
