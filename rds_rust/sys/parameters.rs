// SPDX-License-Identifier: GPL-2.0

//! Module parameters that `module!` cannot declare: a string, and a switch. `shim.c` declares them.

use super::{
    bindings,
    singleton::Singleton, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    task::might_sleep, //
};

/// The value of `listen`.
///
/// Context: any.
pub(crate) fn listen() -> &'static CStr {
    // SAFETY: It is a static C string. The parameter is read-only, so the kernel writes it only
    // before the module's `init`.
    unsafe { CStr::from_char_ptr(bindings::rds_rust_listen_parameter()) }
}

/// The value of `tcp`, which never goes back to false.
///
/// Context: any.
pub(crate) fn is_tcp_on() -> bool {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_tcp_parameter() }
}

/// Sets `tcp`, as a write to its file would, if the current task has `CAP_NET_ADMIN` over the whole
/// machine. Returns whether it is set.
///
/// Context: a system call; it sleeps.
pub(crate) fn try_to_turn_tcp_on() -> bool {
    // SAFETY: Both can be called by any task that may sleep.
    unsafe {
        if !is_tcp_on() && bindings::rds_rust_machine_admin() {
            bindings::rds_rust_turn_tcp_on();
        }
    }
    is_tcp_on()
}

/// What a [`TcpWatch`] calls.
type Callback = KBox<dyn Fn() + Send + Sync>;

/// Set while a [`TcpWatch`] exists, to its callback.
static CALLBACK: Singleton = Singleton::new();

/// Has a function called when `tcp` is set, until this is dropped.
///
/// Context: process, also to drop it. So has the function, which the writer waits for.
///
/// # Invariants
///
/// The shim calls [`turned_on`], and `CALLBACK` holds the function.
pub(crate) struct TcpWatch(());

impl TcpWatch {
    /// Fails with `EBUSY` if the module has another.
    pub(crate) fn new(callback: Callback) -> Result<Self> {
        CALLBACK.set(Arc::new(callback, GFP_KERNEL)?)?;
        // SAFETY: No other watch has the parameter.
        unsafe { bindings::rds_rust_watch_tcp_parameter(Some(turned_on)) };
        Ok(Self(()))
    }
}

impl Drop for TcpWatch {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The first call takes the lock that the callback runs under, so none is left.
        unsafe {
            bindings::rds_rust_watch_tcp_parameter(None);
            CALLBACK.clear::<Callback>();
        }
    }
}

/// Calls the function of the [`TcpWatch`].
///
/// # Safety
///
/// Called by the shim, for a watch.
unsafe extern "C" fn turned_on() {
    // SAFETY: It is set for as long as the shim can call this.
    if let Some(callback) = unsafe { CALLBACK.get::<Callback>() } {
        callback();
    }
}
