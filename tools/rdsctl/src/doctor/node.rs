// SPDX-License-Identifier: GPL-2.0

//! The checks of this node: its module, its route and its transport.

use super::{
    devices::{self, Port},
    finding::{Finding, Findings, Verdict},
    listeners::{self, Served},
};
use crate::{
    hosts::{self, Way},
    module::{self, Module},
};
use anyhow::{Context, Result};
use nix::libc;
use rds::Transport;
use std::{
    io,
    net::{IpAddr, SocketAddr},
};

const REPLACE_C: &str =
    "Install rds_rust for this kernel if \"modinfo rds_rust\" does not find it, and remove any \
    empty /etc/modprobe.d/rds_rust.conf. Then reboot, and run \"modprobe rds_rust\". Unloading \
    rds_rdma while it has connections can crash the kernel.";

/// Returns the module, if the examination can go on.
pub fn check_module(findings: &mut Findings) -> Result<Option<Module>> {
    let module = module::current()?;
    findings.add(match module {
        Some(Module::Rust) => Finding::ok("module-loaded", "rds_rust is loaded."),
        None => Finding::fail(
            "module-not-loaded",
            "No RDS module is loaded.",
            "Run \"modprobe rds_rust\". If that fails, dmesg says why.",
        ),
        Some(Module::C) if module::is_loaded("rds_rdma") || module::is_loaded("rds_tcp") => {
            Finding::note(
                "c-module",
                "The C module (rds.ko) serves RDS here, and rds_rust cannot load beside it.",
                format!("Nothing, unless you want rds_rust. {REPLACE_C}"),
            )
        }
        Some(Module::C) => Finding::fail(
            "c-module-in-the-way",
            "The C module (rds.ko) is in the way. It has no transport loaded, and rds_rust \
             cannot load beside it.",
            "Stop the programs that \"rdsctl sockets -a\" lists, and run \"rmmod rds\" \
                 and \"modprobe rds_rust\". Put \"blacklist rds\" in /etc/modprobe.d, or opening a \
                 socket may load it again.",
        ),
    });
    Ok(module.filter(|_| findings.is_healthy()))
}

/// Returns the address to send from.
pub fn check_route(
    peer: SocketAddr,
    chosen: Option<SocketAddr>,
    findings: &mut Findings,
) -> Option<SocketAddr> {
    let host = peer.ip();
    match chosen.map_or_else(|| hosts::source_for(peer), Ok) {
        Ok(local) => {
            findings.add(Finding::ok(
                "source",
                format!("Messages to {host} leave from {}.", local.ip()),
            ));
            Some(local)
        }
        Err(error) => {
            findings.add(Finding::fail(
                "no-route",
                format!("There is no route to {host}: {error}."),
                format!(
                    "Check the address, that the interface is up, and \"ip route get {host}\"."
                ),
            ));
            None
        }
    }
}

/// One usable address is enough, so those that RDS does not serve are mentioned only if there is
/// none. One that it should serve, and that peers cannot reach, always is.
pub fn check_every_address(module: Module, way: &Way, findings: &mut Findings) -> Result<()> {
    let addresses = hosts::local_addresses()?
        .into_iter()
        .map(|each| each.address);
    let addresses = addresses.filter(|&address| {
        way.family.admits(address.ip())
            && !address.ip().is_loopback()
            && !hosts::is_link_local(address)
    });
    let mut found = Vec::new();
    for address in addresses {
        found.extend(check_address(module, address, way.tcp)?);
    }
    let is_kept = |finding: &Finding| {
        let outages = [listeners::MANAGEMENT_FAILED, listeners::NOT_LISTENING];
        finding.verdict != Verdict::Fail || outages.contains(&finding.code)
    };
    if found.iter().any(is_kept) {
        found.retain(is_kept);
    } else if found.is_empty() {
        found.push(Finding::fail(
            "no-address",
            "This node has only loopback and link-local addresses.",
            "Give an address to an interface that \"rdma link\" lists.",
        ));
    }
    findings.extend(found);
    Ok(())
}

/// Binding is the test. sysfs only helps to explain its result.
pub fn check_address(module: Module, address: SocketAddr, wants_tcp: bool) -> Result<Vec<Finding>> {
    let ip = address.ip();
    if ip.is_loopback() {
        return Ok(vec![Finding::ok(
            "loopback",
            format!("{ip} is loopback, and needs no device."),
        )]);
    }
    let assigned = hosts::local_addresses()?;
    let Some(own) = assigned.iter().find(|each| each.address == address) else {
        return Ok(vec![Finding::fail(
            "address-not-local",
            format!("{ip} is not an address of this node."),
            "Use one that \"ip address\" lists.",
        )]);
    };
    if let Some(list) = module::list_without(ip) {
        return Ok(vec![not_listed(ip, &list)]);
    }
    if wants_tcp && !module::is_tcp_on() {
        return Ok(vec![Finding::fail(
            "tcp-off",
            "RDS over TCP is off.",
            "Run \"modprobe rds_tcp\" on both nodes.",
        )]);
    }
    let is_unserved = |error: &io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::EADDRNOTAVAIL | libc::ENOPROTOOPT)
        )
    };
    let transport = match module::bind(address, wants_tcp).and_then(|socket| socket.transport()) {
        Err(error) if is_unserved(&error) => None,
        result => Some(result.with_context(|| format!("cannot bind an RDS socket to {ip}"))?),
    };
    let ports = devices::ports_on(&own.interface);
    let needs_tcp = wants_tcp || (ports.is_empty() && module::is_tcp_on());
    let active = ports.iter().find(|port| port.is_active);
    let reachability = active.filter(|_| !wants_tcp).and_then(|port| {
        let served = Served {
            ip,
            interface: &own.interface,
            port,
            binds: transport.is_some_and(|transport| transport != Transport::Tcp),
        };
        listeners::check(module, &served)
    });
    if reachability
        .as_ref()
        .is_some_and(|finding| finding.verdict == Verdict::Fail)
    {
        return Ok(Vec::from_iter(reachability));
    }
    let binding = match transport {
        Some(Transport::Tcp) if needs_tcp => Finding::ok("tcp-transport", format!("{ip} uses TCP, on {}.", own.interface)),
        Some(Transport::Tcp) => Finding::note(
            "tcp-transport",
            format!("{} has an RDMA device, but that does not serve {ip}, which uses TCP.", own.interface),
            "Nothing, unless you want RDMA. Then look at \"rdma link\".",
        ),
        None if needs_tcp => Finding::fail(
            "tcp-not-listening",
            format!("RDS over TCP is on, but cannot listen on {ip}."),
            "If dmesg says \"cannot listen\", find who has the port with \"ss -ltnp sport = 16385\". \
             An IPv6 address of an iWARP device needs that port for RDMA.",
        ),
        _ => explain(module, ip, &own.interface, &ports, transport.is_some()),
    };
    Ok([binding].into_iter().chain(reachability).collect())
}

/// Whether the kernel's TCP carries the RDMA of a local address. An iWARP adapter has its own, and
/// may map its ports.
pub fn is_on_siw(address: SocketAddr) -> Result<bool> {
    let assigned = hosts::local_addresses()?;
    let own = assigned.iter().find(|each| each.address == address);
    let ports = own.map_or_else(Vec::new, |own| devices::ports_on(&own.interface));
    Ok(!ports.is_empty() && ports.iter().all(|port| port.is_siw))
}

fn not_listed(ip: IpAddr, list: &str) -> Finding {
    Finding::fail(
        "address-not-listed",
        format!("RDS does not use {ip}: rds_rust was loaded with \"listen={list}\"."),
        format!(
            "Use one of those addresses. If {ip} was not left out on purpose, add it to the \
             options of rds_rust in /etc/modprobe.d, and reload the module."
        ),
    )
}

fn explain(module: Module, ip: IpAddr, interface: &str, ports: &[Port], binds: bool) -> Finding {
    let port = ports.iter().find(|port| port.is_active).or(ports.first());
    match port {
        Some(Port {
            device,
            is_active: false,
            ..
        }) => Finding::fail(
            "link-down",
            format!("The RDMA device {device}, which serves {ip}, is not active."),
            format!("Check the cable and the switch, and run \"ip link set {interface} up\"."),
        ),
        Some(Port {
            device,
            is_iwarp: true,
            ..
        }) if module == Module::C && ports.iter().all(|port| port.is_iwarp) => Finding::fail(
            "c-module-in-the-way",
            format!("{ip} is on the iWARP device {device}, which the C module cannot use."),
            REPLACE_C,
        ),
        Some(Port { device, .. }) if binds => Finding::ok(
            "device",
            format!("The RDMA device {device} serves {ip}, on {interface}."),
        ),
        Some(Port { device, .. }) => Finding::fail(
            "device-unusable",
            format!("{interface} has the RDMA device {device}, but RDS cannot bind to {ip}."),
            "A new address takes a moment to reach the device, so try again. Outside the initial \
             network namespace, iWARP and the C module do not work.",
        ),
        None if binds => Finding::ok(
            "device",
            format!("An RDMA device serves {ip}, on {interface}."),
        ),
        None => Finding::fail(
            "no-rdma-device",
            format!("No RDMA device serves {ip}, on {interface}."),
            format!(
                "Use an address of an interface that \"rdma link\" lists, or load the adapter's \
                 RDMA driver. Without an adapter, run \"rdma link add rxe_{interface} type rxe \
                 netdev {interface}\", or the same with siw if the peer has iWARP. Or use TCP: \
                 run \"modprobe rds_tcp\" on both nodes."
            ),
        ),
    }
}
