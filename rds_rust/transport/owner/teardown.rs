// SPDX-License-Identifier: GPL-2.0

//! Ends an attempt or a link. It never waits for the peer.

use super::{
    super::{
        cause::Cause,
        connection::{
            Released,
            State, //
        },
        endpoint::Endpoint,
        operations::Operations,
        stats::Counter,
        trace::trace,
        tuning,
        Status, //
    },
    Owner, //
};
use crate::{
    proto::{
        lifecycle::{
            Backoff,
            Phase, //
        },
        link::Link, //
    },
    sys::{
        self,
        clock,
        deferred::Deferred,
        rdma::queue_pair::Failure, //
    },
};
use kernel::prelude::*;

/// Attempts that fail, as crossed ones do, before one is worth a line in the log.
const QUIET_FAILURES: u32 = 3;

/// What is left of an endpoint once its queue pair is gone.
struct Remains {
    link: Link,
    operations: Operations,
    failure: Option<Failure>,
    progressed: bool,
}

impl Owner<'_> {
    pub(super) fn end_failed_link(&mut self) {
        let mut state = self.this.state.lock();
        // It may have been closed while one link was giving way to the next.
        if state.closed {
            self.this.fail(&mut state, Cause::Closed);
        }
        let has_failed = state.mail.failure.is_some();
        drop(state);
        if has_failed {
            self.end_link(false);
        }
    }

    /// Drains and frees the attempt or link, and readies the outbox for the next. With `replaced`
    /// the next attempt begins at once, so that the connection is never seen to be down.
    pub(super) fn end_link(&mut self, replaced: bool) {
        let this = self.this;
        let endpoint = this.state.lock().endpoint.take();
        let remains = endpoint.map(|endpoint| drain(KBox::into_inner(endpoint)));
        // Once the id is gone, no event of this attempt can follow.
        self.abandon_request();
        self.attempt.id = None;
        self.attempt.lease = None;

        let mut state = this.state.lock();
        let cause = state.mail.failure.unwrap_or(Cause::Closed);
        let progressed = remains.is_some_and(|remains| self.account(&mut state, remains));
        let mut released = Released::default();
        let outbox = &mut state.session.outbox;
        outbox.rewind(|message| released.discard(message, Status::Dropped));
        drop(released);

        let was_up = state.lifecycle.phase() == Phase::Up;
        let is_news = was_up || (state.lifecycle.failures() == QUIET_FAILURES && !replaced);
        let (now, backoff) = match cause {
            // The wait for an answer was the delay.
            Cause::HandshakeTimeout => (clock::monotonic_ms(), Backoff { min: 0, max: 0 }),
            _ => (clock::monotonic_ms(), tuning::backoff()),
        };
        let is_sound = progressed || matches!(cause, Cause::Reset);
        state
            .lifecycle
            .ended(now, is_sound, backoff, sys::random() as u32);
        (state.mail.failure, state.mail.progress) = (None, None);
        (state.mail.starved, state.next_tick) = (false, None);
        state.endings.rotate_right(1);
        state.endings[0] = Some((now, cause));
        self.trace_state(&state, Some(cause));
        if replaced {
            self.begin(&mut state);
        }
        drop(state);

        if is_news && !matches!(cause, Cause::Closed) && sys::may_log() {
            let what = if was_up { "dropped" } else { "cannot connect" };
            pr_info!("{}: {what}: {}\n", this.key.path, cause);
        }
    }

    /// An iWARP request cannot be destroyed before the peer has answered it, and the peer's owner
    /// may be waiting for our answer in just that way. So a worker destroys it.
    fn abandon_request(&mut self) {
        let qp = self.attempt.qp.take();
        if let Some(mut qp) = qp.filter(|qp| qp.device().limits().iwarp) {
            qp.abandon();
            // Without memory for that, it is destroyed here.
            let _ = Deferred::new(qp, &self.this.node.fabric.slow_reaper);
        }
    }

    /// Settles what a link leaves behind, and returns whether it got any message across.
    fn account(&self, state: &mut State, remains: Remains) -> bool {
        let link = &remains.link;
        if link.is_open() {
            self.opened(state, link.mode());
            let local = self.this.local.as_ref();
            let is_congested = local.is_some_and(|local| !local.state.lock().map.is_empty());
            state.owes_map = is_congested || link.owes_updates();
        }
        let outbox = &state.session.outbox;
        remains.operations.report_all(link, outbox, remains.failure);
        state.settle();
        Counter::ConnReset.count();
        remains.progressed
    }
}

fn drain(mut endpoint: Endpoint) -> Remains {
    let (path, link) = (&endpoint.path, &mut endpoint.link);
    let unsignaled = link.ring().unsignaled();
    Counter::Drain.count();
    Counter::DrainUnsignaled.add((unsignaled > 0).into());
    trace!(DrainBegin, path, Some(link), unsignaled, "unsignaled");
    let (retired, flushed) = endpoint.qp.drain();
    Counter::DrainFailed.add((!flushed).into());
    link.retire(retired);
    trace!(
        DrainEnd,
        path,
        Some(link),
        retired,
        "retired, flushed={}",
        flushed
    );
    Remains {
        failure: endpoint.qp.failure(),
        link: endpoint.link,
        operations: endpoint.operations,
        progressed: endpoint.progressed,
    }
}
