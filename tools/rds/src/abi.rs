// SPDX-License-Identifier: GPL-2.0

//! What libc lacks of `<linux/rds.h>`.

use libc::c_int;
use std::{io, mem, slice};

pub(crate) const SOL_RDS: c_int = 276;
pub(crate) const SIOCRDSSETTOS: libc::Ioctl = 0x89e0;
pub(crate) const SIOCRDSGETTOS: libc::Ioctl = 0x89e1;

pub(crate) const CANCEL_SENT_TO: c_int = 1;
pub(crate) const GET_MR: c_int = 2;
pub(crate) const FREE_MR: c_int = 3;
pub(crate) const CONG_MONITOR: c_int = 6;
/// These two are Oracle's, which rds_rust also has.
pub(crate) const TRANSPORT: c_int = 8;
/// Told from `TRANSPORT` by the length of its value.
pub(crate) const CONN_RESET: c_int = 8;
pub(crate) const CONN_RESET6: c_int = 11;

/// These three are rds_rust's own.
pub(crate) const PATH_GROUPS: c_int = 20000;
pub(crate) const INFO_PATHS: c_int = 20001;
pub(crate) const INFO_PATH_SWITCHES: c_int = 20002;
pub(crate) const CONN_REMOVE: c_int = 20003;
pub(crate) const INFO_QUEUES: c_int = 20004;
pub(crate) const PATH_TCP: u32 = 0x1;

pub(crate) const INFO_COUNTERS: c_int = 10000;
/// Each of these is a snapshot's IPv4 form and its IPv6 form.
pub(crate) const INFO_CONNECTIONS: [c_int; 2] = [10001, 10011];
pub(crate) const INFO_SEND_MESSAGES: [c_int; 2] = [10003, 10012];
pub(crate) const INFO_RETRANS_MESSAGES: [c_int; 2] = [10004, 10013];
pub(crate) const INFO_RECV_MESSAGES: [c_int; 2] = [10005, 10014];
pub(crate) const INFO_SOCKETS: [c_int; 2] = [10006, 10015];
pub(crate) const INFO_IB_CONNECTIONS: [c_int; 2] = [10008, 10017];

pub(crate) const CONNECTION_CONNECTING: u8 = 0x02;
pub(crate) const CONNECTION_CONNECTED: u8 = 0x04;

pub(crate) const CMSG_RDMA_ARGS: c_int = 1;
pub(crate) const CMSG_RDMA_DEST: c_int = 2;
pub(crate) const CMSG_RDMA_MAP: c_int = 3;
pub(crate) const CMSG_RDMA_STATUS: c_int = 4;
pub(crate) const CMSG_CONG_UPDATE: c_int = 5;
pub(crate) const CMSG_ATOMIC_FADD: c_int = 6;
pub(crate) const CMSG_ATOMIC_CSWP: c_int = 7;
pub(crate) const CMSG_ZCOPY_COOKIE: c_int = 12;
pub(crate) const CMSG_ZCOPY_COMPLETION: c_int = 13;

pub(crate) const RDMA_READWRITE: u64 = 0x01;
pub(crate) const RDMA_FENCE: u64 = 0x02;
pub(crate) const RDMA_INVALIDATE: u64 = 0x04;
pub(crate) const RDMA_NOTIFY_ME: u64 = 0x20;
/// This is rds_rust's own. A module that lacks it ignores it.
pub(crate) const RDMA_READ_ONLY: u64 = 0x8000;

pub(crate) const STATUS_SUCCESS: i32 = 0;
pub(crate) const STATUS_REMOTE_ERROR: i32 = 1;
pub(crate) const STATUS_CANCELED: i32 = 2;
pub(crate) const STATUS_DROPPED: i32 = 3;

#[repr(C)]
pub(crate) struct Iovec {
    pub(crate) addr: u64,
    pub(crate) bytes: u64,
}

#[repr(C)]
pub(crate) struct GetMrArgs {
    pub(crate) vec: Iovec,
    pub(crate) cookie_addr: u64,
    pub(crate) flags: u64,
}

#[repr(C)]
pub(crate) struct FreeMrArgs {
    pub(crate) cookie: u64,
    pub(crate) flags: u64,
}

#[repr(C)]
pub(crate) struct RdmaArgs {
    pub(crate) cookie: u64,
    pub(crate) remote_vec: Iovec,
    pub(crate) local_vec_addr: u64,
    pub(crate) nr_local: u64,
    pub(crate) flags: u64,
    pub(crate) user_token: u64,
}

#[repr(C)]
pub(crate) struct AtomicArgs {
    pub(crate) cookie: u64,
    pub(crate) local_addr: u64,
    pub(crate) remote_addr: u64,
    pub(crate) operands: [u64; 4],
    pub(crate) flags: u64,
    pub(crate) user_token: u64,
}

/// A value that the kernel is given as bytes.
///
/// # Safety
///
/// The type has no padding.
pub(crate) unsafe trait Plain: Sized {
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: Without padding, every byte of the value is initialized.
        unsafe { slice::from_raw_parts((&raw const *self).cast(), mem::size_of::<Self>()) }
    }
}

// SAFETY: It is two `u64`.
unsafe impl Plain for FreeMrArgs {}
// SAFETY: It is four `u64`.
unsafe impl Plain for GetMrArgs {}
// SAFETY: It is seven `u64`.
unsafe impl Plain for RdmaArgs {}
// SAFETY: It is nine `u64`.
unsafe impl Plain for AtomicArgs {}
// SAFETY: An integer has no padding.
unsafe impl Plain for u32 {}
// SAFETY: An integer has no padding.
unsafe impl Plain for u64 {}

/// Turns a system call's -1 into its error.
pub(crate) fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
