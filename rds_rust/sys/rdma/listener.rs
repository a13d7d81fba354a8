// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::{
    super::net::{
        address,
        Net, //
    },
    bindings,
    cm::{
        ignore,
        private_data,
        Handler,
        Id,
        RawId, //
    },
    device::DeviceId,
    queue_pair::Depths,
    static_text, //
};
use crate::sys::compat::ECONNREFUSED;
use core::net::SocketAddr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    task::might_sleep, //
};

/// The requests that an iWARP listener may have pending.
const BACKLOG: c_int = 1024;

/// Receives the connection requests of a [`Listener`].
pub(crate) trait Acceptor: Send + Sync + 'static {
    /// The private data of every rejection. It must be shorter than 256 bytes.
    const REJECTION: &'static [u8];

    /// Takes a request, which is rejected unless [`RequestEvent::keep`] is called.
    ///
    /// Context: process, under the handler mutexes of the listener and of the new id, on a
    /// workqueue that the whole machine shares. So it must not block.
    fn request(this: &Arc<Self>, request: RequestEvent<'_>);

    /// Says that the listener is of no more use, and why. It has to be dropped soon, since the
    /// removal of its device waits for that.
    ///
    /// Context: process, under the listener's handler mutex. It must not block.
    fn ended(&self, why: &'static str);
}

/// A listening `rdma_cm_id`. It keeps its network namespace alive.
///
/// Context: process. Dropping it waits for the calls of its [`Acceptor`], so those must not drop it.
///
/// # Invariants
///
/// The id's context is `acceptor`, which is dropped after it.
pub(crate) struct Listener<A: Acceptor> {
    /// It comes first, so that it is destroyed before its context.
    id: RawId,
    /// The id's context.
    acceptor: Arc<A>,
}

impl<A: Acceptor> Listener<A> {
    /// Listens on `address`, for its family only, and on iWARP devices only if `iwarp` is set.
    ///
    /// A wildcard covers every device, now and later. It fails if one of them cannot listen. If one
    /// that is added later cannot, rdma_cm gives that device up, for all of its users.
    ///
    /// siw makes its socket in the caller's namespace, so with `iwarp` that has to be `net`.
    pub(crate) fn new(
        net: &Net,
        address: SocketAddr,
        iwarp: bool,
        acceptor: Arc<A>,
    ) -> Result<Self> {
        // SAFETY: The acceptor outlives the id, both here and by the order of the fields.
        let id = unsafe { RawId::new(net, Some(Self::dispatch), Arc::as_ptr(&acceptor).cast()) }?;
        if !iwarp {
            let only = bindings::RDMA_NODE_IB_CA as u8;
            // SAFETY: The id is valid.
            to_result(unsafe { bindings::rdma_restrict_node_type(id.as_ptr(), only) })?;
        }
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::rdma_set_afonly(id.as_ptr(), 1) })?;
        id.bind(address)?;
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::rdma_listen(id.as_ptr(), BACKLOG) })?;
        Ok(Self { id, acceptor })
    }

    /// The device that it listens on. A wildcard has none.
    pub(crate) fn device(&self) -> Option<DeviceId> {
        self.id.device_id()
    }

    /// What gets its events.
    pub(crate) fn acceptor(&self) -> &A {
        &self.acceptor
    }

    /// Passes an event on to the [`Acceptor`].
    ///
    /// # Safety
    ///
    /// Called by rdma_cm, for a listener's id or for a new id that has its context.
    unsafe extern "C" fn dispatch(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: The event is valid during the call.
        let event = unsafe { &*event };
        if event.event != bindings::RDMA_CM_EVENT_CONNECT_REQUEST {
            // SAFETY: A new id's first event is its request, so this is the listener's own id,
            // whose acceptor is alive. The text is static for any value.
            unsafe {
                let acceptor = &*(*bindings::rds_rust_id_context(id)).cast::<A>();
                acceptor.ended(static_text(bindings::rdma_event_msg(event.event)));
            }
            return 0;
        }
        // SAFETY: The listener's handler lock is held, so its acceptor is alive. The new id's is
        // held too, so its handler can be changed: its later events are not the listener's.
        let acceptor = unsafe {
            *bindings::rds_rust_id_handler(id) = Some(ignore);
            let context = *bindings::rds_rust_id_context(id);
            Arc::from(kernel::sync::ArcBorrow::from_raw(context.cast::<A>()))
        };
        let mut kept = false;
        let request = RequestEvent {
            id,
            event,
            kept: &mut kept,
            rejection: A::REJECTION,
        };
        A::request(&acceptor, request);
        if kept {
            return 0;
        }
        // SAFETY: The id is valid until this returns non-zero, which has rdma_cm destroy it.
        unsafe { reject(id, A::REJECTION) };
        ECONNREFUSED.to_errno()
    }
}

/// Rejects a request, with `data` as the private data.
///
/// # Safety
///
/// `id` is the valid id of a request that has had no answer.
pub(super) unsafe fn reject(id: *mut bindings::rdma_cm_id, data: &[u8]) {
    let reason = bindings::IB_CM_REJ_CONSUMER_DEFINED as u8;
    // SAFETY: By the caller's promise. It fails only if the peer has given up.
    unsafe { bindings::rdma_reject(id, data.as_ptr().cast(), data.len() as u8, reason) };
}

/// A connection request, while its handler runs.
///
/// Context: [`Acceptor::request`].
///
/// # Invariants
///
/// `id` and `event` are that handler's arguments.
pub(crate) struct RequestEvent<'a> {
    /// The new id that rdma_cm made for the request.
    id: *mut bindings::rdma_cm_id,
    /// The request's parameters.
    event: &'a bindings::rdma_cm_event,
    /// Tells the handler to leave the id alive.
    kept: &'a mut bool,
    /// [`Acceptor::REJECTION`].
    rejection: &'static [u8],
}

impl RequestEvent<'_> {
    /// The private data, which the peer chose and the transport may have padded.
    pub(crate) fn private_data(&self) -> &[u8] {
        // SAFETY: A request has connection parameters, and its handler is running.
        unsafe { private_data(self.event) }
    }

    /// The local address and the peer's.
    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        type Bytes = [u8; address::V6_LEN];
        // SAFETY: The id is valid, and each address is a `sockaddr_storage`.
        let (local, peer) = unsafe {
            (
                bindings::rds_rust_id_source(self.id).cast::<Bytes>().read(),
                bindings::rds_rust_id_destination(self.id)
                    .cast::<Bytes>()
                    .read(),
            )
        };
        Ok((address::parse(&local)?, address::parse(&peer)?))
    }

    /// The index of the network interface on which it arrived.
    pub(crate) fn interface(&self) -> u32 {
        // SAFETY: The id is valid.
        unsafe { bindings::rds_rust_id_interface(self.id) }
    }

    /// The device on which it arrived.
    pub(crate) fn device(&self) -> DeviceId {
        // SAFETY: The id is valid.
        DeviceId(unsafe { bindings::rds_rust_id_device(self.id) }.addr())
    }

    /// Keeps the request, for another task to answer. To drop the result here would deadlock.
    pub(crate) fn keep(self) -> Request {
        *self.kept = true;
        // SAFETY: A request has connection parameters.
        let parameters = unsafe { &self.event.param.conn };
        Request {
            // SAFETY: With `kept` set, the handler leaves the id to us.
            id: Some(unsafe { RawId::from_raw(self.id) }),
            depths: Depths {
                initiator: parameters.initiator_depth,
                responder: parameters.responder_resources,
            },
            rejection: self.rejection,
        }
    }
}

/// A connection request that waits for an answer. Dropping it rejects it.
///
/// Context: process, also to drop it, but not [`Acceptor::request`]: both take the handler mutex.
pub(crate) struct Request {
    /// It is there until [`Self::adopt`] takes it.
    id: Option<RawId>,
    /// What the peer asked for.
    depths: Depths,
    /// [`Acceptor::REJECTION`].
    rejection: &'static [u8],
}

impl Request {
    /// Gives the request a handler. Returns the id on which to accept, and the most that the peer
    /// allows this end. Dropping the id before that rejects the request with `rejection`.
    pub(crate) fn adopt<H: Handler>(
        mut self,
        handler: Arc<H>,
        rejection: &'static [u8],
    ) -> Result<(Id<H>, Depths)> {
        let id = self.id.take().ok_or(EINVAL)?;
        Ok((Id::adopt(id, handler, rejection), self.depths))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            might_sleep();
            // SAFETY: The id is valid, and has had no answer.
            unsafe { reject(id.as_ptr(), self.rejection) };
        }
    }
}
