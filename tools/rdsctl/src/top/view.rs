// SPDX-License-Identifier: GPL-2.0

//! From two samples to lines of text.

use super::sample::Sample;
use crate::{
    conns::Connection,
    hosts::Names,
    output::{self, or_dash, Column},
    processes,
    report::Details,
};
use std::{cmp::Reverse, collections::HashMap};

#[derive(Default)]
pub struct View {
    summary: Vec<String>,
    /// Each starts with its headings.
    connections: Vec<String>,
    sockets: Vec<String>,
}

pub struct Line {
    pub text: String,
    pub is_heading: bool,
}

impl View {
    /// Without `last` there are no rates.
    pub fn new(sample: &Sample, last: Option<&Sample>) -> Self {
        Self {
            summary: summary(sample, last),
            connections: connections(sample, last),
            sockets: sockets(sample),
        }
    }

    pub fn of_error(error: &anyhow::Error) -> Self {
        Self {
            summary: vec![output::printable(&format!("{error:#}"))],
            ..Self::default()
        }
    }

    /// The tables share what the summary leaves of `height`.
    pub fn lines(&self, height: usize) -> Vec<Line> {
        let plain = |text: &String| Line {
            text: text.clone(),
            is_heading: false,
        };
        let mut lines: Vec<_> = self.summary.iter().map(plain).collect();
        let room = height.saturating_sub(lines.len() + 2);
        let for_sockets = self
            .sockets
            .len()
            .min((room / 2).max(room.saturating_sub(self.connections.len())));
        for (table, room) in [
            (&self.connections, room - for_sockets),
            (&self.sockets, for_sockets),
        ] {
            lines.push(plain(&String::new()));
            let shown = shortened(table, room).into_iter().enumerate();
            lines.extend(shown.map(|(index, text)| Line {
                text,
                is_heading: index == 0,
            }));
        }
        lines.truncate(height);
        lines
    }
}

fn shortened(table: &[String], room: usize) -> Vec<String> {
    let mut lines: Vec<_> = table.iter().take(room).cloned().collect();
    if let ([_, .., last], true) = (&mut lines[..], table.len() > room) {
        *last = format!("... and {} more", table.len() - room + 1);
    }
    lines
}

/// For each second. There is none if the count has started again.
fn rate(sample: &Sample, last: &Sample, now: u64, then: u64) -> Option<u64> {
    let seconds = sample.time.duration_since(last.time).as_secs_f64();
    Some((now.checked_sub(then)? as f64 / seconds).ceil() as u64)
}

fn summary(sample: &Sample, last: Option<&Sample>) -> Vec<String> {
    let rate_of = |name: &str| {
        let last = last?;
        rate(
            sample,
            last,
            *sample.counters.get(name)?,
            *last.counters.get(name)?,
        )
    };
    let traffic = |messages, bytes| {
        let megabytes = rate_of(bytes).map(|rate| format!("{:.2}", rate as f64 / 1e6));
        format!(
            "{} msg/s, {} MB/s",
            or_dash(rate_of(messages)),
            or_dash(megabytes)
        )
    };
    let up = sample
        .connections
        .iter()
        .filter(|each| each.is_up())
        .count();
    let congested = sample
        .sockets
        .iter()
        .filter(|each| each.congested == Some(true))
        .count();
    vec![
        format!(
            "Module: {}   Connections: {}, {up} up   Sockets: {}, {congested} congested",
            sample.module.name(),
            sample.connections.len(),
            sample.sockets.len()
        ),
        format!(
            "Sent: {}   Received: {}   Drops: {}/s",
            traffic("send_queued", "copy_from_user"),
            traffic("recv_delivered", "copy_to_user"),
            or_dash(rate_of("conn_reset"))
        ),
    ]
}

fn connections(sample: &Sample, last: Option<&Sample>) -> Vec<String> {
    use Column::{Number, Text};
    let key = |each: &Connection| (each.local, each.peer, each.tos, each.transport.clone());
    let before = last.iter().flat_map(|last| &last.connections);
    let before: HashMap<_, _> = before.map(|each| (key(each), each)).collect();
    let rates = |now: &Connection| {
        let (last, then) = (last?, before.get(&key(now))?);
        let sent = rate(sample, last, now.next_sent, then.next_sent)?;
        Some((
            sent,
            rate(sample, last, now.next_received, then.next_received)?,
        ))
    };
    let mut rated: Vec<_> = sample
        .connections
        .iter()
        .map(|each| (each, rates(each)))
        .collect();
    rated.sort_by_key(|(each, rates)| {
        let traffic = rates.map_or(0, |(sent, received)| sent.saturating_add(received));
        Reverse((traffic, each.queued + each.unacknowledged, each.is_up()))
    });
    let columns = [
        Text("State"),
        Text("Local"),
        Text("Peer"),
        Number("TOS"),
        Number("TX/s"),
        Number("RX/s"),
        Number("Queued"),
        Number("Unacked"),
        Text("Waiting"),
    ];
    let rows = rated.into_iter().map(|(each, rates)| {
        [
            each.state.into(),
            each.local.to_string(),
            each.peer.to_string(),
            or_dash(each.tos),
            or_dash(rates.map(|(sent, _)| sent)),
            or_dash(rates.map(|(_, received)| received)),
            each.queued.to_string(),
            each.unacknowledged.to_string(),
            or_dash(each.details.as_ref().map(Details::waiting)),
        ]
    });
    output::table(columns, rows)
}

fn sockets(sample: &Sample) -> Vec<String> {
    use Column::{Number, Text};
    let mut sockets: Vec<_> = sample.sockets.iter().collect();
    sockets.sort_by_key(|each| {
        Reverse((
            each.congested == Some(true),
            each.unread.bytes + each.unacknowledged.bytes,
        ))
    });
    let columns = [
        Text("Socket"),
        Number("Recv-Q"),
        Number("Send-Q"),
        Text("Congested"),
        Text("Process"),
    ];
    let rows = sockets.into_iter().map(|each| {
        [
            Names::default().end(each.local),
            each.unread.bytes.to_string(),
            each.unacknowledged.bytes.to_string(),
            each.congestion().into(),
            processes::summary(&each.processes),
        ]
    });
    output::table(columns, rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::Module;
    use std::time::{Duration, Instant};

    fn sample(time: Instant, sent: [u64; 3]) -> Sample {
        let connection = |(tos, next_sent)| Connection {
            local: [192, 0, 2, 1].into(),
            peer: [192, 0, 2, 2].into(),
            tos: Some(tos),
            state: "up",
            transport: "rdma".into(),
            queued: 0,
            unacknowledged: 0,
            next_sent,
            next_received: 1,
            orphaned: None,
            rdma: None,
            details: None,
            accepting_end: None,
        };
        Sample {
            time,
            module: Module::Rust,
            counters: [("send_queued".into(), sent.iter().sum())].into(),
            connections: (0..).zip(sent).map(connection).collect(),
            sockets: Vec::new(),
        }
    }

    #[test]
    fn the_busiest_comes_first_and_a_count_that_fell_has_no_rate() {
        let start = Instant::now();
        let (then, now) = (
            sample(start, [1, 1, 9]),
            sample(start + Duration::from_secs(2), [11, 201, 1]),
        );
        let view = View::new(&now, Some(&then));
        let rows = view.connections[1..]
            .iter()
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        let tos_and_rate: Vec<_> = rows.map(|row| (row[3], row[4])).collect();
        assert_eq!(tos_and_rate, [("1", "100"), ("0", "5"), ("2", "-")]);
        assert!(
            view.summary[1].starts_with("Sent: 101 msg/s"),
            "{}",
            view.summary[1]
        );
    }

    #[test]
    fn any_height_is_kept_to_and_what_is_cut_is_counted() {
        let table = |rows| (0..=rows).map(|row: u32| row.to_string()).collect();
        let view = View {
            summary: vec!["top".into()],
            connections: table(20),
            sockets: table(1),
        };
        for height in 0..40 {
            assert_eq!(view.lines(height).len(), height.min(26));
        }
        let texts: Vec<_> = view.lines(9).into_iter().map(|line| line.text).collect();
        assert_eq!(
            texts,
            ["top", "", "0", "1", "2", "... and 18 more", "", "0", "1"]
        );
    }
}
