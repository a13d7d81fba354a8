// SPDX-License-Identifier: GPL-2.0

//! Tells of the events that can change which RDMA device serves an IP address, or whether it works.

use super::{
    super::singleton::Singleton,
    bindings,
    device::{
        DeviceId,
        Limits, //
    }, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    task::might_sleep,
    types::{
        ForeignOwnable,
        Opaque, //
    },
};

/// What has become of a device, or of one of its ports.
#[derive(Clone, Copy)]
pub(crate) enum Health {
    /// The device has failed. It may complete nothing more, not even with an error.
    Fatal,
    /// This port has gone down.
    PortDown(u32),
    /// A port has come up.
    PortUp,
}

/// The callbacks of a [`Watch`]. Calls may overlap.
///
/// Context: process or bottom half, so they must not sleep, unless one says more.
pub(crate) trait Observer: Send + Sync + 'static {
    /// A device has come or is going, or one of its ports or GIDs has changed.
    fn devices_changed(&self);
    /// The health of a device has changed. [`Self::devices_changed`] follows.
    ///
    /// Context: process, on a queue that the whole machine shares; it may sleep briefly.
    fn health_changed(&self, device: DeviceId, health: Health);
    /// The namespace with this inode number has gained or lost an address, or one of its interfaces
    /// has come up or gone down.
    fn addresses_changed(&self, net_inode: u32);
}

/// An entry of [`IwarpDevices`].
struct IwarpDevice {
    /// The device.
    raw: *mut bindings::ib_device,
    /// [`IwarpDevices::report_without_ids`] has named it.
    is_reported: bool,
}

// SAFETY: A device can be used from any thread.
unsafe impl Send for IwarpDevice {}

/// The iWARP devices that a [`Watch`] has seen come and not go.
///
/// Context: process; every method sleeps.
///
/// # Invariants
///
/// Each device is registered, and its removal takes it out of the list.
#[pin_data]
pub(crate) struct IwarpDevices {
    /// The devices.
    #[pin]
    list: Mutex<KVec<IwarpDevice>>,
}

impl IwarpDevices {
    /// Makes an empty list.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let devices = pin_init!(Self {
            list <- new_mutex!(KVec::new(), "rds iwarp devices"),
        });
        Arc::pin_init(devices, GFP_KERNEL)
    }

    /// Whether there is none.
    pub(crate) fn is_empty(&self) -> bool {
        self.list.lock().is_empty()
    }

    /// Calls `report` with the name of each device on which rdma_cm has no id, once in its life.
    pub(crate) fn report_without_ids(&self, report: impl Fn(&CStr)) {
        for device in self.list.lock().iter_mut() {
            // SAFETY: The device is registered by the invariant, and the lock keeps it so.
            if device.is_reported || unsafe { bindings::rds_rust_device_has_ids(device.raw) } {
                continue;
            }
            device.is_reported = true;
            // SAFETY: As above. The name is an array of this size, which a rename may write.
            let name = unsafe {
                bindings::rds_rust_device_name(device.raw)
                    .cast::<[u8; 64]>()
                    .read_volatile()
            };
            report(CStr::from_bytes_until_nul(&name).unwrap_or_default());
        }
    }
}

/// What the callbacks need, and are not given.
struct Context {
    /// Who is told.
    observer: Arc<dyn Observer>,
    /// It is brought up to date first.
    iwarp: Arc<IwarpDevices>,
    /// Linked into ib_core's table while it is registered.
    client: Opaque<bindings::ib_client>,
}

// SAFETY: Only ib_core touches the client, under its own locks.
unsafe impl Send for Context {}
// SAFETY: As above.
unsafe impl Sync for Context {}

/// Set while a [`Watch`] exists, to its context.
static CONTEXT: Singleton = Singleton::new();

/// What ib_core keeps for the client in each device.
type EventHandler = KBox<Opaque<bindings::ib_event_handler>>;

/// Calls an [`Observer`] until it is dropped. rdma_cm learns of a new device before the observer,
/// and of a removal after it.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// The client and the address notifiers are registered, and `CONTEXT` holds the context.
pub(crate) struct Watch(Arc<Context>);

impl Watch {
    /// Starts to watch, and to keep `iwarp` up to date. Fails with `EBUSY` if the module has
    /// another watch.
    pub(crate) fn new(observer: Arc<dyn Observer>, iwarp: Arc<IwarpDevices>) -> Result<Self> {
        let context = Context {
            observer,
            iwarp,
            client: Opaque::uninit(),
        };
        let context = Arc::new(context, GFP_KERNEL)?;
        CONTEXT.set(context.clone())?;
        // SAFETY: The client stays where it is until `drop` has unregistered it. If registration
        // fails, no callback is left running. No other watch has the notifiers.
        unsafe {
            bindings::rds_rust_init_client(context.client.get(), Some(add), Some(remove));
            to_result(bindings::ib_register_client(context.client.get()))
                .inspect_err(|_| CONTEXT.clear::<Context>())?;
            bindings::rds_rust_watch_addresses(Some(address_event));
        }
        Ok(Self(context))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant. No callback runs once both are unregistered.
        unsafe {
            bindings::rds_rust_unwatch_addresses();
            bindings::ib_unregister_client(self.0.client.get());
            CONTEXT.clear::<Context>();
        }
    }
}

/// Lists a new device if it is iWARP, and asks for its events.
///
/// # Safety
///
/// Called by ib_core, for the client of a [`Watch`].
unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
    from_result(|| {
        // SAFETY: It is set for as long as the client is registered.
        let context = unsafe { CONTEXT.get::<Context>() }.ok_or(ENODEV)?;
        let handler = EventHandler::new(Opaque::uninit(), GFP_KERNEL)?;
        let mut limits = Limits::default();
        // SAFETY: The device is usable from now until `remove` returns.
        unsafe { bindings::rds_rust_device_limits(raw, &mut limits) };
        if limits.iwarp {
            let device = IwarpDevice {
                raw,
                is_reported: false,
            };
            // INVARIANT: Nothing fails after this, so `remove` will be called.
            context.iwarp.list.lock().push(device, GFP_KERNEL)?;
        }
        let handler = handler.into_foreign();
        // SAFETY: The handler stays where it is until `remove` has unregistered it.
        unsafe {
            bindings::rds_rust_watch_device(raw, handler.cast(), Some(device_event));
            bindings::ib_set_client_data(raw, context.client.get(), handler);
        }
        context.observer.devices_changed();
        Ok(0)
    })
}

/// Undoes [`add`].
///
/// # Safety
///
/// Called by ib_core, once for each device that [`add`] accepted.
unsafe extern "C" fn remove(raw: *mut bindings::ib_device, data: *mut c_void) {
    // SAFETY: `add` stored and registered it. No call of it is left once it is unregistered.
    unsafe {
        let handler = EventHandler::from_foreign(data);
        bindings::ib_unregister_event_handler(handler.get());
    }
    // SAFETY: It is set for as long as the client is registered.
    if let Some(context) = unsafe { CONTEXT.get::<Context>() } {
        context.iwarp.list.lock().retain(|device| device.raw != raw);
        context.observer.devices_changed();
    }
}

/// Passes on that a device has had an event.
///
/// # Safety
///
/// Called by ib_core, for a handler that [`add`] registered.
unsafe extern "C" fn device_event(
    _: *mut bindings::ib_event_handler,
    event: *mut bindings::ib_event,
) {
    // SAFETY: The event is valid during the call, and one of a port has the port's number.
    let (device, health) = unsafe {
        let health = match (*event).event {
            bindings::IB_EVENT_DEVICE_FATAL => Some(Health::Fatal),
            bindings::IB_EVENT_PORT_ERR => Some(Health::PortDown((*event).element.port_num)),
            bindings::IB_EVENT_PORT_ACTIVE => Some(Health::PortUp),
            _ => None,
        };
        (DeviceId((*event).device.addr()), health)
    };
    // SAFETY: It is set for as long as any handler is registered.
    if let Some(context) = unsafe { CONTEXT.get::<Context>() } {
        if let Some(health) = health {
            context.observer.health_changed(device, health);
        }
        context.observer.devices_changed();
    }
}

/// Passes on that an address has come or gone.
///
/// # Safety
///
/// Called by the address notifiers of a [`Watch`].
unsafe extern "C" fn address_event(net_inode: u32) {
    // SAFETY: It is set for as long as the notifiers are registered.
    if let Some(context) = unsafe { CONTEXT.get::<Context>() } {
        context.observer.addresses_changed(net_inode);
    }
}
