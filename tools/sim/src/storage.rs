// SPDX-License-Identifier: GPL-2.0

//! The memory that the protocol layer expects its caller to supply.

use crate::proto::{
    congestion::{PortMap, MAP_BYTES},
    link::Part,
    outbox::{Key, Message, Outbox, Queue},
    rdma::Frame,
    session::Session,
    wire::native::encode_record,
};
use std::{borrow::Cow, collections::VecDeque, convert::Infallible};

/// A message's key is its sequence number, so that equal queues are equal states for the search.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fifo<B>(VecDeque<Message<B>>);

impl<B> Fifo<B> {
    fn index(&self, key: Key) -> Option<usize> {
        let found = self
            .0
            .binary_search_by_key(&key, |message| message.header.sequence);
        found.ok()
    }

    fn key(&self, index: usize) -> Option<Key> {
        Some(self.0.get(index)?.header.sequence)
    }
}

impl<B> Queue for Fifo<B> {
    type Body = B;

    fn front(&self) -> Option<Key> {
        self.key(0)
    }

    fn back(&self) -> Option<Key> {
        Some(self.0.back()?.header.sequence)
    }

    fn get(&self, key: Key) -> Option<(&Message<B>, Option<Key>)> {
        let index = self.index(key)?;
        Some((&self.0[index], self.key(index + 1)))
    }

    fn get_mut(&mut self, key: Key) -> Option<&mut Message<B>> {
        let index = self.index(key)?;
        self.0.get_mut(index)
    }

    fn push(&mut self, message: Message<B>) -> Result<Key, Message<B>> {
        let key = message.header.sequence;
        self.0.push_back(message);
        Ok(key)
    }

    fn insert_after(&mut self, key: Key, message: Message<B>) -> Option<Key> {
        let new = message.header.sequence;
        self.0.insert(self.index(key)? + 1, message);
        Some(new)
    }

    fn remove(&mut self, key: Key) -> Option<Message<B>> {
        self.0.remove(self.index(key)?)
    }
}

/// The keys of the messages that `chosen` picks, newest first, as the module cancels them.
pub(crate) fn newest_first<B>(
    outbox: &Outbox<Fifo<B>>,
    chosen: impl Fn(&Message<B>) -> bool,
) -> Vec<Key> {
    let all = outbox.posted().chain(outbox.unposted());
    let chosen = all.filter(|message| chosen(message));
    let mut keys: Vec<_> = chosen.map(|message| message.header.sequence).collect();
    keys.reverse();
    keys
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
    payload: impl Fn(&B) -> Cow<'_, [u8]>,
) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(frame.len);
    let Ok(()) = frame.parts(outbox, map, |part| {
        append(&mut bytes, part, &payload);
        Ok::<(), Infallible>(())
    });
    assert_eq!(bytes.len(), frame.len, "a frame's parts miss its length");
    bytes
}

/// Adds one part of a frame to `bytes`.
pub(crate) fn append<B>(
    bytes: &mut Vec<u8>,
    part: Part<'_, B>,
    payload: impl Fn(&B) -> Cow<'_, [u8]>,
) {
    match part {
        Part::Bytes(part) => bytes.extend_from_slice(part),
        Part::Record(message, len) => {
            bytes.extend_from_slice(encode_record(&message.header).bytes());
            bytes.extend_from_slice(&payload(&message.body)[..len]);
        }
        Part::Payload(body, range) => bytes.extend_from_slice(&payload(body)[range]),
    }
}
