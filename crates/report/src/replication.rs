//! The findings of several cohorts of one study, side by side.

use std::collections::BTreeSet;

use oneknob_format::records::{Agreement, ComparisonKey, Replication, Verdict};
use oneknob_format::sealed::Sealed;

use crate::mark::Mark;
use crate::ratios::{self, change};
use crate::table::{Row, Table, Tone};
use crate::words::{self, joined};

/// What one cohort found of one comparison. It has no verdict if it lacks the comparison.
#[derive(Clone, Copy)]
pub struct Finding {
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Option<Verdict>,
}

/// One comparison in every cohort, and what to make of that.
pub struct Findings<'a> {
    pub key: ComparisonKey<'a>,
    pub each: Vec<Finding>,
    pub conclusion: String,
    pub tone: Tone,
}

/// By whether they agree, if that is decided. Agreement gets no colour, since it may be on a loss.
pub fn tone(agree: Option<bool>) -> Tone {
    agree.map_or(Tone::Unsure, |agree| if agree { Tone::Plain } else { Tone::Bad })
}

/// A row for each cohort's finding, with those that disagree first. `heads` are the headings of the
/// cohorts' `names`, and of the conclusions.
pub fn table(
    title: &str,
    heads: [&str; 2],
    names: &[&str],
    mut all: Vec<Findings>,
) -> Table<'static> {
    all.sort_by_key(|findings| std::cmp::Reverse(findings.tone));
    let metrics = BTreeSet::from_iter(all.iter().map(|it| it.key.2));
    let pairs = BTreeSet::from_iter(all.iter().map(|it| (it.key.3, it.key.4)));
    let pair = |(arm, against): (&str, &str)| format!("{arm} against {against}");
    let mut rows = Vec::new();
    for Findings { key: (case, benchmark, metric, arm, against), each, conclusion, tone } in &all {
        let parts = [
            Some(words::subject(case, *benchmark)),
            (metrics.len() > 1).then(|| metric.to_string()),
            (pairs.len() > 1).then(|| pair((arm, against))),
        ];
        let label = joined(parts.into_iter().flatten());
        for (index, (name, found)) in names.iter().zip(each).enumerate() {
            let shift = match (found.estimate, found.verdict) {
                (Some(ratio), _) => change(ratio),
                (None, Some(verdict)) => verdict.to_string(),
                (None, None) => "absent".to_owned(),
            };
            let spread =
                found.interval.map(|ends| ratios::range(found.estimate, ends)).unwrap_or_default();
            let (label, remark) = if index == 0 { (&*label, &**conclusion) } else { ("", "") };
            let mark = Mark::new(found.estimate, found.interval);
            rows.push(Row {
                tone: *tone,
                mark,
                ..Row::new(label, [name, &shift, &spread], remark)
            });
        }
    }
    let only_pair = pairs.first().filter(|_| pairs.len() == 1).map(|it| pair(*it));
    let only_metric = metrics.first().filter(|_| metrics.len() == 1).map(|it| it.to_string());
    Table {
        title: title.to_owned(),
        about: joined(only_pair.into_iter().chain(only_metric)),
        head: Row::new("comparison", [heads[0], "change", "interval"], heads[1]),
        rows,
        totals: Vec::new(),
        notes: Vec::new(),
    }
}

/// `names` are those of the earlier cohort and of the later one.
pub fn of_two(title: &str, names: [&str; 2], rows: &[Replication]) -> Option<Table<'static>> {
    let findings = rows.iter().map(|row| Findings {
        key: row.key(),
        each: vec![
            Finding {
                estimate: row.parent_estimate,
                interval: row.parent_interval,
                verdict: row.parent_verdict,
            },
            Finding { estimate: row.estimate, interval: row.interval, verdict: row.verdict },
        ],
        conclusion: row.outcome.to_string(),
        tone: tone(Agreement::of_all([row.outcome])),
    });
    (!rows.is_empty()).then(|| table(title, ["cohort", "outcome"], &names, findings.collect()))
}

pub fn of_rerun(sealed: &Sealed) -> Option<Table<'static>> {
    of_two("Replication", ["parent", "rerun"], sealed.results.replication.as_ref()?)
}
