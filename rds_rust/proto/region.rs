// SPDX-License-Identifier: GPL-2.0

//! Regions that are lent to peers, and the accesses that each allows.

use super::control::Cookie;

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
