// SPDX-License-Identifier: GPL-2.0

//! The `ib_mr`s of a protection domain that are not in use.
//!
//! On an adapter, to allocate or to deregister one is a firmware command. So where a work request
//! can invalidate them, they are made once and used in turn.

use super::{
    super::{
        deque::Deque,
        errno::Errno,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        may_log,
        numa,
        random, //
    },
    bindings,
    device::Device,
    domain::Domain,
    keys::{
        self,
        FreedKeys,
        Row, //
    },
    mapping::AbandonedMapping, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::Mutex,
    task::might_sleep, //
};

/// More idle regions than this are deregistered.
const MAX_IDLE: usize = 2048;
/// The pool starts with no more than this share of the regions that the device can have.
const DEVICE_SHARE: usize = 16;
/// While so many cannot be deregistered, no other is given out. Their pages are charged to nobody.
const MAX_STUCK: usize = 64;

/// An `ib_mr` for fast registration. Dropping it leaks it.
///
/// # Invariants
///
/// It is owned, and its protection domain is alive.
pub(super) struct RawMr(*mut bindings::ib_mr);

// SAFETY: A region can be used and freed from any thread.
unsafe impl Send for RawMr {}
// SAFETY: A shared reference only reads it.
unsafe impl Sync for RawMr {}

impl RawMr {
    /// Allocates a region that can cover so many `pages`.
    ///
    /// Context: process; it may sleep.
    ///
    /// # Safety
    ///
    /// It goes to the pool of `domain` before that is dropped.
    pub(super) unsafe fn new(domain: &Domain, pages: usize) -> Result<Self> {
        // SAFETY: The protection domain is valid.
        let raw = unsafe { bindings::rds_rust_alloc_mr(domain.pd(), pages.try_into()?) };
        from_err_ptr(raw).map(Self)
    }

    /// The C structure, which is valid for as long as this is.
    pub(super) fn as_ptr(&self) -> *mut bindings::ib_mr {
        self.0
    }

    /// The key by which a peer names it.
    pub(super) fn key(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { bindings::rds_rust_mr_rkey(self.0) }
    }
}

/// A region that is to be deregistered, with the memory that peers may reach through it until then.
struct Condemned {
    /// The region.
    mr: RawMr,
    /// Its memory, if it may be valid.
    memory: Option<AbandonedMapping>,
}

/// What the pool's spinlock guards.
struct Idle {
    /// None is valid. The one that has rested longest comes first.
    regions: Deque<RawMr>,
    /// It is made when the first region is taken.
    freed: Option<FreedKeys<KVVec<Row>>>,
}

impl Idle {
    /// The low byte of the next key of `mr`, unless too many of its keys were freed lately.
    fn choose(&self, mr: &RawMr) -> Option<u8> {
        self.freed.as_ref()?.choose(mr.key(), random() as u32)
    }
}

/// The regions of one protection domain that nobody holds. Each method takes that domain.
///
/// Context: process, unless a method says more; it may sleep.
#[pin_data]
pub(super) struct Pool {
    /// The pages that each can cover.
    pages: usize,
    /// Those that can be used again.
    #[pin]
    idle: BhLock<Idle>,
    /// Those that the driver has failed to deregister.
    #[pin]
    stuck: Mutex<KVec<Condemned>>,
}

impl Pool {
    /// An empty pool, whose regions can cover so many `pages`.
    pub(super) fn new(pages: usize) -> impl PinInit<Self> {
        let idle = Idle {
            regions: Deque::new(),
            freed: None,
        };
        pin_init!(Self {
            pages,
            idle <- new_bh_lock!(idle, c"rds idle regions"),
            stuck <- new_mutex!(KVec::new(), "rds stuck regions"),
        })
    }

    /// The pages that each of its regions can cover.
    ///
    /// Context: any.
    pub(super) fn pages(&self) -> usize {
        self.pages
    }

    /// A region that is not valid, and the low byte of a key that no region has had lately. Fails
    /// with `EIO` while the driver cannot deregister any.
    ///
    /// # Safety
    ///
    /// This is the pool of `domain`, and the region comes back before that is dropped.
    pub(super) unsafe fn take(&self, domain: &Domain) -> Result<(RawMr, u8)> {
        // SAFETY: By the caller's promise.
        if unsafe { self.retry_stuck(domain) } >= MAX_STUCK {
            return Err(EIO);
        }
        if self.idle.lock().freed.is_none() {
            // SAFETY: By the caller's promise.
            unsafe { self.start(domain) }?;
        }
        if let Some(found) = self.take_idle() {
            return Ok(found);
        }
        loop {
            // SAFETY: By the caller's promise.
            let mr = unsafe { RawMr::new(domain, self.pages) }?;
            if let Some(byte) = self.idle.lock().choose(&mr) {
                return Ok((mr, byte));
            }
            // While it rests, the driver cannot give its index out again.
            // SAFETY: It is new.
            unsafe { self.put(mr) }?;
        }
    }

    /// Takes the first idle region that has keys to spare.
    fn take_idle(&self) -> Option<(RawMr, u8)> {
        let mut idle = self.idle.lock();
        for _ in 0..idle.regions.len() {
            idle.regions.reserve().ok()?;
            let mr = idle.regions.pop()?;
            match idle.choose(&mr) {
                Some(byte) => return Some((mr, byte)),
                // There is room, which was reserved above.
                None => _ = idle.regions.push(mr),
            }
        }
        None
    }

    /// Makes the record of freed keys. If regions can be used again, it makes as many as it takes
    /// never to run out of keys, so that only the first operation waits for the firmware.
    ///
    /// # Safety
    ///
    /// This is the pool of `domain`.
    unsafe fn start(&self, domain: &Domain) -> Result {
        let rows = numa::filled(keys::ROWS, domain.node(), Row::default)?;
        let mut unused = Some(FreedKeys::new(rows));
        let mut idle = self.idle.lock();
        if idle.freed.is_none() {
            idle.freed = unused.take();
        }
        drop(idle);
        let limits = domain.limits();
        if unused.is_none() && limits.invalidation {
            for _ in 0..keys::INDEXES.min(limits.max_mr as usize / DEVICE_SHARE) {
                // SAFETY: It is new, and goes to the pool at once. More can be made later.
                if unsafe { RawMr::new(domain, self.pages).and_then(|mr| self.put(mr)) }.is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The low byte for the next key of a region that is used over and over, such as a read's sink.
    ///
    /// Context: process or bottom half.
    pub(super) fn next_byte(&self, mr: &RawMr) -> u8 {
        // It must differ from the last, so that a late request does not find the new memory.
        let chosen = self.idle.lock().choose(mr);
        chosen.unwrap_or_else(|| (u64::from(mr.key()) + 1 + random() % 255) as u8)
    }

    /// Records that peers may know `key`, whose region is about to be put back or deregistered.
    pub(super) fn retire(&self, key: u32) {
        if let Some(freed) = &mut self.idle.lock().freed {
            freed.insert(key);
        }
    }

    /// Keeps a region for another use. Without room, it deregisters it and fails with `ENOMEM`.
    ///
    /// # Safety
    ///
    /// The region is of this pool's domain and size, and is not valid.
    pub(super) unsafe fn put(&self, mr: RawMr) -> Result {
        let mut idle = self.idle.lock();
        let kept = match idle.regions.len() < MAX_IDLE {
            true => idle.regions.push(mr),
            false => Err(mr),
        };
        drop(idle);
        kept.map_err(|mr| {
            // SAFETY: By the caller's promise.
            unsafe { self.deregister(mr, || None) };
            ENOMEM
        })
    }

    /// Deregisters a region. If the driver fails to, the pool keeps it, and the `memory` that it
    /// may still open, and tries again later.
    ///
    /// # Safety
    ///
    /// The region is of this pool's domain, and so is the memory.
    pub(super) unsafe fn deregister(
        &self,
        mr: RawMr,
        memory: impl FnOnce() -> Option<AbandonedMapping>,
    ) {
        might_sleep();
        // SAFETY: The region is ours. After an error it still is.
        let Err(error) = to_result(unsafe { bindings::rds_rust_dereg_mr(mr.0) }) else {
            return;
        };
        if may_log() {
            pr_warn!(
                "cannot deregister a region, and keeps its pages until it can: {}\n",
                Errno::from(error)
            );
        }
        let memory = memory();
        // Without memory for the entry, both are kept for ever.
        let _ = self.stuck.lock().push(Condemned { mr, memory }, GFP_KERNEL);
    }

    /// Whether the region with this key may still be valid, though it has been dropped.
    pub(super) fn is_stuck(&self, key: u32) -> bool {
        let is_open = |stuck: &Condemned| stuck.mr.key() == key && stuck.memory.is_some();
        self.stuck.lock().iter().any(is_open)
    }

    /// Tries again to deregister those that are stuck, and returns how many still are.
    ///
    /// # Safety
    ///
    /// This is the pool of a domain on `device`.
    unsafe fn retry_stuck(&self, device: &Device) -> usize {
        let mut stuck = self.stuck.lock();
        // SAFETY: The region is ours, and its entry goes with it. The device then cannot reach the
        // memory, which was mapped for it.
        stuck.retain(|Condemned { mr, memory }| unsafe {
            let has_gone = bindings::rds_rust_dereg_mr(mr.0) == 0;
            if let Some(memory) = memory.take_if(|_| has_gone) {
                memory.release(device);
            }
            !has_gone
        });
        stuck.len()
    }

    /// Deregisters every region. Returns whether that has worked.
    ///
    /// If not, the caller must keep the protection domain for ever, and make no queue pair in it.
    /// That is what makes the memory safe to release: a key opens nothing on any other.
    ///
    /// # Safety
    ///
    /// This is the pool of a domain on `device`, which has no queue pair and no other region left.
    pub(super) unsafe fn close(&self, device: &Device) -> bool {
        let mut regions = core::mem::replace(&mut self.idle.lock().regions, Deque::new());
        while let Some(mr) = regions.pop() {
            // SAFETY: It is of this pool's domain.
            unsafe { self.deregister(mr, || None) };
        }
        // SAFETY: By the caller's promises.
        unsafe {
            let is_empty = self.retry_stuck(device) == 0;
            while let Some(Condemned { memory, .. }) = self.stuck.lock().pop() {
                memory.into_iter().for_each(|memory| memory.release(device));
            }
            is_empty
        }
    }
}
