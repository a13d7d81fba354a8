// SPDX-License-Identifier: GPL-2.0

//! Resolving names to socket addresses.

use socket2::{SockAddr, SockAddrStorage};
use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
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

fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name has no address")
}

/// Room for an address that the kernel fills in.
pub(crate) fn empty() -> SockAddr {
    let storage = SockAddrStorage::zeroed();
    let size = storage.size_of();
    // SAFETY: All of the storage is initialized. Its family is `AF_UNSPEC`, which has no layout.
    unsafe { SockAddr::new(storage, size) }
}

/// Fails if the kernel wrote neither an IPv4 nor an IPv6 address.
pub(crate) fn from_kernel(address: &SockAddr) -> io::Result<SocketAddr> {
    Ok(address.as_socket().ok_or(io::ErrorKind::InvalidData)?)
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
            let bytes = as_bytes(&address);
            assert_eq!((bytes.len(), &bytes[2..4]), (size, &[1, 2][..]));
        }
        assert!(from_kernel(&empty()).is_err());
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
