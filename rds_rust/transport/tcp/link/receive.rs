// SPDX-License-Identifier: GPL-2.0

//! What a link does with the events of its streams.

use super::{
    super::{
        input::Input,
        reader::Stop, //
    },
    Link, //
};
use crate::{
    proto::{
        tcp::Control,
        Mode, //
    },
    session::delivery::{
        accept_ping,
        Batch,
        Refusal, //
    },
    stats::Counter,
    sys::net::tcp::Event,
    transport::{
        Body,
        Cause,
        Polled,
        Session, //
    }, //
};

impl Link {
    /// Takes in what `input` has come to, and says whether it has more to deliver.
    pub(in crate::transport) fn take_input(
        &mut self,
        session: &mut Session,
        input: &mut Input<'_>,
        batch: &mut Batch<'_>,
    ) -> Result<Polled, Cause> {
        let lane = input.lane;
        self.protocol
            .settle(lane, &mut input.reader.parser, session.protocol_mut());
        if let Err(cause) = self.take_controls(session, input, batch) {
            input.stop = Some(Stop::Ended(cause));
        }
        let Some(stop) = input.stop else {
            return Ok(Polled::Messages);
        };
        self.take_socket_state(session, input);
        match stop {
            Stop::Empty | Stop::Stalled(_) if self.lacks_map => {
                Err(Cause::Refused(Refusal::NoMemory))
            }
            Stop::Empty => Ok(Polled::Done),
            // A C peer has forgotten what is in the socket, but this module sends it again.
            Stop::Stalled(Refusal::Overrun) if self.mode() == Mode::Native => {
                let cause = Cause::Refused(Refusal::Overrun);
                input.stop = Some(Stop::Ended(cause));
                Err(cause)
            }
            Stop::Stalled(_) => {
                self.context.counters.count(Counter::TcpRxStalled);
                self.stalled |= 1 << lane;
                Ok(Polled::Done)
            }
            Stop::Ended(cause) => {
                self.context.counters.add(
                    Counter::RecvProtocolError,
                    matches!(cause, Cause::Violation(_)).into(),
                );
                if !self.protocol.remove_lane(lane) {
                    return Err(cause);
                }
                self.lanes.get_mut(lane).map(Option::take);
                self.context.offer_again();
                Ok(Polled::Done)
            }
        }
    }

    /// Takes in what is for the link, up to the next message.
    fn take_controls(
        &mut self,
        session: &mut Session,
        input: &mut Input<'_>,
        batch: &mut Batch<'_>,
    ) -> Result<(), Cause> {
        let mut has_taken = false;
        while let Some(control) = input.next_control()? {
            has_taken = true;
            match &control {
                // The next link brings a map again, so this one goes on delivering until it ends.
                Control::Update(update)
                    if update.congested != 0 && session.prepare_peer_map().is_err() =>
                {
                    self.lacks_map = true;
                }
                Control::MapComplete if self.mode() == Mode::Classic => {
                    self.context.counters.count(Counter::CongUpdateReceived)
                }
                Control::Frame(header) => self
                    .context
                    .counters
                    .add(Counter::CongUpdateReceived, (header.updates > 0).into()),
                Control::Ping(ping) => {
                    let (session, peer_map) = session.receiving();
                    let is_answered = accept_ping(&self.context.counters)
                        && session.answer_ping(ping, peer_map, Body::default());
                    self.context
                        .counters
                        .add(Counter::SendPong, is_answered.into());
                }
                _ => {}
            }
            let (session, peer_map) = session.receiving();
            batch.peer_ports_cleared(
                self.protocol
                    .receive(input.lane, &control, session, peer_map)?,
            );
        }
        if has_taken {
            self.protocol
                .settle(input.lane, &mut input.reader.parser, session.protocol_mut());
        }
        Ok(())
    }

    /// Takes in what TCP has acknowledged, and whether it has room or has ended.
    fn take_socket_state(&mut self, session: &mut Session, input: &Input<'_>) {
        let (socket, is_classic) = (input.socket, self.mode() == Mode::Classic);
        let Some(Some(lane)) = self.lanes.get_mut(input.lane) else {
            return;
        };
        lane.awaited = input.reader.parser.awaited();
        if input.event == Event::StateChanged {
            self.to_read |= 1 << input.lane;
        }
        if is_classic {
            socket.report_acks(true);
        }
        if self.protocol.main_lane() != Some(input.lane) {
            return;
        } else if is_classic {
            let acknowledged = lane.stream.sequences().1.wrapping_sub(lane.base);
            self.protocol
                .acknowledged(acknowledged, &mut session.protocol_mut().outbox);
        }
        if input.event == Event::Acknowledged && socket.is_writable() {
            (self.is_blocked, self.has_room) = (false, true);
            socket.report_acks(is_classic);
        }
    }
}
