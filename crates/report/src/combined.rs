//! Several cohorts of one study in one table: the report of `oneknob combine`.

use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::to_json;
use oneknob_format::error::refuse;
use oneknob_format::records::{ArtifactRole, Comparison};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;
use serde_json::json;

use crate::answer::{Answer, Rows};
use crate::replication::{self, Finding, Findings};
use crate::screen::{DIM, Screen};
use crate::table::{Row, Table};
use crate::words::{self, joined};
use crate::{Format, contrast, html, markdown, paper};

pub struct Combined<'a> {
    /// Each with its path as the user wrote it. There are at least two.
    pub cohorts: Vec<(&'a str, &'a Sealed)>,
    pub rows: Vec<CombinedRow<'a>>,
    pub margin: f64,
}

/// One comparison in all cohorts.
pub struct CombinedRow<'a> {
    /// As the first cohort that has it has it.
    pub named: &'a Comparison,
    pub each: Vec<Option<&'a Comparison>>,
    /// The pairs of cohorts that are shown to differ, by their positions.
    pub differing: Vec<[usize; 2]>,
    /// `None` where that is undecided.
    pub agree: Option<bool>,
}

/// A, B, and so on to Z, and then numbers.
fn letter(index: usize) -> String {
    ('A'..='Z').nth(index).map_or_else(|| (index + 1).to_string(), String::from)
}

/// Those of the nodes that timed it, or else of its host.
fn cpu(sealed: &Sealed) -> String {
    let nodes = sealed.provenance.nodes.iter().map(|node| &node.host.cpu);
    match std::collections::BTreeSet::from_iter(nodes) {
        cpus if cpus.is_empty() => sealed.provenance.host.cpu.clone(),
        cpus => joined(cpus),
    }
}

impl Combined<'_> {
    pub fn text(&self) -> String {
        let (mut screen, answer) = (Screen::default(), self.answer());
        let plan = &self.cohorts[0].1.plan;
        screen.heading(&plan.name, plan.question.as_deref().unwrap_or_default());
        let [hosts, findings] = self.tables();
        screen.table(&hosts);
        hosts.notes.iter().for_each(|note| screen.line(2, note, DIM));
        screen.plotted(&findings, self.margin);
        screen.answers(&[answer]);
        screen.finish()
    }

    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        let (name, tables) = (&self.cohorts[0].1.plan.name, self.tables());
        let tables = Vec::from_iter(&tables);
        match format {
            Format::Text => Ok(write!(out, "{}", anstream::adapter::strip_str(&self.text()))?),
            Format::Json => Ok(out.write_all(&to_json(&self.json())?)?),
            Format::Markdown => {
                markdown::write_tables(name, &self.answer(), &tables, self.margin, out)
            }
            Format::Html => html::write_tables(name, &self.answer(), &tables, self.margin, out),
            Format::Svg => paper::svg::write(&[], &tables, self.margin, out),
            Format::Latex => paper::latex::write(&[], &tables, out),
            _ => refuse!(
                "cohorts are combined as text, markdown, html, json, svg or latex";
                help: "for the other formats, give one cohort to `oneknob report`"
            ),
        }
    }

    fn answer(&self) -> Answer {
        let number = |agree| self.rows.iter().filter(|row| row.agree == agree).count();
        let (all, differing, open) = (self.rows.len(), number(Some(false)), number(None));
        let (lead, some, agree) = match () {
            () if differing > 0 => ("The cohorts disagree", differing, Some(false)),
            () if open > 0 => ("It is undecided whether the cohorts agree", open, None),
            () => ("The cohorts agree", all, Some(true)),
        };
        let rest = format!(" in {some} of {}", count(all, "comparison"));
        Answer::new(lead, rest, replication::tone(agree)).showing(Rows::All)
    }

    fn tables(&self) -> [Table<'static>; 2] {
        let letters = Vec::from_iter((0..self.cohorts.len()).map(letter));
        let host = |(letter, (path, sealed)): (&String, &(&str, &Sealed))| {
            let day = format!("{:.10}", sealed.provenance.started);
            Row::new(&format!("{letter}: {path}"), [&day, &sealed.id.short()], &cpu(sealed))
        };
        let hosts = Table {
            title: "Cohorts".to_owned(),
            about: String::new(),
            head: Row::new("cohort", ["day", "id"], "CPU"),
            rows: letters.iter().zip(&self.cohorts).map(host).collect(),
            totals: Vec::new(),
            notes: (1..self.cohorts.len()).filter_map(|index| self.unlike_first(index)).collect(),
        };
        let findings = self.rows.iter().map(|row| {
            let pairs =
                row.differing.iter().map(|[a, b]| format!("{} ≠ {}", letters[*a], letters[*b]));
            let conclusion = match row.agree {
                Some(true) => "agree".to_owned(),
                Some(false) => format!("disagree: {}", words::some_of(pairs, 3)),
                None => "undecided".to_owned(),
            };
            let each = row.each.iter().map(|it| finding(*it)).collect();
            Findings { key: row.named.key(), each, conclusion, tone: replication::tone(row.agree) }
        });
        let names = Vec::from_iter(letters.iter().map(String::as_str));
        [hosts, replication::table("Changes", ["cohort", "agreement"], &names, findings.collect())]
    }

    /// What sets a cohort apart from the first, other than its host.
    fn unlike_first(&self, index: usize) -> Option<String> {
        let both = [self.cohorts[0].1, self.cohorts[index].1];
        let differences = [
            (both[0].plan.overrides != both[1].plan.overrides, "its `--set`"),
            (!contrast::tasks(both, ArtifactRole::Source).different.is_empty(), "its sources"),
            (!contrast::tools(both).is_identical(), "its tools"),
        ];
        let what = joined(differences.into_iter().filter(|it| it.0).map(|it| it.1));
        (!what.is_empty())
            .then(|| format!("{} differs from A in {what}; `oneknob diff` says how", letter(index)))
    }

    fn json(&self) -> serde_json::Value {
        let cohorts = self.cohorts.iter().map(|(path, sealed)| {
            json!({ "cohort": sealed.id, "path": path, "cpu": cpu(sealed), "host": sealed.provenance.host })
        });
        let rows = self.rows.iter().map(|row| {
            let each = self.cohorts.iter().zip(&row.each).map(|((_, sealed), found)| {
                let Finding { estimate, interval, verdict } = finding(*found);
                json!({
                    "cohort": sealed.id, "cpu": cpu(sealed),
                    "estimate": estimate, "interval": interval, "verdict": verdict,
                })
            });
            let (case, benchmark, metric, arm, against) = row.named.key();
            json!({
                "case": case, "benchmark": benchmark, "metric": metric, "arm": arm, "against": against,
                "cohorts": Vec::from_iter(each), "agree": row.agree, "differing": row.differing,
            })
        });
        let name = &self.cohorts[0].1.plan.name;
        json!({ "name": name, "margin": self.margin, "cohorts": Vec::from_iter(cohorts), "rows": Vec::from_iter(rows) })
    }
}

fn finding(row: Option<&Comparison>) -> Finding {
    Finding {
        estimate: row.and_then(Comparison::change),
        interval: row.and_then(Comparison::change_interval),
        verdict: row.map(|row| row.verdict),
    }
}
