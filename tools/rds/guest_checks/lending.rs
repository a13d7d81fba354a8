// SPDX-License-Identifier: GPL-2.0

//! Regions that are lent for reading only, and the transfers that fail on them.

use crate::asynchronous;
use rds::{
    Buffer, Cookie, Direction, Event, FailedTransfer, RdsSocket, Transfer, TransferError,
    TransferId,
};
use std::{io, net::SocketAddr};

const CONTENTS: &[u8; 4] = b"kept";

pub fn check(any_port: SocketAddr) {
    refused_writes_reach_recv_from(any_port);
    asynchronous::run(refused_write_reaches_tokio(any_port));
}

/// For a module that would ignore the flag.
pub fn check_refusal(any_port: SocketAddr) {
    let owner = RdsSocket::bind(any_port).unwrap();
    owner.send_to(&[], any_port).unwrap();
    owner.recv(&mut []).unwrap();
    let lent = owner.send_with_read_only_region(&[], owner.local_addr().unwrap(), filled(CONTENTS));
    let refused = lent.unwrap_err();
    assert_eq!(refused.error.kind(), io::ErrorKind::Unsupported);
    assert_eq!(&contents(&refused.buffer), CONTENTS);
}

fn filled(bytes: &[u8; 4]) -> Buffer {
    let mut buffer = Buffer::new(bytes.len()).unwrap();
    buffer.write_at(0, bytes);
    buffer
}

fn contents(buffer: &Buffer) -> [u8; 4] {
    let mut bytes = [0; 4];
    buffer.read_at(0, &mut bytes);
    bytes
}

pub fn transfer(direction: Direction, cookie: Cookie) -> Transfer {
    Transfer {
        direction,
        cookie,
        offset: 0,
        buffer: filled(b"mine"),
    }
}

pub fn cookie_of(event: io::Result<Event>) -> Cookie {
    match event.unwrap() {
        Event::Datagram(offer) => offer.cookie.unwrap(),
        other => panic!("{other:?} came in place of the offer"),
    }
}

pub fn expect_failure(error: io::Error, id: TransferId, expected: TransferError) {
    let failed: FailedTransfer = error.downcast().unwrap();
    assert_eq!(
        (failed.id, failed.error, &contents(&failed.buffer)),
        (id, expected, b"mine")
    );
}

fn refused_writes_reach_recv_from(any_port: SocketAddr) {
    let [owner, peer] = [(); 2].map(|()| RdsSocket::bind(any_port).unwrap());
    let (owner_port, peer_port) = (owner.local_addr().unwrap(), peer.local_addr().unwrap());
    let region = owner.send_with_read_only_region(&[], peer_port, filled(CONTENTS));
    let (region, cookie) = (region.unwrap(), cookie_of(peer.recv_event(&mut [])));
    let start = |direction, payload: &[u8]| {
        let started = peer.send_with_transfer(payload, owner_port, transfer(direction, cookie));
        started.unwrap()
    };

    let first = start(Direction::Write, b"w");
    start(Direction::Read, b"r");
    let second = start(Direction::Write, b"w");
    let last = start(Direction::Read, b"r");
    let mut payload = [0];
    for _ in 0..2 {
        owner.recv(&mut payload).unwrap();
        assert_eq!(&payload, b"r");
    }
    // Its answer acknowledges all four, so their statuses are queued together, ahead of it.
    owner.send_to(b"a", peer_port).unwrap();
    owner.send_to(&[], any_port).unwrap();
    owner.recv(&mut []).unwrap();

    for id in [first, second] {
        let error = peer.recv_from(&mut payload).unwrap_err();
        expect_failure(error, id, TransferError::RemoteAccess);
    }
    let Event::Completion(read) = peer.recv_event(&mut []).unwrap() else {
        panic!("something came in place of the completion");
    };
    assert_eq!(
        (read.id, read.result, &contents(&read.buffer)),
        (last, Ok(()), CONTENTS)
    );
    assert_eq!(peer.recv_from(&mut payload).unwrap(), (1, owner_port));
    assert_eq!(&payload, b"a");
    assert!(peer.take_error().unwrap().is_none());
    assert_eq!(&contents(&region.release().unwrap()), CONTENTS);
}

async fn refused_write_reaches_tokio(any_port: SocketAddr) {
    let [(owner, owner_port), (peer, peer_port)] = [any_port; 2].map(asynchronous::bind);
    let region = owner.send_with_read_only_region(&[], peer_port, filled(CONTENTS));
    let region = region.await.unwrap();
    let write = transfer(Direction::Write, cookie_of(peer.recv_event(&mut []).await));
    let id = peer.send_with_transfer(&[], owner_port, write).await;
    let error = peer.recv_from(&mut []).await.unwrap_err();
    expect_failure(error, id.unwrap(), TransferError::RemoteAccess);
    assert_eq!(&contents(&region.release().unwrap()), CONTENTS);
}
