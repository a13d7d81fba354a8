// SPDX-License-Identifier: GPL-2.0

//! RDMA: the client offers a page, and the server writes into it.
//!
//!     rdma 4000 192.0.2.2
//!     rdma 4000 192.0.2.1 192.0.2.2

mod endpoint;

use endpoint::{Endpoint, Outcome};
use rds::{Buffer, Completion, Datagram, Direction, Event, RdsSocket, Transfer};
use std::{ffi::CStr, process::ExitCode};

const GREETING: &[u8] = b"written by RDMA\0";
const PAGE: usize = 4096;

fn serve(socket: &RdsSocket) -> Outcome {
    loop {
        match socket.recv_event(&mut [])? {
            Event::Datagram(Datagram {
                from,
                cookie: Some(cookie),
                ..
            }) => {
                let mut buffer = Buffer::new(GREETING.len())?;
                buffer.write_at(0, GREETING);
                // The socket keeps the buffer for as long as the device needs it.
                let transfer = Transfer {
                    direction: Direction::Write,
                    cookie,
                    offset: 0,
                    buffer,
                };
                // The datagram arrives after the data, and so announces it.
                socket.send_with_transfer(&[], from, transfer)?;
            }
            Event::Completion(Completion { result, .. }) => match result {
                Ok(()) => println!("the write succeeded"),
                Err(error) => println!("{error}"),
            },
            _ => {}
        }
    }
}

fn offer(socket: &RdsSocket) -> Outcome {
    let server = socket.peer_addr()?;
    // The C module registers memory only once it is connected, which a ping sees to.
    socket.send_to(&[], (server.ip(), 0))?;
    socket.recv(&mut [])?;

    let region = socket.send_with_region(&[], server, Buffer::new(PAGE)?)?;
    socket.recv(&mut [])?;
    // The only way to the bytes is to shut the peer out first.
    let mut page = [0; PAGE];
    region.invalidate()?.read_at(0, &mut page);
    println!(
        "the page holds: {}",
        CStr::from_bytes_until_nul(&page)?.to_str()?
    );
    Ok(())
}

fn main() -> ExitCode {
    endpoint::run(|endpoint| match endpoint {
        Endpoint::Server(socket) => serve(&socket),
        Endpoint::Client(socket) => offer(&socket),
    })
}
