//! What every report says of a cohort, in words but in no particular markup.
//!
//! Text in a view is as users wrote it. Each renderer makes it inert in its own way.

use std::collections::HashSet;

use oneknob_format::records::{DrillOutcome, Gate, Kind, Order, Presence, Qualification, Stop};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::advice::Advice;
use super::answer::{self, Answer};
use super::functions::Explanation;
use super::groups::Tables;
use super::table::{self, Table, Tone};
use super::words::{self, first_line, joined};
use super::{commits, failures, gate, layouts, touches};
use crate::notice::{Fact, Item, Notice};

pub struct View<'a> {
    pub sealed: &'a Sealed,
    pub answers: Vec<Answer>,
    /// Of a rerun: its findings beside its parent's.
    pub replication: Option<Table<'a>>,
    /// One for each pair of arms.
    pub comparisons: Vec<Table<'a>>,
    /// The details of grids and screens.
    pub folded: Vec<Table<'a>>,
    /// Ranges of counters, predictions and clock offsets, where there are any.
    pub extras: Vec<Table<'a>>,
    pub notices: Vec<Notice>,
    pub facts: Vec<Fact>,
}

impl<'a> View<'a> {
    pub fn of(sealed: &'a Sealed) -> View<'a> {
        let explained = Explanation::of(sealed).map(|explanation| explanation.tables());
        let Tables { open: mut comparisons, mut folded } =
            explained.or_else(|| super::history::tables(sealed)).map_or_else(
                || super::groups::comparisons(sealed),
                |open| Tables { open, ..Tables::default() },
            );
        let ranges = table::counter_ranges(sealed).filter(|_| !comparisons.is_empty());
        if comparisons.is_empty() {
            comparisons.extend(table::values(sealed));
        }
        let advice = Advice::of(sealed);
        for table in comparisons.iter_mut().chain(&mut folded) {
            advice.iter().for_each(|advice| advice.amend(table));
        }
        let extras = [ranges, table::predictions(sealed), table::offsets(sealed)];
        View {
            sealed,
            answers: answer::of(sealed, &comparisons),
            replication: super::replication::of_rerun(sealed),
            comparisons,
            folded,
            extras: extras.into_iter().flatten().collect(),
            notices: notices(sealed),
            facts: facts(sealed, advice),
        }
    }

    /// What stands in place of the folded tables.
    pub fn fold(&self) -> Option<String> {
        let rows: usize = self.folded.iter().map(|table| table.rows.len()).sum();
        (rows > 0).then(|| format!("{} on single arms", count(rows, "more row")))
    }

    /// The notices that a page puts above its figures, and those that it puts below.
    pub fn notices_by_gravity(&self) -> (Vec<&Notice>, Vec<&Notice>) {
        self.notices.iter().partition(|notice| notice.tone == Tone::Bad)
    }
}

fn notices(sealed: &Sealed) -> Vec<Notice> {
    let results = &sealed.results;
    let problems = sealed.audit.problems.iter().map(|problem| first_line(problem).to_owned());
    let one_sided = |subject: String, arm, against, change| match change {
        Presence::Added => format!("added: {subject} (in {arm}, not {against})"),
        Presence::Removed => format!("removed: {subject} (in {against}, not {arm})"),
    };
    let unmatched = results.unmatched.iter().map(|row| {
        one_sided(
            words::subject(&row.case, Some(&row.benchmark)),
            &row.arm,
            &row.against,
            row.change,
        )
    });
    let metrics = results.unmatched_metrics.iter().map(|row| {
        let subject = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
        one_sided(subject, &row.arm, &row.against, row.change)
    });
    let notices = [
        ("Gates tripped", Tone::Bad, results.gates.clone()),
        ("The gate is undecided", Tone::Unsure, gate::open(sealed)),
        ("Allocations", Tone::Plain, super::allocations::notes(sealed)),
        ("What the change reaches", Tone::Plain, touches::notes(sealed)),
        ("Code layout", Tone::Plain, layouts::notes(sealed)),
        ("Downgraded to diagnostic", Tone::Unsure, results.downgrades.clone()),
        ("Benchmarks that only one arm has", Tone::Plain, unmatched.collect()),
        ("Metrics that only one arm has", Tone::Plain, metrics.collect()),
        ("Warnings", Tone::Unsure, warnings(sealed)),
    ];
    let notice = |(title, tone, texts): (_, _, Vec<String>)| Notice {
        title,
        tone,
        items: texts.into_iter().map(Item::from).collect(),
    };
    let gravest = [
        notice(("The audit failed, so trust none of these figures", Tone::Bad, problems.collect())),
        Notice { title: "Failures", tone: Tone::Bad, items: failures::items(sealed) },
    ];
    let notices = gravest.into_iter().chain(notices.map(notice));
    notices.filter(|notice| !notice.items.is_empty()).collect()
}

/// Splits prose at its backticks. Each part says whether it is code.
pub fn spans(text: &str) -> Vec<(bool, &str)> {
    let (mut spans, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('`')
        && let Some((code, after)) = after.split_once('`')
        && !code.trim().is_empty()
        && !after.starts_with('`')
    {
        spans.extend([(false, before), (true, code)]);
        rest = after;
    }
    spans.push((false, rest));
    spans
}

/// What a fact's label or its text means, where that is a term of oneknob's own.
pub fn meaning(fact: &Fact) -> Option<&'static str> {
    Some(match fact.label {
        "boundary" => "Where each measurement starts and ends. Work outside it is not counted.",
        "resolution" => "The smallest step that the clock can show.",
        "qualification" if fact.text.starts_with("diagnostic") => {
            "Diagnostic is the default: the verdicts hold for this run, but the host was not held \
             to limits on other load, swapping and throttling, as it is in a qualified run."
        }
        "qualification" => "The host stayed within limits on other load, swapping and throttling.",
        "cohort" => "The SHA-256 of provenance.json, which lists the hash of every other file.",
        _ => return None,
    })
}

/// One of each kind comes first, so that abridging the list hides no kind.
fn warnings(sealed: &Sealed) -> Vec<String> {
    let mut seen = HashSet::new();
    // Those that keep the gate open are listed with the gate.
    let is_open = sealed.results.gate == Some(Gate::Undecided);
    let others = sealed.results.warnings.iter().filter(|it| !(is_open && it.kind.holds_gate()));
    let (first, rest): (Vec<_>, Vec<_>) =
        others.partition(|warning| seen.insert(warning.kind as u8));
    let of_profiles = Explanation::of(sealed).into_iter().flat_map(|it| it.doubts);
    of_profiles
        .chain(first.into_iter().chain(rest).map(|warning| warning.message.clone()))
        .collect()
}

pub fn facts(sealed: &Sealed, advice: Option<Advice>) -> Vec<Fact> {
    let plain = |label, text| Fact { label, text, tone: Tone::Plain };
    // A history's table lists its commits.
    let is_history = !super::history::curves(sealed).is_empty();
    let commits = if is_history { Vec::new() } else { commits::lines(sealed) };
    let mut facts = Vec::from_iter(commits.into_iter().map(|it| plain("commit", it)));
    facts.extend(super::program_size::line(sealed).map(|line| plain("program size", line)));
    facts.extend([
        plain("boundary", sealed.results.boundary.clone()),
        plain("resolution", resolution(sealed)),
        plain("method", method(sealed)),
    ]);
    let overrides = sealed.plan.overrides.iter().map(|setting| format!("--set {setting}"));
    let filters = sealed.plan.case_filters.iter().map(|filter| format!("--case {filter}"));
    let flags = joined(overrides.chain(filters));
    facts.extend((!flags.is_empty()).then(|| plain("run with", flags)));
    let deviations = joined(sealed.run.deviations.iter().map(ToString::to_string));
    facts.extend((!deviations.is_empty()).then_some(Fact {
        label: "deviations",
        text: deviations,
        tone: Tone::Unsure,
    }));
    let among = "among the tools of its parent's pack, with no other files";
    facts.extend(sealed.run.among_packed_tools.then(|| plain("ran", among.to_owned())));
    facts.extend(gate::fact(sealed).into_iter().chain(advice.map(Advice::fact)));
    facts.extend([qualification(sealed), audit(sealed), plain("cohort", sealed.id.to_string())]);
    facts
}

pub fn resolution(sealed: &Sealed) -> String {
    let known: Vec<String> = sealed.results.resolutions.iter().map(words::resolution).collect();
    match sealed.plan.measure.kind {
        _ if !known.is_empty() => known.join("; "),
        Kind::Reported => "that of the command's own clock, which it does not state".to_owned(),
        Kind::Process | Kind::Native | Kind::Python => "not known".to_owned(),
    }
}

fn method(sealed: &Sealed) -> String {
    let replay = &sealed.plan.replay;
    let rounds = sealed.results.comparisons.iter().map(|row| row.rounds).filter(|&n| n > 0);
    let rounds = match (rounds.clone().min(), rounds.max()) {
        (Some(least), Some(most)) if least < most => format!("{least} to {most} rounds"),
        (Some(rounds), _) => count(rounds, "round"),
        _ if sealed.plan.pairs.is_empty() => return "one arm, so no comparison".to_owned(),
        _ if touches::is_all_untouched(sealed) => return "traced, and not timed".to_owned(),
        _ => return "no comparison was timed to its end".to_owned(),
    };
    let order = match replay.order {
        Order::Mirrored => "in mirrored order",
        Order::Random => "in random order",
        Order::All => "in every order, fixed",
        Order::Listed(_) => "in a fixed order",
    };
    let stop = if replay.stop == Stop::Fixed { "" } else { ", until decided" };
    let replicas = replay
        .replicas
        .map(|count| format!(", over {count} {}s as the units", words::replica(&sealed.plan)));
    let replicas = replicas.unwrap_or_default();
    format!("{rounds} {order}{replicas}{stop}; changes are paired within rounds")
}

fn qualification(sealed: &Sealed) -> Fact {
    let (text, tone) = match (sealed.results.qualification, sealed.plan.qualification) {
        (Qualification::Qualified, _) => ("qualified", Tone::Good),
        (_, Qualification::Qualified) => ("diagnostic, downgraded from qualified", Tone::Unsure),
        _ => ("diagnostic", Tone::Plain),
    };
    Fact { label: "qualification", text: text.to_owned(), tone }
}

pub fn audit(sealed: &Sealed) -> Fact {
    let audit = &sealed.audit;
    let drills = |outcome| audit.drills.iter().filter(|drill| drill.outcome == outcome).count();
    let (outcome, mut tone) = match audit.passed {
        true => ("passed when sealed".to_owned(), Tone::Good),
        false => (format!("FAILED with {}", count(audit.problems.len(), "problem")), Tone::Bad),
    };
    let some = |n: usize, text: String| (n > 0).then_some(text);
    let (missed, idle) = (drills(DrillOutcome::Accepted), drills(DrillOutcome::NotApplicable));
    let details = [
        Some(format!("{} rejected", count(drills(DrillOutcome::Rejected), "drill"))),
        some(missed, format!("{missed} missed")),
        some(idle, format!("{idle} not applicable")),
        (audit.attested > 0)
            .then(|| format!("{} attested, not rechecked", count(audit.attested, "check"))),
    ];
    let mut text = format!("{outcome}; {}", joined(details.into_iter().flatten()));
    if !sealed.omitted.is_empty() {
        let files = count(sealed.omitted.len(), "file");
        text += &format!("; this copy lacks {files}, so it cannot be audited in full");
        tone = tone.max(Tone::Unsure);
    }
    Fact { label: "audit", text, tone }
}
