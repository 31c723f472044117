//! What code layout has to do with a verdict: with `relink`, and without it.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;

use oneknob_format::records::{
    AS_BUILT_ROUNDS, Comparison, Content, LedgerItem, Record, Stage, TaskId, Verdict, Visit,
    WarningKind, Work,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::words;
use crate::ratios::{self, change};

/// Layout alone seldom moves a time by more than this ratio.
const SMALL: f64 = 1.1;
/// The files that are opened at most, to see whether a step made machine code.
const MOST_OPENED: usize = 200;
const MOST_NAMED: usize = 2;

pub fn notes(sealed: &Sealed) -> Vec<String> {
    let rows = sealed.results.comparisons.iter();
    let margin = sealed.plan.analysis.margin;
    if sealed.results.warnings.iter().any(|it| it.kind == WarningKind::LayoutNotVaried) {
        return Vec::from_iter(not_varied(rows.filter(|row| is_small(row)).count()));
    }
    let odd = Vec::from_iter(rows.filter(|row| disagrees(row, margin) == Some(true)));
    let visits = if odd.is_empty() { Vec::new() } else { visits_as_built(sealed) };
    let steady = odd.into_iter().filter(|row| disagrees_in_every_round(row, &visits) == Some(true));
    let mut notes = Vec::from_iter(steady.filter_map(disagreement));
    if notes.len() > MOST_NAMED + 1 {
        let more = notes.drain(MOST_NAMED..).count();
        notes.push(format!("the same holds for {more} more"));
    }
    notes.into_iter().chain(one_layout(sealed)).collect()
}

fn is_small(row: &Comparison) -> bool {
    matches!(row.verdict, Verdict::Better | Verdict::Worse)
        && !row.exact
        && row.change().is_some_and(|ratio| ratio.max(1.0 / ratio) < SMALL)
}

/// Which of the files was timed is not known, so nothing is claimed for any.
fn not_varied(small: usize) -> Option<String> {
    (small > 0).then(|| {
        format!(
            "code layout alone could explain {} of under 10%, since `relink` could not vary all \
             that was built. The warnings say why",
            count(small, "verdict")
        )
    })
}

/// Whether the steps' own binaries lie outside the interval, and do not show what the verdict says.
fn disagrees(row: &Comparison, margin: f64) -> Option<bool> {
    // The few rounds as built say nothing of rare runs.
    let ranked = row.interval.filter(|_| row.total_interval.is_none());
    let (built, [low, high], edge) = (row.as_built?, ranked?, 1.0 + margin);
    let side = |ratio: f64| i8::from(ratio > edge) - i8::from(ratio < 1.0 / edge);
    let has_direction = matches!(row.verdict, Verdict::Better | Verdict::Worse);
    let shown = i8::from(has_direction && low > 1.0) - i8::from(has_direction && high < 1.0);
    Some(side(built) != shown && (built > high * edge || built < low / edge))
}

fn visits_as_built(sealed: &Sealed) -> Vec<Visit> {
    let visits = sealed.cohort.records().into_iter().flatten().filter_map(|record| match record {
        Ok(Record::Visit(visit)) if visit.stage == Stage::AsBuilt => Some(*visit),
        _ => None,
    });
    visits.collect()
}

/// Noise alone puts all the rounds as built on one side of the interval less than once in 128 times.
fn disagrees_in_every_round(row: &Comparison, visits: &[Visit]) -> Option<bool> {
    let value = |arm: &str, round| {
        // The stage starts over if it is cut short, so the last visit counts.
        let visit =
            visits.iter().rfind(|it| (&*it.case, &*it.arm, it.round) == (&row.case, arm, round));
        Some(oneknob_stats::mean(visit?.samples_of(row.benchmark.as_deref(), &row.metric)?))
    };
    let ratio = |round| Some(value(&row.arm, round)? / value(&row.against, round)?);
    let ratios: Vec<f64> = (0..AS_BUILT_ROUNDS).map(ratio).collect::<Option<_>>()?;
    let [low, high] = row.interval?;
    Some(ratios.iter().all(|it| *it > high) || ratios.iter().all(|it| *it < low))
}

fn disagreement(row: &Comparison) -> Option<String> {
    Some(format!(
        "{}: as built, {} reads {} against {}, which disagrees with the {} over all layouts. So \
         this one build owes its time to its layout, and the next build may not share that",
        words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric),
        row.arm,
        change(row.as_built?),
        row.against,
        ratios::range(row.estimate, row.interval?),
    ))
}

fn one_layout(sealed: &Sealed) -> Option<String> {
    let small =
        sealed.results.comparisons.iter().filter(|it| is_small(it) && it.as_built.is_none());
    let arms: HashSet<&str> = small.clone().map(|row| &*row.arm).collect();
    let step = compiling_step(sealed, &arms)?;
    Some(format!(
        "code layout alone could explain {} of under 10%, since each arm was linked once. To rule \
         that out, write `relink = true` in [steps.{step}]",
        count(small.count(), "verdict")
    ))
}

/// The name of a step that made machine code, and that made it apart for one of these arms.
fn compiling_step(sealed: &Sealed, arms: &HashSet<&str>) -> Option<String> {
    let plan = &sealed.plan;
    let mut own: BTreeSet<&TaskId> = BTreeSet::new();
    for case in plan.cases.iter().filter(|_| !arms.is_empty()) {
        for setup in case.setups.iter().filter(|setup| arms.contains(&*setup.arm)) {
            let is_shared = |id: &TaskId| case.setups.iter().all(|other| other.needs.contains(id));
            own.extend(setup.needs.iter().filter(|id| !is_shared(id)));
        }
    }
    let steps =
        plan.tasks.iter().filter(|it| matches!(it.work, Work::Step(_)) && own.contains(&it.id));
    let names: std::collections::HashMap<_, _> = steps.map(|task| (&task.id, &task.name)).collect();
    let receipts = sealed.cohort.ledger().ok().filter(|_| !names.is_empty())?;
    let programs = receipts.flatten().flat_map(|item| {
        let LedgerItem::Task(task) = item else { return Vec::new() };
        let Some(name) = names.get(&task.receipt.id) else { return Vec::new() };
        let files = task.files.iter().filter(|file| matches!(file.is, Content::Executable(_)));
        files.map(|file| (*name, format!("{}/{}", task.receipt.id, file.path))).collect()
    });
    let is_code = |path: &str| {
        let mut magic = [0; 4];
        let read = sealed.cohort.open_file(path).and_then(|mut file| file.read_exact(&mut magic));
        read.is_ok() && matches!(&magic, b"\x7fELF" | b"\xcf\xfa\xed\xfe")
    };
    programs.take(MOST_OPENED).find(|(_, path)| is_code(path)).map(|(name, _)| name.to_string())
}
