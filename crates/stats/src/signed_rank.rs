//! The Hodges-Lehmann estimate and the interval that inverts Wilcoxon's signed-rank test.

use std::cell::RefCell;
use std::collections::HashMap;

/// Beyond this many units the normal curve stands in for the distribution. In the tails that matter
/// it lies above the exact one, so the interval errs on the wide side.
const EXACT_UNITS: usize = 200;

/// The averages of all pairs of values, each value with itself included. There are too many to
/// list, so they are only ever counted.
pub struct Walsh {
    sorted: Vec<f64>,
}

impl Walsh {
    pub fn of(values: &[f64]) -> Walsh {
        Walsh { sorted: super::sorted(values) }
    }

    pub fn median(&self) -> f64 {
        let count = pairs(self.sorted.len());
        self.nth(count.div_ceil(2)).midpoint(self.nth(count / 2 + 1))
    }

    /// The interval that misses the true centre with a chance of at most `level`, if there is one.
    pub fn interval(&self, level: f64) -> Option<[f64; 2]> {
        let k = critical_rank(self.sorted.len(), level)?;
        Some([self.nth(k), self.nth(pairs(self.sorted.len()) + 1 - k)])
    }

    /// The `rank`-th smallest, from 1, found by bisecting over all floats in their order.
    fn nth(&self, rank: u64) -> f64 {
        // Maps a float's bits to an integer of the same order, and back.
        let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
        let value = |key: i64| f64::from_bits(flip(key) as u64);
        let [mut low, mut high] =
            [0, self.sorted.len() - 1].map(|i| flip(self.sorted[i].to_bits() as i64));
        while low < high {
            let middle = ((i128::from(low) + i128::from(high)) >> 1) as i64;
            if self.count_up_to(value(middle)) >= rank {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        value(low)
    }

    fn count_up_to(&self, limit: f64) -> u64 {
        let mut end = self.sorted.len();
        let mut count = 0;
        for (start, value) in self.sorted.iter().enumerate() {
            while end > start && (value + self.sorted[end - 1]) / 2.0 > limit {
                end -= 1;
            }
            count += end.saturating_sub(start) as u64;
        }
        count
    }
}

fn pairs(units: usize) -> u64 {
    units as u64 * (units as u64 + 1) / 2
}

/// The fewest units that give an interval: all signs alike has a chance of 2 in 2^n.
pub fn least_units(level: f64) -> u32 {
    (1..1100).find(|n| 2.0 * 0.5f64.powi(*n) <= level).unwrap_or(1100) as u32
}

/// The largest k with 2·P(W ≤ k−1) ≤ `level`, where W is the signed-rank statistic of `units`.
pub(crate) fn critical_rank(units: usize, level: f64) -> Option<u64> {
    thread_local!(static KNOWN: RefCell<HashMap<(usize, u64), u64>> = RefCell::default());
    let search = if units <= EXACT_UNITS { exact_rank } else { normal_rank };
    let k = KNOWN.with_borrow_mut(|known| {
        *known.entry((units, level.to_bits())).or_insert_with(|| search(units, level))
    });
    (k > 0).then_some(k)
}

fn exact_rank(units: usize, level: f64) -> u64 {
    // Only the lower half of the distribution is needed.
    let mut chance = vec![0.0; pairs(units) as usize / 2 + 1];
    chance[0] = 1.0;
    for rank in 1..=units {
        for sum in (0..chance.len()).rev() {
            let with_rank = sum.checked_sub(rank).map_or(0.0, |rest| chance[rest]);
            chance[sum] = (chance[sum] + with_rank) / 2.0;
        }
    }
    let mut tail = 0.0;
    let within = chance.iter().take_while(|chance| {
        tail += **chance;
        2.0 * tail <= level
    });
    within.count() as u64
}

fn normal_rank(units: usize, level: f64) -> u64 {
    let n = units as f64;
    let (mean, variance) = (n * (n + 1.0) / 4.0, n * (n + 1.0) * (2.0 * n + 1.0) / 24.0);
    let both_tails = |k: u64| libm::erfc((mean - (k as f64 - 0.5)) / (2.0 * variance).sqrt());
    let (mut low, mut high) = (0, pairs(units) / 2);
    while low < high {
        let middle = (low + high).div_ceil(2);
        if both_tails(middle) <= level {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    low
}
