// SPDX-License-Identifier: GPL-2.0

mod damage;
mod failover;
mod failure_modes;
#[cfg(feature = "handoffs")]
mod handoffs;
mod isolation;
mod schedules;
#[cfg(feature = "search")]
mod search;
mod slow_link;
mod streams;
mod unit;

const SOL_RDS: i32 = 276;

/// A `cmsghdr`, and a structure of 64-bit fields.
fn cmsg(level: i32, kind: i32, fields: &[u64]) -> Vec<u8> {
    let len = size_of::<usize>() + 2 * size_of::<i32>() + size_of_val(fields);
    let mut bytes = len.to_ne_bytes().to_vec();
    bytes.extend([level, kind].into_iter().flat_map(i32::to_ne_bytes));
    bytes.extend(fields.iter().flat_map(|field| field.to_ne_bytes()));
    bytes
}
