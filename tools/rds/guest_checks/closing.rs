// SPDX-License-Identifier: GPL-2.0

//! What becomes of a socket's queue when it is dropped or cancelled.

use crate::{asynchronous, lending};
use rds::{
    info::{self, Queue},
    Buffer, Direction, RdsSocket, TransferError,
};
use std::{net::SocketAddr, time::Duration};

const DATAGRAMS: u8 = 200;

/// No host has the address `absent`.
pub fn check(any_port: SocketAddr, absent: SocketAddr) {
    a_drop_loses_no_datagram(any_port);
    a_linger_of_zero_discards_the_queue(any_port, absent);
    asynchronous::run(async {
        a_cancel_returns_the_buffer(any_port, absent).await;
        close_finishes_a_transfer(any_port).await;
    });
}

fn a_drop_loses_no_datagram(any_port: SocketAddr) {
    let [sender, receiver] = [(); 2].map(|()| RdsSocket::bind(any_port).unwrap());
    // No other check has this type of service, so its connection is yet to be made.
    sender.set_tos(9).unwrap();
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    for number in 0..DATAGRAMS {
        sender.send(&[number]).unwrap();
    }
    drop(sender);
    for number in 0..DATAGRAMS {
        let mut payload = [0];
        receiver.recv(&mut payload).unwrap();
        assert_eq!(payload, [number]);
    }
}

fn a_linger_of_zero_discards_the_queue(any_port: SocketAddr, absent: SocketAddr) {
    let socket = RdsSocket::bind(any_port).unwrap();
    let own = socket.local_addr().unwrap();
    let queued = || {
        let unsent = info::messages(Queue::Unsent).unwrap();
        unsent.iter().filter(|each| each.local == own).count()
    };
    socket.set_linger(Some(Duration::ZERO)).unwrap();
    socket.send_to(&[], absent).unwrap();
    assert_eq!(queued(), 1);
    drop(socket);
    assert_eq!(queued(), 0);
}

async fn a_cancel_returns_the_buffer(any_port: SocketAddr, absent: SocketAddr) {
    let (socket, own) = asynchronous::bind(any_port);
    let region = socket.send_with_region(&[], own, Buffer::new(4).unwrap());
    let _region = region.await.unwrap();
    let cookie = lending::cookie_of(socket.recv_event(&mut []).await);
    let write = lending::transfer(Direction::Write, cookie);
    let id = socket.send_with_transfer(&[], absent, write).await.unwrap();
    socket.cancel_sent_to(absent).await.unwrap();
    // The status is there by the time that the cancel returns, so this need not wait.
    let error = socket.get_ref().recv_from(&mut []).unwrap_err();
    lending::expect_failure(error, id, TransferError::Cancelled);
}

async fn close_finishes_a_transfer(any_port: SocketAddr) {
    let (owner, owner_port) = asynchronous::bind(any_port);
    let writer = rds::tokio::RdsSocket::bind(any_port).unwrap();
    // As above, the write has to wait for a connection.
    writer.get_ref().set_tos(10).unwrap();
    let writer_port = writer.get_ref().local_addr().unwrap();
    let region = owner.send_with_region(&[], writer_port, Buffer::new(4).unwrap());
    let region = region.await.unwrap();
    let cookie = lending::cookie_of(writer.recv_event(&mut []).await);
    let write = lending::transfer(Direction::Write, cookie);
    let started = writer.send_with_transfer(&[], owner_port, write);
    started.await.unwrap();
    writer.close().await.unwrap();

    let mut written = [0; 4];
    region.release().unwrap().read_at(0, &mut written);
    assert_eq!(&written, b"mine");
    assert_eq!(owner.recv_from(&mut []).await.unwrap(), (0, writer_port));
}
