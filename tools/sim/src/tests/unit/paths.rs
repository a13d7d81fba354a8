// SPDX-License-Identifier: GPL-2.0

//! Which paths two groups have, the bytes of joins and offers, and the choice among many.

use crate::{
    proto::{
        address::Transport::{self, Rdma, Tcp},
        lifecycle::{Origin, Phase},
        path::{Activity, Credentials, Group, Motive, Path, Placement, Table},
        region::AtomicOwner,
        time::Instant,
        wire::{
            handshake::{answer, Refusal},
            join::{Join, Purpose},
            offer::Offer,
            tcp::{parse_header, Opening},
        },
    },
    random::for_each_seed,
    rig::key,
};
use std::net::IpAddr;

fn t(millis: u64) -> Instant {
    Instant::from_millis(1_000_000 + millis)
}

/// An address with a `!` has no RDMA device.
fn group(addresses: &str, tcp: bool) -> Group {
    let ips = addresses
        .split(' ')
        .map(|ip| ip.trim_end_matches('!').parse().unwrap());
    let mut group = Group::new(ips, tcp).unwrap();
    for (endpoint, text) in group.iter_mut().zip(addresses.split(' ')) {
        endpoint.has_device = !text.ends_with('!');
    }
    group
}

/// The tables of two nodes that have told each other their groups.
fn tables(groups: [Group; 2], transport: Transport) -> [Table; 2] {
    let mut tables = [0, 1].map(|side| {
        let (local, peer) = (groups[side].first(), groups[1 - side].first());
        let credentials = Credentials::new([1, 2, 3].map(|n| n + 10 * side as u64));
        let mut table = Table::new(
            t(0),
            Path {
                local,
                peer,
                transport,
            },
            credentials,
        );
        table.set_group(t(0), Some(groups[side]));
        table
    });
    for side in [0, 1] {
        let offer = tables[1 - side].offer(true);
        tables[side].offered(t(0), &offer);
    }
    tables
}

fn paths(table: &Table) -> Vec<Path> {
    (0..)
        .map_while(|place| table.get(place))
        .map(|(path, _)| path)
        .collect()
}

fn names(ours: &str, theirs: &str, tcp: [bool; 2]) -> Vec<String> {
    let [table, _] = tables([group(ours, tcp[0]), group(theirs, tcp[1])], Rdma);
    paths(&table).iter().map(Path::to_string).collect()
}

#[test]
fn addresses_are_paired_by_network_in_whichever_order_they_were_given() {
    assert_eq!(
        names(
            "10.0.0.1 10.1.0.1 10.2.0.1",
            "10.0.0.2 10.2.0.2 10.1.0.2",
            [false, true]
        ),
        [
            "<10.0.0.1,10.0.0.2,rdma>",
            "<10.1.0.1,10.1.0.2,rdma>",
            "<10.2.0.1,10.2.0.2,rdma>"
        ]
    );
}

#[test]
fn a_peer_with_one_port_is_reached_from_each() {
    assert_eq!(
        names("10.0.0.1 10.0.0.9 fd00::1", "10.0.0.2", [false; 2]),
        ["<10.0.0.1,10.0.0.2,rdma>", "<10.0.0.9,10.0.0.2,rdma>"]
    );
}

#[test]
fn an_address_without_a_device_is_only_for_tcp() {
    assert_eq!(
        names("10.0.0.1 10.9.0.1!", "10.0.0.2 10.9.0.2!", [true; 2]),
        [
            "<10.0.0.1,10.0.0.2,rdma>",
            "<10.0.0.1,10.0.0.2,tcp>",
            "<10.9.0.1,10.9.0.2,tcp>"
        ]
    );
}

#[test]
fn both_ends_work_out_the_same_paths() {
    for_each_seed(2000, |random| {
        let groups = [0, 1].map(|side| {
            let count = 1 + random.below(4);
            let texts = (0..count).map(|index| {
                let (net, host) = (
                    random.below(3),
                    1 + 2 * (random.below(25) * 4 + index) + side,
                );
                let mark = random.pick(&["", "", "!"]);
                match index > 0 && random.one_in(4) {
                    true => format!("fd00:{net}::{host}{mark}"),
                    false => format!("10.{net}.0.{host}{mark}"),
                }
            });
            group(&texts.collect::<Vec<_>>().join(" "), !random.one_in(4))
        });
        let [ours, theirs] = tables(groups, random.pick(&[Rdma, Tcp]))
            .each_ref()
            .map(paths);
        assert_eq!(ours, theirs.iter().map(Path::reversed).collect::<Vec<_>>());
        assert_eq!(
            (ours[0].local, ours[0].peer),
            (groups[0].first(), groups[1].first())
        );
        assert!((1..ours.len()).all(|index| !ours[..index].contains(&ours[index])));
    });
}

#[test]
fn an_offer_names_only_what_can_be_called() {
    let [table, _] = two();
    let sound = table.offer(true).encode().bytes().to_vec();
    assert_eq!(Offer::parse(&sound), Some(table.offer(true)));
    assert!((0..sound.len()).all(|len| Offer::parse(&sound[..len]).is_none()));
    for bad in [
        "127.0.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "255.255.255.255",
        "::1",
        "fe80::1",
        "10.0.0.1",
    ] {
        let ip = crate::proto::wire::mapped(bad.parse::<IpAddr>().unwrap());
        assert_eq!(
            Offer::parse(&[&sound[..sound.len() - 16], &ip].concat()),
            None,
            "{bad}"
        );
    }
}

fn two() -> [Table; 2] {
    tables(
        [
            group("10.0.0.1 10.1.0.1", false),
            group("10.0.0.2 10.1.0.2", false),
        ],
        Rdma,
    )
}

#[test]
fn the_secret_is_told_only_where_there_is_no_key_yet() {
    let [ours, mut theirs] = two();
    assert_eq!(ours.offer(false).secret, None);
    let before = theirs.clone();
    theirs.offered(
        t(0),
        &Offer {
            token: 99,
            version: 9,
            ..ours.offer(false)
        },
    );
    assert_eq!(theirs, before);
}

#[test]
fn a_proof_holds_for_one_request_on_one_path() {
    let [mut ours, mut theirs] = two();
    let [first, second] = paths(&ours)[..] else {
        panic!()
    };
    let dial = ours.dial_monitor(&mut Placement::new(t(0), second, Phase::Down));
    let (join, reply) = dial.join.unwrap();
    let mut admit = |path: Path, join| theirs.admit(path.reversed(), &join, Origin::Unproven);
    assert_eq!(admit(second, join).unwrap().reply.proof, reply);
    assert_ne!(reply, join.proof);
    assert_eq!(admit(first, join), None);
    for changed in [
        Join { tos: 1, ..join },
        Join { epoch: 7, ..join },
        Join {
            purpose: Purpose::Stay,
            ..join
        },
        Join {
            proof: reply,
            ..join
        },
        Join::PLAIN_MONITOR,
    ] {
        assert_eq!(admit(second, changed), None);
    }
    assert_eq!(admit(first, Join::PLAIN_MONITOR), None);
}

#[test]
fn a_module_that_knows_no_join_refuses_or_ignores_it() {
    let bytes = Join {
        token: !0,
        tos: 9,
        purpose: Purpose::Failover,
        epoch: !0,
        proof: !0,
    }
    .encode();
    for key in [
        key("192.0.2.1", "192.0.2.2"),
        key("2001:db8::1", "2001:db8::2"),
    ] {
        let padded = [&bytes[..], &[0; 8]].concat();
        assert_eq!(
            answer(&padded, key.local, key.peer, None),
            Err(Refusal::Version)
        );
    }
    let (header, flags) = parse_header(&bytes).unwrap();
    assert_eq!(
        (header.len, flags),
        (0, 1),
        "a congestion map of the wrong length"
    );
    assert_ne!(Opening::parse(&bytes), Ok(Opening::Native));
}

#[test]
fn new_offers_buy_no_calls() {
    let [mut ours, theirs] = two();
    let first = paths(&ours)[0];
    assert!(ours.probe(t(0), first, true));
    ours.answered(t(0), first);
    let calls = (0..60_000).filter(|&now| {
        let group = group(
            &format!("10.0.0.2 10.1.{}.{}", now / 250, 3 + now % 250),
            false,
        );
        ours.offered(
            t(now),
            &Offer {
                version: 2 + now,
                group,
                ..theirs.offer(false)
            },
        );
        ours.probe(t(now), paths(&ours)[1], false)
    });
    assert_eq!(calls.count(), 8 + 11);
}

#[test]
fn a_node_with_nothing_set_calls_nobody() {
    let [mut ours, _] = tables(
        [group("10.0.0.1", false), group("10.0.0.2 10.0.0.3", false)],
        Rdma,
    );
    let [first, second] = paths(&ours)[..] else {
        panic!()
    };
    assert!(ours.probe(t(0), first, true));
    ours.answered(t(0), first);
    assert!(!ours.probe(t(0), second, false));
}

/// Makes rounds until no connection moves, and returns the place of each one's path. A move takes
/// two rounds.
fn settle(table: &mut Table, connections: &mut [Placement], activity: Activity) -> Vec<usize> {
    let all = paths(table);
    for &path in &all {
        table.probe(t(0), path, true);
        table.answered(t(0), path);
    }
    let (mut moving, mut moves) = (Vec::new(), 0);
    for round in 1..100 {
        let now = t(round * 1000);
        table.begin_round();
        connections[0].note(now, true, activity);
        let surveys: Vec<_> = connections
            .iter()
            .map(|one| one.survey(now, Phase::Up, false, true))
            .collect();
        surveys.iter().for_each(|survey| table.count(survey));
        table.review(now);
        let arriving = std::mem::take(&mut moving);
        for (index, survey) in surveys.iter().enumerate() {
            if let Some(Motive::Return(to) | Motive::Spreading(to)) = table.advise(now, survey) {
                connections[index].plan(to);
                moving.push(index);
            }
        }
        for &index in &arriving {
            table.dial(now, &mut connections[index], 0, 0);
            connections[index].opened(now);
        }
        moves += moving.len();
        assert!(moves <= connections.len() + 2, "they overshoot");
        if arriving.is_empty() && moving.is_empty() {
            let place = |one: &Placement| all.iter().position(|&path| path == one.path()).unwrap();
            return connections.iter().map(place).collect();
        }
    }
    panic!("they never come to rest");
}

#[test]
fn connections_come_to_rest_evenly_and_off_tcp() {
    for_each_seed(300, |random| {
        let peer = format!("10.0.0.{} 10.1.0.2 10.2.0.2", 2 + random.below(9));
        let [mut table, _] = tables(
            [
                group("10.0.0.1 10.1.0.1 10.2.0.1", true),
                group(&peer, true),
            ],
            Rdma,
        );
        let all = paths(&table);
        let mut connections: Vec<_> = (0..=random.below(40))
            .map(|_| Placement::new(t(0), random.pick(&all), Phase::Up))
            .collect();
        let places = settle(&mut table, &mut connections, Activity::default());
        let loads = [0, 1, 2].map(|place| places.iter().filter(|&&own| own == place).count());
        assert_eq!(loads.iter().sum::<usize>(), places.len());
        assert!(
            loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1,
            "{loads:?}"
        );
    });
}

#[test]
fn tcp_is_taken_only_once_the_others_have_had_time_to_answer() {
    let [mut table, _] = tables([group("10.0.0.1", true), group("10.0.0.2", true)], Rdma);
    let [rdma, tcp] = paths(&table)[..] else {
        unreachable!();
    };
    let answer = |table: &mut Table, time, path| {
        table.hasten();
        assert!(table.probe(t(time), path, true));
        table.answered(t(time), path);
    };
    let dial = |table: &Table, time, failures| {
        let mut placement = Placement::new(t(0), rdma, Phase::Up);
        table
            .clone()
            .dial(t(time), &mut placement, 0, failures)
            .path
    };
    answer(&mut table, 0, rdma);
    answer(&mut table, 0, tcp);
    assert_eq!(
        [8, 16].map(|failures| dial(&table, 50, failures)),
        [rdma, tcp]
    );

    table.suspect(t(100), rdma);
    answer(&mut table, 110, tcp);
    assert_eq!(
        dial(&table, 900, 0),
        rdma,
        "both nodes may have stood still"
    );
    answer(&mut table, 300, tcp);
    assert_eq!(dial(&table, 300, 0), tcp);
}

#[test]
fn lone_connections_to_many_peers_use_every_port() {
    let place = |peer| {
        let theirs = group(&format!("10.0.0.{peer} 10.1.0.{peer}"), false);
        let [mut table, _] = tables([group("10.0.0.1 10.1.0.1", false), theirs], Rdma);
        let lone = Placement::new(t(0), paths(&table)[0], Phase::Up);
        settle(&mut table, &mut [lone], Activity::default())[0]
    };
    assert_eq!([2, 3, 4, 5].map(place), [0, 1, 0, 1]);
}

#[test]
fn operations_keep_to_the_first_path_and_are_not_moved_under_an_atomic() {
    let place = |has_unrepeatable| {
        let [mut table, _] = two();
        let mut connections: Vec<_> = [1, 0, 0]
            .map(|place| Placement::new(t(0), paths(&table)[place], Phase::Up))
            .into();
        settle(
            &mut table,
            &mut connections,
            Activity {
                has_operation: true,
                has_unrepeatable,
            },
        )[0]
    };
    assert_eq!([false, true].map(place), [0, 1]);
}

#[test]
fn a_region_takes_atomics_from_one_device_at_a_time() {
    let mut owner = AtomicOwner::default();
    for (now, device, connection, is_allowed) in [
        (0, 'a', 1, true),
        (1, 'b', 2, false),
        (2, 'b', 1, true),
        (1000, 'b', 2, true),
        (1001, 'a', 1, false),
        (2999, 'a', 2, false),
        (3000, 'a', 2, true),
    ] {
        assert_eq!(
            owner.claim(t(now), device, connection),
            is_allowed,
            "at {now}"
        );
    }
}
