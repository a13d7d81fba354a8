// SPDX-License-Identifier: GPL-2.0

//! Random schedules. A seed picks the ring sizes, a mix of actions, and then their order.

use crate::{
    proto::{
        rdma::{credits::MIN_WINDOW, ring::MIN_SLOTS, Settings},
        region::AccessKind,
        time::Duration,
        wire::{
            self,
            native::{FRAME_SIZE, SMALL_FRAME_SIZE},
        },
        Mode, MAX_MESSAGE,
    },
    random::{for_each_seed, replayed_seed, Random},
    world::{
        ports, Action, Budget, Config, Event, Fabric, Letter, Module, Operation, Region, World,
        SIDES, WORDS,
    },
};
use std::sync::atomic::{AtomicBool, Ordering};

fn is_classic(event: Event) -> bool {
    matches!(event, Event::Duplicate | Event::Probe)
}

#[test]
fn native_over_roce() {
    let reached = run_schedules(30_000, Fabric::Roce, Module::Current, traffic);
    assert_reached(reached, |event| Some(!is_classic(event)));
}

#[test]
fn native_over_iwarp() {
    let reached = run_schedules(30_000, Fabric::Iwarp, Module::Current, traffic);
    assert_reached(reached, |event| Some(!is_classic(event)));
}

/// A restart may swap a host's module, so these have native links too.
#[test]
fn with_a_c_peer() {
    let reached = run_schedules(25_000, Fabric::Roce, Module::C, traffic);
    assert_reached(reached, |_| Some(true));
}

#[test]
fn operations_over_roce() {
    run_operations(5000, Fabric::Roce, Module::Current);
}

#[test]
fn operations_over_iwarp() {
    run_operations(5000, Fabric::Iwarp, Module::Current);
}

#[test]
fn operations_with_older_peers() {
    run_operations(1500, Fabric::Roce, Module::C);
    run_operations(1500, Fabric::Roce, Module::Released);
    run_operations(1500, Fabric::Iwarp, Module::Released);
}

fn run_operations(count: u64, fabric: Fabric, peer: Module) {
    use Event::*;
    let reached = run_schedules(count, fabric, peer, operations);
    assert_reached(reached, |event| match event {
        BadAccess | GivenUp => Some(true),
        Check | CheckOutOfCredits | CheckRefused | Repeated | Skipped | SettledByGreeting => {
            (peer == Module::Current).then_some(true)
        }
        _ => None,
    });
}

/// For each event, whether any schedule had it.
type Reached = [bool; Event::ALL.len()];

fn assert_reached(reached: Reached, expected: impl Fn(Event) -> Option<bool>) {
    for event in Event::ALL.into_iter().filter(|_| replayed_seed().is_none()) {
        if let Some(expected) = expected(event) {
            assert_eq!(
                reached[event as usize], expected,
                "whether {event:?} happens"
            );
        }
    }
}

fn run_schedules(
    count: u64,
    fabric: Fabric,
    peer: Module,
    schedule: fn(&mut World, &mut Random),
) -> Reached {
    let reached = Event::ALL.map(|_| AtomicBool::new(false));
    for_each_seed(count, |random| {
        let config = config(random, fabric, peer);
        let mut world = World::new(config);
        if replayed_seed().is_some() {
            println!("{config:#?}");
            world.is_traced = true;
        }
        schedule(&mut world, random);
        world.settle(|n| random.below(n));
        world.idle(|n| random.below(n));
        for event in Event::ALL.into_iter().filter(|&e| world.count(e) > 0) {
            reached[event as usize].store(true, Ordering::Relaxed);
        }
    });
    reached.map(AtomicBool::into_inner)
}

/// Anything, in any order.
fn traffic(world: &mut World, random: &mut Random) {
    for _ in 0..random.within(1..=3) {
        let mix = Mix::new(TRAFFIC, random);
        for _ in 0..random.within(5..=300) {
            mix.step(world, random);
        }
        if random.one_in(3) {
            world.settle(|n| random.below(n));
        }
    }
}

/// Bursts of operations, each cut short at some step. So is the recovery from that.
fn operations(world: &mut World, random: &mut Random) {
    for round in 0..random.within(1..=5) {
        if round == 0 || random.one_in(4) {
            world.settle(|n| random.below(n));
        }
        let side = usize::from(random.one_in(4));
        for _ in 0..random.pick(&[0, 2, 3, 6]) {
            let letter = match random.one_in(8) {
                true => letter(random, world.mode()),
                false => with_operations(random),
            };
            world.attempt(side, Action::Submit(letter));
        }
        let mix = Mix::new(PROGRESS, random);
        let most = random.pick(&[15, 60, 200]);
        for _ in 0..random.within(0..=most) {
            mix.step(world, random);
        }
        let (side, action) = match random.below(10) {
            0 => (side, cancel(random)),
            1 => (1 - side, Action::Free),
            2 => (
                1 - side,
                Action::Restart {
                    swap: !world.can_resume() || random.one_in(4),
                },
            ),
            3 => (random.below(2), fault(random)),
            _ => (side, link_drop(random)),
        };
        world.attempt(side, action);
    }
}

fn config(random: &mut Random, fabric: Fabric, peer: Module) -> Config {
    let window = u32::from(MIN_WINDOW);
    Config {
        fabric,
        peer,
        settings: SIDES.map(|_| Settings {
            send_slots: MIN_SLOTS + random.pick(&[0, 0, 1, 2, 3, 6, 14, 254]),
            receive_slots: window + random.pick(&[0, 0, 0, 1, 2, 3, 5, 6, 13, 30]),
            signal_interval: random.pick(&[1, 2, 3, 16, 64, 1000]),
            signaled_len: random.pick(&[4096, usize::MAX]),
            small_buffers: !random.one_in(8),
            max_unacked_messages: random.pick(&[1, 8, 1000]),
            max_unacked_bytes: random.pick(&[5000, 16 << 20]),
            peer_timeout: Duration::from_millis(random.pick(&[400, 2000, 10_000])),
            avoid_fence: random.one_in(2),
            is_alternate: false,
            first_slot: u32::MAX - random.within(0..=20),
        }),
        solicited_only: random.one_in(2),
        first_sequence: random.pick(&[1, u64::from(u32::MAX) - 3, i64::MAX as u64 - 3]),
    }
}

type Maker = fn(&mut Random, Mode) -> Action;

/// Each kind of action, and the weights from which a mix picks one for it.
type Kinds = &'static [(Maker, &'static [usize])];

const TRAFFIC: Kinds = &[
    (|_, _| Action::Accept, &[20]),
    (|_, _| Action::Establish, &[3, 40, 40]),
    (|_, _| Action::Close, &[3, 40]),
    (|_, _| Action::Run(Budget::AMPLE), &[1, 4, 40, 100]),
    (|_, _| Action::Run(Budget::NO_RECEIVES), &[0, 0, 100]),
    (|r, _| Action::Run(budget(r)), &[0, 0, 10, 60]),
    (|_, _| Action::Transmit, &[4, 60, 100, 100]),
    (|_, _| Action::Land, &[4, 60, 100, 100]),
    (|_, _| Action::Response, &[4, 60, 100, 100]),
    (|_, _| Action::Complete, &[0, 4, 40, 40]),
    (|_, _| Action::Receive, &[4, 60, 100, 100]),
    (|_, _| Action::Peek, &[0, 0, 20]),
    (|_, _| Action::Take, &[0, 0, 20, 100]),
    (|_, _| Action::Deliver, &[4, 60, 100]),
    (|_, _| Action::DeliverOne, &[0, 0, 100]),
    (|_, _| Action::Tick, &[0, 0, 4, 100]),
    (|r, mode| Action::Submit(letter(r, mode)), &[0, 4, 10, 20]),
    (|r, _| Action::Submit(with_operations(r)), &[0, 0, 0, 4]),
    (|r, _| cancel(r), &[0, 0, 0, 2]),
    (|r, _| separate(r), &[0, 0, 0, 2]),
    (|r, _| Action::Congest(port_set(r)), &[0, 0, 1, 8]),
    (|r, _| fault(r), &[0, 0, 0, 1, 4]),
];

/// What is bound to happen, at an uneven pace.
const PROGRESS: Kinds = &[
    (|_, _| Action::Accept, &[20]),
    (|_, _| Action::Establish, &[20]),
    (|_, _| Action::Close, &[4, 20]),
    (|_, _| Action::Run(Budget::AMPLE), &[20]),
    (|r, _| Action::Run(budget(r)), &[0, 0, 20]),
    (|_, _| Action::Transmit, &[10, 40]),
    (|_, _| Action::Land, &[4, 20]),
    (|_, _| Action::Response, &[2, 20]),
    (|_, _| Action::Complete, &[2, 20]),
    (|_, _| Action::Receive, &[1, 20, 20]),
];

/// How likely each kind of action is on each side. Leaving some out and starving others reaches
/// states that an even mix would not.
struct Mix {
    kinds: Kinds,
    /// The running sum of the weights.
    bounds: Vec<usize>,
}

impl Mix {
    fn new(kinds: Kinds, random: &mut Random) -> Self {
        let mut sum = 0;
        let bounds = (0..2 * kinds.len()).map(|index| {
            sum += random.pick(kinds[index / 2].1);
            sum
        });
        Self {
            kinds,
            bounds: bounds.collect(),
        }
    }

    fn step(&self, world: &mut World, random: &mut Random) {
        for _ in 0..4 {
            let draw = random.below(*self.bounds.last().unwrap());
            let index = self.bounds.partition_point(|&bound| bound <= draw);
            if world.attempt(index % 2, self.kinds[index / 2].0(random, world.mode())) {
                break;
            }
        }
    }
}

fn budget(random: &mut Random) -> Budget {
    Budget {
        receives: random.pick(&[0, 0, 1, u32::MAX]),
        sends: random.pick(&[0, 1, 2, u32::MAX]),
    }
}

fn letter(random: &mut Random, mode: Mode) -> Letter {
    let frame = match mode {
        Mode::Classic => wire::classic::FRAGMENT_SIZE as u32,
        Mode::Native => random.pick(&[FRAME_SIZE, FRAME_SIZE, SMALL_FRAME_SIZE]) as u32,
    };
    let len = match random.below(4000) {
        0 => MAX_MESSAGE as u32,
        1..100 => random.within(frame..=10 * frame),
        100..200 => frame * random.within(1..=2) + 1 - random.within(0..=2),
        200..400 => frame * random.within(1..=2) - random.within(0..=80),
        400..900 => random.within(0..=6000),
        900..1200 => 0,
        _ => random.within(1..=100),
    };
    Letter {
        len,
        wants_ack: random.one_in(5),
        socket: random.pick(&[0, 1]),
        has_cookie: random.one_in(8),
        ..Letter::default()
    }
}

fn with_operations(random: &mut Random) -> Letter {
    use AccessKind::*;
    let kinds: &[_] = match random.below(12) {
        0 => &[random.pick(&[Read, Write]), Atomic],
        1 => &[Atomic],
        2..7 => &[Read],
        _ => &[Write],
    };
    let mut letter = letter(random, Mode::Native);
    letter.has_cookie = false;
    for &kind in kinds {
        letter = letter.after(operation(random, kind));
    }
    match random.one_in(4) {
        true => letter.silent(),
        false => letter,
    }
}

/// Most overlap, and a few have a bad cookie, range or kind of access.
fn operation(random: &mut Random, kind: AccessKind) -> Operation {
    let len = match kind {
        AccessKind::Read | AccessKind::Write => random.pick(&[1, 1, 2, 5]),
        AccessKind::Atomic => 1,
    };
    let (region, first) = match random.below(40) {
        0 => (Region::Unknown, 0),
        1 => (Region::ReadOnly, 0),
        2 => (Region::Lasting, WORDS + 1 - len),
        3 => (Region::Lasting, WORDS - len),
        4..10 => (Region::Transient, 0),
        _ => (Region::Lasting, random.pick(&[0, 0, 1])),
    };
    Operation {
        first,
        ..Operation::of(kind, len).on(region)
    }
}

fn cancel(random: &mut Random) -> Action {
    let socket = random.pick(&[0, 1]);
    Action::Cancel { socket }
}

fn separate(random: &mut Random) -> Action {
    let socket = random.pick(&[0, 1]);
    Action::Separate { socket }
}

fn port_set(random: &mut Random) -> ports::PortSet {
    match random.one_in(4) {
        true => random.within(1..=ports::ALL),
        false => 1 << random.pick(&[0, 1, 2, ports::COUNT - 1]),
    }
}

fn link_drop(random: &mut Random) -> Action {
    let fakes_read = random.one_in(2);
    Action::Break { fakes_read }
}

fn fault(random: &mut Random) -> Action {
    let coin = random.one_in(2);
    match random.below(7) {
        0 => Action::Overflow,
        1 => Action::RefusePost(random.within(0..=4)),
        2 => Action::ReceiveWithoutMemory,
        3 => Action::Restart { swap: coin },
        4 if coin => Action::Free,
        _ => link_drop(random),
    }
}
