// SPDX-License-Identifier: GPL-2.0

//! The TCP connection that sets a run up and brings back its counts, as lines of JSON.

use super::loads::Workload;
use anyhow::{bail, ensure, Context, Result};
use serde::{de::DeserializeOwned, Deserialize, Serialize};
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

pub const DEFAULT_PORT: u16 = 18635;
const MAX_LINE: u64 = 1 << 20;

/// The client's first line. Its second is `()`, once the warm-up can begin.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub workload: Workload,
    pub socket_buffer: usize,
    pub warmup: Duration,
    pub time: Duration,
    pub samples: u32,
    /// An earlier client does not say.
    #[serde(default)]
    pub tcp: bool,
}

/// The server's lines, in order.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    Bound { ports: Vec<u16> },
    Warm,
    Sample(Tally),
    Done,
    Failed(String),
}

/// What the server got, by its own clock.
#[derive(Serialize, Deserialize)]
pub struct Tally {
    pub messages: u64,
    pub elapsed: Duration,
}

pub struct Control(BufReader<TcpStream>);

impl Control {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// This end's address with port 0. RDS uses the addresses that TCP chose.
    pub fn local_host(&self) -> Result<SocketAddr> {
        Ok(with_port(self.0.get_ref().local_addr()?, 0))
    }

    pub fn peer_host(&self) -> Result<SocketAddr> {
        Ok(with_port(self.0.get_ref().peer_addr()?, 0))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        Ok(self.0.get_mut().write_all(&line)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        let length = self.0.by_ref().take(MAX_LINE).read_line(&mut line)?;
        ensure!(length > 0, "the peer hung up");
        serde_json::from_str(&line).context("the peer is not this version of rdsctl")
    }

    pub fn progress(&mut self) -> Result<Progress> {
        match self.receive()? {
            Progress::Failed(cause) => bail!("the server failed: {cause}"),
            progress => Ok(progress),
        }
    }
}

pub fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}
