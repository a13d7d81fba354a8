// SPDX-License-Identifier: GPL-2.0

//! One program, compiled and run with `std::net::UdpSocket` and with `RdsSocket`.

use std::{
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd},
    thread,
    time::Duration,
};

macro_rules! program {
    ($name:ident, $socket:ty) => {
        fn $name(any_port: SocketAddr) -> io::Result<()> {
            let near = <$socket>::bind(any_port.to_string())?;
            let far = <$socket>::bind::<(&str, u16)>((&any_port.ip().to_string(), 0))?;
            let (from, to): (SocketAddr, SocketAddr) = (near.local_addr()?, far.local_addr()?);
            assert!(format!("{near:?}").contains(&from.to_string()));

            let mut bytes = [0; 8];
            assert_eq!(near.send_to(b"first", to.to_string())?, 5usize);
            assert_eq!(far.peek_from(&mut bytes[..2])?, (2usize, from));
            assert_eq!(far.peek(&mut bytes)?, 5usize);
            assert_eq!(far.recv_from(&mut bytes)?, (5usize, from));
            assert_eq!(&bytes[..5], b"first");

            assert_eq!(
                near.peer_addr().unwrap_err().kind(),
                ErrorKind::NotConnected
            );
            near.connect(to.to_string().as_str())?;
            assert_eq!(near.peer_addr()?, to);
            let clone: $socket = far.try_clone()?;
            assert_ne!(clone.as_raw_fd(), far.as_fd().as_raw_fd());
            let reader = thread::spawn(move || clone.recv(&mut [0; 8]));
            assert_eq!(near.send(b"second")?, 6usize);
            assert_eq!(reader.join().unwrap()?, 6usize);

            let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
            assert_eq!((far.read_timeout()?, far.write_timeout()?), (None, None));
            far.set_read_timeout(Some(minute))?;
            far.set_write_timeout(Some(second))?;
            assert_eq!(far.read_timeout()?, Some(minute));
            assert_eq!(far.write_timeout()?, Some(second));
            assert!(far.take_error()?.is_none());

            let fd = far.as_raw_fd();
            // SAFETY: The socket has given the descriptor up.
            let far = unsafe { <$socket>::from_raw_fd(far.into_raw_fd()) };
            let far = <$socket>::from(OwnedFd::from(far));
            assert_eq!(far.as_raw_fd(), fd);
            near.send(b"third")?;
            assert_eq!(far.recv(&mut bytes)?, 5);
            far.set_nonblocking(true)?;
            assert_eq!(far.recv(&mut []).unwrap_err().kind(), ErrorKind::WouldBlock);
            assert_eq!(far.peek(&mut []).unwrap_err().kind(), ErrorKind::WouldBlock);
            Ok(())
        }
    };
}

program!(with_udp, UdpSocket);
program!(with_rds, rds::RdsSocket);

pub fn check(any_port: SocketAddr) {
    with_udp(any_port).unwrap();
    with_rds(any_port).unwrap();
    like_socket2(any_port).unwrap();
}

fn like_socket2(any_port: SocketAddr) -> io::Result<()> {
    let socket = rds::RdsSocket::bind(any_port)?;
    let own = socket.local_addr()?;
    socket.set_send_buffer_size(30_000)?;
    socket.set_recv_buffer_size(40_000)?;
    socket.set_linger(Some(Duration::from_secs(2)))?;
    assert_eq!(socket.send_buffer_size()?, 30_000);
    assert_eq!(socket.recv_buffer_size()?, 40_000);
    assert_eq!(socket.linger()?, Some(Duration::from_secs(2)));
    socket.set_linger(None)?;

    let parts = [IoSlice::new(b"ab"), IoSlice::new(b"cde")];
    socket.connect(own)?;
    assert_eq!(socket.send_to_vectored(&parts, own.to_string())?, 5);
    assert_eq!(socket.send_vectored(&parts)?, 5);
    assert_eq!(socket.peek_sender()?, own);
    let (mut head, mut tail) = ([0; 3], [0; 3]);
    let mut parts = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
    assert_eq!(socket.recv_from_vectored(&mut parts)?, (5, own));
    assert_eq!(socket.recv_vectored(&mut parts)?, 5);
    assert_eq!((&head, &tail), (b"abc", b"de\0"));

    let too_long = || -> io::Result<_> {
        Ok(socket.send_with_region(&[0; 30_001], own, rds::Buffer::new(1)?)?)
    };
    assert_eq!(too_long().unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
    Ok(())
}
