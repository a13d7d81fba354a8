// SPDX-License-Identifier: GPL-2.0

//! Cookies on a link that ends on another device than their region's.

use crate::{
    pair::Pair,
    proto::{
        control::Cookie,
        outbox::{Message, Operation},
        rdma::{
            recovery::{Admission, History},
            Settings,
        },
        region::{Access, AccessKind::Write},
        Header, Mode, Role,
    },
    rig::{access, header, translated, SETTINGS},
    stream_rig::StreamRig,
};

fn open(is_alternate: bool) -> Pair {
    let mut pair = Pair::with(Settings {
        is_alternate,
        ..SETTINGS
    });
    talk(&mut pair);
    pair
}

fn talk(pair: &mut Pair) {
    for from in [0, 1, 0, 1] {
        pair.transmit(from);
        while pair.carry(from).is_some() {}
    }
}

fn with_operation() -> Message<Vec<u8>> {
    Message {
        operation: Operation::Waiting,
        ..Message::new(header(0, 0), Vec::new())
    }
}

/// What a message's writes would be posted with, unless they fail, and the checks that this takes.
fn admitted(pair: &mut Pair, cookies: &[Cookie]) -> (Option<Vec<Cookie>>, usize) {
    let histories: Vec<_> = cookies
        .iter()
        .map(|&cookie| {
            History::new(Access {
                cookie,
                ..access(Write, 0, 8)
            })
        })
        .collect();
    pair.ends[0].session.outbox.push(with_operation()).unwrap();
    for checks in 0.. {
        let end = &mut pair.ends[0];
        let remote =
            match end
                .link
                .admit(&end.session, Some(&end.local_map), histories.iter(), || {
                    false
                }) {
                Admission::Start => Some(
                    cookies
                        .iter()
                        .map(|&cookie| end.link.remote(cookie).unwrap())
                        .collect(),
                ),
                Admission::Fail { .. } => None,
                Admission::Check(frame) => {
                    let bytes =
                        crate::storage::assemble(&frame, &end.session.outbox, &[], |body| {
                            body.into()
                        });
                    end.link.sent(&frame, &mut end.session.outbox);
                    end.link.retire(1);
                    pair.wires[0].push_back(bytes);
                    // The answer shares a full frame with a message.
                    pair.ends[1].queue(40_000);
                    talk(pair);
                    continue;
                }
                Admission::Stop(wait) => panic!("{wait:?}"),
            };
        end.session.outbox.skip_current();
        return (remote, checks);
    }
    unreachable!()
}

#[test]
fn an_alternate_asks_once_for_each_cookie() {
    let mut pair = open(true);
    let [a, b] = [1, 2].map(|key| Cookie::new(key, 0x1000));
    assert_eq!(admitted(&mut pair, &[a]), (Some(vec![translated(a)]), 1));
    assert_eq!(admitted(&mut pair, &[a]), (Some(vec![translated(a)]), 0));
    assert_eq!(
        admitted(&mut pair, &[a, b]),
        (Some(vec![translated(a), translated(b)]), 2)
    );
    assert_eq!(admitted(&mut pair, &[Cookie(0)]), (None, 1));
    pair.reconnect();
    talk(&mut pair);
    assert_eq!(
        pair.ends[0].link.remote(a),
        None,
        "the next link may end elsewhere"
    );
}

#[test]
fn the_first_path_asks_only_for_an_indirect_cookie() {
    let mut pair = open(false);
    let direct = Cookie::new(1, 0x7fff_f000);
    let indirect = direct.indirect(77);
    assert_eq!(admitted(&mut pair, &[direct]), (Some(vec![direct]), 0));
    assert_eq!(
        admitted(&mut pair, &[indirect]),
        (Some(vec![translated(indirect)]), 1)
    );
    assert!(indirect.address(0) > direct.address(1 << 20));
}

#[test]
fn tcp_carries_cookies_in_any_pieces_and_fails_operations() {
    for piece in 1..60 {
        let [mut near, mut far] = [Role::Active, Role::Passive]
            .map(|role| StreamRig::new(Mode::Native, role, 5 + role as u64));
        near.read(0, &far.write()).unwrap();
        let offer = Message::new(
            Header {
                cookie: 0x0102_0304_0506_0708,
                ..header(0, 1)
            },
            vec![9],
        );
        for message in [offer.clone(), with_operation(), offer.clone()] {
            near.session.outbox.push(message).unwrap();
        }
        for _ in 0..2 {
            near.write()
                .chunks(piece)
                .for_each(|bytes| far.read(0, bytes).unwrap());
            near.read(0, &far.write()).unwrap();
        }
        let expected = [1, 3].map(|sequence| {
            (
                Header {
                    sequence,
                    ..offer.header
                },
                vec![9],
            )
        });
        assert_eq!(far.delivered, expected);
    }
}
