//! `schedule.json` against the plan: the seed, every order, the padding, the looks and `m`.

use std::collections::BTreeMap;

use oneknob_format::cohort::{PLAN, SCHEDULE};
use oneknob_format::records::{
    CaseSchedule, Described, Digest, Found, Order, Pair, Plan, Reached, Series, Square, Stop,
    Visit, VisitStatus,
};

use super::arithmetic::agree;
use super::evidence::Evidence;
use super::findings::{Checked, Findings, demand, wrong};
use oneknob_format::records::Group;

/// Far more than a run has. Each costs the audit an interval for every comparison.
const MAX_LOOKS: usize = 64;

/// The rounds in one unit of inference, which is also what an abandon record may take back.
pub fn rounds_per_block(order: &Order) -> usize {
    if *order == Order::Mirrored { 2 } else { 1 }
}

/// Whether the visits can be held against this schedule.
pub fn check(Evidence { plan, schedule, .. }: &Evidence, findings: &mut Findings) -> bool {
    let before = findings.len();
    if !schedule.cases.iter().map(|case| &case.case).eq(plan.cases.iter().map(|case| &case.id)) {
        findings.problem(format!("{SCHEDULE}: its cases are not those of {PLAN}"));
        return false;
    }
    if schedule.seed != plan.replay.seed {
        findings.problem(format!("{SCHEDULE}: its seed is not that of {PLAN}"));
    }
    let mut m = 0;
    for case in &schedule.cases {
        let noisy = case
            .series
            .iter()
            .filter(|series| series.compared && (!series.exact || plan.replay.replicas.is_some()));
        let intervals = |it: &Series| {
            pairs_with(plan, it).filter(|pair| it.is_timed_for(pair)).count()
                + squares_with(plan, it).count()
        };
        m += noisy.map(intervals).sum::<usize>() as u64;
        if case.rounds.len() + case.looks.len() + case.padding.len() > 0 {
            let outcome = check_rounds(plan, case).and_then(|()| check_looks(plan, case));
            findings.note(outcome, || format!("{SCHEDULE}: case {}", case.case));
            findings.count("rounds", case.rounds.len());
        }
    }
    if schedule.m != m {
        findings.problem(format!("{SCHEDULE}: m is {}, and its series make it {m}", schedule.m));
    }
    findings.len() == before
}

/// The pairs whose two arms both have the series.
pub fn pairs_with<'a>(plan: &'a Plan, series: &'a Series) -> impl Iterator<Item = &'a Pair> {
    let has = |arm: &str| series.is_of(arm);
    plan.pairs.iter().filter(move |pair| has(&pair.arm) && has(&pair.against))
}

pub fn squares_with<'a>(plan: &'a Plan, series: &'a Series) -> impl Iterator<Item = &'a Square> {
    let squares = plan.groups.iter().flat_map(|group| &group.squares);
    squares.filter(|square| square.arms.iter().all(|arm| series.is_of(arm)))
}

/// The fewest units that give an interval at this level.
pub fn least_units(level: f64) -> u64 {
    (1..2000).find(|units| 2f64.powi(1 - units) <= level).unwrap_or(2000) as u64
}

/// The rounds after which every arm has had every place equally often.
pub fn rounds_per_cycle(plan: &Plan) -> usize {
    match &plan.replay.order {
        Order::Mirrored => 2,
        Order::Random => 1,
        Order::All => (1..=plan.arms.len()).fold(1, usize::saturating_mul),
        Order::Listed(rounds) => rounds.len(),
    }
}

fn check_rounds(plan: &Plan, case: &CaseSchedule) -> Checked {
    let (replay, rounds) = (&plan.replay, case.rounds.len());
    if let Some(asked) = replay.rounds {
        demand!(asked as usize == rounds, "it has {rounds} rounds, and {PLAN} asks for {asked}");
    }
    let whole = rounds > 0 && rounds.is_multiple_of(rounds_per_cycle(plan));
    demand!(whole, "{rounds} rounds do not make whole blocks or cycles");
    let arms: Vec<&str> = plan.arms.iter().map(|arm| arm.name.as_str()).collect();
    let seeded = |block: usize, rest: &str| {
        Digest::of(format!("{}\0{}\0{block}\0{rest}", replay.seed, case.case))
    };
    let mut order = arms.clone();
    for (round, listed) in case.rounds.iter().enumerate() {
        match &replay.order {
            Order::Mirrored if round % 2 == 1 => order.reverse(),
            Order::Mirrored => order.sort_by_key(|arm| seeded(round / 2, arm)),
            Order::Random => order.sort_by_key(|arm| seeded(round, arm)),
            Order::All => order = permutation(&arms, round),
            Order::Listed(cycle) => {
                order = cycle[round % cycle.len()].iter().map(String::as_str).collect();
            }
        }
        demand!(listed[..] == order, "round {round} should have the order {}", order.join(", "));
    }
    let padding = (0..rounds / rounds_per_block(&replay.order)).map(|block| {
        let [a, b, c, d, ..] = seeded(block, "\0").0;
        u32::from_be_bytes([a, b, c, d]) % 4096
    });
    demand!(case.padding.iter().copied().eq(padding), "its padding does not follow from the seed");
    Ok(())
}

/// The permutation with this lexicographic rank, counted round and round.
fn permutation<T: Copy>(items: &[T], mut rank: usize) -> Vec<T> {
    let mut digits = Vec::with_capacity(items.len());
    for base in 1..=items.len() {
        digits.push(rank % base);
        rank /= base;
    }
    let mut left = items.to_vec();
    digits.into_iter().rev().map(|digit| left.remove(digit)).collect()
}

fn check_looks(plan: &Plan, case: &CaseSchedule) -> Checked {
    let (last, early) = case.looks.split_last().ok_or_else(|| wrong!("it has no look"))?;
    demand!(last.rounds as usize == case.rounds.len(), "its last look is not after all rounds");
    demand!(early.len() < MAX_LOOKS, "it has more than {MAX_LOOKS} looks");
    demand!(
        early.is_empty() || plan.replay.stop != Stop::Fixed,
        "it has early looks, and {PLAN} fixes the rounds"
    );
    let cycle = rounds_per_cycle(plan);
    demand!(
        case.looks.is_sorted_by(|a, b| a.rounds < b.rounds)
            && early.iter().all(|at| at.rounds > 0 && (at.rounds as usize).is_multiple_of(cycle)),
        "its looks are not at rising ends of blocks or cycles"
    );
    let pass = plan.replay.replicas.unwrap_or(1) as usize * rounds_per_block(&plan.replay.order);
    demand!(case.looks[0].rounds as usize >= pass, "it has a look before each replica had a block");
    let least =
        plan.replay.min_rounds.filter(|_| plan.replay.rounds.is_none() || !early.is_empty());
    demand!(Some(case.looks[0].rounds) >= least, "it has a look before `min_rounds`");
    let alpha = 1.0 - plan.analysis.confidence;
    let shared = if early.is_empty() { 0.0 } else { alpha / 10.0 };
    demand!(
        early.iter().all(|look| agree(look.alpha, shared / early.len() as f64))
            && agree(last.alpha, alpha - shared),
        "its looks do not share the error rate as they must"
    );
    Ok(())
}

/// The series of a case must be those that its verify visits reported. An arm that has no passed
/// visit is taken to have them all.
pub fn check_series(
    plan: &Plan,
    case: &CaseSchedule,
    verified: &[Visit],
    reached: Option<&Reached>,
) -> Checked {
    let passed = || verified.iter().filter(|visit| visit.status == VisitStatus::Ok);
    let mut reported = BTreeMap::new();
    for visit in passed() {
        for (benchmark, metric, _) in visit.series().filter(|(.., values)| !values.is_empty()) {
            reported.entry((benchmark, metric)).or_insert(visit.units.get(metric));
        }
    }
    let presumed = reported.is_empty();
    if presumed {
        let named = plan.measure.metrics.iter().map(String::as_str);
        reported.extend(named.map(|metric| ((None, metric), None)));
        if reported.is_empty() {
            reported.insert((None, "time"), None);
        }
    }
    let warns = |visit: &Visit| visit.checks.iter().any(|it| matches!(it.found, Found::Warning(_)));
    let reached = reached.filter(|_| !presumed && !verified.iter().any(warns));
    for series in case.series.iter() {
        let (benchmark, metric) = (series.benchmark.as_deref(), series.metric.as_str());
        let told = reported.remove(&(benchmark, metric));
        let told =
            told.ok_or_else(|| wrong!("it lists {metric}, which no verify visit reported"))?;
        let having = plan.arms.iter().map(|arm| &arm.name).filter(|arm| {
            passed()
                .all(|visit| visit.arm != **arm || visit.samples_of(benchmark, metric).is_some())
        });
        demand!(having.eq(&series.arms), "it is wrong about the arms that have {metric}");
        check_description(plan, series, told, presumed)?;
        let touches = reached.map(|it| it.of(benchmark));
        let is_due = series.touches.iter().eq(touches.into_iter().flatten())
            && series.skipped == touches.is_some_and(|it| plan.skips(it));
        demand!(is_due, Reach => "the journal says otherwise of what reaches {}", benchmark.unwrap_or(metric));
    }
    match reported.into_keys().next() {
        Some((_, metric)) => Err(wrong!("it lacks {metric}, which a verify visit reported")),
        None => Ok(()),
    }
}

/// The plan has the first word on a metric, and the harness the second.
fn check_description(
    plan: &Plan,
    series: &Series,
    told: Option<&Described>,
    presumed: bool,
) -> Checked {
    let metric = &series.metric;
    let declared = plan.metrics.get(metric);
    let unit = declared.map(|metric| &metric.unit).filter(|unit| !unit.is_empty());
    let unit = unit.or(told.map(|told| &told.unit)).map_or("", String::as_str);
    let better = declared.map(|metric| metric.better).or(told.map(|told| told.better));
    let compared = match &plan.measure.metrics[..] {
        [] => presumed || told.is_some_and(|told| told.main),
        named => named.contains(metric),
    } && (presumed || plan.measure.wants(series.benchmark.as_deref()));
    demand!(series.unit == unit, "the unit of {metric} should be {unit:?}");
    demand!(series.better == better.unwrap_or_default(), "the direction of {metric} is wrong");
    let exact = declared.is_some_and(|metric| metric.exact);
    demand!(series.exact == exact, "`exact` should be {exact} for {metric}");
    demand!(series.compared == compared, "`compared` should be {compared} for {metric}");
    Ok(())
}

/// The arms of each group that report a series, where that is its base and some other.
pub fn entrants<'p>(
    plan: &'p Plan,
    series: &'p Series,
) -> impl Iterator<Item = (&'p Group, Vec<&'p str>)> {
    let has = |arm: &&String| series.compared && series.is_of(arm);
    let groups = plan.groups.iter().filter(move |it| !it.is_screen && has(&&it.arms[0]));
    let groups =
        groups.map(move |it| (it, Vec::from_iter(it.arms.iter().filter(has).map(String::as_str))));
    groups.filter(|(_, arms)| arms.len() > 1)
}

/// The pairs that share the error rate of the rankings.
pub fn ranked_pairs(Evidence { plan, schedule, .. }: &Evidence) -> u64 {
    let series = schedule.cases.iter().flat_map(|case| case.series.iter());
    let noisy = series.filter(|series| !series.exact || plan.replay.replicas.is_some());
    let sizes = noisy.flat_map(|series| entrants(plan, series)).map(|(_, arms)| arms.len() as u64);
    sizes.map(|arms| arms * (arms - 1) / 2).sum()
}

#[cfg(test)]
mod tests {
    use super::permutation;

    #[test]
    fn permutations_come_in_lexicographic_order_and_start_over() {
        let word = |rank| permutation(&['a', 'b', 'c'], rank).into_iter().collect::<String>();
        let words: Vec<String> = (0..7).map(word).collect();
        assert_eq!(words, ["abc", "acb", "bac", "bca", "cab", "cba", "abc"]);
    }
}
