// SPDX-License-Identifier: GPL-2.0

//! Which module serves `AF_RDS`. Opening a socket to find out could load the wrong one.

use anyhow::{Context, Result};
use std::{fs, path::Path};

const PROTOCOLS: &str = "/proc/net/protocols";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Rust,
    C,
}

impl Module {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rds_rust",
            Self::C => "rds",
        }
    }
}

pub fn current() -> Result<Option<Module>> {
    let protocols =
        fs::read_to_string(PROTOCOLS).with_context(|| format!("cannot read {PROTOCOLS}"))?;
    let module = || {
        if is_loaded("rds_rust") {
            Module::Rust
        } else {
            Module::C
        }
    };
    Ok(protocols
        .lines()
        .any(|line| line.starts_with("RDS "))
        .then(module))
}

/// Comes before any use of a socket.
pub fn require() -> Result<Module> {
    current()?.context("no RDS module is loaded: run \"modprobe rds_rust\"")
}

/// A module that is built in counts, if it has parameters. Those of RDS do.
pub fn is_loaded(name: &str) -> bool {
    Path::new("/sys/module").join(name).exists()
}
