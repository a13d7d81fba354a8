// SPDX-License-Identifier: GPL-2.0

//! Keeps the pages of a freed region from reuse for as long as siw may touch them.
//!
//! siw deregisters a region at once, but finishes the read response or the copy that it has begun,
//! and holds no reference to the pages. A queue pair sends one thing at a time, so such a response
//! is over once a later request, the barrier, has completed. A copy ends within a grace period.

use super::{
    super::{
        clock,
        job::{
            Job,
            Run, //
        },
        pinned::PageReferences, //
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
};

pub(super) const BARRIER_ID: u64 = 3 << 32;
/// Regions that are freed within this time share one round of barriers.
const BATCH_MS: u64 = 10;
/// A queue pair that holds back more than so many pages, in a round this old, is stopped.
const HELD_PAGES: usize = (64 << 20) / kernel::page::PAGE_SIZE;
const PATIENCE_MS: u64 = 2000;

/// A region's pages. It is made with the region, so that freeing that cannot fail.
pub(super) struct Held {
    pages: PageReferences,
    next: Option<KBox<Held>>,
}

impl Held {
    pub(super) fn new(pages: PageReferences) -> Result<KBox<Self>> {
        Ok(KBox::new(Self { pages, next: None }, GFP_KERNEL_ACCOUNT)?)
    }
}

#[derive(Default)]
struct Batch {
    first: Option<KBox<Held>>,
    pages: usize,
}

impl Drop for Batch {
    /// Without recursion, since the list can be long.
    fn drop(&mut self) {
        while let Some(mut held) = self.first.take() {
            self.first = held.next.take();
        }
    }
}

/// # Invariants
///
/// `qp`, if set, is a valid queue pair in the quarantine's protection domain.
struct Member {
    qp: Option<NonNull<bindings::ib_qp>>,
    /// It has yet to pass this round's barrier.
    behind: Arc<AtomicFlag>,
    posted: bool,
}

// SAFETY: Verbs can be called from any thread.
unsafe impl Send for Member {}

impl Member {
    /// Posts the barrier if that is still to do. `key` names a region that is never registered.
    fn prompt(&mut self, key: u32) {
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

    fn is_behind(&self) -> bool {
        self.behind.load(Acquire)
    }
}

#[derive(Default)]
struct State {
    members: KVVec<Member>,
    /// Freed before the current round began.
    round: Batch,
    round_began: u64,
    /// Freed since.
    fresh: Batch,
}

impl State {
    fn begin_round(&mut self) {
        self.round = mem::take(&mut self.fresh);
        self.round_began = clock::monotonic_ms();
        for member in &mut self.members {
            member.behind.store(true, Relaxed);
            member.posted = false;
        }
    }

    fn holds_too_much(&self) -> bool {
        self.round.pages + self.fresh.pages > HELD_PAGES
    }

    /// Returns whether the round is over.
    fn advance(&mut self, key: u32) -> bool {
        let overdue =
            self.holds_too_much() && clock::monotonic_ms() - self.round_began >= PATIENCE_MS;
        self.members.retain(|member| {
            if member.is_behind() {
                member.prompt(key);
            }
            !(overdue && member.is_behind() && member.stop())
        });
        !self.members.iter().any(Member::is_behind)
    }
}

/// # Invariants
///
/// `barrier_region` is owned until [`Self::close`], and is never registered.
#[pin_data]
pub(super) struct Quarantine {
    #[pin]
    state: Mutex<State>,
    #[pin]
    job: Job<Self>,
    barrier_region: *mut bindings::ib_mr,
}

// SAFETY: A region can be used and freed from any thread.
unsafe impl Send for Quarantine {}
// SAFETY: The region is only read until `close`, which has the quarantine to itself.
unsafe impl Sync for Quarantine {}

impl Quarantine {
    /// # Safety
    ///
    /// `pd` is valid, and [`Self::close`] is called before it goes.
    pub(super) unsafe fn open(pd: *mut bindings::ib_pd) -> Result<Arc<Self>> {
        // SAFETY: By the caller's promise.
        let barrier_region = from_err_ptr(unsafe { bindings::rds_rust_alloc_mr(pd, 1) })?;
        let this = pin_init!(Self {
            state <- new_mutex!(State::default(), "rds quarantine"),
            job <- Job::new(kernel::static_lock_class!()),
            barrier_region,
        });
        let this = Arc::pin_init(this, GFP_KERNEL).inspect_err(|_| {
            // SAFETY: The region is ours, and has not been used.
            unsafe { bindings::rds_rust_dereg_mr(barrier_region) };
        })?;
        this.job.start(this.clone());
        Ok(this)
    }

    /// Releases every page. It sleeps.
    ///
    /// # Safety
    ///
    /// It is called once, when the protection domain has no other region and no queue pair left.
    pub(super) unsafe fn close(&self) {
        self.job.stop();
        // SAFETY: The region is ours, and the job that read it has stopped.
        unsafe { bindings::rds_rust_dereg_mr(self.barrier_region) };
    }

    /// Takes the pages of a region that has been deregistered. It sleeps.
    pub(super) fn admit(&self, mut held: KBox<Held>) {
        let mut state = self.state.lock();
        state.fresh.pages += held.pages.len();
        held.next = state.fresh.first.take();
        state.fresh.first = Some(held);
        self.job.run_after(BATCH_MS);
    }
}

impl Run for Quarantine {
    fn run(this: &Arc<Self>) {
        // SAFETY: The region is valid until the job has stopped.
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
                    this.job.run_after(BATCH_MS);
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

/// Makes a [`Quarantine`] wait for a queue pair. Dropping it sleeps.
pub(super) struct Membership {
    quarantine: Arc<Quarantine>,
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
    pub(super) fn passed(&self) {
        self.behind.store(false, Release);
        self.quarantine.job.run_after(BATCH_MS);
    }

    fn is(&self, member: &Member) -> bool {
        Arc::ptr_eq(&member.behind, &self.behind)
    }

    fn wake(&self, state: &State) {
        if state.round.first.is_some() {
            self.quarantine.job.run_after(BATCH_MS);
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = self.quarantine.state.lock();
        state.members.retain(|member| !self.is(member));
        self.wake(&state);
    }
}
