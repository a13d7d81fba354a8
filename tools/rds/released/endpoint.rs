// SPDX-License-Identifier: GPL-2.0

//! The command line of the Rust samples:
//!
//!     PROGRAM PORT LOCAL_ADDRESS                   the server
//!     PROGRAM PORT LOCAL_ADDRESS SERVER_ADDRESS    the client

use rds::RdsSocket;
use std::{env, error::Error, process::ExitCode, time::Duration};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub enum Endpoint {
    Server(RdsSocket),
    /// Its default destination is the server.
    Client(RdsSocket),
}

pub fn run(program: impl FnOnce(Endpoint) -> Outcome) -> ExitCode {
    match open().and_then(program) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn open() -> Outcome<Endpoint> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (port, local, server) = match &arguments[..] {
        [port, local] => (port, local, None),
        [port, local, server] => (port, local, Some(server)),
        _ => return Err("arguments: PORT LOCAL_ADDRESS [SERVER_ADDRESS]".into()),
    };
    let port: u16 = port.parse().map_err(|_| format!("{port} is not a port"))?;
    let bind = |port| {
        RdsSocket::bind((local.as_str(), port)).map_err(|error| format!("bind to {local}: {error}"))
    };
    let Some(server) = server else {
        let socket = bind(port)?;
        println!("listening on {}", socket.local_addr()?);
        return Ok(Endpoint::Server(socket));
    };
    let socket = bind(0)?;
    socket.connect((server.as_str(), port))?;
    // A datagram for a port that nobody has bound is dropped silently.
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    Ok(Endpoint::Client(socket))
}
