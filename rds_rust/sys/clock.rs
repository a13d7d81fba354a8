// SPDX-License-Identifier: GPL-2.0

//! What [`kernel::time`] lacks. Everything here may be called in any context but an NMI.

use super::bindings;
use kernel::time::{
    msecs_to_jiffies,
    ClockSource,
    Delta,
    Jiffies,
    Monotonic,
    RealTime, //
};

/// The reading of the monotonic clock, which [`kernel::time::Instant`] does not give out.
#[inline]
pub(crate) fn since_boot() -> Delta {
    Delta::from_nanos(Monotonic::ktime_get())
}

/// The wall clock: the time since 1970.
#[inline]
pub(crate) fn since_epoch() -> Delta {
    Delta::from_nanos(RealTime::ktime_get())
}

/// A timeout in whole milliseconds, rounded up so that it does not end early. A negative one is 0.
pub(super) fn to_msecs(timeout: Delta) -> u32 {
    let micros = u64::try_from(timeout.as_micros_ceil()).unwrap_or(0);
    u32::try_from(micros.div_ceil(1000)).unwrap_or(u32::MAX)
}

/// A timeout in jiffies, rounded as by [`to_msecs`].
pub(super) fn to_jiffies(timeout: Delta) -> Jiffies {
    msecs_to_jiffies(to_msecs(timeout))
}

/// A reading of `jiffies`, which costs a load. Two must be under 49 days apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct CoarseInstant(u32);

impl CoarseInstant {
    /// Reads the clock.
    #[inline(always)]
    pub(crate) fn now() -> Self {
        // SAFETY: It is an aligned word that C reads in the same way, at any time.
        Self(unsafe { (&raw const bindings::jiffies).read_volatile() } as u32)
    }

    /// The time since this.
    pub(crate) fn elapsed(self) -> Delta {
        let jiffies = i64::from(Self::now().0.wrapping_sub(self.0));
        Delta::from_millis(jiffies * 1000 / i64::from(bindings::CONFIG_HZ))
    }
}

/// A reading of `local_clock()`, which is cheap but may drift a little between CPUs.
#[derive(Clone, Copy)]
pub(crate) struct LocalInstant(u64);

impl LocalInstant {
    /// Reads this CPU's clock.
    #[inline]
    pub(crate) fn now() -> Self {
        // SAFETY: It can be called at any time.
        Self(unsafe { bindings::rds_rust_local_clock() })
    }

    /// The time from `earlier` to this. It is zero where drift would make it negative.
    pub(crate) fn since(self, earlier: Self) -> Delta {
        Delta::from_nanos(i64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(i64::MAX))
    }
}
