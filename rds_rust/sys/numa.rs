// SPDX-License-Identifier: GPL-2.0

//! Memory on a chosen NUMA node.

use core::alloc::Layout;
use kernel::{
    alloc::{
        Allocator,
        Flags,
        NumaNode, //
    },
    prelude::*, //
};

/// An empty vector with room for `capacity` items, on `node` if that has the memory.
///
/// Context: any that `flags` allows.
#[inline]
pub(super) fn with_capacity<T, A: Allocator>(
    capacity: usize,
    flags: Flags,
    node: NumaNode,
) -> Result<Vec<T, A>> {
    let layout = Layout::array::<T>(capacity).map_err(|_| ENOMEM)?;
    let memory = A::alloc(layout, flags, node)?;
    // SAFETY: `A` has allocated it, with the layout of so many items.
    Ok(unsafe { Vec::from_raw_parts(memory.as_ptr().cast(), 0, capacity) })
}

/// A vector of `len` items that `make` gives, on `node` if that has the memory.
///
/// Context: process; it may sleep.
pub(super) fn filled<T>(len: usize, node: NumaNode, make: impl Fn() -> T) -> Result<KVVec<T>> {
    let mut items: KVVec<T> = with_capacity(len, GFP_KERNEL, node)?;
    for _ in 0..len {
        items.push_within_capacity(make())?;
    }
    Ok(items)
}
