// SPDX-License-Identifier: GPL-2.0

//! The memory that one host lends to the other, and the operations that use it.

use crate::proto::{
    control::Cookie,
    region::{Access, AccessKind, Permission},
};
use std::{collections::BTreeMap, ops::Range};

/// The length of every region.
pub(crate) const WORDS: u8 = 6;
const WORD_SIZE: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Region {
    /// It is lent until its owner restarts.
    Lasting,
    /// Its owner may free it at any moment.
    Transient,
    ReadOnly,
    /// It was never lent.
    Unknown,
}

/// An operation as its user states it. Each word takes one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operation {
    pub(crate) kind: AccessKind,
    pub(crate) region: Region,
    pub(crate) first: u8,
    pub(crate) len: u8,
}

impl Operation {
    /// One on the first `len` words of the lasting region.
    pub(crate) fn of(kind: AccessKind, len: u8) -> Self {
        Self {
            kind,
            region: Region::Lasting,
            first: 0,
            len,
        }
    }

    pub(crate) fn on(self, region: Region) -> Self {
        Self { region, ..self }
    }

    pub(crate) fn words(&self) -> Range<u8> {
        self.first..self.first + self.len
    }

    pub(crate) fn access(&self, cookie: Cookie) -> Access {
        Access {
            kind: self.kind,
            cookie,
            offset: (self.first * WORD_SIZE).into(),
            len: (self.len * WORD_SIZE).into(),
        }
    }
}

/// Names a word of a region.
pub(crate) type Address = (Cookie, u8);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Memory {
    /// A restart ends every region, and lends new ones.
    restarts: u32,
    is_freed: bool,
    /// Those that have been written, also of regions that are gone. The others are 0.
    words: BTreeMap<Address, u32>,
}

impl Memory {
    pub(crate) fn cookie(&self, region: Region) -> Cookie {
        Cookie::new(region as u32, self.restarts << 12)
    }

    /// Ends the transient region.
    pub(crate) fn free(&mut self) {
        self.is_freed = true;
    }

    pub(crate) fn owner_restarted(&mut self) {
        (self.restarts, self.is_freed) = (self.restarts + 1, false);
    }

    /// Whether the region is writable, if it is lent.
    fn find(&self, cookie: Cookie) -> Option<bool> {
        let is = |region| cookie == self.cookie(region);
        let is_writable = is(Region::Lasting) || (is(Region::Transient) && !self.is_freed);
        (is_writable || is(Region::ReadOnly)).then_some(is_writable)
    }

    /// What the owner's module has listed for the region.
    pub(crate) fn permission(&self, cookie: Cookie) -> Option<Permission> {
        self.find(cookie).map(|is_writable| Permission {
            len: (WORDS * WORD_SIZE).into(),
            writes: is_writable,
            atomics: is_writable,
        })
    }

    /// Whether the owner's adapter would carry out the request. It does not ask the module.
    pub(crate) fn admits(&self, kind: AccessKind, (cookie, word): Address) -> bool {
        let allows = |is_writable| is_writable || kind == AccessKind::Read;
        word < WORDS && self.find(cookie).is_some_and(allows)
    }

    pub(crate) fn get(&self, address: Address) -> u32 {
        self.words.get(&address).copied().unwrap_or(0)
    }

    pub(crate) fn set(&mut self, address: Address, value: u32) {
        self.words.insert(address, value);
    }
}
