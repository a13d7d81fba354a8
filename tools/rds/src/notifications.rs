// SPDX-License-Identifier: GPL-2.0

//! Notifications on their way from the kernel to the program.
//!
//! The kernel gives them to any `recvmsg`, even one that peeks, and may give several at once. So
//! they wait in a queue here for a call that returns them.

use crate::{
    in_flight::{Key, Operation},
    message::Notification,
    Completion, Event, RdsSocket, TransferError,
};
use std::{
    collections::VecDeque,
    io,
    sync::{
        atomic::{AtomicBool, Ordering::SeqCst},
        Mutex, PoisonError,
    },
};

type Queue = VecDeque<io::Result<Event>>;

#[derive(Default)]
pub(crate) struct Unread {
    queue: Mutex<Queue>,
    /// It spares a receive the lock.
    has_any: AtomicBool,
}

impl Unread {
    #[inline]
    pub(crate) fn pop(&self) -> Option<io::Result<Event>> {
        let has_any = self.has_any.load(SeqCst);
        has_any.then(|| self.change(Queue::pop_front))?
    }

    /// The same, but it leaves an error where it is.
    pub(crate) fn pop_event(&self) -> Option<Event> {
        self.change(|queue| {
            queue.front()?.as_ref().ok()?;
            queue.pop_front()?.ok()
        })
    }

    pub(crate) fn take_error(&self) -> Option<io::Error> {
        self.change(|queue| queue.remove(queue.iter().position(Result::is_err)?)?.err())
    }

    /// As in the kernel, there is one set of ports and one error at most. So a program that never
    /// receives has only the completions that it asked for.
    fn push(&self, news: io::Result<Event>) {
        self.change(|queue| {
            if !matches!(news, Ok(Event::Completion(_))) {
                for earlier in queue.iter_mut() {
                    match (earlier, &news) {
                        (Ok(Event::Uncongested(ports)), Ok(Event::Uncongested(more))) => {
                            return ports.0 |= more.0;
                        }
                        (Err(_), Err(_)) => return,
                        _ => {}
                    }
                }
            }
            queue.push_back(news);
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut queue);
        self.has_any.store(!queue.is_empty(), SeqCst);
        result
    }
}

impl RdsSocket {
    pub(crate) fn dispatch(&self, notification: Notification) {
        match notification {
            Notification::Status { token, status } => {
                self.complete(Key::Token(token), TransferError::check(status))
            }
            Notification::ZeroCopy { cookie } => self.complete(Key::ZeroCopy(cookie), Ok(())),
            Notification::Uncongested(ports) => self.keep(Ok(Event::Uncongested(ports))),
        }
    }

    /// Leaves `news` for the next receive.
    pub(crate) fn keep(&self, news: io::Result<Event>) {
        #[cfg(feature = "tokio")]
        let frees_senders = matches!(news, Ok(Event::Uncongested(_)));
        self.shared.unread.push(news);
        // `epoll` no longer tells of it.
        #[cfg(feature = "tokio")]
        self.shared.edges.record([true, frees_senders, false]);
    }

    fn complete(&self, key: Key, result: Result<(), TransferError>) {
        let Some(Operation {
            id,
            mut slices,
            waiter,
        }) = self.shared.in_flight.take(key)
        else {
            let message = format!("an unknown transfer, {key:?}, has ended with {result:?}");
            return self.keep(Err(io::Error::new(io::ErrorKind::InvalidData, message)));
        };
        if result.is_err() && !self.gives_memory_back_at_once() {
            for slice in &mut slices {
                slice.buffer.set_reachable(true);
            }
        }
        if let Some(waiter) = waiter {
            return waiter(result, slices);
        }
        for buffer in slices.into_iter().map(|slice| slice.buffer) {
            self.keep(Ok(Event::Completion(Completion { id, result, buffer })));
        }
    }
}

#[test]
fn what_no_one_receives_does_not_pile_up() {
    let unread = Unread::default();
    for port in 0..3 {
        unread.push(Ok(Event::Uncongested(crate::PortSet(1 << port))));
        unread.push(Err(io::Error::from_raw_os_error(libc::EIO)));
    }
    assert!(matches!(unread.pop_event(), Some(Event::Uncongested(ports)) if ports.0 == 7));
    assert!(unread.pop_event().is_none());
    assert_eq!(unread.take_error().unwrap().raw_os_error(), Some(libc::EIO));
    assert!(unread.pop().is_none());
}
