// SPDX-License-Identifier: GPL-2.0

//! The sockets of this namespace, and `rdsctl sockets`.

mod cgroups;
mod command;
mod diag;
mod filter;
mod orphans;
mod pattern;
mod snapshots;
mod view;

pub use command::{run, Options};

use crate::{
    module::Module,
    processes::{self, Holder},
};
use anyhow::{Context, Result};
use rds::info;
use serde::Serialize;
use std::net::SocketAddr;

#[derive(Serialize)]
pub struct Socket {
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub unread: Backlog,
    pub receive_limit: u32,
    pub unacknowledged: Backlog,
    pub send_limit: u32,
    /// `None` if there is no telling.
    pub congested: Option<bool>,
    pub inode: u64,
    pub processes: Vec<Holder>,
    #[serde(skip)]
    diagnosis: Option<diag::Diagnosis>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Backlog {
    pub messages: u64,
    pub bytes: u64,
}

impl Backlog {
    pub fn add(&mut self, message: &info::Message) {
        self.messages += 1;
        self.bytes += u64::from(message.length);
    }
}

/// The most messages that rds_rust lets a buffer of `limit` bytes hold.
fn most_messages(limit: u64) -> u64 {
    limit / 16 + 1024
}

/// Every socket, without its processes.
pub fn list(module: Module) -> Result<Vec<Socket>> {
    let exact = match module {
        Module::Rust => diag::list().context("cannot list the sockets")?,
        // Asking would have the kernel look for a module that answers.
        Module::C => None,
    };
    let mut sockets = exact.map_or_else(|| snapshots::list(module), Ok)?;
    sockets.sort_by_key(|each| (each.local, each.inode));
    Ok(sockets)
}

/// Every socket, with its processes.
pub fn gather(module: Module) -> Result<Vec<Socket>> {
    let mut sockets = list(module)?;
    let mut holders = processes::holders(&sockets.iter().map(|each| each.inode).collect());
    for socket in &mut sockets {
        socket.processes = holders.remove(&socket.inode).unwrap_or_default();
    }
    Ok(sockets)
}

impl Socket {
    /// Whether so many messages leave no room in its send buffer.
    pub fn is_filled_by(&self, backlog: Backlog) -> bool {
        let limit = self.send_limit.into();
        backlog.bytes >= limit || backlog.messages >= most_messages(limit)
    }

    /// Its processes, for use in a sentence.
    pub fn owner(&self) -> String {
        match self.processes.is_empty() {
            true => "a process that only root can name".into(),
            false => processes::summary(&self.processes),
        }
    }

    pub fn congestion(&self) -> &'static str {
        match self.congested {
            Some(true) => "yes",
            Some(false) => "no",
            None => "maybe",
        }
    }
}
