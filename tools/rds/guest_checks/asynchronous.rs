// SPDX-License-Identifier: GPL-2.0

//! The Tokio socket. A lost wake-up shows as a hang.

use rds::{tokio::RdsSocket, Buffer, Direction, Event, Transfer};
use std::{future::Future, net::SocketAddr, sync::Arc};
use tokio::{runtime, task};

const LIMIT: usize = 8192;

pub fn check(any_port: SocketAddr) {
    run(async {
        a_congested_port_holds_up_only_its_own_senders(any_port).await;
        a_transfer_reads_a_region(any_port).await;
    });
}

pub fn run(checks: impl Future<Output = ()>) {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    runtime.unwrap().block_on(checks);
}

pub fn bind(any_port: SocketAddr) -> (Arc<RdsSocket>, SocketAddr) {
    let socket = RdsSocket::bind(any_port).unwrap();
    let address = socket.get_ref().local_addr().unwrap();
    (Arc::new(socket), address)
}

async fn ping(socket: &RdsSocket, any_port: SocketAddr) {
    socket.send_to(&[], any_port).await.unwrap();
    socket.recv_from(&mut []).await.unwrap();
}

/// Sends to `slow` until that is refused. Returns the number of datagrams that it has to read.
pub async fn congest(sender: &RdsSocket, slow: &RdsSocket) -> usize {
    let slow_port = slow.get_ref().local_addr().unwrap();
    slow.get_ref().set_recv_buffer_size(LIMIT).unwrap();
    sender.send_to(&[0; LIMIT + 1], slow_port).await.unwrap();
    // The congestion update takes a moment. Until it arrives, empty datagrams get in.
    let mut queued = 1;
    let refusal = loop {
        ping(sender, SocketAddr::new(slow_port.ip(), 0)).await;
        match sender.get_ref().send_to(&[], slow_port) {
            Ok(_) => queued += 1,
            Err(error) => break error,
        }
    };
    assert!(rds::is_congestion(&refusal), "{refusal}");
    queued
}

async fn a_congested_port_holds_up_only_its_own_senders(any_port: SocketAddr) {
    let [(sender, _), (slow, slow_port), (quick, quick_port)] = [any_port; 3].map(bind);
    let queued = congest(&sender, &slow).await;
    let waiting = [1, 2, 3].map(|number| {
        let sender = sender.clone();
        task::spawn(async move { sender.send_to(&[number], slow_port).await.unwrap() })
    });
    for _ in 0..10 {
        sender.send_to(b"past", quick_port).await.unwrap();
        assert_eq!(quick.recv_from(&mut [0; 8]).await.unwrap().0, 4);
        task::yield_now().await;
    }
    assert!(!waiting.iter().any(task::JoinHandle::is_finished));

    for _ in 0..queued {
        slow.recv_from(&mut []).await.unwrap();
    }
    let mut numbers = [0; 3];
    for number in numbers.chunks_mut(1) {
        slow.recv_from(number).await.unwrap();
    }
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 2, 3]);
}

async fn a_transfer_reads_a_region(any_port: SocketAddr) {
    let [(owner, _), (reader, reader_port)] = [any_port; 2].map(bind);
    ping(&owner, any_port).await;
    let mut buffer = Buffer::new(4096).unwrap();
    buffer.write_at(100, b"offered");
    let region = owner
        .send_with_region(&[], reader_port, buffer)
        .await
        .unwrap();

    let Event::Datagram(offer) = reader.recv_event(&mut []).await.unwrap() else {
        panic!("a notification came in place of the offer");
    };
    let transfer = Transfer {
        direction: Direction::Read,
        cookie: offer.cookie.unwrap(),
        offset: 100,
        buffer: Buffer::new(7).unwrap(),
    };
    let id = reader
        .send_with_transfer(&[], offer.from, transfer)
        .await
        .unwrap();
    let Event::Completion(completion) = reader.recv_event(&mut []).await.unwrap() else {
        panic!("something came in place of the completion");
    };
    let mut fetched = [0; 7];
    completion.buffer.read_at(0, &mut fetched);
    assert_eq!(
        (completion.id, completion.result, &fetched),
        (id, Ok(()), b"offered")
    );
    region.release().unwrap();
}
