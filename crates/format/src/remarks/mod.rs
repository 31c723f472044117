//! Making warnings. The analysis and the audit each work out what there is to say, and both say it
//! through these.

mod cautions;
mod words;

pub use cautions::{Cautions, of_tasks, of_visits};
pub use words::{TO_ACCEPT_A_FAILED_HEAD, wording, words};

use std::collections::{BTreeMap, BTreeSet};

use crate::records::{
    Blob, Comparison, DEVICE_TIME, Excess, Kind, Node, OutsideFile, Pair, Plan, Remark, Results,
    Row, RowRemark, Series, Text, Verdict, Warning, WarningKind,
};

fn warning(kind: WarningKind, case: Option<&str>, remark: Remark) -> Warning {
    Warning { kind, case: case.map(str::to_owned), message: words(&remark), remark: Some(remark) }
}

/// Puts the warnings of stored results into today's words.
pub fn reword(results: &mut Results) {
    for warning in &mut results.warnings {
        warning.remark.iter().for_each(|remark| warning.message = words(remark));
    }
    if !results.downgrade_remarks.is_empty() {
        results.downgrades = results.downgrade_remarks.iter().map(words).collect();
    }
}

fn row_of(Comparison { case, benchmark, metric, unit, .. }: &Comparison) -> Row {
    Row {
        case: case.clone(),
        benchmark: benchmark.clone(),
        metric: metric.clone(),
        unit: unit.clone(),
    }
}

/// `remark` gets the arm and its base.
fn of_comparison(
    kind: WarningKind,
    row: &Comparison,
    remark: impl FnOnce(String, String) -> RowRemark,
) -> Warning {
    let remark = remark(row.arm.clone(), row.against.clone());
    warning(kind, Some(&row.case), Remark::OfRow(row_of(row), remark))
}

fn of_series(kind: WarningKind, case: &str, series: &Series, remark: RowRemark) -> Warning {
    let Series { benchmark, metric, unit, .. } = series.clone();
    warning(
        kind,
        Some(case),
        Remark::OfRow(Row { case: case.into(), benchmark, metric, unit }, remark),
    )
}

/// What the manifest itself warns of: its `caveats`, and what it names in `left_out`.
pub fn of_manifest(plan: &Plan) -> impl Iterator<Item = Warning> {
    let caveat = |text: &String| warning(WarningKind::Caveat, None, Remark::Caveat(text.clone()));
    let left_out =
        |what: &String| warning(WarningKind::LeftOut, None, Remark::NotTimed(what.clone()));
    plan.caveats.iter().map(caveat).chain(plan.left_out.iter().map(left_out))
}

pub fn idle_pair(pair: &Pair) -> Warning {
    warning(WarningKind::NothingCompared, None, Remark::NothingInCommon(pair.clone()))
}

pub fn unverified(cases: &[&str]) -> Option<Warning> {
    let remark = Remark::Unverified { case: cases.first()?.to_string(), among: cases.len() };
    Some(warning(WarningKind::Unverified, None, remark))
}

pub fn control_differs(row: &Comparison) -> Warning {
    let remark = |arm, against| RowRemark::ControlDiffers { arm, against, verdict: row.verdict };
    of_comparison(WarningKind::Control, row, remark)
}

pub fn unlike_exits(case: &str, arms: [(&str, &BTreeSet<i32>); 2]) -> Warning {
    let arms = arms.map(|(arm, codes)| (arm.to_owned(), codes.clone()));
    warning(WarningKind::ExitCodes, Some(case), Remark::UnlikeExits { case: case.into(), arms })
}

pub fn unlike_rates(
    case: &str,
    pair: &Pair,
    code: i32,
    times: [usize; 2],
    visits: usize,
) -> Warning {
    let remark = Remark::UnlikeRates { case: case.into(), pair: pair.clone(), code, times, visits };
    warning(WarningKind::ExitCodes, Some(case), remark)
}

/// An arm that wrote to stderr in these cases, and one that never did there.
pub fn lone_stderr(arms: [&str; 2], cases: &[(&str, Blob)]) -> Option<Warning> {
    let ([loud, quiet], (case, log)) = (arms.map(str::to_owned), *cases.first()?);
    let (among, log) = (cases.len(), log.sha256);
    let remark = Remark::LoneStderr { case: case.into(), among, loud, quiet, log };
    Some(warning(WarningKind::Stderr, Some(case), remark))
}

pub fn identical_builds(pair: &Pair, steps: &[&str]) -> Warning {
    let (pair, steps) = (pair.clone(), steps.iter().map(|step| step.to_string()).collect());
    warning(WarningKind::IdenticalArtifacts, None, Remark::IdenticalBuilds { pair, steps })
}

pub fn broken_rule(case: &str, arm: &str, why: &str) -> Warning {
    let remark = Remark::BrokenRule { case: case.into(), arm: arm.into(), why: why.into() };
    warning(WarningKind::Output, Some(case), remark)
}

pub fn no_ratio(rows: &[&Comparison]) -> Option<Warning> {
    let remark = Remark::NoRatio { row: row_of(rows.first()?), among: rows.len() };
    Some(warning(WarningKind::NoRatio, None, remark))
}

pub fn rare_runs(row: &Comparison) -> Option<Warning> {
    let (total, typical) = (row.total_interval.and(row.total_ratio)?, row.estimate?);
    let remark = |arm, against| RowRemark::RareRuns { arm, against, total, typical };
    Some(of_comparison(WarningKind::RareRuns, row, remark))
}

pub fn within_offset(row: &Comparison, slack: f64) -> Warning {
    let remark = |arm, against| RowRemark::WithinOffset { arm, against, slack };
    of_comparison(WarningKind::ClockOffset, row, remark)
}

/// Each case that was taken up again, with how often and why.
pub fn abandoned(cases: &[(&str, u32, &BTreeSet<String>)]) -> Option<Warning> {
    let (case, _, reasons) = *cases.first()?;
    let attempts = cases.iter().map(|(_, attempts, _)| u64::from(*attempts)).sum();
    let (among, reasons) = (cases.len(), reasons.clone());
    let remark = Remark::Abandoned { case: case.into(), among, attempts, reasons };
    Some(warning(WarningKind::Abandoned, None, remark))
}

/// `worst` is the case in which the host went furthest, if any one case went past the limit. `over`
/// of the study's `cases` did.
pub fn disturbed(excess: Excess, worst: Option<&str>, over: usize, cases: usize) -> Warning {
    let named = worst.filter(|_| cases > 1).map(str::to_owned);
    warning(WarningKind::Host, worst, Remark::Disturbed { excess, worst: named, among: over })
}

pub fn unwatched(case: &str) -> Warning {
    warning(WarningKind::Host, Some(case), Remark::CpuUseUnknown { case: case.into() })
}

/// `None` if the nodes that timed something would all be described alike.
pub fn unlike_nodes<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<Warning> {
    let mut kinds: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for Node { name, host } in nodes {
        let gigabytes = (host.memory_bytes as f64 / 1073741824.0).round();
        let kind = format!("{} x {}, {gigabytes} GiB, kernel {}", host.cpus, host.cpu, host.kernel);
        kinds.entry(kind).or_default().insert(name.clone());
    }
    (kinds.len() > 1).then(|| warning(WarningKind::UnlikeNodes, None, Remark::UnlikeNodes(kinds)))
}

pub fn source_note(source: &str, note: &str) -> Warning {
    warning(
        WarningKind::Source,
        None,
        Remark::SourceNote { source: source.into(), note: note.into() },
    )
}

pub fn unpinned_links(source: &str, links: &[String]) -> Warning {
    let remark = Remark::UnpinnedLinks { source: source.into(), links: links.to_vec() };
    warning(WarningKind::Source, None, remark)
}

pub fn unpinned_directory(cwd: &Text) -> Warning {
    warning(WarningKind::Source, None, Remark::UnpinnedDirectory(cwd.clone()))
}

pub fn outside_data(files: &[OutsideFile]) -> Option<Warning> {
    let data = files.iter().filter(|file| file.data).map(|file| file.path.clone());
    let (files, among) = (data.clone().take(3).collect(), data.count());
    (among > 0).then(|| warning(WarningKind::Source, None, Remark::OutsideData { files, among }))
}

pub fn fixed_order() -> Warning {
    warning(WarningKind::FixedOrder, None, Remark::FixedOrder)
}

pub fn too_few_rounds(rounds: u64, least: u64) -> Warning {
    warning(WarningKind::TooFewRounds, None, Remark::TooFewRounds { rounds, least })
}

pub fn tracing() -> Warning {
    warning(WarningKind::Tracing, None, Remark::Tracing)
}

pub fn drift(case: &str, series: &Series, arm: &str, ratio: f64) -> Warning {
    of_series(WarningKind::Drift, case, series, RowRemark::Drift { arm: arm.into(), ratio })
}

pub fn two_modes(case: &str, series: &Series, arm: &str, modes: [f64; 2]) -> Warning {
    of_series(WarningKind::TwoModes, case, series, RowRemark::TwoModes { arm: arm.into(), modes })
}

pub fn position(case: &str, series: &Series, pair: &Pair, ratio: f64) -> Warning {
    of_series(
        WarningKind::Position,
        case,
        series,
        RowRemark::Position { pair: pair.clone(), ratio },
    )
}

pub fn failed_pipe(case: &str, pair: &Pair, code: i32) -> Warning {
    let remark = Remark::FailedPipe { case: case.into(), pair: pair.clone(), code };
    warning(WarningKind::FailedPipe, Some(case), remark)
}

pub fn changed_output(case: &str, pair: &Pair, output: &str) -> Warning {
    let remark =
        Remark::ChangedOutput { case: case.into(), pair: pair.clone(), output: output.into() };
    warning(WarningKind::ChangedOutput, Some(case), remark)
}

/// For each comparison that is decided one way on the device, and another with its dispatch.
pub fn dispatch_matters(plan: &Plan, comparisons: &[Comparison]) -> Vec<Warning> {
    let decided = |row: &Comparison| {
        Some(row.verdict).filter(|it| !matches!(it, Verdict::Inconclusive | Verdict::Failed))
    };
    let cases = comparisons.chunk_by(|a, b| a.case == b.case);
    let on_device = cases.filter(|_| plan.measure.kind == Kind::Python).flat_map(|rows| {
        rows.iter().filter(|row| row.metric == DEVICE_TIME).map(move |row| (row, rows))
    });
    let disagreements = on_device.filter_map(|(row, rows)| {
        let is_twin = |it: &&Comparison| {
            (&*it.metric, &it.arm, &it.against) == ("wall", &row.arm, &row.against)
        };
        let (device, host) = (decided(row)?, decided(rows.iter().find(is_twin)?)?);
        let remark = |arm, against| RowRemark::Dispatch { arm, against, device, host };
        (device != host).then(|| of_comparison(WarningKind::Device, row, remark))
    });
    disagreements.collect()
}
