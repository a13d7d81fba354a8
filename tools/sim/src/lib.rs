// SPDX-License-Identifier: GPL-2.0

//! Host tests of `rds_rust/proto`, which this crate compiles from the module's own source.

// Parts of it serve only the kernel side.
#[allow(dead_code, unused_imports)]
#[path = "../../../rds_rust/proto/mod.rs"]
mod proto;

#[cfg(test)]
mod random;
#[cfg(test)]
mod rig;
#[cfg(test)]
mod storage;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;
