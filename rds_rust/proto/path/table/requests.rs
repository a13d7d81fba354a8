// SPDX-License-Identifier: GPL-2.0

//! Making the request for a link on a path, and checking the peer's.

use super::{
    super::{
        super::{
            lifecycle::Origin,
            time::Instant,
            wire::join::{
                Join,
                Purpose, //
            }, //
        },
        Path,
        Placement, //
    },
    Table, //
};

/// After so many failed attempts in a row, a connection suspects its path whatever the probes say.
const MAX_FAILURES: u32 = 4;
/// So many take seconds, and so are more than a burst of resets and crossed requests.
const STUCK: u32 = 4 * MAX_FAILURES;

/// Where an attempt goes, and what it says there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dial {
    /// Its path.
    pub(crate) path: Path,
    /// The request, and the proof that the reply must have. Without them the handshake is that of a
    /// connection which has only one path.
    pub(crate) join: Option<(Join, u64)>,
    /// It is over TCP for connections of RDMA, which have a port of their own there.
    pub(crate) falls_back: bool,
}

/// A request of the peer's that has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Joined {
    /// The path that it came by.
    pub(crate) path: Path,
    /// What accepts it, which is the request with another proof.
    pub(crate) reply: Join,
    /// Whose epochs it counts in.
    pub(in super::super) peer_token: u64,
}

impl Table {
    /// Chooses the path of an attempt for the connection with this `tos`, after so many `failures`.
    pub(crate) fn dial(
        &mut self,
        now: Instant,
        placement: &mut Placement,
        tos: u8,
        failures: u32,
    ) -> Dial {
        if failures > 0 && failures % MAX_FAILURES == 0 {
            self.suspect(now, placement.path);
        }
        placement.target = placement.target.filter(|&target| self.is_up(target));
        let kept = placement.carried.filter(|&carried| self.is_up(carried));
        let is_stuck = failures >= STUCK;
        let path = placement
            .target
            .or(kept)
            .or_else(|| self.best(now, is_stuck));
        let path = path.unwrap_or(self.first);
        if placement.target.is_none() && kept.is_none() {
            self.shift_load(placement.carried.map(|_| placement.path), path);
        }
        let purpose = match placement.carried {
            _ if placement.target.is_some() => Purpose::Planned,
            Some(carried) if self.entry(carried).is_none() => Purpose::Planned,
            Some(carried) if carried != path && self.is_up(path) => Purpose::Failover,
            _ => Purpose::Stay,
        };
        self.sign(placement, path, purpose, tos)
    }

    /// The attempt of a monitor, which has only its own path.
    pub(crate) fn dial_monitor(&mut self, placement: &mut Placement) -> Dial {
        let mut dial = self.sign(placement, placement.path, Purpose::Monitor, 0);
        dial.join.get_or_insert((Join::PLAIN_MONITOR, 0));
        dial
    }

    /// Gives a request its proof. On the first path it goes without if there is no key, or if the
    /// peer seems to have lost that.
    fn sign(&mut self, placement: &mut Placement, path: Path, purpose: Purpose, tos: u8) -> Dial {
        let does_without = placement.was_refused && path == self.first && !self.is_alive();
        let join = self.peer.filter(|_| !does_without).map(|peer| {
            self.epoch = self.epoch.wrapping_add(1);
            let join = Join {
                token: peer.credentials.token,
                tos,
                purpose,
                epoch: self.epoch,
                proof: 0,
            };
            let [proof, reply] = self.credentials.proofs(&peer.credentials, &join, &path);
            (Join { proof, ..join }, reply)
        });
        (placement.path, placement.purpose) = (path, Some(purpose));
        placement.is_plain = join.is_none();
        Dial {
            path,
            join,
            falls_back: path.transport != self.first.transport,
        }
    }

    /// Whether a request without a proof may be for real. Not while the peer that has the key
    /// answers, which the next probes will show.
    pub(crate) fn admits_plain(&mut self) -> bool {
        let is_alive = self.is_alive();
        if is_alive {
            self.hasten();
        }
        !is_alive
    }

    /// Checks a request that has come by `path`, from this `origin`.
    pub(crate) fn admit(&mut self, path: Path, join: &Join, origin: Origin) -> Option<Joined> {
        let (proof, peer_token) = if join.is_plain() {
            let is_sound = *join == Join::PLAIN_MONITOR && path == self.first;
            (is_sound && origin == Origin::Privileged && self.admits_plain()).then_some((0, 0))?
        } else {
            let peer = self.entry(path).and(self.peer)?.credentials;
            let [proof, reply] = self.credentials.proofs(&peer, join, &path.reversed());
            (join.proof == proof).then_some((reply, peer.token))?
        };
        Some(Joined {
            path,
            reply: Join { proof, ..*join },
            peer_token,
        })
    }
}
