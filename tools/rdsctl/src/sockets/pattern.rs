// SPDX-License-Identifier: GPL-2.0

//! The host syntax of ss(8): `[FAMILY:]ADDRESS[/LENGTH][:PORT]`.

use crate::hosts::Family;
use anyhow::{ensure, Context, Result};
use ipnet::IpNet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

#[derive(Debug)]
pub struct Pattern {
    /// A name can have several addresses. `None` admits even an end that a socket lacks.
    networks: Option<Vec<IpNet>>,
    port: Option<u16>,
}

impl Pattern {
    /// A name is resolved within `family`, unless the text names another.
    pub fn parse(text: &str, family: Family) -> Result<Self> {
        let (named, rest) = without_family(text);
        let (host, port) = split(rest)?;
        let networks = match host.as_str() {
            "" | "*" => named.map(everything),
            host => Some(networks(host, named.unwrap_or(family))?),
        };
        let port = port
            .filter(|&port| port != "*")
            .map(self::port)
            .transpose()?;
        Ok(Self { networks, port })
    }

    pub fn admits(&self, end: Option<SocketAddr>) -> bool {
        let contains = |network: &IpNet| end.is_some_and(|end| network.contains(&end.ip()));
        self.networks
            .as_ref()
            .is_none_or(|all| all.iter().any(contains))
            && self
                .port
                .is_none_or(|port| port == end.map_or(0, |end| end.port()))
    }
}

pub fn without_family(text: &str) -> (Option<Family>, &str) {
    match text.split_once(':') {
        Some(("inet", rest)) => (Some(Family::IPV4), rest),
        Some(("inet6", rest)) => (Some(Family::IPV6), rest),
        _ => (None, text),
    }
}

/// A number, or a name from /etc/services.
pub fn port(text: &str) -> Result<u16> {
    let named = || {
        let is_name = text.contains(|c: char| c.is_ascii_alphabetic());
        let found = is_name.then(|| dns_lookup::getaddrinfo(None, Some(text), None))?;
        Some(found.ok()?.next()?.ok()?.sockaddr.port())
    };
    let port = text.parse().ok().or_else(named);
    port.with_context(|| format!("\"{text}\" is not a port: give 0 to 65535, or a service's name"))
}

/// Returns the address with its prefix length, and the port.
fn split(text: &str) -> Result<(String, Option<&str>)> {
    if let Some(rest) = text.strip_prefix('[') {
        let (inside, rest) = rest
            .split_once(']')
            .with_context(|| format!("\"{text}\" has no \"]\""))?;
        let (length, port) = at_colon(rest);
        ensure!(
            length.is_empty() || length.starts_with('/'),
            "expected :PORT after \"[{inside}]\""
        );
        return Ok((format!("{inside}{length}"), port));
    }
    // Without brackets, an IPv6 address can have a port only after a prefix length.
    let address = text.split('/').next().unwrap_or(text);
    let start = address.parse::<Ipv6Addr>().map_or(0, |_| address.len());
    let (rest, port) = at_colon(&text[start..]);
    Ok((format!("{}{rest}", &text[..start]), port))
}

fn at_colon(text: &str) -> (&str, Option<&str>) {
    text.rsplit_once(':')
        .map_or((text, None), |(head, port)| (head, Some(port)))
}

fn everything(family: Family) -> Vec<IpNet> {
    let both = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
    both.into_iter()
        .filter(|all| family.admits(all.addr()))
        .collect()
}

fn networks(text: &str, family: Family) -> Result<Vec<IpNet>> {
    let (host, length) = text
        .split_once('/')
        .map_or((text, None), |(host, length)| (host, Some(length)));
    ensure!(host != "*", "\"*\" takes no prefix length");
    let with_length = |ip: IpAddr| {
        let whole = IpNet::from(ip);
        let Some(length) = length else {
            return Ok(whole);
        };
        let network = length
            .parse()
            .ok()
            .and_then(|length| IpNet::new(ip, length).ok());
        network.with_context(|| {
            format!(
                "the prefix length of \"{text}\" must be from 0 to {}",
                whole.max_prefix_len()
            )
        })
    };
    addresses(host, length.is_some(), family)?
        .into_iter()
        .map(with_length)
        .collect()
}

fn addresses(host: &str, is_prefix: bool, family: Family) -> Result<Vec<IpAddr>> {
    // The resolver would read 192.0.2 as 192.0.0.2, where ss reads the start of a network.
    let is_dotted = host.chars().all(|c| c.is_ascii_digit() || c == '.');
    if !is_dotted && !host.contains(':') {
        return Ok(family.resolve(host)?.iter().map(SocketAddr::ip).collect());
    }
    let missing = match is_dotted && is_prefix {
        true => 3usize.saturating_sub(host.matches('.').count()),
        false => 0,
    };
    let ip = format!("{host}{}", ".0".repeat(missing))
        .parse::<IpAddr>()
        .ok();
    let ip = ip
        .with_context(|| format!("\"{host}\" is not an address"))?
        .to_canonical();
    ensure!(family.admits(ip), "{ip} is not of that family");
    Ok(vec![ip])
}
