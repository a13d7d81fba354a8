// SPDX-License-Identifier: GPL-2.0

//! A program that follows the manual of release 0.1.0. The other files here are that release's
//! samples. None may be changed to make it build.
//!
//! It takes the address of an RDMA device.

use rds::{
    Buffer, Completion, Cookie, Datagram, Direction, Event, RdsSocket, Refused, Region, Transfer,
    TransferError,
};
use std::{env, error::Error, net::SocketAddr, sync::Arc, time::Duration};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// The manual says that a region borrows its socket.
struct Request<'socket> {
    region: Region<'socket>,
}

fn ask(socket: &RdsSocket, peer: SocketAddr) -> Outcome<Request<'_>> {
    match socket.send_with_region(b"fill this", peer, Buffer::new(4096)?) {
        Ok(region) => Ok(Request { region }),
        Err(Refused { error, buffer }) => Err(format!("{}: {error}", buffer.size()).into()),
    }
}

/// The patterns name every variant and every field.
fn cookie_of(event: Event) -> Outcome<Option<Cookie>> {
    match event {
        Event::Datagram(Datagram {
            length: _,
            truncated: _,
            from: _,
            cookie,
        }) => Ok(cookie),
        Event::Completion(Completion {
            id: _,
            result,
            buffer: _,
        }) => match result {
            Ok(()) => Ok(None),
            Err(error @ (TransferError::RemoteAccess | TransferError::Cancelled)) => {
                Err(error.into())
            }
            Err(error @ (TransferError::Dropped | TransferError::Other)) => Err(error.into()),
        },
        Event::Uncongested(ports) => Err(format!("{}", ports.contains(4000)).into()),
    }
}

fn answer(event: Event) -> Outcome<Transfer> {
    let (cookie, mut buffer) = (cookie_of(event)?.ok_or("no cookie")?, Buffer::new(4)?);
    buffer.write_at(0, b"data");
    Ok(Transfer {
        direction: Direction::Write,
        cookie,
        offset: 0,
        buffer,
    })
}

fn blocking(any_port: SocketAddr) -> Outcome {
    let (mut reply, mut page) = ([0; 8], [0; 4]);
    let socket = rds::RdsSocket::bind(any_port.to_string())?;
    let other = rds::RdsSocket::bind(any_port)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    socket.set_congestion_monitor(true)?;
    other.send_to(b"hello", socket.local_addr()?.to_string())?;
    let (length, peer) = socket.recv_from(&mut reply)?;
    assert_eq!(&reply[..length], b"hello");

    let Request { region } = ask(&socket, peer)?;
    let transfer = answer(other.recv_event(&mut [])?)?;
    other.send_with_transfer(b"done", socket.local_addr()?, transfer)?;
    socket.recv_from(&mut reply)?;
    region.invalidate()?.read_at(0, &mut page);
    assert_eq!(
        (&page, cookie_of(other.recv_event(&mut [])?)?),
        (b"data", None)
    );

    assert!(!rds::info::connections()?.is_empty() && !rds::info::sockets()?.is_empty());
    let error = rds::reset_connection(any_port.ip(), "::1".parse()?, 0).unwrap_err();
    assert!(!rds::is_congestion(&error));
    Ok(())
}

async fn asynchronous(any_port: SocketAddr) -> Outcome {
    let socket = Arc::new(rds::tokio::RdsSocket::bind(any_port)?);
    let other = rds::tokio::RdsSocket::new(RdsSocket::bind(any_port)?)?;
    let (owner, peer) = (
        socket.get_ref().local_addr()?,
        other.get_ref().local_addr()?,
    );
    let shared = socket.clone();
    tokio::spawn(async move { shared.send_to(b"hello", peer).await }).await??;
    assert_eq!(other.recv_from(&mut [0; 8]).await?, (5, owner));

    let region: Region<'_> = socket.send_with_region(b"", peer, Buffer::new(4)?).await?;
    let transfer = answer(other.recv_event(&mut []).await?)?;
    other.send_with_transfer(b"done", owner, transfer).await?;
    socket.recv_from(&mut []).await?;
    let mut page = [0; 4];
    region.release()?.read_at(0, &mut page);
    assert_eq!(&page, b"data");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let any_port = SocketAddr::new(env::args().nth(1).ok_or("no address")?.parse()?, 0);
    blocking(any_port)?;
    asynchronous(any_port).await?;
    println!("all checks passed");
    Ok(())
}
