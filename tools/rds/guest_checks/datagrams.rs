// SPDX-License-Identifier: GPL-2.0

//! Batches, zero-copy sends and the choice of transport, against a peer that echoes.

use crate::{asynchronous, transfers::completion};
use rds::{Buffer, Event, RdsSocket, Transport};
use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    thread,
    time::Duration,
};

/// It is more than the 8 cookies that one receive can bring.
const COUNT: u8 = 20;
const SIZE: usize = 8192;

/// What differs between the modules.
pub struct Module {
    /// The most of ours that one `sendmmsg` takes.
    pub batch: usize,
    pub has_zero_copy: bool,
}

pub fn check(any_port: SocketAddr, echo: SocketAddr, transport: Transport, is_c: bool) {
    let module = Module {
        batch: if is_c { 1 } else { COUNT.into() },
        has_zero_copy: !is_c || transport == Transport::Tcp,
    };
    let socket = RdsSocket::bind_with(any_port, transport).unwrap();
    assert_eq!(socket.transport().unwrap(), transport);
    batches(&socket, echo, &module).unwrap();
    zero_copy(&socket, echo, &module).unwrap();
    asynchronous::run(async {
        let socket = rds::tokio::RdsSocket::bind_with(any_port.to_string(), transport);
        let socket = socket.await.unwrap();
        assert_eq!(socket.transport().unwrap(), transport);
        in_tokio(socket, echo, &module).await.unwrap();
    });
    let connections = rds::info::connections().unwrap();
    let mut to_peer = connections.iter().filter(|each| each.peer == echo.ip());
    assert!(to_peer.any(|each| each.is_tcp() == (transport == Transport::Tcp)));
}

/// For a node that lacks this transport.
pub fn check_refusal(any_port: SocketAddr, transport: Transport) {
    let expect = |error: io::Error| assert_eq!(error.raw_os_error(), Some(libc::ENOPROTOOPT));
    expect(RdsSocket::bind_with(any_port, transport).unwrap_err());
    asynchronous::run(async {
        let socket = rds::tokio::RdsSocket::bind_with(any_port, transport);
        expect(socket.await.unwrap_err());
    });
}

fn numbered(to: SocketAddr) -> Vec<(Vec<u8>, SocketAddr)> {
    let datagram = |number: u8| (vec![number; number.into()], to);
    (0..COUNT).map(datagram).collect()
}

fn datagrams_of(batch: Vec<(Event, &[u8])>) -> Vec<(Vec<u8>, SocketAddr)> {
    let datagram = |(event, payload): (_, &[u8])| match event {
        Event::Datagram(datagram) => (payload.to_vec(), datagram.from),
        other => panic!("{other:?} came in place of a datagram"),
    };
    batch.into_iter().map(datagram).collect()
}

fn filled(number: u8) -> Buffer {
    let mut buffer = Buffer::new(SIZE).unwrap();
    buffer.fill(number);
    buffer
}

fn wait_until_unread(own: SocketAddr, count: u8) -> io::Result<()> {
    loop {
        let unread = rds::info::messages(rds::info::Queue::Unread)?;
        if unread.iter().filter(|each| each.local == own).count() == count.into() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn batches(socket: &RdsSocket, echo: SocketAddr, module: &Module) -> io::Result<()> {
    let all = numbered(echo);
    for start in (0..all.len()).step_by(module.batch) {
        assert_eq!(socket.send_batch(&all[start..])?, module.batch);
    }
    wait_until_unread(socket.local_addr()?, COUNT)?;
    let mut buffers = [[0; COUNT as usize]; 16];
    assert_eq!(datagrams_of(socket.recv_batch(&mut buffers)?), all[..16]);
    assert_eq!(datagrams_of(socket.recv_batch(&mut buffers)?), all[16..]);

    let stops = [(vec![7], echo), (vec![0; 2 << 20], echo), (vec![8], echo)];
    assert_eq!(socket.send_batch(&stops)?, 1);
    let error = socket.send_batch(&stops[1..]).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EMSGSIZE));
    assert_eq!(datagrams_of(socket.recv_batch(&mut buffers)?), stops[..1]);
    assert_eq!(socket.send_batch(&stops[..0])?, 0);
    let error = socket.recv_batch(&mut buffers[..0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    Ok(())
}

fn zero_copy(socket: &RdsSocket, echo: SocketAddr, module: &Module) -> io::Result<()> {
    let refused = socket.send_zero_copy(filled(1), echo).unwrap_err();
    assert!(refused.to_string().contains("enable_zero_copy"));
    socket.enable_zero_copy()?;
    if !module.has_zero_copy {
        let refused = socket.send_zero_copy(refused.buffer, echo).unwrap_err();
        assert_eq!(refused.error.raw_os_error(), Some(libc::EOPNOTSUPP));
        assert_eq!(*refused.buffer, [1; SIZE]);
        return Ok(());
    }

    // No one has this port, so only the completion can end the receive.
    let (address, unbound) = (refused.buffer.as_ptr(), SocketAddr::new(echo.ip(), 9));
    let clone = socket.try_clone()?;
    let receiver = thread::spawn(move || completion(clone.recv_event(&mut [])));
    let id = socket.send_zero_copy(refused.buffer, unbound)?;
    let sent = receiver.join().unwrap();
    assert_eq!(
        (sent.id, sent.result, sent.buffer.as_ptr()),
        (id, Ok(()), address)
    );

    let send = |number| socket.send_zero_copy(filled(number), echo).unwrap();
    let mut ids = Vec::from_iter((0..COUNT).map(send));
    let (mut echoes, mut payload) = (0, [0; SIZE]);
    while echoes < COUNT || !ids.is_empty() {
        match socket.recv_event(&mut payload)? {
            Event::Completion(mut sent) => {
                ids.remove(ids.iter().position(|id| *id == sent.id).unwrap());
                // If the buffer came back too soon, the peer would echo this.
                sent.buffer.fill(0xff);
            }
            Event::Datagram(datagram) => {
                assert_eq!(payload[..datagram.length], [echoes; SIZE]);
                echoes += 1;
            }
            other => panic!("{other:?}"),
        }
    }
    socket.set_read_timeout(Some(Duration::from_millis(1)))?;
    assert_eq!(
        socket.recv(&mut []).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    socket.set_nonblocking(true)?;
    assert_eq!(
        socket.recv(&mut []).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    Ok(())
}

async fn in_tokio(
    socket: rds::tokio::RdsSocket,
    echo: SocketAddr,
    module: &Module,
) -> io::Result<()> {
    let all = numbered(echo);
    let send = async {
        for start in (0..all.len()).step_by(module.batch) {
            assert_eq!(socket.send_batch(&all[start..]).await?, module.batch);
        }
        Ok(())
    };
    let receive = async {
        let (mut echoes, mut buffers) = (Vec::new(), vec![vec![0; COUNT.into()]; 16]);
        while echoes.len() < all.len() {
            echoes.extend(datagrams_of(socket.recv_batch(&mut buffers).await?));
        }
        io::Result::Ok(echoes)
    };
    assert_eq!(tokio::try_join!(biased; receive, send)?.0, all);
    if !module.has_zero_copy {
        return Ok(());
    }

    // No task receives meanwhile, so the later completions lie behind unread echoes.
    let mut parts = vec![filled(0).slice(1..5000), filled(0).into()];
    let address = parts[1].buffer.as_ptr();
    for number in 0..3 {
        parts[0].buffer.fill(number);
        parts[1].buffer.fill(!number);
        parts = socket.send_zero_copy(parts, echo).await?;
    }
    assert_eq!(parts[1].buffer.as_ptr(), address);
    for number in 0..3u8 {
        let mut payload = Vec::with_capacity(2 * SIZE);
        socket.recv_buf(&mut payload).await?;
        assert_eq!(payload, [&[number; 4999][..], &[!number; SIZE]].concat());
    }
    Ok(())
}
