// SPDX-License-Identifier: GPL-2.0

//! Which ports are congested, and which of them changed.
//!
//! Ports come in groups of 64. A port's bit in its group is also its bit in the mask of
//! `RDS_CMSG_CONG_UPDATE`.

pub(crate) const MAP_BYTES: usize = 8192;
pub(crate) const GROUPS: u16 = 1024;

pub(crate) fn group_of(port: u16) -> u16 {
    port / 64
}

pub(crate) fn bit_of(port: u16) -> u64 {
    1 << (port % 64)
}

/// One bit for each port of an address, laid out as the classic protocol sends it.
///
/// It is too large for a kernel stack, so the caller supplies the storage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortMap<S> {
    bytes: S,
    /// How many groups have a congested port.
    occupied: u16,
}

impl<S: core::ops::DerefMut<Target = [u8]>> PortMap<S> {
    /// `zeros` is [`MAP_BYTES`] long.
    pub(crate) fn new(zeros: S) -> Self {
        Self {
            bytes: zeros,
            occupied: 0,
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    pub(crate) fn contains(&self, port: u16) -> bool {
        !self.is_empty() && self.group(group_of(port)) & bit_of(port) != 0
    }

    pub(crate) fn set(&mut self, port: u16, congested: bool) {
        let others = self.group(group_of(port)) & !bit_of(port);
        let own = if congested { bit_of(port) } else { 0 };
        self.replace(group_of(port), others | own);
    }

    pub(crate) fn group(&self, group: u16) -> u64 {
        let bytes = self.bytes.get(usize::from(group) * 8..);
        let bytes = bytes.and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    /// Stores a group, and returns the bits that this cleared.
    pub(crate) fn replace(&mut self, group: u16, congested: u64) -> u64 {
        let before = self.group(group);
        let bytes = self.bytes.get_mut(usize::from(group) * 8..);
        if let Some(bytes) = bytes.and_then(<[u8]>::first_chunk_mut) {
            *bytes = congested.to_le_bytes();
            self.occupied = self.occupied + u16::from(congested != 0) - u16::from(before != 0);
        }
        before & !congested
    }

    /// The groups that have a congested port.
    pub(crate) fn occupied(&self) -> Groups {
        let mut groups = Groups::default();
        if !self.is_empty() {
            (0..GROUPS)
                .filter(|&group| self.group(group) != 0)
                .for_each(|group| groups.insert(group));
        }
        groups
    }
}

/// A set of groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Groups {
    words: [u64; GROUPS as usize / 64],
    len: u16,
}

impl Groups {
    pub(crate) fn len(&self) -> usize {
        self.len.into()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn insert(&mut self, group: u16) {
        if let Some(word) = self.words.get_mut(usize::from(group / 64)) {
            self.len += u16::from(*word & bit_of(group) == 0);
            *word |= bit_of(group);
        }
    }

    pub(crate) fn remove(&mut self, group: u16) {
        if let Some(word) = self.words.get_mut(usize::from(group / 64)) {
            self.len -= u16::from(*word & bit_of(group) != 0);
            *word &= !bit_of(group);
        }
    }

    /// The members, lowest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        let members = (0u16..).zip(self.words).flat_map(|(index, mut word)| {
            core::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as u16)?;
                word &= word - 1;
                Some(index * 64 + bit)
            })
        });
        members.take(self.len())
    }
}
