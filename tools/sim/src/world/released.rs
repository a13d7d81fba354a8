// SPDX-License-Identifier: GPL-2.0

//! What makes a node one of version 0.1.0: it states no features, and sees none of its peer's.

const GREETING: u8 = 0x01;
/// Any other flag would end its link.
const KNOWN_FLAGS: u8 = 0x0f;
/// Where a greeting's frame has the features.
const FEATURES: std::ops::Range<usize> = 44..48;

/// Applies to each native frame that it sends or receives.
pub(super) fn pass(frame: &mut [u8]) {
    assert!(
        frame[0] & !KNOWN_FLAGS == 0,
        "version 0.1.0 meets a flag that it does not know"
    );
    if frame[0] & GREETING != 0 {
        frame[FEATURES].fill(0);
    }
}
