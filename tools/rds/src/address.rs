// SPDX-License-Identifier: GPL-2.0

//! Resolving names to socket addresses.

use socket2::SockAddr;
use std::{
    io,
    net::{SocketAddr, SocketAddrV6, ToSocketAddrs},
    slice,
};

/// Tries each address that `name` stands for, and returns the first success or the last error.
pub(crate) fn try_each<T>(
    name: impl ToSocketAddrs,
    mut attempt: impl FnMut(&SockAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut failure = None;
    for address in name.to_socket_addrs()? {
        match attempt(&address.into()) {
            Ok(value) => return Ok(value),
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(no_address))
}

pub(crate) fn first(name: impl ToSocketAddrs) -> io::Result<SockAddr> {
    let address = name.to_socket_addrs()?.next();
    address.map(SockAddr::from).ok_or_else(no_address)
}

pub(crate) fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name has no address")
}

/// Fails if the kernel wrote neither an IPv4 nor an IPv6 address.
pub(crate) fn from_kernel(address: &SockAddr) -> io::Result<SocketAddr> {
    Ok(address.as_socket().ok_or(io::ErrorKind::InvalidData)?)
}

/// What a receive has stored for either family, or `None` if it has stored nothing.
pub(crate) fn sender(stored: &libc::sockaddr_in6) -> Option<SocketAddr> {
    let (port, flow) = (u16::from_be(stored.sin6_port), stored.sin6_flowinfo);
    match stored.sin6_family.into() {
        // A `sockaddr_in` has its address where the other has its flow label.
        libc::AF_INET => Some((flow.to_ne_bytes(), port).into()),
        libc::AF_INET6 => {
            let ip = stored.sin6_addr.s6_addr.into();
            Some(SocketAddrV6::new(ip, port, flow, stored.sin6_scope_id).into())
        }
        _ => None,
    }
}

/// The address as the value of a socket option.
pub(crate) fn as_bytes(address: &SockAddr) -> &[u8] {
    // SAFETY: A `SockAddr` holds `len` initialized bytes.
    unsafe { slice::from_raw_parts(address.as_ptr().cast(), address.len() as usize) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_the_kernel_form() {
        for (text, size) in [("192.0.2.1:258", 16), ("[fe80::1%7]:258", 28)] {
            let address = first(text).unwrap();
            assert_eq!(from_kernel(&address).unwrap(), text.parse().unwrap());
            // SAFETY: A `SockAddr` has initialized and aligned storage for any family.
            let stored = unsafe { &*address.as_ptr().cast() };
            assert_eq!(sender(stored), text.parse().ok());
            let bytes = as_bytes(&address);
            assert_eq!((bytes.len(), &bytes[2..4]), (size, &[1, 2][..]));
        }
        assert!(from_kernel(&SockAddr::unix("/").unwrap()).is_err());
    }

    #[test]
    fn later_addresses_are_tried_after_a_failure() {
        let both: [SocketAddr; 2] = ["[::1]:1".parse().unwrap(), "127.0.0.1:1".parse().unwrap()];
        let only_v4 = |address: &SockAddr| match address.is_ipv4() {
            true => Ok(()),
            false => Err(io::ErrorKind::AddrNotAvailable.into()),
        };
        let kind = |list: &[SocketAddr]| try_each(list, only_v4).map_err(|error| error.kind());
        assert_eq!(kind(&both), Ok(()));
        assert_eq!(kind(&both[..1]), Err(io::ErrorKind::AddrNotAvailable));
        assert_eq!(kind(&[]), Err(io::ErrorKind::InvalidInput));
    }
}
