// SPDX-License-Identifier: GPL-2.0

//! State that lives as long as its network namespace: `struct pernet_operations`.

use super::{
    super::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        singleton::Singleton,
        sysctl::{
            Directory,
            Values, //
        }, //
    },
    bindings,
    Net, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    task::might_sleep,
    types::Opaque, //
};

/// The state of one network namespace.
///
/// Both functions run in process context and may sleep. They hold `pernet_ops_rwsem`, so they must
/// not wait for a namespace to be made or freed. Calls for different namespaces may overlap.
///
/// A namespace does not die while anything holds a [`Net`] of it, as every rdma_cm id does. State
/// that keeps one for good therefore leaks its namespace.
pub(crate) trait PerNet: Values + Sized {
    /// What all namespaces share.
    type Shared: Send + Sync + 'static;

    /// Makes the state of a new namespace, or of one that is there at registration. An error fails
    /// the making of the namespace, or the registration.
    fn init(shared: &Arc<Self::Shared>, net: WeakNet) -> Result<Arc<Self>>;

    /// Ends the state, because its namespace has died or the [`Registration`] is being dropped. It
    /// is called once for each [`Self::init`] that succeeded.
    fn exit(this: &Arc<Self>);
}

/// The address of a namespace, for as long as it is safe to try for a reference to it.
///
/// # Invariants
///
/// The pointer is null, or is to a namespace that has been set up and has not been freed.
struct Target(*mut bindings::net);

// SAFETY: A reference to a namespace can be taken from any thread.
unsafe impl Send for Target {}

/// Names a network namespace without keeping it alive. It can be used in any context but a hard
/// interrupt.
#[derive(Clone)]
pub(crate) struct WeakNet {
    /// Set by [`Registration::get`], and cleared before [`PerNet::exit`].
    target: Arc<BhLock<Target>>,
    /// A copy, so that it can be read after the namespace has gone.
    inode: u32,
}

impl WeakNet {
    /// A reference to the namespace, unless that is dying or [`PerNet::exit`] has begun.
    ///
    /// It also fails before the first [`Registration::get`] for the namespace. Until then the
    /// namespace may be half made, and the kernel frees such a one whatever its count says.
    pub(crate) fn upgrade(&self) -> Option<Net> {
        let target = self.target.lock();
        if target.0.is_null() {
            return None;
        }
        // SAFETY: The namespace has not been freed, by the invariant, and the lock keeps it so.
        let net = unsafe { bindings::rds_rust_maybe_get_net(target.0) };
        // INVARIANT: A pointer that is not null is a new reference.
        (!net.is_null()).then(|| Net(net))
    }

    /// The number that `/proc/PID/ns/net` shows. No two live namespaces have the same.
    pub(crate) fn inode(&self) -> u32 {
        self.inode
    }
}

/// What the kernel keeps for us in each namespace, from `init` until `exit`.
struct Slot<T> {
    /// The files of the state's [`Values`], so it is dropped before that.
    sysctls: Directory,
    /// What [`PerNet::init`] returned.
    state: Arc<T>,
    /// Shared with the [`WeakNet`] that it was given.
    target: Arc<BhLock<Target>>,
}

/// What the callbacks need, and are not given.
struct Context<S> {
    /// For [`PerNet::init`].
    shared: Arc<S>,
    /// Linked into the kernel's list while it is registered.
    operations: Opaque<bindings::pernet_operations>,
    /// The index for `net_generic()`. The kernel sets it before the first callback.
    id: Opaque<c_uint>,
}

// SAFETY: Only the kernel writes the C fields, under its own lock.
unsafe impl<S: Send + Sync> Send for Context<S> {}
// SAFETY: As above. The id does not change while there is a callback or a lookup to read it.
unsafe impl<S: Send + Sync> Sync for Context<S> {}

impl<S> Context<S> {
    /// Finds our memory in a namespace.
    ///
    /// # Safety
    ///
    /// The operations are registered, or are being so. `net` is valid, and has our memory.
    unsafe fn slot<T>(&self, net: *mut bindings::net) -> *mut Slot<T> {
        // SAFETY: By the caller's promise.
        unsafe { bindings::rds_rust_net_generic(net, *self.id.get()) }.cast()
    }
}

/// Set while a [`Registration`] exists, to its context.
static CONTEXT: Singleton = Singleton::new();

/// Gives every network namespace a `T`. Dropping it calls [`PerNet::exit`] for each, and sleeps.
///
/// # Invariants
///
/// The context's operations are registered, and `CONTEXT` holds the context. So each namespace
/// that is set up and alive has an initialised `Slot<T>` under the context's id.
pub(crate) struct Registration<T: PerNet>(Arc<Context<T::Shared>>, PhantomData<T>);

impl<T: PerNet> Registration<T> {
    /// Calls [`PerNet::init`] for every namespace, now and later. Fails with `EBUSY` if the module
    /// has another registration.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(shared: Arc<T::Shared>) -> Result<Self> {
        let context = Context {
            shared,
            operations: Opaque::zeroed(),
            id: Opaque::zeroed(),
        };
        let context = Arc::new(context, GFP_KERNEL)?;
        CONTEXT.set(context.clone())?;
        // SAFETY: The operations and the id stay where they are until `drop` has unregistered them.
        // If registration fails, every namespace has been through `exit` and no callback is left.
        unsafe {
            context.operations.get().write(bindings::pernet_operations {
                init: Some(Self::init),
                exit: Some(Self::exit),
                id: context.id.get(),
                size: size_of::<Slot<T>>(),
                ..Default::default()
            });
            to_result(bindings::register_pernet_subsys(context.operations.get()))
                .inspect_err(|_| CONTEXT.clear::<Context<T::Shared>>())?;
        }
        Ok(Self(context, PhantomData))
    }

    /// The state of `net`.
    ///
    /// Context: process or bottom half.
    pub(crate) fn get(&self, net: &Net) -> Arc<T> {
        // SAFETY: The namespace is set up and alive, so by the invariant it has a slot. The two
        // borrows keep `exit` from being called for it.
        let slot = unsafe { &*self.0.slot::<T>(net.as_ptr()) };
        // INVARIANT: The namespace is set up, and `exit` clears the pointer before it is freed.
        slot.target.lock().0 = net.as_ptr();
        slot.state.clone()
    }

    /// Fills in the slot of a namespace.
    ///
    /// # Safety
    ///
    /// Called by the kernel, as the `init` of the operations of a `Registration<T>`.
    unsafe extern "C" fn init(net: *mut bindings::net) -> c_int {
        from_result(|| {
            // SAFETY: It is set for as long as the operations can be called.
            let context = unsafe { CONTEXT.get::<Context<T::Shared>>() }.ok_or(EINVAL)?;
            let target = new_bh_lock!(Target(ptr::null_mut()), c"rds weak net");
            let target = Arc::pin_init(target, GFP_KERNEL)?;
            let weak = WeakNet {
                target: target.clone(),
                // SAFETY: The namespace is valid during the call, and already has its number.
                inode: unsafe { bindings::rds_rust_net_inode(net) },
            };
            let state = T::init(&context.shared, weak)?;
            // SAFETY: `exit` drops the directory first, before the kernel frees the namespace.
            let sysctls = unsafe { Directory::of_namespace(net, &*state) }
                .inspect_err(|_| T::exit(&state))?;
            // SAFETY: The kernel has allocated the slot with `kzalloc`, which aligns pointers.
            unsafe {
                context.slot::<T>(net).write(Slot {
                    sysctls,
                    state,
                    target,
                })
            };
            Ok(0)
        })
    }

    /// Empties the slot of a namespace.
    ///
    /// # Safety
    ///
    /// Called by the kernel, as the `exit` of the operations of a `Registration<T>`.
    unsafe extern "C" fn exit(net: *mut bindings::net) {
        // SAFETY: It is set for as long as the operations can be called.
        let Some(context) = (unsafe { CONTEXT.get::<Context<T::Shared>>() }) else {
            return;
        };
        // SAFETY: `init` filled the slot, and the kernel frees it after this call. No `get` can
        // reach it, since either the namespace or the registration has no user left.
        let slot = unsafe { context.slot::<T>(net).read() };
        drop(slot.sysctls);
        slot.target.lock().0 = ptr::null_mut();
        T::exit(&slot.state);
    }
}

impl<T: PerNet> Drop for Registration<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant. No callback runs once the operations are unregistered.
        unsafe {
            bindings::unregister_pernet_subsys(self.0.operations.get());
            CONTEXT.clear::<Context<T::Shared>>();
        }
    }
}
