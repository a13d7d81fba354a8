// SPDX-License-Identifier: GPL-2.0

//! The memory of a [`Deque`](super::deque::Deque). No allocation here sleeps.
//!
//! It is a module of its own so that `tools/sim` can put the host's allocator in its place.

use super::atomic;
pub(crate) use kernel::alloc::AllocError;
use kernel::prelude::*;

/// An array whose length is chosen at run time.
pub(super) type Array<T> = KVec<T>;
/// One value on the heap.
pub(super) type Boxed<T> = KBox<T>;

/// Allocates `len` empty cells.
pub(super) fn empty_array<T>(len: usize) -> Result<Array<Option<T>>, AllocError> {
    let mut array = KVec::with_capacity(len, atomic())?;
    for _ in 0..len {
        array.push(None, atomic())?;
    }
    Ok(array)
}

/// Allocates `N` empty cells, without building them on the stack first.
pub(super) fn empty_box<T, const N: usize>() -> Result<Boxed<[Option<T>; N]>, AllocError> {
    KBox::init(pin_init::init_array_from_fn(|_| None), atomic()).map_err(|_: Error| AllocError)
}
