//! The audit's own statistics. They share no code with `stats`, so that each checks the other.

use std::collections::HashMap;
use std::f64::consts::SQRT_2;

/// Two ways to compute one figure may differ by this fraction.
const TOLERANCE: f64 = 1e-9;

/// Up to here the signed-rank distribution is exact.
const EXACT_UNITS: usize = 200;

pub fn agree(a: f64, b: f64) -> bool {
    a == b || (a - b).is_finite() && (a - b).abs() <= TOLERANCE * a.abs().max(b.abs())
}

pub fn all_agree(recorded: &[f64], computed: impl IntoIterator<Item = f64>) -> bool {
    let mut computed = computed.into_iter();
    recorded.iter().all(|a| computed.next().is_some_and(|b| agree(*a, b)))
        && computed.next().is_none()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

/// `None` if there are no values.
pub fn spread(values: impl IntoIterator<Item = f64>) -> Option<Spread> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let (min, max, n) = (*sorted.first()?, *sorted.last()?, sorted.len());
    Some(Spread { min, median: sorted[(n - 1) / 2].midpoint(sorted[n / 2]), max })
}

/// The means of all pairs of some finite values, each value with itself included, in rising order.
/// There are too many to build, so each is found by counting.
pub struct Walsh {
    sorted: Vec<f64>,
}

impl Walsh {
    pub fn new(mut values: Vec<f64>) -> Option<Walsh> {
        values.sort_unstable_by(f64::total_cmp);
        (!values.is_empty()).then_some(Walsh { sorted: values })
    }

    fn len(&self) -> u64 {
        let n = self.sorted.len() as u64;
        n * (n + 1) / 2
    }

    /// The Hodges-Lehmann estimate.
    pub fn median(&self) -> f64 {
        self.nth(self.len().div_ceil(2)).midpoint(self.nth(self.len() / 2 + 1))
    }

    /// The `k`-th from each end, counted from 1.
    pub fn interval(&self, k: u64) -> [f64; 2] {
        [self.nth(k), self.nth(self.len() + 1 - k)]
    }

    /// Narrows a range whose two ends are always averages, until they meet.
    fn nth(&self, k: u64) -> f64 {
        let (mut low, mut high) = (self.sorted[0], self.sorted[self.sorted.len() - 1]);
        while low < high {
            let (count, below, above) = self.split_at(low.midpoint(high).min(high.next_down()));
            if count >= k { high = below } else { low = above }
        }
        high
    }

    /// How many averages are at most `pivot`, the greatest of those, and the least of the others.
    fn split_at(&self, pivot: f64) -> (u64, f64, f64) {
        let values = &self.sorted;
        let (mut count, mut below, mut above) = (0, f64::NEG_INFINITY, f64::INFINITY);
        let (mut first, mut end) = (0, values.len());
        while first < end {
            let average = (values[first] + values[end - 1]) / 2.0;
            if average <= pivot {
                count += (end - first) as u64;
                below = below.max(average);
                first += 1;
            } else {
                above = above.min(average);
                end -= 1;
            }
        }
        (count, below, above)
    }
}

/// Critical ranks of the signed-rank statistic W. Most comparisons of a cohort ask for the same one.
#[derive(Default)]
pub struct Ranks(HashMap<(usize, u64), u64>);

impl Ranks {
    /// The largest k from 1 up with 2·P(W ≤ k−1) ≤ `alpha`, for `alpha` below 1.
    pub fn critical(&mut self, units: usize, alpha: f64) -> Option<u64> {
        let find = if units <= EXACT_UNITS { exact_rank } else { normal_rank };
        let k = *self.0.entry((units, alpha.to_bits())).or_insert_with(|| find(units, alpha));
        (k > 0).then_some(k)
    }
}

fn exact_rank(n: usize, alpha: f64) -> u64 {
    // The subsets of 1..=n with each sum, up to the middle, which k never passes.
    let mut subsets = vec![0.0; n * (n + 1) / 4 + 1];
    subsets[0] = 1.0;
    for rank in 1..=n {
        for sum in (rank..subsets.len().min(rank * (rank + 1) / 2 + 1)).rev() {
            subsets[sum] += subsets[sum - rank];
        }
    }
    let allowed = alpha / 2.0 * 2f64.powi(n as i32);
    let mut tail = 0.0;
    let within = subsets.iter().take_while(|count| {
        tail += **count;
        tail <= allowed
    });
    within.count() as u64
}

fn normal_rank(n: usize, alpha: f64) -> u64 {
    let n = n as f64;
    let mean = n * (n + 1.0) / 4.0;
    let deviation = (n * (n + 1.0) * (2.0 * n + 1.0) / 24.0).sqrt();
    let both_tails = |k: u64| libm::erfc((mean + 0.5 - k as f64) / deviation / SQRT_2);
    let (mut holds, mut fails) = (0, mean as u64 + 2);
    while fails - holds > 1 {
        let k = holds.midpoint(fails);
        if both_tails(k) <= alpha { holds = k } else { fails = k }
    }
    holds
}

#[cfg(test)]
mod tests {
    use oneknob_format::records::Digest;

    use super::*;

    #[test]
    fn critical_ranks_are_one_more_than_the_critical_values_of_wilcoxons_table() {
        let mut ranks = Ranks::default();
        assert_eq!(ranks.critical(5, 0.05), None);
        for (n, alpha, value) in
            [(6, 0.05, 0), (10, 0.05, 8), (20, 0.05, 52), (30, 0.01, 109), (50, 0.05, 434)]
        {
            assert_eq!(ranks.critical(n, alpha), Some(value + 1), "{n} units");
        }
        assert_eq!(ranks.critical(5, 0.0625), Some(1), "a tail that equals alpha is within it");
        assert!(exact_rank(200, 0.05).abs_diff(normal_rank(200, 0.05)) <= 1);
    }

    #[test]
    fn counting_finds_the_averages_that_sorting_all_of_them_finds() {
        for n in 1..25usize {
            let value = |i| f64::from(Digest::of(format!("{n} {i}")).0[0] % 16) / 7.0 - 1.0;
            let values: Vec<f64> = (0..n).map(value).collect();
            let pairs = (0..n).flat_map(|i| (i..n).map(move |j| (i, j)));
            let mut all: Vec<f64> = pairs.map(|(i, j)| (values[i] + values[j]) / 2.0).collect();
            all.sort_by(f64::total_cmp);
            let walsh = Walsh::new(values).unwrap();
            assert_eq!((1..=walsh.len()).map(|k| walsh.nth(k)).collect::<Vec<_>>(), all);
            assert_eq!(walsh.median(), spread(all).unwrap().median);
        }
    }

    #[test]
    fn a_quarter_of_a_million_units_have_an_interval() {
        let walsh = Walsh::new((0..250_000).map(f64::from).collect()).unwrap();
        let [low, high] = walsh.interval(Ranks::default().critical(250_000, 0.05).unwrap());
        // For a uniform sample the estimate has the standard error of the mean, sqrt(n / 12).
        assert!((high - low - 2.0 * 1.96 * (250_000f64 / 12.0).sqrt()).abs() < 2.0);
        assert_eq!(low.midpoint(high), 124_999.5);
    }
}
