// SPDX-License-Identifier: GPL-2.0

//! A namespace's listening sockets, and the work item that accepts from them.
//!
//! Which addresses they have is decided along with RDMA's listeners, since iWARP needs the same port.

use super::{
    request::Incoming,
    waiting::Waiting,
    Context, //
};
use crate::{
    proto::{
        address::Address,
        wire::{
            join,
            tcp::PORT, //
        }, //
    },
    stats::Counter,
    sys::{
        self,
        compat::EAFNOSUPPORT,
        errno::Errno,
        net::tcp::{
            self,
            Event,
            Handler,
            Listener,
            Locked, //
        },
        work::{
            DelayedWork,
            WorkItem, //
        }, //
    },
    transport::{
        self,
        rdma::PortUser,
        Listening,
        Name, //
    }, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::Delta, //
};

/// How often deadlines are looked at, and a missing listener is tried again.
const INTERVAL: Delta = Delta::from_millis(250);
/// The streams that one run accepts from a listener before it looks at those that it has.
const BUDGET: usize = 16;

/// The place of one listener.
struct Slot {
    /// What it listens on, which may be a wildcard.
    address: Address,
    /// Its port.
    port: u16,
    /// The listener, if there is one.
    listener: Option<Listener<Acceptor>>,
    /// Why the last try failed, so that a lasting failure is logged and counted once.
    error: Option<Error>,
}

impl Slot {
    /// Makes the listener, unless there is one. Returns whether that has to be tried again.
    fn listen(&mut self, acceptor: &Arc<Acceptor>) -> bool {
        // A kernel can be booted without IPv6.
        if self.listener.is_some() || self.error == Some(EAFNOSUPPORT) {
            return false;
        }
        let (net, address) = (acceptor.context.net(), self.address.with_port(self.port));
        match net.and_then(|net| Listener::new(&net, address, acceptor.clone())) {
            Ok(listener) => (self.listener, self.error) = (Some(listener), None),
            Err(error) if self.error.replace(error) != Some(error) && error != EAFNOSUPPORT => {
                acceptor.context.counters.count(Counter::TcpListenFailed);
                if sys::may_log() {
                    pr_err!(
                        "cannot listen on TCP {}: {}\n",
                        Name(address),
                        Errno::from(error)
                    );
                }
            }
            Err(_) => {}
        }
        self.listener.is_none()
    }

    /// Moves some of its streams to `waiting`. Returns whether it has failed, so that no event will
    /// tell of those that are left.
    fn accept(&mut self, acceptor: &Arc<Acceptor>, waiting: &mut Waiting) -> bool {
        for _ in 0..BUDGET {
            let Some(listener) = self.listener.as_ref().filter(|_| waiting.has_room()) else {
                return false;
            };
            match listener.accept() {
                Ok(stream) => {
                    let added = waiting.add(&acceptor.context, stream, acceptor.clone());
                    acceptor
                        .context
                        .counters
                        .add(Counter::TcpStreamRefused, added.is_err().into());
                }
                Err(EAGAIN) => return false,
                Err(EINVAL) => {
                    acceptor.context.counters.count(Counter::TcpListenFailed);
                    self.listener = None;
                    break;
                }
                Err(_) => return true,
            }
        }
        acceptor.work.run_now();
        false
    }
}

/// What the mutex of an [`Acceptor`] guards.
#[derive(Default)]
struct State {
    /// The listeners that there should be.
    slots: KVec<Slot>,
    /// The streams that they have given.
    waiting: Waiting,
    /// The [`Listeners`] have been dropped, so there are to be none.
    is_closed: bool,
}

/// Accepts the streams of one namespace, and offers each to its connection once it has spoken.
///
/// Context: process, unless a method says more; it sleeps.
#[pin_data]
pub(in crate::transport) struct Acceptor {
    /// The namespace's part of the transport.
    pub(super) context: Arc<Context>,
    /// Where streams are offered. It also tells the silent ones that are lanes from strangers.
    owner: Arc<dyn Listening>,
    /// It counts up whenever a lane may have come free.
    round: Atomic<u64>,
    /// The work holds it for a whole run.
    #[pin]
    state: Mutex<State>,
    /// Does all of that.
    #[pin]
    work: DelayedWork<Self>,
}

impl Acceptor {
    /// Whether streams to the local `address` are accepted.
    pub(super) fn covers(&self, address: &Address) -> bool {
        let is_wildcard =
            |own: &Address| own.ip.is_unspecified() && own.ip.is_ipv4() == address.ip.is_ipv4();
        let slots = &self.state.lock().slots;
        slots.iter().any(|slot| {
            slot.port == PORT
                && slot.listener.is_some()
                && (slot.address == *address || is_wildcard(&slot.address))
        })
    }

    /// Drops the listeners on `port` that are not for one of these `addresses`.
    fn keep_only(&self, port: u16, addresses: &[Address]) {
        let slots = &mut self.state.lock().slots;
        slots.retain(|slot| slot.port != port || addresses.contains(&slot.address));
    }

    /// Makes those that are missing for these. One that fails is logged and tried again.
    fn listen_on(this: &Arc<Self>, port: u16, addresses: &[Address]) -> Result {
        let State {
            slots, is_closed, ..
        } = &mut *this.state.lock();
        for &address in addresses.iter().filter(|_| !*is_closed) {
            if slots
                .iter()
                .all(|slot| (slot.address, slot.port) != (address, port))
            {
                let slot = Slot {
                    address,
                    port,
                    listener: None,
                    error: None,
                };
                slots.push(slot, GFP_KERNEL)?;
            }
        }
        if slots
            .iter_mut()
            .fold(false, |is_missing, slot| slot.listen(this) | is_missing)
        {
            this.work.run_after(INTERVAL);
        }
        Ok(())
    }

    /// Listens for connections that have fallen back from RDMA on just these `addresses`.
    pub(super) fn listen_for_fallback(this: &Arc<Self>, addresses: &[Address]) -> Result {
        this.keep_only(join::TCP_PORT, addresses);
        Self::listen_on(this, join::TCP_PORT, addresses)
    }

    /// Begins another round of offers.
    ///
    /// Context: any.
    pub(super) fn offer_again(&self) {
        self.round.add(1u64, Relaxed);
        self.work.run_now();
    }

    /// See [`Waiting::answered`]. Its connection can now take another.
    pub(super) fn answered(&self, stream: &tcp::Stream, waits_on: bool) {
        self.state.lock().waiting.answered(stream, waits_on);
        self.work.run_now();
    }
}

impl WorkItem for Acceptor {
    fn run(this: &Arc<Self>) {
        let State { slots, waiting, .. } = &mut *this.state.lock();
        let mut needs_retry = false;
        for slot in slots {
            needs_retry |= slot.listen(this) | slot.accept(this, waiting);
        }
        let was_full = !waiting.has_room();
        waiting.tend(&this.context, this.round.load(Relaxed), |entry, wish| {
            let incoming = Incoming {
                stream: entry.stream.clone(),
                key: entry.key,
                port: entry.port,
                wish,
                acceptor: this.clone(),
            };
            this.owner.take(transport::Incoming::Tcp(incoming))
        });
        waiting.probe(&this.context, |key, port| this.owner.awaits(key, port));
        if was_full && waiting.has_room() {
            this.work.run_now();
        } else if needs_retry || !waiting.is_empty() {
            this.work.run_after(INTERVAL);
        }
    }
}

impl tcp::Acceptor for Acceptor {
    fn wake(&self) {
        self.work.run_now();
    }
}

impl Handler for Acceptor {
    fn event(&self, _: &Locked<'_>, _: Event) {
        self.work.run_now();
    }
}

/// A namespace's listeners. It has none until it is told of addresses.
///
/// Context: process, also to drop it; it sleeps.
pub(in crate::transport) struct Listeners(Arc<Acceptor>);

impl Listeners {
    /// Gives `owner` each stream that has sent a sound header.
    pub(in crate::transport) fn new(
        context: &Arc<Context>,
        owner: Arc<dyn Listening>,
    ) -> Result<Self> {
        let acceptor = pin_init!(Acceptor {
            context: context.clone(),
            owner,
            round: Atomic::new(0),
            state <- new_mutex!(State::default(), "rds tcp listeners"),
            work <- DelayedWork::new(kernel::static_lock_class!()),
        });
        let this = Self(Arc::pin_init(acceptor, GFP_KERNEL)?);
        this.0.work.start(this.0.clone());
        *context.acceptor.lock() = Some(this.0.clone());
        Ok(this)
    }
}

impl PortUser for Listeners {
    fn keep_only(&self, addresses: &[Address]) {
        self.0.keep_only(PORT, addresses);
    }

    fn listen_on(&self, addresses: &[Address]) -> Result {
        Acceptor::listen_on(&self.0, PORT, addresses)
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        *self.0.context.acceptor.lock() = None;
        *self.0.state.lock() = State {
            is_closed: true,
            ..State::default()
        };
        self.0.work.stop();
    }
}
