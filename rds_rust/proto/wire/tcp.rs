// SPDX-License-Identifier: GPL-2.0

//! What only TCP carries: classic headers without a checksum, probes, the hello that chooses the
//! mode, and the length in front of a native frame.

use super::{
    super::{
        lifecycle::Origin,
        Header,
        Violation,
        MAX_MESSAGE, //
    },
    classic::{
        RawHeader,
        ACK_REQUIRED,
        CONGESTION_MAP,
        EXTENSION_SPACE,
        HEADER_LEN,
        RETRANSMITTED, //
    },
    Encoded,
    Reader, //
};
use zerocopy::{
    byteorder::network_endian::{
        U16,
        U32, //
    },
    FromZeros as _, //
};

/// The port that a node listens on, in both families.
pub(crate) const PORT: u16 = 16385;
/// The most streams that the C module has between two addresses.
pub(crate) const LANES: usize = 8;
/// The RDS port that probes come from, and that their answers go to.
pub(crate) const PROBE_PORT: u16 = 1;
/// The longest native frame, without its length.
pub(crate) const FRAME_SIZE: usize = 65536;
/// The size of that length.
pub(crate) const LENGTH_LEN: usize = 4;

/// This module calls from [`CALLER_PORTS`] ports that take privilege, from this one up. They are
/// below those of RDMA, which are TCP's too on iWARP.
const FIRST_CALLER_PORT: u16 = 128;
/// How many ports it takes turns at.
pub(crate) const CALLER_PORTS: u32 = 16;

const EXTENSION_LANES: u8 = 5;
const EXTENSION_GENERATION: u8 = 6;
const EXTENSION_PORT_LANES: u8 = 8;
/// A type from 16 up ends the C module's parsing in silence.
const MARK: [u8; 4] = *b"\x80RSN";
const VERSION: u8 = 1;

/// A classic header as it is on the wire.
pub(crate) type Bytes = [u8; HEADER_LEN];

/// The source port of the attempt with this `number`. To the C module it names lane 0.
pub(crate) fn caller_port(number: u32) -> u16 {
    FIRST_CALLER_PORT + (number % CALLER_PORTS) as u16 * LANES as u16
}

/// The lane that a source `port` names.
pub(crate) fn lane_of(port: u16) -> usize {
    usize::from(port) % LANES
}

/// Who can have called from `port`.
pub(crate) fn origin(port: u16) -> Origin {
    match port {
        ..1024 => Origin::Privileged,
        _ => Origin::Unproven,
    }
}

/// What a probe or its answer says of its sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Probe {
    /// The lanes that it has, or 0 if it does not say.
    pub(crate) lanes: u16,
    /// It is new for each load of the module, or is 0.
    pub(crate) generation: u32,
    /// Its source ports name its lanes.
    pub(crate) has_port_lanes: bool,
}

impl Probe {
    /// The header of a probe with this `sequence` number, or that of an answer.
    pub(crate) fn encode(&self, sequence: u64, is_answer: bool) -> Bytes {
        let mut extensions = Encoded::<EXTENSION_SPACE>::new();
        if self.lanes != 0 {
            extensions.put(&EXTENSION_LANES).put(&U16::new(self.lanes));
        }
        extensions
            .put(&EXTENSION_GENERATION)
            .put(&U32::new(self.generation));
        if self.has_port_lanes {
            extensions.put(&EXTENSION_PORT_LANES).put(&0u8);
        }
        let probe = Header::new(0, PROBE_PORT, 0);
        let header = if is_answer { probe.pong() } else { probe };
        let mut raw = raw(&Header { sequence, ..header }, 0);
        raw.extensions = extensions.bytes;
        zerocopy::transmute!(raw)
    }

    /// Reads the extensions of a header, up to one that no probe has.
    pub(crate) fn parse(bytes: &Bytes) -> Self {
        let raw: RawHeader = zerocopy::transmute!(*bytes);
        let (mut reader, mut probe) = (Reader(&raw.extensions), Self::default());
        while probe.parse_extension(&mut reader).is_some() {}
        probe
    }

    fn parse_extension(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        match reader.take::<u8>()? {
            EXTENSION_LANES => self.lanes = reader.take::<U16>()?.get(),
            EXTENSION_GENERATION => self.generation = reader.take::<U32>()?.get(),
            EXTENSION_PORT_LANES => self.has_port_lanes = reader.take::<u8>().is_some(),
            _ => return None,
        }
        Some(())
    }
}

/// What the first [`HEADER_LEN`] bytes of a stream say of its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    /// They are a hello, and native frames follow.
    Native,
    /// They are a hello that turns a request down, since the sender's own has won.
    Rejection,
    /// They begin a frame of the C module's.
    Classic,
}

impl Opening {
    /// Fails if they are none of these. Any later version can speak this one.
    pub(crate) fn parse(bytes: &Bytes) -> Result<Self, Violation> {
        let (header, flags) = parse_header(bytes)?;
        let raw: RawHeader = zerocopy::transmute!(*bytes);
        match (raw.extensions.strip_prefix(&MARK), flags) {
            (Some([VERSION..=u8::MAX, 0, ..]), CONGESTION_MAP) if header.len == 0 => {
                Ok(Self::Native)
            }
            (Some([VERSION..=u8::MAX, 1, ..]), CONGESTION_MAP) if header.len == 0 => {
                Ok(Self::Rejection)
            }
            (Some(_), _) => Err(Violation::NotClassic),
            // So a stream of zeros is not taken for a peer.
            (None, _) if header.is_probe() && flags != CONGESTION_MAP => Err(Violation::NotClassic),
            (None, _) => Ok(Self::Classic),
        }
    }
}

/// What this module opens a stream with. The C module takes it for a congestion map of the wrong
/// length, and ignores it.
pub(crate) fn hello(is_rejection: bool) -> Bytes {
    let mut extensions = Encoded::<EXTENSION_SPACE>::new();
    extensions.put(&MARK).put(&[VERSION, is_rejection.into()]);
    let mut raw = raw(&Header::default(), CONGESTION_MAP);
    raw.extensions = extensions.bytes;
    zerocopy::transmute!(raw)
}

fn raw(header: &Header, flags: u8) -> RawHeader {
    RawHeader {
        sequence: header.sequence.into(),
        len: header.len.into(),
        source_port: header.source_port.into(),
        dest_port: header.dest_port.into(),
        flags,
        ..RawHeader::new_zeroed()
    }
}

/// The header that goes before a message or a congestion map.
pub(crate) fn encode_header(header: &Header, flags: u8) -> Bytes {
    zerocopy::transmute!(raw(header, flags))
}

/// Reads that, and its flags.
pub(crate) fn parse_header(bytes: &Bytes) -> Result<(Header, u8), Violation> {
    let raw: RawHeader = zerocopy::transmute!(*bytes);
    let header = Header {
        sequence: raw.sequence.get(),
        len: raw.len.get(),
        source_port: raw.source_port.get(),
        dest_port: raw.dest_port.get(),
        ..Header::default()
    };
    if raw.flags & !(CONGESTION_MAP | ACK_REQUIRED | RETRANSMITTED) != 0 || raw.padding != [0; 4] {
        return Err(Violation::NotClassic);
    } else if header.size() > MAX_MESSAGE {
        return Err(Violation::MessageTooLong(header.len));
    }
    Ok((header, raw.flags))
}
