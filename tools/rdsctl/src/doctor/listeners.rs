// SPDX-License-Identifier: GPL-2.0

//! Whether peers can connect to an address of this node. Links that are up say nothing of that.

use super::{
    devices::Port,
    finding::Finding,
    resources,
    tcp_listeners::{self, Listener},
};
use crate::{module::Module, processes};
use nix::{net::if_::if_nametoindex, unistd::geteuid};
use std::{io, net::IpAddr};

pub const MANAGEMENT_FAILED: &str = "qp1-failed";
pub const NOT_LISTENING: &str = "not-listening";

/// The port on which RDS takes requests for RDMA connections.
pub fn port_of(ip: IpAddr) -> u16 {
    match ip {
        IpAddr::V4(_) => 18634,
        IpAddr::V6(_) => 16385,
    }
}

/// An address, and the active RDMA port on its interface.
pub struct Served<'a> {
    pub ip: IpAddr,
    pub interface: &'a str,
    pub port: &'a Port,
    /// Whether a socket can bind to it and use RDMA.
    pub binds: bool,
}

/// Returns what is wrong, or what could not be checked.
pub fn check(module: Module, served: &Served<'_>) -> Option<Finding> {
    let port = served.port;
    if !port.is_iwarp {
        match resources::has_management_failed(&port.device, port.number) {
            Ok(true) => return Some(management_failed(served)),
            Ok(false) => {}
            Err(error) => return Some(management_unknown(port, &error)),
        }
    }
    if module == Module::C {
        return None;
    }
    find_listener(served).unwrap_or_else(|error| Some(unknown(served, &error.to_string())))
}

fn management_failed(served: &Served<'_>) -> Finding {
    let device = &served.port.device;
    Finding::fail(
        MANAGEMENT_FAILED,
        format!(
            "Queue pair 1 of {device} is in the error state, so no connection can be made through \
             it, in either direction. The fault is on this node, and does not heal."
        ),
        match served.port.is_rxe {
            true => format!(
                "rxe does this when its interface goes down. {} That loses no datagram, but \
                 revokes the device's regions.",
                add_again(served, "rxe")
            ),
            false => "Look at dmesg, and reload the adapter's driver.".into(),
        },
    )
}

fn add_again(served: &Served<'_>, provider: &str) -> String {
    let (device, interface) = (&served.port.device, served.interface);
    format!(
        "Run \"rdma link delete {device}\" and then \
         \"rdma link add {device} type {provider} netdev {interface}\"."
    )
}

fn management_unknown(port: &Port, error: &io::Error) -> Finding {
    let device = &port.device;
    Finding::note(
        "qp1-unknown",
        format!("Queue pair 1 of {device} could not be checked: {error}."),
        format!("Look for \"type GSI state ERR\" in \"rdma resource show qp link {device}\"."),
    )
}

fn find_listener(served: &Served<'_>) -> io::Result<Option<Finding>> {
    let (ip, port) = (served.ip, served.port);
    // The module refuses a bind while it knows that the address has no listener.
    if !served.binds {
        let listeners = resources::listeners(&port.device, Module::Rust.name())?;
        let is_there = listeners.iter().any(|each| covers(each.ip(), ip));
        return Ok((!is_there).then(|| missing(served)));
    } else if !port.is_siw {
        return Ok(None);
    }
    // It does not know what becomes of siw's TCP socket.
    let mut sockets = tcp_listeners_of(served)?;
    if let Some(programs) = programs(&sockets) {
        return Ok(Some(lost(served, &format!("{programs} has the port"))));
    }
    sockets.retain(|each| covers(each.address.ip(), ip));
    Ok(match sockets.is_empty() {
        true => Some(lost(served, "its TCP socket no longer listens")),
        false if geteuid().is_root() => None,
        false => Some(unknown(
            served,
            "only root can tell it from a program that has taken its port",
        )),
    })
}

fn covers(listening: IpAddr, ip: IpAddr) -> bool {
    listening == ip || (listening.is_unspecified() && listening.is_ipv4() == ip.is_ipv4())
}

/// The TCP sockets that may take the requests for an address.
fn tcp_listeners_of(served: &Served<'_>) -> io::Result<Vec<Listener>> {
    let index = if_nametoindex(served.interface)?;
    let mut sockets = tcp_listeners::on_port(port_of(served.ip))?;
    sockets.retain(|each| {
        let ip = each.address.ip();
        let is_any = ip.is_unspecified() && (ip.is_ipv6() || served.ip.is_ipv4());
        (is_any || ip == served.ip) && [0, index].contains(&each.interface)
    });
    Ok(sockets)
}

/// Who has them, unless that is the kernel. Its sockets are root's, and no process holds them.
fn programs(sockets: &[Listener]) -> Option<String> {
    let holders = processes::holders(&sockets.iter().map(|each| each.inode).collect());
    let named = holders.values().next().map(|each| processes::summary(each));
    let foreign = sockets.iter().find(|each| each.uid != 0);
    named.or_else(|| Some(format!("a program of user {}", foreign?.uid)))
}

/// The module knows, and keeps trying.
fn missing(served: &Served<'_>) -> Finding {
    let (device, number) = (&served.port.device, port_of(served.ip));
    let (programs, search) = match served.port.is_iwarp {
        true => (
            tcp_listeners_of(served).ok().and_then(|all| programs(&all)),
            format!("ss -tanp sport = {number}"),
        ),
        false => (None, "rdma resource show cm_id".into()),
    };
    let reason = programs.map_or("the module cannot make one".into(), |programs| {
        format!("{programs} has the port")
    });
    not_listening(
        served,
        &reason,
        format!(
            "Stop the program that has the port, which \"{search}\" shows. The module tries again \
             every second. If dmesg says \"rdma_cm gave up {device}\", also delete the device and \
             add it again."
        ),
    )
}

/// The module believes that it listens.
fn lost(served: &Served<'_>, reason: &str) -> Finding {
    let advice = format!(
        "Stop any program that has the port, which \"ss -tanp sport = {}\" shows. {}",
        port_of(served.ip),
        add_again(served, "siw")
    );
    not_listening(served, reason, advice)
}

fn not_listening(served: &Served<'_>, reason: &str, advice: String) -> Finding {
    let (ip, device) = (served.ip, &served.port.device);
    Finding::fail(
        NOT_LISTENING,
        format!(
            "RDS has no listener on port {} of {ip}, on {device}, so no peer can connect to it: \
             {reason}.",
            port_of(ip)
        ),
        advice,
    )
}

fn unknown(served: &Served<'_>, reason: &str) -> Finding {
    Finding::note(
        "listener-unknown",
        format!(
            "The listener of {} could not be checked: {reason}.",
            served.port.device
        ),
        format!(
            "Run the doctor as root, or \"rdsctl doctor {}\" on a peer.",
            served.ip
        ),
    )
}

#[test]
fn a_wildcard_covers_its_own_family() {
    let covered =
        |listening: &str, ip: &str| covers(listening.parse().unwrap(), ip.parse().unwrap());
    assert!(covered("0.0.0.0", "192.0.2.1") && covered("192.0.2.1", "192.0.2.1"));
    assert!(!covered("::", "192.0.2.1") && !covered("192.0.2.2", "192.0.2.1"));
}
