// SPDX-License-Identifier: GPL-2.0

//! How a request on any path proves that it comes from the peer.

use super::{
    super::{
        address::Transport,
        wire::{
            join::Join,
            mapped, //
        }, //
    },
    Path, //
};
use core::hash::Hasher;

/// What one end has told the other on their first path. It is random, and for that peer alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Credentials {
    /// By this the peer's requests name the pair of nodes. It is not 0.
    pub(crate) token: u64,
    /// This end's half of the key. It is not 0.
    pub(crate) secret: u128,
}

impl Credentials {
    /// Makes them of three `random` numbers.
    pub(crate) fn new([token, high, low]: [u64; 3]) -> Self {
        Self {
            token: token.max(1),
            secret: (u128::from(high) << 64) | u128::from(low) | 1,
        }
    }

    /// The proofs of the request `join` and of its reply. `path` is as the caller sees it.
    ///
    /// Both secrets make the key, so whoever once posed as the peer has no use for what it learned.
    pub(super) fn proofs(&self, peer: &Self, join: &Join, path: &Path) -> [u64; 2] {
        let key = self.secret ^ peer.secret;
        [0u8, 1].map(|is_reply| {
            #[allow(
                deprecated,
                reason = "this is SipHash-2-4, and what replaces it has no key"
            )]
            let mut hasher = core::hash::SipHasher::new_with_keys((key >> 64) as u64, key as u64);
            hasher.write(&Join { proof: 0, ..*join }.encode());
            hasher.write(&mapped(path.local));
            hasher.write(&mapped(path.peer));
            hasher.write(&[(path.transport == Transport::Tcp).into(), is_reply]);
            hasher.finish()
        })
    }
}
