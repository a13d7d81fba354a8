// SPDX-License-Identifier: GPL-2.0

//! The ways in which a peer can break the protocol.

use core::fmt;

/// What was wrong with a frame. Each of these ends the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    /// The bytes end inside the part that is named.
    Truncated(Layout),
    /// A classic header does not match its checksum.
    Checksum,
    /// A message has this length, which is above [`super::MAX_MESSAGE`].
    MessageTooLong(u32),
    /// A classic fragment of another message came before the end of this one.
    InterleavedMessage { sequence: u64 },
    /// A classic message began between the fragments of a congestion map.
    MessageInsideMap,
    /// A classic congestion map began between the fragments of a message.
    MapInsideMessage,
    /// A native frame continues a message with only this many bytes, and does not end it.
    ShortContinuation(usize),
    /// A native frame was sent without a credit.
    NoCredit,
    /// A grant of this many credits takes their number above the limit.
    ExcessGrant(u16),
    /// The peer states this window, which is below the minimum.
    WindowTooSmall(u16),
    /// The peer acknowledges this sequence number, which was never sent.
    UnsentAcknowledged(u64),
    /// A native message has this sequence number, which was received before.
    RepeatedSequence(u64),
    /// A native message has the highest sequence number, after which the count would wrap.
    SequenceExhausted,
    /// A classic congestion map states this length, which is not that of a map.
    MapLength(u32),
    /// A fragment of a classic congestion map has only this many bytes.
    ShortMapFragment(usize),
    /// A congestion update is for this group of ports, which does not exist.
    UnknownGroup(u16),
    /// The first native frame is not a greeting.
    MissingGreeting,
    /// A greeting came on a link that is open.
    SecondGreeting,
    /// A greeting states generation 0, which stands for none.
    ZeroGeneration,
    /// A greeting states this frame size, which is below the minimum.
    FrameSizeTooSmall(u32),
    /// A native frame has these flags, which are not defined.
    UnknownFrameFlags(u8),
    /// A native record has these flags, which are not defined.
    UnknownRecordFlags(u8),
    /// A cookie check names this kind of access, which is not defined.
    UnknownAccess(u8),
    /// A cookie check came before the last one was answered.
    SecondCheck,
    /// An answer came to no cookie check, or says both yes and no.
    StrayAnswer,
    /// A native frame on a stream states this length, which is too short or too long.
    FrameLength(u32),
    /// A classic header on a stream has flags or fields that the C module never sends.
    NotClassic,
}

/// A part of what a peer sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The private data of a connection request or reply.
    Hello,
    /// The header of a frame, in either mode.
    FrameHeader,
    /// The payload of a classic fragment.
    Payload,
    /// A native congestion update.
    Update,
    /// A native greeting.
    Greeting,
    /// A native cookie check.
    Check,
    /// The header of a native record.
    Record,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated(layout) => write!(f, "a truncated {layout}"),
            Self::Checksum => f.write_str("a header with a wrong checksum"),
            Self::MessageTooLong(len) => write!(f, "a message of {len} bytes"),
            Self::InterleavedMessage { sequence } => {
                write!(f, "another message inside message {sequence}")
            }
            Self::MessageInsideMap => f.write_str("a message inside a congestion map"),
            Self::MapInsideMessage => f.write_str("a congestion map inside a message"),
            Self::ShortContinuation(len) => write!(f, "a continuation of only {len} bytes"),
            Self::NoCredit => f.write_str("a frame without a credit"),
            Self::ExcessGrant(grant) => write!(f, "an excessive grant of {grant} credits"),
            Self::WindowTooSmall(window) => write!(f, "a window of only {window}"),
            Self::UnsentAcknowledged(sequence) => {
                write!(f, "an acknowledgement of unsent message {sequence}")
            }
            Self::RepeatedSequence(sequence) => write!(f, "a repeat of message {sequence}"),
            Self::SequenceExhausted => f.write_str("a sequence number that would wrap"),
            Self::MapLength(len) => write!(f, "a congestion map of {len} bytes"),
            Self::ShortMapFragment(len) => write!(f, "a map fragment of only {len} bytes"),
            Self::UnknownGroup(group) => write!(f, "an update for unknown port group {group}"),
            Self::MissingGreeting => f.write_str("a frame before the greeting"),
            Self::SecondGreeting => f.write_str("a second greeting"),
            Self::ZeroGeneration => f.write_str("a greeting with generation 0"),
            Self::FrameSizeTooSmall(size) => write!(f, "a frame size of only {size}"),
            Self::UnknownFrameFlags(flags) => write!(f, "unknown frame flags {flags:#04x}"),
            Self::UnknownRecordFlags(flags) => write!(f, "unknown record flags {flags:#04x}"),
            Self::UnknownAccess(kind) => write!(f, "a check of unknown access {kind}"),
            Self::SecondCheck => f.write_str("a check before the last was answered"),
            Self::FrameLength(len) => write!(f, "a frame of {len} bytes"),
            Self::NotClassic => f.write_str("bytes that are no header"),
            Self::StrayAnswer => f.write_str("an answer that fits no check"),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hello => "handshake",
            Self::FrameHeader => "frame header",
            Self::Payload => "fragment",
            Self::Update => "congestion update",
            Self::Greeting => "greeting",
            Self::Check => "cookie check",
            Self::Record => "record header",
        })
    }
}
