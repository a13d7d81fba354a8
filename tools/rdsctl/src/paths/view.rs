// SPDX-License-Identifier: GPL-2.0

//! The tables of `rdsctl paths`.

use super::{Ends, Overview};
use crate::{
    hosts::Names,
    output::{
        self, or_dash,
        Column::{Number, Text},
    },
};

fn seconds(millis: u64) -> String {
    format!("{:.1}s", millis as f64 / 1000.0)
}

fn way(ends: &Ends, names: &mut Names) -> String {
    format!(
        "{}>{}/{}",
        names.host(ends.local),
        names.host(ends.peer),
        ends.transport
    )
}

/// The paths, and unless the output `is_bare` what is set above them and the switches below.
pub(super) fn lines(overview: &Overview, is_bare: bool, names: &mut Names) -> Vec<String> {
    let paths = paths(overview, names);
    if is_bare {
        return paths.into_iter().skip(1).collect();
    }
    let has_rows = |table: &Vec<String>| table.len() > 1;
    let (groups, switches) = (groups(overview, names), switches(overview, names));
    let tables = [
        Some(groups).filter(has_rows),
        Some(paths),
        Some(switches).filter(has_rows),
    ];
    tables
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(&String::new())
}

fn groups(overview: &Overview, names: &mut Names) -> Vec<String> {
    let rows = overview.groups.iter().map(|group| {
        let alternates: Vec<_> = group.alternates.iter().map(|&ip| names.host(ip)).collect();
        [
            names.host(group.address),
            or_dash((!alternates.is_empty()).then(|| alternates.join(","))),
            if group.tcp { "yes" } else { "no" }.into(),
        ]
    });
    output::table([Text("Address"), Text("Alternates"), Text("TCP")], rows)
}

fn paths(overview: &Overview, names: &mut Names) -> Vec<String> {
    let columns = [
        Text("Local"),
        Text("Peer"),
        Number("TOS"),
        Text("Path"),
        Text("State"),
        Number("For"),
        Text("Note"),
    ];
    let all = overview.connections.iter();
    let rows = all.flat_map(|each| each.paths.iter().map(move |path| (each, path)));
    let rows = rows.map(|(connection, path)| {
        let is_held = path.hold_ms > 0 && path.state == "standby";
        let held = is_held.then(|| format!("held back for {}", seconds(path.hold_ms)));
        [
            names.host(connection.ends.local),
            names.host(connection.ends.peer),
            connection.tos.to_string(),
            way(&path.ends, names),
            path.state.into(),
            or_dash(path.age_ms.map(seconds)),
            path.cause.clone().or(held).unwrap_or_default(),
        ]
    });
    output::table(columns, rows)
}

/// Those of all connections, the latest first.
fn switches(overview: &Overview, names: &mut Names) -> Vec<String> {
    let columns = [
        Text("Local"),
        Text("Peer"),
        Number("TOS"),
        Number("Ago"),
        Text("From"),
        Text("To"),
        Text("Cause"),
    ];
    let all = overview.connections.iter();
    let mut rows: Vec<_> = all
        .flat_map(|each| each.switches.iter().map(move |switch| (each, switch)))
        .collect();
    rows.sort_by_key(|(_, switch)| switch.ms_ago);
    let rows = rows.into_iter().map(|(connection, switch)| {
        [
            names.host(connection.ends.local),
            names.host(connection.ends.peer),
            connection.tos.to_string(),
            seconds(switch.ms_ago),
            way(&switch.from, names),
            way(&switch.to, names),
            switch.cause.clone(),
        ]
    });
    output::table(columns, rows)
}
