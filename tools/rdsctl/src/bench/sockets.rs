// SPDX-License-Identifier: GPL-2.0

//! The sockets of a run, which are alike on both sides.

use super::control::Plan;
use crate::module;
use anyhow::{Context, Result};
use rds::RdsSocket;
use rlimit::Resource;
use std::{net::SocketAddr, time::Duration};

/// A task gives up on a peer that is silent for this long.
const TIMEOUT: Duration = Duration::from_secs(60);
const SPARE_DESCRIPTORS: u64 = 64;

pub fn bind_all(host: SocketAddr, plan: &Plan) -> Result<Vec<RdsSocket>> {
    let tos_values = plan.workload.load().tos_of_each_socket();
    allow_descriptors(tos_values.len() as u64 + SPARE_DESCRIPTORS)?;
    let bind = |tos| {
        let socket = module::bind(host, plan.tcp)
            .with_context(|| format!("cannot bind an RDS socket to {}", host.ip()))?;
        module::set_tos(&socket, tos).context("cannot set the TOS")?;
        socket.set_send_buffer_size(plan.socket_buffer)?;
        socket.set_recv_buffer_size(plan.socket_buffer)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        // What a broken run has queued is of no use, and would be load on the next.
        socket.set_linger(Some(Duration::ZERO))?;
        Ok(socket)
    };
    tos_values.into_iter().map(bind).collect()
}

/// Pings once for each TOS, so that no sample includes connecting.
pub fn connect(sockets: &[RdsSocket], host: SocketAddr, plan: &Plan) -> Result<()> {
    let mut pingers: Vec<_> = sockets
        .iter()
        .zip(plan.workload.load().tos_of_each_socket())
        .collect();
    pingers.dedup_by_key(|(_, tos)| *tos);
    for (socket, tos) in pingers {
        socket
            .send_to(&[], host)
            .and_then(|_| socket.recv_from(&mut []))
            .with_context(|| format!("no RDS connection to {} with TOS {tos}", host.ip()))?;
    }
    Ok(())
}

fn allow_descriptors(count: u64) -> Result<()> {
    let (soft, hard) = Resource::NOFILE.get()?;
    if soft < count {
        let raised = Resource::NOFILE.set(count, hard.max(count));
        raised.with_context(|| format!("cannot raise the limit on open files to {count}"))?;
    }
    Ok(())
}
