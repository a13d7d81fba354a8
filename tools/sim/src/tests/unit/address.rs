// SPDX-License-Identifier: GPL-2.0

use crate::proto::address::{Address, ConnectionKey, Transport};

fn address(ip: &str, scope: u32) -> Address {
    Address::new(ip.parse().unwrap(), scope)
}

#[test]
fn a_mapped_address_is_ipv4() {
    assert_eq!(address("::ffff:192.0.2.1", 3), address("192.0.2.1", 0));
}

#[test]
fn only_link_local_addresses_have_a_scope() {
    assert_eq!(address("2001:db8::1", 3).scope, 0);
    assert!(address("fe80::1", 0).lacks_scope() && !address("fe80::1", 3).lacks_scope());
    let conflicts = |ip, scope| address("fe80::1", 3).conflicts_with(&address(ip, scope));
    assert!(conflicts("fe80::2", 4));
    assert!(!conflicts("fe80::2", 3) && !conflicts("2001:db8::1", 4));
}

#[test]
fn wildcard_multicast_and_broadcast_are_not_unicast() {
    for ip in ["0.0.0.0", "::", "224.0.0.1", "ff02::1", "255.255.255.255"] {
        assert!(!address(ip, 0).is_unicast(), "{ip}");
    }
    assert!(address("192.0.2.1", 0).is_unicast() && address("::1", 0).is_unicast());
}

#[test]
fn a_connection_between_two_rdma_addresses_uses_a_device() {
    let key = |local, peer| ConnectionKey {
        local: address(local, 0),
        peer: address(peer, 0),
        tos: 4,
        transport: Transport::Rdma,
    };
    assert!(key("192.0.2.1", "127.0.0.9").has_loopback_address());
    assert!(key("::1", "::1").has_loopback_address());
    let remote = key("192.0.2.1", "192.0.2.2");
    assert!(!remote.has_loopback_address());
    assert_eq!(remote.to_string(), "<192.0.2.1,192.0.2.2,4>");
}
