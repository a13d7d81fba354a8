// SPDX-License-Identifier: GPL-2.0

//! `struct sock`: buffer sizes, flags, and the queue on which a socket's users sleep.

use super::{
    super::{
        clock,
        task, //
    },
    bindings,
    wait::wait_until,
    Net,
    Reader, //
};
use kernel::{
    error::to_result,
    prelude::*,
    task::{
        MAX_SCHEDULE_TIMEOUT,
        TASK_INTERRUPTIBLE,
        TASK_UNINTERRUPTIBLE, //
    },
    time::Delta,
    types::Opaque, //
};

/// A socket's network-layer half, which can outlive its file.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// The pointer is a counted reference to an initialised `sock`.
pub(crate) struct Sock(pub(super) *mut bindings::sock);

// SAFETY: Every function used on it can be called from any thread.
unsafe impl Send for Sock {}
// SAFETY: As above.
unsafe impl Sync for Sock {}

/// The kinds of receive timestamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timestamp {
    /// `SO_TIMESTAMP_OLD`, whose seconds are a `long`.
    Old,
    /// `SO_TIMESTAMP_NEW`, whose seconds have 64 bits.
    New,
}

impl Sock {
    /// Takes a reference.
    ///
    /// # Safety
    ///
    /// `sk` is initialised, and its count is not zero.
    pub(super) unsafe fn get(sk: *mut bindings::sock) -> Self {
        // SAFETY: By the caller's promise.
        unsafe { bindings::rds_rust_sock_hold(sk) };
        Self(sk)
    }

    /// The namespace in which the socket was made.
    pub(crate) fn net(&self) -> Net {
        // SAFETY: The sock is alive, and one made for user space counts its namespace.
        unsafe { Net::get(bindings::rds_rust_sock_net(self.0)) }
    }

    /// The inode number of its file, or 0 once that is closed.
    pub(crate) fn inode(&self) -> u64 {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_inode(self.0) }
    }

    /// The user that owns it, as the initial user namespace numbers them.
    pub(crate) fn uid(&self) -> u32 {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_uid(self.0) }
    }

    /// The same, as a `reader` knows that user.
    pub(crate) fn uid_for(&self, reader: &Reader<'_>) -> u32 {
        // SAFETY: The sock and the user namespace are alive by the invariants.
        unsafe { bindings::rds_rust_sock_uid_in(self.0, reader.users) }
    }

    /// `SO_COOKIE`, which is not 0, and which no other socket ever has.
    pub(crate) fn cookie(&self) -> u64 {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_cookie(self.0) }
    }

    /// The inode number of its cgroup in the unified hierarchy, if the kernel records that.
    pub(crate) fn cgroup_id(&self) -> Option<u64> {
        // SAFETY: The sock is alive by the invariant, and holds its cgroup.
        Some(unsafe { bindings::rds_rust_sock_cgroup_id(self.0) }).filter(|&id| id != 0)
    }

    /// The value that was given to `SO_SNDBUF`; the kernel stores twice that.
    pub(crate) fn send_limit(&self) -> usize {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_sndbuf(self.0) as usize / 2 }
    }

    /// The value that was given to `SO_RCVBUF`.
    pub(crate) fn receive_limit(&self) -> usize {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_rcvbuf(self.0) as usize / 2 }
    }

    /// `SO_SNDTIMEO`.
    pub(crate) fn send_timeout(&self) -> Timeout {
        // SAFETY: The sock is alive by the invariant.
        Timeout(unsafe { bindings::rds_rust_sock_sndtimeo(self.0) })
    }

    /// `SO_RCVTIMEO`.
    pub(crate) fn receive_timeout(&self) -> Timeout {
        // SAFETY: The sock is alive by the invariant.
        Timeout(unsafe { bindings::rds_rust_sock_rcvtimeo(self.0) })
    }

    /// `SO_BUSY_POLL`, unless that is 0. A socket starts with `net.core.busy_read`.
    #[inline]
    pub(crate) fn busy_poll_time(&self) -> Option<Delta> {
        // SAFETY: The sock is alive by the invariant.
        let micros = unsafe { bindings::rds_rust_sock_busy_poll_usecs(self.0) };
        (micros > 0).then(|| Delta::from_micros(micros.into()))
    }

    /// Whether its file has `O_NONBLOCK`, or is closed.
    pub(crate) fn is_nonblocking(&self) -> bool {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_nonblocking(self.0) }
    }

    /// The time that `SO_LINGER` allows, if that is on.
    pub(crate) fn linger(&self) -> Option<Timeout> {
        // SAFETY: The sock is alive by the invariant.
        let jiffies = unsafe { bindings::rds_rust_sock_lingertime(self.0) };
        let timeout = Timeout(jiffies.try_into().unwrap_or(MAX_SCHEDULE_TIMEOUT));
        self.flag(bindings::SOCK_LINGER).then_some(timeout)
    }

    /// Makes `error` the pending error, in place of any other, and wakes those that wait.
    pub(crate) fn report_error(&self, error: Error) {
        // SAFETY: The sock is alive, and the callback copes with its file being gone.
        unsafe { bindings::rds_rust_sock_report_error(self.0, error.to_errno()) }
    }

    /// Whether an error is pending.
    pub(crate) fn has_error(&self) -> bool {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_has_error(self.0) }
    }

    /// Fails with the pending error, if there is one, and clears it.
    #[inline]
    pub(crate) fn take_error(&self) -> Result {
        // SAFETY: The sock is alive by the invariant.
        match unsafe { bindings::rds_rust_sock_take_error(self.0) } {
            // This spares each message a call.
            0 => Ok(()),
            error => to_result(error),
        }
    }

    /// Whether a `SOCK_*` flag is set.
    fn flag(&self, flag: bindings::sock_flags) -> bool {
        // SAFETY: The sock is alive by the invariant.
        unsafe { bindings::rds_rust_sock_flag(self.0, flag) }
    }

    /// Whether `SO_ZEROCOPY` is set.
    pub(crate) fn wants_zero_copy(&self) -> bool {
        self.flag(bindings::SOCK_ZEROCOPY)
    }

    /// The kind of receive timestamp that is asked for, if any.
    pub(crate) fn timestamp(&self) -> Option<Timestamp> {
        self.flag(bindings::SOCK_RCVTSTAMP)
            .then(|| match self.flag(bindings::SOCK_TSTAMP_NEW) {
                true => Timestamp::New,
                false => Timestamp::Old,
            })
    }

    /// Turns receive timestamps on or off.
    ///
    /// Context: process; it takes the socket lock, and may sleep.
    pub(crate) fn set_timestamp(&self, kind: Timestamp, on: bool) {
        // SAFETY: The sock is alive by the invariant, and its lock guards the flags.
        unsafe {
            bindings::rds_rust_lock_sock(self.0);
            bindings::rds_rust_sock_set_flag(self.0, bindings::SOCK_RCVTSTAMP, on);
            bindings::rds_rust_sock_set_flag(
                self.0,
                bindings::SOCK_TSTAMP_NEW,
                kind == Timestamp::New,
            );
            bindings::release_sock(self.0);
        }
    }

    /// Wakes those that wait for data: `sk_data_ready`.
    pub(crate) fn wake_readers(&self) {
        // SAFETY: The sock is alive, and the callback copes with its file being gone.
        unsafe { bindings::rds_rust_sock_data_ready(self.0) }
    }

    /// Wakes those that wait for room: `sk_write_space`.
    pub(crate) fn wake_writers(&self) {
        // SAFETY: The sock is alive, and the callback copes with its file being gone.
        unsafe { bindings::rds_rust_sock_write_space(self.0) }
    }

    /// Wakes every waiter, whatever it waits for and however deeply it sleeps.
    pub(crate) fn wake_all(&self) {
        // SAFETY: The sock is alive, and the function copes with its file being gone.
        unsafe { bindings::rds_rust_sock_wake_all(self.0) }
    }
}

impl Clone for Sock {
    fn clone(&self) -> Self {
        // SAFETY: The count is not zero by the invariant.
        unsafe { Self::get(self.0) }
    }
}

impl Drop for Sock {
    fn drop(&mut self) {
        // SAFETY: The reference is ours by the invariant.
        unsafe { bindings::rds_rust_sock_put(self.0) }
    }
}

/// What is left of a timeout, in jiffies.
pub(crate) struct Timeout(c_long);

impl Timeout {
    /// A timeout that does not run out.
    pub(crate) const NEVER: Self = Self(MAX_SCHEDULE_TIMEOUT);

    /// Whether nothing is left of it.
    pub(crate) fn is_zero(&self) -> bool {
        self.0 == 0
    }
}

impl From<Delta> for Timeout {
    fn from(delta: Delta) -> Self {
        Self(
            clock::to_jiffies(delta)
                .try_into()
                .unwrap_or(MAX_SCHEDULE_TIMEOUT),
        )
    }
}

/// Which signals end a wait. Only [`Sock::wake_all`] wakes one that is not interruptible.
#[derive(Clone, Copy)]
pub(crate) enum Sleep {
    /// Any.
    Interruptible,
    /// Fatal ones.
    Killable,
    /// None.
    Uninterruptible,
}

/// The queue that the `wake_*` methods of [`Sock`] wake. A socket call borrows it.
#[repr(transparent)]
pub(crate) struct WaitQueue(Opaque<bindings::wait_queue_head>);

impl WaitQueue {
    /// The queue of `socket`.
    ///
    /// # Safety
    ///
    /// `socket` stays valid for `'a`.
    #[inline(always)]
    pub(super) unsafe fn of<'a>(socket: *mut bindings::socket) -> &'a Self {
        // SAFETY: The queue is part of the socket, and `Self` is transparent.
        unsafe { &*(&raw const (*socket).wq.wait).cast() }
    }

    /// Sleeps until `ready`, which must not sleep, returns true. It is asked only once the task is
    /// on the queue, so a wake-up that follows a change cannot be missed.
    ///
    /// Fails with `ETIMEDOUT`, or with `ERESTARTSYS` on a signal.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn wait(&self, timeout: &mut Timeout, ready: impl FnMut() -> bool) -> Result {
        self.wait_as(Sleep::Interruptible, timeout, ready)
    }

    /// Like [`Self::wait`], but only the signals that `sleep` names end it.
    ///
    /// Context: process; it may sleep.
    #[inline]
    pub(crate) fn wait_as(
        &self,
        sleep: Sleep,
        timeout: &mut Timeout,
        ready: impl FnMut() -> bool,
    ) -> Result {
        let state = match sleep {
            Sleep::Interruptible => TASK_INTERRUPTIBLE,
            // A thread that exits beside its group may have a SIGKILL pending that means nothing.
            Sleep::Killable if !task::is_exiting() => {
                TASK_UNINTERRUPTIBLE | bindings::TASK_WAKEKILL as c_int
            }
            Sleep::Killable | Sleep::Uninterruptible => TASK_UNINTERRUPTIBLE,
        };
        let entry = Opaque::<bindings::wait_queue_entry>::uninit();
        // SAFETY: The entry does not move, and is taken off the queue below.
        unsafe { bindings::init_wait(entry.get()) };
        let enqueue = || {
            // SAFETY: The queue and the entry are initialised.
            unsafe { bindings::prepare_to_wait(self.0.get(), entry.get(), state) };
        };
        let result = wait_until(enqueue, ready, || {
            let is_interrupted = match sleep {
                Sleep::Interruptible => current!().signal_pending(),
                Sleep::Killable => task::is_killed(),
                Sleep::Uninterruptible => false,
            };
            if is_interrupted {
                return Err(ERESTARTSYS);
            } else if timeout.0 == 0 {
                return Err(ETIMEDOUT);
            }
            // SAFETY: Socket calls run in process context.
            timeout.0 = unsafe { bindings::schedule_timeout(timeout.0) };
            Ok(())
        });
        // SAFETY: The queue and the entry are initialised.
        unsafe { bindings::finish_wait(self.0.get(), entry.get()) };
        result
    }
}
