//! Whether changed code slows a benchmark that never runs it, through data that an earlier one leaves.
//!
//! No trace can show that, but a time does. So where a change reaches only a part of a suite, the
//! arms take a few glances at all of it: short, unscored visits in which the benchmarks run together.
//! A glance can only get a benchmark timed, which is never wrong, so the journal does not keep it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use oneknob_format::records::{Plan, Reached, Series, Touch, Visit};

/// The host may slow one arm in a glance or two, and so hide a difference.
const LEAST_GLANCES: u32 = 3;
const MOST_GLANCES: u32 = 16;
/// Two times are alike if neither is this many times the other.
const ALIKE: f64 = 1.2;

/// The mean time of each benchmark in one visit.
pub type Times = BTreeMap<String, f64>;

pub fn times(visit: &Visit) -> Times {
    let timed = visit.series().filter(|(_, metric, all)| *metric == "time" && !all.is_empty());
    let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
    timed.filter_map(|(name, _, all)| Some((name?.to_owned(), mean(all)))).collect()
}

/// Takes `untouched` from each benchmark whose time stays apart in the two arms of a pair.
///
/// `glance` gets its number, an arm and the benchmarks to run, where none means all. It gives
/// nothing if the visit fails.
pub fn doubt_heirs(
    plan: &Plan,
    reached: &mut Reached,
    mut glance: impl FnMut(u32, &str, &[&str]) -> Result<Option<Times>>,
) -> Result<()> {
    for pair in &plan.pairs {
        let (untouched, touched): (Vec<_>, Vec<_>) = (reached.benchmarks.iter())
            .partition(|(_, touches)| touches.get(&pair.arm) == Some(&Touch::Untouched));
        let [untouched, touched] =
            [untouched, touched].map(|all| Vec::from_iter(all.iter().map(|it| it.0.as_str())));
        let arms = [&pair.against, &pair.arm];
        let glance = |number, side: usize, open: &[&str]| glance(number, arms[side], open);
        let (heirs, touch) = match heirs(&touched, &untouched, glance)? {
            Some(heirs) => (heirs, Touch::Leftovers),
            None => (untouched, Touch::Doubt("a short run of the whole suite failed".to_owned())),
        };
        let heirs = BTreeSet::from_iter(heirs.into_iter().map(str::to_owned));
        for (_, touches) in reached.benchmarks.iter_mut().filter(|it| heirs.contains(it.0)) {
            touches.insert(pair.arm.clone(), touch.clone());
        }
    }
    Ok(())
}

/// Whether one of these must be timed with the benchmarks whose leftovers it uses.
pub fn any_heir(open: &[&Series]) -> bool {
    open.iter().flat_map(|series| series.touches.values()).any(|it| *it == Touch::Leftovers)
}

/// Those of `untouched` whose least times on the two sides never become alike.
fn heirs<'a>(
    touched: &[&'a str],
    untouched: &[&'a str],
    mut glance: impl FnMut(u32, usize, &[&str]) -> Result<Option<Times>>,
) -> Result<Option<Vec<&'a str>>> {
    let mut apart = if touched.is_empty() { Vec::new() } else { untouched.to_vec() };
    let mut least = [Times::new(), Times::new()];
    for number in 0..MOST_GLANCES {
        if apart.is_empty() {
            break;
        }
        let open = if number < LEAST_GLANCES { Vec::new() } else { [touched, &apart].concat() };
        for side in if number % 2 == 0 { [0, 1] } else { [1, 0] } {
            let Some(times) = glance(number, side, &open)? else { return Ok(None) };
            for (name, time) in times {
                least[side].entry(name).and_modify(|it| *it = it.min(time)).or_insert(time);
            }
        }
        let differs = |name: &&str| match least.each_ref().map(|times| times.get(*name)) {
            [Some(base), Some(head)] => base.max(*head) > ALIKE * base.min(*head),
            [base, head] => base != head,
        };
        apart.retain(|name| number + 1 < LEAST_GLANCES || differs(name));
    }
    Ok(Some(apart))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The heirs among `b` and `c`, and the visits that it took. `b` reads what `time` says.
    fn found(
        touched: &[&'static str],
        time: impl Fn(u32, usize) -> Option<f64>,
    ) -> (Option<Vec<&'static str>>, u32) {
        let mut visits = 0;
        let glance = |number, side, open: &[&str]| {
            visits += 1;
            assert!(open.is_empty() || open == ["a", "b"], "{open:?}");
            Ok(time(number, side).map(|b| Times::from([("b".into(), b), ("c".into(), 1.0)])))
        };
        (heirs(touched, &["b", "c"], glance).unwrap(), visits)
    }

    #[test]
    fn a_lasting_difference_counts_either_way_though_a_slow_host_hides_it_twice() {
        for slower in 0..2 {
            let time = |number, side| Some(if side == slower || number < 2 { 13.0 } else { 10.0 });
            assert_eq!(found(&["a"], time), (Some(vec!["b"]), 32));
        }
    }

    #[test]
    fn a_difference_that_passes_does_not_count() {
        let time = |number, side| Some(if side == 1 && number < 5 { 30.0 } else { 10.0 });
        assert_eq!(found(&["a"], time), (Some(vec![]), 12));
    }

    #[test]
    fn a_failure_decides_nothing_and_a_suite_that_nothing_reaches_is_not_visited() {
        assert_eq!(found(&["a"], |_, side| (side == 0).then_some(1.0)), (None, 2));
        assert_eq!(found(&[], |_, _| None), (Some(vec![]), 0));
    }
}
