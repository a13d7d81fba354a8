// SPDX-License-Identifier: GPL-2.0

//! Keeps the key of a freed region from being given out again for a long time.
//!
//! A driver chooses a key's index, and may choose a freed one at once. Only the low byte is ours.
//! This file needs no kernel, so that `tools/sim` can test it.

use core::ops::DerefMut;

/// The freed keys that one generation records.
const GENERATION: u32 = 32768;
/// The generations that are kept. The newest may be empty.
const GENERATIONS: usize = 3;
/// A key is chosen among at least so many, so that it stays hard to guess.
const MIN_CHOICES: u32 = 32;

/// The rows of the record. Indexes that share one only have fewer keys to choose from.
pub(crate) const ROWS: usize = 1024;
/// With so many indexes in turn, one has keys to spare however long that goes on.
pub(crate) const INDEXES: usize = 512;

/// For each generation, a bit for each low byte.
pub(crate) type Row = [[u64; 4]; GENERATIONS];

/// The keys of at least the last 65,536 regions that were freed.
///
/// Context: any.
pub(crate) struct FreedKeys<S> {
    /// There are [`ROWS`] of them.
    rows: S,
    /// The generation that is being filled.
    newest: usize,
    /// The keys that it has.
    count: u32,
}

/// The row of a key. It differs for indexes that are near each other, or apart in high bits only.
fn row_of(key: u32) -> usize {
    ((key >> 8) ^ (key >> 18) ^ (key >> 28)) as usize % ROWS
}

impl<S: DerefMut<Target = [Row]>> FreedKeys<S> {
    /// An empty record in `rows`, which are [`ROWS`] and zeroed.
    pub(crate) fn new(rows: S) -> Self {
        Self {
            rows,
            newest: 0,
            count: 0,
        }
    }

    /// Records that the region with this key has been freed.
    pub(crate) fn insert(&mut self, key: u32) {
        if self.count == GENERATION {
            (self.newest, self.count) = ((self.newest + 1) % GENERATIONS, 0);
            let rows = self.rows.iter_mut();
            rows.filter_map(|row| row.get_mut(self.newest))
                .for_each(|bits| *bits = [0; 4]);
        }
        self.count += 1;
        let row = self.rows.get_mut(row_of(key));
        let bits = row.and_then(|row| row.get_mut(self.newest));
        if let Some(word) = bits.and_then(|bits| bits.get_mut((key as usize & 0xff) / 64)) {
            *word |= 1 << (key % 64);
        }
    }

    /// A `random` low byte to follow that of `key`, unless too few are left for its index.
    pub(crate) fn choose(&self, key: u32, random: u32) -> Option<u8> {
        let mut free = [u64::MAX; 4];
        *free.get_mut((key as usize & 0xff) / 64)? ^= 1 << (key % 64);
        for bits in self.rows.get(row_of(key))? {
            free.iter_mut().zip(bits).for_each(|(a, b)| *a &= !b);
        }
        let choices: u32 = free.iter().map(|word| word.count_ones()).sum();
        let mut skipped = (choices >= MIN_CHOICES).then(|| random % choices)?;
        for (index, word) in free.into_iter().enumerate() {
            if skipped < word.count_ones() {
                let rest = (0..skipped).fold(word, |word, _| word & (word - 1));
                return Some(index as u8 * 64 + rest.trailing_zeros() as u8);
            }
            skipped -= word.count_ones();
        }
        None
    }
}
