// SPDX-License-Identifier: GPL-2.0

//! Converts between the kernel's time and that of `proto`, which reads no clock.

use crate::{
    proto::time::{
        Duration,
        Instant, //
    },
    sys::clock, //
};
use kernel::time::Delta;

/// The monotonic clock, as `proto` takes it.
///
/// Context: any.
pub(crate) fn now() -> Instant {
    Instant::from_millis(clock::since_boot().as_millis().unsigned_abs())
}

/// A delay that `proto` has chosen, as the kernel takes it.
pub(crate) fn delta(duration: Duration) -> Delta {
    Delta::from_millis(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX))
}
