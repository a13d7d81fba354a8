// SPDX-License-Identifier: GPL-2.0

//! All that one update shows, as it is at one moment.

use crate::{
    conns::{self, Connection},
    module::{self, Module},
    report,
    sockets::{self, Socket},
};
use anyhow::{Context, Result};
use std::{collections::BTreeMap, time::Instant};

pub struct Sample {
    pub time: Instant,
    pub module: Module,
    pub counters: BTreeMap<String, u64>,
    pub connections: Vec<Connection>,
    pub sockets: Vec<Socket>,
}

impl Sample {
    /// It leaves no socket open, so watching does not keep the module loaded.
    pub fn take() -> Result<Self> {
        let module = module::require()?;
        let report = report::read(module).ok();
        let mut sockets = sockets::gather(module)?;
        sockets.retain(|socket| socket.local.is_some());
        Ok(Self {
            module,
            sockets,
            connections: conns::gather(report.as_ref())?,
            counters: rds::info::counters().context("cannot read the counters")?,
            time: Instant::now(),
        })
    }
}
