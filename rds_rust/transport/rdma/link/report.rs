// SPDX-License-Identifier: GPL-2.0

//! What debugfs and `RDS_INFO_IB_CONNECTIONS` show of a link.

use super::Link;
use crate::transport::{
    Events,
    Flow, //
};
use kernel::{
    seq_file::SeqFile,
    seq_print, //
};

/// The sizes and limits of a link. The default stands for a connection that is down.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkInfo {
    /// The local port's GID and the peer's.
    pub(crate) gids: [[u8; 16]; 2],
    /// The depth of the send queue.
    pub(crate) send_slots: u32,
    /// The depth of the receive queue.
    pub(crate) receive_slots: u32,
    /// The SGEs that a work request can have.
    pub(crate) max_sges: u32,
    /// The regions that the device can have.
    pub(crate) max_regions: u32,
    /// The pages that one of them can have.
    pub(crate) max_region_pages: u32,
}

impl<E: Events> Link<E> {
    /// Its sizes and limits.
    pub(in crate::transport) fn info(&self) -> LinkInfo {
        let (qp, limits) = (&self.qp, self.qp.domain().limits());
        LinkInfo {
            gids: qp.gids(),
            send_slots: qp.slots().send,
            receive_slots: qp.slots().receive,
            max_sges: qp.max_sges() as u32,
            max_regions: limits.max_mr,
            max_region_pages: limits.max_region_pages,
        }
    }

    /// Prints its queue pair, its ring and its credits.
    pub(in crate::transport) fn report(&self, file: &SeqFile, flow: Flow) {
        let (qp, ring) = (&self.qp, self.protocol.ring());
        seq_print!(
            file,
            "  mode={} device={} qp={}\n",
            self.mode().name(),
            qp.domain().name(),
            qp.number()
        );
        seq_print!(
            file,
            "  head={} tail={} unsignaled={}",
            ring.head(),
            ring.tail(),
            ring.unsignaled()
        );
        if let Some(credits) = self.protocol.credit_state() {
            seq_print!(
                file,
                " credits={} granted={} window={}",
                credits.held(),
                credits.granted(),
                credits.window()
            );
        }
        let waiting = match flow {
            Flow::Done => self.wait.name(),
            Flow::NeedsWorker | Flow::NeedsWrite => "Memory",
        };
        seq_print!(file, " waiting={}\n", waiting);
    }
}
