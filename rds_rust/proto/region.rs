// SPDX-License-Identifier: GPL-2.0

//! Regions that are lent to peers, and the accesses that each allows.

use super::{
    control::Cookie,
    time::{
        Duration,
        Instant, //
    }, //
};

/// A device keeps a region's atomics to itself for this long after it was last allowed one. That
/// outlasts the retries of a queue pair.
const ATOMIC_LEASE: Duration = Duration::from_millis(2000);

/// What a message has for a used key after an atomic or a silent operation, and the other way round.
///
/// Behind a bounce buffer, the owner must learn that the region has been touched. Its real key would
/// also use a `USE_ONCE` region up. This one has the same index, so no other region has it, and the
/// C module and version 0.1.0 pass over it.
pub(crate) fn touched_key(key: u32) -> u32 {
    key ^ 0x80
}

/// What an operation does to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AccessKind {
    /// An RDMA read.
    Read,
    /// An RDMA write.
    Write,
    /// A fetch-and-add or a compare-and-swap.
    Atomic,
}

/// One operation's use of a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// What it does.
    pub(crate) kind: AccessKind,
    /// The region.
    pub(crate) cookie: Cookie,
    /// Where in the region it starts.
    pub(crate) offset: u64,
    /// How many bytes it covers.
    pub(crate) len: u32,
}

impl Access {
    /// Whether it changes any byte that `other` covers.
    pub(super) fn overwrites(&self, other: &Self) -> bool {
        self.kind != AccessKind::Read
            && self.cookie == other.cookie
            && self.offset < other.end()
            && other.offset < self.end()
    }

    fn end(&self) -> u64 {
        self.offset.saturating_add(self.len.into())
    }
}

/// What the device lets peers do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Permission {
    /// The region's length in bytes.
    pub(crate) len: u64,
    /// They may write it.
    pub(crate) writes: bool,
    /// They may use atomics on it.
    pub(crate) atomics: bool,
}

impl Permission {
    /// Whether the device would carry out `access`, which has this region's cookie.
    pub(crate) fn allows(&self, access: &Access) -> bool {
        access.end() <= self.len
            && match access.kind {
                AccessKind::Read => true,
                AccessKind::Write => self.writes,
                AccessKind::Atomic => self.atomics,
            }
    }
}

/// The device `D` by which a region takes atomics. Those of two adapters would not exclude each other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AtomicOwner<D, C>(Option<Lease<D, C>>);

/// A device's hold on them.
#[derive(Clone, Copy, Debug)]
struct Lease<D, C> {
    device: D,
    until: Instant,
    /// The connection that they have come by, unless there were several.
    user: Option<C>,
}

impl<D, C> Default for AtomicOwner<D, C> {
    fn default() -> Self {
        Self(None)
    }
}

impl<D: Copy + PartialEq, C: Copy + PartialEq> AtomicOwner<D, C> {
    /// Whether an atomic of `connection` may come by `device` now. The only user need not wait for
    /// its own lease, since its link on the other device has been drained.
    pub(crate) fn claim(&mut self, now: Instant, device: D, connection: C) -> bool {
        let others = self
            .0
            .filter(|lease| now < lease.until && lease.user != Some(connection));
        let is_free = others.is_none_or(|lease| lease.device == device);
        if is_free {
            self.0 = Some(Lease {
                device,
                until: now + ATOMIC_LEASE,
                user: others.is_none().then_some(connection),
            });
        }
        is_free
    }
}
