//! Whether a change reaches a benchmark through data that an earlier one leaves. Such a one is an heir.
//!
//! No trace can show that, but a time does. So the arms take a few glances at the whole suite:
//! unscored visits in which the benchmarks run together. An heir changes otherwise there than alone.
//! A glance can only get more timed, which is never wrong, so the journal does not keep it.

mod changes;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::Result;
use oneknob_format::records::{Plan, Reached, Touch, Touches, Visit};
use oneknob_stats::mean;

use changes::{Changes, Likeness};

/// The host may slow one arm in a short glance or two, and so hide a difference.
const LEAST_SHORT_GLANCES: u32 = 3;
const LEAST_GLANCES_AT_AN_HEIR: u32 = 16;
/// An heir gets the whole suite timed, so many glances can be cheaper than a false one.
const MOST_GLANCES: u32 = 64;
/// How often each side would run an untouched benchmark for the sake of an heir, in a short study.
const RUNS_FOR_AN_HEIR: usize = 32;
/// For each side. Glances that take less are never cut short, however small the budget.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// By benchmark, the mean of each metric in one visit.
pub type Figures = BTreeMap<String, BTreeMap<String, f64>>;

/// The times, and whatever else gets a verdict.
pub fn figures(plan: &Plan, visit: &Visit) -> Figures {
    let mut figures = Figures::new();
    for (name, metric, all) in visit.series() {
        let is_judged = metric == "time" || plan.measure.metrics.iter().any(|it| it == metric);
        if let Some(name) = name.filter(|_| is_judged && !all.is_empty()) {
            figures.entry(name.to_owned()).or_default().insert(metric.to_owned(), mean(all));
        }
    }
    figures
}

#[derive(Clone, Copy)]
pub struct Glance<'a> {
    pub number: u32,
    /// Empty for all.
    pub benchmarks: &'a [&'a str],
    /// It is as long as a visit.
    pub is_long: bool,
}

/// Marks the heirs of each pair of arms, by glances of each length in `are_long`, and returns whether
/// these showed any. `glance` gets an arm, and gives nothing if its visit fails.
/// A harness splits its suite, and so needs glances even if none of it could be traced.
pub fn mark_heirs(
    plan: &Plan,
    reached: &mut Reached,
    is_harness: bool,
    are_long: &[bool],
    mut glance: impl FnMut(&str, Glance) -> Result<Option<Figures>>,
) -> Result<bool> {
    let mut has_found = false;
    let mut mark = |touch: &mut Touch| {
        has_found = true;
        if !is_heir(touch) {
            *touch = Touch::Leftovers(touch.clone().into());
        }
    };
    let patience = 2 * Duration::from_nanos(plan.replay.budget_ns).max(LEAST_PATIENCE);
    for pair in &plan.pairs {
        let arms = [&pair.against, &pair.arm];
        let mut glance = |side: usize, how: Glance| glance(arms[side], how);
        let whole = reached.whole.get_mut(&pair.arm);
        if let Some(whole) = whole.filter(|it| is_harness && **it != Touch::Untouched) {
            let listing = Glance { number: 0, benchmarks: &[], is_long: false };
            let listed = glance(0, listing)?;
            let suite = listed.iter().flatten().map(|(name, _)| (&**name, &*whole));
            if listed.is_none()
                || !heirs(&suite.collect(), are_long, patience, &mut glance)?.is_empty()
            {
                mark(whole);
            }
        }
        let suite = reached.benchmarks.iter();
        let suite = suite.filter_map(|(name, touches)| Some((&**name, touches.get(&pair.arm)?)));
        let found = heirs(&suite.collect(), are_long, patience, &mut glance)?;
        for (name, touches) in &mut reached.benchmarks {
            let Some(touch) = touches.get_mut(&pair.arm) else { continue };
            if found.contains(name) {
                mark(touch);
            }
        }
    }
    Ok(has_found)
}

/// Whether one of these benchmarks is an heir. Any other may hand its data on, so all must run with it.
pub fn any_heir<'a>(benchmarks: impl IntoIterator<Item = &'a Touches>) -> bool {
    benchmarks.into_iter().flat_map(Touches::values).any(is_heir)
}

fn is_heir(touch: &Touch) -> bool {
    matches!(touch, Touch::Leftovers(_))
}

/// Takes a glance at the base (0) or the variant (1).
type Glancer<'a> = dyn FnMut(usize, Glance) -> Result<Option<Figures>> + 'a;
type Suite<'a> = BTreeMap<&'a str, &'a Touch>;

/// Glances of one length, and what they have shown of each benchmark.
struct Seen {
    changes: BTreeMap<String, Changes>,
    is_long: bool,
}

impl Seen {
    fn new(is_long: bool) -> Self {
        Self { changes: BTreeMap::new(), is_long }
    }

    /// Takes the glances with these numbers at each side. False as soon as one fails.
    fn take(
        &mut self,
        numbers: RangeInclusive<u32>,
        benchmarks: &[&str],
        glance: &mut Glancer,
    ) -> Result<bool> {
        for number in numbers {
            for side in if number % 2 == 0 { [0, 1] } else { [1, 0] } {
                let how = Glance { number, benchmarks, is_long: self.is_long };
                let Some(all) = glance(side, how)? else { return Ok(false) };
                for (name, figures) in all {
                    self.changes.entry(name).or_default().add(side, figures);
                }
            }
        }
        Ok(true)
    }

    /// Whether a benchmark changes as in `other` glances, or with none, whether it stays the same.
    fn likeness(&self, name: &str, other: Option<&Seen>) -> Likeness {
        let none = Changes::default();
        let [own, other] = [Some(self), other].map(|it| it?.changes.get(name));
        own.unwrap_or(&none).likeness(other.unwrap_or(&none))
    }
}

/// After `patience`, glances of one length go on only while they cost less than a false heir would.
fn heirs(
    suite: &Suite,
    are_long: &[bool],
    patience: Duration,
    glance: &mut Glancer,
) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    if suite.values().any(|it| **it != Touch::Untouched) {
        for &is_long in are_long {
            add_heirs(&mut found, suite, is_long, patience, glance)?;
        }
    }
    Ok(found)
}

/// Adds the benchmarks that change in the suite, and never come to change alike alone.
/// A glance that fails clears nothing.
fn add_heirs(
    heirs: &mut BTreeSet<String>,
    suite: &Suite,
    is_long: bool,
    patience: Duration,
    glance: &mut Glancer,
) -> Result<()> {
    let is_untouched = |name: &str| *suite[name] == Touch::Untouched;
    let mut open = Vec::from_iter(suite.keys().copied().filter(|it| !heirs.contains(*it)));
    let (mut together, mut alone) = (Seen::new(is_long), BTreeMap::new());
    let (start, mut taken, mut runs) = (Instant::now(), 0, 0);
    let runs_saved = RUNS_FOR_AN_HEIR * suite.keys().filter(|it| is_untouched(it)).count();
    while taken < MOST_GLANCES && !open.is_empty() {
        let last = if is_long { taken } else { taken.max(LEAST_SHORT_GLANCES - 1) };
        // Long glances are dear, so the later ones leave out what is untouched and cleared. But any
        // benchmark may leave the data on which a touched one shows its change.
        let is_needed = |it: &&str| !is_untouched(it) || open.contains(it) || heirs.contains(*it);
        let is_narrowed = is_long && taken > 0 && open.iter().all(|it| is_untouched(it));
        let asked = Vec::from_iter(suite.keys().copied().filter(|it| is_narrowed && is_needed(it)));
        let mut runs_in_each = if is_narrowed { asked.len() } else { suite.len() };
        if !together.take(taken..=last, &asked, glance)? {
            break;
        }
        open.retain(|name| together.likeness(name, None) != Likeness::Alike);
        // Alone, an untouched benchmark is known not to change.
        for name in open.iter().filter(|name| !is_untouched(name)) {
            let seen = alone.entry(*name).or_insert_with(|| Seen::new(is_long));
            seen.take(taken..=last, &[name], glance)?;
            runs_in_each += 1;
        }
        runs += runs_in_each * (taken..=last).count();
        taken = last + 1;
        let likeness = |name: &str| together.likeness(name, alone.get(name));
        open.retain(|name| likeness(name) != Likeness::Alike);
        if taken >= LEAST_GLANCES_AT_AN_HEIR {
            let sure = open.extract_if(.., |name| likeness(name) == Likeness::Unlike);
            heirs.extend(sure.map(str::to_owned));
        }
        if start.elapsed() >= patience && runs >= runs_saved {
            break;
        }
    }
    heirs.extend(open.into_iter().map(str::to_owned));
    Ok(())
}

#[cfg(test)]
mod tests {
    use oneknob_format::records::Digest;

    use super::*;

    const UNTOUCHED: Touch = Touch::Untouched;
    const TOUCHED: Touch = Touch::File(String::new());

    #[derive(Debug, PartialEq)]
    enum Outcome {
        Cleared,
        Heir,
    }
    use Outcome::*;

    fn timed((name, time): (&str, f64)) -> (String, BTreeMap<String, f64>) {
        (name.to_owned(), [("time".to_owned(), time)].into())
    }

    /// What becomes of `b` in a suite of two, and the short and the long visits that it took. `time`
    /// gives that of `b`. It fails the visit with nothing, and leaves `b` out with 0.
    fn found(
        touches: [Touch; 2],
        time: impl Fn(usize, Glance) -> Option<f64>,
    ) -> (Outcome, [u32; 2]) {
        found_with(Duration::MAX, touches, time)
    }

    fn found_with(
        patience: Duration,
        [a, b]: [Touch; 2],
        time: impl Fn(usize, Glance) -> Option<f64>,
    ) -> (Outcome, [u32; 2]) {
        let (mut visits, mut has_failed) = ([0, 0], false);
        let mut glance = |side, how: Glance| {
            visits[usize::from(how.is_long)] += 1;
            let times = |b| [("a", 1.0), ("b", b)].into_iter().filter(|(_, time)| *time > 0.0);
            let time = time(side, how);
            has_failed |= time.is_none();
            Ok(time.map(|b| times(b).map(timed).collect()))
        };
        let found =
            heirs(&BTreeMap::from([("a", &a), ("b", &b)]), &[false, true], patience, &mut glance)
                .unwrap();
        assert!(has_failed || found.iter().all(|name| name == "b"));
        (if found.contains("b") { Heir } else { Cleared }, visits)
    }

    #[test]
    fn a_lasting_difference_counts_either_way_though_a_slow_host_hides_it_twice() {
        for slower in 0..2 {
            let time =
                |side, it: Glance| Some(if side == slower || it.number < 2 { 13.0 } else { 10.0 });
            assert_eq!(found([TOUCHED, UNTOUCHED], time), (Heir, [32, 2]));
        }
    }

    #[test]
    fn a_difference_that_passes_does_not_count() {
        let time = |side, it: Glance| Some(if side == 1 && it.number < 5 { 15.0 } else { 10.0 });
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Cleared, [24, 24]));
        let time = |side, it: Glance| Some(if side == 1 && it.number < 4 { 30.0 } else { 10.0 });
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Cleared, [50, 50]));
    }

    #[test]
    fn a_lucky_process_makes_an_heir_only_if_the_other_side_never_has_such_luck() {
        let with = |lucky: [u32; 2]| {
            found([TOUCHED, UNTOUCHED], |side, it| {
                Some(if it.number == lucky[side] { 6.0 } else { 10.0 })
            })
        };
        assert_eq!(with([0, 30]), (Cleared, [62, 62]));
        assert_eq!(with([0, MOST_GLANCES]), (Heir, [128, 2]));
    }

    #[test]
    fn on_a_host_that_often_halves_its_speed_a_loss_makes_an_heir_and_noise_does_not() {
        let heirs_in = |studies: u64, loss: f64| {
            let is_heir = |seed: &u64| {
                let time = |side, it: Glance| {
                    let visit = Digest::of(format!("{seed} {side} {} {}", it.number, it.is_long));
                    let luck = u64::from_str_radix(&visit.short(), 16).unwrap() % 10;
                    Some([1.0, loss][side] * if luck < 6 { 1.0 } else { luck as f64 / 4.0 })
                };
                found([TOUCHED, UNTOUCHED], time).0 == Heir
            };
            (0..studies).filter(is_heir).count()
        };
        assert!(heirs_in(2000, 1.0) <= 1);
        assert!(heirs_in(100, 1.5) >= 95);
    }

    #[test]
    fn a_difference_counts_though_one_process_in_four_escapes_it() {
        let time =
            |side, it: Glance| Some(if side == 1 && it.number % 4 < 3 { 30.0 } else { 10.0 });
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Heir, [32, 2]));
    }

    #[test]
    fn a_difference_counts_in_any_metric_and_none_at_all_is_a_figure_too() {
        for (bytes, is_heir) in [([64.0, 1024.0], true), ([0.0, 8.0], true), ([0.0, 0.0], false)] {
            let mut glance = |side: usize, _: Glance| {
                let mut b = timed(("b", 1.0));
                b.1.insert("B/op".to_owned(), bytes[side]);
                Ok(Some(Figures::from([timed(("a", 1.0)), b])))
            };
            let found = heirs(
                &BTreeMap::from([("a", &TOUCHED), ("b", &UNTOUCHED)]),
                &[false, true],
                Duration::MAX,
                &mut glance,
            );
            assert_eq!(found.unwrap().contains("b"), is_heir);
        }
    }

    #[test]
    fn a_difference_that_needs_a_long_run_counts_for_an_edited_benchmark_too() {
        let time = |side, it: Glance| {
            Some(if side == 1 && it.is_long && it.benchmarks != ["b"] { 30.0 } else { 10.0 })
        };
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Heir, [6, 32]));
        assert_eq!(found([TOUCHED, TOUCHED], time), (Heir, [6, 64]));
    }

    #[test]
    fn a_touched_benchmark_is_an_heir_only_if_it_changes_otherwise_alone() {
        let with = |together: [f64; 2], alone: [f64; 2]| {
            found([TOUCHED, TOUCHED], |side, it| {
                Some(if it.benchmarks == ["b"] { alone } else { together }[side])
            })
        };
        assert_eq!(with([10.0, 11.0], [10.0, 30.0]), (Cleared, [6, 2]));
        assert_eq!(with([10.0, 20.0], [50.0, 100.0]), (Cleared, [12, 4]));
        assert_eq!(with([10.0, 0.0], [10.0, 0.0]), (Cleared, [12, 4]));
        assert_eq!(with([10.0, 20.0], [10.0, 10.0]), (Heir, [64, 2]));
        assert_eq!(with([10.0, 20.0], [10.0, 0.0]), (Heir, [64, 2]));
    }

    #[test]
    fn a_benchmark_that_could_not_be_traced_may_be_an_heir_even_if_it_fails_alone() {
        let with = |together: [f64; 2], alone: Option<[f64; 2]>| {
            let time = |side: usize, it: Glance| {
                Some(if it.benchmarks == ["b"] { alone? } else { together }[side])
            };
            found([TOUCHED, Touch::Doubt(String::new())], time).0
        };
        assert_eq!(with([10.0, 20.0], Some([10.0, 10.0])), Heir);
        assert_eq!(with([10.0, 20.0], Some([10.0, 20.0])), Cleared);
        assert_eq!(with([10.0, 20.0], None), Heir);
        assert_eq!(with([10.0, 10.0], None), Cleared);
    }

    #[test]
    fn the_only_benchmark_of_a_base_may_be_the_heir_of_a_new_one() {
        let mut glance = |side, it: Glance| {
            let time = if side == 1 && it.benchmarks.is_empty() { 2.0 } else { 1.0 };
            Ok(Some(Figures::from([timed(("a", time))])))
        };
        let found =
            heirs(&BTreeMap::from([("a", &TOUCHED)]), &[false, true], Duration::MAX, &mut glance)
                .unwrap();
        assert_eq!(found, BTreeSet::from(["a".to_owned()]));
    }

    #[test]
    fn slow_glances_end_once_they_have_cost_as_much_as_an_heir_would() {
        let time = |side, it: Glance| {
            let is_lucky = side == 0 && it.number == 0 && it.benchmarks != ["b"];
            Some(if is_lucky { 6.0 } else { 10.0 })
        };
        assert_eq!(found([TOUCHED, UNTOUCHED], time), (Heir, [128, 2]));
        assert_eq!(found_with(Duration::ZERO, [TOUCHED, UNTOUCHED], time), (Heir, [32, 2]));
        assert_eq!(found([TOUCHED, TOUCHED], time), (Heir, [256, 2]));
        assert_eq!(found_with(Duration::ZERO, [TOUCHED, TOUCHED], time), (Heir, [12, 2]));
    }

    #[test]
    fn glances_that_are_cut_short_clear_nothing_that_all_of_them_would_not() {
        let mut outcomes = Vec::new();
        for seed in 0..600 {
            let time = |side, it: Glance| {
                let visit =
                    format!("{seed} {side} {} {} {:?}", it.number, it.is_long, it.benchmarks);
                let luck = u64::from_str_radix(&Digest::of(visit).short(), 16).unwrap() % 10;
                let is_hit = side == 1 && it.benchmarks != ["b"] && (it.is_long || seed % 2 == 0);
                let loss = if is_hit { [1.0, 1.25, 1.5][seed % 3] } else { 1.0 };
                Some(loss * if luck < 6 { 1.0 } else { luck as f64 / 4.0 })
            };
            let touches = || [TOUCHED, if seed < 300 { TOUCHED } else { UNTOUCHED }];
            outcomes
                .push([Duration::ZERO, Duration::MAX].map(|it| found_with(it, touches(), time).0));
        }
        assert!(!outcomes.contains(&[Cleared, Heir]));
        for seen in [[Heir, Cleared], [Heir, Heir], [Cleared, Cleared]] {
            assert!(outcomes.contains(&seen), "{seen:?}");
        }
    }

    #[test]
    fn a_failure_ends_the_glances_and_clears_nothing() {
        let with = |fails: fn(Glance) -> bool| {
            found([TOUCHED, UNTOUCHED], |_, it| (!fails(it)).then_some(1.0))
        };
        assert_eq!(with(|_| true), (Heir, [1, 0]));
        assert_eq!(with(|it| it.is_long), (Heir, [6, 1]));
    }

    #[test]
    fn an_heir_stays_one_though_a_later_glance_fails() {
        let with = |fails: fn(Glance) -> bool| {
            found([TOUCHED, UNTOUCHED], |side, it| (!fails(it)).then_some([1.0, 2.0][side]))
        };
        assert_eq!(with(|it| it.is_long), (Heir, [32, 1]));
        assert_eq!(with(|it| it.number == 5), (Heir, [11, 2]));
    }

    #[test]
    fn a_suite_that_nothing_reaches_is_not_visited() {
        assert_eq!(found([UNTOUCHED, UNTOUCHED], |_, _| None), (Cleared, [0, 0]));
    }
}
