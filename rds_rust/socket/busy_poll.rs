// SPDX-License-Identifier: GPL-2.0

//! `SO_BUSY_POLL`: a reader that finds nothing polls a completion queue itself before it sleeps.

use super::Socket;
use crate::{
    proto::address::{
        ConnectionKey,
        Transport, //
    },
    sys::{
        clock::LocalInstant,
        task, //
    }, //
};
use kernel::prelude::*;

impl Socket {
    /// Polls the connection that the socket last received from, until there is something to read or
    /// the time is up. A call that `may_wait` not polls once. Returns whether it has polled.
    #[inline]
    pub(super) fn busy_poll(&self, may_wait: bool) -> bool {
        let Some(limit) = self.sock.busy_poll_time() else {
            return false;
        };
        let source = self.state.lock().inbound.source();
        let connection = source.and_then(|(peer, tos)| {
            let local = self.bound().ok()?.rdma_address()?;
            let connections = self.namespace.connections();
            connections.receiving(&ConnectionKey {
                local,
                peer,
                tos,
                transport: Transport::Rdma,
            })
        });
        let Some(connection) = connection else {
            return false;
        };
        let began = LocalInstant::now();
        loop {
            connection.busy_poll();
            if !may_wait
                || self.has_news()
                || current!().signal_pending()
                || LocalInstant::now().since(began) >= limit
            {
                return true;
            }
            task::relax();
        }
    }
}
