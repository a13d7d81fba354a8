// SPDX-License-Identifier: GPL-2.0

//! The memory that the protocol layer expects its caller to supply.

use crate::proto::{
    congestion::{PortMap, MAP_BYTES},
    outbox::{Message, Outbox, Queue},
    rdma::{Frame, Part},
    session::Session,
};
use std::{collections::VecDeque, convert::Infallible};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fifo<B>(VecDeque<Message<B>>);

impl<B> Queue for Fifo<B> {
    type Body = B;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Option<&Message<B>> {
        self.0.get(index)
    }

    fn get_mut(&mut self, index: usize) -> Option<&mut Message<B>> {
        self.0.get_mut(index)
    }

    fn push(&mut self, message: Message<B>) -> Result<(), Message<B>> {
        self.0.push_back(message);
        Ok(())
    }

    fn pop(&mut self) -> Option<Message<B>> {
        self.0.pop_front()
    }

    fn retain(&mut self, keep: impl FnMut(&mut Message<B>) -> bool) {
        self.0.retain_mut(keep);
    }
}

pub(crate) type Map = PortMap<Vec<u8>>;

pub(crate) fn empty_map() -> Map {
    PortMap::new(vec![0; MAP_BYTES])
}

pub(crate) fn new_session<B>(generation: u64, first_sequence: u64) -> Session<Fifo<B>> {
    let mut session = Session::new(generation, Fifo(VecDeque::new()));
    session.outbox = Outbox::new(Fifo(VecDeque::new()), first_sequence);
    session
}

/// The bytes of a planned frame. `payload` finds those of a message.
pub(crate) fn assemble<B>(
    frame: &Frame,
    outbox: &Outbox<Fifo<B>>,
    map: &[u8],
    payload: impl Fn(&B) -> &[u8],
) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(frame.len);
    let Ok(()) = frame.parts(outbox, map, |part| {
        bytes.extend_from_slice(match part {
            Part::Bytes(bytes) => bytes,
            Part::Payload(body, range) => &payload(body)[range],
        });
        Ok::<(), Infallible>(())
    });
    assert_eq!(bytes.len(), frame.len, "a frame's parts miss its length");
    bytes
}
