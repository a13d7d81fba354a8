// SPDX-License-Identifier: GPL-2.0

//! Which module serves `AF_RDS`. Opening a socket to find out could load the wrong one.

use anyhow::{Context, Result};
use rds::{RdsSocket, Transport};
use std::{
    fs, io,
    net::{IpAddr, SocketAddr},
    path::Path,
};

const PROTOCOLS: &str = "/proc/net/protocols";
const LISTEN: &str = "/sys/module/rds_rust/parameters/listen";
const TCP: &str = "/sys/module/rds_rust/parameters/tcp";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Rust,
    C,
}

impl Module {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rds_rust",
            Self::C => "rds",
        }
    }
}

pub fn current() -> Result<Option<Module>> {
    let protocols =
        fs::read_to_string(PROTOCOLS).with_context(|| format!("cannot read {PROTOCOLS}"))?;
    let module = || {
        if is_loaded("rds_rust") {
            Module::Rust
        } else {
            Module::C
        }
    };
    Ok(protocols
        .lines()
        .any(|line| line.starts_with("RDS "))
        .then(module))
}

/// Comes before any use of a socket.
pub fn require() -> Result<Module> {
    current()?.context("no RDS module is loaded: run \"modprobe rds_rust\"")
}

/// A module that is built in counts, if it has parameters. Those of RDS do.
pub fn is_loaded(name: &str) -> bool {
    Path::new("/sys/module").join(name).exists()
}

/// Whether sockets can be bound over TCP.
pub fn is_tcp_on() -> bool {
    is_loaded("rds_tcp") || fs::read_to_string(TCP).is_ok_and(|value| value.trim() == "Y")
}

/// Binds a socket, over TCP if the user `wants_tcp`. It never turns TCP on, as root's choice would.
pub fn bind(local: SocketAddr, wants_tcp: bool) -> io::Result<RdsSocket> {
    match wants_tcp {
        false => RdsSocket::bind(local),
        true if is_tcp_on() => RdsSocket::bind_with(local, Transport::Tcp),
        true => Err(io::Error::other(
            "RDS over TCP is off: run \"modprobe rds_tcp\"",
        )),
    }
}

/// Fails where the module would take a `tos` and use 0.
pub fn set_tos(socket: &RdsSocket, tos: u8) -> io::Result<()> {
    match tos {
        0 => Ok(()),
        _ if socket.transport()? == Transport::Tcp => {
            Err(io::Error::other("TCP has no type of service"))
        }
        _ => socket.set_tos(tos),
    }
}

/// rds_rust's parameter `listen`, if it leaves `ip` out. Then no socket can bind to `ip`.
pub fn list_without(ip: IpAddr) -> Option<String> {
    // The C module and the first release of rds_rust have no such file, and listen everywhere.
    let list = fs::read_to_string(LISTEN).ok()?;
    leaves_out(&list, ip).then(|| list.trim().into())
}

/// An empty list stands for every address, and loopback needs no listener.
fn leaves_out(list: &str, ip: IpAddr) -> bool {
    let mut listed = list
        .split(',')
        .flat_map(|each| each.trim().parse::<IpAddr>());
    !list.trim().is_empty() && !ip.is_loopback() && !listed.any(|each| each.to_canonical() == ip)
}

#[test]
fn the_list_is_read_as_the_module_reads_it() {
    let is_out = |list, ip: &str| leaves_out(list, ip.parse().unwrap());
    let list = " ::ffff:192.0.2.1 , 2001:DB8:0::1,192.0.2.30\n";
    for ip in ["192.0.2.1", "2001:db8::1", "192.0.2.30", "127.0.0.1"] {
        assert!(!is_out(list, ip), "{ip}");
    }
    assert!(is_out(list, "192.0.2.3"));
    assert!(!is_out("\n", "192.0.2.3"));
}
