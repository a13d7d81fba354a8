// SPDX-License-Identifier: GPL-2.0

//! One program, compiled and run with Tokio's `UdpSocket` and with `RdsSocket`. A lost wake-up
//! shows as a hang.

use crate::asynchronous;
use rds::tokio::RdsSocket;
use std::{
    future::{poll_fn, Future},
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    pin::{pin, Pin},
    task::Poll,
};
use tokio::io::{Interest, ReadBuf, Ready};

/// Polls once.
pub async fn is_pending<F: Future>(mut future: Pin<&mut F>) -> bool {
    poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx).is_pending())).await
}

fn would_block<T>(result: io::Result<T>) -> bool {
    result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Repeats a `try_` call in the way of Tokio's manual.
macro_rules! when {
    ($ready:expr, $call:expr) => {
        loop {
            $ready.await?;
            match $call {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => break result?,
            }
        }
    };
}

macro_rules! program {
    ($name:ident, $socket:ty) => {
        async fn $name(any_port: SocketAddr) -> io::Result<()> {
            let near: $socket = <$socket>::bind(any_port.to_string().as_str()).await?;
            let far = <$socket>::bind((any_port.ip(), 0)).await?;
            let far = <$socket>::from_std(far.into_std()?)?;
            let far = <$socket>::try_from(far.into_std()?)?;
            let (from, to): (SocketAddr, SocketAddr) = (near.local_addr()?, far.local_addr()?);
            assert!(format!("{near:?}").contains(&from.to_string()));
            assert_eq!(near.as_fd().as_raw_fd(), near.as_raw_fd());
            assert_eq!(near.tos_v4()?, 0u32);
            assert!(near.take_error()?.is_none());
            near.connect(to.to_string()).await?;
            assert_eq!(near.peer_addr()?, to);

            let mut bytes = [0; 8];
            assert!(would_block(far.try_recv(&mut bytes)));
            assert!(would_block(far.try_peek_sender()));
            assert!(is_pending(pin!(far.readable())).await);
            assert!(is_pending(pin!(poll_fn(|cx| far.poll_recv_ready(cx)))).await);
            let (ready, sent) = tokio::join!(biased;
                poll_fn(|cx| far.poll_recv_ready(cx)),
                near.send_to(b"1", to.to_string())
            );
            assert_eq!((ready?, sent?), ((), 1usize));
            let ready: Ready = far.ready(Interest::READABLE).await?;
            assert!(ready.is_readable());

            assert_eq!(far.peek_from(&mut bytes).await?, (1usize, from));
            assert_eq!(far.peek(&mut bytes).await?, 1usize);
            assert_eq!(far.peek_sender().await?, from);
            assert_eq!(far.try_peek_from(&mut bytes)?, (1usize, from));
            assert_eq!(far.try_peek(&mut bytes)?, 1usize);
            assert_eq!(far.try_peek_sender()?, from);
            assert_eq!(poll_fn(|cx| far.poll_peek_sender(cx)).await?, from);
            let mut filled = ReadBuf::new(&mut bytes);
            assert_eq!(poll_fn(|cx| far.poll_peek_from(cx, &mut filled)).await?, from);
            let () = poll_fn(|cx| far.poll_peek(cx, &mut filled)).await?;
            assert_eq!(poll_fn(|cx| far.poll_recv_from(cx, &mut filled)).await?, from);
            let (received, sent) = tokio::join!(biased;
                poll_fn(|cx| far.poll_recv(cx, &mut filled)),
                near.send(b"2")
            );
            assert_eq!((received?, sent?, filled.filled()), ((), 1usize, &b"1112"[..]));

            let () = poll_fn(|cx| near.poll_send_ready(cx)).await?;
            assert_eq!(when!(near.writable(), near.try_send_to(b"3", to)), 1usize);
            assert_eq!(when!(near.writable(), near.try_send(b"4")), 1usize);
            assert_eq!(poll_fn(|cx| near.poll_send_to(cx, b"5", to)).await?, 1usize);
            assert_eq!(poll_fn(|cx| near.poll_send(cx, b"6")).await?, 1usize);
            let mut all = Vec::with_capacity(8);
            assert_eq!(far.recv_buf_from(&mut all).await?, (1usize, from));
            assert_eq!(far.recv_buf(&mut all).await?, 1usize);
            assert_eq!(when!(far.readable(), far.try_recv_buf_from(&mut all)), (1usize, from));
            assert_eq!(when!(far.readable(), far.try_recv_buf(&mut all)), 1usize);
            assert_eq!(all, b"3456");

            let raw = socket2::SockRef::from(&near);
            near.try_io(Interest::WRITABLE, || raw.send(b"7"))?;
            near.async_io(Interest::WRITABLE, || raw.send(b"8")).await?;
            near.send(b"9").await?;
            near.send(b"0").await?;
            let [a, b, c, d] = &mut [[0]; 4];
            assert_eq!(far.recv_from(a).await?, (1usize, from));
            assert_eq!(far.recv(b).await?, 1usize);
            assert_eq!(when!(far.readable(), far.try_recv_from(c)), (1usize, from));
            assert_eq!(when!(far.readable(), far.try_recv(d)), 1usize);
            assert_eq!(&[a[0], b[0], c[0], d[0]], b"7890");
            Ok(())
        }
    };
}

program!(with_udp, tokio::net::UdpSocket);
program!(with_rds, RdsSocket);

pub fn check(any_port: SocketAddr) {
    asynchronous::run(async {
        // A task shows that each future is `Send`.
        tokio::spawn(with_udp(any_port)).await.unwrap().unwrap();
        tokio::spawn(with_rds(any_port)).await.unwrap().unwrap();
        let more = tokio::spawn(like_socket2(any_port));
        more.await.unwrap().unwrap();
    });
}

/// It needs a port that congestion reaches through a link.
pub fn check_congestion(any_port: SocketAddr) {
    asynchronous::run(async { congestion_is_would_block(any_port).await.unwrap() });
}

async fn like_socket2(any_port: SocketAddr) -> io::Result<()> {
    let first = RdsSocket::bind(&any_port).await?;
    let socket = first.try_clone()?;
    first.set_send_buffer_size(30_000)?;
    first.set_recv_buffer_size(40_000)?;
    drop(first);
    assert_eq!(socket.send_buffer_size()?, 30_000);
    assert_eq!(socket.recv_buffer_size()?, 40_000);
    assert_eq!(
        socket.set_tos_v4(256).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );

    let own = socket.local_addr()?;
    let parts = [IoSlice::new(b"ab"), IoSlice::new(b"cde")];
    socket.connect(own).await?;
    assert_eq!(socket.send_to_vectored(&parts, own.to_string()).await?, 5);
    assert_eq!(socket.send_vectored(&parts).await?, 5);
    let (mut head, mut tail) = ([0; 3], [0; 3]);
    let mut parts = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
    assert_eq!(socket.recv_from_vectored(&mut parts).await?, (5, own));
    assert_eq!(socket.recv_vectored(&mut parts).await?, 5);
    assert_eq!((&head, &tail), (b"abc", b"de\0"));
    Ok(())
}

async fn congestion_is_would_block(any_port: SocketAddr) -> io::Result<()> {
    let [(sender, _), (slow, to)] = [any_port; 2].map(asynchronous::bind);
    sender.set_tclass_v6(3)?;
    assert_eq!((sender.tclass_v6()?, sender.get_ref().tos()?), (3, 3));
    let queued = asynchronous::congest(&sender, &slow).await;
    let refusal = sender.try_send_to(b"x", to).unwrap_err();
    assert!(rds::is_congestion(&refusal) && refusal.kind() == ErrorKind::WouldBlock);
    assert!(is_pending(pin!(sender.writable())).await);

    let tried = async { io::Result::Ok(when!(sender.writable(), sender.try_send_to(b"x", to))) };
    let polled = poll_fn(|cx| sender.poll_send_to(cx, b"x", to));
    let read = async {
        for _ in 0..queued + 2 {
            slow.recv(&mut []).await?;
        }
        Ok(())
    };
    assert_eq!(tokio::try_join!(biased; tried, polled, read)?, (1, 1, ()));
    Ok(())
}
