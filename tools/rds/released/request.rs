// SPDX-License-Identifier: GPL-2.0

//! Requests and replies: the server squares numbers.
//!
//!     request 4000 192.0.2.2
//!     request 4000 192.0.2.1 192.0.2.2

mod endpoint;

use endpoint::{Endpoint, Outcome};
use rds::RdsSocket;
use std::{ops::RangeInclusive, process::ExitCode};

const NUMBERS: RangeInclusive<u32> = 1..=5;

fn serve(socket: &RdsSocket) -> Outcome {
    let mut request = [0; 8];
    loop {
        let (length, client) = socket.recv_from(&mut request)?;
        if let Ok(number) = request[..length].try_into().map(u32::from_be_bytes) {
            socket.send_to(&number.wrapping_mul(number).to_be_bytes(), client)?;
        }
    }
}

fn ask(socket: &RdsSocket) -> Outcome {
    for number in NUMBERS {
        socket.send(&number.to_be_bytes())?;
    }
    // Datagrams arrive once and in order, so a reply needs no tag.
    for number in NUMBERS {
        let mut reply = [0; 4];
        socket.recv(&mut reply)?;
        println!("{number} squared is {}", u32::from_be_bytes(reply));
    }
    Ok(())
}

fn main() -> ExitCode {
    endpoint::run(|endpoint| match endpoint {
        Endpoint::Server(socket) => serve(&socket),
        Endpoint::Client(socket) => ask(&socket),
    })
}
