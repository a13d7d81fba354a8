// SPDX-License-Identifier: GPL-2.0

//! The state of each connection as text, for whoever has to find out why one is stuck.
//!
//! `rdsctl` reads it. A line of `name=value` fields may gain fields without breaking that.

use super::{
    connection::State,
    endpoint::Endpoint,
    node::Node, //
};
use crate::sys::clock;
use kernel::{
    seq_file::SeqFile,
    seq_print, //
};

/// A peer decides how many of its ports are congested, so the list needs an end.
const LISTED_PORTS: usize = 64;

impl Node {
    pub(crate) fn report(&self, file: &SeqFile) {
        for connection in self.connections(None).filter(|c| c.local.is_some()) {
            let state = connection.state.lock();
            let end = if connection.key.twin {
                " (accepting end)"
            } else {
                ""
            };
            seq_print!(
                file,
                "{}{}: {:?}\n",
                connection.key.path,
                end,
                state.lifecycle.phase()
            );
            report_messages(file, &state);
            if let Some(endpoint) = &state.endpoint {
                report_link(file, endpoint, state.mail.starved);
            }
            let now = clock::monotonic_ms();
            for (time, cause) in state.endings.iter().flatten() {
                seq_print!(
                    file,
                    "  ended {} ms ago: {}\n",
                    now.saturating_sub(*time),
                    cause
                );
            }
        }
    }
}

fn report_messages(file: &SeqFile, state: &State) {
    let outbox = &state.session.outbox;
    seq_print!(
        file,
        "  queued={} unacknowledged={} failures={}",
        outbox.unposted().count(),
        outbox.posted().count(),
        state.lifecycle.failures()
    );
    if let Some(map) = state.peer_map.as_ref().filter(|map| !map.is_empty()) {
        let groups = map.occupied();
        let ports = groups.iter().flat_map(|group| group * 64..=group * 64 + 63);
        report_congested(file, ports.filter(|&port| map.contains(port)));
    }
    seq_print!(file, "\n");
}

fn report_congested(file: &SeqFile, mut ports: impl Iterator<Item = u16>) {
    let mut lead = " peer_congested=";
    for port in ports.by_ref().take(LISTED_PORTS) {
        seq_print!(file, "{}{}", lead, port);
        lead = ",";
    }
    if ports.next().is_some() {
        seq_print!(file, ",...");
    }
}

fn report_link(file: &SeqFile, endpoint: &Endpoint, starved: bool) {
    let (qp, link, ring) = (&endpoint.qp, &endpoint.link, endpoint.link.ring());
    seq_print!(
        file,
        "  mode={:?} device={} qp={}\n",
        link.mode(),
        qp.device().name(),
        qp.number()
    );
    seq_print!(
        file,
        "  head={} tail={} unsignaled={}",
        ring.head(),
        ring.tail(),
        ring.unsignaled()
    );
    if let Some(credits) = link.credit_state() {
        seq_print!(
            file,
            " credits={} granted={} window={}",
            credits.held(),
            credits.granted(),
            credits.window()
        );
    }
    match starved {
        true => seq_print!(file, " waiting=Memory\n"),
        false => seq_print!(file, " waiting={:?}\n", endpoint.wait),
    }
}
