// SPDX-License-Identifier: GPL-2.0

//! Native frames: a header, congestion updates, then a greeting or a stretch of records.

use super::{
    super::{
        Envelope,
        Violation,
        MAX_MESSAGE, //
    },
    Encoded,
    Reader, //
};

/// The size of a receive buffer: a whole number of packets at every path MTU.
pub(crate) const FRAME_SIZE: usize = 16384;
/// The smallest frame size that a greeting may state.
pub(crate) const MIN_FRAME_SIZE: usize = 8192;
/// The least of a message that a frame may continue it with, unless that ends it. This bounds the
/// buffers that one message can hold.
pub(crate) const MIN_CONTINUATION: usize = 4096;

pub(crate) const HEADER_LEN: usize = 16;
pub(crate) const UPDATE_LEN: usize = 10;
pub(crate) const MAX_UPDATES: usize = 8;
pub(crate) const RECORD_LEN: usize = 16;
const MAX_RECORD_LEN: usize = RECORD_LEN + 8 + 4;
const GREETING_LEN: usize = 32;

/// The body is a [`Greeting`].
pub(crate) const GREETING: u8 = 0x01;
/// Acknowledge at once.
pub(crate) const ACK_REQUEST: u8 = 0x02;
/// This frame took the sender's last credit for data.
pub(crate) const THROTTLED: u8 = 0x04;
/// Every congested port has now been named on this link; any other is clear.
pub(crate) const MAP_COMPLETE: u8 = 0x08;
const KNOWN_FLAGS: u8 = GREETING | ACK_REQUEST | THROTTLED | MAP_COMPLETE;

const HAS_COOKIE: u32 = 1 << 24;
const HAS_USED_KEY: u32 = 1 << 25;
const LENGTH_MASK: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) flags: u8,
    /// How many [`Update`]s follow.
    pub(crate) updates: u8,
    /// Receives posted since the last frame.
    pub(crate) grant: u16,
    /// How many credits the other end should hold at most.
    pub(crate) window: u16,
    pub(crate) ack: u64,
}

impl Header {
    pub(crate) fn encode<const N: usize>(&self, out: &mut Encoded<N>) {
        out.put(&[self.flags, self.updates])
            .put(&self.grant.to_be_bytes())
            .put(&self.window.to_be_bytes())
            .put(&[0; 2])
            .put(&self.ack.to_be_bytes());
    }

    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        let [flags, updates] = reader.array()?;
        let (grant, window, _reserved) = (reader.u16()?, reader.u16()?, reader.u16()?);
        if flags & !KNOWN_FLAGS != 0 {
            return Err(Violation::Flags);
        }
        Ok(Self {
            flags,
            updates,
            grant,
            window,
            ack: reader.u64()?,
        })
    }
}

/// The state of the 64 ports from `64 * group` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    pub(crate) group: u16,
    pub(crate) congested: u64,
}

impl Update {
    pub(crate) fn encode<const N: usize>(&self, out: &mut Encoded<N>) {
        out.put(&self.group.to_be_bytes())
            .put(&self.congested.to_be_bytes());
    }

    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        Ok(Self {
            group: reader.u16()?,
            congested: reader.u64()?,
        })
    }
}

/// The first frame in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    /// Names the sender's sequence state. It changes when that state is lost.
    pub(crate) incarnation: u64,
    /// The incarnation of the other end that `received` counts in, or 0.
    pub(crate) peer_incarnation: u64,
    pub(crate) received: u64,
    /// The size of the sender's receive buffers.
    pub(crate) frame_size: u32,
}

impl Greeting {
    pub(crate) fn encode(&self) -> Encoded<GREETING_LEN> {
        let mut out = Encoded::new();
        out.put(&self.incarnation.to_be_bytes())
            .put(&self.peer_incarnation.to_be_bytes())
            .put(&self.received.to_be_bytes())
            .put(&self.frame_size.to_be_bytes())
            // Feature bits: none is defined, and those of a later release are ignored.
            .put(&[0; 4]);
        out
    }

    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        let greeting = Self {
            incarnation: reader.u64()?,
            peer_incarnation: reader.u64()?,
            received: reader.u64()?,
            frame_size: reader.u32()?,
        };
        let _features = reader.u32()?;
        if greeting.incarnation == 0 || (greeting.frame_size as usize) < MIN_FRAME_SIZE {
            return Err(Violation::Greeting);
        }
        Ok(greeting)
    }
}

/// The length of the record header that [`encode_record`] makes.
pub(crate) fn record_len(envelope: &Envelope) -> usize {
    RECORD_LEN
        + 8 * usize::from(envelope.cookie != 0)
        + 4 * usize::from(envelope.used_key.is_some())
}

/// The header that goes before a message's payload. It never spans two frames.
#[inline]
pub(crate) fn encode_record(envelope: &Envelope) -> Encoded<MAX_RECORD_LEN> {
    let mut word = envelope.len;
    if envelope.cookie != 0 {
        word |= HAS_COOKIE;
    }
    if envelope.used_key.is_some() {
        word |= HAS_USED_KEY;
    }
    let mut out = Encoded::new();
    out.put(&envelope.sequence.to_be_bytes())
        .put(&word.to_be_bytes())
        .put(&envelope.source_port.to_be_bytes())
        .put(&envelope.dest_port.to_be_bytes());
    if envelope.cookie != 0 {
        out.put(&envelope.cookie.to_be_bytes());
    }
    if let Some(key) = envelope.used_key {
        out.put(&key.to_be_bytes());
    }
    out
}

#[inline]
pub(crate) fn parse_record(reader: &mut Reader<'_>) -> Result<Envelope, Violation> {
    let (sequence, word) = (reader.u64()?, reader.u32()?);
    let mut envelope = Envelope {
        sequence,
        len: word & LENGTH_MASK,
        source_port: reader.u16()?,
        dest_port: reader.u16()?,
        ..Envelope::default()
    };
    if word & !(LENGTH_MASK | HAS_COOKIE | HAS_USED_KEY) != 0 {
        return Err(Violation::Flags);
    }
    if envelope.size() > MAX_MESSAGE {
        return Err(Violation::Length);
    }
    if word & HAS_COOKIE != 0 {
        envelope.cookie = reader.u64()?;
    }
    if word & HAS_USED_KEY != 0 {
        envelope.used_key = Some(reader.u32()?);
    }
    Ok(envelope)
}
