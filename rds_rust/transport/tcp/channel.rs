// SPDX-License-Identifier: GPL-2.0

//! A stream that is one lane of a link, and making the stream of a call.

use super::{
    input::Receiver,
    Context, //
};
use crate::{
    proto::{
        address::ConnectionKey,
        wire::tcp::Bytes,
        Mode, //
    },
    sys::{
        cleanup::Deferred,
        compat::{
            EADDRINUSE,
            EADDRNOTAVAIL, //
        },
        net::tcp::Stream, //
    },
    transport::Events, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A stream with what reads it. The last clone to be dropped has the stream reset.
///
/// Context: any, to clone and drop it.
#[derive(Clone)]
pub(crate) struct Channel {
    /// The stream.
    pub(super) stream: Deferred<Stream>,
    /// Its handler, from the worker's first reading on.
    pub(super) receiver: Arc<Receiver>,
    /// The local address and the peer's.
    pub(super) ends: [SocketAddr; 2],
    /// TCP's sequence number of the first byte of the link's frames.
    pub(super) base: u32,
    /// What the worker has to write before all else.
    pub(super) probe: Option<Bytes>,
    /// What its parser awaited when it last stopped.
    pub(super) awaited: (usize, usize),
}

impl Channel {
    /// Makes `stream`, to which any hello has been written, the `lane` of a link in `mode`.
    ///
    /// Context: process; it sleeps.
    pub(super) fn new(
        stream: Deferred<Stream>,
        lane: usize,
        mode: Mode,
        events: Arc<dyn Events>,
    ) -> Result<KBox<Self>> {
        let this = Self {
            receiver: Receiver::new(lane, mode, events)?,
            ends: stream.ends()?,
            base: stream.sequences().0,
            probe: None,
            awaited: (0, 0),
            stream,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Whether it has `stream`.
    pub(super) fn is(&self, stream: &Stream) -> bool {
        core::ptr::eq(&*self.stream, stream)
    }
}

/// Starts to connect to the port `to` of the peer of `key`, from the first of `ports` that is free.
///
/// Context: process; it sleeps.
pub(super) fn call(
    context: &Context,
    key: &ConnectionKey,
    to: u16,
    ports: impl Iterator<Item = u16>,
) -> Result<Deferred<Stream>> {
    let (net, mut result) = (context.net()?, Err(EADDRINUSE));
    for port in ports {
        let stream = Stream::bound(&net, key.local.with_port(port));
        let is_bound = stream.is_ok();
        result = stream.and_then(|stream| {
            stream.tune(context.tuning());
            stream.connect(key.peer.with_port(to)).map(|()| stream)
        });
        let is_taken = if is_bound { EADDRNOTAVAIL } else { EADDRINUSE };
        if result.as_ref().err() != Some(&is_taken) {
            break;
        }
    }
    Deferred::new(result?, &context.cleanup)
}
