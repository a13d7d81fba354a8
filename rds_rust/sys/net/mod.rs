// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and a socket family written in Rust.

pub(crate) mod address;
pub(crate) mod cgroup;
pub(crate) mod diag;
pub(crate) mod family;
pub(crate) mod interfaces;
pub(crate) mod message;
pub(crate) mod option;
pub(crate) mod pernet;
pub(crate) mod proc;
pub(crate) mod sock;
pub(crate) mod tcp;
mod wait;

use super::bindings;
use core::marker::PhantomData;

/// A reference to a network namespace, which keeps it alive.
///
/// Context: any, also to clone and drop it.
///
/// # Invariants
///
/// The pointer is a counted reference.
pub(crate) struct Net(*mut bindings::net);

// SAFETY: The count can be changed from any thread and context.
unsafe impl Send for Net {}
// SAFETY: As above.
unsafe impl Sync for Net {}

impl Net {
    /// Takes a reference.
    ///
    /// # Safety
    ///
    /// `net` is a namespace whose count is not zero.
    unsafe fn get(net: *mut bindings::net) -> Self {
        // SAFETY: By the caller's promise.
        Self(unsafe { bindings::rds_rust_get_net(net) })
    }

    /// The namespace that the machine booted with.
    pub(crate) fn initial() -> Self {
        // SAFETY: The initial namespace never dies.
        unsafe { Self::get(&raw mut bindings::init_net) }
    }

    /// Whether this is [`Self::initial`].
    pub(crate) fn is_initial(&self) -> bool {
        self.0 == &raw mut bindings::init_net
    }

    /// Whether a task, an open file or a mount has it. If not, it ends with its last reference.
    pub(crate) fn is_active(&self) -> bool {
        // SAFETY: The namespace is alive by the invariant.
        unsafe { bindings::rds_rust_net_is_active(self.0) }
    }

    /// Whether the current task has `CAP_NET_ADMIN` over it.
    ///
    /// Context: a system call.
    pub(crate) fn may_administer(&self) -> bool {
        // SAFETY: The namespace is alive by the invariant.
        unsafe { bindings::rds_rust_net_admin(self.0) }
    }

    /// The lowest and the highest port that it gives to sockets which ask for none.
    pub(crate) fn ephemeral_ports(&self) -> (u16, u16) {
        let (mut low, mut high) = (0, 0);
        // SAFETY: The namespace is alive by the invariant.
        unsafe { bindings::rds_rust_port_range(self.0, &mut low, &mut high) };
        (low as u16, high as u16)
    }

    /// The C structure, which is valid for as long as this is.
    pub(super) fn as_ptr(&self) -> *mut bindings::net {
        self.0
    }
}

impl Clone for Net {
    fn clone(&self) -> Self {
        // SAFETY: The count is not zero by the invariant.
        unsafe { Self::get(self.0) }
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: The reference is ours by the invariant.
        unsafe { bindings::rds_rust_put_net(self.0) }
    }
}

/// Whoever is listing sockets.
///
/// # Invariants
///
/// `users` is alive for `'a`.
pub(crate) struct Reader<'a> {
    /// The namespace whose sockets it sees.
    pub(crate) net: Net,
    /// The user namespace whose numbers it knows users by.
    users: *mut bindings::user_namespace,
    /// The request or the file that holds that.
    _holder: PhantomData<&'a ()>,
}

impl Reader<'_> {
    /// Makes one, unless `net` is dying. Only a socket of the kernel's own can ask there.
    ///
    /// # Safety
    ///
    /// `net` is set up and has not been freed, and `users` outlives the result.
    unsafe fn new(net: *mut bindings::net, users: *mut bindings::user_namespace) -> Option<Self> {
        // SAFETY: By the caller's promise.
        let net = unsafe { bindings::rds_rust_maybe_get_net(net) };
        // INVARIANT: A pointer that is not null is a new reference.
        (!net.is_null()).then(|| Self {
            net: Net(net),
            users,
            _holder: PhantomData,
        })
    }
}
