// SPDX-License-Identifier: GPL-2.0

//! Sizes and times on the command line.

use anyhow::{ensure, Result};
use std::time::Duration;

/// Room for a sequence number or a time.
pub const MIN_MESSAGE: usize = size_of::<u64>();
pub const MAX_MESSAGE: usize = 1 << 20;

pub fn bytes(text: &str) -> Result<usize> {
    let size = parse_size::Config::new().with_binary().parse_size(text)?;
    Ok(size.try_into()?)
}

pub fn message_size(text: &str) -> Result<usize> {
    check_message_size(bytes(text)?)
}

pub fn payload_size(text: &str) -> Result<usize> {
    let size = bytes(text)?;
    ensure!(size <= MAX_MESSAGE, "a datagram is at most 1M");
    Ok(size)
}

pub fn check_message_size(size: usize) -> Result<usize> {
    let allowed = MIN_MESSAGE..=MAX_MESSAGE;
    ensure!(allowed.contains(&size), "a size is from 8 bytes to 1M");
    Ok(size)
}

pub fn seconds(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?)?;
    let allowed = Duration::from_micros(1)..=Duration::from_secs(86_400);
    ensure!(allowed.contains(&time), "a time is from 1 us to a day");
    Ok(time)
}

#[test]
fn sizes_are_binary_and_bounded() {
    assert_eq!(message_size("256K").unwrap(), 262_144);
    for bad in ["7", "1025K", "-1", "big"] {
        assert!(message_size(bad).is_err(), "{bad}");
    }
}
