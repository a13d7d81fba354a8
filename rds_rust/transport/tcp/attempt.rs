// SPDX-License-Identifier: GPL-2.0

//! This node's call, from the SYN until the peer's first header shows what it runs.

use super::{
    channel::{
        call,
        Channel, //
    },
    Context,
    Link, //
};
use crate::{
    proto::{
        lifecycle::Origin,
        wire::{
            classic::HEADER_LEN,
            join::{
                self,
                Join, //
            },
            tcp::{
                caller_port,
                hello,
                Opening,
                CALLER_PORTS,
                PORT, //
            }, //
        },
        Mode,
        Role, //
    },
    sys::{
        cleanup::Deferred,
        compat::ECONNRESET,
        net::tcp::{
            Event,
            Handler,
            Locked,
            Stream, //
        }, //
    },
    transport::{
        self,
        Action,
        Advance,
        Cause,
        Events,
        Progress,
        Target, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Has the worker look at the stream after each of its events.
struct Watcher(Arc<dyn Events>);

impl Handler for Watcher {
    fn event(&self, _: &Locked<'_>, _: Event) {
        self.0.progressed(Progress::Tcp);
    }
}

/// One attempt. The methods that have a namesake in the seam do as that says.
pub(crate) struct Attempt {
    /// The connection that it serves.
    events: Arc<dyn Events>,
    /// Where it goes.
    target: Target,
    /// The number by which it picks its source port.
    number: u32,
    /// It is made at the first step, once the connection has left the phase that yields to any
    /// request.
    stream: Option<Deferred<Stream>>,
    /// The hello has been written.
    has_spoken: bool,
}

impl Attempt {
    /// Makes one whose first step is due at once.
    pub(in crate::transport) fn new(events: Arc<dyn Events>, target: Target, number: u32) -> Self {
        events.progressed(Progress::Tcp);
        Self {
            events,
            target,
            number,
            stream: None,
            has_spoken: false,
        }
    }

    /// Connects, writes the hello, or reads the answer.
    pub(in crate::transport) fn advance<E: Events>(
        &mut self,
        context: &Arc<Context>,
    ) -> Result<Advance<E>, Cause> {
        let Some(stream) = &self.stream else {
            self.connect(context).map_err(Action::Connect.failed())?;
            return Ok(Advance::Requested { is_over_tcp: true });
        };
        let socket = stream.lock();
        let (is_established, has_answer, ending) = (
            socket.is_established(),
            socket.unread() >= HEADER_LEN,
            socket.ending(),
        );
        drop(socket);
        if is_established && !core::mem::replace(&mut self.has_spoken, true) {
            let first = self
                .target
                .join
                .map_or_else(|| hello(false), |(join, _)| join.encode());
            return match stream.send_all(&first) {
                Err(ENOMEM) => Err(Cause::Failed(Action::Connect, ENOMEM)),
                // Any other error has ended the stream, which the next look sees.
                _ => self.advance(context),
            };
        }
        match ending {
            _ if has_answer => self.make_link(context).map(Advance::Linked),
            None => Ok(Advance::Waiting),
            Some(Ok(()) | Err(ECONNRESET | EPIPE)) => Err(match self.target.join {
                Some(_) => Cause::Rejected(0, Origin::Privileged),
                None => Cause::Unanswered,
            }),
            Some(Err(error)) => Err(Cause::Event("connect error", error.to_errno())),
        }
    }

    /// Sends the SYN.
    fn connect(&mut self, context: &Context) -> Result {
        let ports = (0..CALLER_PORTS).map(|step| match self.target.has_proof() {
            true => 0,
            false => caller_port(self.number.wrapping_add(step)),
        });
        let to = if self.target.falls_back {
            join::TCP_PORT
        } else {
            PORT
        };
        let watcher: Arc<dyn Handler> = Arc::new(Watcher(self.events.clone()), GFP_KERNEL)?;
        let stream = self
            .stream
            .insert(call(context, &self.target.key, to, ports)?);
        stream.lock().set_handler(Some(watcher));
        // It may have had events already.
        self.events.progressed(Progress::Tcp);
        Ok(())
    }

    /// Makes the link that the peer's first header calls for.
    fn make_link<E: Events>(
        &mut self,
        context: &Arc<Context>,
    ) -> Result<transport::Link<E>, Cause> {
        let (key, stream) = (
            *self.events.key(),
            self.stream.clone().ok_or(Cause::BadReply)?,
        );
        let first = stream.peek();
        let proof = first.and_then(|first| Some(Join::parse(&first)?.proof));
        let expected = self.target.join.map(|(_, proof)| proof);
        let mode = match first.as_ref().map(Opening::parse) {
            _ if proof != expected => return Err(Cause::BadReply),
            _ if proof.is_some() && self.has_spoken => Mode::Native,
            _ if proof.is_some() => return Err(Cause::BadReply),
            Some(Ok(Opening::Native)) if self.has_spoken => Mode::Native,
            Some(Ok(Opening::Rejection)) => return Err(Cause::Rejected(0, Origin::Privileged)),
            Some(Ok(Opening::Classic)) if key.local.ip < key.peer.ip => Mode::Classic,
            Some(Ok(Opening::Classic)) => return Err(Cause::Unanswered),
            _ => return Err(Cause::BadReply),
        };
        stream.lock().set_handler(None);
        let channel = Channel::new(stream, 0, mode, self.events.clone());
        let link = channel.and_then(|channel| {
            Link::new(context, self.events.clone(), channel, mode, Role::Active)
        });
        link.map(transport::Link::Tcp)
            .map_err(Action::Connect.failed())
    }

    /// Resets the stream, unless a C peer has sent on it already. That has forgotten what TCP
    /// acknowledged, so the stream then becomes a link, to be read to its end.
    pub(in crate::transport) fn abandon<E: Events>(
        mut self,
        context: &Arc<Context>,
    ) -> Option<transport::Link<E>> {
        let stream = self.stream.clone()?;
        let mut socket = stream.lock();
        if socket.unread() >= HEADER_LEN {
            drop(socket);
            if let Ok(link) = self.make_link(context) {
                return Some(link);
            }
            socket = stream.lock();
        }
        socket.abort();
        None
    }
}
