// SPDX-License-Identifier: GPL-2.0

//! The command-line tool for RDS.

mod bench;

use clap::Parser;
use std::process::ExitCode;

/// Work with Reliable Datagram Sockets
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Generate load between two nodes, and measure it
    #[command(subcommand)]
    Bench(bench::Command),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Bench(command) => command.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rdsctl: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[test]
fn the_command_line_is_consistent() {
    <Command as clap::CommandFactory>::command().debug_assert();
}
