// SPDX-License-Identifier: GPL-2.0

//! Fills in trace events.

use crate::{
    proto::{
        address::Path,
        link::Link, //
    },
    sys::trace::{
        Event,
        Record, //
    },
};
use core::fmt::Arguments;

/// `trace!(Event, path, link, value, "note")`. The arguments are evaluated only if the event is on.
macro_rules! trace {
    ($event:ident, $path:expr, $link:expr, $value:expr, $($note:tt)+) => {
        if <$crate::sys::trace::$event as $crate::sys::trace::Event>::is_enabled() {
            let emit = $crate::transport::trace::emit::<$crate::sys::trace::$event>;
            emit($path, $link, $value, kernel::prelude::fmt!($($note)+));
        }
    };
}
pub(super) use trace;

#[cold]
pub(super) fn emit<E: Event>(
    path: &Path,
    link: Option<&Link>,
    value: impl TryInto<i64>,
    note: Arguments<'_>,
) {
    E::emit(&Record {
        connection: format_args!("{path}"),
        head: link.map_or(0, |link| link.ring().head()),
        tail: link.map_or(0, |link| link.ring().tail()),
        credits: link.and_then(Link::credits).map_or(-1, i32::from),
        value: value.try_into().unwrap_or(i64::MAX),
        note,
    });
}
