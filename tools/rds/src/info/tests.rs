// SPDX-License-Identifier: GPL-2.0

//! Records in the layouts of `<linux/rds.h>`.

use super::{snapshot::records, *};

fn wide(ip: &str) -> [u8; 16] {
    ip.parse::<Ipv6Addr>().unwrap().octets()
}

fn connection_record(local: &[u8], peer: &[u8], tail: &[u8]) -> Vec<u8> {
    let (sent, received) = (7u64.to_ne_bytes(), 9u64.to_ne_bytes());
    [
        &sent,
        &received,
        local,
        peer,
        b"infiniband\0\0\0\0\0\0",
        tail,
    ]
    .concat()
}

fn link_record(peer: &str, tos: u8) -> Vec<u8> {
    let addresses = ["2001:db8::1", peer, "fe80::1", "fe80::2"]
        .map(wide)
        .concat();
    let sizes = [256u32, 1024, 2, 3, 4].map(u32::to_ne_bytes).concat();
    [addresses, sizes, vec![tos, 0, 0, 0, 0, 0, 0, 0]].concat()
}

#[test]
fn an_ipv4_connection_has_its_tos() {
    let bytes = connection_record(&[192, 0, 2, 1], &[192, 0, 2, 2], &[0x05, 8]);
    let expected = Connection {
        local: [192, 0, 2, 1].into(),
        peer: [192, 0, 2, 2].into(),
        tos: Some(8),
        transport: "infiniband".into(),
        state: State::Up,
        next_sent: 7,
        next_received: 9,
    };
    assert_eq!(
        records(&bytes, 42, Form::Narrow, connection).unwrap(),
        [expected]
    );
}

#[test]
fn ipv6_connections_take_their_tos_from_the_links() {
    let peers = ["2001:db8::2", "2001:db8::3", "2001:db8::2", "2001:db8::4"];
    let bytes = peers.map(|peer| connection_record(&wide("2001:db8::1"), &wide(peer), &[0x02]));
    let mut connections = records(&bytes.concat(), 65, Form::Wide, connection).unwrap();
    let bytes = [0, 1, 2].map(|index| link_record(peers[index], 10 + index as u8));
    let links = records(&bytes.concat(), 92, Form::Wide, link).unwrap();
    assert_eq!((links[0].send_slots, links[0].receive_slots), (256, 1024));

    learn_tos(&mut connections, &links);
    let values: Vec<_> = connections.iter().map(|each| each.tos).collect();
    assert_eq!(values, [Some(10), Some(11), Some(12), None]);
    assert_eq!(connections[0].state, State::Connecting);
}

#[test]
fn a_mapped_address_is_ipv4_and_an_unset_one_is_none() {
    let bytes = [
        &100u32.to_ne_bytes()[..],
        &wide("::ffff:192.0.2.1"),
        &wide("::"),
        &[0x0f, 0xa0, 0, 0],
        &200u32.to_ne_bytes(),
        &300u64.to_ne_bytes(),
    ];
    let expected = Socket {
        local: Some("192.0.2.1:4000".parse().unwrap()),
        peer: None,
        send_limit: 100,
        receive_limit: 200,
        inode: 300,
    };
    assert_eq!(
        records(&bytes.concat(), 52, Form::Wide, socket).unwrap(),
        [expected]
    );
}

#[test]
fn a_longer_record_is_cut_and_a_shorter_one_refused() {
    let record = [&[b'x'; 32][..], &5u64.to_ne_bytes(), b"more"].concat();
    let parsed = records(&record.repeat(2), 44, Form::Narrow, counter).unwrap();
    assert_eq!(parsed, [("x".repeat(32), 5), ("x".repeat(32), 5)]);
    let error = records(&record[..39], 39, Form::Narrow, counter).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    assert_eq!(records(&[], 0, Form::Narrow, counter).unwrap(), []);
}
