// SPDX-License-Identifier: GPL-2.0

//! Transfers of several buffers and of parts, the reuse of buffers and regions, and atomics.

use crate::{asynchronous, lending::cookie_of};
use rds::{
    Atomic, AtomicOperation, Buffer, Completion, Cookie, Direction, Event, RdsSocket, Transfer,
    TransferError,
};
use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
};

pub fn check(any_port: SocketAddr, is_c: bool) {
    several_buffers_and_parts(any_port, is_c).unwrap();
    if !is_c {
        one_region_serves_many_requests(any_port).unwrap();
        asynchronous::run(async { in_tokio(any_port).await.unwrap() });
    }
}

pub fn completion(event: io::Result<Event>) -> Completion {
    match event.unwrap() {
        Event::Completion(completion) => completion,
        other => panic!("{other:?} came in place of a completion"),
    }
}

pub fn holding(bytes: &[u8]) -> Buffer {
    let mut buffer = Buffer::new(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

pub fn read<B>(cookie: Cookie, offset: u64, buffer: B) -> Transfer<B> {
    let direction = Direction::Read;
    Transfer {
        direction,
        cookie,
        offset,
        buffer,
    }
}

pub fn write<B>(cookie: Cookie, offset: u64, buffer: B) -> Transfer<B> {
    let direction = Direction::Write;
    Transfer {
        direction,
        cookie,
        offset,
        buffer,
    }
}

fn several_buffers_and_parts(any_port: SocketAddr, is_c: bool) -> io::Result<()> {
    let (owner, peer) = (RdsSocket::bind(any_port)?, RdsSocket::bind(any_port)?);
    let to = owner.local_addr()?;
    owner.send_to(&[], any_port)?;
    owner.recv(&mut [])?;
    let lent = holding(b"..........");
    let lent_at = lent.as_ptr();
    let region = owner.send_with_region(&[], peer.local_addr()?, lent)?;
    let cookie = cookie_of(peer.recv_event(&mut []));
    assert_eq!(cookie, region.cookie());

    let several = vec![holding(b"ab"), holding(b"cde")];
    let addresses = Vec::from_iter(several.iter().map(|buffer| buffer.as_ptr()));
    let id = peer.send_with_transfer(&[], to, write(cookie, 1, several))?;
    let [first, second] = [(); 2].map(|()| completion(peer.recv_event(&mut [])));
    assert_eq!(
        [(first.id, first.result), (second.id, second.result)],
        [(id, Ok(())); 2]
    );
    assert_eq!(addresses, [first.buffer.as_ptr(), second.buffer.as_ptr()]);

    peer.send_with_transfer(&[], to, write(cookie, 8, second.buffer.slice(1..2)))?;
    let whole = completion(peer.recv_event(&mut [])).buffer;
    let parts = vec![whole.slice(1..3), first.buffer.slice(0..1)];
    peer.send_with_transfer(&[], to, read(cookie, 0, parts))?;
    let [first, second] = [(); 2].map(|()| completion(peer.recv_event(&mut [])).buffer);
    assert_eq!((&first[..], &second[..]), (&b"c.a"[..], &b"bb"[..]));

    let parts = vec![first.into(), second.slice(1..3)];
    let refused = peer
        .send_with_transfer(&[], to, read(cookie, 0, parts))
        .unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::InvalidInput);
    assert_eq!(&refused.buffer[1].buffer[..], b"bb");

    // Only the C module may still let the peer in, so only there does a slice take new pages.
    let returned = region.release()?;
    assert_eq!(&returned[..], b".abcde..d.");
    assert_eq!(returned.as_ptr() != lent_at, is_c);
    Ok(())
}

fn one_region_serves_many_requests(any_port: SocketAddr) -> io::Result<()> {
    let (owner, peer) = (RdsSocket::bind(any_port)?, RdsSocket::bind(any_port)?);
    let (owner_port, peer_port) = (owner.local_addr()?, peer.local_addr()?);
    let (mut region, mut buffer) = (owner.register(Buffer::new(1)?)?, Buffer::new(1)?);
    for number in 1..4 {
        region.write_at(0, &[number]);
        owner.send_with_cookie(&[], peer_port, &region)?;
        let cookie = cookie_of(peer.recv_event(&mut []));
        peer.send_with_transfer(&[], owner_port, read(cookie, 0, buffer))?;
        buffer = completion(peer.recv_event(&mut [])).buffer;
        assert_eq!(*buffer, [number]);
        owner.recv(&mut [])?;
    }
    let error = peer.send_with_cookie(&[], owner_port, &region).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    // The ping follows the transfer, so the peek has to get past the status.
    let cookie = Cookie::from(u64::from(region.cookie()));
    let id = peer.send_with_transfer(&[], owner_port, read(cookie, 0, buffer))?;
    peer.send_to(&[], any_port)?;
    assert_eq!(peer.peek_sender()?, any_port);
    let mut buffers = [[0; 1]; 4];
    let kept = peer.recv_batch(&mut buffers)?;
    assert!(matches!(&kept[0].0, Event::Completion(read) if read.id == id));

    // The region keeps its socket open, and no longer than that.
    drop(owner);
    assert_eq!(
        RdsSocket::bind(owner_port).unwrap_err().kind(),
        ErrorKind::AddrInUse
    );
    region.release()?;
    RdsSocket::bind(owner_port).map(drop)
}

async fn in_tokio(any_port: SocketAddr) -> io::Result<()> {
    let [(owner, to), (peer, peer_port)] = [any_port; 2].map(asynchronous::bind);
    let region = owner.register(holding(b"......")).await?;
    owner.send_with_cookie(&[], peer_port, &region).await?;
    let cookie = cookie_of(peer.recv_event(&mut []).await);

    // Its status is fetched by the transfer that is awaited, and is kept for the receive.
    let id = peer
        .send_with_transfer(&[], to, write(cookie, 5, holding(b"xz").slice(1..2)))
        .await?;
    let several = vec![holding(b"ab"), holding(b"cde")];
    let address = several[1].as_ptr();
    let mut several = peer.transfer(&[], to, write(cookie, 0, several)).await?;
    peer.readable().await?;
    assert_eq!(completion(peer.try_recv_event(&mut [])).id, id);

    let part = several.remove(1).slice(0..2);
    let part = peer.transfer(&[], to, read(cookie, 4, part)).await?;
    assert_eq!(
        (&part.buffer[..], part.buffer.as_ptr()),
        (&b"eze"[..], address)
    );

    let failed = peer
        .transfer(&[], to, write(cookie, 5, part))
        .await
        .unwrap_err();
    assert_eq!(
        failed.error.downcast().ok(),
        Some(TransferError::RemoteAccess)
    );
    assert_eq!(failed.buffer.buffer.as_ptr(), address);
    assert_eq!(&region.release()?[..], b"abcdez");
    Ok(())
}

const START: u64 = 100;
/// Each operation, and the value that it fetches.
const STEPS: [(AtomicOperation, u64); 4] = [
    (AtomicOperation::FetchAdd(5), START),
    (
        AtomicOperation::CompareSwap {
            compare: 104,
            swap: 1,
        },
        105,
    ),
    (
        AtomicOperation::CompareSwap {
            compare: 105,
            swap: 101,
        },
        105,
    ),
    (AtomicOperation::FetchAdd(u64::MAX), 101),
];

pub fn check_atomics(any_port: SocketAddr, device_has_them: bool) {
    let [owner, peer] = [(); 2].map(|()| RdsSocket::bind(any_port).unwrap());
    let mut region = owner.register(Buffer::new(16).unwrap()).unwrap();
    region.write_at(8, &START.to_ne_bytes());
    let (to, cookie) = (owner.local_addr().unwrap(), region.cookie());
    let at = |offset, operation| Atomic {
        cookie,
        offset,
        operation,
    };
    let add = AtomicOperation::FetchAdd(1);
    let (offset, refusal) = match device_has_them {
        true => (4, Some(libc::EINVAL)),
        false => (8, Some(libc::EOPNOTSUPP)),
    };
    let error = peer.send_with_atomic(&[], to, at(offset, add)).unwrap_err();
    assert_eq!(error.raw_os_error(), refusal);
    let steps = if device_has_them { &STEPS[..] } else { &[] };
    for &(operation, fetched) in steps {
        let id = peer.send_with_atomic(&[], to, at(8, operation)).unwrap();
        let end = completion(peer.recv_event(&mut []));
        assert_eq!(
            (end.id, end.result, end.buffer.read_u64(0)),
            (id, Ok(()), fetched)
        );
    }
    asynchronous::run(async {
        let peer = rds::tokio::RdsSocket::new(peer).unwrap();
        let error = peer.atomic(&[], to, at(offset, add)).await.unwrap_err();
        assert_eq!(error.raw_os_error(), refusal);
        for &(operation, fetched) in steps {
            assert_eq!(
                peer.atomic(&[], to, at(8, operation)).await.unwrap(),
                fetched
            );
        }
        if device_has_them {
            let id = peer.send_with_atomic(&[], to, at(0, add)).await.unwrap();
            assert_eq!(completion(peer.recv_event(&mut []).await).id, id);
        }
    });
    assert_eq!(
        [0, 8].map(|offset| region.read_u64(offset)),
        [device_has_them.into(), START]
    );
}
