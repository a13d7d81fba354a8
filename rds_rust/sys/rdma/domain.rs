// SPDX-License-Identifier: GPL-2.0

//! Protection domains. A region's key works only on the queue pairs of its own.

use super::{
    super::counted::CountedRef,
    bindings,
    device::Device,
    pool::Pool,
    quarantine::Quarantine, //
};
use core::ops::Deref;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::Arc,
    task::might_sleep, //
};

/// An `ib_pd`, which dereferences to its device. Whatever is made in it holds a [`CountedRef`].
///
/// Context: any, but process to drop it.
///
/// # Invariants
///
/// `pd` is owned, and is on `device`, whose C structure is `raw_device`.
pub(crate) struct Domain {
    /// The domain.
    pd: *mut bindings::ib_pd,
    /// A copy, which spares each mapping the way through `device`.
    raw_device: *mut bindings::ib_device,
    /// The domain's `local_dma_lkey`.
    local_key: u32,
    /// Its regions that nobody holds.
    pub(super) pool: Pin<KBox<Pool>>,
    /// Only one on the kernel's own siw has it.
    pub(super) quarantine: Option<Arc<Quarantine>>,
    /// Holds off the device's removal.
    device: CountedRef<Device>,
}

// SAFETY: Verbs on a protection domain can be called from any thread.
unsafe impl Send for Domain {}
// SAFETY: As above.
unsafe impl Sync for Domain {}

impl Domain {
    /// Allocates a protection domain, whose regions can cover so many `region_pages` if the device
    /// allows it.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(device: CountedRef<Device>, region_pages: usize) -> Result<Self> {
        let raw_device = device.as_ptr();
        let pages = region_pages.min(device.limits().max_region_pages as usize);
        let pool = KBox::pin_init(Pool::new(pages), GFP_KERNEL)?;
        // SAFETY: The device is valid for as long as the reference to it.
        let pd = from_err_ptr(unsafe { bindings::rds_rust_alloc_pd(raw_device) })?;
        let mut this = Self {
            pd,
            raw_device,
            // SAFETY: The domain is valid.
            local_key: unsafe { bindings::rds_rust_local_dma_lkey(pd) },
            pool,
            quarantine: None,
            device,
        };
        if this.limits().unfixed_siw {
            // SAFETY: `drop` closes it before the domain goes.
            this.quarantine = Some(unsafe { Quarantine::open(pd) }?);
        }
        Ok(this)
    }

    /// Another reference to its device.
    pub(crate) fn device(&self) -> CountedRef<Device> {
        self.device.clone()
    }

    /// The device's C structure, which is valid for as long as this is.
    pub(super) fn raw_device(&self) -> *mut bindings::ib_device {
        self.raw_device
    }

    /// The C structure, which is valid for as long as this is.
    pub(super) fn pd(&self) -> *mut bindings::ib_pd {
        self.pd
    }

    /// The key for any address that has been mapped.
    pub(super) fn local_key(&self) -> u32 {
        self.local_key
    }
}

impl Deref for Domain {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The domain is ours, and every other object in it held a reference to this.
        unsafe {
            if let Some(quarantine) = &self.quarantine {
                quarantine.close();
            }
            if self.pool.close(&self.device) {
                bindings::rds_rust_dealloc_pd(self.pd)
            } else {
                // Its number must not go to another domain, whose peers the regions would be open to.
                pr_warn!(
                    "{}: leaking a protection domain whose regions cannot be deregistered\n",
                    self.name()
                );
            }
        }
    }
}
