// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `events.h`.

use super::bindings;
use core::fmt::Arguments;

/// What every event records.
pub(crate) struct Record<'a> {
    pub(crate) connection: Arguments<'a>,
    pub(crate) head: u32,
    pub(crate) tail: u32,
    /// Negative where there are none.
    pub(crate) credits: i32,
    pub(crate) value: i64,
    pub(crate) note: Arguments<'a>,
}

pub(crate) trait Event {
    /// A static branch, so that an event that is off costs nothing.
    fn is_enabled() -> bool;
    fn emit(record: &Record<'_>);
}

impl Record<'_> {
    fn raw(&self) -> bindings::rds_rust_trace {
        bindings::rds_rust_trace {
            connection: (&raw const self.connection).cast(),
            note: (&raw const self.note).cast(),
            head: self.head,
            tail: self.tail,
            credits: self.credits,
            value: self.value,
        }
    }
}

macro_rules! events {
    ($($event:ident = $name:ident,)*) => { kernel::macros::paste! { $(
        pub(crate) struct $event;

        impl Event for $event {
            #[inline(always)]
            fn is_enabled() -> bool {
                #[cfg(all(CONFIG_TRACEPOINTS, static_branch_asm))]
                // SAFETY: It is a tracepoint, whose key can be tested at any time.
                return unsafe {
                    kernel::jump_label::static_branch_unlikely!(
                        bindings::[<__tracepoint_rds_rust_ $name>],
                        bindings::tracepoint,
                        key
                    )
                };
                #[cfg(all(CONFIG_TRACEPOINTS, not(static_branch_asm)))]
                // SAFETY: As above.
                return unsafe {
                    let key = &raw mut bindings::[<__tracepoint_rds_rust_ $name>].key;
                    kernel::bindings::static_key_count(key.cast()) > 0
                };
                #[cfg(not(CONFIG_TRACEPOINTS))]
                false
            }

            fn emit(record: &Record<'_>) {
                // SAFETY: The texts are format arguments, which are read during the call only.
                unsafe { bindings::[<rds_rust_trace_ $name>](&record.raw()) }
            }
        }
    )* } };
}

events! {
    State = state,
    Post = post,
    PostFailed = post_failed,
    PrepareFailed = prepare_failed,
    Completion = completion,
    Throttle = throttle,
    Resume = resume,
    Grant = grant,
    Congestion = congestion,
    DrainBegin = drain_begin,
    DrainEnd = drain_end,
}
