// SPDX-License-Identifier: GPL-2.0

//! What the layer above may see of the connections.

use super::node::Node;
use crate::proto::{
    address::Path,
    lifecycle::Phase,
    Envelope, //
};

pub(crate) struct ConnectionView {
    pub(crate) path: Path,
    pub(crate) phase: Phase,
    pub(crate) next_sent: u64,
    pub(crate) next_received: u64,
    /// Messages wait to be posted on a live link.
    pub(crate) sending: bool,
    pub(crate) link: Option<LinkView>,
}

#[derive(Default)]
pub(crate) struct LinkView {
    /// The local port's GID and the peer's.
    pub(crate) gids: [[u8; 16]; 2],
    pub(crate) send_slots: u32,
    pub(crate) receive_slots: u32,
    pub(crate) max_elements: u32,
    pub(crate) max_regions: u32,
    pub(crate) max_region_pages: u32,
}

impl Node {
    pub(crate) fn view_connections(&self) -> impl Iterator<Item = ConnectionView> + '_ {
        let connections = self
            .connections(None)
            .filter(|connection| !connection.key.twin);
        connections.map(|connection| {
            let (path, state) = (connection.key.path, connection.state.lock());
            let link = state
                .endpoint
                .as_ref()
                .filter(|_| state.is_live())
                .map(|endpoint| {
                    let (qp, limits) = (&endpoint.qp, endpoint.qp.device().limits());
                    LinkView {
                        gids: qp.gids(),
                        send_slots: qp.slots().send,
                        receive_slots: qp.slots().receive,
                        max_elements: qp.max_elements() as u32,
                        max_regions: limits.max_mr,
                        max_region_pages: limits.max_region_pages,
                    }
                });
            ConnectionView {
                path,
                phase: match state.lifecycle.phase() {
                    _ if path.is_loopback() || link.is_some() => Phase::Up,
                    Phase::Up => Phase::Down,
                    phase => phase,
                },
                next_sent: state.session.outbox.next_sequence(),
                next_received: state.session.inbox.expected(),
                sending: link.is_some() && state.session.outbox.current().is_some(),
                link,
            }
        })
    }

    /// Calls `visit`, under a spinlock, for each message that is `posted`, or for each that is not.
    pub(crate) fn view_messages(&self, posted: bool, mut visit: impl FnMut(&Path, &Envelope)) {
        for connection in self.connections(None) {
            let state = connection.state.lock();
            let outbox = &state.session.outbox;
            let messages: &mut dyn Iterator<Item = _> = match posted {
                true => &mut outbox.posted(),
                false => &mut outbox.unposted(),
            };
            // What has been cancelled is no longer anyone's message.
            let owned = messages.filter(|message| message.body.sender.is_some());
            owned.for_each(|message| visit(&connection.key.path, &message.envelope));
        }
    }
}
