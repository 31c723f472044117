//! How values, verdicts and records are put into words. Nothing here is escaped yet.

use std::collections::BTreeMap;

use oneknob_format::records::{
    Analysis, Arm, Better, Change, Comparison, Edits, Gate, Host, Origin, Plan, Receipt,
    Resolution, SourceSummary, Task, Text, Value, Verdict,
};
pub use oneknob_format::text::some_of;
use oneknob_format::text::{count, nanoseconds_in, percent, quantity, shell_word};

use crate::ratios::{self, change};

pub fn settings(values: &BTreeMap<String, Value>) -> String {
    joined(values.iter().map(|(key, of)| format!("{key} = {of}")))
}

/// One word of a command. Late values keep their names, and need no quotes on their account.
pub fn argument(text: &Text) -> String {
    match shell_word(&text.fill(|_| "x".to_owned())) {
        quoted if quoted.contains(['\'', '"']) => shell_word(&text.to_string()).into_owned(),
        _ => text.to_string(),
    }
}

pub fn joined(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}

pub fn first_line(text: &str) -> &str {
    text.trim_start().lines().next().unwrap_or_default()
}

pub fn is_time(metric: &str, unit: &str) -> bool {
    nanoseconds_in(unit).is_some() || unit.is_empty() && matches!(metric, "time" | "wall")
}

/// A value with every digit if it is exact, since its last one can be the whole result.
pub fn amount(value: f64, unit: &str, exact: bool) -> String {
    let mut text = match exact {
        true => format!("{value} {unit}").trim_end().to_owned(),
        false => quantity(value, unit),
    };
    let counted = ["bytes", "cycles", "instructions", "ticks"].iter().any(|it| unit.ends_with(it));
    if counted && value.abs() == 1.0 && text.ends_with(unit) {
        text.pop();
    }
    text
}

pub fn signed(value: f64, unit: &str, exact: bool) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, amount(value, unit, exact))
}

/// A case, with the benchmark if a harness named one. The only case goes without saying.
pub fn subject(case: &str, benchmark: Option<&str>) -> String {
    match benchmark {
        None => case.to_owned(),
        Some(benchmark) if case == "default" => benchmark.to_owned(),
        Some(benchmark) => format!("{case}: {benchmark}"),
    }
}

/// "time of parse", or "time" alone in the only case.
pub fn metric_of(case: &str, benchmark: Option<&str>, metric: &str) -> String {
    match subject(case, benchmark).as_str() {
        "default" => metric.to_owned(),
        subject => format!("{metric} of {subject}"),
    }
}

/// An arm in a table that has a row for each.
pub fn arm_on(case: &str, benchmark: Option<&str>, arm: &str) -> String {
    match subject(case, benchmark).as_str() {
        "default" => arm.to_owned(),
        subject => format!("{subject}, {arm}"),
    }
}

/// The verdict in a word.
pub fn verdict(comparison: &Comparison) -> &'static str {
    let time = is_time(&comparison.metric, &comparison.unit) && comparison.better == Better::Lower;
    match comparison.verdict {
        Verdict::Better if time => "faster",
        Verdict::Worse if time => "slower",
        Verdict::Better => "better",
        Verdict::Worse => "worse",
        Verdict::Equivalent if comparison.exact => "identical",
        Verdict::Equivalent => "equivalent",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Failed => "failed",
        Verdict::Untouched => "untouched",
    }
}

/// A verdict in a word, where there is no comparison to take it from.
pub fn direction(verdict: Verdict, is_time: bool) -> String {
    match verdict {
        Verdict::Better if is_time => "faster".to_owned(),
        Verdict::Worse if is_time => "slower".to_owned(),
        other => other.to_string(),
    }
}

/// The cells of a ratio and its interval.
pub fn figures(estimate: Option<f64>, interval: Option<[f64; 2]>) -> [String; 2] {
    let interval = interval.map(|ends| ratios::range(estimate, ends));
    [estimate.map(change), interval].map(Option::unwrap_or_default)
}

/// The knobs that an arm turns against its base.
pub fn changes(arm: &Arm) -> String {
    changes_with(arm, Value::to_string)
}

pub(crate) fn changes_with(arm: &Arm, value: impl Fn(&Value) -> String) -> String {
    let turned = |it: &Change| format!("{} = {} → {}", it.knob, value(&it.from), value(&it.to));
    let each = joined(arm.changes().map(turned));
    if arm.bundle.is_empty() { each } else { format!("{each}, as one change") }
}

/// What to say of rare runs beside a verdict. Nothing if a typical round shows most of a proven change.
pub fn rare_runs(comparison: &Comparison) -> Option<&'static str> {
    let is_proven = matches!(comparison.verdict, Verdict::Better | Verdict::Worse);
    let typical_share = comparison.estimate?.ln() / comparison.total_ratio?.ln();
    match (comparison.rare_runs()?, is_proven) {
        (_, true) if typical_share > 0.5 => None,
        (Verdict::Worse, true) => Some("the cost lies in rare runs"),
        (_, true) => Some("the gain lies in rare runs"),
        // The host may have caused them.
        (Verdict::Worse, false) => Some("a cost may lie in rare runs"),
        (_, false) => Some("a gain may lie in rare runs"),
    }
}

/// The verdict with what a reader needs to act on it.
pub fn verdict_in_full(comparison: &Comparison, analysis: &Analysis) -> String {
    let word = verdict(comparison);
    let has_interval = comparison.interval.or(comparison.difference_interval).is_some();
    if let Some(lies) = rare_runs(comparison) {
        return format!("{word}: {lies}");
    }
    match (comparison.verdict, need(comparison)) {
        _ if comparison.unsliced_disagrees => format!("{word}: whole rounds disagree"),
        (Verdict::Equivalent, _) if !comparison.exact => {
            format!("no difference beyond ±{}", percent(analysis.margin))
        }
        // It may have ended early for that, and nobody needs more rounds of it.
        (Verdict::Inconclusive, _) if comparison.gate == Some(Gate::Passed) => {
            format!("{word}; gate passed")
        }
        (Verdict::Inconclusive, _) if !has_interval => {
            format!("{word}: won {} of {}", comparison.wins, comparison.rounds)
        }
        (Verdict::Inconclusive, Some(need)) => format!("{word}: {need}"),
        _ => word.to_owned(),
    }
}

/// "needs ~200 rounds".
pub fn need(comparison: &Comparison) -> Option<String> {
    let rounds = comparison.rounds_needed.map(|rounds| format!("needs ~{rounds} rounds"));
    let noun = if comparison.as_built.is_some() { "layouts" } else { "replicas" };
    rounds.or(comparison.replicas_needed.map(|replicas| format!("needs ~{replicas} {noun}")))
}

/// What one of the plan's replicas is called.
pub fn replica(plan: &Plan) -> &'static str {
    if plan.has_layouts() { "layout" } else { "replica" }
}

/// "about 4 min", to the one or two figures that an estimate is good for.
pub fn about(seconds: f64) -> String {
    match seconds {
        ..10.0 => "under 10 s".to_owned(),
        ..90.0 => format!("about {:.0} s", (seconds / 10.0).round() * 10.0),
        ..5400.0 => format!("about {:.0} min", seconds / 60.0),
        ..172_800.0 => format!("about {:.0} hours", seconds / 3600.0),
        _ => format!("about {:.0} days", seconds / 86400.0),
    }
}

/// "2 better, 1 inconclusive".
pub fn tally(verdicts: impl IntoIterator<Item = Verdict>) -> String {
    let mut counts: BTreeMap<Verdict, usize> = BTreeMap::new();
    verdicts.into_iter().for_each(|verdict| *counts.entry(verdict).or_default() += 1);
    joined(counts.iter().map(|(verdict, n)| format!("{n} {verdict}")))
}

pub fn resolution(of: &Resolution) -> String {
    let megahertz = |hertz: f64| format!("{} MHz", (hertz / 1e3).round() / 1e3);
    let details = [
        of.clock.as_ref().map(|clock| format!("clock {clock}")),
        of.frequency
            .map(|hertz| if hertz < 1e6 { format!("{hertz} Hz") } else { megahertz(hertz) }),
        of.overhead.filter(|&steps| steps > 0).map(|n| format!("{} taken off", count(n, "step"))),
    ];
    let step = format!("{} in steps of {}", of.metric, amount(of.step, &of.unit, false));
    match joined(details.into_iter().flatten()).as_str() {
        "" => step,
        details => format!("{step} ({details})"),
    }
}

pub fn bytes(size: u64) -> String {
    quantity(size as f64, "bytes")
}

pub fn host(of: &Host) -> String {
    let parts = [
        Some(of.cpu.clone()),
        Some(count(of.cpus, "CPU")),
        Some(bytes(of.memory_bytes)),
        Some(format!("{} {} on {}", of.os, of.kernel, of.arch)),
        of.virtualized.then(|| "virtualized".to_owned()),
        of.governor.as_ref().map(|governor| format!("governor {governor}")),
    ];
    let gpus = of.gpus.chunk_by(|a, b| a.name == b.name).map(|alike| {
        let (gpu, number) = (&alike[0], alike.len());
        let cuda = gpu.cuda.as_ref().map_or(String::new(), |cuda| format!(", CUDA {cuda}"));
        format!("{number} × {} (driver {}{cuda})", gpu.name, gpu.driver)
    });
    joined(parts.into_iter().flatten().chain(gpus))
}

/// Where a source came from, and what it turned out to be.
pub fn source(of: &SourceSummary) -> String {
    let origin = match &of.origin {
        Origin::Path { path, .. } => format!("path {path}"),
        Origin::Git { repository, rev } => format!("git {repository} at {rev}"),
        Origin::Archive { location, .. } => format!("archive {location}"),
    };
    let commit = of.pinned.commit.iter().map(|_| format!("commit {}", revision(of)));
    let patches = of.pinned.patches.iter().map(|patch| format!("patch {}", patch.path));
    let tree = format!("tree {}", of.sha256.short());
    joined([origin].into_iter().chain(commit).chain(patches).chain([tree]))
}

/// The commit of a git source with its subject, and for a work tree whether it had edits.
pub fn revision(of: &SourceSummary) -> String {
    let commit = match (&of.pinned.commit, &of.pinned.subject) {
        (Some(commit), Some(subject)) => format!("{commit:.12} {subject}"),
        (Some(commit), None) => format!("{commit:.12}"),
        (None, _) => "no commit".to_owned(),
    };
    let is_work_tree = matches!(&of.origin, Origin::Git { rev, .. } if rev == "WORKTREE");
    match of.pinned.edits {
        Some(Edits { changed: 0, untracked: 0 }) => format!("{commit} (clean work tree)"),
        Some(Edits { changed, untracked }) => {
            let files = [(changed, "changed file"), (untracked, "untracked file")].into_iter();
            let files = joined(files.filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun)));
            format!("{commit} (work tree with uncommitted edits: {files})")
        }
        None if is_work_tree => format!("{commit} (work tree, which may have had edits)"),
        None => commit,
    }
}

/// How a task ended, which one with no receipt never did.
pub fn outcome(receipt: Option<&Receipt>) -> String {
    let Some(receipt) = receipt else { return "not run".to_owned() };
    let parts = [
        Some(receipt.status.to_string()),
        receipt.error.as_deref().map(|error| first_line(error).to_owned()),
        receipt.reused_from.as_ref().map(|id| format!("reused from cohort {}", id.short())),
        receipt.from_cache.as_ref().map(|_| "from the cache".to_owned()),
        receipt.placement.as_ref().map(|at| format!("job {} on node {}", at.job, at.node)),
    ];
    joined(parts.into_iter().flatten())
}

/// A task's name with the knobs and case keys that reach it.
pub fn task(of: &Task) -> String {
    match of.bindings.is_empty() {
        true => of.name.to_string(),
        false => format!("{} ({})", of.name, settings(&of.bindings)),
    }
}

/// The heading of a column of intervals. It is rounded down, and so claims no more than holds.
pub fn interval_at(confidence: f64) -> String {
    format!("{}% interval", (confidence * 1e4 + 1e-6).floor() / 100.0)
}
