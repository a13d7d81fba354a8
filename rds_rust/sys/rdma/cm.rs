// SPDX-License-Identifier: GPL-2.0

//! One end of a connection, in the connection manager.

use super::{
    super::{
        clock,
        counted::CountedRef,
        net::{
            address::RawAddress,
            Net, //
        }, //
    },
    bindings,
    device::{
        Device,
        DeviceId, //
    },
    listener::reject,
    static_text, //
};
use crate::sys::compat::EADDRNOTAVAIL;
use core::{
    net::SocketAddr,
    ptr,
    slice, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    },
    task::might_sleep,
    time::Delta, //
};

/// Statuses of [`Event::Rejected`] on InfiniBand and RoCE. On iWARP they are error numbers.
pub(crate) mod rejection {
    use super::bindings;

    /// Nothing listens on the port.
    pub(crate) const NO_LISTENER: i32 = bindings::IB_CM_REJ_INVALID_SERVICE_ID as i32;
    /// The peer has withdrawn, or has waited too long.
    pub(crate) const TIMEOUT: i32 = bindings::IB_CM_REJ_TIMEOUT as i32;
    /// The peer has a connection with the same queue pair number.
    pub(crate) const STALE: i32 = bindings::IB_CM_REJ_STALE_CONN as i32;
}

/// An event of the connection manager, for one [`Id`].
pub(crate) enum Event<'a> {
    /// [`Id::resolve_address`] has succeeded.
    AddressResolved,
    /// [`Id::resolve_route`] has succeeded.
    RouteResolved,
    /// The connection is up. On the active side it comes with the private data of the reply, which
    /// the peer chose and the transport may have padded.
    Established(&'a [u8]),
    /// The request was rejected, with this status and any private data that the peer chose.
    Rejected(i32, &'a [u8]),
    /// The attempt or the connection is over for another reason: what happened, and its status.
    Ended(&'static str, i32),
}

/// Receives the events of an [`Id`], and the completion notifications of its queue pair.
///
/// The two functions can run at the same time. Neither may drop the id or the queue pair, since
/// that waits for them.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Takes an event.
    ///
    /// Context: process, as a rule under the id's handler mutex and on a workqueue that the whole
    /// machine shares. So it must not block.
    fn event(&self, event: Event<'_>);
    /// Says that the queue pair may have completions to poll. Calls for one queue pair never
    /// overlap.
    ///
    /// Context: bottom half.
    fn completions(&self);
}

/// An `rdma_cm_id` for reliable connections, with any handler.
///
/// Context: process. Dropping it waits for its handler, so that must not drop it.
///
/// # Invariants
///
/// The pointer is an id that this owns.
pub(super) struct RawId(*mut bindings::rdma_cm_id);

// SAFETY: rdma_cm does its own locking.
unsafe impl Send for RawId {}
// SAFETY: As above.
unsafe impl Sync for RawId {}

impl RawId {
    /// Makes an id in `net`. Outside the initial namespace it cannot use iWARP devices.
    ///
    /// # Safety
    ///
    /// `handler` can be called with an id whose context is `context`, until the id is dropped.
    pub(super) unsafe fn new(
        net: &Net,
        handler: bindings::rdma_cm_event_handler,
        context: *const c_void,
    ) -> Result<Self> {
        // SAFETY: The namespace is alive, and the id takes its own reference.
        let id = unsafe { bindings::rds_rust_create_id(net.as_ptr(), handler, context.cast_mut()) };
        let id = Self(from_err_ptr(id)?);
        // siw makes its sockets in the namespace of whichever task calls it, not in the id's.
        if !net.is_initial() {
            let only = bindings::RDMA_NODE_IB_CA as u8;
            // SAFETY: The id is valid.
            to_result(unsafe { bindings::rdma_restrict_node_type(id.0, only) })?;
        }
        Ok(id)
    }

    /// Takes over an id that rdma_cm made for a connection request.
    ///
    /// # Safety
    ///
    /// The caller gives up its ownership of the id.
    pub(super) unsafe fn from_raw(id: *mut bindings::rdma_cm_id) -> Self {
        Self(id)
    }

    /// The C structure, which is valid for as long as this is.
    ///
    /// Context: any.
    pub(super) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.0
    }

    /// Binds the id to a local address. Unless that is a wildcard, this also picks its device.
    pub(super) fn bind(&self, address: SocketAddr) -> Result {
        // SAFETY: The id is valid, and the address is whole for its family.
        to_result(unsafe {
            bindings::rdma_bind_addr(self.0, RawAddress::new(address).as_mut_ptr())
        })
    }

    /// The device that the id is bound to, if any.
    ///
    /// Context: any.
    pub(super) fn device_id(&self) -> Option<DeviceId> {
        // SAFETY: The id is valid.
        let device = unsafe { bindings::rds_rust_id_device(self.0) };
        (!device.is_null()).then(|| DeviceId(device.addr()))
    }
}

impl Drop for RawId {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The id is valid.
        let device = unsafe { bindings::rds_rust_id_device(self.0) };
        // rdma_cm lets a removal go on before the id has released its entry in the GID table. This
        // reference keeps the table until it has.
        // SAFETY: A device is not freed while it has an id.
        let held = !device.is_null() && unsafe { bindings::rds_rust_device_try_get(device) };
        // SAFETY: The id is ours. This waits for a running handler, and no event follows.
        unsafe { bindings::rdma_destroy_id(self.0) };
        if held {
            // SAFETY: This is the reference that was taken above.
            unsafe { bindings::ib_device_put(device) };
        }
    }
}

/// The handler of an id whose events are not wanted.
pub(super) extern "C" fn ignore(
    _: *mut bindings::rdma_cm_id,
    _: *mut bindings::rdma_cm_event,
) -> c_int {
    0
}

/// The device that serves a local address. It fails if none does.
///
/// Context: process; it may sleep.
pub(crate) fn device_of(net: &Net, address: SocketAddr) -> Result<DeviceId> {
    // SAFETY: The handler looks at nothing.
    let id = unsafe { RawId::new(net, Some(ignore), ptr::null()) }?;
    id.bind(address)?;
    id.device_id().ok_or(EADDRNOTAVAIL)
}

/// The private data that came with `event`, which may be none.
///
/// # Safety
///
/// `event` is of a type that has connection parameters, and its handler is running for `'a`.
pub(super) unsafe fn private_data<'a>(event: &'a bindings::rdma_cm_event) -> &'a [u8] {
    // SAFETY: By the caller's promise.
    let parameters = unsafe { &event.param.conn };
    if parameters.private_data.is_null() {
        return &[];
    }
    let len = parameters.private_data_len.into();
    // SAFETY: The data is that long, and valid while the handler runs.
    unsafe { slice::from_raw_parts(parameters.private_data.cast(), len) }
}

/// An `rdma_cm_id` whose events go to a [`Handler`]. It keeps its network namespace alive.
///
/// Context: process. Dropping it waits for [`Handler::event`], and no event follows.
///
/// # Invariants
///
/// The id's context is `handler`, which is dropped after it.
pub(crate) struct Id<H: Handler> {
    /// It comes first, so that it is destroyed before what it uses.
    raw: RawId,
    /// The id's context.
    handler: Arc<H>,
    /// Holds off the device's removal, from [`Self::resolve_address`] on.
    _device: Option<CountedRef<Device>>,
    /// The private data with which dropping it rejects its request.
    rejection: &'static [u8],
    /// It has a request, which has had no answer.
    pub(super) owes_answer: AtomicFlag,
    /// The device has reported `IB_EVENT_QP_ACCESS_ERR` for its queue pair.
    pub(super) has_refused_access: AtomicFlag,
}

impl<H: Handler> Drop for Id<H> {
    fn drop(&mut self) {
        if self.owes_answer.load(Relaxed) {
            // SAFETY: The id is valid, and has had no answer.
            unsafe { reject(self.raw.0, self.rejection) };
        }
    }
}

impl<H: Handler> Id<H> {
    /// Makes an unbound id for the active side. Outside the initial namespace it cannot use iWARP
    /// devices.
    pub(crate) fn new(net: &Net, handler: Arc<H>) -> Result<Self> {
        // SAFETY: The handler outlives the id, by the order of the fields.
        let raw = unsafe { RawId::new(net, Some(Self::dispatch), Arc::as_ptr(&handler).cast()) }?;
        Ok(Self::with(raw, handler, None))
    }

    /// Wraps an id whose context is `handler`. One that has a request comes with its `rejection`.
    fn with(raw: RawId, handler: Arc<H>, rejection: Option<&'static [u8]>) -> Self {
        Self {
            raw,
            handler,
            _device: None,
            rejection: rejection.unwrap_or_default(),
            owes_answer: AtomicFlag::new(rejection.is_some()),
            has_refused_access: AtomicFlag::new(false),
        }
    }

    /// Sends the events of a request's id to `handler` from now on. Unless the request is accepted,
    /// dropping the result rejects it with this private data.
    ///
    /// Context: process, but not the id's handler, whose mutex it takes.
    pub(super) fn adopt(raw: RawId, handler: Arc<H>, rejection: &'static [u8]) -> Self {
        // SAFETY: The id is valid, and no event is dispatched while its handler lock is held.
        unsafe {
            bindings::rdma_lock_handler(raw.0);
            *bindings::rds_rust_id_context(raw.0) = Arc::as_ptr(&handler).cast_mut().cast();
            *bindings::rds_rust_id_handler(raw.0) = Some(Self::dispatch);
            bindings::rdma_unlock_handler(raw.0);
        }
        Self::with(raw, handler, Some(rejection))
    }

    /// Has rdma_cm's later events dropped.
    ///
    /// Context: process, but not the id's handler, whose mutex it takes.
    pub(super) fn ignore_events(&self) {
        // SAFETY: The id is valid, and no event is dispatched while its handler lock is held.
        unsafe {
            bindings::rdma_lock_handler(self.raw.0);
            *bindings::rds_rust_id_handler(self.raw.0) = Some(ignore);
            bindings::rdma_unlock_handler(self.raw.0);
        }
    }

    /// The C structure, which is valid for as long as this is.
    ///
    /// Context: any.
    pub(super) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.raw.0
    }

    /// The handler that gets the events.
    ///
    /// Context: any.
    pub(super) fn handler(&self) -> &Arc<H> {
        &self.handler
    }

    /// The device that the id is bound to, if any.
    ///
    /// Context: any.
    pub(super) fn device_id(&self) -> Option<DeviceId> {
        self.raw.device_id()
    }

    /// The port of that device.
    ///
    /// Context: any.
    pub(crate) fn port(&self) -> u32 {
        // SAFETY: The id is valid.
        unsafe { bindings::rds_rust_id_port(self.raw.0) }
    }

    /// Binds the id to a local address, and returns the device that serves it. Other ids that are
    /// bound in this way can share the port.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn bind(&self, address: SocketAddr) -> Result<DeviceId> {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::rdma_set_reuseaddr(self.raw.0, 1) })?;
        self.raw.bind(address)?;
        self.device_id().ok_or(EADDRNOTAVAIL)
    }

    /// Has the queue pair send again what is unacknowledged after 4.096 us times 2 to this `power`.
    /// It precedes [`Self::resolve_route`], or the reply. iWARP leaves that to TCP.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn set_ack_timeout(&self, power: u8) -> Result {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::rdma_set_ack_timeout(self.raw.0, power) })
    }

    /// Starts to look for the peer. It follows [`Self::bind`], and leads to
    /// [`Event::AddressResolved`] or [`Event::Ended`]. Fails with `ENODEV` unless the id is bound
    /// to `device`.
    ///
    /// The id keeps the reference to its device. If rdma_cm removes a device under an id, it warns
    /// while that starts to look for an address, and can crash while it looks for a route.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn resolve_address(
        &mut self,
        device: CountedRef<Device>,
        to: SocketAddr,
        timeout: Delta,
    ) -> Result {
        if self.device_id() != Some(device.id()) {
            return Err(ENODEV);
        }
        self._device = Some(device);
        let mut to = RawAddress::new(to);
        let timeout_ms = clock::to_msecs(timeout) as c_ulong;
        // SAFETY: The id is valid and bound, and the address is whole for its family.
        to_result(unsafe {
            bindings::rds_rust_resolve_addr(self.raw.0, to.as_mut_ptr(), timeout_ms)
        })
    }

    /// Starts to look for a route with this type of service. It follows [`Event::AddressResolved`],
    /// and leads to [`Event::RouteResolved`] or [`Event::Ended`].
    ///
    /// Context: process; it may sleep.
    pub(crate) fn resolve_route(&self, tos: u8, timeout: Delta) -> Result {
        let timeout_ms = clock::to_msecs(timeout) as c_ulong;
        // SAFETY: The id is valid, and rdma_cm checks its state.
        unsafe {
            bindings::rdma_set_service_type(self.raw.0, tos.into());
            to_result(bindings::rds_rust_resolve_route(self.raw.0, timeout_ms))
        }
    }

    /// Passes an event on to [`Handler::event`].
    ///
    /// # Safety
    ///
    /// Called by rdma_cm, for an id that meets the invariant.
    unsafe extern "C" fn dispatch(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        let (handler, event) =
            unsafe { (&*(*bindings::rds_rust_id_context(id)).cast::<H>(), &*event) };
        handler.event(match event.event {
            bindings::RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddressResolved,
            bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
            bindings::RDMA_CM_EVENT_ESTABLISHED => {
                // SAFETY: This event has connection parameters.
                Event::Established(unsafe { private_data(event) })
            }
            bindings::RDMA_CM_EVENT_REJECTED => {
                // SAFETY: This event has connection parameters.
                Event::Rejected(event.status, unsafe { private_data(event) })
            }
            other => {
                // SAFETY: It returns a static string for any value.
                let what = unsafe { static_text(bindings::rdma_event_msg(other)) };
                Event::Ended(what, event.status)
            }
        });
        // Anything else would have rdma_cm destroy the id.
        0
    }
}
