// SPDX-License-Identifier: GPL-2.0

//! Error numbers in words. The kernel has no `strerror`, and has names only with
//! `CONFIG_SYMBOLIC_ERRNAME`.

use super::bindings;
use kernel::{
    fmt,
    prelude::*, //
};

/// Prints a negative error number as its meaning and its name.
///
/// Context: any.
#[derive(Clone, Copy)]
pub(crate) struct Errno(pub(crate) i32);

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        Self(error.to_errno())
    }
}

/// Defines the words of the errors that the network and RDMA stacks give.
macro_rules! meanings {
    ($($name:ident $meaning:literal)*) => {
        impl fmt::Display for Errno {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self.0.unsigned_abs() {
                    $(bindings::$name => concat!($meaning, " (", stringify!($name), ")"),)*
                    other => return write!(f, "error {other}"),
                })
            }
        }
    };
}

meanings! {
    EACCES "permission denied"
    EADDRINUSE "the port is in use"
    EADDRNOTAVAIL "the local address is not available"
    EAFNOSUPPORT "the address family is not supported"
    EAGAIN "a resource is short for now"
    EBUSY "the device is busy"
    ECANCELED "it was given up"
    ECONNABORTED "it was aborted on this node"
    ECONNREFUSED "nothing listens there"
    ECONNRESET "the peer reset it"
    EHOSTUNREACH "the peer's host cannot be reached"
    EINTR "it was interrupted"
    EINVAL "the request is not valid"
    EIO "the device reported an error"
    ENETDOWN "the network is down"
    ENETUNREACH "there is no route to the peer's network"
    ENOBUFS "a queue is full"
    ENODATA "the peer's link-layer address is unknown"
    ENODEV "no RDMA device serves the address"
    ENOENT "the device has no entry for the address"
    ENOMEM "out of memory"
    ENOSPC "no room is left"
    ENOTCONN "it is not connected"
    ENXIO "the device or the address has gone"
    EOPNOTSUPP "the device does not support that"
    EOVERFLOW "a queue has overflowed"
    EPERM "it is not permitted"
    EPIPE "the peer closed it"
    EPROTO "the peer's answer makes no sense"
    ESHUTDOWN "it has been shut down"
    ETIMEDOUT "there was no answer in time"
}
