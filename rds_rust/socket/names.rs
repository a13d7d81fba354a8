// SPDX-License-Identifier: GPL-2.0

//! `bind`, `connect` and their queries, and the destination of a message.

use super::{
    Binding,
    Socket, //
};
use crate::{
    netns::{
        AddressKey, //
        Name,
    },
    proto::address::{
        Address,
        Transport, //
    },
    proto::wire::tcp::PROBE_PORT,
    sys::compat::{
        EADDRNOTAVAIL,
        EDESTADDRREQ,
        ENOPROTOOPT,
        ENOTCONN,
        EOPNOTSUPP,
        EPROTOTYPE, //
    },
    sys::net::{
        address::{
            self,
            RawAddress, //
        },
        family::End, //
    }, //
};
use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl From<SocketAddr> for Name {
    #[inline(always)]
    fn from(given: SocketAddr) -> Self {
        let scope = match given {
            SocketAddr::V4(_) => 0,
            SocketAddr::V6(given) => given.scope_id(),
        };
        Self {
            port: given.port(),
            address: Address::new(given.ip(), scope),
        }
    }
}

impl Name {
    #[inline(always)]
    pub(super) fn raw(&self) -> RawAddress {
        RawAddress::new(self.address.with_port(self.port))
    }

    /// A name that a socket can have or send to.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let name = Self::from(address::parse(bytes).map_err(|_| EINVAL)?);
        match name.address.is_unicast() && !name.address.lacks_scope() {
            true => Ok(name),
            false => Err(EINVAL),
        }
    }
}

pub(super) fn bind(socket: &Arc<Socket>, bytes: &[u8]) -> Result {
    let name = Name::parse(bytes)?;
    let _sender = socket.sender.lock();
    socket.check_alive()?;
    let (peer, chosen) = {
        let state = socket.state.lock();
        (state.peer, state.chosen)
    };
    if socket.bound().is_ok() || peer.is_some_and(|peer| peer.address.conflicts_with(&name.address))
    {
        return Err(EINVAL);
    }
    let (transport, local) = match (name.address.ip.is_loopback(), chosen) {
        (true, Some(Transport::Rdma)) => return Err(ENOPROTOOPT),
        (true, chosen) => (chosen.unwrap_or(Transport::Loopback), None),
        (false, chosen) => match socket.namespace.claim(name.address, chosen) {
            Err(EADDRNOTAVAIL) if chosen.is_some() => return Err(ENOPROTOOPT),
            claimed => claimed.map(|(transport, local)| (transport, Some(local)))?,
        },
    };
    if name.port == PROBE_PORT {
        return Err(EINVAL);
    }
    socket.namespace.sockets().bind(socket, name, |name| {
        socket.binding.populate(Binding {
            name,
            transport,
            local,
        });
    })
}

pub(super) fn connect(socket: &Socket, bytes: &[u8]) -> Result {
    let given = address::parse(bytes)?;
    let name = Name::from(given);
    match given.ip() {
        _ if name.address.is_unicast() => {}
        IpAddr::V4(ip) if ip.is_unspecified() => return Err(EDESTADDRREQ),
        IpAddr::V4(_) => return Err(EINVAL),
        IpAddr::V6(_) => return Err(EPROTOTYPE),
    }
    let _sender = socket.sender.lock();
    socket.check_alive()?;
    let conflicts = socket
        .bound()
        .is_ok_and(|own| own.name.address.conflicts_with(&name.address));
    if conflicts || name.address.lacks_scope() {
        return Err(EINVAL);
    }
    socket.state.lock().peer = Some(name);
    Ok(())
}

pub(super) fn report(socket: &Socket, end: End) -> Result<RawAddress> {
    let peer = socket.state.lock().peer;
    if end == End::Peer {
        return Ok(peer.ok_or(ENOTCONN)?.raw());
    }
    Ok(match (socket.bound(), peer.map(|peer| peer.address.ip)) {
        (Ok(binding), _) => binding.name.raw(),
        (_, Some(IpAddr::V4(_))) => RawAddress::new((Ipv4Addr::UNSPECIFIED, 0).into()),
        (_, Some(IpAddr::V6(_))) => RawAddress::new((Ipv6Addr::UNSPECIFIED, 0).into()),
        (_, None) => RawAddress::UNSPECIFIED,
    })
}

/// The peer and the port that `sendmsg` addresses with `bytes`, without the checks of
/// [`destination`]. A peer that the socket knows has passed those.
#[inline(always)]
pub(super) fn unchecked_destination(socket: &Socket, bytes: &[u8]) -> Option<(AddressKey, u16)> {
    let split = |name: Name| Some((AddressKey::from(&name.address), name.port));
    // Each family has an arm of its own, so that IPv4 pays nothing for the other.
    match address::parse(bytes) {
        Ok(SocketAddr::V4(given)) => split(SocketAddr::V4(given).into()),
        Ok(SocketAddr::V6(given)) => split(SocketAddr::V6(given).into()),
        Err(_) if bytes.is_empty() => split(socket.state.lock().peer?),
        Err(_) => None,
    }
}

/// The socket's binding, and where a message goes that `sendmsg` addresses to `bytes`.
pub(super) fn destination<'a>(socket: &'a Socket, bytes: &[u8]) -> Result<(&'a Binding, Name)> {
    let to = match bytes {
        [] => socket.state.lock().peer.ok_or(ENOTCONN)?,
        bytes => Name::parse(bytes)?,
    };
    let binding = socket.bound()?;
    let from = &binding.name.address;
    if from.ip.is_ipv4() != to.address.ip.is_ipv4() {
        return Err(EOPNOTSUPP);
    } else if from.conflicts_with(&to.address) {
        return Err(EINVAL);
    }
    Ok((binding, to))
}
