// SPDX-License-Identifier: GPL-2.0

//! Every order of events in small worlds, enumerated by stateright.

mod connect;
mod link;

use stateright::{Checker, HasDiscoveries, Model};
use std::{fmt::Debug, hash::Hash};

/// Checks the model's properties in all its states, and returns how many there are.
///
/// The search is breadth first, so a counterexample is a shortest one.
fn explore<M>(model: M) -> usize
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Debug + Hash + PartialEq + Send + Sync,
    M::Action: Clone + Debug + PartialEq,
{
    let checker = model
        .checker()
        .finish_when(HasDiscoveries::AnyFailures)
        .spawn_bfs()
        .join();
    checker.assert_properties();
    checker.unique_state_count()
}
