// SPDX-License-Identifier: GPL-2.0

//! Time, in whole milliseconds. The caller reads the clock, and sums saturate.

use core::ops::Add;

/// A reading of any clock that does not go back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Instant(u64);

impl Instant {
    /// The instant so many milliseconds after the clock's start.
    pub(crate) const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// The milliseconds since the clock's start.
    pub(crate) const fn as_millis(self) -> u64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is in fact later.
    pub(crate) const fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Duration(u64);

impl Duration {
    /// No time at all.
    pub(crate) const ZERO: Self = Self(0);

    /// So many milliseconds.
    pub(crate) const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// The length in milliseconds.
    pub(crate) const fn as_millis(self) -> u64 {
        self.0
    }
}
