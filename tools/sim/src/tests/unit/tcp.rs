// SPDX-License-Identifier: GPL-2.0

use crate::proto::wire::tcp::PORT;
use crate::{
    proto::{
        lifecycle::Origin,
        tcp::waiting::{gives_way, wish, Waiter, Wish, MAX_WAITING},
        wire::tcp::{
            caller_port, encode_header, hello, lane_of, origin, Opening, Probe, CALLER_PORTS,
            FRAME_SIZE,
        },
        Header, Mode, Role, Violation, MAX_MESSAGE,
    },
    rig::key,
    stream_rig::StreamRig,
};
use std::net::IpAddr;

#[test]
fn the_hello_is_an_empty_congestion_map_with_a_mark() {
    let mut expected = [0; 48];
    expected[24] = 1;
    expected[32..37].copy_from_slice(b"\x80RSN\x01");
    assert_eq!(
        (hello(false), Opening::parse(&expected)),
        (expected, Ok(Opening::Native))
    );
    expected[37] = 1;
    assert_eq!(
        (hello(true), Opening::parse(&expected)),
        (expected, Ok(Opening::Rejection))
    );
    // A later version is spoken to in this one.
    expected[36..38].copy_from_slice(&[9, 0]);
    assert_eq!(Opening::parse(&expected), Ok(Opening::Native));
}

#[test]
fn a_probe_has_the_extensions_of_the_c_module() {
    let probe = Probe {
        lanes: 8,
        generation: 0x0102_0304,
        has_port_lanes: true,
    };
    let bytes = probe.encode(0, false);
    assert_eq!(bytes[20..24], [0, 1, 0, 0]);
    assert_eq!(bytes[32..43], [5, 0, 8, 6, 1, 2, 3, 4, 8, 0, 0]);
    assert_eq!(
        (Probe::parse(&bytes), Opening::parse(&bytes)),
        (probe, Ok(Opening::Classic))
    );
}

#[test]
fn rubbish_opens_nothing() {
    let request = b"GET / HTTP/1.1\r\nHost: 192.0.2.1:16385\r\nAccept: *";
    for bytes in [&[0; 48], &[0xff; 48], request] {
        assert_eq!(Opening::parse(bytes), Err(Violation::NotClassic));
    }
    let len = MAX_MESSAGE as u32 + 1;
    let long = encode_header(
        &Header {
            len,
            ..Header::new(0, 2, 3)
        },
        0,
    );
    assert_eq!(Opening::parse(&long), Err(Violation::MessageTooLong(len)));
}

#[test]
fn a_native_frame_has_a_bounded_length() {
    for len in [0, FRAME_SIZE as u32 + 1, u32::MAX] {
        let mut stream = StreamRig::new(Mode::Native, Role::Active, 1).write();
        stream[48..52].copy_from_slice(&len.to_be_bytes());
        let mut rig = StreamRig::new(Mode::Native, Role::Passive, 2);
        assert_eq!(rig.read(0, &stream), Err(Violation::FrameLength(len)));
    }
}

#[test]
fn calls_come_from_privileged_ports_that_name_lane_0() {
    for port in (0..2 * CALLER_PORTS).map(caller_port) {
        assert_eq!((lane_of(port), origin(port)), (0, Origin::Privileged));
    }
}

#[test]
fn what_a_stream_may_ask_for_depends_on_where_it_is_from() {
    let (from_lower, from_higher) = (key("192.0.2.2", "192.0.2.1"), key("192.0.2.1", "192.0.2.2"));
    let (native, classic) = (hello(false), encode_header(&Header::new(0, 2, 3), 0));
    for key in [&from_lower, &from_higher] {
        assert_eq!(wish(key, PORT, 128, Some(&native)), Some(Wish::Native));
        assert_eq!(wish(key, PORT, 1024, Some(&native)), None);
    }
    assert_eq!(
        wish(&from_lower, PORT, 40_000, Some(&classic)),
        Some(Wish::Classic)
    );
    assert_eq!(wish(&from_higher, PORT, 40_000, Some(&classic)), None);
    assert_eq!(wish(&from_higher, PORT, 40_000, None), Some(Wish::Call));
    assert_eq!(wish(&from_lower, PORT, 40_000, None), None);
}

#[test]
fn strangers_push_out_only_their_own_or_the_silent() {
    let host = |number: usize| IpAddr::from((number as u32).to_be_bytes());
    let waiter = |number, origin, has_spoken| Waiter {
        peer: host(number),
        origin,
        has_spoken,
    };
    let stranger = |number| waiter(number, Origin::Unproven, false);
    let peers = [
        waiter(1, Origin::Privileged, false),
        waiter(1, Origin::Unproven, true),
        stranger(2),
    ];

    let crowd = |count| peers.into_iter().chain((0..count).map(|_| stranger(1)));
    assert_eq!(gives_way(crowd(29), host(1)), None);
    assert_eq!(gives_way(crowd(30), host(1)), Some(3));
    assert_eq!(gives_way(crowd(30), host(2)), None);

    let full = peers.into_iter().chain((4..MAX_WAITING).map(stranger));
    assert_eq!(gives_way(full, host(0)), Some(2));
    let spoken = (1..MAX_WAITING).map(|number| waiter(number, Origin::Unproven, true));
    assert_eq!(gives_way(spoken, host(0)), None);
}
