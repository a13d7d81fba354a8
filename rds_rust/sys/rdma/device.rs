// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, as they come and go.

use super::{
    super::{
        lend::{
            Lender,
            Loan, //
        },
        singleton::Singleton, //
    },
    audit::Mappings,
    bindings,
    quarantine::Quarantine, //
};
use core::marker::PhantomData;
use kernel::{
    error::{
        from_err_ptr,
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::{
        ForeignOwnable,
        Opaque, //
    },
};

pub(crate) type Limits = bindings::rds_rust_limits;

/// Tells a device from every other that is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceId(pub(super) usize);

/// A device and a protection domain on it.
///
/// # Invariants
///
/// `raw` is a registered device whose removal waits until this is dropped. `pd` is owned.
pub(crate) struct Device {
    raw: *mut bindings::ib_device,
    pd: *mut bindings::ib_pd,
    local_key: u32,
    limits: Limits,
    name: [u8; 64],
    pub(super) audit: Mappings,
    pub(super) quarantine: Option<Arc<Quarantine>>,
}

// SAFETY: Verbs on a device and its protection domain can be called from any thread.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    pub(crate) fn id(&self) -> DeviceId {
        DeviceId(self.raw.addr())
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The name that it had when it was added.
    pub(crate) fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::ib_device {
        self.raw
    }

    pub(super) fn pd(&self) -> *mut bindings::ib_pd {
        self.pd
    }

    /// The key for any address that has been mapped.
    pub(super) fn local_key(&self) -> u32 {
        self.local_key
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: The domain is ours, and every other object in it held a loan of this device.
        unsafe {
            if let Some(quarantine) = &self.quarantine {
                quarantine.close();
            }
            bindings::rds_rust_dealloc_pd(self.pd)
        }
    }
}

pub(crate) trait Watcher: Send + Sync + 'static {
    fn added(&self, device: Loan<Device>) -> Result;
    /// Must see to it that every loan of the device is dropped soon. The removal waits for them.
    fn removed(&self, device: DeviceId);
}

/// Set while a [`Client`] exists, to its watcher.
static WATCHER: Singleton = Singleton::new();

/// Tells a [`Watcher`] of every device. Dropping it removes them all.
///
/// # Invariants
///
/// The `ib_client` is registered, and `WATCHER` holds a `W`.
pub(crate) struct Client<W: Watcher>(Pin<KBox<Opaque<bindings::ib_client>>>, PhantomData<W>);

// SAFETY: A client can be unregistered from any thread.
unsafe impl<W: Watcher> Send for Client<W> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<W: Watcher> Sync for Client<W> {}

/// The one client's `ib_client`, which the callbacks are not given.
struct Registered<W> {
    watcher: Arc<W>,
    client: *mut bindings::ib_client,
}

// SAFETY: The pointer is only passed to ib_core.
unsafe impl<W: Watcher> Send for Registered<W> {}
// SAFETY: As above.
unsafe impl<W: Watcher> Sync for Registered<W> {}

impl<W: Watcher> Client<W> {
    pub(crate) fn register(watcher: Arc<W>) -> Result<Self> {
        let storage = KBox::pin(Opaque::uninit(), GFP_KERNEL)?;
        let client = storage.get();
        WATCHER.set(Arc::new(Registered { watcher, client }, GFP_KERNEL)?)?;
        // SAFETY: The client is pinned until it is unregistered. If registration fails, no callback
        // is left running.
        unsafe {
            bindings::rds_rust_init_client(client, Some(Self::add), Some(Self::remove));
            to_result(bindings::ib_register_client(client))
                .inspect_err(|_| WATCHER.clear::<Registered<W>>())?;
        }
        Ok(Self(storage, PhantomData))
    }

    /// # Safety
    ///
    /// Called by ib_core, for a client of this type.
    unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
        from_result(|| {
            // SAFETY: It is set for as long as the client is registered.
            let registered = unsafe { WATCHER.get::<Registered<W>>() }.ok_or(ENODEV)?;
            // SAFETY: The device is usable from now until `remove` returns, and that waits for the
            // value to be dropped.
            let mut device = unsafe {
                let pd = from_err_ptr(bindings::rds_rust_alloc_pd(raw))?;
                let mut limits = Limits::default();
                bindings::rds_rust_device_limits(raw, &mut limits);
                Device {
                    raw,
                    pd,
                    local_key: bindings::rds_rust_local_dma_lkey(pd),
                    limits,
                    audit: Mappings::new(),
                    quarantine: None,
                    name: bindings::rds_rust_device_name(raw)
                        .cast::<[u8; 64]>()
                        .read(),
                }
            };
            if device.limits.siw {
                // SAFETY: Dropping the device closes it, before the domain goes.
                device.quarantine = Some(unsafe { Quarantine::open(device.pd) }?);
            }
            let lender = KBox::new(Lender::new(device)?, GFP_KERNEL)?;
            registered.watcher.added(lender.lend())?;
            // SAFETY: It may be called from `add`, and `remove` takes the data back.
            unsafe { bindings::ib_set_client_data(raw, registered.client, lender.into_foreign()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Called by ib_core, once for each device that `add` accepted.
    unsafe extern "C" fn remove(raw: *mut bindings::ib_device, data: *mut c_void) {
        // SAFETY: It is set for as long as the client is registered.
        if let Some(registered) = unsafe { WATCHER.get::<Registered<W>>() } {
            registered.watcher.removed(DeviceId(raw.addr()));
        }
        // SAFETY: `add` stored it.
        drop(unsafe { KBox::<Lender<Device>>::from_foreign(data) });
    }
}

impl<W: Watcher> Drop for Client<W> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. No callback runs once the client is unregistered.
        unsafe {
            bindings::ib_unregister_client(self.0.get());
            WATCHER.clear::<Registered<W>>();
        }
    }
}
