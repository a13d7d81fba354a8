// SPDX-License-Identifier: GPL-2.0

//! Open sockets, as a table and as JSON.

use super::{cgroups, diag::Memory, Socket};
use crate::{
    hosts::Names,
    output::{
        self, or_dash,
        Column::{self, Number, Text},
    },
    processes,
};
use clap::Args;
use nix::unistd::User;
use serde::Serialize;
use std::collections::HashMap;

#[derive(Args, Clone, Copy)]
pub struct Extras {
    /// Also show the user, inode, type of service, transport and cgroup
    #[arg(short, long)]
    extended: bool,
    /// Also show how many messages each queue holds, and the kernel memory that they take
    #[arg(short, long)]
    memory: bool,
}

impl Extras {
    pub fn any(self) -> bool {
        self.extended || self.memory
    }
}

#[derive(Serialize)]
pub struct Entry<'a> {
    #[serde(flatten)]
    socket: &'a Socket,
    #[serde(flatten)]
    extended: Option<Extended>,
    /// It is null if it is wanted and the module does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Option<Memory>>,
}

/// Each is null if the module does not tell.
#[derive(Default, Serialize)]
struct Extended {
    uid: Option<u32>,
    user: Option<String>,
    tos: Option<u8>,
    transport: Option<&'static str>,
    cgroup_id: Option<u64>,
    cgroup: Option<String>,
    destroyed: Option<bool>,
}

pub fn entries(sockets: &[Socket], extras: Extras) -> Vec<Entry<'_>> {
    let known = sockets.iter().filter_map(|each| each.diagnosis.as_ref());
    let ids = known
        .filter(|_| extras.extended)
        .filter_map(|each| each.cgroup_id);
    let (cgroups, mut users) = (cgroups::paths(&ids.collect()), HashMap::new());
    let mut extend = |socket: &Socket| {
        let known = socket.diagnosis.as_ref()?;
        let user = users
            .entry(known.uid)
            .or_insert_with(|| user_name(known.uid));
        Some(Extended {
            uid: Some(known.uid),
            user: user.clone(),
            tos: Some(known.tos),
            transport: known.transport,
            cgroup_id: known.cgroup_id,
            cgroup: known.cgroup_id.and_then(|id| cgroups.get(&id).cloned()),
            destroyed: Some(known.is_destroyed),
        })
    };
    let entries = sockets.iter().map(|socket| Entry {
        socket,
        extended: extras.extended.then(|| extend(socket).unwrap_or_default()),
        memory: extras
            .memory
            .then(|| socket.diagnosis.as_ref().map(|known| known.memory)),
    });
    entries.collect()
}

fn user_name(uid: u32) -> Option<String> {
    Some(User::from_uid(uid.into()).ok()??.name)
}

const BASIC: [Column; 7] = [
    Text("Local"),
    Text("Peer"),
    Number("Recv-Q"),
    Number("Rcvbuf"),
    Number("Send-Q"),
    Number("Sndbuf"),
    Text("Congested"),
];
const MEMORY: [Column; 4] = [
    Number("Recv-Msgs"),
    Number("Recv-Mem"),
    Number("Send-Msgs"),
    Number("Send-Mem"),
];
const EXTENDED: [Column; 5] = [
    Text("User"),
    Number("Inode"),
    Number("TOS"),
    Text("Transport"),
    Text("Cgroup"),
];

/// A line for the headings, and then one for each socket.
pub fn table(entries: &[Entry<'_>], extras: Extras, names: &mut Names) -> Vec<String> {
    let mut columns = Vec::from(BASIC);
    columns.extend(MEMORY.iter().filter(|_| extras.memory));
    columns.extend(EXTENDED.iter().filter(|_| extras.extended));
    columns.push(Text("Process"));
    output::table(columns, entries.iter().map(|each| each.row(names)))
}

impl Entry<'_> {
    fn row(&self, names: &mut Names) -> Vec<String> {
        let socket = self.socket;
        let mut row = vec![
            names.end(socket.local),
            names.end(socket.peer),
            socket.unread.bytes.to_string(),
            socket.receive_limit.to_string(),
            socket.unacknowledged.bytes.to_string(),
            socket.send_limit.to_string(),
            socket.congestion().into(),
        ];
        if let Some(memory) = self.memory {
            row.extend([
                socket.unread.messages.to_string(),
                or_dash(memory.map(|memory| memory.unread)),
                socket.unacknowledged.messages.to_string(),
                or_dash(memory.map(|memory| memory.unacknowledged)),
            ]);
        }
        if let Some(more) = &self.extended {
            // These are the words of ss for a cgroup that it cannot find.
            let unreachable = || Some(format!("unreachable:{:x}", more.cgroup_id?));
            row.extend([
                more.user.clone().unwrap_or_else(|| or_dash(more.uid)),
                socket.inode.to_string(),
                or_dash(more.tos),
                or_dash(more.transport),
                or_dash(more.cgroup.clone().or_else(unreachable)),
            ]);
        }
        row.push(processes::summary(&socket.processes));
        row
    }
}
