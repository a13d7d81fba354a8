// SPDX-License-Identifier: GPL-2.0

//! Paths to and from 127/8 and ::1, on which a message goes straight into its socket.

use super::{
    connection::{
        Body,
        Connection,
        Released, //
    },
    receive::pong,
    stats::Counter,
    Data,
    Delivery,
    Payload,
    Refusal,
    SMALL, //
};
use crate::{
    proto::{
        address::Path,
        outbox::Message,
        Envelope, //
    },
    sys::clock,
};
use kernel::prelude::*;

impl Connection {
    pub(super) fn is_loopback_congested(&self, port: u16) -> bool {
        let receiver = self.node.ports.find(&self.key.path.peer, port);
        receiver.is_some_and(|receiver| receiver.is_congested())
    }

    pub(super) fn loop_back(&self, mut message: Message<Body>) -> Result {
        let path = self.key.path;
        let mut envelope = message.envelope;
        envelope.sequence = self.state.lock().session.outbox.take_sequence();
        if envelope.dest_port != 0 {
            let reversed = Path {
                local: path.peer,
                peer: path.local,
                ..path
            };
            self.hand_over(
                &reversed,
                &envelope,
                core::mem::take(&mut message.body.payload),
            )?;
        } else if let Some(answer) = pong(&envelope) {
            let asker = self.node.ports.find(&path.local, answer.dest_port);
            if asker.is_some_and(|asker| !asker.is_congested()) {
                self.hand_over(&path, &answer, Payload::default())?;
                Counter::SendPong.count();
            }
        }
        Released::default().add(&mut message);
        Ok(())
    }

    /// `path` is as the receiver sees it.
    fn hand_over(&self, path: &Path, envelope: &Envelope, payload: Payload) -> Result {
        let Some(receiver) = self.node.ports.find(&path.local, envelope.dest_port) else {
            Counter::RecvDropNoSock.count();
            return Ok(());
        };
        // A small message is copied, so that it does not keep a block of its sender's.
        let small = payload
            .slices()
            .next()
            .filter(|_| envelope.size() < SMALL)
            .cloned();
        let delivery = Delivery {
            path,
            envelope,
            data: small
                .as_deref()
                .map_or(Data::Shared(payload), Data::Borrowed),
            arrived: clock::local_ns(),
        };
        let congested = receiver
            .deliver(delivery)
            .map_err(|refusal| match refusal {
                Refusal::NoMemory => ENOMEM,
                Refusal::Overrun => ENOBUFS,
            })?;
        receiver.wake();
        if let Some(local) = congested
            .then(|| self.node.find_local(&path.local))
            .flatten()
        {
            local.publish(&self.node);
        }
        Ok(())
    }
}
