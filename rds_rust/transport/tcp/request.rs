// SPDX-License-Identifier: GPL-2.0

//! A peer's stream on its way from the listener to a link.

use super::{
    channel::Channel,
    listeners::Acceptor,
    Context,
    Link,
    StepResult, //
};
use crate::{
    proto::{
        address::ConnectionKey,
        lifecycle::Origin,
        path::Joined,
        tcp::waiting::Wish,
        wire::{
            join::Join,
            tcp::{
                hello,
                lane_of,
                origin, //
            }, //
        },
        Mode,
        Role, //
    },
    sys::{
        cleanup::Deferred,
        net::tcp::Stream, //
    },
    transport::Events, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A stream that the listener offers. Unless it is kept, it goes on waiting.
#[derive(Clone)]
pub(crate) struct Incoming {
    /// The stream.
    pub(super) stream: Deferred<Stream>,
    /// The connection that it is for.
    pub(in crate::transport) key: ConnectionKey,
    /// Its source port.
    pub(super) port: u16,
    /// What it asks for.
    pub(super) wish: Wish,
    /// Where it waits.
    pub(super) acceptor: Arc<Acceptor>,
}

impl Incoming {
    /// What it says if it is a join, and who can have sent it.
    pub(in crate::transport) fn join(&self) -> Option<(Join, Origin)> {
        match self.wish {
            Wish::Join(join) => Some((join, origin(self.port))),
            Wish::Native | Wish::Classic | Wish::Call => None,
        }
    }

    /// Keeps it for the worker.
    pub(in crate::transport) fn keep(self) -> Request {
        Request {
            incoming: self,
            is_taken: false,
        }
    }
}

/// A stream that waits for the worker's answer. If it is dropped, a native one is rejected, and a
/// classic one goes on waiting, since it may hold messages that nobody will send again.
///
/// Context: the worker, without the spinlock, also to drop it; but any for those that only look.
pub(crate) struct Request {
    /// What the listener offered.
    incoming: Incoming,
    /// A link has it.
    is_taken: bool,
}

impl Request {
    /// The mode of the link that it would lead to.
    pub(in crate::transport) fn mode(&self) -> Mode {
        match self.incoming.wish {
            Wish::Native | Wish::Join(_) => Mode::Native,
            Wish::Classic | Wish::Call => Mode::Classic,
        }
    }

    /// Who can have sent it.
    pub(in crate::transport) fn origin(&self) -> Origin {
        match self.mode() {
            Mode::Native => Origin::Privileged,
            Mode::Classic => Origin::Unproven,
        }
    }

    /// Whether it is a join.
    pub(in crate::transport) fn is_join(&self) -> bool {
        self.incoming.join().is_some()
    }

    /// Whether it only asks this end to connect.
    pub(in crate::transport) fn asks_for_call(&self) -> bool {
        self.incoming.wish == Wish::Call
    }

    /// The source port of a stream that could be a lane of a link that there is.
    pub(super) fn lane_port(&self) -> Option<u16> {
        (self.incoming.wish == Wish::Classic).then_some(self.incoming.port)
    }

    /// The stream, with the buffer sizes of now. A sysctl's write resets only those of links.
    fn tuned_stream(&self) -> Deferred<Stream> {
        let Incoming {
            stream, acceptor, ..
        } = &self.incoming;
        stream.tune(acceptor.context.tuning());
        stream.clone()
    }

    /// Makes a link of it.
    pub(in crate::transport) fn accept(
        mut self,
        context: &Arc<Context>,
        events: Arc<dyn Events>,
        joined: Option<&Joined>,
    ) -> Result<KBox<Link>> {
        let (stream, mode) = (self.tuned_stream(), self.mode());
        if mode == Mode::Native {
            // No rejection may follow the hello.
            self.is_taken = true;
            stream
                .send_all(&joined.map_or_else(|| hello(false), |joined| joined.reply.encode()))?;
        }
        let channel = Channel::new(
            stream,
            self.lane_port().map_or(0, lane_of),
            mode,
            events.clone(),
        )?;
        let link = Link::new(context, events, channel, mode, Role::Passive)?;
        self.is_taken = true;
        Ok(link)
    }

    /// Makes it this `lane` of the present link, once that has committed the result.
    pub(in crate::transport) fn join(
        mut self,
        lane: usize,
        events: Arc<dyn Events>,
    ) -> Result<StepResult> {
        let channel = Channel::new(self.tuned_stream(), lane, Mode::Classic, events)?;
        self.is_taken = true;
        Ok(StepResult::Added(Ok(channel)))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let Incoming {
            stream,
            wish,
            acceptor,
            ..
        } = &self.incoming;
        if !self.is_taken && *wish == Wish::Native {
            // Without it the peer only sees the stream end, and tries again as well.
            let _ = stream.send_all(&hello(true));
        }
        acceptor.answered(stream, !self.is_taken && *wish == Wish::Classic);
    }
}
