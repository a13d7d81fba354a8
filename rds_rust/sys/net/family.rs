// SPDX-License-Identifier: GPL-2.0

//! Registers an address family, and turns its `proto_ops` into calls of a trait.

use super::{
    super::singleton::Singleton,
    address::RawAddress,
    bindings,
    message::{
        bytes,
        Incoming,
        Outgoing, //
    },
    option::{
        OptionIn,
        OptionOut, //
    },
    sock::{
        Sock,
        WaitQueue, //
    },
};
use crate::sys::compat::{
    EAFNOSUPPORT,
    THIS_MODULE, //
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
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
    types::ForeignOwnable, //
};

pub(crate) use kernel::bindings::AF_RDS;

/// The socket type of reliable, ordered datagrams.
pub(crate) const SOCK_SEQPACKET: u32 = bindings::sock_type_SOCK_SEQPACKET;

/// Which of a socket's two addresses is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    /// Its own, by `getsockname`.
    Local,
    /// The one that it is connected to, by `getpeername`.
    Peer,
}

/// The `EPOLL*` bits.
pub(crate) mod poll {
    use kernel::bindings::*;

    /// `EPOLLIN` and `EPOLLRDNORM`.
    pub(crate) const READABLE: u32 = POLLIN | POLLRDNORM;
    /// `EPOLLOUT` and `EPOLLWRNORM`.
    pub(crate) const WRITABLE: u32 = POLLOUT | 0x100;
    /// `EPOLLERR`.
    pub(crate) const ERROR: u32 = POLLERR;
    /// `EPOLLHUP`.
    pub(crate) const HUNG_UP: u32 = POLLHUP;
    /// `EPOLLWRBAND`.
    pub(crate) const WRITE_BAND: u32 = 0x200;
}

/// A connectionless protocol. An implementation is the state of one socket.
///
/// Context: each function runs in process context, and may sleep. No lock is held, so calls on one
/// socket can overlap, except with [`Self::create`] and [`Self::release`].
pub(crate) trait Protocol: Send + Sync + Sized + 'static {
    /// The `AF_*` number.
    const FAMILY: u32;

    /// What all sockets share.
    type Shared: Send + Sync + 'static;

    /// `socket()`: makes the state of a socket of type `kind`.
    fn create(shared: Arc<Self::Shared>, sock: Sock, kind: u32, protocol: i32)
        -> Result<Arc<Self>>;
    /// The last `close()`. No call on the socket follows, but the state may outlive it.
    fn release(this: &Arc<Self>, queue: &WaitQueue);
    /// `bind()`. The address is in kernel memory, and has not been checked.
    fn bind(this: &Arc<Self>, address: &[u8]) -> Result;
    /// `connect()`. The address is as for [`Self::bind`].
    fn connect(&self, address: &[u8]) -> Result;
    /// `getsockname()` and `getpeername()`.
    fn name(&self, end: End) -> Result<RawAddress>;
    /// The [`poll`] bits that are set now. The caller is already on the socket's wait queue.
    fn poll(&self) -> u32;
    /// `ioctl()`, also from a 32-bit process.
    fn ioctl(&self, command: u32, argument: UserPtr) -> Result;
    /// `setsockopt()`, at any level but `SOL_SOCKET`.
    fn set_option(
        this: &Arc<Self>,
        queue: &WaitQueue,
        level: i32,
        name: i32,
        value: OptionIn<'_>,
    ) -> Result;
    /// `getsockopt()`, at any level but `SOL_SOCKET`. Returns what the system call returns.
    fn get_option(&self, level: i32, name: i32, value: OptionOut<'_>) -> Result<i32>;
    /// `sendmsg()`. Returns the number of bytes sent.
    fn send(this: &Arc<Self>, queue: &WaitQueue, message: Outgoing<'_>) -> Result<usize>;
    /// `recvmsg()`, with its `MSG_*` flags. Returns what the system call returns.
    fn receive(&self, queue: &WaitQueue, message: Incoming<'_>, flags: u32) -> Result<usize>;
}

/// Set only while a [`Family`] is open, to its `P::Shared`.
static SHARED: Singleton = Singleton::new();

/// Holds an address family. Sockets pin the module, so none is left when the module drops this.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// The family and the shim's `struct proto` are registered.
pub(crate) struct Family<P: Protocol>(PhantomData<P>);

impl<P: Protocol> Family<P> {
    /// Takes the family, or fails with `EEXIST`. No socket can be made until [`Self::open`].
    pub(crate) fn reserve() -> Result<Self> {
        // SAFETY: The descriptor is static.
        to_result(unsafe { bindings::sock_register(Ops::<P>::FAMILY) })?;
        // SAFETY: The protocol is static, and holding the family shows that it is not registered.
        let registered = unsafe { bindings::proto_register(&raw mut bindings::rds_rust_proto, 1) };
        if registered != 0 {
            // SAFETY: The family was registered above.
            unsafe { bindings::sock_unregister(P::FAMILY as c_int) };
        }
        to_result(registered).map(|()| Self(PhantomData))
    }

    /// Lets sockets be made, each with `shared`. A second call fails with `EBUSY`.
    pub(crate) fn open(&self, shared: Arc<P::Shared>) -> Result {
        SHARED.set(shared)
    }
}

impl<P: Protocol> Drop for Family<P> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: Both are registered. A call of `create` pins the module, so none is under way.
        unsafe {
            bindings::sock_unregister(P::FAMILY as c_int);
            bindings::proto_unregister(&raw mut bindings::rds_rust_proto);
            SHARED.clear::<P::Shared>();
        }
    }
}

/// The C entry points. Each may be called only by the socket layer, as the operation of its name.
struct Ops<P>(PhantomData<P>);

#[expect(clippy::missing_safety_doc, reason = "stated once, on the type")]
impl<P: Protocol> Ops<P> {
    /// This module, which each socket pins.
    const OWNER: *mut bindings::module = THIS_MODULE;

    /// What `sock_register()` is given.
    const FAMILY: &'static bindings::net_proto_family = &bindings::net_proto_family {
        family: P::FAMILY as c_int,
        create: Some(Self::create),
        owner: Self::OWNER,
    };

    /// The operations of every socket.
    const TABLE: &'static bindings::proto_ops = &bindings::proto_ops {
        family: P::FAMILY as c_int,
        owner: Self::OWNER,
        release: Some(Self::release),
        bind: Some(Self::bind),
        connect: Some(Self::connect),
        socketpair: Some(bindings::sock_no_socketpair),
        accept: Some(bindings::sock_no_accept),
        getname: Some(Self::name),
        poll: Some(Self::poll),
        ioctl: Some(Self::ioctl),
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: Some(Self::ioctl),
        listen: Some(bindings::sock_no_listen),
        shutdown: Some(bindings::sock_no_shutdown),
        setsockopt: Some(Self::set_option),
        getsockopt_iter: Some(Self::get_option),
        sendmsg: Some(Self::send),
        recvmsg: Some(Self::receive),
        mmap: Some(bindings::sock_no_mmap),
        ..pin_init::zeroed()
    };

    /// The state of a socket that `create` made and `release` has not finished with.
    #[inline]
    unsafe fn state(socket: *mut bindings::socket) -> ManuallyDrop<Arc<P>> {
        // SAFETY: `create` stored an `Arc<P>` there, and this copy of it is not dropped.
        ManuallyDrop::new(unsafe { Arc::from_foreign(*bindings::rds_rust_sock_data((*socket).sk)) })
    }

    /// Allocates the `sock`, and calls [`Protocol::create`].
    unsafe extern "C" fn create(
        net: *mut bindings::net,
        socket: *mut bindings::socket,
        protocol: c_int,
        kern: c_int,
    ) -> c_int {
        from_result(|| {
            // A socket of the kernel's own does not count its namespace, which `Sock` relies on.
            if kern != 0 {
                return Err(EAFNOSUPPORT);
            }
            // SAFETY: Only `Family<P>` sets it, and that cannot be dropped during this call.
            let shared = unsafe { SHARED.get::<P::Shared>() }.ok_or(EAFNOSUPPORT)?;
            let (family, proto) = (P::FAMILY as c_int, &raw mut bindings::rds_rust_proto);
            // SAFETY: The namespace is the caller's, and the protocol is registered.
            let sk = unsafe { bindings::sk_alloc(net, family, bindings::GFP_KERNEL, proto, kern) };
            if sk.is_null() {
                return Err(ENOMEM);
            }
            // SAFETY: Both are new, and no one else can reach them. The first reference to `sk`
            // belongs to the socket, and `detach` drops it.
            unsafe {
                bindings::sock_init_data(socket, sk);
                let kind = (*socket).type_ as u32;
                let state = P::create(shared.into(), Sock::get(sk), kind, protocol)
                    .inspect_err(|_| Self::detach(socket))?;
                *bindings::rds_rust_sock_data(sk) = state.into_foreign();
                (*socket).ops = Self::TABLE;
                bindings::rds_rust_sock_count(sk, 1);
            }
            Ok(0)
        })
    }

    /// Parts a socket from its `sock`, after which nothing wakes its queue.
    unsafe fn detach(socket: *mut bindings::socket) {
        // SAFETY: The socket has a `sock`, and holds a reference to it.
        unsafe {
            let sk = ptr::replace(&raw mut (*socket).sk, ptr::null_mut());
            bindings::rds_rust_sock_orphan(sk);
            bindings::rds_rust_sock_put(sk);
        }
    }

    /// Calls [`Protocol::release`], and drops the socket's references.
    unsafe extern "C" fn release(socket: *mut bindings::socket) -> c_int {
        // SAFETY: No operation runs beside or after this one, so it can take the state over.
        unsafe {
            // `accept` makes a socket with these operations and no `sock` before it is refused.
            if (*socket).sk.is_null() {
                return 0;
            }
            let state = ManuallyDrop::into_inner(Self::state(socket));
            P::release(&state, WaitQueue::of(socket));
            bindings::rds_rust_sock_count((*socket).sk, -1);
            Self::detach(socket);
        }
        0
    }

    /// Calls [`Protocol::bind`].
    unsafe extern "C" fn bind(
        socket: *mut bindings::socket,
        address: *mut bindings::sockaddr_unsized,
        len: c_int,
    ) -> c_int {
        // SAFETY: The socket is open, and the address is `len` bytes of kernel memory.
        let (state, address) =
            unsafe { (Self::state(socket), bytes(address.cast(), len as usize)) };
        from_result(|| P::bind(&state, address).map(|()| 0))
    }

    /// Calls [`Protocol::connect`].
    unsafe extern "C" fn connect(
        socket: *mut bindings::socket,
        address: *mut bindings::sockaddr_unsized,
        len: c_int,
        _flags: c_int,
    ) -> c_int {
        // SAFETY: The socket is open, and the address is `len` bytes of kernel memory.
        let (state, address) =
            unsafe { (Self::state(socket), bytes(address.cast(), len as usize)) };
        from_result(|| state.connect(address).map(|()| 0))
    }

    /// Calls [`Protocol::name`].
    unsafe extern "C" fn name(
        socket: *mut bindings::socket,
        storage: *mut bindings::sockaddr,
        peer: c_int,
    ) -> c_int {
        let end = if peer == 0 { End::Local } else { End::Peer };
        // SAFETY: The socket is open, and `storage` is a `sockaddr_storage`.
        from_result(|| unsafe { Ok(Self::state(socket).name(end)?.write_to(storage.cast())) })
    }

    /// Registers the poller, and then calls [`Protocol::poll`].
    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        socket: *mut bindings::socket,
        table: *mut bindings::poll_table_struct,
    ) -> bindings::__poll_t {
        // SAFETY: The arguments are passed on as they came, and the socket is open.
        unsafe {
            bindings::rds_rust_sock_poll_wait(file, socket, table);
            Self::state(socket).poll()
        }
    }

    /// Calls [`Protocol::ioctl`].
    unsafe extern "C" fn ioctl(
        socket: *mut bindings::socket,
        command: c_uint,
        argument: c_ulong,
    ) -> c_int {
        // SAFETY: The socket is open.
        let state = unsafe { Self::state(socket) };
        from_result(|| {
            state
                .ioctl(command, UserPtr::from_addr(argument))
                .map(|()| 0)
        })
    }

    /// Calls [`Protocol::set_option`].
    unsafe extern "C" fn set_option(
        socket: *mut bindings::socket,
        level: c_int,
        name: c_int,
        value: bindings::sockptr_t,
        len: c_uint,
    ) -> c_int {
        // SAFETY: The socket is open, and these are the arguments of a `setsockopt` operation.
        let (state, value) = unsafe { (Self::state(socket), OptionIn::new(&value, len as usize)) };
        // SAFETY: The socket outlives the call.
        let queue = unsafe { WaitQueue::of(socket) };
        from_result(|| P::set_option(&state, queue, level, name, value).map(|()| 0))
    }

    /// Calls [`Protocol::get_option`].
    unsafe extern "C" fn get_option(
        socket: *mut bindings::socket,
        level: c_int,
        name: c_int,
        value: *mut bindings::sockopt_t,
    ) -> c_int {
        // SAFETY: The socket is open, and this is the argument of a `getsockopt_iter` operation.
        from_result(|| unsafe {
            Self::state(socket).get_option(level, name, OptionOut::new(value))
        })
    }

    /// Calls [`Protocol::send`].
    unsafe extern "C" fn send(
        socket: *mut bindings::socket,
        header: *mut bindings::msghdr,
        _len: usize,
    ) -> c_int {
        // SAFETY: The socket is open, and this is the argument of a `sendmsg` operation.
        let (state, queue, message) = unsafe {
            (
                Self::state(socket),
                WaitQueue::of(socket),
                Outgoing::new(header),
            )
        };
        from_result(|| Ok(P::send(&state, queue, message)?.try_into()?))
    }

    /// Calls [`Protocol::receive`].
    unsafe extern "C" fn receive(
        socket: *mut bindings::socket,
        header: *mut bindings::msghdr,
        _len: usize,
        flags: c_int,
    ) -> c_int {
        // SAFETY: The socket is open, and this is the argument of a `recvmsg` operation.
        let (state, queue, message) = unsafe {
            (
                Self::state(socket),
                WaitQueue::of(socket),
                Incoming::new(header),
            )
        };
        from_result(|| Ok(state.receive(queue, message, flags as u32)?.try_into()?))
    }
}
