// SPDX-License-Identifier: GPL-2.0

//! Native frames: a header, congestion updates, then a greeting, a cookie check or records.

use super::{
    super::{
        control::Cookie,
        notice::Notice,
        region::{
            Access,
            AccessKind, //
        },
        Header,
        Layout,
        Violation,
        MAX_MESSAGE, //
    },
    Encoded,
    Reader, //
};
use zerocopy::byteorder::network_endian::{
    U16,
    U32,
    U64, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// The size of a receive buffer: a whole number of packets at every path MTU.
pub(crate) const FRAME_SIZE: usize = 16384;
/// The smallest frame size that a greeting may state.
pub(crate) const MIN_FRAME_SIZE: usize = 8192;
/// The size of a receive buffer that a frame grants as [`SMALL_GRANT`].
pub(crate) const SMALL_FRAME_SIZE: usize = 4096;
/// The least of a message that a frame may continue it with, unless that ends it. This bounds the
/// buffers that one message can hold.
pub(crate) const MIN_CONTINUATION: usize = SMALL_FRAME_SIZE - 128;

/// The length of a [`FrameHeader`].
pub(crate) const HEADER_LEN: usize = size_of::<RawHeader>();
/// The length of an [`Update`].
pub(crate) const UPDATE_LEN: usize = size_of::<RawUpdate>();
/// The most updates that this module puts in one frame.
pub(crate) const MAX_UPDATES: usize = 8;
/// The length of a [`Greeting`].
pub(crate) const GREETING_LEN: usize = size_of::<RawGreeting>();
/// The length of a cookie check.
pub(crate) const CHECK_LEN: usize = size_of::<RawCheck>();
/// The length of a cookie.
pub(crate) const COOKIE_LEN: usize = size_of::<U64>();
/// The length of a record's header without a cookie or a used key.
pub(crate) const RECORD_LEN: usize = size_of::<RawRecord>();
const MAX_RECORD_LEN: usize = RECORD_LEN + 8 + 4;

/// The body is a [`Greeting`].
pub(crate) const GREETING: u8 = 0x01;
/// Acknowledge at once.
pub(crate) const ACK_REQUEST: u8 = 0x02;
/// This frame took the sender's last credit for data, or a small buffer has cut it short.
pub(crate) const THROTTLED: u8 = 0x04;
/// Every congested port has now been named on this link; any other is clear.
pub(crate) const MAP_COMPLETE: u8 = 0x08;
/// A cookie check follows the updates. Only a peer with [`ANSWERS_CHECKS`] is sent one.
pub(crate) const CHECK: u8 = 0x10;
/// The access that the last check named would succeed.
pub(crate) const ALLOWED: u8 = 0x20;
/// It would not.
pub(crate) const REFUSED: u8 = 0x40;
/// The sender's receive buffers are small. Only a link with [`SMALL_BUFFERS`] has it.
pub(crate) const SMALL_GRANT: u8 = 0x80;

/// A feature: the sender answers cookie checks.
pub(crate) const ANSWERS_CHECKS: u32 = 0x1;
/// A feature: the sender's connection requests come from privileged ports.
pub(crate) const PRIVILEGED_PORTS: u32 = 0x2;
/// A feature: the sender keeps to the allowance that frames state.
pub(crate) const KEEPS_ALLOWANCE: u32 = 0x4;
/// A feature: the sender knows [`SMALL_GRANT`]. Buffers are posted before the greeting, so it is
/// the handshake that settles this one.
pub(crate) const SMALL_BUFFERS: u32 = 0x8;
/// A feature: the sender knows joins, and translates cookies.
pub(crate) const PATHS: u32 = 0x10;
/// A feature: the sender reads the [`Notice`] of a greeting.
pub(crate) const NOTICES: u32 = 0x20;
/// The features that this module has.
pub(crate) const FEATURES: u32 =
    ANSWERS_CHECKS | PRIVILEGED_PORTS | KEEPS_ALLOWANCE | SMALL_BUFFERS | PATHS | NOTICES;

const HAS_COOKIE: u32 = 1 << 24;
const HAS_USED_KEY: u32 = 1 << 25;
const LENGTH_MASK: u32 = (1 << 24) - 1;

/// A [`FrameHeader`] on the wire.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHeader {
    flags: u8,
    updates: u8,
    grant: U16,
    window: U16,
    allowance: U16,
    ack: U64,
}

/// An [`Update`] on the wire.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawUpdate {
    group: U16,
    congested: U64,
}

/// A [`Greeting`] on the wire.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawGreeting {
    generation: U64,
    peer_generation: U64,
    received: U64,
    frame_size: U32,
    /// The notice in the first byte, and the features in the other three.
    notice_and_features: U32,
}

/// An [`Access`] on the wire.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawCheck {
    cookie: U64,
    offset: U64,
    len: U32,
    kind: u8,
    translates: u8,
    reserved: [u8; 2],
}

/// The fixed part of a record's header. The cookie and the used key follow, if it has them.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawRecord {
    sequence: U64,
    /// Flags in the first byte, and the length in the other three.
    flags_and_len: U32,
    source_port: U16,
    dest_port: U16,
}

/// What every frame starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrameHeader {
    /// Any of the flags from [`GREETING`] to [`SMALL_GRANT`].
    pub(crate) flags: u8,
    /// How many [`Update`]s follow.
    pub(crate) updates: u8,
    /// Receives posted since the last frame.
    pub(crate) grant: u16,
    /// How many credits the other end should hold at most.
    pub(crate) window: u16,
    /// How much the other end may have unacknowledged, in units of 4 KiB. Version 0.1.0 sends 0.
    pub(crate) allowance: u16,
    /// The last sequence number that the sender has received.
    pub(crate) ack: u64,
}

impl FrameHeader {
    /// Appends the header to `out`.
    #[inline(always)]
    pub(crate) fn encode<const N: usize>(&self, out: &mut Encoded<N>) {
        out.put(&RawHeader {
            flags: self.flags,
            updates: self.updates,
            grant: self.grant.into(),
            window: self.window.into(),
            allowance: self.allowance.into(),
            ack: self.ack.into(),
        });
    }

    /// Takes a header.
    #[inline(always)]
    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        let raw: RawHeader = reader.read(Layout::FrameHeader)?;
        Ok(Self {
            flags: raw.flags,
            updates: raw.updates,
            grant: raw.grant.get(),
            window: raw.window.get(),
            allowance: raw.allowance.get(),
            ack: raw.ack.get(),
        })
    }
}

/// The state of the 64 ports from `64 * group` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    /// The group of ports.
    pub(crate) group: u16,
    /// A bit for each of them that is congested.
    pub(crate) congested: u64,
}

impl Update {
    /// Appends the update to `out`.
    pub(crate) fn encode<const N: usize>(&self, out: &mut Encoded<N>) {
        out.put(&RawUpdate {
            group: self.group.into(),
            congested: self.congested.into(),
        });
    }

    /// Takes an update. The caller checks that the group exists.
    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        let raw: RawUpdate = reader.read(Layout::Update)?;
        Ok(Self {
            group: raw.group.get(),
            congested: raw.congested.get(),
        })
    }
}

/// The first frame in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    /// Names the sender's sequence state. It changes when that state is lost.
    pub(crate) generation: u64,
    /// The generation of the other end that `received` counts in, or 0.
    pub(crate) peer_generation: u64,
    /// The last sequence number that the sender has received, or 0.
    pub(crate) received: u64,
    /// The size of the sender's receive buffers.
    pub(crate) frame_size: u32,
    /// Why the sender's last open link ended, if it knows.
    pub(crate) notice: Option<Notice>,
    /// What the sender can do beyond version 1. Those of a later release are ignored.
    pub(crate) features: u32,
}

impl Greeting {
    /// Appends the greeting to `out`.
    pub(crate) fn encode<const N: usize>(&self, out: &mut Encoded<N>) {
        let notice = self.notice.map_or(0, |notice| notice as u32);
        out.put(&RawGreeting {
            generation: self.generation.into(),
            peer_generation: self.peer_generation.into(),
            received: self.received.into(),
            frame_size: self.frame_size.into(),
            notice_and_features: ((notice << 24) | (self.features & 0xff_ffff)).into(),
        });
    }

    /// Takes a greeting, and checks its generation and frame size.
    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        let raw: RawGreeting = reader.read(Layout::Greeting)?;
        let [notice, a, b, c] = raw.notice_and_features.to_bytes();
        let greeting = Self {
            generation: raw.generation.get(),
            peer_generation: raw.peer_generation.get(),
            received: raw.received.get(),
            frame_size: raw.frame_size.get(),
            notice: Notice::from_number(notice),
            features: u32::from_be_bytes([0, a, b, c]),
        };
        if greeting.generation == 0 {
            return Err(Violation::ZeroGeneration);
        } else if (greeting.frame_size as usize) < MIN_FRAME_SIZE {
            return Err(Violation::FrameSizeTooSmall(greeting.frame_size));
        }
        Ok(greeting)
    }
}

/// A cookie check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Check {
    /// It asks whether this would succeed.
    pub(crate) access: Access,
    /// It also asks for the cookie that the region has on the link's device.
    pub(crate) translates: bool,
}

/// Appends a check.
pub(crate) fn encode_check<const N: usize>(check: &Check, out: &mut Encoded<N>) {
    let access = &check.access;
    out.put(&RawCheck {
        cookie: access.cookie.0.into(),
        offset: access.offset.into(),
        len: access.len.into(),
        kind: match access.kind {
            AccessKind::Read => 0,
            AccessKind::Write => 1,
            AccessKind::Atomic => 2,
        },
        translates: check.translates.into(),
        reserved: [0; 2],
    });
}

/// Takes a check.
pub(crate) fn parse_check(reader: &mut Reader<'_>) -> Result<Check, Violation> {
    let raw: RawCheck = reader.read(Layout::Check)?;
    let access = Access {
        kind: match raw.kind {
            0 => AccessKind::Read,
            1 => AccessKind::Write,
            2 => AccessKind::Atomic,
            other => return Err(Violation::UnknownAccess(other)),
        },
        cookie: Cookie(raw.cookie.get()),
        offset: raw.offset.get(),
        len: raw.len.get(),
    };
    Ok(Check {
        access,
        translates: raw.translates != 0,
    })
}

/// Appends the cookie that answers a check which [`Check::translates`].
pub(crate) fn encode_cookie<const N: usize>(cookie: Cookie, out: &mut Encoded<N>) {
    out.put(&U64::new(cookie.0));
}

/// Takes that.
pub(crate) fn parse_cookie(reader: &mut Reader<'_>) -> Result<Cookie, Violation> {
    Ok(Cookie(reader.read::<U64>(Layout::Check)?.get()))
}

/// Whether the header of `frame` announces any [`Update`].
#[inline(always)]
pub(crate) fn has_updates(frame: &[u8]) -> bool {
    matches!(Reader(frame).take(), Some(RawHeader { updates: 1.., .. }))
}

/// The length of the record header that [`encode_record`] makes.
#[inline(always)]
pub(crate) fn record_len(header: &Header) -> usize {
    RECORD_LEN + 8 * usize::from(header.cookie != 0) + 4 * usize::from(header.used_key.is_some())
}

/// The fixed part of the header that [`encode_record`] makes. It is the whole for a message that has
/// neither a cookie nor a used key.
#[inline(always)]
pub(crate) fn plain_record(header: &Header) -> [u8; RECORD_LEN] {
    let flag = |flag, condition| if condition { flag } else { 0 };
    let flags =
        flag(HAS_COOKIE, header.cookie != 0) | flag(HAS_USED_KEY, header.used_key.is_some());
    zerocopy::transmute!(RawRecord {
        sequence: header.sequence.into(),
        flags_and_len: (header.len | flags).into(),
        source_port: header.source_port.into(),
        dest_port: header.dest_port.into(),
    })
}

/// The header that goes before a message's payload. It never spans two frames.
#[inline(always)]
pub(crate) fn encode_record(header: &Header) -> Encoded<MAX_RECORD_LEN> {
    let mut out = Encoded::new();
    out.put(&plain_record(header));
    if header.cookie != 0 {
        out.put(&U64::new(header.cookie));
    }
    if let Some(key) = header.used_key {
        out.put(&U32::new(key));
    }
    out
}

/// The header at the start of `bytes`, if it is that of a record without a cookie or a used key.
#[inline(always)]
pub(crate) fn parse_plain_record(bytes: &[u8]) -> Option<Header> {
    let raw: RawRecord = Reader(bytes).take()?;
    let header = Header {
        sequence: raw.sequence.get(),
        len: raw.flags_and_len.get(),
        source_port: raw.source_port.get(),
        dest_port: raw.dest_port.get(),
        ..Header::default()
    };
    (header.size() <= MAX_MESSAGE).then_some(header)
}

/// The headers of such records that lie side by side in `bytes`. The last may be cut short.
#[inline(always)]
pub(crate) fn plain_records(mut bytes: &[u8]) -> impl Iterator<Item = Header> + '_ {
    core::iter::from_fn(move || {
        let header = parse_plain_record(bytes)?;
        bytes = bytes.get(RECORD_LEN + header.size()..).unwrap_or_default();
        Some(header)
    })
}

/// Whether a cookie follows this fixed part of a record's header.
pub(crate) fn has_cookie(record: &[u8; RECORD_LEN]) -> bool {
    let raw: RawRecord = zerocopy::transmute!(*record);
    raw.flags_and_len.get() & HAS_COOKIE != 0
}

/// Takes the header of a record, and checks its flags and length.
#[inline(always)]
pub(crate) fn parse_record(reader: &mut Reader<'_>) -> Result<Header, Violation> {
    let raw: RawRecord = reader.read(Layout::Record)?;
    let word = raw.flags_and_len.get();
    let mut header = Header {
        sequence: raw.sequence.get(),
        len: word & LENGTH_MASK,
        source_port: raw.source_port.get(),
        dest_port: raw.dest_port.get(),
        ..Header::default()
    };
    let unknown = word & !(LENGTH_MASK | HAS_COOKIE | HAS_USED_KEY);
    if unknown != 0 {
        return Err(Violation::UnknownRecordFlags((unknown >> 24) as u8));
    }
    if header.size() > MAX_MESSAGE {
        return Err(Violation::MessageTooLong(header.len));
    }
    if word & HAS_COOKIE != 0 {
        header.cookie = reader.read::<U64>(Layout::Record)?.get();
    }
    if word & HAS_USED_KEY != 0 {
        header.used_key = Some(reader.read::<U32>(Layout::Record)?.get());
    }
    Ok(header)
}
