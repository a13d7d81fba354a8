// SPDX-License-Identifier: GPL-2.0

//! The seam's way to a link: a peer's request, or this node's attempt.

use super::{
    rdma,
    tcp,
    Cause,
    Context,
    Events,
    Link,
    StepResult, //
};
use crate::proto::{
    address::{
        ConnectionKey,
        Transport, //
    },
    lifecycle::Origin,
    path::{
        Dial,
        Joined, //
    },
    wire::join::Join,
    Mode, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What has become of an [`Incoming`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Taken {
    /// Its connection has it.
    Kept,
    /// There is no room for it now.
    NotNow,
    /// It lacks the proof that it needs.
    Refused,
}

/// A peer's request while the listener reports it. Unless it is kept, it is rejected.
pub(crate) enum Incoming<'a> {
    /// From rdma_cm.
    Rdma(rdma::Incoming<'a>),
    /// From a TCP listener.
    Tcp(tcp::Incoming),
}

impl Incoming<'_> {
    /// The connection that it asks for, as this node sees it. For a [`Self::join`] it is the path.
    pub(crate) fn key(&self) -> ConnectionKey {
        match self {
            Self::Rdma(incoming) => incoming.key(),
            Self::Tcp(incoming) => incoming.key,
        }
    }

    /// What it says if it is for one of several paths, and who can have sent it.
    pub(crate) fn join(&self) -> Option<(Join, Origin)> {
        match self {
            Self::Rdma(incoming) => incoming.join(),
            Self::Tcp(incoming) => incoming.join(),
        }
    }

    /// Keeps it for the worker to answer.
    ///
    /// Context: it may be called under the connection's spinlock.
    pub(crate) fn keep(self) -> Request {
        match self {
            Self::Rdma(incoming) => Request::Rdma(incoming.keep()),
            Self::Tcp(incoming) => Request::Tcp(incoming.keep()),
        }
    }
}

/// A peer's request that waits for an answer. Dropping it rejects it, which only the worker may do.
pub(crate) enum Request {
    /// From rdma_cm.
    Rdma(rdma::Request),
    /// From a TCP listener.
    Tcp(tcp::Request),
}

impl Request {
    /// The mode of the link that it would lead to.
    pub(crate) fn mode(&self) -> Mode {
        match self {
            Self::Rdma(request) => request.mode(),
            Self::Tcp(request) => request.mode(),
        }
    }

    /// Who can have sent it.
    pub(crate) fn origin(&self) -> Origin {
        match self {
            Self::Rdma(request) => request.origin(),
            Self::Tcp(request) => request.origin(),
        }
    }

    /// Whether it is for one of several paths, and can be accepted only as [`Joined`].
    pub(crate) fn is_join(&self) -> bool {
        match self {
            Self::Rdma(request) => request.is_join(),
            Self::Tcp(request) => request.is_join(),
        }
    }

    /// Whether it only asks this end to connect, and cannot be accepted.
    pub(crate) fn asks_for_call(&self) -> bool {
        matches!(self, Self::Tcp(request) if request.asks_for_call())
    }

    /// Makes it the `lane` that [`Link::lane_for`] has found. [`Link::commit`] takes the result.
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(crate) fn join<E: Events>(self, lane: usize, events: &Arc<E>) -> Result<StepResult> {
        match self {
            Self::Rdma(_) => Err(EINVAL),
            Self::Tcp(request) => request.join(lane, events.clone()).map(StepResult::Tcp),
        }
    }

    /// Accepts it. [`Events::ready`] is not called before [`Link::start`].
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(crate) fn accept<E: Events>(
        self,
        context: &Context,
        events: &Arc<E>,
        joined: Option<&Joined>,
    ) -> Result<Link<E>> {
        match self {
            Self::Rdma(request) => request
                .accept(&context.rdma, events, joined)
                .map(Link::Rdma),
            Self::Tcp(request) => request
                .accept(&context.tcp, events.clone(), joined)
                .map(Link::Tcp),
        }
    }
}

/// A finished step of a handshake, which only its transport understands.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// From rdma_cm.
    Rdma(rdma::Progress),
    /// A TCP stream has had an event.
    Tcp,
}

impl Progress {
    /// Whether the next step sends the peer a request.
    pub(crate) fn leads_to_request(self) -> bool {
        matches!(self, Self::Rdma(rdma::Progress::RouteResolved))
    }
}

/// This node's attempt to make a link.
///
/// Context: the worker, without the spinlock. Every method sleeps.
pub(crate) enum Attempt<E: Events> {
    /// Through rdma_cm.
    Rdma(KBox<rdma::Attempt<E>>),
    /// Over TCP.
    Tcp(KBox<tcp::Attempt>),
}

/// Where an attempt goes.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// The addresses and the transport of its path, and the connection's TOS.
    pub(super) key: ConnectionKey,
    /// See [`Dial::join`].
    pub(super) join: Option<(Join, u64)>,
    /// See [`Dial::falls_back`].
    pub(super) falls_back: bool,
}

impl Target {
    /// Whether the request has a proof, and so needs no privileged port.
    pub(super) fn has_proof(&self) -> bool {
        self.join.is_some_and(|(join, _)| !join.is_plain())
    }
}

/// The attempts that have come before one, by which it picks its source port.
#[derive(Clone, Copy)]
pub(crate) struct Tries {
    /// It is one more for each attempt of a connection.
    pub(crate) number: u32,
    /// Those that have failed since the last sound link.
    pub(crate) failures: u32,
}

/// Where [`Attempt::advance`] has got to.
pub(crate) enum Advance<E: Events> {
    /// It is in the phase that it was in.
    Waiting,
    /// The request is on its way.
    Requested {
        /// TCP carries it, and so repeats it.
        is_over_tcp: bool,
    },
    /// The peer has accepted, and the attempt is spent.
    Linked(Link<E>),
}

impl<E: Events> Attempt<E> {
    /// Starts to connect, where the connection's key says unless there is a `dial`. The link is
    /// sized for the `expected` mode, before the peer has chosen.
    pub(crate) fn connect(
        context: &Context,
        events: &Arc<E>,
        expected: Mode,
        tries: Tries,
        dial: Option<Dial>,
    ) -> Result<Self> {
        let target = Target {
            key: dial.map_or(*events.key(), |dial| dial.path.key(events.key().tos)),
            join: dial.and_then(|dial| dial.join),
            falls_back: dial.is_some_and(|dial| dial.falls_back),
        };
        match target.key.transport {
            Transport::Rdma => {
                let attempt =
                    rdma::Attempt::connect(&context.rdma, events, target, expected, tries)?;
                Ok(Self::Rdma(KBox::new(attempt, GFP_KERNEL)?))
            }
            Transport::Tcp => {
                let attempt = tcp::Attempt::new(events.clone(), target, tries.number);
                Ok(Self::Tcp(KBox::new(attempt, GFP_KERNEL)?))
            }
            Transport::Loopback => Err(EINVAL),
        }
    }

    /// Takes the step that follows `progress`. After an error only [`Self::abandon`] is left.
    pub(crate) fn advance(
        &mut self,
        context: &Context,
        progress: Progress,
    ) -> Result<Advance<E>, Cause> {
        match (self, progress) {
            (Self::Rdma(attempt), Progress::Rdma(progress)) => {
                attempt.advance(&context.rdma, progress)
            }
            (Self::Rdma(_), Progress::Tcp) => Ok(Advance::Waiting),
            (Self::Tcp(attempt), _) => attempt.advance(&context.tcp),
        }
    }

    /// Gives it up without waiting for the peer. No event of it follows. If the peer has sent
    /// what it would not send again, the result is a link that has to be ended in its turn.
    pub(crate) fn abandon(self, context: &Context) -> Option<Link<E>> {
        match self {
            Self::Rdma(attempt) => {
                KBox::into_inner(attempt).abandon(&context.rdma);
                None
            }
            Self::Tcp(attempt) => KBox::into_inner(attempt).abandon(&context.tcp),
        }
    }
}
