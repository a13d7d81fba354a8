// SPDX-License-Identifier: GPL-2.0

//! A queue from which any item can be taken at once, and whose memory follows its length.
//!
//! It uses nothing but `core` and [`super::atomic_alloc`], so `tools/sim` tests this very file.

use super::atomic_alloc::{
    empty_array,
    empty_charged_box,
    AllocError,
    Array,
    Boxed, //
};

/// The nodes in a chunk, each of which has a bit in [`Chunk::used`].
const CHUNK: u32 = u32::BITS;
/// A list of up to this many chunks keeps its empty ones, so that bursts allocate nothing.
const KEPT_CHUNKS: usize = 8;
/// Stands for no node, and for no chunk.
const NONE: u32 = u32::MAX;

/// An item and the keys of its neighbours.
struct Node<T> {
    /// The item.
    item: T,
    /// The one before it.
    previous: u32,
    /// The one behind it.
    next: u32,
}

/// The unit of allocation.
type Nodes<T> = Boxed<[Option<Node<T>>; CHUNK as usize]>;

/// The place of [`CHUNK`] consecutive keys.
struct Chunk<T> {
    /// Their nodes, which may be missing while none is used.
    nodes: Option<Nodes<T>>,
    /// A bit for each node that is.
    used: u32,
    /// The next chunk that is not full, if this one is not.
    next_vacant: u32,
}

/// A doubly linked list in chunks of nodes. An item keeps its key until it is removed.
///
/// Context: any in which a `T` may be dropped. No method sleeps. Chunks are charged to the memory
/// cgroup of the task that needs them.
///
/// # Invariants
///
/// The chunks that are not full form a stack, whose top is `vacant`.
pub(crate) struct List<T> {
    /// The first `chunk_count` are there.
    chunks: Array<Option<Chunk<T>>>,
    /// See `chunks`.
    chunk_count: u32,
    /// The chunk that the next item goes into.
    vacant: u32,
    /// The nodes that a long list last emptied, so that a steady flow allocates nothing.
    spare: Option<Nodes<T>>,
    /// The oldest item.
    front: u32,
    /// The newest.
    back: u32,
}

/// A key, unless it is [`NONE`].
#[inline(always)]
fn some(key: u32) -> Option<u32> {
    (key != NONE).then_some(key)
}

/// The `spare` nodes, or else new ones.
#[inline(never)]
fn new_nodes<T>(spare: &mut Option<Nodes<T>>) -> Option<Nodes<T>> {
    spare.take().or_else(|| empty_charged_box().ok())
}

/// Frees nodes that are all unused. That is rare, so it is kept out of line.
#[inline(never)]
fn free_nodes<T>(nodes: Option<Nodes<T>>) {
    drop(nodes);
}

impl<T> List<T> {
    /// An empty list, which has no memory yet.
    pub(crate) const fn new() -> Self {
        Self {
            chunks: Array::new(),
            chunk_count: 0,
            vacant: NONE,
            spare: None,
            front: NONE,
            back: NONE,
        }
    }

    /// The node that has `key`.
    #[inline(always)]
    fn node(&self, key: u32) -> Option<&Node<T>> {
        let chunk = self.chunks.get((key / CHUNK) as usize)?.as_ref()?;
        chunk.nodes.as_ref()?.get((key % CHUNK) as usize)?.as_ref()
    }

    /// As [`Self::node`], to change it.
    #[inline(always)]
    fn node_mut(&mut self, key: u32) -> Option<&mut Node<T>> {
        let chunk = self.chunks.get_mut((key / CHUNK) as usize)?.as_mut()?;
        let nodes = chunk.nodes.as_mut()?;
        nodes.get_mut((key % CHUNK) as usize)?.as_mut()
    }

    /// The key of the oldest item.
    #[inline(always)]
    pub(crate) fn front(&self) -> Option<u32> {
        some(self.front)
    }

    /// The key of the newest.
    #[inline(always)]
    pub(crate) fn back(&self) -> Option<u32> {
        some(self.back)
    }

    /// The item that has `key`, and the key of the one behind it.
    #[inline(always)]
    pub(crate) fn get(&self, key: u32) -> Option<(&T, Option<u32>)> {
        self.node(key).map(|node| (&node.item, some(node.next)))
    }

    /// The item that has `key`, to change it.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: u32) -> Option<&mut T> {
        self.node_mut(key).map(|node| &mut node.item)
    }

    /// Adds a chunk without nodes. All others are full.
    #[cold]
    fn add_chunk(&mut self) -> Result<(), AllocError> {
        let count = self.chunk_count as usize;
        if self.chunk_count == NONE / CHUNK {
            return Err(AllocError);
        } else if count == self.chunks.len() {
            let mut chunks = empty_array((count * 2).max(1))?;
            for (new, old) in chunks.iter_mut().zip(self.chunks.iter_mut()) {
                *new = old.take();
            }
            self.chunks = chunks;
        }
        *self.chunks.get_mut(count).ok_or(AllocError)? = Some(Chunk {
            nodes: None,
            used: 0,
            next_vacant: NONE,
        });
        self.vacant = self.chunk_count;
        self.chunk_count += 1;
        Ok(())
    }

    /// Marks a node as used, and returns its key and its empty cell.
    #[inline(always)]
    fn allocate(&mut self) -> Option<(u32, &mut Option<Node<T>>)> {
        if self.vacant == NONE {
            self.add_chunk().ok()?;
        }
        let chunk = self.chunks.get_mut(self.vacant as usize)?.as_mut()?;
        if chunk.nodes.is_none() {
            chunk.nodes = new_nodes(&mut self.spare);
        }
        let offset = chunk.used.trailing_ones();
        let cell = chunk.nodes.as_mut()?.get_mut(offset as usize)?;
        let key = self.vacant * CHUNK + offset;
        chunk.used |= 1 << offset;
        if chunk.used == u32::MAX {
            self.vacant = chunk.next_vacant;
        }
        Some((key, cell))
    }

    /// Adds an item at the back and returns its key, or gives it back if there is no memory.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) -> Result<u32, T> {
        let previous = self.back;
        let Some((key, cell)) = self.allocate() else {
            return Err(item);
        };
        // The cell is empty, so this drops nothing.
        core::mem::forget(cell.replace(Node {
            item,
            previous,
            next: NONE,
        }));
        match self.node_mut(previous) {
            Some(node) => node.next = key,
            None => self.front = key,
        }
        self.back = key;
        Ok(key)
    }

    /// Adds an item behind the one that has the key `previous`, and returns its key. Without that
    /// item or without memory, it is dropped.
    pub(crate) fn insert_after(&mut self, previous: u32, item: T) -> Option<u32> {
        let next = self.node(previous)?.next;
        let (key, cell) = self.allocate()?;
        *cell = Some(Node {
            item,
            previous,
            next,
        });
        self.node_mut(previous)?.next = key;
        match self.node_mut(next) {
            Some(next) => next.previous = key,
            None => self.back = key,
        }
        Some(key)
    }

    /// Takes the item that has `key`.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: u32) -> Option<T> {
        let (index, offset) = (key / CHUNK, key % CHUNK);
        let is_long = self.chunks.len() > KEPT_CHUNKS;
        let chunk = self.chunks.get_mut(index as usize)?.as_mut()?;
        let node = chunk.nodes.as_mut()?.get_mut(offset as usize)?.take()?;
        if chunk.used == u32::MAX {
            chunk.next_vacant = core::mem::replace(&mut self.vacant, index);
        }
        chunk.used &= !(1 << offset);
        if chunk.used == 0 && is_long {
            free_nodes(core::mem::replace(&mut self.spare, chunk.nodes.take()));
        }
        match self.node_mut(node.previous) {
            Some(previous) => previous.next = node.next,
            None => self.front = node.next,
        }
        match self.node_mut(node.next) {
            Some(next) => next.previous = node.previous,
            None => self.back = node.previous,
        }
        if self.front == NONE && is_long {
            self.clear();
        }
        Some(node.item)
    }

    /// Frees the memory of an empty list that has had more than a chunk.
    pub(crate) fn trim(&mut self) {
        if self.front == NONE && self.chunk_count > 1 {
            self.clear();
        }
    }

    /// Frees all memory.
    #[cold]
    fn clear(&mut self) {
        *self = Self::new();
    }
}
