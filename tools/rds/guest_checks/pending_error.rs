// SPDX-License-Identifier: GPL-2.0

//! The socket's pending error, through each call. A lost wake-up shows as a hang.

use crate::{asynchronous, lending};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use rds::{Buffer, Direction, RdsSocket};
use socket2::{MsgHdr, SockRef};
use std::{io, net::SocketAddr, os::fd::AsFd, pin::pin, time::Duration};
use tokio::time;

const SOL_RDS: i32 = 276;
const CMSG_RDMA_ARGS: i32 = 1;
const RDMA_READWRITE: u64 = 1;
const NO_SUCH_COOKIE: u64 = 0x00ff_ff01;

pub fn check(any_port: SocketAddr) {
    each_blocking_call_returns_it_once(any_port);
    asynchronous::run(async {
        it_ends_a_receive_that_waits(any_port).await;
        it_ends_a_send_that_waits_and_the_next_sleeps(any_port).await;
    });
}

/// Starts a write that will fail. Unlike the crate's transfers, it asks for no status.
fn write_with_a_bad_cookie(socket: &RdsSocket) {
    static SOURCE: [u8; 8] = [0; 8];
    let vector = [SOURCE.as_ptr().expose_provenance() as u64, 8];
    let vectors = vector.as_ptr().expose_provenance() as u64;
    let arguments = [NO_SUCH_COOKIE, 0, 8, vectors, 1, RDMA_READWRITE, 0];
    let length = size_of::<libc::cmsghdr>() + size_of_val(&arguments);
    let mut control = length.to_ne_bytes().to_vec();
    control.extend([SOL_RDS, CMSG_RDMA_ARGS].map(i32::to_ne_bytes).concat());
    control.extend(arguments.map(u64::to_ne_bytes).concat());
    let to = socket.local_addr().unwrap().into();
    let message = MsgHdr::new().with_addr(&to).with_control(&control);
    SockRef::from(socket).sendmsg(&message, 0).unwrap();
}

fn expect_remote_error(error: io::Error) {
    assert_eq!(error.raw_os_error(), Some(libc::EREMOTEIO), "{error}");
}

fn each_blocking_call_returns_it_once(any_port: SocketAddr) {
    let socket = RdsSocket::bind(any_port).unwrap();
    let own = socket.local_addr().unwrap();
    socket.connect(own).unwrap();
    let buffer = || Buffer::new(4).unwrap();
    let _region = socket.send_with_region(&[], own, buffer()).unwrap();
    let cookie = lending::cookie_of(socket.recv_event(&mut []));
    let read = || lending::transfer(Direction::Read, cookie);
    let calls: [&dyn Fn() -> io::Error; 9] = [
        &|| socket.take_error().unwrap().unwrap(),
        &|| socket.recv(&mut []).unwrap_err(),
        &|| socket.recv_from(&mut []).unwrap_err(),
        &|| socket.recv_event(&mut []).unwrap_err(),
        &|| socket.send(&[]).unwrap_err(),
        &|| socket.send_to(&[], own).unwrap_err(),
        &|| {
            socket
                .send_with_region(&[], own, buffer())
                .unwrap_err()
                .error
        },
        &|| {
            let lent = socket.send_with_read_only_region(&[], own, buffer());
            lent.unwrap_err().error
        },
        &|| {
            socket
                .send_with_transfer(&[], own, read())
                .unwrap_err()
                .error
        },
    ];
    for call in calls {
        write_with_a_bad_cookie(&socket);
        let mut only_errors = [PollFd::new(socket.as_fd(), PollFlags::empty())];
        poll(&mut only_errors, PollTimeout::NONE).unwrap();
        expect_remote_error(call());
        // The call has sent nothing, so this is the next to arrive.
        socket.send(b"next").unwrap();
        assert_eq!(socket.recv(&mut [0; 8]).unwrap(), 4);
    }
}

async fn it_ends_a_receive_that_waits(any_port: SocketAddr) {
    let (socket, _) = asynchronous::bind(any_port);
    let provoke = || async { write_with_a_bad_cookie(socket.get_ref()) };
    let (received, ()) = tokio::join!(biased; socket.recv_from(&mut []), provoke());
    expect_remote_error(received.unwrap_err());
    let (received, ()) = tokio::join!(biased; socket.recv_event(&mut []), provoke());
    expect_remote_error(received.unwrap_err());
    assert!(socket.take_error().unwrap().is_none());
}

async fn it_ends_a_send_that_waits_and_the_next_sleeps(any_port: SocketAddr) {
    let [(sender, _), (slow, slow_port)] = [any_port; 2].map(asynchronous::bind);
    let queued = asynchronous::congest(&sender, &slow).await;
    let provoke = async { write_with_a_bad_cookie(sender.get_ref()) };
    let (sent, ()) = tokio::join!(biased; sender.send_to(b"lost", slow_port), provoke);
    expect_remote_error(sent.unwrap_err());

    // Each try at a congested port is counted, and a sender that spins makes over 100 in a turn.
    let tries = || rds::info::counters().unwrap()["cong_send_error"];
    let (before, mut send) = (tries(), pin!(sender.send_to(b"x", slow_port)));
    let waited = time::timeout(Duration::from_millis(50), &mut send).await;
    assert!(waited.is_err(), "the send passed a congested port");
    let tries = tries() - before;
    assert!((1..20).contains(&tries), "the sender tried {tries} times");
    for _ in 0..queued {
        slow.recv_from(&mut []).await.unwrap();
    }
    send.await.unwrap();
    assert_eq!(slow.recv_from(&mut [0; 8]).await.unwrap().0, 1);
}
