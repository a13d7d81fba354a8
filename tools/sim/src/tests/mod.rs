// SPDX-License-Identifier: GPL-2.0

mod failure_modes;
mod schedules;
#[cfg(feature = "search")]
mod search;
mod unit;
