//! The words of every warning.
//!
//! The analysis and the audit each work out what there is to say, and both say it through these, so
//! that the audit can hold a warning to the letter. The words are thus part of the format: to change
//! some, raise [`RULES`](crate::records::RULES) and keep the old ones for older rules.

mod cautions;
mod device;
mod habits;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

pub use cautions::{Cautions, of_tasks, of_visits};
pub use device::dispatch_matters;
pub use habits::{changed_output, code_of_failed_head, failed_head, failed_pipe};

use crate::cohort::visit_log_path;
use crate::records::{
    Blob, Comparison, Node, Pair, Plan, Series, Text, Verdict, Warning, WarningKind,
};
use crate::text::{change, count, percent, quantity};

/// The first of the `downgrades` of a qualified run that failed.
pub const RUN_FAILED: &str = "the run failed";

fn general(kind: WarningKind, message: impl Into<String>) -> Warning {
    Warning { kind, case: None, message: message.into() }
}

fn in_case(kind: WarningKind, case: &str, message: String) -> Warning {
    Warning { kind, case: Some(case.to_owned()), message }
}

/// "wall of case small", with the benchmark if there is one.
fn subject(case: &str, benchmark: &Option<String>, metric: &str) -> String {
    let benchmark = benchmark.as_ref().map(|name| format!("{name} in ")).unwrap_or_default();
    format!("{metric} of {benchmark}case {case}")
}

fn of_row(kind: WarningKind, row: &Comparison, what: String) -> Warning {
    in_case(kind, &row.case, format!("{}: {what}", subject(&row.case, &row.benchmark, &row.metric)))
}

fn of_series(kind: WarningKind, case: &str, series: &Series, what: String) -> Warning {
    in_case(kind, case, format!("{}: {what}", subject(case, &series.benchmark, &series.metric)))
}

/// What follows the one that is named of several.
fn and_more(all: usize) -> String {
    if all > 1 { format!(" and {} more", all - 1) } else { String::new() }
}

fn joined(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}

/// What the manifest itself warns of: its `caveats`, and what it names in `left_out`.
pub fn of_manifest(plan: &Plan) -> impl Iterator<Item = Warning> {
    let caveats = plan.caveats.iter().map(|caveat| general(WarningKind::Caveat, caveat));
    let left_out = |what| general(WarningKind::LeftOut, format!("not timed: {what}"));
    caveats.chain(plan.left_out.iter().map(left_out))
}

pub fn idle_pair(Pair { arm, against, .. }: &Pair) -> Warning {
    let message = format!("{arm} and {against} report no benchmark and metric in common");
    general(WarningKind::NothingCompared, message)
}

pub fn unverified(cases: &[&str]) -> Option<Warning> {
    let message = format!(
        "nothing was compared on case {}{}, since its outputs are empty or not checked, so an arm \
         may have skipped the work; print a result, or list a file in `outputs`",
        cases.first()?,
        and_more(cases.len())
    );
    Some(general(WarningKind::Unverified, message))
}

pub fn control_differs(row: &Comparison) -> Warning {
    let Comparison { arm, verdict, against, .. } = row;
    let what =
        format!("the control {arm} came out {verdict} than {against}, which it is the same as");
    of_row(WarningKind::Control, row, what)
}

/// Each arm with its codes other than 0.
pub fn unlike_exits(case: &str, arms: [(&str, &BTreeSet<i32>); 2]) -> Warning {
    let [ours, theirs] = arms.map(|(arm, codes)| match codes.is_empty() {
        true => format!("{arm} with 0"),
        false => format!("{arm} with {}", joined(codes, " or ")),
    });
    let message = format!("the arms exit differently on case {case}: {ours}, and {theirs}");
    in_case(WarningKind::ExitCodes, case, message)
}

/// `times` are how often each arm of the pair exited with `code`.
pub fn unlike_rates(case: &str, pair: &Pair, code: i32, times: [usize; 2], of: usize) -> Warning {
    let (Pair { arm, against, .. }, [ours, theirs]) = (pair, times);
    let message = format!(
        "the arms fail at different rates on case {case}: {arm} exits with {code} in {ours} of \
         {of} visits, and {against} in {theirs}"
    );
    in_case(WarningKind::ExitCodes, case, message)
}

/// An arm that wrote to stderr in these cases, and one that never did there.
pub fn lone_stderr([loud, quiet]: [&str; 2], cases: &[(&str, Blob)]) -> Option<Warning> {
    let (case, log) = cases.first()?;
    let message = format!(
        "{loud} writes to stderr on case {case}{} and {quiet} does not, so it may have met an \
         error; see {}",
        and_more(cases.len()),
        visit_log_path(log.sha256)
    );
    Some(in_case(WarningKind::Stderr, case, message))
}

pub fn identical_builds(Pair { arm, against, .. }: &Pair, steps: &[&str]) -> Warning {
    let message = format!(
        "{} came out identical for arms {arm} and {against}, so the knob changed nothing there",
        steps.join(" and ")
    );
    general(WarningKind::IdenticalArtifacts, message)
}

/// A rule that only warns did not hold.
pub fn broken_rule(case: &str, arm: &str, why: &str) -> Warning {
    in_case(WarningKind::Output, case, format!("arm {arm} on case {case}: {why}"))
}

pub fn no_ratio(rows: &[&Comparison], rules: u32) -> Option<Warning> {
    let first = rows.first()?;
    let outcome = if rules == 1 { "so no verdict" } else { "the differences give no verdict" };
    let message = format!(
        "{}{}: a value of 0 or less leaves no ratio, and {outcome}; a count that repeats \
         exactly gets one with `exact = true`",
        subject(&first.case, &first.benchmark, &first.metric),
        and_more(rows.len())
    );
    Some(general(WarningKind::NoRatio, message))
}

/// Where the change of a comparison lies, if its totals show one that its ranks miss.
pub fn lies_in_rare_runs(row: &Comparison) -> Option<&'static str> {
    Some(match row.rare_runs()? {
        Verdict::Worse => "the cost lies in rare runs",
        _ => "a gain lies in rare runs",
    })
}

pub fn rare_runs(row: &Comparison) -> Option<Warning> {
    let (Comparison { arm, against, .. }, lies) = (row, lies_in_rare_runs(row)?);
    let (total, typical) = (change(row.total_ratio?), change(row.estimate?));
    let what = format!(
        "{arm} against {against} is {total} in total and {typical} in a typical round, so {lies}"
    );
    Some(of_row(WarningKind::RareRuns, row, what))
}

pub fn within_offset(row: &Comparison, slack: f64) -> Warning {
    let (Comparison { arm, against, .. }, slack) = (row, quantity(slack, &row.unit));
    let what = format!(
        "{arm} and {against} differ by less than the {slack} that the clocks' offsets leave open"
    );
    of_row(WarningKind::ClockOffset, row, what)
}

/// Each case that was taken up again, with how often and why.
pub fn abandoned(cases: &[(&str, u32, &BTreeSet<String>)]) -> Option<Warning> {
    let (case, _, reasons) = cases.first()?;
    let message = format!(
        "case {case}{} had {} abandoned and made again: {}",
        and_more(cases.len()),
        count(cases.iter().map(|(_, attempts, _)| u64::from(*attempts)).sum::<u64>(), "attempt"),
        joined(*reasons, "; ")
    );
    Some(general(WarningKind::Abandoned, message))
}

/// How the host went past one of its limits: what it did, and the limit.
#[derive(Clone, Copy)]
pub enum Excess {
    /// A percentage of all CPU time, and a fraction.
    OtherCpu(f64, f64),
    Steal(f64, f64),
    Swap(u64, u64),
    Throttled(u64, u64),
    Battery,
}

/// `worst` is the case in which it went furthest, if any one case went past the limit. `over` of the
/// study's `cases` did.
pub fn disturbed(excess: Excess, worst: Option<&str>, over: usize, cases: usize) -> Warning {
    let share = |what: &str, size: f64, key: &str, limit: f64| {
        format!("{what} {size:.0}% of all CPU time (`{key}` is {})", percent(limit))
    };
    let mut message = match excess {
        Excess::OtherCpu(size, limit) => {
            share("other processes used", size, "max_other_cpu", limit)
        }
        Excess::Steal(size, limit) => share("the hypervisor took", size, "max_steal", limit),
        Excess::Swap(pages, limit) => {
            format!("the host swapped {} (`max_swap_pages` is {limit})", count(pages, "page"))
        }
        Excess::Throttled(times, limit) => {
            let times = count(times, "time");
            format!("the CPU was throttled {times} (`max_throttle_events` is {limit})")
        }
        Excess::Battery => "the host ran on its battery".to_owned(),
    };
    if let Some(case) = worst.filter(|_| cases > 1) {
        message += &format!(": in case {case}{}", and_more(over));
    }
    Warning { kind: WarningKind::Host, case: worst.map(str::to_owned), message }
}

pub fn unwatched(case: &str) -> Warning {
    in_case(WarningKind::Host, case, format!("the host did not tell its CPU use in case {case}"))
}

/// `None` if the nodes that timed something would all be described alike.
pub fn unlike_nodes<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<Warning> {
    let mut kinds: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for Node { name, host } in nodes {
        let gigabytes = (host.memory_bytes as f64 / 1073741824.0).round();
        let kind = format!("{} x {}, {gigabytes} GiB, kernel {}", host.cpus, host.cpu, host.kernel);
        kinds.entry(kind).or_default().insert(name);
    }
    let listed = kinds.iter().map(|(kind, nodes)| format!("{} ({kind})", joined(nodes, ", ")));
    let message = format!(
        "cases ran on unlike nodes, so their times do not compare with each other: {}",
        joined(listed, "; ")
    );
    (kinds.len() > 1).then(|| general(WarningKind::UnlikeNodes, message))
}

pub fn source_note(source: &str, note: &str) -> Warning {
    general(WarningKind::Source, format!("source {source}: {note}"))
}

pub fn unpinned_links(source: &str, links: &[String]) -> Warning {
    let message = format!("source {source} has links to what is not pinned: {}", links.join(", "));
    general(WarningKind::Source, message)
}

pub fn unpinned_directory(cwd: &Text) -> Warning {
    general(WarningKind::Source, format!("a command runs in {cwd}, which is not pinned"))
}

pub fn fixed_order() -> Warning {
    let message = "the order is fixed, so a host that changes with time can pass for an effect; \
                   only `mirrored` guards against that";
    general(WarningKind::FixedOrder, message)
}

pub fn too_few_rounds(rounds: u64, least: u64) -> Warning {
    let message = format!("{rounds} rounds give no interval and so no verdict; that takes {least}");
    general(WarningKind::TooFewRounds, message)
}

pub fn tracing() -> Warning {
    general(WarningKind::Tracing, "tracing disturbs the program, so these figures are diagnostic")
}

pub fn drift(case: &str, series: &Series, arm: &str, ratio: f64) -> Warning {
    let moved = change(ratio);
    let what = format!("{arm} drifted by {moved} from the first half of the rounds to the second");
    of_series(WarningKind::Drift, case, series, what)
}

pub fn two_modes(case: &str, series: &Series, arm: &str, modes: [f64; 2]) -> Warning {
    let [low, high] = modes.map(|mode| quantity(mode, &series.unit));
    let what = format!("{arm} has two modes, near {low} and {high}");
    of_series(WarningKind::TwoModes, case, series, what)
}

pub fn position(case: &str, series: &Series, pair: &Pair, ratio: f64) -> Warning {
    let (Pair { arm, against, .. }, moved) = (pair, change(ratio));
    let what = format!(
        "the ratio depends on position: it moves by {moved} when {arm} runs after {against} and \
         not before"
    );
    of_series(WarningKind::Position, case, series, what)
}
