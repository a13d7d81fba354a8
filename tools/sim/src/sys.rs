// SPDX-License-Identifier: GPL-2.0

//! The files of `rds_rust/sys` that need no kernel, and the host's memory for the containers.

#[path = "../../../rds_rust/sys/deque.rs"]
pub(crate) mod deque;
#[path = "../../../rds_rust/sys/rdma/keys.rs"]
pub(crate) mod keys;
#[path = "../../../rds_rust/sys/list.rs"]
pub(crate) mod list;
#[path = "../../../rds_rust/sys/recycler.rs"]
pub(crate) mod recycler;
#[cfg(feature = "handoffs")]
#[path = "../../../rds_rust/sys/net/wait.rs"]
pub(crate) mod wait;

/// Stands in for the module's allocator. A test can count its calls and make them fail.
pub(crate) mod atomic_alloc {
    use std::cell::Cell;

    thread_local! {
        pub(crate) static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
        /// How many more allocations succeed.
        pub(crate) static ALLOWED: Cell<usize> = const { Cell::new(usize::MAX) };
    }

    #[derive(Debug)]
    pub(crate) struct AllocError;

    pub(super) type Array<T> = Vec<T>;
    pub(super) type Boxed<T> = Box<T>;

    fn allocate() -> Result<(), AllocError> {
        ALLOWED.set(ALLOWED.get().checked_sub(1).ok_or(AllocError)?);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        Ok(())
    }

    pub(super) fn empty_array<T>(len: usize) -> Result<Array<Option<T>>, AllocError> {
        allocate().map(|()| (0..len).map(|_| None).collect())
    }

    pub(super) fn empty_box<T, const N: usize>() -> Result<Boxed<[Option<T>; N]>, AllocError> {
        allocate().map(|()| Box::new([const { None }; N]))
    }

    pub(super) use empty_box as empty_charged_box;
}
