// SPDX-License-Identifier: GPL-2.0

//! The module's counters.

use crate::{abi, socket};
use std::{collections::BTreeMap, io, os::fd::AsRawFd};

const NAME_BYTES: usize = 32;
const RECORD_BYTES: usize = NAME_BYTES + size_of::<u64>();

/// Every counter of the loaded RDS module, by name. This needs no privilege.
pub fn counters() -> io::Result<BTreeMap<String, u64>> {
    let socket = socket::open()?;
    let mut records = Vec::<u8>::new();
    loop {
        let mut length = records.len() as libc::socklen_t;
        let (fd, room) = (socket.as_raw_fd(), records.as_mut_ptr().cast());
        // SAFETY: The kernel writes at most `length` bytes.
        let result = abi::check(unsafe {
            libc::getsockopt(fd, abi::SOL_RDS, abi::INFO_COUNTERS, room, &mut length)
        });
        // The length is now what was written, or else what is needed.
        records.resize(length as usize, 0);
        match result {
            Ok(_) => return Ok(records.chunks_exact(RECORD_BYTES).map(parse).collect()),
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {}
            Err(error) => return Err(error),
        }
    }
}

fn parse(record: &[u8]) -> (String, u64) {
    let (name, value) = record.split_last_chunk().expect("a whole record");
    let name = name.iter().take_while(|&&byte| byte != 0);
    let name = name.map(|&byte| char::from(byte)).collect();
    (name, u64::from_ne_bytes(*value))
}
