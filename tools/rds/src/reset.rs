// SPDX-License-Identifier: GPL-2.0

//! Dropping a connection on purpose.

use crate::{abi, options, socket};
use libc::c_int;
use std::{io, net::IpAddr};

/// Drops the link of a connection, if there is one. Its datagrams stay queued for the next link.
/// So do its RDMA transfers if the peer runs this release of rds_rust or a later one. With any
/// other peer, those under way fail with [`Dropped`](crate::TransferError::Dropped).
///
/// An unspecified `peer` stands for every connection from `local`, of any type of service. This
/// needs `CAP_NET_ADMIN` and rds_rust: the C module has no such option.
///
/// ```no_run
/// # fn f() -> Result<(), Box<dyn std::error::Error>> {
/// rds::reset_connection("192.0.2.1".parse()?, "192.0.2.2".parse()?, 0)?;
/// # Ok(()) }
/// ```
pub fn reset_connection(local: IpAddr, peer: IpAddr, tos: u8) -> io::Result<()> {
    let (option, request) = request(local, peer, tos)?;
    options::set(&socket::open()?, option, &request)
}

fn request(local: IpAddr, peer: IpAddr, tos: u8) -> io::Result<(c_int, Vec<u8>)> {
    let head = &[tos, 0, 0, 0][..];
    match (local, peer) {
        (IpAddr::V4(local), IpAddr::V4(peer)) => Ok((
            abi::CONN_RESET,
            [head, &local.octets(), &peer.octets()].concat(),
        )),
        (IpAddr::V6(local), IpAddr::V6(peer)) => Ok((
            abi::CONN_RESET6,
            [head, &local.octets(), &peer.octets()].concat(),
        )),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "no connection joins IPv4 and IPv6",
        )),
    }
}

#[test]
fn each_family_has_its_own_request() {
    let (v4, v6) = ([192, 0, 2, 1].into(), "2001:db8::1".parse().unwrap());
    let expected = vec![5, 0, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    assert_eq!(
        request(v4, [192, 0, 2, 2].into(), 5).unwrap(),
        (8, expected)
    );
    let (option, bytes) = request(v6, v6, 0).unwrap();
    assert_eq!((option, bytes.len()), (11, 36));
    assert!(request(v4, v6, 0).is_err());
}
