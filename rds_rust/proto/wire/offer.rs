// SPDX-License-Identifier: GPL-2.0

//! The payload of a path's probe: the sender's addresses, and its credentials.

use super::{
    super::path::{
        Group,
        MAX_ADDRESSES, //
    },
    mapped,
    Encoded,
    Reader, //
};
use core::net::Ipv6Addr;
use zerocopy::byteorder::network_endian::{
    U128,
    U64, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// The port that a probe comes from and goes to, on its monitor.
pub(crate) const PORT: u16 = 1;

const MAX_LEN: usize = size_of::<RawOffer>() + MAX_ADDRESSES * size_of::<[u8; 16]>();

/// A flag: the sender's connections over RDMA may fall back to TCP.
const TCP: u8 = 0x01;

/// An [`Offer`] on the wire, up to its addresses.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawOffer {
    token: U64,
    secret: U128,
    version: U64,
    flags: u8,
    count: u8,
    /// A bit for each address that is for RDMA too.
    devices: u8,
    reserved: u8,
}

/// What one end tells the other with each probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Offer {
    /// By this the receiver's requests are to name the sender.
    pub(crate) token: u64,
    /// The sender's half of the key, unless the receiver has shown that it has that.
    pub(crate) secret: Option<u128>,
    /// It counts the changes of the group, since probes on different paths overtake each other.
    pub(crate) version: u64,
    /// The sender's addresses.
    pub(crate) group: Group,
}

impl Offer {
    /// The bytes to send.
    pub(crate) fn encode(&self) -> Encoded<MAX_LEN> {
        let (mut out, all) = (Encoded::new(), self.group.iter());
        out.put(&RawOffer {
            token: self.token.into(),
            secret: self.secret.unwrap_or(0).into(),
            version: self.version.into(),
            flags: u8::from(self.group.tcp) * TCP,
            count: all.clone().count() as u8,
            devices: (0..)
                .zip(all.clone())
                .map(|(bit, one)| u8::from(one.has_device) << bit)
                .sum(),
            reserved: 0,
        });
        all.for_each(|endpoint| _ = out.put(&mapped(endpoint.ip)));
        out
    }

    /// Reads one, if it is whole and its addresses can be used. What a later release adds is ignored.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let raw: RawOffer = reader.take()?;
        let count = usize::from(raw.count).min(MAX_ADDRESSES);
        let ips = (0..count).map_while(|_| reader.take::<[u8; 16]>());
        let ips = ips.map(|ip| Ipv6Addr::from(ip).to_canonical());
        let mut group = Group::new(ips, raw.flags & TCP != 0)?;
        for (bit, endpoint) in (0..).zip(group.iter_mut()) {
            endpoint.has_device = (raw.devices >> bit) & 1 != 0;
        }
        (group.iter().count() == count && raw.token.get() != 0).then_some(Self {
            token: raw.token.get(),
            secret: Some(raw.secret.get()).filter(|&secret| secret != 0),
            version: raw.version.get(),
            group,
        })
    }
}
