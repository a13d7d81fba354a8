// SPDX-License-Identifier: GPL-2.0

//! The events that wait for a connection's worker.

use crate::transport::{
    Cause,
    Flow,
    Incoming,
    Progress,
    Request, //
};

/// What the worker has yet to act on. Whoever adds to it schedules the worker.
pub(super) struct Pending {
    /// A request from the peer. It outlasts the present attempt or link, unlike the rest.
    request: Option<Request>,
    /// Why the attempt or the link has to end.
    failure: Option<Cause>,
    /// That or a later failure cannot wait.
    is_urgent: bool,
    /// A process has asked for a reset, which is not a failure until the attempt can be ended.
    reset: bool,
    /// The last step of the handshake that has finished.
    progress: Option<Progress>,
    /// Whether the link has work that must sleep.
    flow: Flow,
}

impl Pending {
    /// Nothing is pending.
    pub(super) fn new() -> Self {
        Self {
            request: None,
            failure: None,
            is_urgent: false,
            reset: false,
            progress: None,
            flow: Flow::Done,
        }
    }

    /// Keeps a request, unless one waits already. The sender of a second will ask again.
    pub(super) fn add_request(&mut self, incoming: Incoming<'_>) -> Option<()> {
        self.request
            .is_none()
            .then(|| self.request = Some(incoming.keep()))
    }

    /// Whether a request waits.
    pub(super) fn has_request(&self) -> bool {
        self.request.is_some()
    }

    /// Takes the request. The caller drops it only once it has let go of the spinlock.
    pub(super) fn take_request(&mut self) -> Option<Request> {
        self.request.take()
    }

    /// Records a failure. The first is kept, since later ones tend to follow from it. Returns
    /// whether the worker has to hear of it.
    #[must_use]
    pub(super) fn add_failure(&mut self, cause: Cause) -> bool {
        let is_news = self.failure.is_none() || (cause.is_urgent() && !self.is_urgent);
        self.failure.get_or_insert(cause);
        self.is_urgent |= cause.is_urgent();
        is_news
    }

    /// Records a reset of the attempt.
    pub(super) fn add_reset(&mut self) {
        self.reset = true;
    }

    /// Whether that has been done.
    pub(super) fn has_reset(&self) -> bool {
        self.reset
    }

    /// Whether someone waits for the link to end: for a failure's sake, or with a request.
    pub(super) fn is_urgent(&self) -> bool {
        self.is_urgent || self.has_request()
    }

    /// Whether the attempt or the link has to end.
    #[inline]
    pub(super) fn has_failure(&self) -> bool {
        self.failure.is_some()
    }

    /// Records a step of the handshake. The next does not begin before the worker has taken it.
    pub(super) fn set_progress(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    /// Takes the step that has finished.
    pub(super) fn take_progress(&mut self) -> Option<Progress> {
        self.progress.take()
    }

    /// Whether the link waits for the worker.
    pub(super) fn flow(&self) -> Flow {
        self.flow
    }

    /// Sets [`Self::flow`].
    pub(super) fn set_flow(&mut self, flow: Flow) {
        self.flow = flow;
    }

    /// Forgets the events of an attempt or a link that has ended, and returns why it did.
    pub(super) fn finish(&mut self) -> Cause {
        (self.progress, self.flow) = (None, Flow::Done);
        (self.is_urgent, self.reset) = (false, false);
        self.failure.take().unwrap_or(Cause::Closed)
    }
}
