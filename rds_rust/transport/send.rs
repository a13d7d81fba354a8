// SPDX-License-Identifier: GPL-2.0

//! Posts what the link plans, until it says to stop.

use super::{
    cause::Cause,
    connection::{
        Connection,
        Queue,
        State, //
    },
    endpoint::Endpoint,
    local::Map,
    stats::Counter,
    trace::trace, //
};
use crate::{
    proto::{
        link::{
            Frame,
            Part,
            Session,
            Step,
            Wait, //
        },
        ring::Signal, //
    },
    sys::{
        self,
        rdma::{
            send::SendFlags,
            PostError, //
        }, //
    },
};
use kernel::prelude::*;

/// Requests that one call posts. The completion handler goes on from there.
const BUDGET: usize = 64;

impl Connection {
    /// Called after every event that may let the sender go on. Returns false if it stopped for
    /// want of memory, which the owner then supplies.
    pub(super) fn pump(&self, state: &mut State) -> bool {
        let (Some(endpoint), Some(local)) = (&mut state.endpoint, &self.local) else {
            return true;
        };
        if state.mail.failure.is_some() {
            return true;
        }
        let local = endpoint.link.needs_map().then(|| local.state.lock());
        let staged = endpoint.stage(&mut state.session, local.as_ref().map(|local| &local.map));
        drop(local);

        let posted = match staged {
            Err(PostError::Fatal(error)) => {
                trace!(
                    PrepareFailed,
                    &endpoint.path,
                    Some(&endpoint.link),
                    error.to_errno(),
                    "{:?}",
                    error
                );
                Err(error)
            }
            Err(PostError::NoMemory) => {
                Counter::TxNoMemory.count();
                trace!(
                    PrepareFailed,
                    &endpoint.path,
                    Some(&endpoint.link),
                    ENOMEM.to_errno(),
                    "no memory"
                );
                state.mail.ask_for_memory(self);
                endpoint.flush()
            }
            Ok(()) => endpoint.flush(),
        };
        if let Err(error) = posted {
            endpoint.report_failed_post(error);
            self.fail(state, Cause::Failed("post", error));
        }
        !matches!(staged, Err(PostError::NoMemory))
    }
}

impl Endpoint {
    #[inline]
    fn stage(&mut self, session: &mut Session<Queue>, map: Option<&Map>) -> Result<(), PostError> {
        for _ in 0..BUDGET {
            let wait = match self.link.plan(session, map) {
                Step::Send(frame) => {
                    self.stage_frame(&frame, session, map)?;
                    continue;
                }
                Step::Operate if self.stage_operation(&mut session.outbox)? => continue,
                Step::Operate => Wait::Read,
                Step::Stop(wait) => wait,
            };
            self.stop(wait);
            return Ok(());
        }
        self.qp.schedule();
        Ok(())
    }

    /// Counts each stop once, however often the sender runs into it.
    #[inline]
    fn stop(&mut self, wait: Wait) {
        if core::mem::replace(&mut self.wait, wait) == wait {
            return;
        }
        match wait {
            Wait::Slot => Counter::TxRingFull.count(),
            Wait::Credit => Counter::TxThrottle.count(),
            Wait::Nothing | Wait::Handshake | Wait::Read | Wait::Packing => return,
        }
        trace!(
            Throttle,
            &self.path,
            Some(&self.link),
            self.link.ring().unsignaled(),
            "{:?}",
            wait
        );
    }

    fn stage_frame(
        &mut self,
        frame: &Frame,
        session: &mut Session<Queue>,
        map: Option<&Map>,
    ) -> Result<(), PostError> {
        let fence = frame.fence && !self.qp.device().limits().iwarp;
        let mut send = self.qp.send(frame.len)?;
        let map = map.map(Map::bytes).unwrap_or_default();
        frame.parts(&session.outbox, map, |part| match part {
            Part::Bytes(bytes) => send.copy(bytes),
            Part::Payload(body, range) => body
                .payload
                .visit(range, |slice, part| send.attach(slice, part)),
        })?;
        send.finish(SendFlags {
            signaled: frame.signal != Signal::No,
            solicited: frame.solicited,
            fence,
        })?;
        self.link.sent(frame, &mut session.outbox);
        self.posted(frame.signal, frame.len);
        Counter::TxPacked.add(frame.packed);
        Counter::AckSent.add(frame.is_control().into());
        Ok(())
    }

    #[inline]
    pub(super) fn posted(&mut self, signal: Signal, len: usize) {
        if let wait @ (Wait::Slot | Wait::Credit) =
            core::mem::replace(&mut self.wait, Wait::Nothing)
        {
            trace!(Resume, &self.path, Some(&self.link), 0, "{:?}", wait);
        }
        self.last_len = len;
        trace!(
            Post,
            &self.path,
            Some(&self.link),
            len,
            "signal={:?}",
            signal
        );
        Counter::TxPosted.count();
        Counter::TxSignaled.add((signal != Signal::No).into());
        Counter::TxThrottleSignaled.add((signal == Signal::Throttle).into());
    }

    #[inline]
    fn flush(&mut self) -> Result {
        Counter::TxDoorbells.add(self.qp.has_staged_sends().into());
        self.qp.flush()
    }

    #[cold]
    fn report_failed_post(&self, error: Error) {
        let (link, ring) = (&self.link, self.link.ring());
        trace!(
            PostFailed,
            &self.path,
            Some(link),
            self.last_len,
            "{:?}",
            error
        );
        if sys::may_log() {
            pr_info!(
                "{}: post failed: {:?}, head {}, tail {}, credits {}, size {}\n",
                self.path,
                error,
                ring.head(),
                ring.tail(),
                link.credits().map_or(-1, i32::from),
                self.last_len
            );
        }
    }
}
