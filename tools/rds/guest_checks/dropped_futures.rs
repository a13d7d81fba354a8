// SPDX-License-Identifier: GPL-2.0

//! Requests that are given up, beside others that go on. A lost wake-up shows as a hang.

use crate::{
    asynchronous,
    lending::cookie_of,
    like_tokio::is_pending,
    transfers::{holding, read, write},
};
use rds::{tokio::RdsSocket, Buffer, Region, TransferError};
use std::{
    collections::HashMap,
    fs::File,
    io::{self, ErrorKind},
    net::SocketAddr,
    os::unix::fs::FileExt,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{runtime, task::JoinSet, time::timeout};

const MARK: &[u8; 16] = b"not yet unmapped";
const SOON: Duration = Duration::from_millis(1);

/// No host has the address `absent`.
pub fn check(any_port: SocketAddr, absent: SocketAddr) {
    asynchronous::run(async {
        memory_is_held_until_the_end(any_port, absent)
            .await
            .unwrap();
        a_dropped_transfer_goes_on(any_port).await.unwrap();
        a_late_answer_harms_no_other_request(any_port)
            .await
            .unwrap();
    });
    let mut threads = runtime::Builder::new_multi_thread();
    let threads = threads.worker_threads(2).enable_all().build().unwrap();
    threads
        .block_on(many_tasks_share_a_socket(any_port))
        .unwrap();
}

/// A buffer, and a way to learn whether it is still mapped once it has been given away.
fn marked() -> (Buffer, impl Fn() -> bool) {
    let buffer = holding(MARK);
    let address = buffer.as_ptr().addr() as u64;
    (buffer, move || {
        let (memory, mut found) = (File::open("/proc/self/mem").unwrap(), [0; MARK.len()]);
        memory.read_exact_at(&mut found, address).is_ok() && &found == MARK
    })
}

async fn memory_is_held_until_the_end(any_port: SocketAddr, absent: SocketAddr) -> io::Result<()> {
    let [(owner, to), (socket, _)] = [any_port; 2].map(asynchronous::bind);
    let region = owner.register(holding(b"live")).await?;
    let (cookie, mut are_mapped) = (region.cookie(), Vec::new());
    for _ in 0..4 {
        let [(first, a), (second, b)] = [(); 2].map(|()| marked());
        are_mapped.extend([a, b]);
        let transfer = socket.transfer(&[], absent, read(cookie, 0, first));
        timeout(SOON, transfer).await.unwrap_err();
        timeout(SOON, socket.send_zero_copy(second, absent))
            .await
            .unwrap_err();
        let other = socket.transfer(&[], to, read(cookie, 0, Buffer::new(4)?));
        assert_eq!(&other.await?[..], b"live");
    }
    assert!(are_mapped.iter().all(|is_mapped| is_mapped()));

    let mut awaited = pin!(socket.transfer(&[], absent, read(cookie, 0, Buffer::new(4)?)));
    assert!(is_pending(awaited.as_mut()).await);
    socket.cancel_sent_to(absent).await?;
    assert!(!are_mapped.iter().any(|is_mapped| is_mapped()));
    let error = awaited.await.unwrap_err().error;
    assert_eq!(error.downcast().ok(), Some(TransferError::Cancelled));
    assert_eq!(
        socket.try_recv_event(&mut []).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    Ok(())
}

async fn a_dropped_transfer_goes_on(any_port: SocketAddr) -> io::Result<()> {
    let [(owner, to), (socket, own)] = [any_port; 2].map(asynchronous::bind);
    let region = owner
        .send_with_region(b"unread", own, Buffer::new(MARK.len())?)
        .await?;
    socket.peek_sender().await?;
    // This uses up the wake-ups so far. So one poll cannot end the write, however quick that is.
    let first = read(region.cookie(), 0, Buffer::new(1)?);
    socket.transfer(&[], to, first).await?;
    let ((buffer, is_mapped), room) = (marked(), Buffer::new(MARK.len())?);
    let dropped = socket.transfer(&[], to, write(region.cookie(), 0, buffer));
    assert!(is_pending(pin!(dropped)).await);
    assert!(is_mapped());

    let next = socket
        .transfer(&[], to, read(region.cookie(), 0, room))
        .await?;
    assert_eq!(&next[..], MARK);
    assert!(!is_mapped());
    assert_eq!(cookie_of(socket.try_recv_event(&mut [])), region.cookie());
    Ok(())
}

/// A client that keeps the region of each request in a table.
struct Client {
    socket: Arc<RdsSocket>,
    regions: Mutex<HashMap<u8, Region<'static>>>,
}

async fn a_late_answer_harms_no_other_request(any_port: SocketAddr) -> io::Result<()> {
    const LATE: u8 = 2;
    let [(socket, client_port), (server, to)] = [any_port; 2].map(asynchronous::bind);
    let regions = Mutex::default();
    let client = Arc::new(Client { socket, regions });
    let mut answers = JoinSet::new();
    for number in 0..5 {
        let asker = client.clone();
        let ask = tokio::spawn(async move {
            let (payload, buffer) = ([number], Buffer::new(1).unwrap());
            let region = asker.socket.send_with_region(&payload, to, buffer).await;
            asker
                .regions
                .lock()
                .unwrap()
                .insert(number, region.unwrap());
        });
        ask.await?;
    }
    let take = |number| client.regions.lock().unwrap().remove(&number).unwrap();
    let given_up = take(LATE);
    let request = async {
        let _region = given_up;
        client.socket.recv(&mut []).await
    };
    timeout(SOON, request).await.unwrap_err();

    for number in 0..5 {
        let (cookie, server) = (cookie_of(server.recv_event(&mut []).await), server.clone());
        answers.spawn(async move {
            let (payload, answer) = ([number], write(cookie, 0, holding(&[!number])));
            let written = server.transfer(&payload, client_port, answer).await;
            let error = written.err().map(|failed| failed.error.downcast().unwrap());
            assert_eq!(
                error,
                (number == LATE).then_some(TransferError::RemoteAccess)
            );
        });
    }
    answers.join_all().await;
    for _ in 0..4 {
        let mut number = [0];
        client.socket.recv(&mut number).await?;
        assert_eq!(*take(number[0]).release()?, [!number[0]]);
    }
    Ok(())
}

/// Every other transfer is dropped, while a receive competes for the statuses.
async fn many_tasks_share_a_socket(any_port: SocketAddr) -> io::Result<()> {
    const TASKS: u8 = 8;
    const ROUNDS: u8 = 10;
    let (socket, own) = asynchronous::bind(any_port);
    let region = socket.register(Buffer::new(TASKS.into())?).await?;
    let (cookie, mut tasks) = (region.cookie(), JoinSet::new());
    for offset in 0..TASKS.into() {
        let socket = socket.clone();
        tasks.spawn(async move {
            for round in 1..=ROUNDS {
                let dropped = socket.transfer(&[], own, write(cookie, offset, holding(&[round])));
                // Tokio's budget could otherwise end the poll before the send.
                is_pending(pin!(tokio::task::unconstrained(dropped))).await;
                let next = socket.transfer(&[], own, read(cookie, offset, holding(&[0])));
                assert_eq!(*next.await.unwrap(), [round]);
            }
        });
    }
    for _ in 0..2 * TASKS * ROUNDS {
        let event = socket.recv_event(&mut []).await?;
        assert!(matches!(event, rds::Event::Datagram(_)), "{event:?}");
    }
    tasks.join_all().await;
    Ok(())
}
