// SPDX-License-Identifier: GPL-2.0

//! Socket addresses in the kernel's form.

use crate::abi::Plain;
use libc::{sockaddr_in, sockaddr_in6};
use std::{
    io, mem,
    net::{SocketAddr, SocketAddrV6, ToSocketAddrs},
};

/// Tries each address that `name` stands for, and returns the first success or the last error.
pub(crate) fn try_each<T>(
    name: impl ToSocketAddrs,
    mut attempt: impl FnMut(Outgoing) -> io::Result<T>,
) -> io::Result<T> {
    let mut failure = None;
    for address in name.to_socket_addrs()? {
        match attempt(Outgoing::new(address)) {
            Ok(value) => return Ok(value),
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(no_address))
}

pub(crate) fn first(name: impl ToSocketAddrs) -> io::Result<Outgoing> {
    let address = name.to_socket_addrs()?.next();
    address.map(Outgoing::new).ok_or_else(no_address)
}

fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name has no address")
}

pub(crate) enum Outgoing {
    V4(sockaddr_in),
    V6(sockaddr_in6),
}

impl Outgoing {
    pub(crate) fn new(address: SocketAddr) -> Self {
        match address {
            SocketAddr::V4(address) => Self::V4(sockaddr_in {
                sin_family: libc::AF_INET as _,
                sin_port: address.port().to_be(),
                sin_addr: libc::in_addr {
                    s_addr: u32::from_ne_bytes(address.ip().octets()),
                },
                sin_zero: [0; 8],
            }),
            SocketAddr::V6(address) => Self::V6(sockaddr_in6 {
                sin6_family: libc::AF_INET6 as _,
                sin6_port: address.port().to_be(),
                sin6_flowinfo: address.flowinfo(),
                sin6_addr: libc::in6_addr {
                    s6_addr: address.ip().octets(),
                },
                sin6_scope_id: address.scope_id(),
            }),
        }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::V4(address) => address.as_bytes(),
            Self::V6(address) => address.as_bytes(),
        }
    }
}

/// Room for an address that the kernel fills in.
#[repr(C)]
pub(crate) union Incoming {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

impl Incoming {
    pub(crate) const SIZE: libc::socklen_t = mem::size_of::<Self>() as _;

    pub(crate) fn new() -> Self {
        // SAFETY: Both fields hold only integers.
        unsafe { mem::zeroed() }
    }

    /// `None` if the kernel wrote no address.
    pub(crate) fn get(&self) -> Option<SocketAddr> {
        // SAFETY: Every byte is initialized, and both fields hold only integers.
        let (v4, v6) = unsafe { (self.v4, self.v6) };
        let port = u16::from_be(v4.sin_port);
        match v4.sin_family.into() {
            libc::AF_INET => Some((v4.sin_addr.s_addr.to_ne_bytes(), port).into()),
            libc::AF_INET6 => {
                let host = v6.sin6_addr.s6_addr.into();
                Some(SocketAddrV6::new(host, port, v6.sin6_flowinfo, v6.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_the_kernel_form() {
        for text in ["192.0.2.1:4000", "[fe80::1%7]:258"] {
            let address = text.parse().unwrap();
            let mut incoming = Incoming::new();
            match Outgoing::new(address) {
                Outgoing::V4(v4) => incoming.v4 = v4,
                Outgoing::V6(v6) => incoming.v6 = v6,
            }
            assert_eq!(incoming.get(), Some(address));
        }
    }

    #[test]
    fn later_addresses_are_tried_after_a_failure() {
        let both: [SocketAddr; 2] = ["[::1]:1".parse().unwrap(), "127.0.0.1:1".parse().unwrap()];
        let only_v4 = |address| match address {
            Outgoing::V4(_) => Ok(()),
            Outgoing::V6(_) => Err(io::ErrorKind::AddrNotAvailable.into()),
        };
        let kind = |list: &[SocketAddr]| try_each(list, only_v4).map_err(|error| error.kind());
        assert_eq!(kind(&both), Ok(()));
        assert_eq!(kind(&both[..1]), Err(io::ErrorKind::AddrNotAvailable));
        assert_eq!(kind(&[]), Err(io::ErrorKind::InvalidInput));
    }
}
