// SPDX-License-Identifier: GPL-2.0

//! Takes the requests that reach a namespace's listeners to their connections.

use super::{
    connections::Owner,
    Member,
    Namespace, //
};
use crate::{
    connection::{
        Host,
        Paths, //
    },
    proto::{
        address::{
            ConnectionKey,
            Transport, //
        },
        path::Joined,
        wire::join::Purpose, //
    },
    stats::Counter,
    transport::{
        Incoming,
        Listening,
        Taken, //
    }, //
};
use kernel::sync::Arc;

/// A namespace, as its listeners hold it.
pub(super) struct Requests<S: Member>(pub(super) Arc<Namespace<S>>);

impl<S: Member> Requests<S> {
    /// Leaves a request for its connection, which is made if need be. A join comes with its `paths`.
    fn offer(&self, incoming: Incoming<'_>, paths: Option<(Arc<Paths>, Joined)>) -> Option<()> {
        let route = |key: ConnectionKey| {
            let connections = &self.0.connections;
            connections
                .route(self.0.clone(), key, key.role_of_listener(), Owner::Peers)
                .ok()
        };
        let Some((paths, joined)) = paths else {
            return route(incoming.key())?.offer(incoming, None);
        };
        if joined.reply.purpose == Purpose::Monitor {
            return Paths::monitor(&paths, joined.path)
                .ok()?
                .offer(incoming, Some(joined));
        }
        // Two addresses have one connection over TCP.
        let is_tcp = paths.first().transport == Transport::Tcp;
        let route = route(paths.first().key(if is_tcp { 0 } else { joined.reply.tos }))?;
        route.place(&paths, false).ok()?;
        route.offer(incoming, Some(joined))
    }
}

impl<S: Member> Listening for Requests<S> {
    fn take(&self, incoming: Incoming<'_>) -> Taken {
        let (key, directory) = (incoming.key(), &self.0.directory);
        let admitted = match incoming.join() {
            None => directory.admits_plain(&key).then_some(None),
            Some((join, origin)) => {
                let host: Arc<dyn Host> = self.0.clone();
                directory.admit(&host, &key, &join, origin).map(Some)
            }
        };
        match admitted {
            Some(paths) => self
                .offer(incoming, paths)
                .map_or(Taken::NotNow, |()| Taken::Kept),
            None => {
                self.0.counters().count(Counter::PathRefused);
                Taken::Refused
            }
        }
    }

    fn awaits(&self, key: &ConnectionKey, port: u16) -> bool {
        let connection = self.0.connections.receiving(key);
        connection.is_some_and(|connection| connection.awaits(port))
    }

    fn changed(&self, has_new_port: bool) {
        self.0.review_groups();
        if has_new_port {
            self.0
                .connections
                .iter(None)
                .for_each(|one| one.port_came_up());
        }
    }
}
