// SPDX-License-Identifier: GPL-2.0

//! The header that starts every frame of the C module's protocol.

use super::{
    super::{
        Envelope,
        Violation, //
    },
    Encoded,
    Reader, //
};

pub(crate) const HEADER_LEN: usize = 48;
/// The payload of every fragment but a message's last.
pub(crate) const FRAGMENT: usize = 4096;
pub(crate) const FRAME_SIZE: usize = HEADER_LEN + FRAGMENT;

/// The C module recognises a map only if no other flag is set.
pub(crate) const CONGESTION_MAP: u8 = 0x01;
pub(crate) const ACK_REQUIRED: u8 = 0x02;
pub(crate) const RETRANSMITTED: u8 = 0x04;

const CHECKSUM_AT: usize = 30;

const EXTENSION_VERSION: u8 = 1;
const EXTENSION_USED_KEY: u8 = 2;
const EXTENSION_COOKIE: u8 = 3;
const EXTENSION_BYTE_COUNT: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) envelope: Envelope,
    pub(crate) ack: u64,
    pub(crate) flags: u8,
}

impl Header {
    pub(crate) fn encode(&self) -> [u8; HEADER_LEN] {
        let envelope = &self.envelope;
        let mut out = Encoded::<HEADER_LEN>::new();
        out.put(&envelope.sequence.to_be_bytes())
            .put(&self.ack.to_be_bytes())
            .put(&envelope.len.to_be_bytes())
            .put(&envelope.source_port.to_be_bytes())
            .put(&envelope.dest_port.to_be_bytes())
            .put(&[self.flags])
            // Credits, padding and checksum.
            .put(&[0; 7]);
        if let Some(key) = envelope.used_key {
            out.put(&[EXTENSION_USED_KEY]).put(&key.to_be_bytes());
        }
        if envelope.cookie != 0 {
            // The key, which is the cookie's low half, goes first.
            let halves = envelope.cookie.rotate_left(32);
            out.put(&[EXTENSION_COOKIE]).put(&halves.to_be_bytes());
        }
        let mut bytes = out.bytes;
        let checksum = !ones_complement_sum(&bytes);
        bytes[CHECKSUM_AT..CHECKSUM_AT + 2].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    pub(crate) fn parse(frame: &[u8]) -> Result<Self, Violation> {
        let bytes = Reader(frame).array::<HEADER_LEN>()?;
        let mut reader = Reader(&bytes);
        let (sequence, ack) = (reader.u64()?, reader.u64()?);
        let mut envelope = Envelope {
            sequence,
            len: reader.u32()?,
            source_port: reader.u16()?,
            dest_port: reader.u16()?,
            ..Envelope::default()
        };
        let flags = reader.u8()?;
        let _credits_and_padding = reader.array::<5>()?;
        if reader.u16()? != 0 && ones_complement_sum(&bytes) != u16::MAX {
            return Err(Violation::Checksum);
        }
        // The list ends with the header, at type 0, or at a type whose length is not known.
        while let Ok(true) = parse_extension(&mut reader, &mut envelope) {}
        Ok(Self {
            envelope,
            ack,
            flags,
        })
    }
}

fn parse_extension(reader: &mut Reader<'_>, envelope: &mut Envelope) -> Result<bool, Violation> {
    match reader.u8()? {
        EXTENSION_USED_KEY => envelope.used_key = Some(reader.u32()?),
        EXTENSION_COOKIE => envelope.cookie = reader.u64()?.rotate_left(32),
        EXTENSION_VERSION => _ = reader.u32()?,
        EXTENSION_BYTE_COUNT => _ = reader.u64()?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn ones_complement_sum(bytes: &[u8; HEADER_LEN]) -> u16 {
    let mut reader = Reader(bytes);
    let mut sum = 0u64;
    while let Ok(word) = reader.u32() {
        sum += u64::from(word);
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}
