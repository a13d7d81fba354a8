// SPDX-License-Identifier: GPL-2.0

//! A path's monitor: a connection that reaches no socket, and whose messages are probes.

use super::{
    super::{
        Connection,
        Host,
        Pacing, //
    },
    Directory,
    Monitor,
    Paths, //
};
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey, //
        },
        path::{
            Path,
            State, //
        },
        time::Instant,
        wire::offer::{
            self,
            Offer, //
        },
        Header,
        Role, //
    },
    session::{
        delivery::{
            Data,
            Delivery,
            PortChange,
            Ports,
            Receiver,
            Refusal, //
        },
        payload::FragCache, //
    },
    time,
    transport::{
        self,
        Body,
        Message, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl Paths {
    /// Finds the monitor of `path`, or makes it.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn monitor(this: &Arc<Self>, path: Path) -> Result<Arc<Connection>> {
        if let Some(monitor) = this.shared.lock().monitor(path) {
            return Ok(monitor.connection.clone());
        }
        let host = Arc::new(MonitorHost(this.clone()), GFP_KERNEL)?;
        let connection =
            Connection::new(host, path.key(0), Role::Active, Some(this.local.clone()))?;
        connection.place(this, true)?;
        let mut shared = this.shared.lock();
        if let Some(monitor) = shared.monitor(path) {
            return Ok(monitor.connection.clone());
        } else if shared.is_closed {
            return Err(ENODEV);
        }
        *shared
            .monitors
            .iter_mut()
            .find(|slot| slot.is_none())
            .ok_or(ENOSPC)? = Some(Monitor {
            path,
            connection: connection.clone(),
            state: State::Down,
            cause: None,
        });
        Connection::start(&connection, None);
        Ok(connection)
    }
}

/// The probe that states `offer`. It is not sent again on the next link, which gets one of its own.
///
/// Context: process; it sleeps.
pub(super) fn probe(offer: &Offer) -> Result<Message> {
    let payload = FragCache::default().copy_with(offer.encode().bytes(), GFP_KERNEL)?;
    Ok(Message {
        header: Header::new(payload.len(), offer::PORT, offer::PORT),
        ..Message::probe(Body::without_sender(payload.into()))
    })
}

/// What a monitor has of its network namespace: all but the sockets and the connections.
struct MonitorHost(Arc<Paths>);

impl Host for MonitorHost {
    fn ports(&self) -> &dyn Ports {
        self
    }

    fn transports(&self) -> &transport::Context {
        self.0.host.transports()
    }

    fn last_handshake(&self) -> Instant {
        self.0.host.last_handshake()
    }

    fn set_last_handshake(&self, time: Instant) {
        self.0.host.set_last_handshake(time);
    }

    fn pacing(&self) -> &Pacing {
        self.0.host.pacing()
    }

    fn restate_allowances(&self) {
        self.0.host.restate_allowances();
    }

    fn directory(&self) -> Option<&Directory> {
        None
    }

    fn for_each_beside(&self, _: &ConnectionKey, _: &mut dyn FnMut(&Connection)) {}
}

impl Ports for MonitorHost {
    fn find(&self, _: &Address, port: u16) -> Option<Arc<dyn Receiver>> {
        (port == offer::PORT).then(|| self.0.clone() as Arc<dyn Receiver>)
    }

    fn wake_senders(&self, _: u64) {}

    fn publish_congestion(&self, _: &Address) {}
}

impl Receiver for Paths {
    fn deliver(&self, delivery: Delivery<'_>) -> Result<PortChange, Refusal> {
        let offer = match delivery.data {
            Data::Borrowed(bytes) => Offer::parse(bytes),
            Data::InPlace(_) | Data::Shared(_) => None,
        };
        if let Some(offer) = offer {
            self.with(None, |table| table.offered(time::now(), &offer));
        }
        Ok(PortChange::None)
    }

    fn wake(&self) {
        Paths::wake(self);
    }

    fn is_congested(&self) -> bool {
        false
    }
}
