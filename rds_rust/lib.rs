// SPDX-License-Identifier: GPL-2.0

//! Reliable datagram sockets over InfiniBand, RoCE, iWARP and TCP.
//!
//! Imports point one way: [`socket`], [`netns`], [`connection`], [`transport`], [`session`], and
//! then [`proto`] and [`sys`]. The files beside this one are leaves that any of the first five may
//! use. `Documentation/architecture.rst` gives the reasons, and the order of the locks.

#![crate_name = "rds_rust"]
// A panic is a kernel crash.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod connection;
mod netns;
mod proto;
mod session;
mod socket;
mod stats;
mod sys;
mod sysctl;
mod time;
mod trace;
mod transport;

use kernel::{
    prelude::*,
    sync::Arc, //
};
use netns::Namespaces;
use socket::Socket;
use sys::{
    alias::Alias,
    net::{
        diag,
        family::Family,
        proc, //
    }, //
};
use transport::Transports;

module! {
    type: Rds,
    name: "rds_rust",
    description: "Reliable Datagram Sockets over InfiniBand, RoCE, iWARP and TCP",
    license: "GPL",
}

/// The fields are dropped in this order.
struct Rds {
    _diag: diag::Registration<Namespaces<Socket>>,
    _proc: proc::File<Namespaces<Socket>>,
    _family: Family<Socket>,
    _namespaces: Arc<Namespaces<Socket>>,
    _transports: Transports,
    _sysctls: sysctl::Registered,
    _alias: Alias,
}

impl kernel::Module for Rds {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let family = Family::reserve().inspect_err(|&error| {
            if error == EEXIST {
                pr_err!("AF_RDS is taken: unload rds.ko and its transports first\n");
            }
        })?;
        // rds-stress does not start without `/sys/module/rds`.
        let alias = Alias::new(c"rds")?;
        let sysctls = sysctl::register()?;
        let transports = Transports::new()?;
        let namespaces = Arc::new(Namespaces::new(transports.handle())?, GFP_KERNEL)?;
        let proc = proc::File::new(namespaces.clone())?;
        // This is the last step that can fail. A first call of `open` does not.
        let diag = diag::Registration::new(namespaces.clone())?;
        family.open(namespaces.clone())?;
        Ok(Self {
            _diag: diag,
            _proc: proc,
            _family: family,
            _namespaces: namespaces,
            _transports: transports,
            _sysctls: sysctls,
            _alias: alias,
        })
    }
}
