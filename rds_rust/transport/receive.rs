// SPDX-License-Identifier: GPL-2.0

//! The completion handler: retires sends, and delivers what has been received.

use super::{
    cause::Cause,
    connection::{
        Body,
        Connection,
        Queue,
        State, //
    },
    endpoint::Endpoint,
    local::Map,
    payload::{
        Payload,
        SMALL, //
    },
    stats::Counter,
    trace::trace,
    tuning,
    Data,
    Delivery,
    Receiver,
    Refusal, //
};
use crate::{
    proto::{
        lifecycle::Phase,
        link::{
            Piece,
            Session, //
        },
        outbox::Message,
        Envelope,
        Violation, //
    },
    sys::{
        self,
        clock,
        rdma::{
            queue_pair::Completion,
            receive::Received, //
        }, //
    },
};
use kernel::sync::Arc;

/// Completions that one run takes before it lets other connections have the CPU.
const BUDGET: usize = 32;
/// It also ends with the frame that brings its messages to this many.
const MESSAGE_BUDGET: usize = 1024;

/// What one run of the handler carries from message to message.
struct Batch<'a> {
    connection: &'a Connection,
    now: u64,
    /// The port of the last message. Its readers are woken once, when the run of messages ends.
    port: Option<(u16, Option<Arc<dyn Receiver>>)>,
    messages: usize,
    /// A local port has become congested.
    congested: bool,
    /// The bits of the peer's ports that are no longer congested.
    cleared: u64,
}

impl Connection {
    pub(super) fn handle_completions(&self) {
        Counter::HandlerCall.count();
        let mut batch = Batch {
            connection: self,
            now: clock::local_ns(),
            port: None,
            messages: 0,
            congested: false,
            cleared: 0,
        };
        let mut state = self.state.lock();
        if let Err(cause) = batch.poll(&mut state) {
            count_failure(cause);
            self.fail(&mut state, cause);
        }
        state.settle();
        if let (true, Some(local)) = (batch.congested, &self.local) {
            // The peer must hear of it no later than of the acknowledgement that lets it send more.
            drop(state);
            local.publish(&self.node);
            state = self.state.lock();
        }
        self.refill(&mut state);
        self.pump(&mut state);
        if state.lifecycle.phase() == Phase::Opening && state.is_live() {
            self.job.run_now();
        }
        drop(state);
        batch.finish();
    }

    fn refill(&self, state: &mut State) {
        let Some(endpoint) = state
            .endpoint
            .as_mut()
            .filter(|_| state.mail.failure.is_none())
        else {
            return;
        };
        match endpoint.refill(sys::atomic()) {
            Ok(true) => {}
            Ok(false) => state.mail.ask_for_memory(self),
            Err(error) => self.fail(state, Cause::Failed("post a receive", error)),
        }
    }
}

#[cold]
fn count_failure(cause: Cause) {
    if let Cause::Violation(violation) = cause {
        Counter::RecvProtocolError.count();
        Counter::RecvDropBadChecksum.add((violation == Violation::Checksum).into());
    }
}

impl Batch<'_> {
    fn poll(&mut self, state: &mut State) -> Result<(), Cause> {
        let (Some(endpoint), Some(peer_map)) = (&mut state.endpoint, &mut state.peer_map) else {
            return Ok(());
        };
        // After a message has been refused, no later one may be delivered.
        if state.mail.failure.is_some() {
            return Ok(());
        }
        let (mut frames, mut exhausted) = (0, true);
        for _ in 0..BUDGET {
            if self.messages >= MESSAGE_BUDGET {
                break;
            }
            match endpoint.qp.poll() {
                Some(Completion::Received(mut received)) => {
                    frames += 1;
                    self.frame(endpoint, &mut received, &mut state.session, peer_map)?;
                    if let Some(buffer) = received.recycle() {
                        endpoint
                            .post_receive(buffer)
                            .map_err(Cause::of("post a receive"))?;
                    }
                }
                Some(Completion::Retired(count)) => {
                    Counter::TxCqEvent.count();
                    endpoint.link.retire(count);
                    trace!(
                        Completion,
                        &endpoint.path,
                        Some(&endpoint.link),
                        count,
                        "slots retired"
                    );
                }
                Some(Completion::Failed) => {
                    let failure = endpoint.qp.failure();
                    return Err(Cause::Completion(
                        failure.map_or("unexpected", |f| f.text()),
                    ));
                }
                None => {
                    exhausted = false;
                    break;
                }
            }
        }
        if exhausted {
            endpoint.qp.schedule();
        }
        if frames > 0 {
            Counter::RxCqEvent.add(frames);
            self.connection.keep_ticking(state);
        }
        Ok(())
    }

    fn frame(
        &mut self,
        endpoint: &mut Endpoint,
        received: &mut Received,
        session: &mut Session<Queue>,
        peer_map: &mut Map,
    ) -> Result<(), Cause> {
        let held = endpoint.link.credits();
        let mut arrival = endpoint.link.receive(received.bytes(), session, peer_map)?;
        let (path, link) = (&endpoint.path, &endpoint.link);
        trace!(
            Completion,
            path,
            Some(link),
            received.bytes().len(),
            "bytes received"
        );
        if let Some((before, now)) = held
            .zip(link.credits())
            .filter(|(before, now)| now > before)
        {
            trace!(
                Grant,
                path,
                Some(link),
                now - before,
                "credits granted by the peer"
            );
        }
        if arrival.has_congestion_update {
            trace!(
                Congestion,
                path,
                Some(link),
                !peer_map.is_empty(),
                "peer cleared {:#x}",
                arrival.cleared
            );
        }
        self.cleared |= arrival.cleared;
        Counter::CongUpdateReceived.add(arrival.has_congestion_update.into());
        Counter::AckReceived.add(arrival.is_control().into());

        while let Some(piece) =
            endpoint
                .link
                .next_piece(received.bytes(), &mut arrival, &session.inbox)?
        {
            let envelope = &piece.envelope;
            if piece.duplicate {
                Counter::RecvDropOldSeq.add(piece.is_last.into());
            } else if envelope.dest_port != 0 {
                self.piece(&piece, received, &mut endpoint.partial)
                    .map_err(Cause::Refused)?;
            } else if piece.is_last && !envelope.is_probe() {
                answer_ping(envelope, session, peer_map);
            }
            if piece.is_last {
                self.messages += 1;
                Counter::RecvAckRequired.add(piece.wants_ack.into());
                endpoint.link.delivered(&piece, &mut session.inbox);
            }
        }
        Ok(())
    }

    #[inline]
    fn piece(
        &mut self,
        piece: &Piece,
        received: &mut Received,
        partial: &mut Option<(Payload, u64)>,
    ) -> Result<(), Refusal> {
        let (bytes, size) = (piece.bytes.clone(), piece.envelope.size());
        if size < SMALL && bytes.len() == size {
            let data = Data::Borrowed(received.bytes().get(bytes).unwrap_or_default());
            *partial = None;
            return self.deliver(&piece.envelope, data, self.now);
        }
        let (mut payload, arrived) = partial.take().unwrap_or((Payload::default(), self.now));
        payload
            .push(received.share(bytes))
            .map_err(|_| Refusal::NoMemory)?;
        if piece.is_last {
            return self.deliver(&piece.envelope, Data::Shared(payload), arrived);
        }
        *partial = Some((payload, arrived));
        Ok(())
    }

    #[inline]
    fn deliver(
        &mut self,
        envelope: &Envelope,
        data: Data<'_>,
        arrived: u64,
    ) -> Result<(), Refusal> {
        let path = &self.connection.key.path;
        if self
            .port
            .as_ref()
            .is_none_or(|(port, _)| *port != envelope.dest_port)
        {
            self.wake();
            let receiver = self
                .connection
                .node
                .ports
                .find(&path.local, envelope.dest_port);
            self.port = Some((envelope.dest_port, receiver));
        }
        let Some((_, Some(receiver))) = &self.port else {
            Counter::RecvDropNoSock.count();
            return Ok(());
        };
        self.congested |= receiver.deliver(Delivery {
            path,
            envelope,
            data,
            arrived,
        })?;
        Ok(())
    }

    fn wake(&mut self) {
        if let Some((_, Some(receiver))) = self.port.take() {
            receiver.wake();
        }
    }

    fn finish(mut self) {
        self.wake();
        if self.cleared != 0 {
            self.connection.node.ports.cleared(self.cleared);
        }
    }
}

/// Whether a ping is answered, and the answer's envelope.
pub(super) fn pong(ping: &Envelope) -> Option<Envelope> {
    if !tuning::answers_pings() {
        Counter::RecvDropNoSock.count();
        return None;
    }
    Counter::RecvPing.count();
    Some(Envelope {
        dest_port: ping.source_port,
        ..Envelope::default()
    })
}

fn answer_ping(ping: &Envelope, session: &mut Session<Queue>, peer_map: &Map) {
    let Some(envelope) = pong(ping) else {
        return;
    };
    if !peer_map.contains(envelope.dest_port) && session.outbox.has_room_for_reply() {
        let queued = session.outbox.push(Message::new(envelope, Body::default()));
        Counter::SendPong.add(queued.is_ok().into());
    }
}
