// SPDX-License-Identifier: GPL-2.0

//! `rdsctl paths set` and `rdsctl paths clear`.

use crate::{
    hosts::{self, Family},
    module,
};
use anyhow::{anyhow, ensure, Context, Result};
use clap::{Subcommand, ValueHint};
use nix::libc;
use rds::paths::{self, Group, MAX_ALTERNATES};
use std::net::IpAddr;

#[derive(Subcommand)]
pub enum Command {
    /// Let the connections of a local address use other local addresses too
    ///
    /// It replaces what was set for the address, holds for this network namespace until the module
    /// is unloaded, and takes effect on connections that are up. The peer's alternates are learned
    /// from the peer, so run it on both nodes. It needs rds_rust and CAP_NET_ADMIN.
    Set {
        /// The address that programs bind to
        #[arg(value_hint = ValueHint::Hostname)]
        address: String,
        /// Up to three other addresses of this node
        #[arg(value_name = "ALTERNATE", required_unless_present = "tcp", value_hint = ValueHint::Hostname)]
        alternates: Vec<String>,
        /// Fall back to TCP, on port 18636, when no path over RDMA is left
        #[arg(long)]
        tcp: bool,
    },
    /// Undo that
    ///
    /// Connections that are on an alternate go back to the address itself.
    Clear {
        /// The address that programs bind to
        #[arg(value_hint = ValueHint::Hostname)]
        address: String,
    },
}

impl Command {
    pub fn run(&self) -> Result<()> {
        let (address, alternates, tcp) = match self {
            Self::Set {
                address,
                alternates,
                tcp,
            } => (address, &alternates[..], *tcp),
            Self::Clear { address } => (address, &[][..], false),
        };
        ensure!(
            alternates.len() <= MAX_ALTERNATES,
            "an address has at most {MAX_ALTERNATES} alternates"
        );
        module::require()?;
        // An address stays in its group while it is deleted, so that the group can still be changed.
        let set = paths::groups()
            .context("cannot list the alternates")?
            .into_iter();
        let mut own: Vec<_> = hosts::local_addresses()?
            .iter()
            .map(|each| each.address.ip())
            .collect();
        own.extend(set.flat_map(|group| [group.address].into_iter().chain(group.alternates)));
        let mut chosen = Vec::new();
        for name in [address].into_iter().chain(alternates) {
            let ip = own_address(name, &own)?;
            ensure!(!chosen.contains(&ip), "{ip} is given twice");
            chosen.push(ip);
        }
        let group = Group {
            address: chosen.remove(0),
            alternates: chosen,
            tcp,
        };
        paths::set(&group).map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM) => anyhow!("setting paths needs CAP_NET_ADMIN"),
            Some(libc::ENOPROTOOPT) => {
                anyhow!("the RDS module that is loaded has only one path to a peer")
            }
            Some(libc::EADDRNOTAVAIL) => anyhow!("one of these is not an address of this node"),
            Some(libc::ENOSPC) => anyhow!("256 addresses have alternates already"),
            _ => anyhow!(error).context(format!("cannot set the paths of {}", group.address)),
        })
    }
}

/// The address among this node's `own` that `name` stands for.
fn own_address(name: &str, own: &[IpAddr]) -> Result<IpAddr> {
    let found = Family::default().resolve(name)?;
    let address = found.iter().find(|each| own.contains(&each.ip()));
    let &address = address.with_context(|| format!("{name} is not an address of this node"))?;
    let ip = address.ip();
    ensure!(!ip.is_loopback(), "{ip} is loopback, which reaches no peer");
    ensure!(
        !hosts::is_link_local(address),
        "{ip} is link-local, which cannot be a path"
    );
    let list = module::list_without(ip);
    list.map_or(Ok(ip), |list| {
        Err(anyhow!(
            "the module listens only on {list}, and not on {ip}"
        ))
    })
}
