// SPDX-License-Identifier: GPL-2.0

//! Delivers the messages of a received frame. That needs nothing of the link or the session, so the
//! connection's senders do not wait for it.

use super::super::permissions::Permissions;
use crate::{
    proto::{
        link::{
            Disposition,
            Fragment,
            Reassembly, //
        },
        path::Activity,
        Header, //
    },
    session::{
        delivery::{
            Batch,
            Data,
            Refusal, //
        },
        payload::Payload, //
    },
    stats::Counter,
    sys::{
        self,
        clock::LocalInstant,
        rdma::{
            device::DeviceId,
            receive::Received, //
        }, //
    },
    transport::Cause, //
};
use kernel::sync::Arc;

/// The receiving half of a link. The methods that have a namesake in the seam do as that says.
pub(crate) struct Reception {
    /// Finds the messages.
    pub(super) reassembly: Reassembly,
    /// The frame that is being delivered.
    pub(super) frame: Option<Received>,
    /// A ping in it, which only the session can answer.
    pub(super) ping: Option<Header>,
    /// What its messages have shown of the peer's operations.
    pub(super) activity: Activity,
    /// The fragments so far of a message that spans frames.
    partial: Payload,
    /// When the first of them arrived.
    arrived: Option<LocalInstant>,
    /// The regions that peers may say they have used.
    permissions: Arc<Permissions>,
    /// The link's device.
    device: DeviceId,
}

impl Reception {
    /// That of a link on which nothing has arrived.
    pub(super) fn new(permissions: Arc<Permissions>, device: DeviceId) -> Self {
        Self {
            reassembly: Reassembly::default(),
            frame: None,
            ping: None,
            activity: Activity::default(),
            partial: Payload::Empty,
            arrived: None,
            permissions,
            device,
        }
    }

    /// The receive buffers that an unfinished message keeps from being posted again.
    pub(super) fn buffers(&self) -> usize {
        self.partial.slices().len()
    }

    /// Delivers up to the end of the frame, or to a ping.
    #[inline(never)]
    pub(in crate::transport) fn deliver(&mut self, batch: &mut Batch<'_>) -> Result<(), Cause> {
        while self.reassembly.has_more() && self.ping.is_none() {
            let Some(frame) = &self.frame else {
                break;
            };
            let bytes = frame.bytes();
            while let Some(message) = self.reassembly.next_plain(bytes) {
                deliver_whole(frame, &message, batch).map_err(Cause::Refused)?;
                batch.count_message();
                self.reassembly.delivered(&message);
            }
            if self.reassembly.has_more() {
                self.deliver_fragment(batch)?;
            }
        }
        Ok(())
    }

    /// Takes in the next fragment, of whatever kind.
    #[inline(never)]
    fn deliver_fragment(&mut self, batch: &mut Batch<'_>) -> Result<(), Cause> {
        let Some(frame) = &self.frame else {
            return Ok(());
        };
        let Some(fragment) = self.reassembly.next_fragment(frame.bytes())? else {
            return Ok(());
        };
        let header = &fragment.header;
        if let (Some(key), true) = (header.used_key, fragment.is_last) {
            self.permissions.sync_for_cpu(self.device, key);
            self.activity.has_operation = true;
            self.activity.has_unrepeatable |= header.is_probe();
        }
        match fragment.disposition() {
            Disposition::Deliver if fragment.is_whole() => {
                deliver_whole(frame, &fragment, batch).map_err(Cause::Refused)?;
            }
            Disposition::Deliver => {
                let slice = frame.span(fragment.bytes.clone()).into();
                let arrived = *self.arrived.get_or_insert(batch.started());
                self.partial
                    .push(slice, fragment.expected_count(), sys::atomic())
                    .map_err(|_| Cause::Refused(Refusal::NoMemory))?;
                if fragment.is_last {
                    let mut whole = core::mem::take(&mut self.partial);
                    self.arrived = None;
                    batch
                        .deliver(header, Data::Shared(&mut whole), arrived)
                        .map_err(Cause::Refused)?;
                }
            }
            Disposition::Duplicate => batch
                .counters()
                .add(Counter::RecvDropOldSeq, fragment.is_last.into()),
            Disposition::Ping => self.ping = Some(*header),
            Disposition::Ignore => {}
        }
        if fragment.is_last {
            batch.count_message();
            batch
                .counters()
                .add(Counter::RecvAckRequired, fragment.wants_ack.into());
            self.reassembly.delivered(&fragment);
        }
        Ok(())
    }
}

/// Delivers a `message` that lies in one `frame`.
#[inline(always)]
fn deliver_whole(
    frame: &Received,
    message: &Fragment,
    batch: &mut Batch<'_>,
) -> Result<(), Refusal> {
    let span = frame.span(message.bytes.clone());
    let data = match message.keeps_buffer {
        true => Data::InPlace(span),
        false => Data::Borrowed(span.bytes()),
    };
    batch.deliver(&message.header, data, batch.started())
}
