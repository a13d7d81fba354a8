// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, as they come and go.

use super::{
    super::{
        counted::{
            Counted,
            CountedRef, //
        },
        singleton::Singleton, //
    },
    audit::Mappings,
    bindings,
    drivers, //
};
use core::marker::PhantomData;
use kernel::{
    alloc::NumaNode,
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    task::might_sleep,
    types::{
        ForeignOwnable,
        Opaque, //
    },
};

/// What a device can do. `struct rds_rust_limits` in `shim.c` describes the fields.
pub(crate) type Limits = bindings::rds_rust_limits;

/// Tells a device from every other that is registered. It holds no reference, so a later device may
/// get the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceId(pub(super) usize);

/// An `ib_device`. Users get it from [`ClientOps::added`].
///
/// Context: any. The [`Client`] drops it, in process context.
///
/// # Invariants
///
/// `raw` is a registered device whose removal waits until this is dropped.
pub(crate) struct Device {
    /// The device.
    raw: *mut bindings::ib_device,
    /// Read when the device was added.
    limits: Limits,
    /// A copy, with its NUL, since a device can be renamed.
    name: [u8; 64],
    /// The count of its DMA mappings.
    pub(super) audit: Mappings,
}

// SAFETY: Verbs on a device can be called from any thread.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    /// What tells it from other devices.
    pub(crate) fn id(&self) -> DeviceId {
        DeviceId(self.raw.addr())
    }

    /// What it can do.
    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The NUMA node that it is attached to, if it has one.
    #[inline]
    pub(crate) fn node(&self) -> NumaNode {
        NumaNode::new(self.limits.node).unwrap_or(NumaNode::NO_NODE)
    }

    /// The name that it had when it was added.
    pub(crate) fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }

    /// The C structure, which is valid for as long as this is.
    pub(super) fn as_ptr(&self) -> *mut bindings::ib_device {
        self.raw
    }
}

/// The callbacks of a [`Client`].
///
/// Context: process; they may sleep. ib_core holds its registration locks, so they must not
/// register or unregister a device or a client. Calls for different devices may overlap.
pub(crate) trait ClientOps: Send + Sync + 'static {
    /// Offers a device. After an error [`Self::removed`] is not called for it, and no reference to
    /// it may be kept.
    fn added(&self, device: CountedRef<Device>) -> Result;
    /// Says that a device is going. It must see to it that every reference to the device is dropped
    /// soon, since the removal waits for them.
    fn removed(&self, device: DeviceId);
}

/// Set while a [`Client`] exists, to its ops.
static CLIENT: Singleton = Singleton::new();

/// An `ib_client`, which tells a [`ClientOps`] of every device.
///
/// Context: process. Dropping it calls [`ClientOps::removed`] for each device, and waits for the
/// references.
///
/// # Invariants
///
/// The `ib_client` is registered, and `CLIENT` holds a `T`.
pub(crate) struct Client<T: ClientOps>(Pin<KBox<Opaque<bindings::ib_client>>>, PhantomData<T>);

// SAFETY: A client can be unregistered from any thread.
unsafe impl<T: ClientOps> Send for Client<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: ClientOps> Sync for Client<T> {}

/// The one client's `ib_client`, which the callbacks are not given.
struct Registered<T> {
    /// The user's callbacks.
    ops: Arc<T>,
    /// The key of the data that ib_core keeps for us in each device.
    client: *mut bindings::ib_client,
}

// SAFETY: The pointer is only passed to ib_core.
unsafe impl<T: ClientOps> Send for Registered<T> {}
// SAFETY: As above.
unsafe impl<T: ClientOps> Sync for Registered<T> {}

impl<T: ClientOps> Client<T> {
    /// Calls [`ClientOps::added`] for every device, now and later. Fails with `EBUSY` if the module
    /// has another client.
    pub(crate) fn register(ops: Arc<T>) -> Result<Self> {
        let storage = KBox::pin(Opaque::uninit(), GFP_KERNEL)?;
        let client = storage.get();
        CLIENT.set(Arc::new(Registered { ops, client }, GFP_KERNEL)?)?;
        // SAFETY: The client is pinned until it is unregistered. If registration fails, no callback
        // is left running.
        unsafe {
            bindings::rds_rust_init_client(client, Some(Self::add), Some(Self::remove));
            to_result(bindings::ib_register_client(client))
                .inspect_err(|_| CLIENT.clear::<Registered<T>>())?;
        }
        Ok(Self(storage, PhantomData))
    }

    /// Reads a device's limits, and calls [`ClientOps::added`].
    ///
    /// # Safety
    ///
    /// Called by ib_core, for a client of this type.
    unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
        from_result(|| {
            // SAFETY: It is set for as long as the client is registered.
            let registered = unsafe { CLIENT.get::<Registered<T>>() }.ok_or(ENODEV)?;
            // SAFETY: The device is usable from now until `remove` returns, and that waits for the
            // value to be dropped.
            let device = unsafe {
                let mut limits = Limits::default();
                bindings::rds_rust_device_limits(raw, &mut limits);
                drivers::correct(&mut limits);
                Device {
                    raw,
                    limits,
                    audit: Mappings::new(),
                    name: bindings::rds_rust_device_name(raw)
                        .cast::<[u8; 64]>()
                        .read(),
                }
            };
            let counted = KBox::new(Counted::new(device)?, GFP_KERNEL)?;
            registered.ops.added(counted.get())?;
            // SAFETY: It may be called from `add`, and `remove` takes the data back.
            unsafe { bindings::ib_set_client_data(raw, registered.client, counted.into_foreign()) };
            Ok(0)
        })
    }

    /// Calls [`ClientOps::removed`], and waits for the references.
    ///
    /// # Safety
    ///
    /// Called by ib_core, once for each device that `add` accepted.
    unsafe extern "C" fn remove(raw: *mut bindings::ib_device, data: *mut c_void) {
        // SAFETY: It is set for as long as the client is registered.
        if let Some(registered) = unsafe { CLIENT.get::<Registered<T>>() } {
            registered.ops.removed(DeviceId(raw.addr()));
        }
        // SAFETY: `add` stored it.
        drop(unsafe { KBox::<Counted<Device>>::from_foreign(data) });
    }
}

impl<T: ClientOps> Drop for Client<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant. No callback runs once the client is unregistered.
        unsafe {
            bindings::ib_unregister_client(self.0.get());
            CLIENT.clear::<Registered<T>>();
        }
    }
}
