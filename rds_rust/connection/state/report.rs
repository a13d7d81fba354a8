// SPDX-License-Identifier: GPL-2.0

//! What `RDS_INFO_*` and debugfs show of a connection.
//!
//! `rdsctl` reads the text. A line of `name=value` fields may gain fields without breaking that.

use super::Locked;
use crate::{
    connection::history::{
        Ending,
        Totals, //
    },
    proto::{
        address::{
            ConnectionKey,
            Transport, //
        },
        lifecycle::Phase,
        quota::Usage,
        wire::native::RECORD_LEN,
        Header,
        Role, //
    },
    session::{
        congestion::Map,
        message::coalesced, //
    },
    transport::{
        tcp::LaneInfo,
        Link,
        LinkInfo,
        Message, //
    }, //
};
use kernel::{
    seq_file::SeqFile,
    seq_print,
    time::Delta, //
};

/// A peer decides how many of its ports are congested, so the list needs an end.
const LISTED_PORTS: usize = 64;

/// A snapshot of a connection.
pub(crate) struct ConnectionInfo {
    /// Its addresses and its TOS.
    pub(crate) key: ConnectionKey,
    /// Its phase. It is `Up` exactly if messages can flow, whether or not the worker has noticed.
    pub(crate) phase: Phase,
    /// The sequence number that the next message gets.
    pub(crate) next_sent: u64,
    /// The one that is expected from the peer.
    pub(crate) next_received: u64,
    /// Messages wait to be sent on a live link.
    pub(crate) sending: bool,
    /// The link, if it is live.
    pub(crate) link: Option<LinkInfo>,
    /// What has become of its attempts and links.
    pub(crate) history: Totals,
    /// The end of its last link.
    pub(crate) last_drop: Option<Ending>,
}

/// What sockets and orphans have queued on a connection, and the peer has not acknowledged.
#[derive(Default)]
pub(crate) struct QueueInfo {
    /// The messages and their payload.
    pub(crate) usage: Usage,
    /// The age of the oldest, if there is any.
    pub(crate) oldest: Option<Delta>,
    /// How many of the peer's ports are congested.
    pub(crate) congested_ports: u32,
    /// The links that were up and have ended.
    pub(crate) drops: u64,
}

/// The two parts of a connection's queue.
#[derive(Clone, Copy)]
pub(crate) enum MessageList {
    /// The messages that are still to be sent, in whole or in part.
    Unposted,
    /// Those that wait for an acknowledgement.
    Posted,
}

impl Locked<'_> {
    /// Takes a snapshot.
    pub(in crate::connection) fn info(&self) -> ConnectionInfo {
        let (key, state) = (self.connection.key, &*self.state);
        let (outbox, link) = (state.session.outbox(), state.live_link().map(Link::info));
        ConnectionInfo {
            key,
            phase: match state.lifecycle.phase() {
                _ if key.is_loopback() || link.is_some() => Phase::Up,
                Phase::Up => Phase::Down,
                phase => phase,
            },
            next_sent: outbox.next_sequence(),
            next_received: state.session.receive_sequence().expected(),
            sending: link.is_some() && outbox.current().is_some(),
            link,
            history: state.history.totals(),
            last_drop: state.history.last_drop(),
        }
    }

    /// Sums up its queue.
    pub(in crate::connection) fn queue_info(&self) -> QueueInfo {
        let (outbox, map) = (self.state.session.outbox(), self.state.session.peer_map());
        let occupied = map.occupied();
        let mut info = QueueInfo {
            congested_ports: occupied.iter().map(|one| map.group(one).count_ones()).sum(),
            drops: self.state.history.totals().drops,
            ..QueueInfo::default()
        };
        let all = Iterator::chain(outbox.posted(), outbox.unposted());
        for message in all.filter(|message| message.body.has_sender()) {
            info.oldest
                .get_or_insert_with(|| message.body.queued().elapsed());
            info.usage.add(Usage {
                messages: message.count(),
                bytes: message.size() - (message.count() - 1) * RECORD_LEN,
            });
        }
        info
    }

    /// Visits the messages in `list`, but for pongs and those that have been cancelled.
    pub(in crate::connection) fn for_each_message(
        &self,
        list: MessageList,
        mut visit: impl FnMut(&Header),
    ) {
        let outbox = self.state.session.outbox();
        let visit_owned = |message: &Message| {
            if message.body.has_sender() {
                visit(&message.header);
                coalesced(message).for_each(|header| visit(&header));
            }
        };
        match list {
            MessageList::Unposted => outbox.unposted().for_each(visit_owned),
            MessageList::Posted => outbox.posted().for_each(visit_owned),
        }
    }

    /// Visits the TCP streams of its link.
    pub(in crate::connection) fn for_each_lane(&self, visit: impl FnMut(LaneInfo)) {
        if let Some(link) = &self.state.link {
            link.lanes(visit);
        }
    }

    /// Prints the connection's phase, its queue, its link and its history.
    pub(in crate::connection) fn report(&self, file: &SeqFile) {
        let (state, outbox) = (&*self.state, self.state.session.outbox());
        let end = match self.connection.role {
            Role::Active => "",
            Role::Passive => " (accepting end)",
        };
        if self.connection.key.transport == Transport::Tcp {
            seq_print!(file, "tcp ");
        }
        seq_print!(
            file,
            "{}{}: {}\n",
            self.connection.key,
            end,
            state.lifecycle.phase().name()
        );
        let (unposted, posted) = outbox.counts();
        let (allowance, taken) = state.session.protocol().allowance.usage();
        seq_print!(
            file,
            "  queued={} unacknowledged={} failures={} allowance={} taken={}",
            unposted,
            posted,
            state.lifecycle.failures(),
            allowance,
            taken
        );
        report_congested(file, state.session.peer_map());
        state.history.report_fields(file);
        seq_print!(file, "\n");
        if let Some(link) = &state.link {
            link.report(file, &state.session, state.pending.flow());
        }
        state.history.report(file);
    }
}

/// Prints the field that lists the peer's congested ports, if it has any.
fn report_congested(file: &SeqFile, map: &Map) {
    let mut listed = 0;
    for group in map.occupied().iter() {
        for port in group * 64..=group * 64 + 63 {
            match listed {
                _ if !map.contains(port) => continue,
                0 => seq_print!(file, " peer_congested={}", port),
                LISTED_PORTS => return seq_print!(file, ",..."),
                _ => seq_print!(file, ",{}", port),
            }
            listed += 1;
        }
    }
}
