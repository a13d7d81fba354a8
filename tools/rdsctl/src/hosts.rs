// SPDX-License-Identifier: GPL-2.0

//! From the hosts on the command line to addresses, and from addresses to names.

use anyhow::{ensure, Context, Result};
use clap::{Args, ValueHint};
use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
};

#[derive(Args, Clone, Copy, Default)]
pub struct Family {
    /// Only IPv4
    #[arg(short = '4', long, conflicts_with = "ipv6")]
    ipv4: bool,
    /// Only IPv6
    #[arg(short = '6', long)]
    ipv6: bool,
}

impl Family {
    pub const IPV4: Self = Self {
        ipv4: true,
        ipv6: false,
    };
    pub const IPV6: Self = Self {
        ipv4: false,
        ipv6: true,
    };

    pub fn admits(self, ip: IpAddr) -> bool {
        !(self.ipv4 && ip.is_ipv6() || self.ipv6 && ip.is_ipv4())
    }

    /// At least one address, each with port 0. A link-local one keeps its scope.
    pub fn resolve(self, host: &str) -> Result<Vec<SocketAddr>> {
        let found = (host, 0).to_socket_addrs();
        let found = found.with_context(|| format!("cannot resolve \"{host}\""))?;
        let found: Vec<_> = found
            .map(canonical)
            .filter(|each| self.admits(each.ip()))
            .collect();
        let version = if self.ipv6 { 6 } else { 4 };
        ensure!(!found.is_empty(), "\"{host}\" has no IPv{version} address");
        Ok(found)
    }

    /// The addresses of `host`, or with no host all of the family.
    pub fn filter(self, host: Option<&str>) -> Result<impl Fn(IpAddr) -> bool> {
        let wanted = host.map(|host| self.resolve(host)).transpose()?;
        Ok(move |ip| match &wanted {
            Some(wanted) => wanted.iter().any(|each| each.ip() == ip),
            None => self.admits(ip),
        })
    }
}

fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// How to get to a peer, in the flags of ping(8).
#[derive(Args)]
pub struct Way {
    #[command(flatten)]
    pub family: Family,
    /// Send from this address, or from this interface's [default: the route's]
    #[arg(short = 'I', long, value_name = "SOURCE", value_hint = ValueHint::Hostname)]
    pub source: Option<String>,
    /// Type of service. Each has a connection of its own
    #[arg(short = 'Q', long, default_value_t = 0)]
    pub tos: u8,
    /// Use TCP even if an RDMA device serves the source address
    #[arg(long, conflicts_with = "tos")]
    pub tcp: bool,
}

impl Way {
    /// The peer's address, and the local one if the user chose it. Both are of one family.
    pub fn ends(&self, host: &str) -> Result<(SocketAddr, Option<SocketAddr>)> {
        let peers = self.family.resolve(host)?;
        let is_host =
            |ip: IpAddr| !(ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST);
        for &peer in &peers {
            ensure!(
                is_host(peer.ip()),
                "{} is not the address of one host",
                peer.ip()
            );
        }
        let (peer, local) = match &self.source {
            Some(source) => {
                let pair = pair_up(&peers, &sources(source, self.family)?);
                let (peer, local) = pair.with_context(|| {
                    format!("\"{source}\" has no address of the same kind as \"{host}\"")
                })?;
                (peer, Some(local))
            }
            None => (peers[0], None),
        };
        let has_scope = !is_link_local(peer) || scope(peer) != 0;
        ensure!(
            has_scope,
            "{host} is link-local: name its interface, as in {host}%eth0"
        );
        ensure!(
            self.tos == 0 || !peer.ip().is_loopback(),
            "loopback has no type of service"
        );
        Ok((peer, local))
    }
}

/// From a loopback address, this node itself would answer in the name of any peer.
fn pair_up(peers: &[SocketAddr], sources: &[SocketAddr]) -> Option<(SocketAddr, SocketAddr)> {
    let kind = |end: SocketAddr| (end.is_ipv6(), is_link_local(end), end.ip().is_loopback());
    peers.iter().find_map(|&peer| {
        let local = *sources.iter().find(|&&local| kind(local) == kind(peer))?;
        Some((with_scope_of(local, peer), local))
    })
}

/// The addresses of an interface, or else of a host.
pub fn sources(name: &str, family: Family) -> Result<Vec<SocketAddr>> {
    if nix::net::if_::if_nametoindex(name).is_err() {
        return family.resolve(name);
    }
    let assigned = local_addresses()?.into_iter();
    let own = assigned
        .filter(|each| each.interface == name)
        .map(|each| each.address);
    let own: Vec<_> = own.filter(|each| family.admits(each.ip())).collect();
    ensure!(
        !own.is_empty(),
        "the interface {name} has no usable address"
    );
    Ok(own)
}

pub fn is_link_local(address: SocketAddr) -> bool {
    matches!(address.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn scope(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(address) => address.scope_id(),
    }
}

fn with_scope_of(local: SocketAddr, mut peer: SocketAddr) -> SocketAddr {
    if let (0, SocketAddr::V6(peer)) = (scope(peer), &mut peer) {
        peer.set_scope_id(scope(local));
    }
    peer
}

/// The address that the routing table picks for reaching `peer`. No packet is sent.
pub fn source_for(peer: SocketAddr) -> io::Result<SocketAddr> {
    let any: IpAddr = match peer {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    let mut local = socket.local_addr()?;
    local.set_port(0);
    Ok(local)
}

pub struct Assigned {
    pub interface: String,
    pub address: SocketAddr,
}

pub fn local_addresses() -> Result<Vec<Assigned>> {
    let entries = nix::ifaddrs::getifaddrs().context("cannot list this node's addresses")?;
    let assigned = entries.filter_map(|entry| {
        let any = entry.address?;
        let ipv4 = any.as_sockaddr_in().map(|&address| address.into());
        let address = ipv4.or_else(|| any.as_sockaddr_in6().map(|&address| address.into()))?;
        // An IPv4 address may have a label, as in eth0:1.
        let interface = entry.interface_name.split(':').next()?.into();
        Some(Assigned { interface, address })
    });
    Ok(assigned.collect())
}

/// How a list is printed, in the flags of ss(8).
#[derive(Args)]
pub struct Listing {
    #[command(flatten)]
    pub family: Family,
    /// Show addresses as numbers, which is the default
    #[arg(short, long, overrides_with = "resolve")]
    numeric: bool,
    /// Show host names in the table
    #[arg(short, long)]
    resolve: bool,
    /// Leave out the headings
    #[arg(short = 'H', long)]
    pub no_header: bool,
    /// Print JSON
    #[arg(short, long)]
    pub json: bool,
}

impl Listing {
    pub fn names(&self) -> Names {
        Names(self.resolve.then(HashMap::new))
    }
}

/// Shows addresses as numbers, or else looks each up once.
#[derive(Default)]
pub struct Names(Option<HashMap<IpAddr, Option<String>>>);

impl Names {
    pub fn host(&mut self, ip: IpAddr) -> String {
        self.name(ip).unwrap_or_else(|| ip.to_string())
    }

    pub fn end(&mut self, end: Option<SocketAddr>) -> String {
        let Some(end) = end else {
            return "*".into();
        };
        let name = self.name(end.ip());
        name.map_or_else(|| end.to_string(), |name| format!("{name}:{}", end.port()))
    }

    fn name(&mut self, ip: IpAddr) -> Option<String> {
        let entry = self.0.as_mut()?.entry(ip);
        entry
            .or_insert_with(|| dns_lookup::lookup_addr(&ip).ok())
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(host: &str, source: Option<&str>, ipv6: bool) -> Result<String, String> {
        let way = Way {
            family: Family { ipv4: false, ipv6 },
            source: source.map(Into::into),
            tcp: false,
            tos: 0,
        };
        let (peer, local) = way.ends(host).map_err(|error| error.to_string())?;
        Ok(format!("{} {peer}", Names::default().end(local)))
    }

    #[test]
    fn both_ends_are_of_one_kind() {
        assert_eq!(
            ends("::ffff:192.0.2.2", None, false).unwrap(),
            "* 192.0.2.2:0"
        );
        assert_eq!(
            ends("127.0.0.2", Some("lo"), false).unwrap(),
            "127.0.0.1:0 127.0.0.2:0"
        );
        assert_eq!(
            ends("fe80::2", Some("fe80::1%1"), true).unwrap(),
            "[fe80::1%1]:0 [fe80::2%1]:0"
        );
    }

    #[test]
    fn an_unusable_host_is_refused_with_the_reason() {
        for (host, source, ipv6, reason) in [
            ("192.0.2.2", None, true, "has no IPv6 address"),
            (
                "2001:db8::2",
                Some("192.0.2.1"),
                false,
                "no address of the same kind",
            ),
            (
                "192.0.2.2",
                Some("lo"),
                false,
                "no address of the same kind",
            ),
            ("fe80::2", None, false, "name its interface"),
            ("0.0.0.0", None, false, "not the address of one host"),
            ("ff02::1", None, false, "not the address of one host"),
        ] {
            let error = ends(host, source, ipv6).unwrap_err();
            assert!(error.contains(reason), "{host}: {error}");
        }
    }
}
