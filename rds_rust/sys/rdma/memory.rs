// SPDX-License-Identifier: GPL-2.0

//! A process's memory, registered for peers.

use super::{
    super::{
        cleanup::Deferred,
        compat::EOPNOTSUPP,
        counted::CountedRef,
        pinned::UserMemory,
        random, //
    },
    bindings,
    domain::Domain,
    mapping::MappedMemory,
    pool::RawMr,
    quarantine::QuarantinedPages, //
};
use core::mem::ManuallyDrop;
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    task::might_sleep, //
};

/// An `ib_mr` for fast registration, and the memory that it covers.
///
/// Context: process or bottom half, but process to drop it, which revokes its key.
///
/// # Invariants
///
/// `raw` is of `domain`. It is not valid unless it has `memory`, and then covers that.
pub(super) struct Mr {
    /// The region.
    raw: ManuallyDrop<RawMr>,
    /// What it has been prepared for.
    memory: Option<MappedMemory>,
    /// It goes to the pool when it is dropped. It is then of the pool's size, and is not valid.
    is_reusable: bool,
    /// Keeps its protection domain alive.
    domain: CountedRef<Domain>,
}

impl Mr {
    /// Allocates a region that can cover so many `pages`.
    ///
    /// Context: process; it may sleep.
    pub(super) fn new(domain: &CountedRef<Domain>, pages: usize) -> Result<Self> {
        // SAFETY: `drop` gives it to the pool, and it holds the domain until then.
        let raw = unsafe { RawMr::new(domain, pages) }?;
        Ok(Self::from_raw(raw, domain))
    }

    /// Takes over a region of `domain` that is not valid.
    fn from_raw(raw: RawMr, domain: &CountedRef<Domain>) -> Self {
        Self {
            raw: ManuallyDrop::new(raw),
            memory: None,
            is_reusable: false,
            domain: domain.clone(),
        }
    }

    /// Points the region at `memory` under a new key, and returns the address of its first byte.
    /// Fails with `EBUSY` if it may be valid.
    pub(super) fn prepare(&mut self, memory: MappedMemory) -> Result<u64> {
        self.prepare_with(memory, self.domain.pool.next_byte(&self.raw))
    }

    /// Does that with this low byte of the key.
    ///
    /// Only the key and the address keep a peer from memory that it was not offered. So the
    /// address's 31 bits are random too, but for the offset in a page.
    fn prepare_with(&mut self, mut memory: MappedMemory, byte: u8) -> Result<u64> {
        if self.memory.is_some() {
            return Err(EBUSY);
        }
        let (raw, entries) = (self.raw.as_ptr(), memory.entries());
        let count = entries.len() as c_int;
        // SAFETY: The region is not valid by the invariant, and the entries are mapped.
        let start = unsafe {
            let mapped = bindings::rds_rust_map_mr_sg(raw, entries.as_mut_ptr(), count);
            to_result(mapped)?;
            if mapped != count {
                return Err(EINVAL);
            }
            bindings::rds_rust_mr_set_key(raw, byte);
            let start = bindings::rds_rust_mr_iova(raw);
            let in_page = PAGE_SIZE as u64 - 1;
            *start = (u64::from(random() as u32 >> 1) & !in_page) | (*start & in_page);
            *start
        };
        self.memory = Some(memory);
        Ok(start)
    }

    /// Lets go of the memory, so that the region can be prepared again.
    ///
    /// # Safety
    ///
    /// An invalidation of its key has completed successfully.
    pub(super) unsafe fn invalidated(&mut self) {
        self.memory = None;
    }

    /// The key by which a local SGE names it.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The region is valid.
        unsafe { bindings::rds_rust_mr_lkey(self.raw.as_ptr()) }
    }

    /// The `IB_WR_REG_MR` request that registers it with these `IB_ACCESS_*` flags. The caller
    /// fills in the common part.
    pub(super) fn registration(&self, access: u32) -> bindings::ib_reg_wr {
        bindings::ib_reg_wr {
            wr: Default::default(),
            mr: self.raw.as_ptr(),
            key: self.raw.key(),
            access: access as c_int,
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        might_sleep();
        let (pool, memory) = (&self.domain.pool, &mut self.memory);
        // SAFETY: The field is not used again, and the rest follows from the invariants.
        unsafe {
            let raw = ManuallyDrop::take(&mut self.raw);
            match self.is_reusable {
                true => _ = pool.put(raw),
                false => pool.deregister(raw, || memory.take().map(MappedMemory::abandon)),
            }
        }
    }
}

/// The steps in the life of a [`Region`], in their order. It may be dropped after any.
#[derive(Clone, Copy)]
enum State {
    /// No request has named it.
    New,
    /// Its registration has been staged.
    Registering,
    /// That has completed.
    Open,
    /// Its invalidation has been staged.
    Invalidating,
    /// That has completed.
    Invalid,
}

/// Memory that peers can read, and write if it is writable, from when [`QueuePair::register`] has
/// completed until [`QueuePair::invalidate`] has.
///
/// Context: process or bottom half, but process to drop it. That revokes the peers' access, by a
/// firmware command unless it has been invalidated.
///
/// # Invariants
///
/// `mr` is of its pool's size. In [`State::Invalid`] it is not valid, and no request names it.
///
/// [`QueuePair::register`]: super::queue_pair::QueuePair::register
/// [`QueuePair::invalidate`]: super::queue_pair::QueuePair::invalidate
pub(crate) struct Region {
    /// The region and its memory.
    mr: ManuallyDrop<Mr>,
    /// For the device's quarantine, if it has one.
    quarantined: Option<KBox<QuarantinedPages>>,
    /// The address of the first byte, for a peer.
    start: u32,
    /// A [`State`].
    state: Atomic<u32>,
}

impl Region {
    /// Maps `memory`, and takes a region for it from the domain's pool.
    ///
    /// Fails with `EINVAL` unless the memory is one range, with `EOPNOTSUPP` if the device has no
    /// fast registration, with `EMSGSIZE` if the pool's regions cannot cover so much, and with
    /// `EIO` while the driver cannot deregister any.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(domain: &CountedRef<Domain>, memory: &Deferred<UserMemory>) -> Result<Self> {
        let pages = memory.page_count();
        if !domain.limits().regions {
            return Err(EOPNOTSUPP);
        } else if memory.contiguous_pages(0) != pages {
            return Err(EINVAL);
        } else if pages > domain.pool.pages() {
            return Err(EMSGSIZE);
        }
        let quarantined = match domain.quarantine {
            Some(_) => Some(QuarantinedPages::new(memory.references()?)?),
            None => None,
        };
        let memory = MappedMemory::new(domain, memory, 0, pages, GFP_KERNEL_ACCOUNT)?;
        let memory = memory.keep_page_offsets()?;
        // SAFETY: It is the domain's own pool, to which the `Mr` gives the region back.
        let (raw, byte) = unsafe { domain.pool.take(domain) }?;
        let mut mr = Mr::from_raw(raw, domain);
        let start = mr.prepare_with(memory, byte)? as u32;
        Ok(Self {
            mr: ManuallyDrop::new(mr),
            quarantined,
            start,
            state: Atomic::new(State::New as u32),
        })
    }

    /// Drops a reference, which is the last unless a queue pair has the region. Fails with `EIO` if
    /// the driver has failed to end the peers' access.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn free(this: Deferred<Self>) -> Result {
        let (domain, key) = (this.mr.domain.clone(), this.key());
        this.release();
        (!domain.pool.is_stuck(key)).then_some(()).ok_or(EIO)
    }

    /// The `rkey`, for a peer. No region of its domain gets it again before 65,536 others have been
    /// freed after this one.
    pub(crate) fn key(&self) -> u32 {
        self.mr.raw.key()
    }

    /// The address of its first byte, for a peer. It is below 2 GiB.
    pub(crate) fn start(&self) -> u32 {
        self.start
    }

    /// The protection domain that it is in.
    pub(crate) fn domain(&self) -> &Domain {
        &self.mr.domain
    }

    /// The memory that it covers.
    pub(crate) fn memory(&self) -> Option<&Deferred<UserMemory>> {
        self.mr.memory.as_ref().map(MappedMemory::memory)
    }

    /// Whether its registration has completed, and no invalidation has begun.
    pub(crate) fn is_open(&self) -> bool {
        self.state.load(Relaxed) == State::Open as u32
    }

    /// Whether the device and the process may see different bytes until it is synchronised.
    pub(crate) fn needs_sync(&self) -> bool {
        // SAFETY: The device is valid for as long as the domain is.
        unsafe { bindings::rds_rust_dma_needs_sync(self.mr.domain.raw_device()) }
    }

    /// Whether peers may write it.
    pub(crate) fn allows_writes(&self) -> bool {
        self.memory().is_some_and(|memory| memory.is_writable())
    }

    /// Whether they may use atomics on it.
    pub(crate) fn allows_atomics(&self) -> bool {
        self.allows_writes() && self.domain().limits().atomic_access
    }

    /// The request that opens it to peers.
    pub(super) fn registration(&self) -> bindings::ib_reg_wr {
        let mut access = bindings::IB_ACCESS_REMOTE_READ;
        if self.allows_writes() {
            access |= bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE;
        }
        if self.allows_atomics() {
            access |= bindings::IB_ACCESS_REMOTE_ATOMIC;
        }
        self.mr.registration(access)
    }

    /// Whether its registration may be staged, which it may once.
    pub(super) fn begin_registering(&self) -> bool {
        self.advance(State::New, State::Registering)
    }

    /// Whether its invalidation may be staged, which it may once it is open, on some devices.
    pub(super) fn begin_invalidating(&self) -> bool {
        self.domain().limits().invalidation && self.advance(State::Open, State::Invalidating)
    }

    /// Takes note of the end of the request that was begun.
    ///
    /// # Safety
    ///
    /// That request has completed successfully.
    pub(super) unsafe fn completed(&self) {
        if !self.advance(State::Registering, State::Open) {
            self.advance(State::Invalidating, State::Invalid);
        }
    }

    /// Changes the state, if it is `from`.
    fn advance(&self, from: State, to: State) -> bool {
        self.state.cmpxchg(from as u32, to as u32, Relaxed).is_ok()
    }

    /// Makes what peers wrote visible to the process, where the device is not coherent.
    pub(crate) fn sync_for_cpu(&self) {
        self.mr.memory.iter().for_each(MappedMemory::sync_for_cpu);
    }

    /// Makes what the process wrote visible to peers.
    pub(crate) fn sync_for_device(&self) {
        self.mr
            .memory
            .iter()
            .for_each(MappedMemory::sync_for_device);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The field is not used again.
        let mut mr = unsafe { ManuallyDrop::take(&mut self.mr) };
        let pages = mr.memory.as_ref().map(|mapped| mapped.memory().clone());
        let domain = mr.domain.clone();
        domain.pool.retire(mr.raw.key());
        mr.is_reusable = self.state.load(Relaxed) == State::Invalid as u32;
        drop(mr);
        if let Some((pages, quarantine)) = self.quarantined.take().zip(domain.quarantine.as_ref()) {
            quarantine.admit(pages);
        }
        // This is process context, so the pages can be unpinned before the caller goes on.
        pages.into_iter().for_each(Deferred::release);
    }
}
