// SPDX-License-Identifier: GPL-2.0

//! Answers the peer's cookie checks, and registers the aliases that they need.

use super::{
    super::{
        aliases::{
            Alias,
            Order, //
        },
        permissions::Permissions, //
    },
    Link, //
};
use crate::{
    proto::{
        rdma::{
            ring::Signal,
            Verdict, //
        },
        region::AccessKind, //
    },
    sys::{
        cleanup::Deferred,
        rdma::PostError, //
    },
    transport::{
        Action,
        Cause,
        Events,
        Flow, //
    }, //
};
use core::mem;

/// How far the alias has come that the peer's check waits for.
pub(super) enum Aliasing {
    /// No check waits.
    None,
    /// The worker has to make it.
    Wanted(Order),
    /// Its registration has to be posted.
    Made(Deferred<Alias>),
    /// That has to complete.
    Posted(Deferred<Alias>),
    /// There will be none.
    Failed,
}

impl<E: Events> Link<E> {
    /// Gives the peer's check its verdict, if there is a check and that can be done now.
    #[inline(always)]
    pub(super) fn answer_check(&mut self) {
        self.protocol.answer_check(|check| {
            self.activity.has_operation = true;
            self.activity.has_unrepeatable |= check.access.kind == AccessKind::Atomic;
            match mem::replace(&mut self.aliasing, Aliasing::None) {
                Aliasing::None => {}
                Aliasing::Posted(alias) if alias.region().is_open() => {
                    self.permissions.add_alias(alias)
                }
                Aliasing::Failed => return Verdict::Refused,
                waiting => {
                    self.aliasing = waiting;
                    return Verdict::Pending;
                }
            }
            let found = Permissions::judge(&self.permissions, self.qp.domain(), &self.key, check);
            found.unwrap_or_else(|order| {
                self.aliasing = Aliasing::Wanted(order);
                Verdict::Pending
            })
        });
    }

    /// Takes the alias that a check waits for a step further.
    #[cold]
    pub(super) fn advance_alias(&mut self) -> Result<Flow, Cause> {
        match &self.aliasing {
            Aliasing::Made(alias) if !self.protocol.ring().is_full() => {
                match self.qp.register(alias.region()) {
                    Ok(()) => {
                        self.aliasing = Aliasing::Posted(alias.clone());
                        self.protocol.registration_sent();
                        self.posted(Signal::Routine, 0);
                    }
                    Err(PostError::NoMemory) => self.aliasing = Aliasing::Failed,
                    Err(PostError::Fatal(error)) => return Err(Cause::Failed(Action::Post, error)),
                }
            }
            _ => {}
        }
        self.answer_check();
        Ok(match self.aliasing {
            Aliasing::Wanted(_) => Flow::NeedsWorker,
            _ => Flow::Done,
        })
    }
}
