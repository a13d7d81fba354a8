// SPDX-License-Identifier: GPL-2.0

//! Congests a port, drains it, and waits to be told. Takes two local addresses of RDMA devices.

use rds::{Event, RdsSocket};
use std::{env, error::Error, io::ErrorKind, net::SocketAddr, thread, time::Duration};

fn bind(host: Option<String>) -> Result<RdsSocket, Box<dyn Error>> {
    let host = host.ok_or("usage: congestion SENDER_ADDRESS RECEIVER_ADDRESS")?;
    let socket = RdsSocket::bind(SocketAddr::new(host.parse()?, 0))?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    Ok(socket)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut hosts = env::args().skip(1);
    let (sender, receiver) = (bind(hosts.next())?, bind(hosts.next())?);
    let destination = receiver.local_addr()?;
    let mut payload = [0; 1024];

    sender.set_congestion_monitor(true)?;
    sender.set_nonblocking(true)?;
    let mut sent = 0;
    loop {
        match sender.send_to(&payload, destination) {
            Ok(_) => sent += 1,
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => break,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(1));
            }
            Err(error) => return Err(error.into()),
        }
    }
    println!("congested after {sent} datagrams");

    for _ in 0..sent {
        receiver.recv_from(&mut payload)?;
    }
    sender.set_nonblocking(false)?;
    match sender.recv_event(&mut [])? {
        Event::Uncongested(ports) if ports.contains(destination.port()) => println!("cleared"),
        other => return Err(format!("unexpected {other:?}").into()),
    }
    Ok(())
}
