// SPDX-License-Identifier: GPL-2.0

use crate::{
    random::Random,
    sys::keys::{FreedKeys, Row, INDEXES, ROWS},
};
use std::collections::{BTreeSet, HashMap, VecDeque};

/// What the manual promises.
const BOUND: usize = 65_536;
const REGIONS: usize = 4 * BOUND;

/// Registers and frees regions one after the other, and checks that no key returns too soon.
struct Cycle {
    keys: FreedKeys<Vec<Row>>,
    random: Random,
    /// When each key was last freed.
    freed_at: HashMap<u32, usize>,
    count: usize,
}

impl Cycle {
    fn new() -> Self {
        Self {
            keys: FreedKeys::new(vec![Row::default(); ROWS]),
            random: Random::new(1),
            freed_at: HashMap::new(),
            count: 0,
        }
    }

    /// Uses the region that last had `key`, and returns its new key, if it has one to spare.
    fn run(&mut self, key: u32) -> Option<u32> {
        let byte = self.keys.choose(key, self.random.u64() as u32)?;
        let key = (key & !0xff) | u32::from(byte);
        if let Some(earlier) = self.freed_at.insert(key, self.count) {
            assert!(self.count - earlier > BOUND, "{key:#x} came back too soon");
        }
        self.keys.insert(key);
        self.count += 1;
        Some(key)
    }
}

#[test]
fn a_full_pool_never_needs_another_region() {
    // Indexes in a row, and apart in their high bits as those of rdmavt are.
    for shift in [8, 18] {
        let mut cycle = Cycle::new();
        let mut pool: VecDeque<u32> = (1..=INDEXES as u32).map(|index| index << shift).collect();
        for _ in 0..REGIONS {
            let key = pool.pop_front().unwrap();
            pool.push_back(cycle.run(key).expect("the region has a key to spare"));
        }
        assert!(cycle.freed_at.len() < REGIONS, "keys have come back");
    }
}

#[test]
fn a_driver_that_reuses_the_lowest_index_repeats_no_key_and_needs_few_regions() {
    let mut cycle = Cycle::new();
    // Those that had no key to spare, and are kept so that the driver gives another index.
    let mut resting = VecDeque::new();
    let mut free: BTreeSet<u32> = (1..=INDEXES as u32).collect();
    while cycle.count < REGIONS {
        let index = match resting.front() {
            Some(&index) if cycle.keys.choose(index << 8, 0).is_some() => resting.pop_front(),
            _ => free.pop_first(),
        };
        let index = index.expect("no more indexes are needed than a pool has");
        match cycle.run(index << 8) {
            Some(_) => _ = free.insert(index),
            None => resting.push_back(index),
        }
    }
}

#[test]
fn every_byte_but_the_last_and_the_freed_can_be_chosen() {
    let mut keys = FreedKeys::new(vec![Row::default(); ROWS]);
    for key in [0x500, 0x53f, 0x540, 0x5ff, 0x611] {
        keys.insert(key);
    }
    let chosen: BTreeSet<u8> = (0..256).filter_map(|n| keys.choose(0x507, n)).collect();
    let missing: Vec<u8> = (0..=255).filter(|byte| !chosen.contains(byte)).collect();
    assert_eq!(missing, [0x00, 0x07, 0x3f, 0x40, 0xff]);
}
