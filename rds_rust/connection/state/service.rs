// SPDX-License-Identifier: GPL-2.0

//! Suspending a connection, and closing one that is evicted or given up.

use super::Locked;
use crate::{
    proto::{
        lifecycle::{
            Demand,
            Phase, //
        },
        session::ReceiveState, //
    },
    session::congestion::Map,
    sys::compat::EISCONN,
    transport::{
        Cause,
        Session, //
    }, //
};
use kernel::prelude::*;

/// Whether a connection makes and accepts links.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::connection) enum Service {
    /// It does.
    Open,
    /// It does not for now.
    Suspended,
    /// It never will again.
    Closed,
}

impl Locked<'_> {
    /// Opens, suspends or closes the connection. One that is closed stays so.
    pub(in crate::connection) fn set_service(&mut self, service: Service) {
        if self.state.service == Service::Closed {
            return;
        }
        self.state.service = service;
        let has_work = match service {
            Service::Open => self.state.session.demand() == Demand::Pending,
            Service::Suspended | Service::Closed => {
                self.fail(Cause::Closed);
                self.state.pending.has_request()
            }
        };
        if has_work {
            self.connection.work.run_now();
        }
    }

    /// Sets how far the peer's messages have been delivered. It precedes the first link.
    pub(in crate::connection) fn set_receive_state(&mut self, sequence: ReceiveState) {
        self.state.session.protocol_mut().resume(sequence);
    }

    /// How far they have been, if the connection is down and nothing waits in it.
    pub(in crate::connection) fn idle_state(&self) -> Option<ReceiveState> {
        let state = &*self.state;
        let is_idle = state.lifecycle.phase() == Phase::Down
            // Whoever is giving it up also takes it out of the table.
            && !self.is_closed()
            && state.session.outbox().is_empty()
            // A message that could not be queued has yet to give its room back.
            && state.session.protocol().allowance.usage().1 == 0
            && !state.pending.has_request();
        is_idle.then(|| state.session.protocol().receive_state())
    }

    /// Like [`Self::idle_state`], and closes the connection if so. Sockets may keep it for long,
    /// so its session is freed.
    pub(in crate::connection) fn close_if_idle(&mut self) -> Option<ReceiveState> {
        let sequence = self.idle_state()?;
        self.set_service(Service::Closed);
        (self.state.session, self.state.placed) =
            (Session::new(self.connection.counters.clone()), None);
        Some(sequence)
    }

    /// Closes a connection that has no link, whatever waits in it. Fails with `ENOENT` if it is
    /// closed already, and with `EISCONN` if messages can flow.
    pub(in crate::connection) fn close_if_down(&mut self) -> Result {
        if self.is_closed() {
            return Err(ENOENT);
        } else if self.is_up() || !self.connection.has_links() {
            return Err(EISCONN);
        }
        self.set_service(Service::Closed);
        Ok(())
    }

    /// See [`Session::discard`]. The worker has stopped.
    pub(in crate::connection) fn discard(&mut self) -> bool {
        self.state.session.discard()
    }

    /// Follows that. It forgets the peer's ports and paths, and returns how far it has received.
    pub(in crate::connection) fn forget_peer(&mut self) -> ReceiveState {
        self.state.placed = None;
        let session = &mut self.state.session;
        session.provide_peer_map(Map::new(KVec::new()));
        session.protocol_mut().outbox.trim();
        session.protocol().receive_state()
    }

    /// Whether it has been closed, so that another connection may have its key.
    #[inline(always)]
    pub(in crate::connection) fn is_closed(&self) -> bool {
        self.state.service == Service::Closed
    }
}
