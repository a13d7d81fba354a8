// SPDX-License-Identifier: GPL-2.0

use crate::{
    pair::Pair,
    proto::{
        allowance::{grant, Allowance},
        congestion::bit_of,
        quota::Overflow,
    },
};

const MIB: usize = 1 << 20;
const PORT: u16 = 4000;

/// Returns the MiB that one more socket can send to `port`.
fn fill(allowance: &mut Allowance, port: u16) -> usize {
    let mut own = 0;
    while allowance.admits(port, own) {
        let asks = allowance.take(port, MIB, own);
        own += MIB;
        assert_eq!(asks, !allowance.clone().admits(port, own));
    }
    own / MIB
}

#[test]
fn before_a_grant_a_socket_takes_48_mib_and_a_port_72() {
    let mut allowance = Allowance::default();
    assert_eq!(
        [PORT; 3].map(|port| fill(&mut allowance, port)),
        [48, 24, 0]
    );
    assert_eq!(fill(&mut allowance, PORT + 1), 12);
}

#[test]
fn the_short_way_takes_only_what_the_long_one_would_without_asking() {
    for ports in [1, 3, 64] {
        let (mut short, mut long, mut own) = (Allowance::default(), Allowance::default(), 0);
        assert!(!short.take_with_ease(PORT, MIB, || false));
        for port in (0..ports).cycle() {
            if !short.take_with_ease(port, MIB, || true) {
                break;
            }
            assert!(long.admits(port, own) && !long.take(port, MIB, own));
            own += MIB;
        }
        assert_eq!((short, own / MIB), (long, 47));
    }
}

#[test]
fn a_port_with_nothing_on_its_way_always_takes_a_message() {
    let mut allowance = Allowance::default();
    assert!((0..64).all(|port| fill(&mut allowance, port) > 0));
    assert_eq!(fill(&mut allowance, 0), 0);
}

#[test]
fn only_a_class_that_was_refused_is_opened_and_once() {
    let mut allowance = Allowance::default();
    _ = allowance.take(PORT + 1, MIB, 0);
    while fill(&mut allowance, PORT) > 0 {}
    assert_eq!(allowance.take_opened(), 0);
    allowance.release(PORT + 1, MIB);
    allowance.release(PORT, MIB);
    assert_eq!([(); 2].map(|()| allowance.take_opened()), [bit_of(PORT), 0]);
}

#[test]
fn links_share_half_of_what_is_free() {
    let mib = |used, links| {
        usize::from(grant(
            Overflow {
                used,
                max: 640 * MIB,
            },
            links,
        )) / 256
    };
    assert_eq!([mib(0, 1), mib(0, 10), mib(320 * MIB, 10)], [64, 32, 16]);
    assert_eq!(
        grant(Overflow { used: 2, max: 1 }, 0),
        1,
        "0 would stand for no grant"
    );
}

#[test]
fn an_idle_peer_is_told_once_its_allowance_has_halved() {
    let mut pair = Pair::new();
    let known = [4, 3, 2].map(|mib| {
        pair.ends[1].link.grant(mib * 256);
        for from in [0, 1].repeat(4) {
            pair.transmit(from);
            while pair.carry(from).is_some() {}
        }
        pair.ends[0].session.allowance.usage().0 / MIB
    });
    assert_eq!(known, [4, 4, 2]);
}
