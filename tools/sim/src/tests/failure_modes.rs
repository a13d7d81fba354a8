// SPDX-License-Identifier: GPL-2.0

//! Faults that RDMA transports have shipped, each played out as a script.
//!
//! The world checks order, payloads, credits and slots at every step, and settling checks that
//! all has arrived without a tick. A script adds what is particular to its fault.

use crate::{
    proto::{
        control::Status,
        link::Wait,
        rdma::credits::MIN_WINDOW,
        rdma::{ring::MIN_SLOTS, Settings},
        region::AccessKind,
        wire::native::FRAME_SIZE,
        Mode, MAX_MESSAGE,
    },
    random::{for_each_seed, Random},
    rig::{SETTINGS, TIMEOUT_TICKS},
    world::{
        ports, Action, Budget, Config, Event, Fabric, Letter, Module, Operation, Region, World,
        MAX_LINKS, SIDES, WORDS,
    },
};

const SMALLEST_WINDOW: u32 = MIN_WINDOW as u32;
const RUN: Action = Action::Run(Budget::AMPLE);
const BREAK: Action = Action::Break { fakes_read: false };

/// Runs `script` on each kind of link, in many orders of events. Only a throttle signals.
fn on_each_link(send_slots: u32, receive_slots: u32, script: impl Fn(&mut Script<'_>) + Sync) {
    let settings = Settings {
        send_slots,
        receive_slots,
        signal_interval: u32::MAX,
        small_buffers: true,
        ..SETTINGS
    };
    for_each_seed(12, |random| {
        for (fabric, peer) in [
            (Fabric::Roce, Module::Current),
            (Fabric::Iwarp, Module::Current),
            (Fabric::Roce, Module::C),
        ] {
            let world = World::new(Config {
                fabric,
                peer,
                settings: [settings; 2],
                solicited_only: true,
                first_sequence: 1,
            });
            script(&mut Script { world, random });
        }
    });
}

struct Script<'a> {
    world: World,
    random: &'a mut Random,
}

impl Script<'_> {
    fn settle(&mut self) {
        self.world.settle(|n| self.random.below(n));
    }

    fn idle(&mut self) {
        self.settle();
        self.world.idle(|n| self.random.below(n));
    }

    /// Takes `steps` of those that are bound to happen, or as many as there are.
    fn advance(&mut self, steps: usize) {
        for _ in 0..steps {
            self.world.advance(|n| self.random.below(n));
        }
    }

    /// Takes one step, which there must be.
    fn step(&mut self) {
        assert!(self.world.advance(|n| self.random.below(n)));
    }

    fn send(&mut self, side: usize, letter: Letter) {
        self.world.apply(side, Action::Submit(letter));
    }

    fn wait(&self, side: usize) -> Wait {
        self.world.sides[side].node().unwrap().wait
    }

    fn deliveries(&self) -> [usize; 2] {
        SIDES.map(|side| self.world.sides[side].ledger.deliveries())
    }

    /// Those of side 0, once all its operations have ended.
    fn statuses(&self) -> Vec<Status> {
        let statuses = self.world.sides[0].ledger.outcomes.statuses();
        statuses.into_iter().map(Option::unwrap).collect()
    }

    fn ring_head(&self, side: usize) -> u32 {
        let node = self.world.sides[side].node().unwrap();
        node.link.as_ref().unwrap().ring().head()
    }

    fn has_posted(&self, side: usize) -> bool {
        let node = self.world.sides[side].node().unwrap();
        node.session.outbox.has_posted()
    }

    fn is_native(&self) -> bool {
        self.world.mode() == Mode::Native
    }

    /// Leaves side 0 stopped in mid-message, with the peer yet to hear of it.
    fn throttle(&mut self) {
        self.settle();
        self.send(0, Letter::of(12 * FRAME_SIZE));
        self.world.apply(0, RUN);
        assert!(matches!(self.wait(0), Wait::Credit | Wait::Slot));
    }
}

/// A sender stops with only unsignaled requests posted, so nothing ever frees its ring.
#[test]
fn throttled_tail() {
    for (slots, window) in [(32, SMALLEST_WINDOW), (32, 4), (MIN_SLOTS, 8)] {
        on_each_link(slots, window, |script| {
            script.throttle();
            let end = script.world.sides[0].end.as_ref().unwrap();
            assert!(end.has_completion_coming());
            script.settle();
            assert_eq!(script.deliveries(), [1, 0]);
            assert!(script.world.count(Event::ThrottleSignal) > 0);
            assert!(script.world.count(Event::Unsignaled) > 0);
        });
    }
}

/// A receiver sleeps until a solicited frame, which finds no receive left.
#[test]
fn unsolicited_fragments_fill_the_ring() {
    for receive_slots in [255, 256] {
        on_each_link(32, receive_slots, |script| {
            if !script.is_native() {
                script.settle();
                script.send(1, Letter::of(MAX_MESSAGE));
                script.settle();
                assert_eq!(script.deliveries(), [0, 1]);
            }
        });
    }
}

/// The signaled request that would free the ring is an acknowledgement, and is not counted.
#[test]
fn acknowledgements_retire_the_ring() {
    on_each_link(MIN_SLOTS, 8, |script| {
        for _ in 0..10 {
            script.send(1, Letter::of(1).asking());
            script.settle();
        }
        assert_eq!(script.deliveries(), [0, 10]);
        let count = |event| script.world.sides[0].coverage.count(event);
        assert!(count(Event::Frame) - count(Event::Unsignaled) >= 5);
    });
}

/// Space comes back, and the sender that waits for it is not told.
#[test]
fn lost_wake_up() {
    on_each_link(MIN_SLOTS, SMALLEST_WINDOW, |script| {
        for _ in 0..100 {
            script.send(0, Letter::of(5000).asking());
            let steps = script.random.below(12);
            script.advance(steps);
        }
        script.settle();
        assert_eq!(script.deliveries(), [100, 0]);
        assert!(script.world.count(Event::OutOfSlots) > 0);
    });
}

/// A sender without slots tries again and again, and keeps the completion handler from running.
#[test]
fn starved_completions() {
    on_each_link(MIN_SLOTS, 8, |script| {
        script.throttle();
        assert_eq!(script.wait(0), Wait::Slot);
        let frames = script.world.count(Event::Frame);
        for _ in 0..5 {
            assert!(!script.world.allows(0, RUN));
            // A small message would be coalesced, and try nothing.
            script.send(0, Letter::of(FRAME_SIZE));
            script.world.apply(0, RUN);
        }
        assert_eq!(script.world.count(Event::Frame), frames);
        script.settle();
        assert_eq!(script.deliveries(), [6, 0]);
    });
}

/// A port clears, nothing else is sent, and its waiter never hears.
#[test]
fn waiter_sleeps_through_a_congestion_update() {
    on_each_link(MIN_SLOTS, SMALLEST_WINDOW, |script| {
        for changed in [1, 1, ports::ALL, 2, ports::ALL, 2] {
            script.world.apply(1, Action::Congest(changed));
            script.settle();
        }
        script.world.apply(1, Action::Congest(ports::ALL));
        script.settle();
        assert_eq!(
            script.world.sides[0].node().unwrap().blocked_ports(),
            ports::ALL
        );
        script.world.apply(1, Action::Congest(ports::ALL));
        script.world.apply(1, RUN);
        script.world.apply(1, BREAK);
        script.settle();
        assert_eq!(script.world.sides[0].node().unwrap().blocked_ports(), 0);
    });
}

/// Memory is short until the peer has to stop, so no completion comes to prompt a refill.
#[test]
fn receive_ring_refilled_after_failed_allocation() {
    on_each_link(8, 4, |script| {
        script.settle();
        script.send(1, Letter::of(12 * FRAME_SIZE));
        let starved = Action::Run(Budget::NO_RECEIVES);
        for _ in 0..50 {
            for (side, run) in [(0, starved), (1, RUN)] {
                for action in [
                    Action::Peek,
                    run,
                    Action::Transmit,
                    Action::Land,
                    Action::Complete,
                ] {
                    script.world.attempt(side, action);
                }
            }
        }
        assert!(script.world.sides[0].end.as_ref().unwrap().receives() <= 1);
        assert_eq!(script.deliveries(), [0, 0]);
        script.settle();
        assert_eq!(script.deliveries(), [0, 1]);
    });
}

/// A burst ends exactly where the window or the ring does.
#[test]
fn hang_at_certain_window_sizes() {
    for (slots, window) in (MIN_SLOTS..=5).flat_map(|s| (SMALLEST_WINDOW..=10).map(move |w| (s, w)))
    {
        on_each_link(slots, window, |script| {
            for burst in window - 1..=window + 1 {
                script.settle();
                // Each fills a native frame, so that none shares one.
                (0..burst).for_each(|_| script.send(0, Letter::of(FRAME_SIZE - 32)));
            }
            script.idle();
            assert_eq!(script.deliveries(), [3 * window as usize, 0]);
        });
    }
}

/// Each end has spent its credits on data, and has none left to grant with.
#[test]
fn grants_stuck_behind_data() {
    on_each_link(32, SMALLEST_WINDOW, |script| {
        for side in [0, 1, 0, 1, 0, 1] {
            script.send(side, Letter::of(10 * FRAME_SIZE));
        }
        script.settle();
        assert_eq!(script.deliveries(), [3, 3]);
        assert_eq!(
            script.world.count(Event::OutOfCredits) > 0,
            script.is_native()
        );
        script.idle();
    });
}

/// The link drops while the sender is throttled, with the grant at any point of its way.
#[test]
fn grant_lost_in_a_link_bounce() {
    on_each_link(4, SMALLEST_WINDOW, |script| {
        for steps in 0..12 {
            script.throttle();
            script.advance(steps);
            script.world.apply(0, BREAK);
        }
        script.idle();
        assert_eq!(script.deliveries(), [12, 0]);
        assert!(script.world.count(Event::DropWithSlotsInUse) > 0);
    });
}

/// A burst follows the connect at once, and the receiver gets no CPU time for it.
#[test]
fn more_credit_than_posted_receives() {
    on_each_link(256, 64, |script| {
        (0..40).for_each(|_| script.send(0, Letter::of(FRAME_SIZE)));
        while !script.world.sides[0]
            .node()
            .unwrap()
            .link
            .as_ref()
            .is_some_and(|l| l.is_open())
        {
            script.advance(1);
        }
        let sending = [RUN, Action::Transmit, Action::Land, Action::Complete];
        while sending
            .iter()
            .any(|&action| script.world.attempt(0, action))
        {}
        assert_eq!(script.wait(0) == Wait::Credit, script.is_native());
        script.settle();
        assert_eq!(
            (script.deliveries(), script.world.connections),
            ([40, 0], 1)
        );
    });
}

/// Acknowledgements, empty messages and maps fall due between the parts of long messages.
#[test]
fn control_frame_inside_a_fragmented_message() {
    on_each_link(3, 4, |script| {
        for round in 0..20 {
            let side = round % 2;
            script.send(side, Letter::of(5 * FRAME_SIZE).asking());
            script.advance(15);
            script.world.apply(side, Action::Congest(1 << round));
            script.send(1 - side, Letter::of(0).asking());
            script.advance(15);
        }
        script.settle();
        assert_eq!(script.deliveries(), [20, 20]);
    });
}

/// One drop, then another, at every step of a connection's life.
#[test]
fn down_for_good_after_a_drop() {
    on_each_link(4, 4, |script| {
        let fresh = script.world.clone();
        for (first, second) in (1..40).flat_map(|first| [0, 3, 5, 9].map(|second| (first, second)))
        {
            script.world = fresh.clone();
            for side in [0, 1, 0, 1] {
                script.send(side, Letter::of(5000));
            }
            for steps in [first, second] {
                script.advance(steps);
                SIDES.iter().any(|&side| script.world.attempt(side, BREAK));
            }
            script.idle();
            assert_eq!(script.deliveries(), [2, 2]);
            assert!(script.world.connections >= 2);
        }
    });
}

/// A restarted sender's first messages go down with a link, and their resends look old.
#[test]
fn restart_taken_for_a_link_failure() {
    on_each_link(8, 8, |script| {
        (0..5).for_each(|_| script.send(0, Letter::of(1)));
        script.idle();
        script.world.apply(0, Action::Restart { swap: false });
        script.settle();
        (0..2).for_each(|_| script.send(0, Letter::of(1)));
        script.world.apply(0, RUN);
        script.world.apply(0, BREAK);
        script.settle();
        assert_eq!(script.deliveries(), [7, 0]);
    });
}

/// A drop comes between a transfer and its message. The message then must not arrive alone.
#[test]
fn success_reported_for_half_a_message() {
    on_each_link(MIN_SLOTS, 4, |script| {
        script.settle();
        let open = script.world.clone();
        for kind in [AccessKind::Write, AccessKind::Read] {
            let outcomes = (0..60).map(|steps| {
                script.world = open.clone();
                script.send(0, Letter::of(100).after(Operation::of(kind, 3)));
                script.advance(steps);
                script.world.apply(0, BREAK);
                script.world.apply(0, Action::Close);
                script.idle();
                (script.deliveries()[0], script.statuses()[0])
            });
            let outcomes: Vec<_> = outcomes.collect();
            let whole = (1, Status::Success);
            let cut = match script.world.can_resume() {
                true => whole,
                false => (0, Status::Dropped),
            };
            // Not begun, cut, and finished.
            assert_eq!(
                [outcomes[0], outcomes[1], outcomes[59]],
                [whole, cut, whole]
            );
        }
    });
}

/// A client dies and leaves its cookies behind. Each that is used ends the link, and with it the
/// operations of the others.
#[test]
fn stale_cookies_fail_their_neighbours() {
    on_each_link(16, 8, |script| {
        if !script.world.can_resume() {
            return;
        }
        script.world.apply(1, Action::Free);
        for kind in [AccessKind::Write, AccessKind::Read].repeat(5) {
            let good = Operation::of(kind, 2);
            script.send(0, Letter::of(1).after(good.on(Region::Transient)));
            script.send(0, Letter::of(1).after(good));
            script.send(1, Letter::of(1).after(good));
            let steps = script.random.below(60);
            script.advance(steps);
        }
        script.idle();
        let statuses = [Status::RemoteError, Status::Success].repeat(10);
        assert_eq!(script.statuses(), statuses);
        assert_eq!(
            (script.deliveries(), script.world.connections),
            ([10, 10], 2)
        );
    });
}

/// An atomic is under way as a bad cookie, its own or that of a write ahead of it, ends the link.
#[test]
fn atomic_left_in_doubt_by_a_bad_cookie() {
    on_each_link(16, 8, |script| {
        if !script.world.can_resume() {
            return;
        }
        let atomic = Operation::of(AccessKind::Atomic, 1);
        let write = Operation::of(AccessKind::Write, 1);
        let fresh = script.world.clone();
        for (bad, links) in [(atomic, 1), (write, 2)] {
            script.world = fresh.clone();
            script.send(0, Letter::of(1).after(bad.on(Region::ReadOnly)));
            script.send(0, Letter::of(1).after(atomic));
            script.settle();
            assert_eq!(script.statuses(), [Status::RemoteError, Status::Success]);
            assert_eq!(script.world.connections, links);
        }
    });
}

/// Link after link ends under a write. It is given up in the end, unless its message has arrived.
#[test]
fn operation_repeated_without_end() {
    on_each_link(16, 8, |script| {
        if !script.world.can_resume() {
            return;
        }
        script.send(0, Letter::of(1).after(Operation::of(AccessKind::Write, 1)));
        for link in 1..=MAX_LINKS {
            while !script.has_posted(0) {
                script.step();
            }
            if link < MAX_LINKS {
                script.world.apply(0, BREAK);
                script.world.apply(0, Action::Close);
            }
        }
        let last = script.world.clone();
        for (arrives, status) in [(false, Status::Dropped), (true, Status::Success)] {
            script.world = last.clone();
            while arrives && script.deliveries()[0] == 0 {
                script.step();
            }
            script.world.apply(0, BREAK);
            script.idle();
            assert_eq!(script.statuses(), [status]);
        }
    });
}

/// Under load the window grows. Idle, it gives its receives back in an exchange that ends.
#[test]
fn receives_held_by_an_idle_link() {
    on_each_link(256, 64, |script| {
        script.send(1, Letter::of(60 * FRAME_SIZE));
        script.settle();
        let receives = |script: &Script<'_>| script.world.sides[0].end.as_ref().unwrap().receives();
        assert!(receives(script) > 8);
        script.idle();
        assert_eq!(receives(script), if script.is_native() { 5 } else { 64 });
    });
}

/// The requests of a transfer call for no frame, so during a long one a live peer says nothing.
#[test]
fn live_peer_taken_for_dead() {
    on_each_link(MIN_SLOTS, 4, |script| {
        script.idle();
        script.send(
            0,
            Letter::of(0).after(Operation::of(AccessKind::Write, WORDS)),
        );
        let mut ticks = 0;
        while !script.has_posted(0) {
            for _ in 0..TIMEOUT_TICKS / 2 {
                ticks += u64::from(script.world.attempt(0, Action::Tick));
            }
            let head = script.ring_head(0);
            while script.ring_head(0) == head {
                script.step();
            }
        }
        assert!(ticks > TIMEOUT_TICKS);
        assert_eq!(script.world.count(Event::DeadPeer), 0);
        script.idle();
        assert_eq!(script.deliveries(), [1, 0]);
    });
}
