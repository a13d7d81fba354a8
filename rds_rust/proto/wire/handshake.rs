// SPDX-License-Identifier: GPL-2.0

//! The private data of a connection request and of its reply, which picks the wire mode.

use super::{
    super::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        lifecycle::Origin,
        rdma::TransportType,
        Layout,
        Mode,
        Violation, //
    },
    join::Join,
    native::{
        FEATURES,
        PRIVILEGED_PORTS,
        SMALL_BUFFERS, //
    },
    Encoded,
    Reader, //
};
use core::net::IpAddr;
use zerocopy::byteorder::network_endian::U16;
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// All that an InfiniBand request can hold, and the size of the IPv6 layout.
pub(crate) const MAX_LEN: usize = 56;

/// The data of a rejection. The C module tries again only if the first four bytes read as 0 or 1.
/// The native mark and the features follow them.
pub(crate) const REJECTION: [u8; 8] = {
    let [r, s, n] = NATIVE_MARK;
    [0, 0, 0, 0, r, s, n, FEATURES as u8]
};

/// That of one which the node would have accepted, had it been able to make the link.
pub(crate) const CANNOT_ACCEPT: [u8; 9] = {
    let [a, b, c, d, r, s, n, features] = REJECTION;
    [a, b, c, d, r, s, n, features, 1]
};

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

/// The ports below this one can be bound only with privilege.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// Who can have sent a request from this port.
pub(crate) fn origin(source_port: u16) -> Origin {
    match source_port {
        1..FIRST_UNPRIVILEGED_PORT => Origin::Privileged,
        _ => Origin::Unproven,
    }
}

/// Where the requests come from of the node that has sent a rejection with this private `data`.
pub(crate) fn origin_of_rejecter(data: &[u8]) -> Origin {
    match data {
        [_, _, _, _, r, s, n, features, ..]
            if [*r, *s, *n] == NATIVE_MARK && u32::from(*features) & PRIVILEGED_PORTS != 0 =>
        {
            Origin::Privileged
        }
        _ => Origin::Unproven,
    }
}

/// Whether a rejection with this private `data` is [`CANNOT_ACCEPT`].
pub(crate) fn cannot_accept(data: &[u8]) -> bool {
    matches!(data, [_, _, _, _, r, s, n, _, 1, ..] if [*r, *s, *n] == NATIVE_MARK)
}

/// The port from which a connection makes its attempt of this `number`, after so many `failures`.
///
/// On iWARP it is a TCP port, and no two links to one peer can share it. So each TOS has three of
/// its own, which it takes in turn while TCP closes the last. If those are taken, it moves on.
pub(crate) fn source_port(tos: u8, number: u32, failures: u32) -> u16 {
    const FIRST: u32 = 256;
    let index = u32::from(tos) + 256 * (number % 3) + failures / 3;
    (FIRST + index % (u32::from(FIRST_UNPRIVILEGED_PORT) - FIRST)) as u16
}

/// What follows the two addresses in the C module's `union rds_ib_conn_priv`, up to its last field.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHello {
    version: [u8; 2],
    minors: U16,
    tos: u8,
    /// The features that have to be settled before the greeting. Version 0.1.0 sends 0.
    features: u8,
    reserved: [u8; 2],
    /// The last sequence number received, which this module neither states nor believes.
    ack: [u8; 8],
    /// Offering any would stall a C peer that has `flow_control` set.
    credits: [u8; 4],
}

/// Why a connection request is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// Its private data is too short.
    Truncated,
    /// The two ends have no version in common.
    Version,
    /// Its private data names other addresses than the connection manager does.
    AddressMismatch,
    /// An address is not unicast, or is a loopback address.
    Unroutable,
    /// It asks for classic mode on a device that is not known to allow that.
    NeedsCredits,
}

/// Decides on the request with this private `data`, from `peer` to `local` on `device`, which is
/// `None` if it is not known. Returns the connection that the request is for, and the reply.
pub(crate) fn answer(
    data: &[u8],
    local: Address,
    peer: Address,
    device: Option<TransportType>,
) -> Result<(ConnectionKey, Hello), Refusal> {
    let request = Hello::parse(data, local.ip).map_err(|_| Refusal::Truncated)?;
    let reply = request.reply().ok_or(Refusal::Version)?;
    let key = ConnectionKey {
        transport: Transport::Rdma,
        local,
        peer,
        tos: request.tos,
    };
    if (request.sender, request.receiver) != (peer.ip, local.ip) {
        Err(Refusal::AddressMismatch)
    } else if !local.is_unicast() || !peer.is_unicast() || key.has_loopback_address() {
        Err(Refusal::Unroutable)
    } else if request.mode == Mode::Classic && device.and_then(|d| reply.mode_on(d)).is_none() {
        Err(Refusal::NeedsCredits)
    } else {
        Ok((key, reply))
    }
}

/// What accepts a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// That to a [`Hello`].
    Hello(Hello),
    /// That to a [`Join`], which has this proof.
    Join(u64),
}

/// The reply in this private `data`, if it is whole and has a version that this end speaks.
pub(crate) fn parse_reply(data: &[u8], key: &ConnectionKey) -> Option<Reply> {
    if let Some(join) = Join::parse(data) {
        return Some(Reply::Join(join.proof));
    }
    let reply = Hello::parse(data, key.peer.ip).ok()?;
    (reply.version >= PROPOSED || reply.version[0] == 0).then_some(Reply::Hello(reply))
}

/// The private data of a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    /// The address of the node that sends it.
    pub(crate) sender: IpAddr,
    /// The address of the other node.
    pub(crate) receiver: IpAddr,
    /// Major and minor version of the classic protocol.
    pub(crate) version: [u8; 2],
    /// A bit for each minor version that the sender supports.
    pub(crate) minors: u16,
    /// The type of service.
    pub(crate) tos: u8,
    /// The mode that a request offers, or that a reply settles on.
    pub(crate) mode: Mode,
    /// It likewise offers, or settles on, [`SMALL_BUFFERS`].
    pub(crate) small_buffers: bool,
}

impl Hello {
    /// The request that this module sends for `key`.
    pub(crate) fn request(key: &ConnectionKey) -> Self {
        Self {
            sender: key.local.ip,
            receiver: key.peer.ip,
            version: PROPOSED,
            minors: SUPPORTED_MINORS,
            tos: key.tos,
            mode: Mode::Native,
            small_buffers: true,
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

    /// The mode of the link that this leads to, unless that is unsafe on `transport`. Classic mode
    /// has no credits, and the first SEND that found no receive would end an iWARP connection.
    pub(crate) fn mode_on(&self, transport: TransportType) -> Option<Mode> {
        (self.mode == Mode::Native || transport != TransportType::Iwarp).then_some(self.mode)
    }

    /// The private data to send.
    pub(crate) fn encode(&self) -> Encoded<MAX_LEN> {
        let mut out = Encoded::new();
        for ip in [self.sender, self.receiver] {
            match ip {
                IpAddr::V4(ip) => out.put(&ip.octets()),
                IpAddr::V6(ip) => out.put(&ip.octets()),
            };
        }
        out.put(&RawHello {
            version: self.version,
            minors: self.minors.into(),
            tos: self.tos,
            features: u8::from(self.small_buffers) * SMALL_BUFFERS as u8,
            reserved: [0; 2],
            ack: [0; 8],
            credits: [0; 4],
        });
        match self.mode {
            Mode::Classic => out.put(&[0u8; 4]),
            Mode::Native => out.put(&NATIVE_MARK).put(&NATIVE_VERSION),
        };
        out
    }

    /// Reads private data in the layout for the address family of `family`.
    pub(crate) fn parse(data: &[u8], family: IpAddr) -> Result<Self, Violation> {
        let mut reader = Reader(data);
        let mut ip = || match family {
            IpAddr::V4(_) => reader.read::<[u8; 4]>(Layout::Hello).map(IpAddr::from),
            IpAddr::V6(_) => reader.read::<[u8; 16]>(Layout::Hello).map(IpAddr::from),
        };
        let (sender, receiver) = (ip()?, ip()?);
        let raw: RawHello = reader.read(Layout::Hello)?;
        // A later version is answered with this one, which its sender must still speak.
        let native = reader.read::<[u8; 3]>(Layout::Hello)? == NATIVE_MARK
            && reader.read::<u8>(Layout::Hello)? >= NATIVE_VERSION;
        Ok(Self {
            sender,
            receiver,
            version: raw.version,
            minors: raw.minors.get(),
            tos: raw.tos,
            mode: if native { Mode::Native } else { Mode::Classic },
            small_buffers: native && u32::from(raw.features) & SMALL_BUFFERS != 0,
        })
    }
}
