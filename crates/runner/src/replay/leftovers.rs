//! Whether a change reaches a benchmark through data that an earlier one leaves. Such a one is an heir.
//!
//! No trace can show that, but a time does. So the arms take a few glances at the whole suite: short,
//! unscored visits in which the benchmarks run together. An heir changes otherwise there than alone.
//! A glance can only get more timed, which is never wrong, so the journal does not keep it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::Result;
use oneknob_format::records::{Plan, Reached, Touch, Touches, Visit};

/// The host may slow one arm in a glance or two, and so hide a difference.
const LEAST_GLANCES: u32 = 3;
const MOST_GLANCES: u32 = 16;
/// Two changes are alike if neither ratio is this many times the other.
const ALIKE: f64 = 1.2;

/// The mean time of each benchmark in one visit.
pub type Times = BTreeMap<String, f64>;

pub fn times(visit: &Visit) -> Times {
    let timed = visit.series().filter(|(_, metric, all)| *metric == "time" && !all.is_empty());
    let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
    timed.filter_map(|(name, _, all)| Some((name?.to_owned(), mean(all)))).collect()
}

/// Marks the heirs of each pair of arms.
///
/// `glance` gets its number, an arm and the benchmark to run, or none for all. It gives nothing if
/// the visit fails.
pub fn mark_heirs(
    plan: &Plan,
    reached: &mut Reached,
    mut glance: impl FnMut(u32, &str, Option<&str>) -> Result<Option<Times>>,
) -> Result<()> {
    for pair in &plan.pairs {
        let suite = reached.benchmarks.iter();
        let suite = suite.filter_map(|(name, touches)| Some((&**name, touches.get(&pair.arm)?)));
        let arms = [&pair.against, &pair.arm];
        let glance = |number, side: usize, only: Option<&str>| glance(number, arms[side], only);
        let heirs = heirs(&suite.collect(), glance)?;
        for (name, touches) in &mut reached.benchmarks {
            let Some(touch) = touches.get_mut(&pair.arm) else { continue };
            match &heirs {
                Some(heirs) if heirs.contains(name) => *touch = Touch::Leftovers,
                None if *touch == Touch::Untouched => {
                    *touch = Touch::Doubt("a short run of the whole suite failed".to_owned());
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Whether one of these benchmarks is an heir. Any other may hand its data on, so all must run with it.
pub fn any_heir<'a>(benchmarks: impl IntoIterator<Item = &'a Touches>) -> bool {
    benchmarks.into_iter().flat_map(Touches::values).any(|it| *it == Touch::Leftovers)
}

/// The least time of each benchmark so far, in the base and in the variant.
#[derive(Default)]
struct Least([Times; 2]);

impl Least {
    /// Takes these glances at each side. False if one fails.
    fn take(
        &mut self,
        numbers: RangeInclusive<u32>,
        mut glance: impl FnMut(u32, usize) -> Result<Option<Times>>,
    ) -> Result<bool> {
        for number in numbers {
            for side in if number % 2 == 0 { [0, 1] } else { [1, 0] } {
                let Some(times) = glance(number, side)? else { return Ok(false) };
                for (name, time) in times {
                    self.0[side].entry(name).and_modify(|it| *it = it.min(time)).or_insert(time);
                }
            }
        }
        Ok(true)
    }

    /// Nothing if just one side has a time.
    fn ratio(&self, name: &str) -> Option<f64> {
        match self.0.each_ref().map(|times| times.get(name)) {
            [Some(base), Some(variant)] => Some(variant / base),
            [base, variant] => (base == variant).then_some(1.0),
        }
    }
}

fn are_alike(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| a.max(b) <= ALIKE * a.min(b))
}

/// Those that change in the whole suite, and never come to change alike alone. Nothing if the suite fails.
fn heirs(
    suite: &BTreeMap<&str, &Touch>,
    mut glance: impl FnMut(u32, usize, Option<&str>) -> Result<Option<Times>>,
) -> Result<Option<BTreeSet<String>>> {
    let may_have_heirs = suite.len() > 1 && suite.values().any(|it| **it != Touch::Untouched);
    // What cannot be traced often cannot run alone either.
    let traced = suite.iter().filter(|(_, touch)| !matches!(touch, Touch::Doubt(_)));
    let mut open = Vec::from_iter(traced.map(|(name, _)| *name).filter(|_| may_have_heirs));
    let (mut together, mut alone) = (Least::default(), Least::default());
    let later = (LEAST_GLANCES..MOST_GLANCES).map(|number| number..=number);
    for numbers in [0..=LEAST_GLANCES - 1].into_iter().chain(later) {
        if open.is_empty() {
            break;
        }
        if !together.take(numbers.clone(), |number, side| glance(number, side, None))? {
            return Ok(None);
        }
        open.retain(|name| !are_alike(together.ratio(name), Some(1.0)));
        // Alone, an untouched benchmark is known not to change.
        for name in open.iter().filter(|name| *suite[*name] != Touch::Untouched) {
            alone.take(numbers.clone(), |number, side| {
                let mut times = glance(number, side, Some(name))?.unwrap_or_default();
                times.retain(|reported, _| reported == name);
                Ok(Some(times))
            })?;
        }
        open.retain(|name| !are_alike(together.ratio(name), alone.ratio(name)));
    }
    Ok(Some(open.into_iter().map(str::to_owned).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNTOUCHED: Touch = Touch::Untouched;
    const TOUCHED: Touch = Touch::File(String::new());

    /// Whether `b` is an heir in a suite of two, and the visits that it took. `a` never changes.
    /// `time` gives that of `b` for a glance, a side, and whether it runs alone. It fails the visit with
    /// nothing, and leaves `b` out with 0.
    fn found(
        [a, b]: [Touch; 2],
        time: impl Fn(u32, usize, bool) -> Option<f64>,
    ) -> (Option<bool>, u32) {
        let mut visits = 0;
        let glance = |number, side, only: Option<&str>| {
            visits += 1;
            let times = |b| [("a".to_owned(), 1.0), ("b".to_owned(), b)].into_iter();
            let b = time(number, side, only.is_some());
            Ok(b.map(|b| times(b).filter(|(_, time)| *time > 0.0).collect()))
        };
        let heirs = heirs(&BTreeMap::from([("a", &a), ("b", &b)]), glance).unwrap();
        assert!(heirs.iter().flatten().all(|name| name == "b"));
        (heirs.map(|it| !it.is_empty()), visits)
    }

    #[test]
    fn a_lasting_difference_counts_either_way_though_a_slow_host_hides_it_twice() {
        for slower in 0..2 {
            let time = |n, side, _| Some(if side == slower || n < 2 { 13.0 } else { 10.0 });
            assert_eq!(found([TOUCHED, UNTOUCHED], time), (Some(true), 32));
        }
    }

    #[test]
    fn a_difference_that_passes_does_not_count() {
        let time = |number, side, _| Some(if side == 1 && number < 5 { 30.0 } else { 10.0 });
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Some(false), 12));
    }

    #[test]
    fn a_touched_benchmark_is_an_heir_only_if_it_changes_otherwise_alone() {
        let with = |together: [f64; 2], alone: [f64; 2]| {
            let time =
                |_, side: usize, is_alone| Some(if is_alone { alone } else { together }[side]);
            found([TOUCHED, TOUCHED], time)
        };
        assert_eq!(with([10.0, 11.0], [10.0, 30.0]), (Some(false), 6));
        assert_eq!(with([10.0, 20.0], [50.0, 100.0]), (Some(false), 12));
        assert_eq!(with([10.0, 0.0], [10.0, 0.0]), (Some(false), 12));
        assert_eq!(with([10.0, 20.0], [10.0, 10.0]), (Some(true), 64));
        assert_eq!(with([10.0, 20.0], [10.0, 0.0]), (Some(true), 64));
    }

    #[test]
    fn a_failure_decides_nothing_and_a_suite_that_nothing_reaches_is_not_visited() {
        assert_eq!(found([TOUCHED, UNTOUCHED], |_, side, _| (side == 0).then_some(1.0)), (None, 2));
        assert_eq!(found([UNTOUCHED, UNTOUCHED], |_, _, _| None), (Some(false), 0));
    }
}
