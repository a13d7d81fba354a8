// SPDX-License-Identifier: GPL-2.0

//! The closed sockets that have messages left, as `rdsctl sockets` shows them.

use crate::{
    hosts::Names,
    output::{self, Column},
    report::Orphan,
};

/// A line for the headings, and then one for each orphan.
pub fn table(orphans: &[Orphan], names: &mut Names) -> Vec<String> {
    use Column::{Number, Text};
    let columns = [
        Text("Orphan"),
        Number("UID"),
        Number("Messages"),
        Number("Send-Q"),
        Number("Expires"),
    ];
    let rows = orphans.iter().map(|each| {
        [
            names.end(Some(each.local)),
            each.uid.to_string(),
            each.messages.to_string(),
            each.bytes.to_string(),
            format!("{}s", each.expires_ms.div_ceil(1000)),
        ]
    });
    output::table(columns, rows)
}

#[test]
fn an_orphan_with_time_left_does_not_show_zero() {
    let orphan = Orphan {
        local: "[2001:db8::1]:4000".parse().unwrap(),
        uid: 1000,
        messages: 3,
        bytes: 48,
        expires_ms: 1,
    };
    assert_eq!(
        table(&[orphan], &mut Names::default()),
        [
            "Orphan               UID  Messages  Send-Q  Expires",
            "[2001:db8::1]:4000  1000         3      48       1s"
        ]
    );
}
