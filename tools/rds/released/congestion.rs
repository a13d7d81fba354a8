// SPDX-License-Identifier: GPL-2.0

//! Congestion: a client that is told of a full port outruns a slow server.
//!
//!     congestion 4000 192.0.2.2
//!     congestion 4000 192.0.2.1 192.0.2.2

mod endpoint;

use endpoint::{Endpoint, Outcome};
use nix::poll::{poll, PollFd, PollFlags};
use rds::{Event, RdsSocket};
use std::{io::ErrorKind, os::fd::AsFd, process::ExitCode, thread, time::Duration};

const DATAGRAMS: u32 = 100;
const PATIENCE_MS: u16 = 10_000;
const BUFFER_BYTES: usize = 16 * 1024;

/// Counts datagrams, and answers an empty one with the count.
fn serve(socket: &RdsSocket) -> Outcome {
    // Beyond this the port is congested. Nothing is dropped.
    socket.set_recv_buffer_size(BUFFER_BYTES)?;
    let mut count = 0u32;
    loop {
        let (length, client) = socket.recv_from(&mut [0; 1024])?;
        if length > 0 {
            count += 1;
            thread::sleep(Duration::from_millis(10));
        } else {
            socket.send_to(&count.to_be_bytes(), client)?;
            count = 0;
        }
    }
}

fn send_when_possible(socket: &RdsSocket, payload: &[u8]) -> Outcome {
    loop {
        socket.set_nonblocking(true)?;
        let result = socket.send(payload);
        socket.set_nonblocking(false)?;
        match result {
            // An event loop would send to other ports meanwhile.
            Err(error) if rds::is_congestion(&error) => match socket.recv_event(&mut [])? {
                Event::Uncongested(_) => println!("congestion cleared"),
                other => return Err(format!("{other:?} came in place of the update").into()),
            },
            // `POLLOUT` tells of our send buffer, not of the peer's port.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let mut space = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
                if poll(&mut space, PATIENCE_MS)? == 0 {
                    return Err("the peer acknowledges nothing".into());
                }
            }
            result => return Ok(result.map(drop)?),
        }
    }
}

fn flood(socket: &RdsSocket) -> Outcome {
    socket.set_send_buffer_size(BUFFER_BYTES)?;
    socket.set_congestion_monitor(true)?;
    for _ in 0..DATAGRAMS {
        send_when_possible(socket, &[0; 1024])?;
    }
    send_when_possible(socket, &[])?;
    let mut count = [0; 4];
    socket.recv(&mut count)?;
    println!(
        "the server got {} of {DATAGRAMS}",
        u32::from_be_bytes(count)
    );
    Ok(())
}

fn main() -> ExitCode {
    endpoint::run(|endpoint| match endpoint {
        Endpoint::Server(socket) => serve(&socket),
        Endpoint::Client(socket) => flood(&socket),
    })
}
