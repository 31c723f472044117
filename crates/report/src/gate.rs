//! The gate in words: how it ended, and what keeps it open.

use oneknob_format::records::{
    ArmRole, Comparison, Gate, Presence, RunStatus, Verdict, WarningKind,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, percent};

use super::table::Tone;
use super::words::{self, joined};
use crate::notice::Fact;
use crate::ratios::{change, is_large};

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

pub fn open_rows(sealed: &Sealed) -> impl Iterator<Item = &Comparison> {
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
            Some(bound) if is_large(1.0 + bound) => {
                format!("may be up to {} as bad", change(1.0 + bound))
            }
            Some(bound) => format!("may lose up to {:.1}%", 100.0 * bound),
            None => "may lose".to_owned(),
        };
        let need = words::need(row).unwrap_or_else(|| match row.unsliced_disagrees {
            true => "its whole rounds disagree with its slices".into(),
            false => "it lies at the limit, which no rounds settle".into(),
        });
        let rare = words::rare_runs(row).map(|it| format!("; {it}")).unwrap_or_default();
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

/// How a row bears on a gate that has not passed.
pub fn tag(row: &Comparison) -> Option<&'static str> {
    match row.gate.filter(|_| row.verdict != Verdict::Failed)? {
        Gate::Tripped => Some("trips the gate"),
        Gate::Undecided => Some("keeps the gate open"),
        Gate::Passed => None,
    }
}
