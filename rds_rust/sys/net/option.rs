// SPDX-License-Identifier: GPL-2.0

//! The values of `setsockopt` and `getsockopt`.

use super::bindings;
use kernel::{
    iov::IovIterDest,
    prelude::*, //
};

/// What a process passes to `setsockopt`.
///
/// # Invariants
///
/// `value` and `len` are the arguments of a `setsockopt` operation that is under way.
pub(crate) struct OptionIn<'a> {
    value: &'a bindings::sockptr_t,
    len: usize,
}

impl<'a> OptionIn<'a> {
    /// # Safety
    ///
    /// The arguments meet the invariant for `'a`.
    pub(super) unsafe fn new(value: &'a bindings::sockptr_t, len: usize) -> Self {
        Self { value, len }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The first `N` bytes. Fails with `EINVAL` if there are fewer.
    pub(crate) fn read<const N: usize>(&self) -> Result<[u8; N]> {
        if self.len < N {
            return Err(EINVAL);
        }
        let mut bytes = [0; N];
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: Both sides hold at least `N` bytes.
        let uncopied = unsafe { bindings::rds_rust_copy_from_sockptr(to, self.value, N) };
        if uncopied != 0 {
            return Err(EFAULT);
        }
        Ok(bytes)
    }

    /// The value. Fails with `EINVAL` unless it is `N` bytes long.
    pub(crate) fn read_exact<const N: usize>(&self) -> Result<[u8; N]> {
        match self.len == N {
            true => self.read(),
            false => Err(EINVAL),
        }
    }
}

/// Where `getsockopt` answers.
///
/// # Invariants
///
/// It is the argument of a `getsockopt_iter` operation.
pub(crate) struct OptionOut<'a>(&'a mut bindings::sockopt_t);

impl<'a> OptionOut<'a> {
    /// # Safety
    ///
    /// `option` meets the invariant for `'a`.
    pub(super) unsafe fn new(option: *mut bindings::sockopt_t) -> Self {
        // SAFETY: By the caller's promise.
        Self(unsafe { &mut *option })
    }

    /// The size of the process's buffer, until [`Self::set_len`] is called.
    pub(crate) fn len(&self) -> usize {
        self.0.optlen.max(0) as usize
    }

    /// Sets the length that the process is told, whether the call succeeds or not.
    pub(crate) fn set_len(&mut self, len: usize) {
        self.0.optlen = len.try_into().unwrap_or(c_int::MAX);
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result {
        // SAFETY: By the invariant the iterator is a destination that outlives the borrow.
        let out = unsafe { IovIterDest::from_raw(&raw mut self.0.iter_out) };
        match out.copy_to_iter(bytes) == bytes.len() {
            true => Ok(()),
            false => Err(EFAULT),
        }
    }
}
