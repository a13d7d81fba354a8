// SPDX-License-Identifier: GPL-2.0

//! A block store in Tokio: requests go in datagrams, and blocks of 64 KiB by RDMA.
//!
//!     truncate -s 1G disk; block_store serve 192.0.2.2:4000 disk
//!     block_store write 192.0.2.1 192.0.2.2:4000 7 <data
//!     block_store read 192.0.2.1 192.0.2.2:4000 7 >data

mod client;
mod protocol;
mod server;
mod verify;

use client::Client;
use protocol::{Operation, BLOCK_SIZE};
use rds::{tokio::RdsSocket, Buffer};
use std::{
    env,
    error::Error,
    fs::File,
    io::{self, Read, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const USAGE: &str = "\
usage: block_store [--timeout MILLISECONDS] COMMAND
  serve ADDRESS:PORT FILE                       serve the blocks of a file
  read LOCAL_ADDRESS SERVER:PORT BLOCK          print a block
  write LOCAL_ADDRESS SERVER:PORT BLOCK         store the input, padded with zeros
  verify LOCAL_ADDRESS SERVER:PORT BLOCK COUNT  overwrite and check blocks until the input ends";
const TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match run(&Vec::from_iter(arguments.iter().map(String::as_str))).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn number(text: &str) -> Outcome<u64> {
    Ok(text
        .parse()
        .map_err(|_| format!("{text} is not a number"))?)
}

async fn run(arguments: &[&str]) -> Outcome {
    let (timeout, command) = match arguments {
        ["--timeout", time, rest @ ..] => (Duration::from_millis(number(time)?), rest),
        _ => (TIMEOUT, arguments),
    };
    let (name, local, server, first, count) = match *command {
        ["serve", address, path] => return serve(address, path, timeout).await,
        [name @ ("read" | "write"), local, server, block] => (name, local, server, block, "1"),
        [name @ "verify", local, server, first, count] => (name, local, server, first, count),
        _ => return Err(USAGE.into()),
    };
    let (first, count) = (number(first)?, number(count)?);
    let end = first.checked_add(count).filter(|_| count > 0);
    let blocks = first..end.ok_or("that is no range of blocks")?;
    let client = Client::connect(local, server, timeout).await;
    let client = Arc::new(client.map_err(|error| format!("from {local} to {server}: {error}"))?);
    let work = async {
        match name {
            "read" => read(&client, first).await,
            "write" => write(&client, first).await,
            _ => verify::run(client.clone(), blocks).await,
        }
    };
    tokio::select! {
        done = work => Ok(done?),
        Err(error) = client.receive_replies() => Err(error.into()),
    }
}

async fn serve(address: &str, path: &str, timeout: Duration) -> Outcome {
    let file = File::options().read(true).write(true).open(path);
    let file = file.map_err(|error| format!("{path}: {error}"))?;
    let socket = RdsSocket::bind(address).await;
    let socket = socket.map_err(|error| format!("bind to {address}: {error}"))?;
    if socket.transport()? != rds::Transport::Rdma {
        return Err(format!("{address} has no RDMA device").into());
    }
    Ok(server::serve(socket, file, timeout).await?)
}

async fn read(client: &Client, block: u64) -> io::Result<()> {
    let buffer = client
        .request(Operation::Read, block, Buffer::new(BLOCK_SIZE)?)
        .await?;
    let mut output = io::stdout();
    output.write_all(&buffer)?;
    output.flush()
}

async fn write(client: &Client, block: u64) -> io::Result<()> {
    let (mut data, mut buffer) = (Vec::new(), Buffer::new(BLOCK_SIZE)?);
    io::stdin()
        .take(BLOCK_SIZE as u64 + 1)
        .read_to_end(&mut data)?;
    if data.len() > BLOCK_SIZE {
        return Err(io::Error::other(format!(
            "a block holds only {BLOCK_SIZE} bytes"
        )));
    }
    buffer.write_at(0, &data);
    client
        .request(Operation::Write, block, buffer)
        .await
        .map(drop)
}
