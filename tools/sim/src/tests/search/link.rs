// SPDX-License-Identifier: GPL-2.0

//! Searches the simulator's world for deadlock and for grant traffic that never ends.
//!
//! A link counts its requests, so no state recurs: traffic without end shows as a path that
//! passes [`MAX_FRAMES`].

use super::explore;
use crate::{
    proto::{rdma::Settings, region::AccessKind, wire::native::FRAME_SIZE},
    rig::SETTINGS,
    world::{
        ports, Action, Budget, Config, Event, Fabric, Letter, Module, Operation, Region, World,
        SIDES,
    },
};
use stateright::{Model, Property};
use std::panic::{self, AssertUnwindSafe};

/// Well above what any case here needs.
const MAX_FRAMES: u32 = 60;

/// What users, timers and faults do. Each list happens in order, at any moment or never.
type Script = Vec<(usize, Vec<Action>)>;

/// When a host acts on an event.
#[derive(Clone, Copy)]
enum Pace {
    Prompt,
    /// At any later moment.
    Lazy,
    /// It sends at once, but refills at any later moment until this many frames are sent.
    ShortOfMemory(u32),
}

struct Search {
    start: World,
    script: Script,
    pace: Pace,
    /// What some path must reach for the case to mean anything.
    aim: Event,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    world: World,
    /// How far each list of the script has come.
    played: Vec<usize>,
    fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Move {
    side: usize,
    action: Action,
    list: Option<usize>,
}

impl Search {
    /// The fabric is instant. A slow one adds nothing, since a host may poll as late as it likes,
    /// and a SEND that comes early is the likeliest to find no receive.
    fn play(&self, world: &mut World, side: usize, action: Action) {
        world.apply(side, action);
        let frames = world.count(Event::Frame) - self.start.count(Event::Frame);
        let budget = match self.pace {
            Pace::Lazy => None,
            Pace::ShortOfMemory(until) if frames < until => Some(Budget::NO_RECEIVES),
            Pace::ShortOfMemory(_) | Pace::Prompt => Some(Budget::AMPLE),
        };
        if let Some(budget) = budget {
            world.attempt(side, Action::Run(budget));
        }
        for side in SIDES {
            while world.attempt(side, Action::Transmit) {
                world.attempt(side, Action::Land);
            }
        }
        let can_move = |side| Action::INEVITABLE.iter().any(|&a| world.allows(side, a));
        if !SIDES.into_iter().any(can_move) {
            world.check_rest();
        }
    }
}

impl Model for Search {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            world: self.start.clone(),
            played: vec![0; self.script.len()],
            fault: None,
        }]
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        if state.fault.is_some() || state.world.count(Event::Frame) > MAX_FRAMES {
            return;
        }
        for side in SIDES {
            let actions = Action::INEVITABLE.into_iter();
            moves.extend(actions.map(|action| Move {
                side,
                action,
                list: None,
            }));
        }
        for (list, (side, actions)) in self.script.iter().enumerate() {
            let next = actions.get(state.played[list]);
            moves.extend(next.map(|&action| Move {
                side: *side,
                action,
                list: Some(list),
            }));
        }
        moves.retain(|next| state.world.allows(next.side, next.action));
    }

    fn next_state(&self, state: &State, next: Move) -> Option<State> {
        let mut state = state.clone();
        if let Some(list) = next.list {
            state.played[list] += 1;
        }
        let play = AssertUnwindSafe(|| self.play(&mut state.world, next.side, next.action));
        state.fault = panic::catch_unwind(play).err().map(|panic| {
            let fixed = panic.downcast_ref::<&str>().map(|text| text.to_string());
            fixed.or(panic.downcast_ref().cloned()).unwrap_or_default()
        });
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("safe, and never stalled", |_, state: &State| {
                state.fault.is_none()
            }),
            Property::always("falls silent", |_, state: &State| {
                state.world.count(Event::Frame) <= MAX_FRAMES
            }),
            Property::sometimes("reaches its aim", |search: &Self, state: &State| {
                state.world.count(search.aim) > search.start.count(search.aim)
            }),
        ]
    }
}

fn world(fabric: Fabric, send_slots: u32, windows: [u32; 2]) -> World {
    world_with(fabric, send_slots, windows, false)
}

fn world_with(fabric: Fabric, send_slots: u32, windows: [u32; 2], small_buffers: bool) -> World {
    World::new(Config {
        fabric,
        peer: Module::Current,
        settings: windows.map(|receive_slots| Settings {
            send_slots,
            receive_slots,
            signal_interval: u32::MAX,
            small_buffers,
            ..SETTINGS
        }),
        solicited_only: true,
        first_sequence: 1,
    })
}

fn settled(mut world: World) -> World {
    world.settle(|_| 0);
    world
}

/// A message that takes this many native frames.
fn long(frames: usize) -> Action {
    Action::Submit(Letter::of((frames - 1) * FRAME_SIZE))
}

fn short() -> Action {
    Action::Submit(Letter::of(1))
}

fn asking() -> Action {
    Action::Submit(Letter::of(1).asking())
}

fn operate(operation: Operation) -> Action {
    Action::Submit(Letter::of(1).after(operation))
}

fn search(start: World, pace: Pace, aim: Event, script: Script) {
    let states = explore(Search {
        start,
        script,
        pace,
        aim,
    });
    println!("{states} states");
}

#[test]
fn both_ends_flood_small_rings_and_windows() {
    for send_slots in [2, 3, 16] {
        for windows in [[3, 3], [3, 4], [4, 4], [5, 3]] {
            let start = settled(world(Fabric::Iwarp, send_slots, windows));
            let script = vec![(0, vec![long(4)]), (1, vec![long(4)])];
            search(start, Pace::Prompt, Event::OutOfCredits, script);
        }
    }
}

#[test]
fn handlers_run_at_any_later_moment() {
    let script = vec![(0, vec![long(3)]), (1, vec![asking()])];
    search(
        world(Fabric::Iwarp, 2, [3, 3]),
        Pace::Lazy,
        Event::OutOfCredits,
        script,
    );
}

#[test]
fn both_ends_pack() {
    let script = SIDES.map(|side| (side, vec![short(), short(), short(), asking()]));
    search(
        settled(world(Fabric::Roce, 16, [4, 3])),
        Pace::Prompt,
        Event::Packed,
        script.into(),
    );
}

#[test]
fn memory_runs_short() {
    let starved = Action::Run(Budget::NO_RECEIVES);
    let script = vec![
        (0, vec![long(3)]),
        (0, vec![starved; 2]),
        (1, vec![starved; 2]),
    ];
    search(
        world(Fabric::Iwarp, 16, [3, 3]),
        Pace::Lazy,
        Event::OutOfCredits,
        script,
    );
}

#[test]
fn the_link_drops_at_any_moment() {
    let drop = Action::Break { fakes_read: false };
    let script = vec![(0, vec![long(3)]), (1, vec![asking()]), (0, vec![drop])];
    search(
        world(Fabric::Iwarp, 16, [3, 3]),
        Pace::Prompt,
        Event::DropWithSlotsInUse,
        script,
    );
}

#[test]
fn transfers_and_congestion_compete_for_the_window() {
    let transfer = operate(Operation::of(AccessKind::Read, 2));
    let congest = Action::Congest(ports::ALL);
    let script = vec![
        (0, vec![short(), transfer]),
        (0, vec![congest; 2]),
        (1, vec![asking()]),
    ];
    search(
        settled(world(Fabric::Roce, 3, [3, 3])),
        Pace::Prompt,
        Event::OutOfCredits,
        script,
    );
}

/// While every used receive is replaced at once, each frame hands its receiver something to grant.
/// It takes a late refill for the reserved credit to matter.
#[test]
fn last_credits_cross_while_refills_lag() {
    for actions in [vec![long(3)], vec![Action::Congest(1); 3]] {
        let script = SIDES.map(|side| (side, actions.clone()));
        let start = settled(world(Fabric::Iwarp, 16, [3, 3]));
        search(
            start,
            Pace::ShortOfMemory(8),
            Event::OutOfCredits,
            script.into(),
        );
    }
}

#[test]
fn checks_and_answers_cross_in_the_smallest_windows() {
    let atomic = Operation::of(AccessKind::Atomic, 1);
    let bad = operate(atomic.on(Region::Unknown));
    for (send_slots, pace) in [(2, Pace::Prompt), (16, Pace::ShortOfMemory(6))] {
        let script = vec![(0, vec![long(2), bad]), (1, vec![bad, operate(atomic)])];
        let start = settled(world(Fabric::Iwarp, send_slots, [3, 3]));
        search(start, pace, Event::CheckOutOfCredits, script);
    }
}

#[test]
fn the_link_drops_under_a_read_and_a_write_of_the_same_word() {
    let [read, write] = [AccessKind::Read, AccessKind::Write].map(|k| operate(Operation::of(k, 1)));
    for fabric in [Fabric::Roce, Fabric::Iwarp] {
        for operations in [vec![read, write], vec![write, read]] {
            let script = vec![
                (0, operations),
                (0, vec![Action::Break { fakes_read: true }]),
            ];
            let start = settled(world(fabric, 16, [4, 4]));
            search(start, Pace::Prompt, Event::Repeated, script);
        }
    }
}

#[test]
fn both_windows_shrink_while_traffic_resumes() {
    let mut start = world(Fabric::Iwarp, 16, [10, 10]);
    for side in SIDES {
        start.apply(side, long(12));
    }
    start.settle(|_| 0);
    for side in [0, 1].repeat(10) {
        start.apply(side, Action::Tick);
        start.settle(|_| 0);
    }
    let tick = || vec![Action::Tick];
    let script = vec![(0, tick()), (1, tick()), (0, vec![long(8)])];
    search(start, Pace::Prompt, Event::OutOfCredits, script);
}

#[test]
fn both_ends_outgrow_small_buffers() {
    for windows in [[3, 3], [5, 3], [8, 8]] {
        let start = settled(world_with(Fabric::Iwarp, 16, windows, true));
        let script = vec![(0, vec![long(3)]), (1, vec![long(2)])];
        search(start, Pace::Prompt, Event::LargeAfterSmall, script);
    }
}

#[test]
fn buffers_get_small_again_while_traffic_resumes() {
    let mut start = world_with(Fabric::Iwarp, 16, [4, 4], true);
    start.apply(0, long(4));
    start.settle(|_| 0);
    for side in [0, 1].repeat(10) {
        start.attempt(side, Action::Tick);
        start.settle(|_| 0);
    }
    let script = vec![(1, vec![Action::Tick]), (0, vec![long(3)])];
    search(start, Pace::Prompt, Event::LargeAfterSmall, script);
}

#[test]
fn the_link_drops_in_the_middle_of_a_run() {
    let script = vec![
        (0, vec![short(), short(), asking()]),
        (0, vec![Action::Break { fakes_read: false }]),
    ];
    let start = world_with(Fabric::Iwarp, 16, [3, 3], true);
    search(start, Pace::Prompt, Event::Split, script);
}

#[test]
fn a_sender_runs_amid_deliveries() {
    let script = vec![
        (0, vec![asking(), long(2)]),
        (1, vec![Action::Take; 2]),
        (1, vec![short(), asking()]),
    ];
    let start = settled(world(Fabric::Roce, 16, [3, 3]));
    search(start, Pace::Prompt, Event::FrameAmidDelivery, script);
}

#[test]
fn a_small_ring_faces_a_c_peer() {
    let start = World::new(Config {
        fabric: Fabric::Roce,
        peer: Module::C,
        settings: [Settings {
            send_slots: 2,
            receive_slots: 3,
            ..SETTINGS
        }; 2],
        solicited_only: false,
        first_sequence: 1,
    });
    let fragments = Action::Submit(Letter::of(4097).asking());
    let script = vec![
        (0, vec![fragments]),
        (1, vec![fragments]),
        (0, vec![Action::Congest(1)]),
    ];
    search(start, Pace::Prompt, Event::OutOfSlots, script);
}
