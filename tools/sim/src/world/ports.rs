// SPDX-License-Identifier: GPL-2.0

//! The ports whose congestion the simulator plays with.

use crate::storage::{empty_map, Map};
use std::{
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

/// One bit for each of [`COUNT`] ports.
pub(crate) type PortSet = u32;

pub(crate) const COUNT: u32 = 24;
pub(crate) const ALL: PortSet = (1 << COUNT) - 1;

/// They come in pairs that share a group, in more groups than one frame names, and in both
/// fragments of a classic map.
pub(crate) fn port(index: u32) -> u16 {
    (index / 2 * 5888 + index) as u16
}

pub(crate) fn members(set: PortSet) -> impl Iterator<Item = u32> {
    let end = PortSet::BITS - set.leading_zeros();
    (0..end).filter(move |index| set & (1 << index) != 0)
}

pub(crate) fn select(chosen: impl Fn(u16) -> bool) -> PortSet {
    (0..COUNT).fold(0, |set, index| {
        set | (PortSet::from(chosen(port(index))) << index)
    })
}

/// A congestion map that the search can copy and hash without touching its 8 KiB.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SharedMap(Arc<Map>);

impl SharedMap {
    pub(crate) fn new() -> Self {
        Self(Arc::new(empty_map()))
    }

    pub(crate) fn edit(&mut self) -> &mut Map {
        Arc::make_mut(&mut self.0)
    }
}

impl Deref for SharedMap {
    type Target = Map;

    fn deref(&self) -> &Map {
        &self.0
    }
}

impl Hash for SharedMap {
    fn hash<H: Hasher>(&self, state: &mut H) {
        select(|port| self.contains(port)).hash(state);
    }
}
