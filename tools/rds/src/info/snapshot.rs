// SPDX-License-Identifier: GPL-2.0

//! Taking an `RDS_INFO_*` snapshot, and reading the fields of its records.

use crate::{abi, socket};
use libc::c_int;
use socket2::Socket;
use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
};

/// How a snapshot writes addresses. The wide form lists IPv4 ones too, as mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Narrow,
    Wide,
}

pub(crate) type Parse<T> = fn(&mut Record<'_>) -> Option<T>;

/// The unbound socket through which snapshots are taken.
pub(crate) struct Source(pub(crate) Socket);

impl Source {
    pub(crate) fn open() -> io::Result<Self> {
        socket::open().map(Self)
    }

    /// The wide form, or on a kernel without IPv6 the narrow one.
    pub(crate) fn widest<T>(&self, options: [c_int; 2], parse: Parse<T>) -> io::Result<Vec<T>> {
        let [narrow, wide] = options;
        match self.take(wide, Form::Wide, parse) {
            Err(error) if is_missing(&error) => self.take(narrow, Form::Narrow, parse),
            result => result,
        }
    }

    pub(crate) fn take<T>(&self, option: c_int, form: Form, parse: Parse<T>) -> io::Result<Vec<T>> {
        let mut bytes = Vec::<u8>::new();
        loop {
            let mut length = c_int::try_from(bytes.len()).unwrap_or(c_int::MAX) as libc::socklen_t;
            let (fd, room) = (self.0.as_raw_fd(), bytes.as_mut_ptr().cast());
            // SAFETY: The kernel writes at most `length` bytes.
            let result = unsafe { libc::getsockopt(fd, abi::SOL_RDS, option, room, &mut length) };
            // The length is now what was written, or else what is needed.
            let length = length as usize;
            match abi::check(result) {
                Ok(record_size) => {
                    bytes.truncate(length);
                    return records(&bytes, record_size as usize, form, parse);
                }
                // With room to spare, so that a growing queue cannot stay ahead.
                Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                    bytes = vec![0; length.saturating_add(length / 2)];
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// Whether the loaded modules have no such snapshot.
pub(crate) fn is_missing(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOPROTOOPT)
}

/// A record may be longer than the fields known here, as on Oracle's kernels.
pub(crate) fn records<T>(
    bytes: &[u8],
    record_size: usize,
    form: Form,
    parse: Parse<T>,
) -> io::Result<Vec<T>> {
    let parsed = bytes.chunks(record_size.max(1));
    let parsed = parsed.map(|rest| parse(&mut Record { rest, form }));
    parsed.collect::<Option<_>>().ok_or_else(|| {
        io::Error::new(
            io::ErrorKind::InvalidData,
            "a record of an RDS snapshot is too short",
        )
    })
}

/// Each method takes the next field, and gives `None` past the end.
pub(crate) struct Record<'a> {
    rest: &'a [u8],
    pub(crate) form: Form,
}

impl Record<'_> {
    pub(crate) fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*field)
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_ne_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_ne_bytes)
    }

    pub(crate) fn text<const N: usize>(&mut self) -> Option<String> {
        let field = self.bytes::<N>()?;
        let text = field.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }

    pub(crate) fn ip(&mut self) -> Option<IpAddr> {
        Some(match self.form {
            Form::Narrow => self.bytes::<4>()?.into(),
            Form::Wide => Ipv6Addr::from(self.bytes::<16>()?).to_canonical(),
        })
    }

    /// Two addresses, and then their two ports.
    pub(crate) fn ends(&mut self) -> Option<(SocketAddr, SocketAddr)> {
        let (local, peer) = (self.ip()?, self.ip()?);
        let mut end = |ip| Some(SocketAddr::new(ip, u16::from_be_bytes(self.bytes()?)));
        Some((end(local)?, end(peer)?))
    }
}
