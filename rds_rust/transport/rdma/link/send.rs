// SPDX-License-Identifier: GPL-2.0

//! Posts what the protocol plans, until it says to stop.

use super::Link;
use crate::{
    proto::{
        link::{
            Part,
            Wait, //
        },
        rdma::{
            ring::Signal,
            Frame,
            Step, //
        },
        wire::native::encode_record, //
    },
    session::congestion::{
        LocalCongestion,
        LocalGuard,
        Map, //
    },
    stats::Counter,
    sys::{
        self,
        bytes::Span,
        errno::Errno,
        rdma::{
            send::{
                SendBuilder,
                SendFlags, //
            },
            PostError, //
        }, //
    },
    trace,
    transport::{
        Action,
        Body,
        Cause,
        Events,
        Flow,
        Session, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// Requests that one call posts. The completion handler goes on from there.
const BUDGET: usize = 64;

/// Adds a `run` of records to a SEND, and then a `part` that is in no such run.
fn add(
    send: &mut SendBuilder<'_>,
    run: Option<Span<'_>>,
    part: Option<Part<'_, Body>>,
    has_user_bytes: &mut bool,
) -> Result<(), PostError> {
    run.map_or(Ok(()), |run| send.attach(run))?;
    let (body, range) = match part {
        None => return Ok(()),
        Some(Part::Bytes(bytes)) => return send.copy(bytes),
        Some(Part::Payload(body, range)) => (body, range),
        Some(Part::Record(message, len)) => {
            send.copy(encode_record(&message.header).bytes())?;
            (&message.body, 0..len)
        }
    };
    match body.user_bytes() {
        Some(bytes) => {
            *has_user_bytes = true;
            send.attach_user_bytes(&bytes.part(range))
        }
        None => body.visit(range, |span| send.attach(span)),
    }
}

impl<E: Events> Link<E> {
    /// Whether a message that was just queued joins others that wait to share a frame.
    #[inline(always)]
    pub(in crate::transport) fn is_packing(&self, session: &Session) -> bool {
        self.protocol.is_packing(self.wait, session.outbox())
    }

    /// Plans, posts and commits in one go, since posting does not sleep.
    pub(in crate::transport) fn transmit(
        &mut self,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Result<Flow, Cause> {
        let staged = self.stage(session, local);
        if let Err(error) = staged {
            trace::prepare_failed(&self.key, &self.protocol, error);
        }
        let posted = match staged {
            Ok(()) => self.flush().map(|()| Flow::Done),
            Err(PostError::NoMemory) => {
                self.counters.count(Counter::TxNoMemory);
                self.needs_scratch = true;
                self.flush().map(|()| Flow::NeedsWorker)
            }
            Err(PostError::Fatal(error)) => Err(error),
        };
        posted
            .inspect_err(|&error| self.report_failed_post(error))
            .map_err(Action::Post.failed())
    }

    /// Locks the map of the local ports if the next frame needs it. That is rare, so under lockdep
    /// it is always locked, for the order to be checked on every path.
    #[inline]
    pub(super) fn lock_map<'a>(&self, local: &'a LocalCongestion) -> Option<LocalGuard<'a>> {
        (cfg!(CONFIG_PROVE_LOCKING) || self.protocol.needs_map()).then(|| local.read())
    }

    /// Builds the requests.
    #[inline]
    fn stage(&mut self, session: &mut Session, local: &LocalCongestion) -> Result<(), PostError> {
        for _ in 0..BUDGET {
            let ports = self.lock_map(local);
            let map = ports.as_ref().map(|ports| ports.map());
            let wait = match self.protocol.plan(session.protocol(), map) {
                Step::Send(ref mut frame) => {
                    self.stage_frame(frame, session, map)?;
                    continue;
                }
                Step::Operate => {
                    drop(ports);
                    match self.operate(session, local)? {
                        None => continue,
                        Some(wait) => wait,
                    }
                }
                Step::Split(key) => {
                    session.split(key).ok_or(PostError::NoMemory)?;
                    continue;
                }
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
        if mem::replace(&mut self.wait, wait) == wait {
            return;
        }
        match wait {
            Wait::Slot => self.counters.count(Counter::TxRingFull),
            Wait::Credit => self.counters.count(Counter::TxThrottle),
            _ => return,
        }
        trace::throttle(&self.key, &self.protocol, wait);
    }

    /// Builds one SEND, and tells the protocol that it is sent.
    pub(super) fn stage_frame(
        &mut self,
        frame: &mut Frame,
        session: &mut Session,
        map: Option<&Map>,
    ) -> Result<(), PostError> {
        let mut send = self.qp.send(frame.len)?;
        let map = map.map(Map::bytes).unwrap_or_default();
        // Records that lie side by side are added as one.
        let (mut run, mut has_user_bytes) = (None::<Span<'_>>, false);
        frame.parts(session.outbox(), map, |part| {
            let record = match part {
                Part::Record(message, len) => message.body.record(len),
                Part::Bytes(_) | Part::Payload(..) => None,
            };
            if run
                .as_mut()
                .zip(record)
                .is_some_and(|(run, record)| run.join(record))
            {
                return Ok(());
            }
            let ended = mem::replace(&mut run, record);
            add(
                &mut send,
                ended,
                record.is_none().then_some(part),
                &mut has_user_bytes,
            )
        })?;
        add(&mut send, run, None, &mut has_user_bytes)?;
        // Its slot keeps the pages pinned until a completion retires it.
        if has_user_bytes && frame.signal == Signal::No {
            frame.signal = Signal::Routine;
        }
        send.finish(SendFlags {
            signaled: frame.signal != Signal::No,
            solicited: frame.solicited,
            fence: frame.fence,
        })?;
        self.protocol
            .sent(frame, &mut session.protocol_mut().outbox);
        self.posted(frame.signal, frame.len);
        self.counters.add(Counter::TxPacked, frame.packed);
        self.counters
            .add(Counter::AckSent, frame.is_control().into());
        Ok(())
    }

    /// Counts and traces a request that has taken a slot.
    #[inline]
    pub(super) fn posted(&mut self, signal: Signal, len: usize) {
        let wait = mem::replace(&mut self.wait, Wait::Nothing);
        trace::resume(&self.key, &self.protocol, wait);
        self.last_len = len;
        trace::post(&self.key, &self.protocol, len, signal);
        self.counters.count(Counter::TxPosted);
        self.counters
            .add(Counter::TxSignaled, (signal != Signal::No).into());
        self.counters.add(
            Counter::TxThrottleSignaled,
            (signal == Signal::Throttle).into(),
        );
    }

    /// Hands what is staged to the device.
    #[inline]
    fn flush(&mut self) -> Result {
        self.counters
            .add(Counter::TxDoorbells, self.qp.has_staged_sends().into());
        self.qp.flush()
    }

    /// Logs the state of the ring, which a failed post calls into question.
    #[cold]
    fn report_failed_post(&self, error: Error) {
        trace::post_failed(&self.key, &self.protocol, self.last_len, error);
        if sys::may_log() {
            let ring = self.protocol.ring();
            pr_info!(
                "{}: post failed: {}, head {}, tail {}, credits {}, size {}\n",
                self.key,
                Errno::from(error),
                ring.head(),
                ring.tail(),
                self.protocol.credits().map_or(-1, i32::from),
                self.last_len
            );
        }
    }
}
