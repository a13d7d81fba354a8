// SPDX-License-Identifier: GPL-2.0

//! The blocks for the bytes that SENDs copy. A steady link uses the same ones in turn.

use super::super::{
    atomic,
    bytes::Appender,
    recycler::Recycler, //
};
use kernel::{
    alloc::NumaNode,
    page::PAGE_SIZE,
    prelude::*, //
};

/// The size of the first block, which serves a link that is idle.
const FIRST: usize = 512;
/// The most full blocks that a link keeps track of.
const MAX_SPARES: usize = 64;

/// A queue pair's supply of blocks.
///
/// Context: process or bottom half, but process to make it.
pub(super) struct Scratch {
    /// The block that is being filled.
    pub(super) open: Appender,
    /// Those that slots may still hold.
    spares: Recycler<Appender>,
    /// The node of the device.
    node: NumaNode,
}

impl Scratch {
    /// Allocates the first block.
    pub(super) fn new(node: NumaNode) -> Result<Self> {
        Ok(Self {
            open: Appender::on_node(FIRST, GFP_KERNEL, node)?,
            spares: Recycler::default(),
            node,
        })
    }

    /// Replaces the open block, in which nothing is pending, by one with room for `len` bytes.
    pub(super) fn renew(&mut self, len: usize) -> Result {
        let reuse = |block: &mut Appender| block.capacity() >= len && block.rewind();
        if reuse(&mut self.open) {
            return Ok(());
        }
        let mut spare = self.spares.take(Appender::is_free);
        let next = match spare.take_if(reuse) {
            Some(spare) => spare,
            None => Appender::on_node(len.max(PAGE_SIZE).next_power_of_two(), atomic(), self.node)?,
        };
        let full = core::mem::replace(&mut self.open, next);
        self.spares.put(full, MAX_SPARES);
        Ok(())
    }

    /// Lets go of what only a load has needed.
    pub(super) fn trim(&mut self) {
        self.spares = Recycler::default();
        if self.open.capacity() > PAGE_SIZE {
            if let Ok(first) = Appender::on_node(FIRST, atomic(), self.node) {
                self.open = first;
            }
        }
    }
}
