// SPDX-License-Identifier: GPL-2.0

//! The addresses that a connection may use at one end, and the paths between two such groups.

use super::{
    super::address::{
        Address,
        Transport, //
    },
    Path, //
};
use core::{
    cmp::Reverse,
    net::IpAddr, //
};

/// The addresses of a group: the first, and its alternates.
pub(crate) const MAX_ADDRESSES: usize = 4;
/// The paths to one peer: a pair of addresses each, for RDMA and for TCP.
pub(crate) const MAX_PATHS: usize = 2 * MAX_ADDRESSES;

/// One address of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    /// The address.
    pub(crate) ip: IpAddr,
    /// An RDMA device has served it since the group was made. Any other is only for TCP.
    pub(crate) has_device: bool,
    /// An interface that is up has it. Only its own node knows this.
    pub(crate) is_up: bool,
}

/// The address that programs name, and those that its connections may use instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Group {
    /// The address that programs name.
    first: IpAddr,
    /// That and the others, without gaps.
    endpoints: [Option<Endpoint>; MAX_ADDRESSES],
    /// Its connections over RDMA may fall back to TCP.
    pub(crate) tcp: bool,
}

impl Group {
    /// The group of an address for which nothing has been set.
    pub(crate) fn alone(ip: IpAddr) -> Self {
        let mut endpoints = [None; MAX_ADDRESSES];
        endpoints[0] = Some(Endpoint {
            ip,
            has_device: false,
            is_up: true,
        });
        Self {
            first: ip,
            endpoints,
            tcp: false,
        }
    }

    /// Fails if there are none or too many, or if one is repeated or [cannot](Self::allows) be used.
    pub(crate) fn new(ips: impl IntoIterator<Item = IpAddr>, tcp: bool) -> Option<Self> {
        let mut ips = ips.into_iter().peekable();
        let mut this = Self {
            first: *ips.peek()?,
            endpoints: [None; MAX_ADDRESSES],
            tcp,
        };
        for (index, ip) in ips.enumerate() {
            if !Self::allows(ip) || this.find(ip).is_some() {
                return None;
            }
            *this.endpoints.get_mut(index)? = Self::alone(ip).endpoints[0];
        }
        Some(this)
    }

    /// The address that programs name.
    pub(crate) fn first(&self) -> IpAddr {
        self.first
    }

    /// Whether `ip` can be an end of a path. The scope of a link-local one means nothing to a peer.
    pub(crate) fn allows(ip: IpAddr) -> bool {
        let address = Address::new(ip, 0);
        address.is_unicast() && !address.lacks_scope() && !ip.is_loopback()
    }

    /// Whether it offers anything but its first address.
    pub(crate) fn is_set(&self) -> bool {
        self.tcp || self.endpoints[1].is_some()
    }

    /// Its addresses, from the first on.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Endpoint> + Clone {
        self.endpoints.iter().flatten()
    }

    /// The same, to record what has become of them.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.endpoints.iter_mut().flatten()
    }

    /// The entry of `ip`.
    pub(crate) fn find(&self, ip: IpAddr) -> Option<&Endpoint> {
        self.iter().find(|endpoint| endpoint.ip == ip)
    }

    /// The addresses that `transport` can use, by their places.
    fn serving(&self, transport: Transport) -> [Option<IpAddr>; MAX_ADDRESSES] {
        core::array::from_fn(|index| {
            let endpoint = (*self.endpoints.get(index)?)?;
            (index == 0 || endpoint.has_device || transport == Transport::Tcp)
                .then_some(endpoint.ip)
        })
    }

    /// The paths to `peer` of the connections whose own is `first`, from the best to the worst. The
    /// peer works out the same list.
    pub(super) fn paths(&self, peer: &Self, first: Path) -> impl Iterator<Item = Path> {
        let over = |transport| {
            let (ours, theirs) = (self.serving(transport), peer.serving(transport));
            match first.local < first.peer {
                true => pairs(transport, ours, theirs),
                false => {
                    pairs(transport, theirs, ours).map(|path| path.as_ref().map(Path::reversed))
                }
            }
        };
        let falls_back = first.transport == Transport::Rdma && self.tcp && peer.tcp;
        let last_resort = falls_back.then(|| over(Transport::Tcp)).unwrap_or_default();
        over(first.transport)
            .into_iter()
            .chain(last_resort)
            .flatten()
    }
}

/// Pairs the first addresses, and then those that have the longest prefix in common, since they are
/// likely to share a network. An address is used again only for one that would have no partner.
fn pairs(
    transport: Transport,
    ours: [Option<IpAddr>; MAX_ADDRESSES],
    theirs: [Option<IpAddr>; MAX_ADDRESSES],
) -> [Option<Path>; MAX_ADDRESSES] {
    let (mut used_ours, mut used_theirs) = (0u8, 0u8);
    core::array::from_fn(|_| {
        let ranked = (0..MAX_ADDRESSES * MAX_ADDRESSES).filter_map(|both| {
            let (i, j) = (both / MAX_ADDRESSES, both % MAX_ADDRESSES);
            let (local, peer) = ((*ours.get(i)?)?, (*theirs.get(j)?)?);
            let reused = ((used_ours >> i) & 1) + ((used_theirs >> j) & 1);
            let rank = (both > 0, reused, Reverse(common_prefix(local, peer)?), i, j);
            (reused < 2 && local != peer).then_some((
                rank,
                Path {
                    local,
                    peer,
                    transport,
                },
            ))
        });
        let ((.., i, j), path) = ranked.min_by_key(|(rank, _)| *rank)?;
        (used_ours, used_theirs) = (used_ours | (1 << i), used_theirs | (1 << j));
        Some(path)
    })
}

/// The leading bits that two addresses share, if they are of one family.
fn common_prefix(a: IpAddr, b: IpAddr) -> Option<u32> {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}
