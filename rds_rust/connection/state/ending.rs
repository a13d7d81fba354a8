// SPDX-License-Identifier: GPL-2.0

//! The worker's steps under the spinlock that end an attempt or a link, and settle why it ended.

use super::{
    Connection,
    Locked,
    Service, //
};
use crate::{
    proto::{
        lifecycle::{
            Ending,
            Phase, //
        },
        notice::Notice, //
    },
    stats::Counter,
    sys,
    sysctl,
    time,
    trace,
    transport::{
        Cause,
        Drained,
        Link, //
    }, //
};
use kernel::pr_info;

/// How an attempt or a link ended.
pub(in crate::connection) struct Ended {
    /// Why it did.
    pub(in crate::connection) cause: Cause,
    /// Messages had been able to flow.
    pub(in crate::connection) was_up: bool,
    /// The attempts that had failed before it, since the last sound link.
    pub(in crate::connection) earlier_failures: u32,
}

impl Locked<'_> {
    /// Takes out the link, which has failed, for the worker to drain.
    pub(in crate::connection) fn take_link(&mut self) -> Option<Link<Connection>> {
        self.state.link.take()
    }

    /// Records and logs what the peer has said of the last drop, if that tells more than was known.
    pub(in crate::connection) fn hear_notice(&mut self) {
        let Some(notice) = self.state.session.protocol_mut().notices.take_heard() else {
            return;
        };
        let is_news = self.state.history.explain(notice) && notice != Notice::Moved;
        if is_news && !self.is_monitor() && sys::may_log() {
            let (key, cause) = (self.connection.key, Cause::Told(notice));
            pr_info!("{}: had dropped because {}\n", key, cause);
        }
    }

    /// Goes down, once nothing of the attempt or the link is left, and readies the next.
    pub(in crate::connection) fn end(&mut self, drained: Option<Drained>) -> Ended {
        self.hear_notice();
        let of_device = drained.as_ref().and_then(Drained::cause);
        if let Some((drained, local)) = drained.zip(self.connection.local.as_deref()) {
            if let Some(peer) = drained.peer() {
                self.opened(peer);
            }
            drained.settle(&mut self.state.session, local);
            self.state.session.release_acknowledged();
            self.connection.counters.count(Counter::ConnReset);
        }
        self.state.session.rewind();
        let cause = self.state.pending.finish();
        self.placed_ended(cause);
        let (is_monitor, state) = (self.is_monitor(), &mut *self.state);
        // The peer's disconnect, or a flush, can overtake the completion that tells why.
        let is_earlier = |other: &Cause| other.notice().is_some_and(|one| cause.follows_from(one));
        let phase = state.lifecycle.phase();
        let ended = Ended {
            cause: of_device.filter(is_earlier).unwrap_or(cause),
            was_up: phase == Phase::Up,
            earlier_failures: state.lifecycle.failures(),
        };
        let ending = Ending {
            reason: cause.into(),
            progressed: core::mem::take(&mut state.progressed),
        };
        state
            .lifecycle
            .ended(time::now(), ending, sysctl::backoff(), sys::random() as u32);
        state.ticking_since = None;
        let cause = ended.cause;
        state.history.ended(cause, phase);
        if !is_monitor {
            trace::ended(
                &self.connection.key,
                None,
                &state.lifecycle,
                cause.into(),
                &cause,
            );
        }
        let notices = &mut state.session.protocol_mut().notices;
        if ended.was_up && notices.link_ended(cause.notice()) && state.service == Service::Open {
            self.probe();
        }
        ended
    }
}
