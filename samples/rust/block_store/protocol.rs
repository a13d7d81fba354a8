// SPDX-License-Identifier: GPL-2.0

//! The datagrams of the block store. The blocks themselves go by RDMA.
//!
//! A request comes with the cookie of a region that has the size of a block. The server reads or
//! writes that region, and then replies.

use std::io;

pub const BLOCK_SIZE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 1,
    Write = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The client chooses it, and finds it in the reply.
    pub id: u64,
    pub block: u64,
    pub operation: Operation,
}

impl Request {
    pub const SIZE: usize = 17;

    pub fn encode(self) -> Vec<u8> {
        let (id, block) = (self.id.to_be_bytes(), self.block.to_be_bytes());
        [&id[..], &block, &[self.operation as u8]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (id, rest) = bytes.split_first_chunk()?;
        let (block, rest) = rest.split_first_chunk()?;
        Some(Self {
            id: u64::from_be_bytes(*id),
            block: u64::from_be_bytes(*block),
            operation: match rest {
                [1] => Operation::Read,
                [2] => Operation::Write,
                _ => return None,
            },
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    NoSuchBlock = 1,
    /// The transfer failed or timed out. The block is as it was.
    TransferFailed = 2,
    DiskFailed = 3,
}

impl Status {
    pub fn into_result(self) -> io::Result<()> {
        let (kind, message) = match self {
            Self::Done => return Ok(()),
            Self::NoSuchBlock => (io::ErrorKind::InvalidInput, "the store has no such block"),
            Self::TransferFailed => (io::ErrorKind::ConnectionAborted, "the transfer failed"),
            Self::DiskFailed => (io::ErrorKind::Other, "the server's disk failed"),
        };
        Err(io::Error::new(kind, message))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub id: u64,
    pub status: Status,
}

impl Reply {
    pub const SIZE: usize = 9;

    pub fn encode(self) -> Vec<u8> {
        [&self.id.to_be_bytes()[..], &[self.status as u8]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (id, rest) = bytes.split_first_chunk()?;
        Some(Self {
            id: u64::from_be_bytes(*id),
            status: match rest {
                [0] => Status::Done,
                [1] => Status::NoSuchBlock,
                [2] => Status::TransferFailed,
                [3] => Status::DiskFailed,
                _ => return None,
            },
        })
    }
}
