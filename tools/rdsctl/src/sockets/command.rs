// SPDX-License-Identifier: GPL-2.0

//! `rdsctl sockets`: which sockets it takes, and what it does with them.

use super::{
    diag,
    filter::Filter,
    orphans,
    view::{self, Extras},
    Socket,
};
use crate::{
    hosts::Listing,
    module::{self, Module},
    output,
    report::{self, Orphan, Report},
    BadUsage,
};
use anyhow::{bail, Context, Result};
use clap::Args;
use nix::libc;

#[derive(Args)]
pub struct Options {
    /// Only the sockets that are bound to this port, or that match this expression of ss(8)
    ///
    /// The conditions are "src HOST" and "dst HOST", and "sport OP PORT" and "dport OP PORT". HOST
    /// is ADDRESS[/LENGTH][:PORT], with a name or * for either part, and an IPv6 address in
    /// brackets. OP is one of = != < > <= >= or of eq ne lt gt le ge. They combine with not, and,
    /// or and parentheses. dst and dport are those that a socket is connected to.
    #[arg(value_name = "FILTER")]
    filter: Vec<String>,
    /// Also those that are not bound
    #[arg(short, long)]
    all: bool,
    /// Show processes, which is the default. Only root sees those of other users
    #[arg(short, long)]
    processes: bool,
    #[command(flatten)]
    extras: Extras,
    /// Destroy the sockets that match, and list those. It needs rds_rust and CAP_NET_ADMIN
    ///
    /// Each gives up its port and drops its messages. Its program's next call fails with
    /// ECONNABORTED.
    #[arg(short = 'K', long, requires = "filter")]
    kill: bool,
    /// Only the closed sockets that have messages left. It needs rds_rust, debugfs and root
    #[arg(long, conflicts_with_all = ["all", "extended", "memory", "kill"])]
    orphans: bool,
    #[command(flatten)]
    listing: Listing,
}

pub fn run(options: &Options) -> Result<()> {
    let listing = &options.listing;
    let filter = parse_filter(options).context(BadUsage("bad filter"))?;
    let module = module::require()?;
    if options.orphans {
        return list_orphans(module, &filter, listing);
    }
    let mut sockets = super::gather(module)?;
    sockets.retain(|each| {
        let is_listed = each
            .local
            .map_or(options.all, |local| listing.family.admits(local.ip()));
        is_listed && filter.admits(each.local, each.peer)
    });
    // The list comes last, so that a reader who leaves cannot cut the work short.
    let outcome = match options.kill {
        true => destroy(&mut sockets),
        false => Ok(()),
    };
    if outcome.is_ok() || !sockets.is_empty() {
        print(module, &sockets, &filter, options)?;
    }
    outcome
}

fn parse_filter(options: &Options) -> Result<Filter> {
    // A script's empty variable must not come to mean every socket.
    if options.kill && options.filter.concat().trim().is_empty() {
        bail!("--kill needs one that is not empty");
    }
    Filter::parse(&options.filter, options.listing.family)
}

/// Leaves those that it has destroyed. It stops at the first error.
fn destroy(sockets: &mut Vec<Socket>) -> Result<()> {
    let mut outcome = Ok(true);
    sockets.retain(|socket| {
        if outcome.is_ok() {
            outcome = destroy_one(socket);
        }
        matches!(outcome, Ok(true))
    });
    outcome.map(drop)
}

/// Returns whether it was still there to destroy.
fn destroy_one(socket: &Socket) -> Result<bool> {
    let diagnosis = socket.diagnosis.as_ref();
    let diagnosis = diagnosis.context("this module cannot destroy a socket")?;
    if diagnosis.is_destroyed {
        return Ok(false);
    }
    match diag::destroy(socket.inode, diagnosis.cookie) {
        Ok(()) => Ok(true),
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOENT) => Ok(false),
            Some(libc::EPERM) => bail!("destroying a socket needs CAP_NET_ADMIN"),
            _ => Err(error).with_context(|| format!("cannot destroy socket:[{}]", socket.inode)),
        },
    }
}

fn print(module: Module, sockets: &[Socket], filter: &Filter, options: &Options) -> Result<()> {
    let listing = &options.listing;
    if options.extras.any() && sockets.iter().any(|each| each.diagnosis.is_none()) {
        eprintln!("rdsctl: some details are missing: this module has no sock_diag");
    }
    let entries = view::entries(sockets, options.extras);
    if listing.json {
        return output::print_json(&entries);
    }
    let mut names = listing.names();
    let mut table = view::table(&entries, options.extras, &mut names);
    // A script that leaves the headings out takes each line for an open socket.
    if !listing.no_header && !options.kill {
        let orphans = orphans_of(report::read(module).unwrap_or_default(), filter, listing);
        if !orphans.is_empty() {
            table.push(String::new());
            table.extend(orphans::table(&orphans, &mut names));
        }
    }
    output::print_lines(table.into_iter().skip(listing.no_header.into()))
}

fn orphans_of(report: Report, filter: &Filter, listing: &Listing) -> Vec<Orphan> {
    let mut orphans = report.orphans;
    orphans.retain(|each| {
        listing.family.admits(each.local.ip()) && filter.admits(Some(each.local), None)
    });
    orphans.sort_by_key(|each| (each.local, each.expires_ms));
    orphans
}

fn list_orphans(module: Module, filter: &Filter, listing: &Listing) -> Result<()> {
    let report = match module {
        Module::Rust => report::read(module).context("cannot list the orphans")?,
        // It discards a socket's messages when the socket closes.
        Module::C => Report::default(),
    };
    let orphans = orphans_of(report, filter, listing);
    if listing.json {
        return output::print_json(&orphans);
    }
    let table = orphans::table(&orphans, &mut listing.names());
    output::print_lines(table.into_iter().skip(listing.no_header.into()))
}
