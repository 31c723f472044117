//! The `warnings` and `downgrades` of `results.json`, worked out again.
//!
//! The figures and verdicts that they build on have been checked before. A new kind of warning is
//! expected only from the `rules` on that brought it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use oneknob_format::records::{
    Against, ArmRole, Check, Comparison, Content, Format, Kind, Pair, Plan, Qualification, Remark,
    Results, Setup, Target, Task, TaskId, TreeEntry, Verdict, Warning, Work, older,
};
use oneknob_format::remarks;
use oneknob_format::text::nanoseconds_in;

use super::case_visits::CaseVisits;
use super::conduct::{Conduct, is_noisy};
use super::evidence::Evidence;
use super::findings::{Checked, demand, wrong};
use super::schedule::{least_units, rounds_per_block, rounds_per_cycle};
use super::{doubts, habits, shapes};

/// What a reader must be told.
pub struct Expected {
    downgrades: Vec<Remark>,
    warnings: Vec<Warning>,
}

/// A case that has results.
#[derive(Clone, Copy)]
struct Ended<'a> {
    id: &'a str,
    course: &'a CaseVisits<'a>,
    conduct: &'a Conduct,
}

impl Expected {
    pub fn of(evidence: &Evidence, courses: &[CaseVisits], conducts: &[Conduct]) -> Expected {
        let Evidence { plan, results, .. } = evidence;
        let rows = results.arms.chunk_by(|a, b| a.case == b.case);
        let with_results: HashSet<&str> = rows.map(|rows| &*rows[0].case).collect();
        let cases = courses.iter().zip(conducts);
        let ended = cases.map(|(course, conduct)| Ended { id: &course.case.id, course, conduct });
        let ended: Vec<Ended> = ended.filter(|case| with_results.contains(case.id)).collect();

        let timed: Vec<&CaseVisits> = ended.iter().map(|case| case.course).collect();
        let (mut warnings, mut downgrades) = (doubts::find(evidence, courses, &timed), Vec::new());
        if plan.qualification == Qualification::Qualified {
            downgrades.extend(results.failures.first().map(|_| Remark::RunFailed));
            downgrades.extend(warnings.drain(..).filter_map(|doubt| doubt.remark));
        }
        warnings.extend(of_tasks(evidence));
        warnings.extend(of_journal(evidence, conducts));
        warnings.extend(of_design(evidence, &ended));
        for case in &ended {
            let rates = || unlike_rates(plan, case).filter(|_| results.rules >= 2);
            warnings.extend(unlike_exits(plan, case).or_else(rates));
            warnings.extend(patterns(evidence, case));
        }
        warnings.extend(remarks::dispatch_matters(plan, &results.comparisons));
        warnings.extend(within_offsets(evidence, &ended));
        if results.rules >= 2 {
            warnings.extend(lone_stderr(plan, &ended));
            let blind = ended.iter().filter(|case| compares_nothing(plan, case.course));
            warnings.extend(remarks::unverified(&Vec::from_iter(blind.map(|case| case.id))));
        }
        if results.rules >= 3 {
            warnings.extend(results.comparisons.iter().filter_map(remarks::rare_runs));
            let tasks = plan.tasks.iter().map(|task| (&task.id, task)).collect();
            for Ended { course, conduct, .. } in &ended {
                warnings.extend(habits::warnings(evidence, &tasks, course.case, &conduct.habits));
            }
        }
        Expected { downgrades, warnings }
    }

    /// Holds the downgrades of `results`, and these warnings, against what is expected, in any order.
    /// Returns how many lines it checked.
    ///
    /// Remarks are compared by today's words for them, which round each figure as it is shown.
    pub fn check(&self, results: &Results, warnings: &[Warning]) -> Checked<usize> {
        let words = |remark: &Remark| older::words(results.rules, remark, remarks::words(remark));
        let has_data = results.rules >= 3;
        let said = |it: &Warning| match &it.remark {
            Some(remark) => words(remark),
            None => it.message.clone(),
        };
        let downgrades = match has_data {
            true => results.downgrade_remarks.iter().map(words).collect(),
            false => results.downgrades.clone(),
        };
        let mut surplus: BTreeMap<_, isize> = BTreeMap::new();
        let expected = Vec::from_iter(self.downgrades.iter().map(words));
        for (sign, downgrades, warnings) in
            [(-1, &expected, &*self.warnings), (1, &downgrades, warnings)]
        {
            let downgrades = downgrades.iter().map(|line| ("downgrades", line.clone(), None));
            let warnings =
                warnings.iter().map(|it| ("warnings", said(it), Some((it.kind, &it.case))));
            downgrades.chain(warnings).for_each(|line| *surplus.entry(line).or_default() += sign);
        }
        if let Some(((list, message, _), _)) = surplus.iter().find(|(_, count)| **count < 0) {
            return Err(wrong!(Warning => "`{list}` lacks one that the evidence gives: {message}"));
        }
        for ((list, message, _), count) in &surplus {
            demand!(*count == 0, Warning => "`{list}` has one that nothing accounts for: {message}");
        }
        let is_whole = warnings.iter().all(|it| it.remark.is_some() == has_data)
            && results.downgrade_remarks.len()
                == if has_data { results.downgrades.len() } else { 0 };
        demand!(is_whole, Warning => "its warnings and downgrades have data from rules 3 on, and only then");
        // No report shows the stored words of another release, and only that release could check them.
        if results.wording == Some(remarks::wording()) {
            let stored = warnings.iter().map(|it| ("warnings", &it.message, said(it)));
            let lines = results.downgrades.iter().zip(&downgrades);
            for (list, stored, due) in
                stored.chain(lines.map(|(it, due)| ("downgrades", it, due.clone())))
            {
                demand!(*stored == due, Warning => "`{list}` lacks the words that its data gives: {due}");
            }
        }
        Ok(downgrades.len() + warnings.len())
    }
}

/// The positions of a pair's two arms, which the plan is known to have.
fn places(plan: &Plan, pair: &Pair) -> [usize; 2] {
    [&pair.arm, &pair.against].map(|arm| plan.arm_index(arm).unwrap_or(0))
}

fn of_tasks(evidence: &Evidence) -> Vec<Warning> {
    let Evidence { plan, ledger, .. } = evidence;
    let mut notes = BTreeSet::new();
    for task in &plan.tasks {
        let (Work::Source(_), Some(receipt)) = (&task.work, ledger.receipt(&task.id)) else {
            continue;
        };
        // The last note is then about those links, which are among the doubts.
        let has_links = receipt.source.as_ref().is_some_and(|it| !it.unpinned_links.is_empty());
        let others = receipt.notes.len().saturating_sub(has_links.into());
        notes.extend(receipt.notes[..others].iter().map(|note| (&task.name, note)));
    }
    let mut found = remarks::of_tasks(plan, |id| ledger.receipt(id));
    found.extend(notes.into_iter().map(|(source, note)| remarks::source_note(source, note)));
    let tasks: HashMap<&TaskId, &Task> = plan.tasks.iter().map(|task| (&task.id, task)).collect();
    for pair in plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant) {
        let twins = twins(evidence, &tasks, pair);
        found.extend(twins.iter().map(|steps| remarks::identical_builds(pair, steps)));
    }
    found
}

/// The names of the tasks in which a pair's arms differ, for the cases in which all came out alike.
fn twins<'a>(
    evidence: &'a Evidence,
    tasks: &HashMap<&TaskId, &'a Task>,
    pair: &Pair,
) -> BTreeSet<Vec<&'a str>> {
    let own = |setup: &'a Setup, other: &Setup| -> BTreeMap<&str, &TaskId> {
        let is_own = |id: &&TaskId| !other.needs.contains(id) && setup.model.as_ref() != Some(id);
        let own = setup.needs.iter().filter(is_own).filter_map(|id| tasks.get(id));
        own.map(|task| (&*task.name, &task.id)).collect()
    };
    let [arm, base] = places(&evidence.plan, pair);
    let setups = evidence.plan.cases.iter().map(|case| (&case.setups[arm], &case.setups[base]));
    let mut seen = HashSet::<Box<[&TaskId]>>::new();
    let distinct = setups.map(|(a, b)| (own(a, b), own(b, a))).filter(|(ours, theirs)| {
        !ours.is_empty() && seen.insert(ours.values().chain(theirs.values()).copied().collect())
    });
    let made = |id: &TaskId| made_by(evidence, tasks[id]).filter(|files| !files.is_empty());
    let alike = distinct.filter(|(ours, theirs)| {
        let is_twin = |(name, id): (&&str, &&TaskId)| {
            made(id).is_some_and(|files| theirs.get(name).and_then(|id| made(id)) == Some(files))
        };
        ours.iter().all(is_twin)
    });
    alike.map(|(ours, _)| ours.keys().copied().collect()).collect()
}

/// What a task kept. Beside a program that it built, what it only copied does not count.
fn made_by<'a>(
    Evidence { ledger, results, .. }: &'a Evidence,
    task: &Task,
) -> Option<Vec<&'a TreeEntry>> {
    let files = |id: &TaskId| ledger.tasks.get(id).map(|(finished, _)| &finished.files[..]);
    let start = match &task.work {
        Work::Step(step) => step.source.as_ref().and_then(files).unwrap_or_default(),
        _ => &[],
    };
    let start: HashMap<&str, &Content> = start.iter().map(|it| (&*it.path, &it.is)).collect();
    let kept = files(&task.id)?.iter();
    let new = Vec::from_iter(kept.clone().filter(|it| start.get(&*it.path) != Some(&&it.is)));
    let has_built = new.iter().any(|file| match results.rules {
        ..3 => matches!(file.is, Content::Executable(_)),
        _ => file.is_own_program(),
    });
    Some(if has_built { new } else { kept.collect() })
}

/// What the journal tells of any case, with results or without.
fn of_journal(Evidence { plan, ledger, .. }: &Evidence, conducts: &[Conduct]) -> Vec<Warning> {
    let mut found = remarks::of_visits(plan, conducts.iter().map(|conduct| &conduct.cautions));
    let (mut restarted, mut nodes) = (Vec::new(), BTreeSet::new());
    for (case, conduct) in plan.cases.iter().zip(conducts) {
        let broken = conduct.broken_rules.iter();
        found.extend(broken.map(|(arm, why)| remarks::broken_rule(&case.id, arm, why)));
        if conduct.attempts > 0 {
            restarted.push((&*case.id, conduct.attempts, &conduct.reasons));
        }
        nodes.extend(&conduct.nodes);
    }
    found.extend(remarks::abandoned(&restarted));
    found.extend(remarks::unlike_nodes(ledger.nodes.iter().filter(|it| nodes.contains(&it.name))));
    found
}

/// What kept the study from verdicts, or weakens all of them.
fn of_design(Evidence { plan, schedule, results, .. }: &Evidence, ended: &[Ended]) -> Vec<Warning> {
    let rows = || results.comparisons.iter();
    let busy: HashSet<_> = rows().map(|row| (&*row.arm, &*row.against)).collect();
    let idle = plan.pairs.iter().filter(|pair| !busy.contains(&(&pair.arm, &pair.against)));
    let mut found: Vec<_> =
        idle.map(remarks::idle_pair).chain(remarks::of_manifest(plan)).collect();
    found.extend(remarks::no_ratio(&Vec::from_iter(
        rows().filter(|row| row.lacks_ratio() && plan.compares_ratios()),
    )));
    if plan.measure.format == Format::ChromeTrace {
        found.push(remarks::tracing());
    }
    let fewest = ended.iter().filter_map(|case| case.course.rounds()).min();
    let Some(fewest) = fewest.filter(|_| schedule.m > 0) else { return found };
    if plan.replay.order.is_fixed() {
        found.push(remarks::fixed_order());
    }
    let level = (1.0 - plan.analysis.confidence) / schedule.m as f64;
    let least = least_units(level) as usize * rounds_per_block(&plan.replay.order);
    let least = least.checked_next_multiple_of(rounds_per_cycle(plan)).unwrap_or(usize::MAX);
    if fewest < least && plan.replay.replicas.is_none() {
        found.push(remarks::too_few_rounds(fewest as u64, least as u64));
    }
    found
}

fn unlike_exits(plan: &Plan, Ended { id, conduct, .. }: &Ended) -> Option<Warning> {
    let mut arms = plan.arms.iter().zip(&conduct.arms).map(|(arm, it)| (&*arm.name, &it.codes));
    let baseline = arms.next()?;
    Some(remarks::unlike_exits(id, [arms.find(|(_, codes)| *codes != baseline.1)?, baseline]))
}

fn unlike_rates(plan: &Plan, Ended { id, course, conduct }: &Ended) -> Option<Warning> {
    let rounds = course.rounds()?;
    // Every arm has the baseline's codes, or they would be said to exit differently.
    let codes = &conduct.arms.first()?.codes;
    let mut each = plan.pairs.iter().flat_map(|pair| codes.iter().map(move |code| (pair, *code)));
    each.find_map(|(pair, code)| {
        let count = |arm: usize| conduct.arms[arm].exits.iter().filter(|it| it.1 == code).count();
        let [ours, theirs] = places(plan, pair).map(count);
        let apart = ours.abs_diff(theirs) >= rounds.div_ceil(10);
        apart.then(|| remarks::unlike_rates(id, pair, code, [ours, theirs], rounds))
    })
}

fn lone_stderr(plan: &Plan, ended: &[Ended]) -> Vec<Warning> {
    let mut found = Vec::new();
    for pair in plan.pairs.iter().filter(|pair| pair.role != ArmRole::Reference) {
        let ([arm, base], mut alone) = (places(plan, pair), [Vec::new(), Vec::new()]);
        for Ended { id, conduct, .. } in ended {
            match [arm, base]
                .map(|arm| conduct.arms.get(arm).and_then(|timed| timed.log.as_deref().copied()))
            {
                [Some((_, log)), None] => alone[0].push((*id, log)),
                [None, Some((_, log))] => alone[1].push((*id, log)),
                _ => {}
            }
        }
        found.extend(remarks::lone_stderr([&pair.arm, &pair.against], &alone[0]));
        found.extend(remarks::lone_stderr([&pair.against, &pair.arm], &alone[1]));
    }
    found
}

fn compares_nothing(plan: &Plan, course: &CaseVisits) -> bool {
    let mut is_expected = plan.measure.kind != Kind::Reported;
    for (setup, visit) in course.case.setups.iter().zip(&course.verified) {
        for rule in setup.rules.iter() {
            let Target::Output(name) = &rule.target else { continue };
            let has_bytes = visit.outputs.get(name).is_some_and(|output| output.bytes > 0);
            let compares = rule.check != Check::None && rule.against != Against::Own && has_bytes;
            if compares || matches!(rule.check, Check::Checker(_) | Check::Patterns { .. }) {
                return false;
            }
            is_expected = true;
        }
    }
    is_expected && !plan.pairs.is_empty()
}

/// Drift and two modes in the first arm that shows each, and a dependence on position in any pair.
fn patterns(evidence: &Evidence, Ended { id, course, conduct }: &Ended) -> Vec<Warning> {
    let (plan, mut found) = (&evidence.plan, Vec::new());
    let timed = |arm: &str| conduct.arms.get(plan.arm_index(arm)?);
    for (index, series) in course.schedule.series.iter().enumerate().filter(|it| is_noisy(it.1)) {
        // Replicas are meant to differ, and the rounds go through them.
        let arms = || series.arms.iter().filter(|_| plan.replay.replicas.is_none());
        found.extend(arms().find_map(|arm| {
            let mut values = course.values(index, arm).to_vec();
            values.retain(|value| !value.is_nan());
            let (early, late) = values.split_at(values.len() / 2);
            Some(remarks::drift(id, series, arm, shapes::shift(early, late, 0.05)?))
        }));
        found.extend(arms().find_map(|arm| {
            let samples = timed(arm)?.samples.get(index)?.iter().map(|(_, sample)| *sample);
            let modes = shapes::two_modes(samples.collect(), evidence.results.rules)?;
            Some(remarks::two_modes(id, series, arm, modes))
        }));
        found.extend(plan.pairs.iter().filter_map(|pair| {
            let rounds = |arm| Some(course.values(index, arm).iter().zip(&timed(arm)?.positions));
            let mut ratios = [Vec::new(), Vec::new()];
            for ((ours, at), (theirs, other)) in rounds(&pair.arm)?.zip(rounds(&pair.against)?) {
                if !ours.is_nan() && !theirs.is_nan() {
                    ratios[usize::from(at > other)].push(ours / theirs);
                }
            }
            Some(remarks::position(id, series, pair, shapes::shift(&ratios[0], &ratios[1], 0.02)?))
        }));
    }
    found
}

/// Each verdict on a span between two clocks that their offset could explain.
fn within_offsets(Evidence { plan, results, .. }: &Evidence, ended: &[Ended]) -> Vec<Warning> {
    let mut widths: HashMap<&str, i128> = HashMap::new();
    for offset in &results.offsets {
        let width = widths.entry(&offset.case).or_default();
        *width = (offset.bound[1] - offset.bound[0]).max(*width);
    }
    let cases: HashMap<&str, _> =
        ended.iter().filter_map(|it| Some((it.id, (it.course, *widths.get(it.id)?)))).collect();
    let doubt = |row: &Comparison| {
        let (course, width) = cases.get(&*row.case)?;
        let readings = course.verified.iter().filter_map(|visit| visit.readings.get(&*row.metric));
        readings.flatten().find(|reading| reading.start_clock != reading.end_clock)?;
        let counter = plan.metrics.get(&*row.metric).map(|metric| &metric.counter);
        let frequency = counter.and_then(|counter| counter.frequency);
        let step = frequency.zip(nanoseconds_in(&row.unit)).map_or(1.0, |(hz, ns)| 1e9 / hz / ns);
        let slack = width.checked_shr(counter.map_or(0, |counter| counter.shift))? as f64 * step;
        let is_decided = matches!(row.verdict, Verdict::Better | Verdict::Worse);
        (is_decided && row.difference?.abs() <= slack).then(|| remarks::within_offset(row, slack))
    };
    results.comparisons.iter().filter_map(doubt).collect()
}
