// SPDX-License-Identifier: GPL-2.0

//! Searches switches of path: every mishap at every step, and then every second one.
//!
//! Paths are judged by the clock, so what is searched is not every order of events but every place
//! for a few mishaps in the order that the timers give.

mod node;
mod world;

use crate::proto::time::Duration;
use world::{Mishap, World};

/// The limits of a switch that nothing disturbs: for a local event, and for a silent path.
const PROMPT_MS: u64 = 20;
const SILENT_MS: u64 = 450;
/// That for one which has met mishaps, once some path works for good.
const DISTURBED_MS: u64 = 8000;
/// The least time that a path which has failed is held back.
const HOLD_MS: u64 = 2000;
/// That by which traffic is back on the first path, once both work.
const RETURN_MS: u64 = 20_000;

/// Both sides queue messages, some of which have left or arrived when the `causes` strike.
fn struck(causes: &[Mishap]) -> World {
    let mut world = World::new();
    for side in [0, 1, 0, 1] {
        world.queue(side);
        world.step();
    }
    causes.iter().for_each(|&cause| world.suffer(cause));
    [0, 1].into_iter().for_each(|side| world.queue(side));
    world
}

/// What has to follow whatever has happened.
fn recover(mut world: World) {
    // A node that has restarted knows only the first path.
    let needed = if world.restarts > 0 { 0..1 } else { 0..2 };
    if !needed.clone().any(|path| world.works(path)) {
        world.suffer(Mishap::Heal(needed.end - 1));
    }
    [0, 1].into_iter().for_each(|side| world.queue(side));
    world.run_until(DISTURBED_MS, World::is_done);
    world.expect_impostors_refused();
    [0, 1]
        .into_iter()
        .for_each(|path| world.suffer(Mishap::Heal(path)));
    world.run_until(RETURN_MS, |world| world.is_done_on(0) && world.all_answer());
}

/// Goes on until `is_over`, and branches off with up to `left` mishaps. Returns the runs.
fn search(mut world: World, left: u32, is_over: fn(&World) -> bool) -> usize {
    let (mut runs, end) = (1, world.now + Duration::from_millis(1000));
    while left > 0 && !is_over(&world) && world.now < end {
        if !world.step() {
            continue;
        }
        for mishap in world.possible() {
            let mut branch = world.clone();
            branch.suffer(mishap);
            runs += search(branch, left - 1, is_over);
        }
    }
    recover(world);
    runs
}

fn search_failover(causes: &[Mishap], limit_ms: u64) {
    struck(causes).run_until(limit_ms, |world| world.is_done_on(1));
    let runs = search(struck(causes), 2, World::is_done);
    println!("{runs} runs");
    assert!(runs > 1000, "only {runs} runs");
}

#[test]
fn silence_from_the_lower_address() {
    search_failover(&[Mishap::Mute(0, 0)], SILENT_MS);
}

#[test]
fn silence_from_the_higher_address() {
    search_failover(&[Mishap::Mute(1, 0)], SILENT_MS);
}

#[test]
fn silence_both_ways() {
    search_failover(&[Mishap::Mute(0, 0), Mishap::Mute(1, 0)], SILENT_MS);
}

#[test]
fn one_end_loses_its_address() {
    search_failover(&[Mishap::Unplug(1, 0)], PROMPT_MS);
}

#[test]
fn both_ends_switch_at_once() {
    search_failover(&[Mishap::Unplug(0, 0), Mishap::Unplug(1, 0)], PROMPT_MS);
}

/// The other end has lost its link too, and connects again on the path that it takes for sound.
#[test]
fn failing_over_wins_against_connecting_again() {
    let mut world = struck(&[Mishap::Unplug(1, 0), Mishap::Reset(0)]);
    world.run_until(PROMPT_MS, |world| world.is_done_on(1));
}

/// It has nothing to send, so only the other end calls, whose key it no longer knows.
#[test]
fn a_peer_that_has_rebooted_is_called_without_a_proof() {
    for side in [0, 1] {
        let mut world = healed();
        world.suffer(Mishap::Reboot(side));
        world.queue(1 - side);
        world.run_until(SILENT_MS, |world| world.is_done() && world.all_answer());
    }
}

/// The first path has failed for long enough, and has just healed.
fn healed() -> World {
    let mut world = struck(&[Mishap::Unplug(0, 0)]);
    world.run_until(PROMPT_MS, |world| world.is_done_on(1));
    world.suffer(Mishap::Heal(0));
    world
}

#[test]
fn going_back() {
    let mut world = healed();
    let waited = world.run_until(RETURN_MS, |world| !world.is_done_on(1));
    assert!(waited >= HOLD_MS, "it went back after {waited} ms");
    [0, 1].into_iter().for_each(|side| world.queue(side));
    world
        .clone()
        .run_until(PROMPT_MS, |world| world.is_done_on(0));
    assert!(search(world, 2, World::is_done) > 1000);
}

#[test]
fn a_path_that_flaps_gets_no_traffic() {
    let mut world = healed();
    for _ in 0..20 {
        for mishap in [Mishap::Unplug(1, 0), Mishap::Heal(0)] {
            world.suffer(mishap);
            world.queue(0);
            world.run_for(HOLD_MS * 3 / 4, |world| {
                assert_eq!(world.nodes[0].link().map(|(_, path)| path), Some(1));
            });
        }
    }
}

/// As when the peer's machine stands still.
#[test]
fn nothing_moves_while_every_path_is_silent() {
    let mut world = struck(&[Mishap::Mute(1, 0), Mishap::Mute(1, 1)]);
    let link = world.nodes[0].link();
    world.run_for(1500, |_| {});
    [1, 0]
        .into_iter()
        .for_each(|path| world.suffer(Mishap::Heal(path)));
    world.run_until(SILENT_MS, World::is_done);
    assert_eq!(world.nodes[0].link(), link);
}
