// SPDX-License-Identifier: GPL-2.0

//! How far the attempts to connect get. One that times out does not say in which phase it did, and
//! each begins by resolving, so a single look can catch that of a peer whose address resolves well.

use crate::{
    module::Module,
    names::Phase,
    report::{self, Details, Key},
};
use std::collections::HashSet;

/// How often to look in the course of one wait.
pub const LOOKS: u32 = 8;

/// The connections over RDMA that have been seen to send a request.
#[derive(Default)]
pub struct Requests(HashSet<Key>);

impl Requests {
    pub fn look(&mut self, module: Module) {
        let all = report::read(module)
            .unwrap_or_default()
            .connections
            .into_iter();
        let calling = all.filter(|(_, details)| details.phase == Phase::Connecting);
        self.0.extend(calling.map(|(key, _)| key));
    }

    /// Has the `details` of a connection show the furthest phase that its attempts reach.
    pub fn correct(&self, key: Key, details: &mut Details) {
        if details.phase == Phase::Resolving && self.0.contains(&key) {
            details.phase = Phase::Connecting;
        }
    }
}

#[test]
fn only_a_connection_that_has_sent_a_request_is_past_resolving() {
    let key = |tos| ([192, 0, 2, 1].into(), [192, 0, 2, 2].into(), tos);
    let phases = [0, 1].map(|tos| {
        let mut details = Details {
            phase: Phase::Resolving,
            ..Details::default()
        };
        Requests([key(0)].into()).correct(key(tos), &mut details);
        details.phase
    });
    assert_eq!(phases, [Phase::Connecting, Phase::Resolving]);
}
