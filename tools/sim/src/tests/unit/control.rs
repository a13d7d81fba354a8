// SPDX-License-Identifier: GPL-2.0

//! Control messages. Each field of a structure holds its own position, counted from 1.

use crate::{
    proto::control::*,
    tests::{cmsg, SOL_RDS},
};

const FIELDS: [u64; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 9];
/// Each kind that `sendmsg` takes, and the number of its fields.
const KINDS: [(i32, usize); 7] = [(1, 7), (2, 1), (3, 4), (6, 9), (7, 9), (8, 9), (9, 9)];

fn parse(kinds: &[i32]) -> Result<Requests, Invalid> {
    let messages = kinds.iter().flat_map(|&kind| cmsg(SOL_RDS, kind, &FIELDS));
    Requests::parse(&messages.collect::<Vec<_>>())
}

fn target(offset: u64, flags: u64, token: u64) -> Target {
    Target {
        cookie: Cookie(1),
        offset,
        flags: Flags(flags),
        token,
    }
}

#[test]
fn fields_lie_where_the_uapi_header_has_them() {
    let transfer = TransferRequest {
        target: target(2, 6, 7),
        remote_len: 3,
        vectors_address: 4,
        vectors: 5,
    };
    assert_eq!(parse(&[1]).unwrap().transfer, Some(transfer));
    assert_eq!(
        parse(&[2]).unwrap().offer,
        Some(Offer::Registered(Cookie(1)))
    );
    let map = MapRequest {
        address: 1,
        len: 2,
        cookie_address: 3,
        flags: Flags(4),
    };
    assert_eq!(parse(&[3]).unwrap().offer, Some(Offer::ToRegister(map)));
    for (kind, swaps, operands) in [
        (6, false, [4, 0, 0, 0]),
        (7, true, [4, 5, u64::MAX, u64::MAX]),
        (8, false, [4, 5, 6, 7]),
        (9, true, [4, 5, 6, 7]),
    ] {
        let atomic = AtomicRequest {
            target: target(3, 8, 9),
            result_address: 2,
            swaps,
            operands,
        };
        assert_eq!(parse(&[kind]).unwrap().atomic, Some(atomic));
    }
}

#[test]
fn a_short_structure_is_invalid() {
    for (kind, fields) in KINDS {
        assert!(Requests::parse(&cmsg(SOL_RDS, kind, &FIELDS[..fields])).is_ok());
        let short = cmsg(SOL_RDS, kind, &FIELDS[..fields - 1]);
        assert_eq!(Requests::parse(&short), Err(Invalid));
    }
}

#[test]
fn a_length_outside_the_buffer_is_invalid_at_any_level() {
    for len in [0, HEADER_LEN - 1, HEADER_LEN + 9, usize::MAX] {
        let mut message = cmsg(1, 29, &[0]);
        message[..size_of::<usize>()].copy_from_slice(&len.to_ne_bytes());
        assert_eq!(Requests::parse(&message), Err(Invalid));
    }
}

#[test]
fn only_a_transfer_and_an_atomic_go_together() {
    for (first, _) in KINDS {
        for (second, _) in KINDS {
            let is_allowed = first.min(second) == 1 && first.max(second) >= 6;
            assert_eq!(parse(&[first, second]).is_ok(), is_allowed);
        }
    }
}

#[test]
fn other_levels_are_skipped_and_other_kinds_are_not() {
    let buffer = [cmsg(1, 99, &[0]), cmsg(SOL_RDS, 2, &[1])].concat();
    assert_eq!(Requests::parse(&buffer), parse(&[2]));
    for kind in [0, 4, 5, 10, 11, 13] {
        assert_eq!(parse(&[kind]), Err(Invalid));
    }
}

#[test]
fn a_cookie_holds_its_key_in_the_low_half() {
    let cookie = Cookie::new(0xabcd, 0x100);
    assert_eq!(cookie, Cookie(0x100_0000_abcd));
    assert_eq!((cookie.key(), cookie.address(8)), (0xabcd, 0x108));
}
