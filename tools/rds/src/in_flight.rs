// SPDX-License-Identifier: GPL-2.0

//! The memory of a socket's unfinished transfers, atomics and zero-copy sends.

use crate::{abi, Buffers, Refused, Slice, TransferError, TransferId};
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    io,
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        LazyLock, Mutex, MutexGuard, PoisonError,
    },
};

/// Is given the result and the memory, in place of whoever receives.
pub(crate) type Waiter = Box<dyn FnOnce(Result<(), TransferError>, Vec<Slice>) + Send>;

pub(crate) struct Operation {
    pub(crate) id: TransferId,
    pub(crate) slices: Vec<Slice>,
    pub(crate) waiter: Option<Waiter>,
}

/// How the kernel names an operation that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Token(u64),
    ZeroCopy(u32),
}

#[derive(Default)]
pub(crate) struct InFlight(Mutex<BTreeMap<Key, Operation>>);

/// Another table, even in another process, may have a duplicate of the descriptor. A status that is
/// meant for it must not hand back memory of ours, so tokens count up from a random number.
fn next_token() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| RandomState::new().hash_one(()).into());
    NEXT.fetch_add(1, Relaxed)
}

impl InFlight {
    /// Calls `send` with a token and the addresses of `memory`. Unless that fails, the memory stays
    /// here until the kernel names the operation, whatever becomes of the caller.
    pub(crate) fn start<B: Buffers>(
        &self,
        key_of: fn(u64) -> Key,
        memory: B,
        waiter: Option<Waiter>,
        send: impl FnOnce(u64, &[abi::Iovec]) -> io::Result<()>,
    ) -> Result<TransferId, Refused<B>> {
        let refuse = |error, slices| Refused {
            error,
            buffer: B::from_slices(slices),
        };
        let slices = memory.into_slices();
        let vectors: Vec<_> = match slices.iter().map(Slice::iovec).collect() {
            Ok(vectors) => vectors,
            Err(error) => return Err(refuse(error, slices)),
        };
        let mut operations = self.lock();
        let mut token = next_token();
        // A zero-copy cookie has only 32 bits, and so comes round again.
        while operations.contains_key(&key_of(token)) {
            token = next_token();
        }
        let id = TransferId(token);
        // Before sending, since another thread may receive the status at once.
        operations.insert(key_of(token), Operation { id, slices, waiter });
        drop(operations);
        send(token, &vectors).map(|()| id).map_err(|error| {
            let operation = self.take(key_of(token));
            let operation = operation.expect("a refused operation has no status");
            refuse(error, operation.slices)
        })
    }

    pub(crate) fn take(&self, key: Key) -> Option<Operation> {
        self.lock().remove(&key)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Operation>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
