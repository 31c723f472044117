//! The gate in words: how it ended, and what keeps it open.

use oneknob_format::records::{
    ArmRole, Comparison, Gate, Presence, RunStatus, Verdict, WarningKind,
};
use oneknob_format::remarks;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{change, count, percent};

use super::slices;
use super::table::Tone;
use super::words::{self, joined};
use crate::notice::Fact;

impl From<Gate> for Tone {
    fn from(gate: Gate) -> Tone {
        match gate {
            Gate::Passed => Tone::Good,
            Gate::Undecided => Tone::Unsure,
            Gate::Tripped => Tone::Bad,
        }
    }
}

pub fn fact(sealed: &Sealed) -> Option<Fact> {
    let Sealed { plan, results, .. } = sealed;
    let verdicts = plan.analysis.fail_if.iter().map(|verdict| format!("fail if {verdict}"));
    let loss = plan.analysis.fail_beyond.map(|it| format!("fail beyond a loss of {}", percent(it)));
    let declared = joined(verdicts.chain(loss));
    let (outcome, tone) = match (results.gates.len(), results.gate) {
        (0, Some(Gate::Passed)) => ("passed".to_owned(), Tone::Good),
        (0, Some(_)) => (format!("undecided, since {}", doubt(sealed)), Tone::Unsure),
        (0, None) => {
            let why = "not tripped; the release that sealed it did not tell passed from undecided";
            (why.to_owned(), Tone::Unsure)
        }
        (tripped, _) => (format!("tripped by {}", count(tripped, "comparison")), Tone::Bad),
    };
    let text = format!("{outcome} ({declared})");
    plan.analysis.is_gated().then_some(Fact { label: "gates", text, tone })
}

fn doubt(sealed: &Sealed) -> String {
    if sealed.results.status == RunStatus::Failed {
        return "the run failed".to_owned();
    }
    let warns_of = |kind| sealed.results.warnings.iter().any(|warning| warning.kind == kind);
    let open = open_rows(sealed).count();
    let reasons = [
        (open > 0, &*format!("a loss is not ruled out in {}", count(open, "comparison"))),
        (!unreported(sealed).is_empty(), "a variant does not report all that its base does"),
        (warns_of(WarningKind::ChangedOutput), "a variant's output is not its base's"),
        (warns_of(WarningKind::FailedPipe), "a variant fails at the head of a pipe"),
        (warns_of(WarningKind::LeftOut), "some benchmarks were not timed"),
    ];
    let reasons = Vec::from_iter(reasons.into_iter().filter(|it| it.0).map(|it| it.1));
    if reasons.is_empty() { "there is no variant to judge".into() } else { reasons.join(", and ") }
}

fn open_rows(sealed: &Sealed) -> impl Iterator<Item = &Comparison> {
    let rows = sealed.results.comparisons.iter();
    rows.filter(|row| row.gate == Some(Gate::Undecided) && row.verdict != Verdict::Failed)
}

fn unreported(sealed: &Sealed) -> Vec<String> {
    let Sealed { plan, results, .. } = sealed;
    let whole = results.unmatched.iter().map(|row| {
        (words::subject(&row.case, Some(&row.benchmark)), &row.arm, &row.against, row.change)
    });
    let metrics = results.unmatched_metrics.iter().map(|row| {
        let subject = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
        (subject, &row.arm, &row.against, row.change)
    });
    let is_gated = |arm: &String, against: &String| {
        let mut variants = plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant);
        variants.any(|pair| pair.arm == *arm && pair.against == *against)
    };
    let removed = whole.chain(metrics).filter(|(.., change)| *change == Presence::Removed);
    let gated = removed.filter(|(_, arm, against, _)| is_gated(arm, against));
    gated
        .map(|(subject, arm, against, _)| {
            format!("{subject}: {against} reports it, and {arm} does not")
        })
        .collect()
}

/// A line for each thing that keeps an undecided gate open.
pub fn open(sealed: &Sealed) -> Vec<String> {
    if sealed.results.gate != Some(Gate::Undecided) {
        return Vec::new();
    }
    let line = |row: &Comparison| {
        let subject = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
        let size =
            row.change().map(|ratio| format!(" is {}, and", change(ratio))).unwrap_or_default();
        let doubt = match row.greatest_loss().filter(|_| sealed.plan.analysis.fail_beyond.is_some())
        {
            Some(bound) => format!("may lose up to {:.1}%", 100.0 * bound),
            None => "may lose".to_owned(),
        };
        let need = words::need(row).unwrap_or_else(|| match row.unsliced_disagrees {
            true => "its whole rounds disagree with its slices".into(),
            false => "it lies at the limit, which no rounds settle".into(),
        });
        let rare = row
            .rare_runs()
            .map(remarks::lies_in_rare_runs)
            .map(|it| format!("; {it}"))
            .unwrap_or_default();
        format!("{subject}: {} against {}{size} {doubt}; {need}{rare}", row.arm, row.against)
    };
    let mut rows = Vec::from_iter(open_rows(sealed));
    rows.sort_by(|a, b| {
        b.greatest_loss().unwrap_or(f64::MAX).total_cmp(&a.greatest_loss().unwrap_or(f64::MAX))
    });
    let holding = sealed.results.warnings.iter().filter(|warning| warning.kind.holds_gate());
    let holding = holding.map(|warning| warning.message.clone());
    holding.chain(unreported(sealed)).chain(rows.into_iter().map(line)).collect()
}

/// The flags that would settle all rows that keep the gate open, or without one the nearer half of
/// those that are inconclusive: some differences are too small for any number of rounds.
pub fn remedy(sealed: &Sealed) -> Option<Fact> {
    let results = &sealed.results;
    let rows: Vec<&Comparison> = match results.gate {
        Some(Gate::Undecided) => open_rows(sealed).collect(),
        Some(_) => return None,
        None => results.comparisons.iter().collect(),
    };
    let advice =
        |text: &str| Some(Fact { label: "to settle it", text: text.into(), tone: Tone::Plain });
    if rows.iter().any(|row| row.unsliced_disagrees) {
        return advice("run it anew without slices, since they change how these commands compare");
    }
    let enough = |need: fn(&Comparison) -> Option<u64>| {
        let mut needs = Vec::from_iter(rows.iter().filter_map(|row| need(row)));
        needs.sort();
        let last = needs.len().checked_sub(1)?;
        Some(needs[if results.gate.is_some() { last } else { last / 2 }])
    };
    let (rounds, replicas) = (enough(|row| row.rounds_needed), enough(|row| row.replicas_needed));
    let timed = rows.iter().filter(|row| row.replicas_needed.is_some()).map(|row| row.rounds).max();
    let grown = replicas.zip(timed.zip(sealed.plan.replay.replicas));
    let grown = grown.map(|(replicas, (timed, had))| {
        replicas.saturating_mul(timed.div_ceil(had).next_multiple_of(2).into())
    });
    let rounds = rounds.max(grown)?;
    if grown.is_none()
        && rows.iter().any(|row| slices::needs_many_rounds(row))
        && slices::are_advised(sealed)
    {
        return advice(
            "run it anew with --slice (in a manifest, `replay.slice = \"4ms\"`), in which the commands meet \
             the same noise. That takes about 20 runs of each",
        );
    }
    let replicas =
        replicas.map(|count| format!("--set replay.replicas={count} ")).unwrap_or_default();
    // Beyond these the manifest would be refused.
    let text = match rounds <= 1_000_000
        && grown.is_none_or(|_| enough(|row| row.replicas_needed) <= Some(1_000))
    {
        true => format!("run it anew with {replicas}--set replay.rounds={rounds}"),
        false => "no study of a sensible size would; quieten the host, or allow more".to_owned(),
    };
    advice(&text)
}
