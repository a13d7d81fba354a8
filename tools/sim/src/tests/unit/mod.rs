// SPDX-License-Identifier: GPL-2.0

//! One part of the protocol layer at a time.

mod address;
mod allowance;
mod classic;
mod congestion;
mod control;
mod credits;
mod deque;
mod keys;
mod lifecycle;
mod list;
mod native;
mod operation;
mod outbox;
mod quota;
mod recovery;
mod region;
mod ring;
mod violations;
mod wire;
