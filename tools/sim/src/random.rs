// SPDX-License-Identifier: GPL-2.0

//! Seeded randomness, and the loop that runs a test once for each seed.

use std::{
    env,
    ops::RangeInclusive,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

/// SplitMix64. Having it here keeps a seed's meaning from changing with a dependency.
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.u64()) * bound as u128) >> 64) as usize
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<u32>) -> u32 {
        range.start() + self.below((range.end() - range.start()) as usize + 1) as u32
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a number, not {value:?}")))
}

/// The only seed to run, if the user has named one.
pub(crate) fn replayed_seed() -> Option<u64> {
    setting("SIM_SEED")
}

/// Runs `test` on every CPU with `count` seeds, or `SIM_SEEDS` of them. A failure names its seed.
pub(crate) fn for_each_seed(count: u64, test: impl Fn(&mut Random) + Sync) {
    let seeds = match replayed_seed() {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SIM_SEEDS").unwrap_or(count),
    };
    let next = AtomicU64::new(seeds.start);
    let first_failure = AtomicU64::new(u64::MAX);
    let work = || loop {
        let seed = next.fetch_add(1, Ordering::Relaxed);
        if seed >= seeds.end.min(first_failure.load(Ordering::Relaxed)) {
            break;
        }
        if panic::catch_unwind(AssertUnwindSafe(|| test(&mut Random::new(seed)))).is_err() {
            first_failure.fetch_min(seed, Ordering::Relaxed);
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
        work();
    });

    let seed = first_failure.into_inner();
    let current = thread::current();
    let name = current.name().unwrap_or_default();
    assert!(
        seed == u64::MAX,
        "seed {seed} fails; replay it with: SIM_SEED={seed} cargo test {name}"
    );
}
