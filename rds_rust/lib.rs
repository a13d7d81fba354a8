// SPDX-License-Identifier: GPL-2.0

//! Reliable datagram sockets over InfiniBand, RoCE and iWARP.
//!
//! Imports point one way: [`socket`] uses [`transport`], which uses [`proto`] and [`sys`].
//! `Documentation/architecture.rst` gives the reasons.

#![crate_name = "rds_rust"]
// A panic is a kernel crash.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod proto;
mod socket;
mod sys;
mod transport;

use kernel::prelude::*;
use socket::{
    Service,
    Socket, //
};
use sys::{
    alias::Alias,
    net::family::Family, //
};
use transport::{
    tuning,
    Transport, //
};

module! {
    type: Rds,
    name: "rds_rust",
    description: "Reliable Datagram Sockets over InfiniBand, RoCE and iWARP",
    license: "GPL",
}

/// The fields are dropped in this order.
struct Rds {
    _family: Family<Socket>,
    _service: Service,
    _transport: Transport,
    _sysctls: tuning::Registered,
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
        let sysctls = tuning::register()?;
        let transport = Transport::new()?;
        let service = Service::start(transport.fabric())?;
        family.open(service.namespaces())?;
        Ok(Self {
            _family: family,
            _service: service,
            _transport: transport,
            _sysctls: sysctls,
            _alias: alias,
        })
    }
}
