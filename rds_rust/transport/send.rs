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
    stats::Counter, //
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
            Err(PostError::Fatal(error)) => Err(error),
            Err(PostError::NoMemory) => {
                Counter::TxNoMemory.count();
                state.mail.ask_for_memory(self);
                endpoint.flush()
            }
            Ok(()) => endpoint.flush(),
        };
        if let Err(error) = posted {
            self.report_failed_post(endpoint, &state.session, error);
            self.fail(state, Cause::Failed("post", error));
        }
        !matches!(staged, Err(PostError::NoMemory))
    }

    #[cold]
    fn report_failed_post(&self, endpoint: &Endpoint, session: &Session<Queue>, error: Error) {
        if sys::may_log() {
            let ring = endpoint.link.ring();
            pr_info!(
                "{}: post failed: {:?}, head {}, tail {}, credits {:?}, size {}\n",
                self.key.path,
                error,
                ring.head(),
                ring.tail(),
                endpoint.link.credits(),
                session
                    .outbox
                    .current()
                    .map_or(0, |message| message.envelope.len)
            );
        }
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
                Step::Operate => Wait::Slot,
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
        match wait {
            _ if wait == self.wait => {}
            Wait::Slot => Counter::TxRingFull.count(),
            Wait::Credit => Counter::TxThrottle.count(),
            Wait::Nothing | Wait::Handshake | Wait::Packing => {}
        }
        self.wait = wait;
    }

    fn stage_frame(
        &mut self,
        frame: &Frame,
        session: &mut Session<Queue>,
        map: Option<&Map>,
    ) -> Result<(), PostError> {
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
            fence: frame.fence,
        })?;
        self.link.sent(frame, &mut session.outbox);
        self.posted(frame.signal);
        Counter::TxPacked.add(frame.packed);
        Counter::AckSent.add(frame.is_control().into());
        Ok(())
    }

    #[inline]
    pub(super) fn posted(&mut self, signal: Signal) {
        self.wait = Wait::Nothing;
        Counter::TxPosted.count();
        Counter::TxSignaled.add((signal != Signal::No).into());
        Counter::TxThrottleSignaled.add((signal == Signal::Throttle).into());
    }

    #[inline]
    fn flush(&mut self) -> Result {
        Counter::TxDoorbells.add(self.qp.has_staged_sends().into());
        self.qp.flush()
    }
}
