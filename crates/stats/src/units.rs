//! From the value of each round to the units of inference: blocks, or replicas.

use super::median;

/// How rounds make up the units that are taken to be independent.
#[derive(Clone, Copy, Debug)]
pub struct Units {
    /// The rounds in a block.
    pub block: usize,
    /// The blocks go through so many replicas in turn, each of which is then a unit.
    pub replicas: Option<usize>,
}

impl Units {
    /// A block's value is the mean of its rounds, and a replica's the median of its blocks.
    pub fn of(&self, rounds: &[f64]) -> Vec<f64> {
        let blocks = self.blocks(rounds);
        let Some(replicas) = self.replicas else { return blocks };
        let own = |first| Vec::from_iter(blocks[first..].iter().step_by(replicas).copied());
        (0..replicas.min(blocks.len())).map(|first| median(&own(first))).collect()
    }

    /// The sum of each unit's rounds.
    pub fn sums(&self, rounds: &[f64]) -> Vec<f64> {
        let blocks = rounds.chunks_exact(self.block);
        let mut sums = vec![0.0; self.replicas.unwrap_or(blocks.len())];
        for (unit, block) in (0..sums.len()).cycle().zip(blocks) {
            sums[unit] += block.iter().sum::<f64>();
        }
        sums
    }

    fn blocks(&self, rounds: &[f64]) -> Vec<f64> {
        let mean = |block: &[f64]| block.iter().sum::<f64>() / block.len() as f64;
        rounds.chunks_exact(self.block).map(mean).collect()
    }

    /// Whether the replicas lie further apart than the scatter of their blocks explains, so that
    /// more rounds would not bring them together. With one block each, that cannot be ruled out.
    pub fn spread_is_between_replicas(&self, rounds: &[f64]) -> bool {
        // A median of n values scatters up to a quarter more than their mean.
        const EXPLAINED: f64 = 1.5;
        let Some(replicas) = self.replicas else { return false };
        let typical_step = |values: &[f64], lag: usize| {
            let steps = values.iter().zip(values.iter().skip(lag)).map(|(a, b)| (a - b).abs());
            Some(Vec::from_iter(steps)).filter(|steps| !steps.is_empty()).map(|it| median(&it))
        };
        let blocks = self.blocks(rounds);
        let each = (blocks.len() / replicas) as f64;
        let steps = typical_step(&self.of(rounds), 1).zip(typical_step(&blocks, replicas));
        steps.is_none_or(|(between, within)| between * each.sqrt() > EXPLAINED * within)
    }
}
