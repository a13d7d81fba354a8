// SPDX-License-Identifier: GPL-2.0

//! One part of the protocol layer at a time.

mod address;
mod allowance;
mod classic;
mod coalescing;
mod congestion;
mod control;
mod credits;
mod deque;
mod keys;
mod lifecycle;
mod list;
mod native;
mod notices;
mod operation;
mod outbox;
mod paths;
mod quota;
mod reassembly;
mod recovery;
mod recycler;
mod region;
mod ring;
mod small_buffers;
mod tcp;
mod translation;
mod violations;
mod wire;
