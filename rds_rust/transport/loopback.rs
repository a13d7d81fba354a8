// SPDX-License-Identifier: GPL-2.0

//! Connections to and from 127/8 and ::1, on which a message goes straight into its socket.
//!
//! Context: the sender's process, with no spinlock held.

use super::Message;
use crate::{
    proto::{
        address::ConnectionKey,
        Header, //
    },
    session::{
        delivery::{
            accept_ping,
            Data,
            Delivery,
            PortChange,
            Ports,
            Refusal, //
        },
        payload::{
            Payload,
            SMALL, //
        }, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        clock::LocalInstant,
        compat::ENOBUFS, //
    }, //
};
use kernel::prelude::*;

/// Whether the socket on `port` of the connection's peer address is congested.
pub(crate) fn is_congested(ports: &dyn Ports, key: &ConnectionKey, port: u16) -> bool {
    let receiver = ports.find(&key.peer, port);
    receiver.is_some_and(|receiver| receiver.is_congested())
}

/// Delivers a message that has its sequence number, and releases it. On an error it is not released.
pub(crate) fn send(
    ports: &dyn Ports,
    counters: &Counters,
    key: &ConnectionKey,
    mut message: Message,
) -> Result {
    let header = message.header;
    if header.dest_port != 0 {
        let reversed = ConnectionKey {
            local: key.peer,
            peer: key.local,
            ..*key
        };
        deliver(
            ports,
            counters,
            &reversed,
            &header,
            message.body.take_payload(),
        )?;
    } else if header.is_ping() && accept_ping(counters) {
        let pong = header.pong();
        let asker = ports.find(&key.local, pong.dest_port);
        if asker.is_some_and(|asker| !asker.is_congested()) {
            deliver(ports, counters, key, &pong, Payload::default())?;
            counters.count(Counter::SendPong);
        }
    }
    message.body.release(header.size());
    Ok(())
}

/// Queues a message on its socket. `key` is as the receiver sees it.
fn deliver(
    ports: &dyn Ports,
    counters: &Counters,
    key: &ConnectionKey,
    header: &Header,
    mut payload: Payload,
) -> Result {
    let Some(receiver) = ports.find(&key.local, header.dest_port) else {
        counters.count(Counter::RecvDropNoSock);
        return Ok(());
    };
    // A small message is copied, so that it does not keep a block of its sender's.
    let data = match header.size() < SMALL {
        true => Data::Borrowed(payload.slices().first().map_or(&[], |slice| slice)),
        false => Data::Shared(&mut payload),
    };
    let delivery = Delivery {
        key,
        header,
        data,
        arrived: LocalInstant::now(),
        is_limited: true,
    };
    let change = receiver
        .deliver(delivery)
        .map_err(|refusal| match refusal {
            Refusal::NoMemory => ENOMEM,
            Refusal::Overrun => ENOBUFS,
        })?;
    receiver.wake();
    if change == PortChange::Congested {
        ports.publish_congestion(&key.local);
    }
    Ok(())
}
