// SPDX-License-Identifier: GPL-2.0

//! The command-line tool for RDS.

mod bench;
mod conns;
mod doctor;
mod forget;
mod hosts;
mod manual;
mod module;
mod names;
mod netlink;
mod output;
mod paths;
mod ping;
mod probe;
mod processes;
mod record;
mod report;
mod reset;
mod selection;
mod sockets;
mod stats;
mod top;
mod units;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::{fmt, process::ExitCode};

/// Inspect, test and troubleshoot Reliable Datagram Sockets
///
/// rdsctl shows the RDS connections, sockets and counters of this network namespace, checks whether
/// a peer can be reached, and says why not. It works with rds_rust and with the kernel's C module,
/// and never loads either. A host is a name, an IPv4 address or an IPv6 address.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Ask a peer's RDS module for an answer
    ///
    /// Pings go to port 0, where the peer's kernel answers them. The time of the first includes
    /// making the connection, if there is none.
    Ping(ping::Options),
    /// List connections
    ///
    /// There is one for each local address, peer address and type of service. Queued messages have
    /// yet to be handed to the device; Unacked ones have been, and await the peer's acknowledgement.
    Conns(conns::Options),
    /// List the paths of each connection and its last switches, or set alternates
    ///
    /// A path is active while it carries the connection, and a standby while it answers probes. It
    /// is suspect from when it falls silent until it answers again or is down. One that has failed
    /// is held back for a while before traffic returns to it. With -H, only the paths are listed.
    Paths(paths::Options),
    /// List sockets, with their processes and congestion
    ///
    /// Recv-Q is the bytes that are unread, and Send-Q those that are not yet acknowledged. A port
    /// is congested from when Recv-Q passes Rcvbuf until it is below half. Where the module does
    /// not tell, that is judged from Recv-Q, and between the two marks shown as "maybe".
    ///
    /// An orphan is a closed socket whose messages rds_rust is still delivering. For root, any that
    /// there are follow in a table of their own. With -H or --json, only --orphans lists them.
    Sockets(sockets::Options),
    /// Show the counters of this network namespace
    ///
    /// Those of the C module and of rds_rust 0.1.0 count for the whole machine.
    Stats(stats::Options),
    /// Watch traffic, connections and sockets
    ///
    /// The busiest come first. Space refreshes at once, and q quits.
    Top(top::Options),
    /// Drop connections, so that they are made anew
    ///
    /// Datagrams go on over the new link. So do RDMA reads and writes, if both nodes run an rds_rust
    /// later than 0.1.0. An atomic or a silent write that is under way may fail, and with any other
    /// peer so may any operation. Its program is then told, and its message is not sent again.
    ///
    /// It needs rds_rust and CAP_NET_ADMIN.
    Reset(reset::Options),
    /// Remove the connections to a peer that is gone for good, and drop their messages
    ///
    /// Each socket that loses a message gets the error EHOSTUNREACH, once. A connection that has a
    /// link is kept, and a later send makes a forgotten one anew.
    ///
    /// It needs rds_rust and CAP_NET_ADMIN.
    Forget(forget::Options),
    /// Say why this node cannot reach a peer, and what to do
    ///
    /// It checks the module, the route, the RDMA device and its listener, the peer's answer to a
    /// ping and the peer's ports, and stops at the first failure. Then it reports links that keep
    /// dropping, ports that are not read, messages that a peer does not take, paths that are dead,
    /// an siw that lacks our fixes, and what closed sockets have lost. It sends nothing to any RDS
    /// socket. Run it as root; a note says what it could not check otherwise.
    Doctor(doctor::Options),
    /// Generate load between two nodes, and measure it
    #[command(subcommand)]
    Bench(bench::Command),
    /// Print the manual page
    Man,
    /// Print the completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Returns whether the answer is yes.
    fn run(self) -> Result<bool> {
        match self {
            Self::Ping(options) => return ping::run(&options),
            Self::Doctor(options) => return doctor::run(&options),
            Self::Conns(options) => conns::run(&options),
            Self::Paths(options) => paths::run(&options),
            Self::Sockets(options) => sockets::run(&options),
            Self::Stats(options) => stats::run(&options),
            Self::Top(options) => top::run(&options),
            Self::Reset(options) => reset::run(&options),
            Self::Forget(options) => forget::run(&options),
            Self::Bench(command) => module::require().and_then(|_| command.run()),
            Self::Man => output::print(manual::page(Cli::command())?),
            Self::Completions { shell } => {
                output::print(manual::completions(shell, Cli::command())?)
            }
        }
        .map(|()| true)
    }

    /// As for ping(8), a command that can answer no keeps status 1 for that.
    fn status_of_an_error(&self) -> ExitCode {
        match self {
            Self::Ping(_) | Self::Doctor(_) => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}

/// The context of an error in the command line that clap cannot find.
#[derive(Debug)]
struct BadUsage(&'static str);

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let status_of_an_error = command.status_of_an_error();
    match command.run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.is::<output::ReaderLeft>() => output::ReaderLeft::STATUS.into(),
        Err(error) => {
            eprintln!("rdsctl: {}", output::printable(&format!("{error:#}")));
            match error.is::<BadUsage>() {
                true => ExitCode::from(2),
                false => status_of_an_error,
            }
        }
    }
}

#[test]
fn the_command_line_is_consistent() {
    Cli::command().debug_assert();
}
