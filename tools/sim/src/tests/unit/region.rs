// SPDX-License-Identifier: GPL-2.0

//! What a region allows.

use crate::{
    proto::region::{AccessKind::*, Permission},
    rig::access,
};

const ALL: Permission = Permission {
    len: 100,
    writes: true,
    atomics: true,
};

#[test]
fn an_access_must_lie_within_the_region() {
    for (offset, len, is_allowed) in [
        (0, 100, true),
        (99, 1, true),
        (0, 101, false),
        (99, 2, false),
        (101, 0, false),
        (u64::MAX, 2, false),
    ] {
        for kind in [Read, Write, Atomic] {
            assert_eq!(ALL.allows(&access(kind, offset, len)), is_allowed);
        }
    }
}

#[test]
fn only_reading_is_always_allowed() {
    for (writes, atomics) in [(false, false), (true, false), (false, true), (true, true)] {
        let permission = Permission {
            writes,
            atomics,
            ..ALL
        };
        assert_eq!(
            [Read, Write, Atomic].map(|kind| permission.allows(&access(kind, 0, 8))),
            [true, writes, atomics]
        );
    }
}
