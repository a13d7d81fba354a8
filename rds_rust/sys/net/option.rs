// SPDX-License-Identifier: GPL-2.0

//! The values of `setsockopt` and `getsockopt`.
//!
//! Context: the system call. Copying from or to the process may sleep.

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
    /// A pointer into the process or the kernel.
    value: &'a bindings::sockptr_t,
    /// The length that the caller stated.
    len: usize,
}

impl<'a> OptionIn<'a> {
    /// Wraps the arguments of the operation.
    ///
    /// # Safety
    ///
    /// The arguments meet the invariant for `'a`.
    pub(super) unsafe fn new(value: &'a bindings::sockptr_t, len: usize) -> Self {
        Self { value, len }
    }

    /// The length that the caller stated.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The first `N` bytes. Fails with `EINVAL` if there are fewer.
    pub(crate) fn read<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.copy_to(&mut bytes).map(|()| bytes)
    }

    /// The value as bytes. Fails with `EINVAL` unless it is `N` bytes long.
    pub(crate) fn read_exact<const N: usize>(&self) -> Result<[u8; N]> {
        self.read_value()
    }

    /// The value as a `T`. Fails with `EINVAL` unless it has the size of one.
    pub(crate) fn read_value<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        if self.len != size_of::<T>() {
            return Err(EINVAL);
        }
        let mut value = T::new_zeroed();
        self.copy_to(value.as_mut_bytes()).map(|()| value)
    }

    /// Fills `bytes` from the start of the value. Fails with `EINVAL` if that is shorter.
    fn copy_to(&self, bytes: &mut [u8]) -> Result {
        if self.len < bytes.len() {
            return Err(EINVAL);
        }
        let (to, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: Both sides hold at least `len` bytes.
        match unsafe { bindings::rds_rust_copy_from_sockptr(to, self.value, len) } {
            0 => Ok(()),
            _ => Err(EFAULT),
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
    /// Wraps the argument of the operation.
    ///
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

    /// Copies `bytes` out, after what was copied before. Fails with `EFAULT`, also if they do not
    /// fit.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result {
        // SAFETY: By the invariant the iterator is a destination that outlives the borrow.
        let out = unsafe { IovIterDest::from_raw(&raw mut self.0.iter_out) };
        match out.copy_to_iter(bytes) == bytes.len() {
            true => Ok(()),
            false => Err(EFAULT),
        }
    }
}
