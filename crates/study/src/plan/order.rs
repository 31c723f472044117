//! The order of the arms in each round, and how many rounds an interval needs.

use oneknob_format::records::{Digest, Look, Order, Plan, Stop};
use oneknob_stats::signed_rank::least_units;

/// The rounds in a block, which is the unit of inference and of resuming.
pub fn block_rounds(order: &Order) -> u32 {
    if *order == Order::Mirrored { 2 } else { 1 }
}

/// The number that `rounds` must be a multiple of.
pub fn cycle_rounds(order: &Order, arms: usize) -> u32 {
    match order {
        Order::Mirrored => 2,
        Order::Random => 1,
        Order::All => (1..=arms as u32).fold(1, u32::saturating_mul),
        Order::Listed(rounds) => rounds.len().max(1) as u32,
    }
}

/// The rounds, in whole cycles, after which every replica has had a block.
pub fn pass_rounds(plan: &Plan) -> u32 {
    let order = &plan.replay.order;
    let blocks = plan.replay.replicas.unwrap_or(1);
    (blocks * block_rounds(order)).next_multiple_of(cycle_rounds(order, plan.arms.len()))
}

/// The replica of a timed round, from 1.
pub fn replica(plan: &Plan, round: u32) -> Option<u32> {
    plan.replay.replicas.map(|count| round / block_rounds(&plan.replay.order) % count + 1)
}

/// The fewest rounds, in whole cycles, that give each of `m` comparisons an interval.
pub fn least_rounds(order: &Order, arms: usize, alpha: f64, m: u64) -> u32 {
    let rounds = least_units(alpha / m.max(1) as f64) * block_rounds(order);
    rounds.next_multiple_of(cycle_rounds(order, arms))
}

/// The arms of one round, as indices into the plan's.
pub fn round(plan: &Plan, case: &str, round: u32) -> Vec<usize> {
    let mut arms: Vec<usize> = (0..plan.arms.len()).collect();
    match &plan.replay.order {
        order @ (Order::Mirrored | Order::Random) => {
            let (block, within) = (round / block_rounds(order), round % block_rounds(order));
            arms.sort_by_key(|arm| draw(plan, case, block, &plan.arms[*arm].name));
            if within == 1 {
                arms.reverse();
            }
            arms
        }
        Order::All => permutation(arms, round),
        Order::Listed(rounds) => {
            let names = &rounds[round as usize % rounds.len()];
            names.iter().filter_map(|name| plan.arm_index(name)).collect()
        }
    }
}

/// The length of the padding in the environment. Its size moves the stack, and with that the speed
/// of some programs, so every block gets another.
pub fn padding(plan: &Plan, case: &str, block: u32) -> u32 {
    let [a, b, c, d, ..] = draw(plan, case, block, "\0").0;
    u32::from_be_bytes([a, b, c, d]) % 4096
}

fn draw(plan: &Plan, case: &str, block: u32, name: &str) -> Digest {
    Digest::of(format!("{}\0{case}\0{block}\0{name}", plan.replay.seed))
}

/// The permutation at `index` in lexicographic order, starting over after the last.
fn permutation(mut left: Vec<usize>, mut index: u32) -> Vec<usize> {
    let mut chosen = Vec::with_capacity(left.len());
    while !left.is_empty() {
        let with_same_start = cycle_rounds(&Order::All, left.len() - 1);
        chosen.push(left.remove((index / with_same_start) as usize % left.len()));
        index %= with_same_start;
    }
    chosen
}

/// Where a case of `rounds` rounds may end. Early looks start where one could first decide, and at
/// least double from there.
pub fn looks(plan: &Plan, rounds: u32, m: u64) -> Vec<Look> {
    const EARLY: i32 = 4;
    let (order, arms) = (&plan.replay.order, plan.arms.len());
    let alpha = 1.0 - plan.analysis.confidence;
    let mut early = Vec::new();
    if plan.replay.stop != Stop::Fixed {
        let first = f64::from(match plan.replay.replicas {
            Some(_) => pass_rounds(plan),
            None => least_rounds(order, arms, alpha / 10.0 / f64::from(EARLY), m),
        });
        let growth = libm::pow(f64::from(rounds) / first, 1.0 / f64::from(EARLY)).max(2.0);
        early = (0..EARLY)
            .map(|i| (first * libm::pow(growth, f64::from(i))) as u32)
            .map(|at| at.next_multiple_of(pass_rounds(plan)))
            .filter(|at| plan.replay.min_rounds.is_none_or(|least| *at >= least))
            .filter(|at| u64::from(*at) * 4 <= u64::from(rounds) * 3)
            .collect();
    }
    // More rounds add no units then, so looks that leave the last one without an interval are void.
    if plan.replay.replicas.is_some_and(|count| count < least_units(alpha * 0.9 / m.max(1) as f64))
    {
        early.clear();
    }
    let share = |at: &u32| Look { rounds: *at, alpha: alpha / 10.0 / early.len() as f64 };
    let last = Look { rounds, alpha: if early.is_empty() { alpha } else { alpha * 0.9 } };
    early.iter().map(share).chain([last]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permutations_come_in_lexicographic_order_and_start_over() {
        let all: Vec<Vec<usize>> = (0..7).map(|i| permutation(vec![0, 1, 2], i)).collect();
        assert_eq!(
            all,
            [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0], [0, 1, 2]]
        );
    }

    #[test]
    fn more_comparisons_need_more_rounds() {
        assert_eq!(least_rounds(&Order::Mirrored, 2, 0.05, 1), 12);
        assert_eq!(least_rounds(&Order::Mirrored, 2, 0.05, 3), 14);
        assert_eq!(least_rounds(&Order::All, 3, 0.05, 72), 12);
    }
}
