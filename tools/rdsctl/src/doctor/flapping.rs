// SPDX-License-Identifier: GPL-2.0

//! Links that keep dropping. Each comes back so soon that a ping finds nothing wrong.

use super::{
    finding::{Finding, Findings},
    Scope,
};
use crate::{
    conns::Connection,
    report::{Details, Report},
};
use anyhow::Result;
use std::time::Duration;

/// A link flaps if it drops this often within `WINDOW`. A restart, a failover or an operator's reset
/// costs fewer, and a peer that keeps falling silent for `peer_timeout_ms` costs more.
const DROPS: usize = 4;
const WINDOW: Duration = Duration::from_secs(60);
/// It has settled once it has lasted this long, and for longer than those drops took.
const SETTLED: Duration = Duration::from_secs(10);
/// For this long after that, it is still worth a note.
const REMEMBERED: Duration = Duration::from_secs(600);

/// `connections` have their details, if there is a `report`.
pub fn check(
    scope: &Scope,
    connections: &[Connection],
    report: &Result<Report>,
    findings: &mut Findings,
) {
    let is_wanted = |each: &&Connection| scope.has_peer(each.peer) && !each.peer.is_loopback();
    let wanted: Vec<_> = connections.iter().filter(is_wanted).collect();
    if wanted.is_empty() {
        return;
    }
    let mut details = wanted.iter().flat_map(|each| &each.details);
    if let Err(reason) = report {
        return findings.add(unknown(&format!("{reason:#}")));
    } else if details.any(|each| each.losses.is_none()) {
        return findings.add(unknown("this release of rds_rust does not tell"));
    }
    let found = wanted
        .iter()
        .filter_map(|each| examine(each, each.details.as_ref()?));
    findings.add_or(
        found,
        Finding::ok("links-steady", "No link keeps dropping."),
    );
}

fn unknown(reason: &str) -> Finding {
    Finding::note(
        "flapping-unknown",
        format!("Whether links keep dropping could not be checked: {reason}."),
        "Look at dmesg, or watch whether \"rdsctl stats conn_reset\" rises.",
    )
}

#[derive(Debug, PartialEq)]
enum Flapping {
    Now,
    Earlier,
}

/// `latest` and `oldest` are the ages of the last `DROPS` drops.
fn judge(latest: Duration, oldest: Duration) -> Option<Flapping> {
    let span = oldest.saturating_sub(latest);
    match latest {
        _ if span > WINDOW || latest > REMEMBERED => None,
        _ if latest <= SETTLED.max(span) => Some(Flapping::Now),
        _ => Some(Flapping::Earlier),
    }
}

fn examine(connection: &Connection, details: &Details) -> Option<Finding> {
    let ages = details.losses.as_ref()?;
    let (latest, oldest) = (*ages.first()?, *ages.get(DROPS - 1)?);
    let (local, peer, tos) = connection.key()?;
    let what = format!(
        "from {local} to {peer}, TOS {tos}, dropped {DROPS} times in {:.1} s, last {:.1} s ago",
        oldest.saturating_sub(latest).as_secs_f64(),
        latest.as_secs_f64(),
    );
    let cause = &details.drops.first()?.cause;
    let look = format!("\"rdsctl conns -i {peer}\" and dmesg have the causes, here and on {peer}.");
    Some(match judge(latest, oldest)? {
        Flapping::Now => Finding::fail(
            "link-flapping",
            format!("The link {what}. Latest cause: {cause}."),
            format!(
                "{look} For a reset on request, stop the program or script that asks for it. For \
                 a silent peer or failed completions, look for loss, a bad cable or MTUs that \
                 differ. This failure clears once the link has lasted {:.0} s.",
                SETTLED.max(oldest.saturating_sub(latest)).as_secs_f64()
            ),
        ),
        Flapping::Earlier => Finding::note(
            "link-flapped",
            format!("The link {what}."),
            format!("Nothing, if you know why. {look}"),
        ),
    })
}

#[test]
fn a_link_flaps_until_it_has_outlasted_its_drops() {
    use Flapping::{Earlier, Now};
    for (latest, oldest, expected) in [
        (0, 1, Some(Now)),
        (10, 11, Some(Now)),
        (11, 12, Some(Earlier)),
        // It drops every 15 s, and the next drop is due.
        (15, 60, Some(Now)),
        (46, 91, Some(Earlier)),
        (0, 61, None),
        (601, 602, None),
    ] {
        let [latest, oldest] = [latest, oldest].map(Duration::from_secs);
        assert_eq!(judge(latest, oldest), expected, "{latest:?} {oldest:?}");
    }
}
