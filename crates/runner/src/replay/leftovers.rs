//! Whether a change reaches a benchmark through data that an earlier one leaves. Such a one is an heir.
//!
//! No trace can show that, but a time does. So the arms take a few glances at the whole suite:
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

#[derive(Clone, Copy)]
pub struct Glance<'a> {
    pub number: u32,
    /// Empty for all.
    pub benchmarks: &'a [&'a str],
    /// It is as long as a visit.
    pub is_long: bool,
}

/// Marks the heirs of each pair of arms. `glance` gets an arm, and gives nothing if its visit fails.
pub fn mark_heirs(
    plan: &Plan,
    reached: &mut Reached,
    mut glance: impl FnMut(&str, Glance) -> Result<Option<Times>>,
) -> Result<()> {
    for pair in &plan.pairs {
        let suite = reached.benchmarks.iter();
        let suite = suite.filter_map(|(name, touches)| Some((&**name, touches.get(&pair.arm)?)));
        let arms = [&pair.against, &pair.arm];
        let mut glance = |side: usize, how: Glance| glance(arms[side], how);
        let heirs = heirs(&suite.collect(), &mut glance)?;
        for (name, touches) in &mut reached.benchmarks {
            let Some(touch) = touches.get_mut(&pair.arm) else { continue };
            match &heirs {
                Some(heirs) if heirs.contains(name) => {
                    *touch = Touch::Leftovers(touch.clone().into())
                }
                None if *touch == Touch::Untouched => {
                    *touch = Touch::Doubt("an unscored run of the suite failed".to_owned());
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Whether one of these benchmarks is an heir. Any other may hand its data on, so all must run with it.
pub fn any_heir<'a>(benchmarks: impl IntoIterator<Item = &'a Touches>) -> bool {
    benchmarks.into_iter().flat_map(Touches::values).any(|it| matches!(it, Touch::Leftovers(_)))
}

/// Takes a glance at the base (0) or the variant (1).
type Glancer<'a> = dyn FnMut(usize, Glance) -> Result<Option<Times>> + 'a;
type Suite<'a> = BTreeMap<&'a str, &'a Touch>;

/// The least time of each benchmark so far, in the base and in the variant.
#[derive(Default)]
struct Least {
    times: [Times; 2],
    is_long: bool,
}

impl Least {
    /// Takes the glances with these numbers at each side. False if one fails.
    fn take(
        &mut self,
        numbers: RangeInclusive<u32>,
        benchmarks: &[&str],
        glance: &mut Glancer,
    ) -> Result<bool> {
        let mut have_passed = true;
        for number in numbers {
            for side in if number % 2 == 0 { [0, 1] } else { [1, 0] } {
                let times = glance(side, Glance { number, benchmarks, is_long: self.is_long })?;
                have_passed &= times.is_some();
                for (name, time) in times.into_iter().flatten() {
                    self.times[side]
                        .entry(name)
                        .and_modify(|it| *it = it.min(time))
                        .or_insert(time);
                }
            }
        }
        Ok(have_passed)
    }

    /// Nothing if just one side has a time.
    fn ratio(&self, name: &str) -> Option<f64> {
        match self.times.each_ref().map(|times| times.get(name)) {
            [Some(base), Some(variant)] => Some(variant / base),
            [base, variant] => (base == variant).then_some(1.0),
        }
    }
}

fn are_alike(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| a.max(b) <= ALIKE * a.min(b))
}

/// Nothing if a glance at the suite fails.
fn heirs(suite: &Suite, glance: &mut Glancer) -> Result<Option<BTreeSet<String>>> {
    if suite.values().all(|it| **it == Touch::Untouched) {
        return Ok(Some(BTreeSet::new()));
    }
    let Some(first) = in_short_runs(suite, glance)? else { return Ok(None) };
    let Some(more) = in_long_runs(suite, &first, glance)? else { return Ok(None) };
    Ok(Some(first.into_iter().chain(more).map(str::to_owned).collect()))
}

/// Those that change in the whole suite, and never come to change alike alone.
fn in_short_runs<'a>(suite: &Suite<'a>, glance: &mut Glancer) -> Result<Option<Vec<&'a str>>> {
    // What cannot be traced often cannot run alone either.
    let traced = suite.iter().filter(|(_, touch)| !matches!(touch, Touch::Doubt(_)));
    let mut open = Vec::from_iter(traced.map(|(name, _)| *name));
    let (mut together, mut alone) = (Least::default(), BTreeMap::<&str, Least>::new());
    let later = (LEAST_GLANCES..MOST_GLANCES).map(|number| number..=number);
    for numbers in [0..=LEAST_GLANCES - 1].into_iter().chain(later) {
        if open.is_empty() {
            break;
        }
        if !together.take(numbers.clone(), &[], glance)? {
            return Ok(None);
        }
        open.retain(|name| !are_alike(together.ratio(name), Some(1.0)));
        // Alone, an untouched benchmark is known not to change.
        for name in open.iter().filter(|name| *suite[*name] != Touch::Untouched) {
            alone.entry(name).or_default().take(numbers.clone(), &[name], glance)?;
        }
        open.retain(|name| {
            alone.get(name).is_none_or(|it| !are_alike(together.ratio(name), it.ratio(name)))
        });
    }
    Ok(Some(open))
}

/// The untouched ones, beside those `known`, that change once data has had the time to pile up, as
/// from a leak. These glances are dear, so each leaves out what an earlier one has cleared.
fn in_long_runs<'a>(
    suite: &Suite<'a>,
    known: &[&str],
    glance: &mut Glancer,
) -> Result<Option<Vec<&'a str>>> {
    let (mut open, touched): (Vec<&str>, Vec<&str>) =
        suite.keys().partition(|name| *suite[*name] == Touch::Untouched && !known.contains(name));
    let mut least = Least { is_long: true, ..Least::default() };
    for number in 0..MOST_GLANCES {
        if open.is_empty() {
            break;
        }
        let benchmarks = if number == 0 { Vec::new() } else { [&touched[..], &open].concat() };
        if !least.take(number..=number, &benchmarks, glance)? {
            return Ok(None);
        }
        open.retain(|name| !are_alike(least.ratio(name), Some(1.0)));
    }
    Ok(Some(open))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNTOUCHED: Touch = Touch::Untouched;
    const TOUCHED: Touch = Touch::File(String::new());

    /// Whether `b` is an heir in a suite of two, and the short and the long visits that it took. `time`
    /// gives that of `b`. It fails the visit with nothing, and leaves `b` out with 0.
    fn found(
        [a, b]: [Touch; 2],
        time: impl Fn(usize, Glance) -> Option<f64>,
    ) -> (Option<bool>, [u32; 2]) {
        let mut visits = [0, 0];
        let mut glance = |side, how: Glance| {
            visits[usize::from(how.is_long)] += 1;
            let times = |b| [("a".to_owned(), 1.0), ("b".to_owned(), b)].into_iter();
            Ok(time(side, how).map(|b| times(b).filter(|(_, time)| *time > 0.0).collect()))
        };
        let heirs = heirs(&BTreeMap::from([("a", &a), ("b", &b)]), &mut glance).unwrap();
        assert!(heirs.iter().flatten().all(|name| name == "b"));
        (heirs.map(|it| !it.is_empty()), visits)
    }

    #[test]
    fn a_lasting_difference_counts_either_way_though_a_slow_host_hides_it_twice() {
        for slower in 0..2 {
            let time =
                |side, it: Glance| Some(if side == slower || it.number < 2 { 13.0 } else { 10.0 });
            assert_eq!(found([TOUCHED, UNTOUCHED], time), (Some(true), [32, 0]));
        }
    }

    #[test]
    fn a_difference_that_passes_does_not_count() {
        let time = |side, it: Glance| Some(if side == 1 && it.number < 5 { 30.0 } else { 10.0 });
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Some(false), [12, 12]));
    }

    #[test]
    fn a_difference_that_needs_a_long_run_counts() {
        let time = |side, it: Glance| Some(if side == 1 && it.is_long { 30.0 } else { 10.0 });
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Some(true), [6, 32]));
    }

    #[test]
    fn a_touched_benchmark_is_an_heir_only_if_it_changes_otherwise_alone() {
        let with = |together: [f64; 2], alone: [f64; 2]| {
            found([TOUCHED, TOUCHED], |side, it| {
                Some(if it.benchmarks == ["b"] { alone } else { together }[side])
            })
        };
        assert_eq!(with([10.0, 11.0], [10.0, 30.0]), (Some(false), [6, 0]));
        assert_eq!(with([10.0, 20.0], [50.0, 100.0]), (Some(false), [12, 0]));
        assert_eq!(with([10.0, 0.0], [10.0, 0.0]), (Some(false), [12, 0]));
        assert_eq!(with([10.0, 20.0], [10.0, 10.0]), (Some(true), [64, 0]));
        assert_eq!(with([10.0, 20.0], [10.0, 0.0]), (Some(true), [64, 0]));
    }

    #[test]
    fn the_only_benchmark_of_a_base_may_be_the_heir_of_a_new_one() {
        let mut glance = |side, it: Glance| {
            let time = if side == 1 && it.benchmarks.is_empty() { 2.0 } else { 1.0 };
            Ok(Some(Times::from([("a".to_owned(), time)])))
        };
        let found = heirs(&BTreeMap::from([("a", &TOUCHED)]), &mut glance).unwrap();
        assert_eq!(found, Some(BTreeSet::from(["a".to_owned()])));
    }

    #[test]
    fn a_failure_decides_nothing_and_a_suite_that_nothing_reaches_is_not_visited() {
        assert_eq!(found([TOUCHED, UNTOUCHED], |side, _| (side == 0).then_some(1.0)).0, None);
        assert_eq!(found([TOUCHED, UNTOUCHED], |_, it| (!it.is_long).then_some(1.0)).0, None);
        assert_eq!(found([UNTOUCHED, UNTOUCHED], |_, _| None), (Some(false), [0, 0]));
    }
}
