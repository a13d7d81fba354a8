// SPDX-License-Identifier: GPL-2.0

//! The other addresses that connections may use when their own fails, and how those paths fare.
//!
//! Programs need none of this: they keep their addresses whichever path is taken. Only rds_rust has
//! it. With the C module or an earlier release, [`set`] fails with `ENOPROTOOPT` and the lists are
//! empty.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! rds::paths::set(&rds::paths::Group {
//!     address: "192.0.2.1".parse()?,
//!     alternates: vec!["198.51.100.1".parse()?],
//!     tcp: true,
//! })?;
//! for status in rds::paths::statuses()? {
//!     println!("{} is {:?}", status.path.peer, status.state);
//! }
//! # Ok(()) }
//! ```

use crate::{
    abi,
    info::snapshot::{self, Form, Parse, Record, Source},
    options, socket, Transport,
};
use libc::c_int;
use std::{io, iter, net::IpAddr, time::Duration};

/// The most alternates that an address can have.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let can_grow = |group: &rds::paths::Group| group.alternates.len() < rds::paths::MAX_ALTERNATES;
/// # Ok(()) }
/// ```
pub const MAX_ALTERNATES: usize = 3;

/// What the connections of a local address may use besides that.
///
/// ```no_run
/// # fn f() -> Result<(), Box<dyn std::error::Error>> {
/// let group = rds::paths::Group { address: "192.0.2.1".parse()?, alternates: vec![], tcp: true };
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The address that programs bind to.
    pub address: IpAddr,
    /// Other addresses of this network namespace.
    pub alternates: Vec<IpAddr>,
    /// Connections over RDMA may fall back to TCP, if their peer allows that too.
    pub tcp: bool,
}

/// One way to a peer.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// for status in rds::paths::statuses()? {
///     let rds::paths::Path { local, peer, .. } = status.path;
///     println!("{local} to {peer}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// This node's address.
    pub local: IpAddr,
    /// The other end's.
    pub peer: IpAddr,
    /// What carries datagrams between them.
    pub transport: Transport,
}

/// What a path's probes have shown.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let all_up = rds::paths::statuses()?.iter().all(|each| each.state == rds::paths::State::Up);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No link can be made on it.
    Down,
    /// It is silent, or a connection has just failed on it.
    Suspect,
    /// It answers.
    Up,
}

/// One path of a connection.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let active: Option<rds::paths::Status> =
///     rds::paths::statuses()?.into_iter().find(|each| each.is_active);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The connection's own addresses and transport.
    pub connection: Path,
    /// Its type of service.
    pub tos: u8,
    /// The path.
    pub path: Path,
    /// How that fares.
    pub state: State,
    /// For how long it has.
    pub age: Duration,
    /// For how much longer it must stay up before traffic goes back to it.
    pub hold: Duration,
    /// The connection is up, and on this path.
    pub is_active: bool,
    /// Why it is not up, in words, if that is known.
    pub cause: Option<String>,
}

/// A change of a connection's path.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// for rds::paths::Switch { to, cause, .. } in rds::paths::switches()? {
///     println!("to {}: {cause}", to.peer);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Switch {
    /// The connection's own addresses and transport.
    pub connection: Path,
    /// Its type of service.
    pub tos: u8,
    /// The old path.
    pub from: Path,
    /// The new one.
    pub to: Path,
    /// How long ago it was.
    pub age: Duration,
    /// Why the old path was left, in words.
    pub cause: String,
}

/// Replaces what is set for the group's address, for connections that are up too. A group with
/// nothing but that address clears it.
///
/// This needs `CAP_NET_ADMIN`. It fails with `EADDRNOTAVAIL` if an address is not of this network
/// namespace, with `EINVAL` if one is repeated, loopback or link-local, and with `E2BIG` for more
/// than [`MAX_ALTERNATES`].
///
/// ```no_run
/// # fn f() -> Result<(), Box<dyn std::error::Error>> {
/// let (address, other) = ("192.0.2.1".parse()?, "198.51.100.1".parse()?);
/// rds::paths::set(&rds::paths::Group { address, alternates: vec![other], tcp: false })?;
/// # Ok(()) }
/// ```
pub fn set(group: &Group) -> io::Result<()> {
    options::set(&socket::open()?, abi::PATH_GROUPS, &request(group))
}

/// An address as the module's own options take it.
pub(crate) fn mapped(ip: &IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn request(group: &Group) -> Vec<u8> {
    let flags = if group.tcp { abi::PATH_TCP } else { 0 };
    let count = u32::try_from(group.alternates.len() + 1).unwrap_or(u32::MAX);
    let addresses = iter::once(&group.address).chain(&group.alternates);
    let addresses = addresses.map(mapped);
    let addresses = addresses
        .chain(iter::repeat([0; 16]))
        .take(MAX_ALTERNATES + 1);
    let head = [flags, count].into_iter().flat_map(u32::to_ne_bytes);
    head.chain(addresses.flatten()).collect()
}

/// What is set in the caller's network namespace.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let may_use_tcp = rds::paths::groups()?.iter().any(|group| group.tcp);
/// # Ok(()) }
/// ```
pub fn groups() -> io::Result<Vec<Group>> {
    take(abi::PATH_GROUPS, |record| {
        let (flags, count) = (record.u32()?, record.u32()?);
        Some(Group {
            address: record.ip()?,
            alternates: (1..count).map(|_| record.ip()).collect::<Option<_>>()?,
            tcp: flags & abi::PATH_TCP != 0,
        })
    })
}

/// The paths of each connection for which either end has set any, from the best to the worst.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let causes = rds::paths::statuses()?.into_iter().filter_map(|each| each.cause);
/// # Ok(()) }
/// ```
pub fn statuses() -> io::Result<Vec<Status>> {
    take(abi::INFO_PATHS, |record| {
        let ((connection, tos), (path, _)) = (ends(record)?, ends(record)?);
        let (age, hold) = (record.u64()?, record.u32()?);
        let [state, is_active, ..] = record.bytes::<4>()?;
        Some(Status {
            connection,
            tos,
            path,
            state: match state {
                1 => State::Suspect,
                2 => State::Up,
                _ => State::Down,
            },
            age: Duration::from_millis(age),
            hold: Duration::from_millis(hold.into()),
            is_active: is_active != 0,
            cause: Some(cause(record)?).filter(|cause| !cause.is_empty()),
        })
    })
}

/// The last four switches of each such connection, the latest first.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let latest = rds::paths::switches()?.into_iter().min_by_key(|each| each.age);
/// # Ok(()) }
/// ```
pub fn switches() -> io::Result<Vec<Switch>> {
    take(abi::INFO_PATH_SWITCHES, |record| {
        let (connection, tos) = ends(record)?;
        Some(Switch {
            connection,
            tos,
            from: ends(record)?.0,
            to: ends(record)?.0,
            age: Duration::from_millis(record.u64()?),
            cause: cause(record)?,
        })
    })
}

fn take<T>(option: c_int, parse: Parse<T>) -> io::Result<Vec<T>> {
    match Source::open()?.take(option, Form::Wide, parse) {
        Err(error) if snapshot::is_missing(&error) => Ok(Vec::new()),
        result => result,
    }
}

/// Two addresses and a transport, with a type of service.
pub(crate) fn ends(record: &mut Record<'_>) -> Option<(Path, u8)> {
    let (local, peer) = (record.ip()?, record.ip()?);
    let [tos, transport, ..] = record.bytes::<8>()?;
    let others = [Transport::Tcp, Transport::Loopback];
    let transport = others.into_iter().find(|&each| each as u8 == transport);
    let transport = transport.unwrap_or(Transport::Rdma);
    Some((
        Path {
            local,
            peer,
            transport,
        },
        tos,
    ))
}

fn cause(record: &mut Record<'_>) -> Option<String> {
    record.text::<96>()
}

#[test]
fn a_request_has_one_size_and_states_the_true_count() {
    let address: IpAddr = [192, 0, 2, 1].into();
    for count in [0, MAX_ALTERNATES, 9] {
        let bytes = request(&Group {
            address,
            alternates: vec![address; count],
            tcp: true,
        });
        assert_eq!(bytes.len(), 72);
        assert_eq!(bytes[4..8], (count as u32 + 1).to_ne_bytes());
        assert_eq!(bytes[18..24], [255, 255, 192, 0, 2, 1]);
    }
}
