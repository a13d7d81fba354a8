// SPDX-License-Identifier: GPL-2.0

//! The module's wake-ups and hand-offs that do not sit under one lock.
//!
//! The kernel's locks cannot run here, so each model repeats the order of steps of the functions
//! that it names. Each is also run in the wrong order, which must fail.

use loom::{
    sync::{
        atomic::{AtomicUsize, Ordering::*},
        Arc, Mutex,
    },
    thread,
};
use std::sync::atomic::AtomicBool;

/// Whether `holds` is true after every interleaving.
fn always(holds: impl Fn() -> bool + Send + Sync + 'static) -> bool {
    let failed = std::sync::Arc::new(AtomicBool::new(false));
    let flag = failed.clone();
    loom::model(move || _ = flag.fetch_or(!holds(), SeqCst));
    !failed.load(SeqCst)
}

fn beside<T: Send + Sync + 'static>(shared: &Arc<T>, run: fn(&T)) -> thread::JoinHandle<()> {
    let shared = shared.clone();
    thread::spawn(move || run(&shared))
}

/// A socket's wait queue, with at most one task on it.
#[derive(Default)]
struct Queue {
    /// Whether the task is queued, and whether it has been woken.
    task: Mutex<(bool, bool)>,
}

impl Queue {
    fn wake(&self) {
        let mut task = self.task.lock().unwrap();
        task.1 |= task.0;
    }

    /// One round of `WaitQueue::wait`. Returns whether the task goes to sleep.
    fn sleeps(&self, queue_first: bool, ready: impl FnOnce() -> bool) -> bool {
        self.task.lock().unwrap().0 = queue_first;
        let ready = ready();
        self.task.lock().unwrap().0 = true;
        !ready
    }

    fn was_woken(&self) -> bool {
        self.task.lock().unwrap().1
    }
}

/// `admit` against `Sender::released`, which wakes only if the buffer was full. Readers and `close`
/// wait in the same way.
#[test]
fn a_sender_that_waits_for_room_is_woken() {
    const LIMIT: usize = 2;
    let model = |queue_first| {
        always(move || {
            let socket = Arc::new((Mutex::new(LIMIT + 1), Queue::default()));
            let release = |(queued, queue): &(Mutex<usize>, Queue)| {
                let mut queued = queued.lock().unwrap();
                let was_full = *queued >= LIMIT;
                *queued -= 1;
                drop(queued);
                if was_full {
                    queue.wake();
                }
            };
            let connections = [beside(&socket, release), beside(&socket, release)];
            let (queued, queue) = &*socket;
            let sleeps = queue.sleeps(queue_first, || *queued.lock().unwrap() < LIMIT);
            connections.into_iter().for_each(|c| c.join().unwrap());
            !sleeps || queue.was_woken()
        })
    };
    assert!(model(true));
    assert!(!model(false));
}

/// `await_port` against `Socket::ports_cleared`. The map is under the connection's lock, and the
/// watch under the socket's.
#[test]
fn a_sender_that_waits_for_a_port_is_woken() {
    #[derive(Default)]
    struct Shared {
        is_clear: Mutex<bool>,
        is_awaited: Mutex<bool>,
        queue: Queue,
    }
    let model = |watch_first| {
        always(move || {
            let shared = Arc::new(Shared::default());
            let handler = beside(&shared, |shared| {
                *shared.is_clear.lock().unwrap() = true;
                if std::mem::take(&mut *shared.is_awaited.lock().unwrap()) {
                    shared.queue.wake();
                }
            });
            let sleeps = shared.queue.sleeps(true, || {
                *shared.is_awaited.lock().unwrap() = watch_first;
                let is_clear = *shared.is_clear.lock().unwrap();
                *shared.is_awaited.lock().unwrap() |= !watch_first;
                is_clear
            });
            handler.join().unwrap();
            !sleeps || shared.queue.was_woken()
        })
    };
    assert!(model(true));
    assert!(!model(false));
}

/// `set_congested` and `publish`, from a handler and a reader at once, against `Owner::install`.
#[test]
fn a_link_ends_up_with_the_last_state_of_a_port() {
    #[derive(Default)]
    struct Shared {
        /// Whether the port is congested, and whether that is unpublished.
        address: Mutex<(bool, bool)>,
        /// What the link, once there is one, has told its peer.
        link: Mutex<Option<bool>>,
    }
    fn toggle(shared: &Shared) {
        let mut address = shared.address.lock().unwrap();
        *address = (!address.0, true);
        drop(address);
        if std::mem::take(&mut shared.address.lock().unwrap().1) {
            if let Some(told) = &mut *shared.link.lock().unwrap() {
                *told = shared.address.lock().unwrap().0;
            }
        }
    }
    let model = |reads_under_lock| {
        always(move || {
            let shared = Arc::new(Shared::default());
            let changers = [beside(&shared, toggle), beside(&shared, toggle)];
            let read = || shared.address.lock().unwrap().0;
            let early = read();
            let mut link = shared.link.lock().unwrap();
            *link = Some(if reads_under_lock { read() } else { early });
            drop(link);
            changers.into_iter().for_each(|c| c.join().unwrap());
            let told = *shared.link.lock().unwrap();
            told == Some(read())
        })
    };
    assert!(model(true));
    assert!(!model(false));
}

/// `Route::send` and the route's drop against `Node::evict_one`.
#[test]
fn a_connection_with_a_message_is_not_evicted() {
    let model = |routes_first| {
        always(move || {
            let connection = Arc::new((AtomicUsize::new(1), Mutex::new(0)));
            let sender = beside(&connection, |(routes, messages)| {
                *messages.lock().unwrap() += 1;
                routes.fetch_sub(1, Release);
            });
            let (routes, messages) = &*connection;
            let is_unused = || routes.load(Acquire) == 0;
            let is_empty = || *messages.lock().unwrap() == 0;
            let is_idle = match routes_first {
                true => is_unused() && is_empty(),
                false => is_empty() && is_unused(),
            };
            sender.join().unwrap();
            !is_idle
        })
    };
    assert!(model(true));
    assert!(!model(false));
}
