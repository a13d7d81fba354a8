// SPDX-License-Identifier: GPL-2.0

//! Answers `NETLINK_SOCK_DIAG` for an address family: `struct sock_diag_handler`.

use super::{
    super::singleton::Singleton,
    bindings,
    message::bytes,
    Reader, //
};
use crate::sys::compat::{
    ENETDOWN,
    THIS_MODULE, //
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
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// The most that one answer has behind its netlink header.
const MAX_ANSWER: usize = 256;

/// What is said of one socket: a structure, and then attributes.
pub(crate) struct Answer {
    /// Its room.
    bytes: [u8; MAX_ANSWER],
    /// How much of that is used.
    len: usize,
}

impl Answer {
    /// Starts one with `structure`. This and [`Self::put`] fail with `EMSGSIZE` if it does not fit.
    pub(crate) fn new(structure: &[u8]) -> Result<Self> {
        let mut this = Self {
            bytes: [0; _],
            len: 0,
        };
        this.append(structure).map(|()| this)
    }

    /// Adds an attribute.
    pub(crate) fn put(&mut self, kind: u16, value: &[u8]) -> Result {
        let header = [(2 * size_of::<u16>() + value.len()).try_into()?, kind];
        self.append(header.as_bytes())?;
        self.append(value)
    }

    /// Adds `bytes`, and the padding that netlink asks for.
    fn append(&mut self, bytes: &[u8]) -> Result {
        let room = self.bytes.get_mut(self.len..self.len + bytes.len());
        room.ok_or(EMSGSIZE)?.copy_from_slice(bytes);
        self.len += bytes.len().next_multiple_of(4);
        Ok(())
    }

    /// Adds it to `reply` as a message for the sender of `request`.
    ///
    /// # Safety
    ///
    /// Both are valid, and `reply` is the caller's to fill.
    unsafe fn add_to(
        &self,
        reply: *mut bindings::sk_buff,
        request: *mut bindings::sk_buff,
        sequence: u32,
        flags: u32,
    ) -> Result {
        // SAFETY: By the caller's promise. The room is as long as was asked, which is within `bytes`.
        unsafe {
            let (port, len) = (bindings::rds_rust_diag_port(request), self.len as u32);
            let room = bindings::rds_rust_diag_put(reply, port, sequence, len, flags as u16);
            if room.is_null() {
                return Err(EMSGSIZE);
            }
            ptr::copy_nonoverlapping(self.bytes.as_ptr(), room, self.len);
        }
        Ok(())
    }
}

/// The sockets of a family, as sock_diag sees them. A `request` is as the process has sent it.
///
/// Context: process, in the task that sends the request or reads the dump; it may sleep.
pub(crate) trait Handler: Send + Sync + 'static {
    /// The `AF_*` number.
    const FAMILY: u32;

    /// Fails if `request` is malformed. It precedes each of the others.
    fn check(request: &[u8]) -> Result;
    /// The first socket of a dump from `position` on, and the position that follows it.
    fn next(&self, reader: &Reader<'_>, position: u64) -> Result<Option<(Answer, u64)>>;
    /// The socket that `request` names.
    fn get(&self, reader: &Reader<'_>, request: &[u8]) -> Result<Answer>;
    /// `SOCK_DESTROY` of that, for a reader who has `CAP_NET_ADMIN`.
    fn destroy(&self, reader: &Reader<'_>, request: &[u8]) -> Result;
}

/// Set while a [`Registration`] exists, to its handler.
static HANDLER: Singleton = Singleton::new();

/// Has a [`Handler`] called. A request pins the module, as does a dump for as long as it lasts, so
/// none is under way when the module drops this.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// [`Self::RAW`] is registered, and `HANDLER` holds an `H`.
pub(crate) struct Registration<H: Handler>(PhantomData<H>);

#[expect(
    clippy::missing_safety_doc,
    reason = "each is called only by netlink, as its namesake"
)]
impl<H: Handler> Registration<H> {
    /// What sock_diag is given.
    const RAW: &'static bindings::sock_diag_handler = &bindings::sock_diag_handler {
        owner: THIS_MODULE,
        family: H::FAMILY as u8,
        dump: Some(Self::request),
        get_info: None,
        destroy: Some(Self::request),
    };

    /// Registers `handler`. Fails with `EBUSY` if the family has one.
    ///
    /// It has to be the last step of the module's initialisation that can fail, since a request
    /// does not keep a failure from freeing the module.
    pub(crate) fn new(handler: Arc<H>) -> Result<Self> {
        HANDLER.set(handler)?;
        // SAFETY: The structure is static. If it is refused, nothing has borrowed the handler.
        unsafe {
            to_result(bindings::sock_diag_register(Self::RAW))
                .inspect_err(|_| HANDLER.clear::<H>())?;
        }
        Ok(Self(PhantomData))
    }

    /// The handler, and who has sent `request`. That is valid for `'a`, and the module is pinned.
    unsafe fn context<'a>(
        request: *mut bindings::sk_buff,
    ) -> Result<(ArcBorrow<'a, H>, Reader<'a>)> {
        // SAFETY: By the invariant, and the request holds its socket, which holds both namespaces.
        unsafe {
            let (net, users) = (
                bindings::rds_rust_diag_net(request),
                bindings::rds_rust_diag_users(request),
            );
            HANDLER
                .get::<H>()
                .zip(Reader::new(net, users))
                .ok_or(ENETDOWN)
        }
    }

    /// Answers a request of either type, or starts its dump.
    unsafe extern "C" fn request(
        request: *mut bindings::sk_buff,
        header: *mut bindings::nlmsghdr,
    ) -> c_int {
        from_result(|| {
            // SAFETY: Netlink has checked that the message is as long as its header says.
            let ((handler, reader), head, payload) = unsafe {
                let len = (*header).nlmsg_len as usize - size_of::<bindings::nlmsghdr>();
                (
                    Self::context(request)?,
                    *header,
                    bytes(header.add(1).cast(), len),
                )
            };
            H::check(payload)?;
            if u32::from(head.nlmsg_type) != bindings::SOCK_DIAG_BY_FAMILY {
                // SAFETY: The request is valid, and is the current task's.
                let is_admin = unsafe { bindings::rds_rust_diag_admin(request) };
                is_admin.then_some(()).ok_or(EPERM)?;
                return handler.destroy(&reader, payload).map(|()| 0);
            } else if u32::from(head.nlmsg_flags) & (bindings::NLM_F_ROOT | bindings::NLM_F_MATCH)
                != 0
            {
                // SAFETY: The arguments are passed on as they came.
                return Ok(unsafe {
                    bindings::rds_rust_diag_start_dump(request, header, Some(Self::dump))
                });
            }
            let answer = handler.get(&reader, payload)?;
            // SAFETY: The reply is ours until it is freed, or sent, which always consumes it.
            unsafe {
                let reply = bindings::rds_rust_diag_new_reply();
                if reply.is_null() {
                    return Err(ENOMEM);
                }
                (answer.add_to(reply, request, head.nlmsg_seq, 0))
                    .inspect_err(|_| bindings::rds_rust_diag_free_reply(reply))?;
                Ok(bindings::rds_rust_diag_send(request, reply))
            }
        })
    }

    /// Fills `reply` with the next part of a dump. `EMSGSIZE` has netlink come back for more.
    unsafe extern "C" fn dump(
        reply: *mut bindings::sk_buff,
        callback: *mut bindings::netlink_callback,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The callback holds the request, and its arguments are ours and start as zeros.
            let (request, sequence, position) = unsafe {
                (
                    bindings::rds_rust_dump_request(callback),
                    bindings::rds_rust_dump_sequence(callback),
                    &mut *bindings::rds_rust_dump_position(callback),
                )
            };
            // SAFETY: As above, and the dump pins the module.
            let (handler, reader) = unsafe { Self::context(request) }?;
            while let Some((answer, next)) = handler.next(&reader, *position)? {
                // SAFETY: Both are valid during the call.
                unsafe { answer.add_to(reply, request, sequence, bindings::NLM_F_MULTI) }?;
                *position = next;
            }
            Ok(0)
        })
    }
}

impl<H: Handler> Drop for Registration<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, and no request is under way.
        unsafe {
            bindings::sock_diag_unregister(Self::RAW);
            // sock_diag reads the structure under RCU before it pins the module.
            bindings::synchronize_rcu();
            HANDLER.clear::<H>();
        }
    }
}
