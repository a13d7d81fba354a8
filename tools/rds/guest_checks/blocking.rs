// SPDX-License-Identifier: GPL-2.0

//! The blocking socket, and the snapshots that show it.

use rds::{
    info::{self, Queue, State},
    Event, RdsSocket,
};
use std::{io::ErrorKind, net::SocketAddr, time::Duration};

pub fn check(any_port: SocketAddr) {
    let [sender, receiver] = [(); 2].map(|()| RdsSocket::bind(any_port).unwrap());
    let (from, to) = (sender.local_addr().unwrap(), receiver.local_addr().unwrap());
    assert_eq!(
        RdsSocket::bind(to).unwrap_err().kind(),
        ErrorKind::AddrInUse
    );

    assert_eq!(
        sender.peer_addr().unwrap_err().kind(),
        ErrorKind::NotConnected
    );
    sender.connect(to).unwrap();
    assert_eq!(sender.peer_addr().unwrap(), to);
    sender.set_tos(3).unwrap();
    assert_eq!(sender.tos().unwrap(), 3);
    sender.set_send_buffer_size(50_000).unwrap();

    receiver
        .set_read_timeout(Some(Duration::from_millis(1)))
        .unwrap();
    assert_eq!(
        receiver.recv(&mut []).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    receiver.set_read_timeout(None).unwrap();

    sender.send(b"too long").unwrap();
    sender.send(b"unread").unwrap();
    let mut payload = [0; 3];
    let Event::Datagram(datagram) = receiver.recv_event(&mut payload).unwrap() else {
        panic!("a notification came in place of the datagram");
    };
    assert_eq!(
        (datagram.from, datagram.truncated, &payload),
        (from, true, b"too")
    );

    // The answer to a ping shows that what was sent before it has arrived.
    sender.send_to(&[], any_port).unwrap();
    sender.recv(&mut []).unwrap();
    snapshots_show(from, to);
}

fn snapshots_show(from: SocketAddr, to: SocketAddr) {
    let unread = info::messages(Queue::Unread).unwrap();
    let unread = unread
        .iter()
        .map(|each| (each.local, each.peer, each.tos, each.length));
    assert_eq!(unread.collect::<Vec<_>>(), [(to, from, 3, 6)]);

    let sockets = info::sockets().unwrap();
    assert_eq!(sockets.len(), 2, "{sockets:?}");
    let sender = sockets
        .iter()
        .find(|each| each.local == Some(from))
        .unwrap();
    assert_eq!((sender.peer, sender.send_limit), (Some(to), 50_000));

    let key = (from.ip(), to.ip(), Some(3));
    let connections = info::connections().unwrap();
    let found = connections
        .iter()
        .find(|each| (each.local, each.peer, each.tos) == key);
    assert_eq!(
        found.map(|each| (each.state, each.is_rdma())),
        Some((State::Up, true))
    );
    let links = info::links().unwrap();
    let found = links
        .iter()
        .find(|each| (each.local, each.peer, Some(each.tos)) == key);
    assert!(found.unwrap().send_slots > 0);
}
