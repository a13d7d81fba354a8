// SPDX-License-Identifier: GPL-2.0

//! Pinning the memory of one call, within its user's `RLIMIT_MEMLOCK`.

use super::{
    send::Blocking,
    Socket, //
};
use crate::{
    stats::Counter,
    sys::{
        cleanup::Deferred,
        memlock::{
            Term,
            Waiter, //
        },
        pinned::{
            Access,
            UserMemory,
            UserRange, //
        }, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Memory that is to be pinned.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) ranges: &'a [UserRange],
    pub(super) access: Access,
    pub(super) term: Term,
}

/// Pins all that is `wanted`. If the user's operations hold the room for it, it waits for those.
pub(super) fn pin<const N: usize>(
    socket: &Socket,
    wanted: [Option<Wanted<'_>>; N],
    blocking: &mut Blocking<'_>,
) -> Result<[Option<Deferred<UserMemory>>; N]> {
    let mut has_flushed = false;
    let pinned = loop {
        match try_pin(socket, &wanted) {
            Err(EAGAIN) => {
                socket.counters.count(Counter::SendMemlockFull);
                blocking.wait(socket, || !socket.account.awaits_unpinning())?;
            }
            // A region that has been used up counts against the limit until a worker frees it.
            Err(ENOMEM) if !has_flushed => {
                socket.cleanup().flush();
                has_flushed = true;
            }
            result => break result?,
        }
    };
    let mut deferred = [const { None }; N];
    for (to, from) in deferred.iter_mut().zip(pinned) {
        let new = from.map(|(memory, _)| Deferred::new(memory, socket.cleanup()));
        *to = new.transpose()?;
    }
    Ok(deferred)
}

/// Only a pinned page can be told from those that are charged already, so pinning comes first.
fn try_pin<const N: usize>(
    socket: &Socket,
    wanted: &[Option<Wanted<'_>>; N],
) -> Result<[Option<(UserMemory, Term)>; N]> {
    let mut pinned = [const { None }; N];
    for (to, wanted) in pinned.iter_mut().zip(wanted) {
        if let Some(wanted) = wanted {
            *to = Some((UserMemory::pin(wanted.ranges, wanted.access)?, wanted.term));
        }
    }
    socket.memlock.charge(&mut pinned, || -> Arc<dyn Waiter> {
        socket.account.begin_awaiting_unpinning();
        socket.account.clone()
    })?;
    Ok(pinned)
}
