// SPDX-License-Identifier: GPL-2.0

//! Keeps the pages of a freed region from reuse for as long as siw may touch them.
//!
//! This is for the kernel's own siw; the fixed one that comes with the module has no need of it.
//!
//! That siw deregisters a region at once, but finishes the read response or the copy that it has
//! begun, and holds no reference to the pages. A queue pair sends one thing at a time, so such a
//! response is over once a later request, the barrier, has completed. A copy ends within a grace
//! period.

use super::{
    super::{
        pinned::PageReferences,
        work::{
            DelayedWork,
            WorkItem, //
        },
    },
    bindings, //
};
use core::{
    mem,
    ptr::NonNull, //
};
use kernel::{
    error::from_err_ptr,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        Arc,
        Mutex, //
    },
    task::might_sleep,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

/// The `wr_id` of a barrier.
pub(super) const BARRIER_ID: u64 = 3 << 32;
/// Regions that are freed within this time share one round of barriers.
const BATCH_DELAY: Delta = Delta::from_millis(10);
/// Once a device's quarantine holds more pages than this, [`ROUND_TIMEOUT`] applies.
const MAX_PAGES: usize = (64 << 20) / kernel::page::PAGE_SIZE;
/// A queue pair that has not passed the barrier of a round this old is then stopped.
const ROUND_TIMEOUT: Delta = Delta::from_secs(2);

/// A region's pages. It is made with the region, so that freeing that cannot fail.
pub(super) struct QuarantinedPages {
    /// Keeps the pages from reuse.
    pages: PageReferences,
    /// The next in its [`Batch`].
    next: Option<KBox<QuarantinedPages>>,
}

impl QuarantinedPages {
    /// Allocates the list entry.
    ///
    /// Context: process; it may sleep.
    pub(super) fn new(pages: PageReferences) -> Result<KBox<Self>> {
        Ok(KBox::new(Self { pages, next: None }, GFP_KERNEL_ACCOUNT)?)
    }
}

/// A list of freed regions whose pages are released together.
#[derive(Default)]
struct Batch {
    /// The head of the list.
    first: Option<KBox<QuarantinedPages>>,
    /// The pages of all of them.
    pages: usize,
}

impl Drop for Batch {
    /// Without recursion, since the list can be long.
    fn drop(&mut self) {
        while let Some(mut entry) = self.first.take() {
            self.first = entry.next.take();
        }
    }
}

/// A queue pair that each round waits for.
///
/// # Invariants
///
/// `qp`, if set, is a valid queue pair in the quarantine's protection domain.
struct Member {
    /// It is missing while the queue pair is being made or destroyed.
    qp: Option<NonNull<bindings::ib_qp>>,
    /// It has yet to pass this round's barrier.
    behind: Arc<AtomicFlag>,
    /// This round's barrier has been posted.
    posted: bool,
}

// SAFETY: Verbs can be called from any thread.
unsafe impl Send for Member {}

impl Member {
    /// Posts the barrier if that is still to do. `key` names a region that is never registered.
    fn post_barrier(&mut self, key: u32) {
        let Some(qp) = self.qp.filter(|_| !self.posted) else {
            return;
        };
        let mut barrier = bindings::ib_send_wr {
            opcode: bindings::IB_WR_LOCAL_INV,
            send_flags: bindings::IB_SEND_SIGNALED,
            ..Default::default()
        };
        barrier.__bindgen_anon_1.wr_id = BARRIER_ID;
        barrier.ex.invalidate_rkey = key;
        // SAFETY: The queue pair is valid by the invariant, and has room for one barrier. The next
        // is not posted before this one has been polled.
        unsafe {
            if bindings::rds_rust_qp_is_not_sending(qp.as_ptr()) {
                self.behind.store(false, Relaxed);
            } else {
                self.posted = bindings::rds_rust_post_send(qp.as_ptr(), &barrier) == 0;
            }
        }
    }

    /// Returns whether the queue pair is now in the error state, which it never leaves.
    fn stop(&self) -> bool {
        self.qp.is_some_and(|qp| {
            // SAFETY: The queue pair is valid by the invariant.
            unsafe { bindings::rds_rust_qp_to_error(qp.as_ptr()) == 0 }
        })
    }

    /// Whether it has yet to pass this round's barrier.
    fn is_behind(&self) -> bool {
        self.behind.load(Acquire)
    }
}

/// What the quarantine's mutex guards. A round posts a barrier to every member, and ends when all
/// have passed it.
#[derive(Default)]
struct State {
    /// The device's queue pairs.
    members: KVVec<Member>,
    /// Freed before the current round began.
    round: Batch,
    /// When the latest round began.
    round_began: Option<Instant<Monotonic>>,
    /// Freed since.
    fresh: Batch,
}

impl State {
    /// Starts a round for the regions that were freed since the last one began.
    fn begin_round(&mut self) {
        self.round = mem::take(&mut self.fresh);
        self.round_began = Some(Instant::now());
        for member in &mut self.members {
            member.behind.store(true, Relaxed);
            member.posted = false;
        }
    }

    /// Whether more than [`MAX_PAGES`] are held.
    fn holds_too_much(&self) -> bool {
        self.round.pages + self.fresh.pages > MAX_PAGES
    }

    /// Posts the barriers that are due, and stops the members that are overdue. Returns whether the
    /// round is over.
    fn advance(&mut self, key: u32) -> bool {
        let is_old = |began: Instant<_>| began.elapsed() >= ROUND_TIMEOUT;
        let overdue = self.holds_too_much() && self.round_began.is_some_and(is_old);
        self.members.retain(|member| {
            if member.is_behind() {
                member.post_barrier(key);
            }
            !(overdue && member.is_behind() && member.stop())
        });
        !self.members.iter().any(Member::is_behind)
    }
}

/// The freed regions of one protection domain.
///
/// Context: process; every function may sleep.
///
/// # Invariants
///
/// `barrier_region` is owned until [`Self::close`], and is never registered.
#[pin_data]
pub(super) struct Quarantine {
    /// The members and the pages.
    #[pin]
    state: Mutex<State>,
    /// Runs the rounds.
    #[pin]
    work: DelayedWork<Self>,
    /// A barrier is a local invalidation of this region, which sends nothing to the peer.
    barrier_region: *mut bindings::ib_mr,
}

// SAFETY: A region can be used and freed from any thread.
unsafe impl Send for Quarantine {}
// SAFETY: The region is only read until `close`, which has the quarantine to itself.
unsafe impl Sync for Quarantine {}

impl Quarantine {
    /// Makes the quarantine of a protection domain.
    ///
    /// # Safety
    ///
    /// `pd` is valid, and [`Self::close`] is called before it goes.
    pub(super) unsafe fn open(pd: *mut bindings::ib_pd) -> Result<Arc<Self>> {
        // SAFETY: By the caller's promise.
        let barrier_region = from_err_ptr(unsafe { bindings::rds_rust_alloc_mr(pd, 1) })?;
        let this = pin_init!(Self {
            state <- new_mutex!(State::default(), "rds quarantine"),
            work <- DelayedWork::new(kernel::static_lock_class!()),
            barrier_region,
        });
        let this = Arc::pin_init(this, GFP_KERNEL).inspect_err(|_| {
            // SAFETY: The region is ours, and has not been used.
            unsafe { bindings::rds_rust_dereg_mr(barrier_region) };
        })?;
        this.work.start(this.clone());
        Ok(this)
    }

    /// Releases every page.
    ///
    /// # Safety
    ///
    /// It is called once, when the protection domain has no other region and no queue pair left.
    pub(super) unsafe fn close(&self) {
        self.work.stop();
        // SAFETY: The region is ours, and the work that read it has stopped.
        unsafe { bindings::rds_rust_dereg_mr(self.barrier_region) };
    }

    /// Takes the pages of a region that has been deregistered.
    pub(super) fn admit(&self, mut entry: KBox<QuarantinedPages>) {
        let mut state = self.state.lock();
        state.fresh.pages += entry.pages.len();
        entry.next = state.fresh.first.take();
        state.fresh.first = Some(entry);
        self.work.run_after(BATCH_DELAY);
    }
}

impl WorkItem for Quarantine {
    fn run(this: &Arc<Self>) {
        // SAFETY: The region is valid until the work has stopped.
        let key = unsafe { bindings::rds_rust_mr_rkey(this.barrier_region) };
        loop {
            let mut state = this.state.lock();
            if state.round.first.is_none() {
                if state.fresh.first.is_none() {
                    return;
                }
                state.begin_round();
            }
            if !state.advance(key) {
                if state.holds_too_much() {
                    this.work.run_after(BATCH_DELAY);
                }
                return;
            }
            let passed = mem::take(&mut state.round);
            drop(state);
            // SAFETY: This is process context.
            unsafe { bindings::synchronize_rcu() };
            drop(passed);
        }
    }
}

/// Makes a [`Quarantine`] wait for a queue pair.
///
/// Context: process, also to drop it.
pub(super) struct Membership {
    /// The quarantine of the queue pair's device.
    quarantine: Arc<Quarantine>,
    /// Shared with the [`Member`], so that a bottom half can clear it without the mutex.
    behind: Arc<AtomicFlag>,
}

impl Membership {
    /// It is made before the queue pair, so that nothing can fail after that.
    pub(super) fn new(quarantine: &Arc<Quarantine>) -> Result<Self> {
        let behind = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let member = Member {
            qp: None,
            behind: behind.clone(),
            posted: false,
        };
        quarantine.state.lock().members.push(member, GFP_KERNEL)?;
        Ok(Self {
            quarantine: quarantine.clone(),
            behind,
        })
    }

    /// Names the queue pair. With none, a round waits until the membership is dropped.
    ///
    /// # Safety
    ///
    /// `qp` is null, or is in the quarantine's protection domain and has a send slot and a
    /// completion to spare. It stays valid until the next call or the drop.
    pub(super) unsafe fn attach(&self, qp: *mut bindings::ib_qp) {
        let mut state = self.quarantine.state.lock();
        if let Some(member) = state.members.iter_mut().find(|member| self.is(member)) {
            member.qp = NonNull::new(qp);
        }
        self.wake(&state);
    }

    /// The barrier has completed. An error will do, since it also ends what came before.
    ///
    /// Context: any.
    pub(super) fn passed(&self) {
        self.behind.store(false, Release);
        self.quarantine.work.run_after(BATCH_DELAY);
    }

    /// Whether `member` is this one's entry.
    fn is(&self, member: &Member) -> bool {
        Arc::ptr_eq(&member.behind, &self.behind)
    }

    /// Has a round that is under way look at its members again.
    fn wake(&self, state: &State) {
        if state.round.first.is_some() {
            self.quarantine.work.run_after(BATCH_DELAY);
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        might_sleep();
        let mut state = self.quarantine.state.lock();
        state.members.retain(|member| !self.is(member));
        self.wake(&state);
    }
}
