// SPDX-License-Identifier: GPL-2.0

//! Byte layouts. The vectors are written out from the formats, field by field.

use crate::{
    proto::{
        control::Cookie,
        lifecycle::Origin,
        notice::Notice,
        rdma::TransportType,
        region::{Access, AccessKind},
        wire::{
            classic,
            handshake::{self, Hello, Refusal},
            native, Encoded, Reader,
        },
        Header, Layout, Mode, Violation,
    },
    random::for_each_seed,
    rig::{greeting_frame, key, Rig, GREETING},
};
use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};
use zerocopy::IntoBytes;

const V4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|c| c.to_digit(16)).collect();
    digits.chunks(2).map(|d| (d[0] * 16 + d[1]) as u8).collect()
}

/// Sequence, acknowledgement, length, two ports, flags, credits, padding, checksum, extensions.
fn classic_bytes(text: &str) -> Vec<u8> {
    let mut bytes = hex(text);
    bytes.resize(48, 0);
    bytes
}

fn header(sequence: u64, len: u32, source_port: u16, dest_port: u16) -> Header {
    Header {
        sequence,
        len,
        source_port,
        dest_port,
        ..Header::default()
    }
}

#[test]
fn classic_headers_match_the_c_layout() {
    let with_rdma = Header {
        cookie: 0x123_b1b2_b3b4,
        used_key: Some(0xa1a2_a3a4),
        ..header(1, 0, 1, 2)
    };
    let cases = [
        (
            header(0x0102_0304_0506_0708, 0x12345, 4000, 5001),
            0x1112_1314_1516_1718,
            classic::ACK_REQUIRED | classic::RETRANSMITTED,
            "0102030405060708 1112131415161718 00012345 0fa0 1389 06 00 00000000 5328",
        ),
        (
            Header::default(),
            9,
            0,
            "0000000000000000 0000000000000009 00000000 0000 0000 00 00 00000000 fff6",
        ),
        (
            header(0, 8192, 0, 0),
            0,
            classic::CONGESTION_MAP,
            "0000000000000000 0000000000000000 00002000 0000 0000 01 00 00000000 deff",
        ),
        (
            with_rdma,
            0,
            0,
            "0000000000000001 0000000000000000 00000000 0001 0002 00 00 00000000 5029
             02 a1a2a3a4 03 b1b2b3b4 00000123",
        ),
    ];
    for (message, ack, flags, text) in cases {
        let header = classic::FrameHeader {
            message,
            ack,
            flags,
        };
        assert_eq!(header.encode().as_bytes(), classic_bytes(text));
        assert_eq!(
            classic::FrameHeader::parse(&classic_bytes(text)),
            Ok(header)
        );
    }
}

#[test]
fn classic_credits_and_byte_count_are_passed_over() {
    let bytes = classic_bytes(
        "0000000000000001 0000000000000000 00000000 0001 0002 20 07 00000000 85ab
         02 a1a2a3a4 04 00001000 01 000000",
    );
    let parsed = classic::FrameHeader::parse(&bytes).unwrap().message;
    assert_eq!((parsed.used_key, parsed.cookie), (Some(0xa1a2_a3a4), 0));
}

#[test]
fn classic_extensions_end_at_an_unknown_type_or_with_the_header() {
    let used_key = |extensions| {
        let bytes = [vec![0; 32], hex(extensions), vec![0; 16]].concat();
        classic::FrameHeader::parse(&bytes)
            .unwrap()
            .message
            .used_key
    };
    assert_eq!(used_key("01 00000000 02 00000005"), Some(5));
    assert_eq!(used_key("04 0000000000000000 02 00000005"), Some(5));
    assert_eq!(used_key("10 02 00000005"), None);
    assert_eq!(
        used_key("01 00000000 04 0000000000000000 02 00000005"),
        None
    );
}

#[test]
fn classic_checksum_catches_any_flipped_bit() {
    let header = classic::FrameHeader {
        message: header(7, 100, 2, 3),
        ack: 6,
        flags: 0,
    };
    for bit in 0..48 * 8 {
        let mut bytes = header.encode().as_bytes().to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(
            classic::FrameHeader::parse(&bytes),
            Err(Violation::Checksum)
        );
    }
}

#[test]
fn headers_survive_both_formats() {
    for_each_seed(5000, |random| {
        let message = Header {
            sequence: random.u64(),
            len: random.within(0..=1 << 20),
            source_port: random.u64() as u16,
            dest_port: random.u64() as u16,
            cookie: random.u64() * u64::from(random.one_in(2)),
            used_key: random.one_in(2).then(|| random.u64() as u32),
        };
        let header = classic::FrameHeader {
            message,
            ack: random.u64(),
            flags: random.u64() as u8,
        };
        assert_eq!(
            classic::FrameHeader::parse(header.encode().as_bytes()),
            Ok(header)
        );

        let record = native::encode_record(&message);
        assert_eq!(record.bytes().len(), native::record_len(&message));
        let mut reader = Reader(record.bytes());
        assert_eq!(native::parse_record(&mut reader), Ok(message));
        assert!(reader.0.is_empty());
    });
}

#[test]
fn native_layouts_stay_as_released() {
    let frame_header = native::FrameHeader {
        flags: native::ACK_REQUEST | native::THROTTLED | native::MAP_COMPLETE,
        updates: 1,
        grant: 0x102,
        window: 0x304,
        allowance: 0,
        ack: 0x0506_0708_090a_0b0c,
    };
    let update = native::Update {
        group: 0x3ff,
        congested: (1 << 63) | 2,
    };
    let mut out = Encoded::<26>::new();
    frame_header.encode(&mut out);
    update.encode(&mut out);
    assert_eq!(
        out.bytes(),
        hex("0e 01 0102 0304 0000 05060708090a0b0c  03ff 8000000000000002")
    );
    let mut reader = Reader(out.bytes());
    assert_eq!(native::FrameHeader::parse(&mut reader), Ok(frame_header));
    assert_eq!(native::Update::parse(&mut reader), Ok(update));

    let greeting = native::Greeting {
        generation: 1,
        peer_generation: 2,
        received: 3,
        frame_size: 16384,
        notice: Some(Notice::PortDown),
        features: 0x20,
    };
    let bytes = hex("0000000000000001 0000000000000002 0000000000000003 00004000 0a000020");
    let mut out = Encoded::<32>::new();
    greeting.encode(&mut out);
    assert_eq!(out.bytes(), bytes);
    assert_eq!(native::Greeting::parse(&mut Reader(&bytes)), Ok(greeting));

    let record = Header {
        cookie: 0xc1,
        used_key: Some(0xd1),
        ..header(5, 0x10_0000, 6, 7)
    };
    assert_eq!(
        native::encode_record(&record).bytes(),
        hex("0000000000000005 03 100000 0006 0007 00000000000000c1 000000d1")
    );
}

#[test]
fn a_greeting_ends_with_the_features() {
    let mut rig = Rig::accepting(Mode::Native);
    rig.feed(&greeting_frame(GREETING)).unwrap();
    assert_eq!(rig.transmit()[0].1[40..], hex("00004000 0000003f"));

    for (features, origin) in [
        ("00000000", Origin::Unproven),
        ("fffffffd", Origin::Unproven),
        ("00000002", Origin::Privileged),
    ] {
        let mut rig = Rig::accepting(Mode::Native);
        let frame = [&greeting_frame(GREETING)[..44], &hex(features)].concat();
        rig.feed(&frame).unwrap();
        assert_eq!(rig.link.peer().origin, origin);
    }
    assert_eq!(
        Rig::open(Mode::Classic).link.peer().origin,
        Origin::Unproven
    );
}

#[test]
fn a_check_names_a_cookie_a_range_and_a_kind() {
    use AccessKind::*;
    for (kind, code) in [(Read, "00"), (Write, "01"), (Atomic, "02")] {
        let access = Access {
            kind,
            cookie: Cookie::new(0xa1a2_a3a4, 0xb1b2_b3b4),
            offset: 0x0102_0304_0506_0708,
            len: 0x10_0000,
        };
        let fields = hex(&format!(
            "b1b2b3b4a1a2a3a4 0102030405060708 00100000 {code}"
        ));
        let mut out = Encoded::<{ native::CHECK_LEN }>::new();
        let check = native::Check {
            access,
            translates: false,
        };
        native::encode_check(&check, &mut out);
        assert_eq!(out.bytes(), [&fields[..], &[0; 3]].concat());
        let with_reserved = [&fields[..], &[0, 0xff, 0xff]].concat();
        assert_eq!(native::parse_check(&mut Reader(&with_reserved)), Ok(check));
    }
}

#[test]
fn a_check_is_a_flag_and_so_is_its_answer() {
    // The rig allows every key but 0.
    for (key, answer) in [("00000007", 0x20), ("00000000", 0x40)] {
        let mut rig = Rig::open(Mode::Native);
        let check = format!(
            "10 00 0000 0080 0000 0000000000000000
             00000000{key} 0000000000000000 00000008 00 000000"
        );
        rig.feed(&hex(&check)).unwrap();
        let sent: Vec<_> = rig
            .transmit()
            .iter()
            .map(|(_, b)| (b[0], b.len()))
            .collect();
        assert_eq!(sent, [(answer, 16)]);
    }
}

#[test]
fn only_a_port_below_1024_is_proof() {
    use Origin::*;
    assert_eq!(
        [0, 1, 1023, 1024, u16::MAX].map(handshake::origin),
        [Unproven, Privileged, Privileged, Unproven, Unproven]
    );
}

#[test]
fn a_rejection_reads_as_0_to_the_c_module_and_ends_with_the_features() {
    assert_eq!(handshake::REJECTION[..], hex("00000000 52534e 3f"));
    assert_eq!(handshake::CANNOT_ACCEPT[..], hex("00000000 52534e 3f 01"));
    for (data, expected) in [
        ("00000000 52534e 3f 01 000000", true),
        ("00000000 52534e 3f 00 000000", false),
        ("00000000 000000 00 01", false),
        ("00000000 52534e 3f", false),
    ] {
        assert_eq!(handshake::cannot_accept(&hex(data)), expected, "{data}");
    }
    for (data, origin) in [
        ("00000000 52534e 02", Origin::Privileged),
        // InfiniBand pads private data with zeros.
        ("00000000 52534e 03 00000000", Origin::Privileged),
        ("00000000 52534e fd", Origin::Unproven),
        ("00000000 52534e", Origin::Unproven),
        ("00000000 000000 03", Origin::Unproven),
        ("00000000", Origin::Unproven),
    ] {
        assert_eq!(handshake::origin_of_rejecter(&hex(data)), origin);
    }
}

#[test]
fn source_ports_are_privileged_and_not_shared() {
    for failures in [0, 3, 1000, u32::MAX] {
        for first in [0, 1, u32::MAX - 2] {
            let of_tos =
                |tos| (first..=first + 2).map(move |n| handshake::source_port(tos, n, failures));
            let ports: HashSet<_> = (0..=u8::MAX).flat_map(of_tos).collect();
            assert_eq!(ports, (256..1024).collect());
        }
    }
}

#[test]
fn attempts_that_keep_failing_try_every_source_port() {
    let ports = (0..3 * 256).map(|attempt| handshake::source_port(5, attempt, attempt));
    assert_eq!(ports.collect::<HashSet<_>>().len(), 768);
}

/// Two addresses, version, minors, TOS, reserved, last sequence, credits, padding.
const C_REQUEST: &str = "c0000202 c0000201 0301 0003 05 000000 0000000000000000 00000000 00000000";

#[test]
fn small_buffers_are_settled_only_with_a_peer_that_offers_them() {
    let settled = [
        (0, "52534e01"),
        (8, "52534e01"),
        (0xf7, "52534e01"),
        (8, "00000000"),
    ]
    .map(|(features, mark)| {
        let mut request = [&hex(C_REQUEST)[..28], &hex(mark)].concat();
        request[13] = features;
        let reply = Hello::parse(&request, V4).unwrap().reply().unwrap();
        (reply.small_buffers, reply.encode().bytes()[13])
    });
    assert_eq!(settled, [(false, 0), (true, 8), (false, 0), (false, 0)]);
}

#[test]
fn a_request_is_the_c_structure_with_features_and_a_mark_in_its_padding() {
    let v4 = Hello::request(&key("192.0.2.2", "192.0.2.1"));
    let c = hex(C_REQUEST);
    assert_eq!(
        v4.encode().bytes(),
        [&c[..13], &[8], &c[14..28], b"RSN\x01"].concat()
    );
    assert_eq!(Hello::parse(v4.encode().bytes(), V4), Ok(v4));

    let v6 = Hello::request(&key("2001:db8::1", "2001:db8::2"));
    let bytes = hex(
        "20010db8000000000000000000000001 20010db8000000000000000000000002
         0301 0003 05 080000 0000000000000000 00000000 52534e01",
    );
    assert_eq!(v6.encode().bytes(), bytes);
    assert_eq!(Hello::parse(&bytes, V6), Ok(v6));
    assert_eq!(
        [v4, v6].map(|hello| handshake::port(hello.receiver)),
        [18634, 16385]
    );
}

#[test]
fn a_c_request_gets_a_c_reply() {
    // InfiniBand pads private data with zeros.
    let padded = [hex(C_REQUEST), vec![0; 24]].concat();
    let reply = Hello::parse(&padded, V4).unwrap().reply().unwrap();
    assert_eq!(reply.mode, Mode::Classic);
    assert_eq!(
        reply.encode().bytes(),
        hex("c0000201 c0000202 0301 0003 05 000000 0000000000000000 00000000 00000000")
    );
}

#[test]
fn a_later_native_version_is_answered_with_this_one() {
    let answer = |mark: &[u8]| {
        let request = Hello::parse(&[&hex(C_REQUEST)[..28], mark].concat(), V4);
        request.unwrap().reply().unwrap().encode().bytes()[28..].to_vec()
    };
    assert_eq!(answer(b"RSN\x09"), b"RSN\x01");
    assert_eq!(answer(b"RSN\x00"), [0; 4]);
    assert_eq!(answer(b"XYZ\x01"), [0; 4]);
}

#[test]
fn versions_are_agreed_as_the_c_module_agrees_them() {
    let hello = |version, minors| Hello {
        version,
        minors,
        ..Hello::parse(&hex(C_REQUEST), V4).unwrap()
    };
    let agreed = |version, minors| Some(hello(version, minors).reply()?.version);
    assert_eq!(agreed([3, 1], 0), Some([3, 1]));
    assert_eq!(agreed([4, 1], 0b11), Some([4, 1]));
    assert_eq!(agreed([4, 1], 0b01), Some([4, 0]));
    assert_eq!(agreed([0, 0], 0), Some([4, 0]));
    assert_eq!(agreed([4, 2], 0b100), None);
    assert_eq!(agreed([3, 0], 0b11), None);
    assert_eq!(agreed([5, 0], 0b11), None);

    let key = key("192.0.2.1", "192.0.2.2");
    let is_usable = |v| handshake::parse_reply(hello(v, 0).encode().bytes(), &key).is_some();
    let usable = [[0, 0], [2, 9], [3, 0], [3, 1], [4, 0]].map(is_usable);
    assert_eq!(usable, [true, false, false, true, true]);
}

#[test]
fn short_private_data_is_refused() {
    let request = hex(C_REQUEST);
    for len in 0..28 {
        assert_eq!(
            Hello::parse(&request[..len], V4),
            Err(Violation::Truncated(Layout::Hello))
        );
    }
    assert_eq!(
        Hello::parse(&request, V6),
        Err(Violation::Truncated(Layout::Hello))
    );
}

#[test]
fn a_request_is_admitted_only_if_it_is_truthful_routable_and_safe() {
    use TransportType::*;
    let answer = |data: &[u8], local, peer, device| {
        let key = key(local, peer);
        handshake::answer(data, key.local, key.peer, device).map(|(_, reply)| reply.mode)
    };
    let native = |local, peer| Hello::request(&key(peer, local)).encode().bytes().to_vec();
    let (local, peer, classic) = ("192.0.2.1", "192.0.2.2", hex(C_REQUEST));
    assert_eq!(answer(&classic, local, peer, Some(Ib)), Ok(Mode::Classic));
    assert_eq!(
        answer(&native(local, peer), local, peer, Some(Iwarp)),
        Ok(Mode::Native)
    );
    assert_eq!(
        answer(&classic, local, peer, Some(Iwarp)),
        Err(Refusal::NeedsCredits)
    );
    assert_eq!(
        answer(&classic, local, peer, None),
        Err(Refusal::NeedsCredits)
    );
    assert_eq!(
        answer(&classic, local, "192.0.2.3", Some(Ib)),
        Err(Refusal::AddressMismatch)
    );
    for peer in ["127.0.0.1", "224.0.0.1", "0.0.0.0"] {
        assert_eq!(
            answer(&native(local, peer), local, peer, Some(Ib)),
            Err(Refusal::Unroutable)
        );
    }
}
