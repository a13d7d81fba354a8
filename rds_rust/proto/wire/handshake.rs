// SPDX-License-Identifier: GPL-2.0

//! The private data of a connection request and of its reply, which picks the wire mode.

use super::{
    super::{
        address::Path,
        Mode,
        Violation, //
    },
    Encoded,
    Reader, //
};
use core::net::IpAddr;

/// All that an InfiniBand request can hold, and the size of the IPv6 layout.
pub(crate) const MAX_LEN: usize = 56;

/// The data of a rejection. The C module tries again only if this reads as 0 or 1.
pub(crate) const REJECTION: [u8; 4] = [0; 4];

/// What the C module proposes. Every version has the same frames.
const PROPOSED: [u8; 2] = [3, 1];
const SUPPORTED_MINORS: u16 = 0b11;

/// Fills the structure's last four bytes, which the C module sends as zeros and ignores, together
/// with the highest native version that the sender speaks.
const NATIVE_MARK: [u8; 3] = *b"RSN";
const NATIVE_VERSION: u8 = 1;

/// The rdma_cm port on which a node listens.
pub(crate) fn port(ip: IpAddr) -> u16 {
    match ip {
        IpAddr::V4(_) => 18634,
        IpAddr::V6(_) => 16385,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) sender: IpAddr,
    pub(crate) receiver: IpAddr,
    /// Major and minor version of the classic protocol.
    pub(crate) version: [u8; 2],
    pub(crate) minors: u16,
    pub(crate) tos: u8,
    pub(crate) mode: Mode,
}

impl Hello {
    pub(crate) fn request(path: &Path) -> Self {
        Self {
            sender: path.local.ip,
            receiver: path.peer.ip,
            version: PROPOSED,
            minors: SUPPORTED_MINORS,
            tos: path.tos,
            mode: Mode::Native,
        }
    }

    /// The answer to this request, if the two ends have a version in common.
    pub(crate) fn reply(&self) -> Option<Self> {
        let version = match self.version {
            PROPOSED => PROPOSED,
            [4, _] if self.minors & 0b10 != 0 => [4, 1],
            [4, _] if self.minors & 0b01 != 0 => [4, 0],
            [0, _] => [4, 0],
            _ => return None,
        };
        Some(Self {
            sender: self.receiver,
            receiver: self.sender,
            version,
            minors: SUPPORTED_MINORS,
            ..*self
        })
    }

    /// Whether this is a reply that a connecting node can work with.
    pub(crate) fn is_usable_reply(&self) -> bool {
        self.version >= PROPOSED || self.version[0] == 0
    }

    pub(crate) fn encode(&self) -> Encoded<MAX_LEN> {
        let mut out = Encoded::new();
        for ip in [self.sender, self.receiver] {
            match ip {
                IpAddr::V4(ip) => out.put(&ip.octets()),
                IpAddr::V6(ip) => out.put(&ip.octets()),
            };
        }
        out.put(&self.version)
            .put(&self.minors.to_be_bytes())
            .put(&[self.tos])
            // Reserved bytes, the last sequence received, and credits: offering any would stall a
            // C peer that has `flow_control` set.
            .put(&[0; 15]);
        match self.mode {
            Mode::Classic => out.put(&[0; 4]),
            Mode::Native => out.put(&NATIVE_MARK).put(&[NATIVE_VERSION]),
        };
        out
    }

    pub(crate) fn parse(data: &[u8], ipv6: bool) -> Result<Self, Violation> {
        let mut reader = Reader(data);
        let mut ip = || match ipv6 {
            true => reader.array::<16>().map(IpAddr::from),
            false => reader.array::<4>().map(IpAddr::from),
        };
        let (sender, receiver) = (ip()?, ip()?);
        let (version, minors, tos) = (reader.array()?, reader.u16()?, reader.u8()?);
        let _unused = reader.array::<15>()?;
        // A later version is answered with this one, which its sender must still speak.
        let native = reader.array()? == NATIVE_MARK && reader.u8()? >= NATIVE_VERSION;
        Ok(Self {
            sender,
            receiver,
            version,
            minors,
            tos,
            mode: if native { Mode::Native } else { Mode::Classic },
        })
    }
}
