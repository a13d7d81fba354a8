// SPDX-License-Identifier: GPL-2.0

//! `MSG_ZEROCOPY`: a message is sent from the process's own pages, and a completion tells when the
//! process may change them.

use super::{
    pins::{
        pin,
        Wanted, //
    },
    send::Blocking,
    Socket, //
};
use crate::{
    proto::control,
    session::payload::{
        Payload,
        Pinned, //
    },
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        memlock::Term,
        net::{
            message::Incoming,
            sock::Sock, //
        },
        pinned::Access,
        uapi::{
            rds_zcopy_cookies,
            RDS_CMSG_ZCOPY_COMPLETION,
            SOL_RDS, //
        },
        user_bytes::{
            self,
            UserBytes, //
        }, //
    }, //
};
use kernel::{
    iov::IovIterSource,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// The sends that a socket may have under way or with an unread completion.
const MAX_SENDS: usize = 65536;

/// What the spinlock of [`Completions`] guards.
#[derive(Default)]
struct Queue {
    /// Who is woken, until the socket closes.
    sock: Option<Sock>,
    /// The sends that have not been completed and read.
    sends: usize,
    /// The cookies of those that have completed. It is a tree, because its nodes can be allocated
    /// ahead. The keys count up.
    cookies: RBTree<u64, u32>,
    written: u64,
}

/// The completions of one socket. Messages hold this and not the socket, which they can outlast.
#[pin_data]
pub(super) struct Completions {
    #[pin]
    queue: BhLock<Queue>,
}

/// The completion that one send has yet to report, which it does when it is dropped.
struct Completion {
    completions: Arc<Completions>,
    cookie: u32,
    node: Option<RBTreeNodeReservation<u64, u32>>,
    /// The call has succeeded. One that fails has no completion.
    is_sent: AtomicFlag,
}

impl Drop for Completion {
    fn drop(&mut self) {
        let queue = &mut *self.completions.queue.lock();
        match (self.node.take(), &queue.sock) {
            (Some(node), Some(sock)) if self.is_sent.load(Relaxed) => {
                queue
                    .cookies
                    .insert(node.into_node(queue.written, self.cookie));
                queue.written += 1;
                sock.wake_readers();
            }
            _ => queue.sends -= 1,
        }
    }
}

/// One zero-copy send, during its call.
pub(super) struct ZeroCopy {
    bytes: UserBytes,
    completion: Arc<Completion>,
}

impl ZeroCopy {
    /// Pins `data`, and does not consume it. Fails with `ENOMEM` beyond `RLIMIT_MEMLOCK`.
    pub(super) fn new(
        socket: &Socket,
        cookie: u32,
        data: &mut IovIterSource<'_>,
        blocking: &mut Blocking<'_>,
    ) -> Result<Self> {
        let ranges = user_bytes::ranges(data)?;
        // No other send waits for these pages, since a dead peer could keep them for ever.
        let wanted = Wanted {
            ranges: &ranges,
            access: Access::ReadOnly,
            term: Term::Lasting,
        };
        let [memory] = pin(socket, [Some(wanted)], blocking).map_err(|error| {
            if error == EPERM {
                ENOMEM
            } else {
                error
            }
        })?;
        let bytes = UserBytes::new(memory.ok_or(EINVAL)?)?;
        let node = Some(RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?);
        let completions = socket.completions()?;
        let mut queue = completions.queue.lock();
        if queue.sends == MAX_SENDS {
            return Err(ENOSPC);
        }
        queue.sends += 1;
        drop(queue);
        let completion = Completion {
            completions,
            cookie,
            node,
            is_sent: AtomicFlag::new(false),
        };
        Ok(Self {
            bytes,
            completion: Arc::new(completion, GFP_KERNEL_ACCOUNT)?,
        })
    }

    /// The payload of its message.
    pub(super) fn payload(&self) -> Result<Payload> {
        let pinned = Pinned {
            bytes: self.bytes.clone(),
            _completion: self.completion.clone(),
        };
        Ok(Payload::Pinned(KBox::new(pinned, GFP_KERNEL_ACCOUNT)?))
    }

    /// The message has been queued. The completion follows once that is gone too.
    pub(super) fn commit(self) {
        self.completion.is_sent.store(true, Relaxed);
    }
}

impl Socket {
    /// Its completions, which few sockets need.
    fn completions(&self) -> Result<Arc<Completions>> {
        let _sender = self.sender.lock();
        if let Some(completions) = self.completions.as_ref() {
            return Ok(completions.clone());
        }
        let queue = Queue {
            sock: Some(self.sock.clone()),
            ..Queue::default()
        };
        let new = pin_init!(Completions { queue <- new_bh_lock!(queue, c"rds completions") });
        let new = Arc::pin_init(new, GFP_KERNEL_ACCOUNT)?;
        self.completions.populate(new.clone());
        Ok(new)
    }

    /// Whether a completion waits to be read.
    #[inline]
    pub(super) fn has_completions(&self) -> bool {
        self.completions
            .as_ref()
            .is_some_and(|own| !own.queue.lock().cookies.is_empty())
    }

    /// Adds the oldest completions to `message`, if there are any and it has room for them all.
    /// Returns whether it did. The caller holds the reader's lock.
    pub(super) fn read_completions(&self, message: &mut Incoming<'_>) -> bool {
        let mut batch = rds_zcopy_cookies::default();
        let space = control::HEADER_LEN + size_of_val(&batch).next_multiple_of(size_of::<usize>());
        let Some(own) = self
            .completions
            .as_ref()
            .filter(|_| message.control_room() >= space)
        else {
            return false;
        };
        for (to, cookie) in batch
            .cookies
            .iter_mut()
            .zip(own.queue.lock().cookies.values())
        {
            (*to, batch.num) = (*cookie, batch.num + 1);
        }
        if batch.num == 0
            || message
                .put_control(SOL_RDS, RDS_CMSG_ZCOPY_COMPLETION, batch.as_bytes())
                .is_err()
        {
            return false;
        }
        let mut queue = own.queue.lock();
        for _ in 0..batch.num {
            queue
                .cookies
                .cursor_front_mut()
                .map(|oldest| oldest.remove_current());
        }
        queue.sends -= batch.num as usize;
        true
    }

    /// Drops its completions, and those that come later.
    pub(super) fn stop_completing(&self) {
        if let Some(own) = self.completions.as_ref() {
            let mut queue = own.queue.lock();
            let unread = (queue.sock.take(), core::mem::take(&mut queue.cookies));
            drop(queue);
            drop(unread);
        }
    }
}
