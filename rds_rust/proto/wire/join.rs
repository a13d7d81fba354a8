// SPDX-License-Identifier: GPL-2.0

//! The request for a link on one of several paths, and its reply.
//!
//! It is the private data over RDMA, and the first bytes over TCP. A module that does not know it
//! sees a version that it does not speak, or a congestion map of the wrong length.

use super::{
    classic::{
        CONGESTION_MAP,
        HEADER_LEN, //
    },
    Reader, //
};
use zerocopy::byteorder::network_endian::{
    U32,
    U64, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// The TCP port for connections that have fallen back from RDMA.
pub(crate) const TCP_PORT: u16 = 18636;

/// It lies where either layout of the private data has its version.
const MARK: [u8; 2] = [0x81, 1];

/// A [`Join`] on the wire.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawJoin {
    token: U64,
    mark: [u8; 2],
    tos: u8,
    purpose: u8,
    epoch: U32,
    zeros: [u8; 8],
    flags: u8,
    more_zeros: [u8; 7],
    second_mark: [u8; 2],
    reserved: [u8; 6],
    proof: U64,
}

/// What a link is asked for. Of two requests that cross, the later in this order wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Purpose {
    /// To probe the path.
    Monitor,
    /// For a connection that is new, or has lost its link and knows nothing against its path.
    Stay,
    /// For one that leaves a path which works.
    Planned,
    /// For one that leaves a path which has failed.
    Failover,
}

/// A request, or with another proof its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Join {
    /// What the end that is called has told the caller to name it by, or 0.
    pub(crate) token: u64,
    /// That of the connection.
    pub(crate) tos: u8,
    /// What the link is for.
    pub(crate) purpose: Purpose,
    /// It counts the caller's requests, so that one which comes late is known for it.
    pub(crate) epoch: u32,
    /// A keyed hash of the rest, and of the path.
    pub(crate) proof: u64,
}

impl Join {
    /// Asks for the monitor of the first path, on which the two ends then make their key.
    pub(crate) const PLAIN_MONITOR: Self = Self {
        token: 0,
        tos: 0,
        purpose: Purpose::Monitor,
        epoch: 0,
        proof: 0,
    };

    /// Whether it has no proof, and so has to come from a privileged port.
    pub(crate) fn is_plain(&self) -> bool {
        self.token == 0
    }

    /// The bytes to send.
    pub(crate) fn encode(&self) -> [u8; HEADER_LEN] {
        zerocopy::transmute!(RawJoin {
            token: self.token.into(),
            mark: MARK,
            tos: self.tos,
            purpose: self.purpose as u8,
            epoch: self.epoch.into(),
            zeros: [0; 8],
            flags: CONGESTION_MAP,
            more_zeros: [0; 7],
            second_mark: MARK,
            reserved: [0; 6],
            proof: self.proof.into(),
        })
    }

    /// Reads the start of `bytes`, if that is one.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let raw: RawJoin = Reader(bytes).take()?;
        let purposes = [
            Purpose::Monitor,
            Purpose::Stay,
            Purpose::Planned,
            Purpose::Failover,
        ];
        let join = Self {
            token: raw.token.get(),
            tos: raw.tos,
            purpose: *purposes.get(usize::from(raw.purpose))?,
            epoch: raw.epoch.get(),
            proof: raw.proof.get(),
        };
        ([raw.mark, raw.second_mark] == [MARK; 2]).then_some(join)
    }
}
