// SPDX-License-Identifier: GPL-2.0

//! The header that starts every frame of the C module's protocol.

use super::{
    super::{
        Header,
        Layout,
        Violation, //
    },
    Encoded,
    Reader, //
};
use zerocopy::{
    byteorder::{
        little_endian,
        network_endian::{
            U16,
            U32,
            U64, //
        }, //
    },
    IntoBytes as _, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// The length of a frame's header.
pub(crate) const HEADER_LEN: usize = size_of::<RawHeader>();
/// The payload of every fragment but a message's last.
pub(crate) const FRAGMENT_SIZE: usize = 4096;
/// The size of a receive buffer.
pub(crate) const FRAME_SIZE: usize = HEADER_LEN + FRAGMENT_SIZE;

/// The C module recognises a map only if no other flag is set.
pub(crate) const CONGESTION_MAP: u8 = 0x01;
/// The sender asks for an acknowledgement.
pub(crate) const ACK_REQUIRED: u8 = 0x02;
/// The message may have been sent on an earlier link.
pub(crate) const RETRANSMITTED: u8 = 0x04;

/// The bytes that a header has for extensions.
pub(super) const EXTENSION_SPACE: usize = 16;
const EXTENSION_VERSION: u8 = 1;
const EXTENSION_USED_KEY: u8 = 2;
const EXTENSION_COOKIE: u8 = 3;
const EXTENSION_BYTE_COUNT: u8 = 4;

/// The C module's `struct rds_header`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct RawHeader {
    pub(super) sequence: U64,
    pub(super) ack: U64,
    pub(super) len: U32,
    pub(super) source_port: U16,
    pub(super) dest_port: U16,
    pub(super) flags: u8,
    pub(super) credits: u8,
    pub(super) padding: [u8; 4],
    /// The internet checksum of the header, or 0 for none.
    pub(super) checksum: U16,
    /// A list of types, each followed by its value.
    pub(super) extensions: [u8; EXTENSION_SPACE],
}

/// The value of [`EXTENSION_COOKIE`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawCookie {
    key: U32,
    start: U32,
}

/// The header of a frame. Every fragment of a message repeats it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FrameHeader {
    /// The message that the frame belongs to.
    pub(crate) message: Header,
    /// The last sequence number that the sender has received.
    pub(crate) ack: u64,
    /// [`CONGESTION_MAP`], or any of [`ACK_REQUIRED`] and [`RETRANSMITTED`].
    pub(crate) flags: u8,
}

impl FrameHeader {
    /// The header as it goes on the wire, with its checksum.
    pub(crate) fn encode(&self) -> RawHeader {
        let message = &self.message;
        let mut extensions = Encoded::<EXTENSION_SPACE>::new();
        if let Some(key) = message.used_key {
            extensions.put(&EXTENSION_USED_KEY).put(&U32::new(key));
        }
        if message.cookie != 0 {
            extensions.put(&EXTENSION_COOKIE).put(&RawCookie {
                key: U32::new(message.cookie as u32),
                start: U32::new((message.cookie >> 32) as u32),
            });
        }
        let mut raw = RawHeader {
            sequence: message.sequence.into(),
            ack: self.ack.into(),
            len: message.len.into(),
            source_port: message.source_port.into(),
            dest_port: message.dest_port.into(),
            flags: self.flags,
            credits: 0,
            padding: [0; 4],
            checksum: U16::ZERO,
            extensions: extensions.bytes,
        };
        raw.checksum = U16::new(!ones_complement_sum(&raw));
        raw
    }

    /// Reads the header at the start of `frame`, and verifies its checksum.
    pub(crate) fn parse(frame: &[u8]) -> Result<Self, Violation> {
        let raw: RawHeader = Reader(frame).read(Layout::FrameHeader)?;
        if raw.checksum.get() != 0 && ones_complement_sum(&raw) != u16::MAX {
            return Err(Violation::Checksum);
        }
        let mut message = Header {
            sequence: raw.sequence.get(),
            len: raw.len.get(),
            source_port: raw.source_port.get(),
            dest_port: raw.dest_port.get(),
            ..Header::default()
        };
        let mut extensions = Reader(&raw.extensions);
        while parse_extension(&mut extensions, &mut message).is_some() {}
        Ok(Self {
            message,
            ack: raw.ack.get(),
            flags: raw.flags,
        })
    }
}

/// Takes one extension. The list ends with the header, at type 0, or at a type whose length is not
/// known, and then the result is `None`.
fn parse_extension(reader: &mut Reader<'_>, message: &mut Header) -> Option<()> {
    match reader.take::<u8>()? {
        EXTENSION_USED_KEY => message.used_key = Some(reader.take::<U32>()?.get()),
        EXTENSION_COOKIE => {
            let RawCookie { key, start } = reader.take()?;
            message.cookie = (u64::from(start.get()) << 32) | u64::from(key.get());
        }
        EXTENSION_VERSION => _ = reader.take::<U32>()?,
        EXTENSION_BYTE_COUNT => _ = reader.take::<U64>()?,
        _ => return None,
    }
    Some(())
}

/// The groups of ports in one fragment of a congestion map, which alone is little-endian.
pub(crate) fn parse_map_fragment(
    payload: &[u8],
) -> Result<impl Iterator<Item = u64> + '_, Violation> {
    let too_short = Violation::ShortMapFragment(payload.len());
    let mut reader = Reader(payload.get(..FRAGMENT_SIZE).ok_or(too_short)?);
    Ok(core::iter::from_fn(move || {
        reader.take().map(little_endian::U64::get)
    }))
}

fn ones_complement_sum(raw: &RawHeader) -> u16 {
    let mut reader = Reader(raw.as_bytes());
    let mut sum = 0u64;
    while let Some(word) = reader.take::<U32>() {
        sum += u64::from(word.get());
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}
