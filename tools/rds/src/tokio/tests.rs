// SPDX-License-Identifier: GPL-2.0

//! UDP and TCP stand in: a pending error has the same effect on `epoll`, and a linger on `close`.

use super::RdsSocket;
use std::{
    io,
    net::{TcpListener, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    time::{Duration, Instant},
};
use tokio::{io::Interest, time::timeout};

const HANG: Duration = Duration::from_secs(30);

/// The second socket hears only from itself, so what the first sends to it is refused.
fn pair() -> (RdsSocket, UdpSocket) {
    let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    for socket in [&near, &far] {
        socket.connect(far.local_addr().unwrap()).unwrap();
    }
    let near = RdsSocket::watch(OwnedFd::from(near).into());
    (near.unwrap(), far)
}

async fn provoke_error(socket: &RdsSocket) {
    socket.get_ref().send(&[]).unwrap();
    let seen = timeout(HANG, socket.ready(Interest::ERROR)).await;
    assert!(seen.unwrap().unwrap().is_error());
}

/// Whether a sender that has just met congestion would try again, with no more news.
async fn is_woken(socket: &RdsSocket) -> bool {
    let mut congestion = Some(io::Error::from_raw_os_error(libc::ENOBUFS));
    let send = socket.async_io(Interest::WRITABLE, || congestion.take().map_or(Ok(()), Err));
    let woken = timeout(Duration::from_millis(20), send).await;
    woken.map(Result::unwrap).is_ok()
}

#[tokio::test]
async fn an_error_ends_a_receive_that_waits() {
    let (socket, _far) = pair();
    let receive = async { socket.recv_from(&mut []).await.unwrap_err() };
    let receive_event = async { socket.recv_event(&mut []).await.unwrap_err() };
    let send = || async { socket.get_ref().send(&[]).unwrap() };
    let errors = timeout(HANG, async {
        let (first, _) = tokio::join!(biased; receive, send());
        let (second, _) = tokio::join!(biased; receive_event, send());
        [first.kind(), second.kind()]
    });
    assert_eq!(errors.await.unwrap(), [io::ErrorKind::ConnectionRefused; 2]);
    assert!(socket.take_error().unwrap().is_none());
}

#[tokio::test]
async fn other_tasks_run_while_close_waits() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let socket = RdsSocket::watch(OwnedFd::from(stream).into()).unwrap();
    socket.get_ref().set_linger(Some(HANG)).unwrap();
    while socket.get_ref().send(&[0; 65536]).is_ok() {}
    // The linger ends once this has read everything.
    let read = async { io::copy(&mut listener.accept().unwrap().0, &mut io::sink()) };
    let start = Instant::now();
    let (closed, read) = tokio::join!(biased; socket.close(), read);
    assert!(closed.is_ok() && read.is_ok() && start.elapsed() < HANG);
}

#[tokio::test]
async fn an_error_ends_one_send() {
    let (socket, far) = pair();
    provoke_error(&socket).await;
    let to = far.local_addr().unwrap();
    let error = socket.send_to(&[], to).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    socket.send_to(&[], to).await.unwrap();
}

#[tokio::test]
async fn after_an_error_a_sender_still_sleeps_and_still_wakes() {
    let (socket, _far) = pair();
    provoke_error(&socket).await;
    assert!(socket.take_error().unwrap().is_some());
    assert!(!is_woken(&socket).await);
    socket.get_ref().send(&[]).unwrap();
    assert!(is_woken(&socket).await);
}
