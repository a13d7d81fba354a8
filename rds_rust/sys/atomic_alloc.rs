// SPDX-License-Identifier: GPL-2.0

//! The memory of a [`Deque`](super::deque::Deque) or a [`List`](super::list::List). No allocation
//! here sleeps.
//!
//! It is a module of its own so that `tools/sim` can put the host's allocator in its place.

use super::{
    atomic,
    atomic_charged, //
};
pub(crate) use kernel::alloc::AllocError;
use kernel::{
    alloc::Flags,
    prelude::*, //
};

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

/// Allocates `N` empty cells.
pub(super) fn empty_box<T, const N: usize>() -> Result<Boxed<[Option<T>; N]>, AllocError> {
    new_box(atomic())
}

/// Like [`empty_box`], and charges them to the current task's memory cgroup, even past its limit.
pub(super) fn empty_charged_box<T, const N: usize>() -> Result<Boxed<[Option<T>; N]>, AllocError> {
    new_box(atomic_charged())
}

/// Makes the cells in place, since they may not fit on the stack.
fn new_box<T, const N: usize>(flags: Flags) -> Result<Boxed<[Option<T>; N]>, AllocError> {
    KBox::init(pin_init::init_array_from_fn(|_| None), flags).map_err(|_: Error| AllocError)
}
