// SPDX-License-Identifier: GPL-2.0

//! Host tests of `rds_rust/proto` and a little of `sys`, compiled from the module's own source.

#![cfg(any(test, feature = "fuzz"))]
// The fuzz targets need only a part of what the tests do.
#![cfg_attr(not(test), allow(dead_code))]

// Parts of it serve only the kernel side.
#[allow(dead_code, unused_imports)]
#[path = "../../../rds_rust/proto/mod.rs"]
mod proto;

pub mod fuzz;
#[cfg(test)]
mod pair;
#[cfg(test)]
mod random;
mod rig;
mod storage;
mod stream_rig;
#[cfg(test)]
mod sys;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;
