// SPDX-License-Identifier: GPL-2.0

//! Reports in the layout that the module prints.

use super::*;

const TEXT: &str = "\
net:[1]
socket:[11] congested
orphan address=192.0.2.1 port=4000 uid=1000 messages=3 bytes=48 expires_ms=119000
novelty
  of a later module
<192.0.2.1,192.0.2.2,8>: Up
  queued=3 unacknowledged=2 failures=0 drops=2 peer_congested=7,4000,... lost_ms=1600,9000
  mode=Native device=rxe0 qp=17
  head=9 tail=5 unsignaled=4 credits=1 granted=6 window=8 waiting=Credit novelty=1
  ended 1500 ms ago: rejected (status 8)
    while Connecting: nothing listens: queued=0
<192.0.2.1,192.0.2.1,0> (accepting end): Down
  queued=0 unacknowledged=0 failures=0
tcp <192.0.2.1,192.0.2.2,0>: Up
  queued=0 unacknowledged=0 failures=0
  mode=Classic lanes=8 stalled=1 in_tcp=96 waiting=Buffer
net:[2]
orphan address=2001:db8::1 port=7 uid=0 messages=1 bytes=0 expires_ms=0
<2001:db8::1,2001:db8::2,0>: Resolving
  queued=1 unacknowledged=0 failures=3
";

fn key(local: &str, peer: &str, tos: u8) -> Key {
    (local.parse().unwrap(), peer.parse().unwrap(), tos)
}

#[test]
fn every_field_is_read() {
    let mut cause = Cause::from("rejected (status 8)");
    cause.plain = Some("nothing listens: queued=0".into());
    cause.phase = Some(Phase::Connecting);
    let report = parse(TEXT, "net:[1]").unwrap();
    let expected = Details {
        phase: Phase::Up,
        queued: 3,
        unacknowledged: 2,
        failures: 0,
        congested_ports: vec![7, 4000],
        more_congested_ports: true,
        link: Some(Link {
            mode: Mode::Native,
            device: "rxe0".into(),
            queue_pair: 17,
            head: 9,
            tail: 5,
            unsignaled: 4,
            credits: Some(Credits {
                held: 1,
                granted: 6,
                window: 8,
            }),
            waiting: Wait::Credit,
        }),
        streams: None,
        drops: vec![Ending {
            ms_ago: 1500,
            cause,
        }],
        losses: Some([1600, 9000].map(Duration::from_millis).into()),
    };
    assert_eq!(
        report.connections,
        [(key("192.0.2.1", "192.0.2.2", 8), expected)].into()
    );
    assert!(report
        .accepting_ends
        .contains_key(&key("192.0.2.1", "192.0.2.1", 0)));
    let streams = Streams {
        mode: Mode::Classic,
        lanes: 8,
        stalled: 1,
        in_tcp: 96,
        waiting: Wait::Buffer,
    };
    let over_tcp = &report.table(true)[&key("192.0.2.1", "192.0.2.2", 0)];
    assert_eq!((&over_tcp.link, &over_tcp.streams), (&None, &Some(streams)));
    assert_eq!(report.congested_sockets, [11].into());
    let orphan = Orphan {
        local: "192.0.2.1:4000".parse().unwrap(),
        uid: 1000,
        messages: 3,
        bytes: 48,
        expires_ms: 119_000,
    };
    assert_eq!(report.orphans, [orphan]);
}

#[test]
fn namespaces_are_kept_apart() {
    let report = parse(TEXT, "net:[2]").unwrap();
    assert_eq!(
        (report.connections.len(), report.congested_sockets.len()),
        (1, 0)
    );
    assert_eq!(
        report.connections[&key("2001:db8::1", "2001:db8::2", 0)].waiting(),
        "link"
    );
    let orphans = report.orphans.iter().map(|each| each.local.to_string());
    assert_eq!(Vec::from_iter(orphans), ["[2001:db8::1]:7"]);
    assert!(parse(TEXT, "net:[3]").unwrap().connections.is_empty());
}

#[test]
fn a_namespace_may_have_several_parts() {
    let report = parse(&TEXT.repeat(2), "net:[1]").unwrap();
    assert_eq!(report.orphans.len(), 2);
}

#[test]
fn a_missing_field_is_an_error_and_not_a_zero() {
    let error = parse(&TEXT.replace("head=9", ""), "net:[1]").unwrap_err();
    assert!(
        error.to_string().contains("<192.0.2.1,192.0.2.2,8>"),
        "{error}"
    );
    assert!(parse(&TEXT.replace("uid=1000", ""), "net:[1]").is_err());
}
