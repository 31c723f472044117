//! What a reader came for, in a few lines: whether the figures hold, the gate, and the verdicts.

use std::collections::BTreeMap;

use oneknob_format::cohort::PARENT_RESULTS;
use oneknob_format::records::{Agreement, Comparison, Replication, Results, RunStatus, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, percent};

use super::functions::Explanation;
use super::table::{self, Row, Table, Tone};
use super::{failures, gate, replication, words};
use crate::ratios::{self, change};

const MOST_TABLES: usize = 4;

/// What it is about, which is set in bold, and the rest of the sentence.
#[derive(Default)]
pub struct Answer {
    pub lead: String,
    pub rest: String,
    pub tone: Tone,
    /// What bears it out, for a page to link to.
    pub rows: Option<Rows>,
}

pub enum Rows {
    All,
    /// Those with this verdict, or this bearing on the gate.
    Tagged(&'static str),
    /// Those that a search for this finds.
    Named(String),
    Failures,
}

impl Answer {
    pub fn new(lead: &str, rest: String, tone: Tone) -> Answer {
        Answer { lead: lead.to_owned(), rest, tone, rows: None }
    }

    pub fn showing(self, rows: Rows) -> Answer {
        Answer { rows: Some(rows), ..self }
    }
}

/// Whether a rerun has found what its parent did.
pub fn of_rerun(sealed: &Sealed) -> Option<Answer> {
    let rows = sealed.results.replication.as_ref()?;
    let mut counts: BTreeMap<Agreement, usize> = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.outcome).or_default() += 1);
    let agree = Agreement::of_all(counts.keys().copied());
    let lead = match agree {
        Some(true) => "Replicated",
        Some(false) => "Not replicated",
        None => "Replication is undecided",
    };
    let tally = words::joined(counts.iter().map(|(outcome, n)| format!("{n} {outcome}")));
    let mut rest = match &rows[..] {
        [] => ": there is no comparison".to_owned(),
        [Replication { parent_estimate: Some(was), estimate: Some(is), .. }] => {
            format!(": the change was {}, and is now {}", change(*was), change(*is))
        }
        _ => format!(": of {}, {tally}", count(rows.len(), "comparison")),
    };
    if !sealed.run.deviations.is_empty() {
        rest += &format!(", with {}", count(sealed.run.deviations.len(), "deviation"));
    }
    if agree != Some(true) && sealed.run.other_variables {
        let names = &sealed.plan.pass_env;
        let which = if names.iter().any(|it| it == "*") {
            "it takes all".to_owned()
        } else {
            words::some_of(names, 5)
        };
        rest += &format!(". Its variables ({which}) may differ from the parent's");
    }
    let is_older = |parent: Results| parent.rules < sealed.results.rules;
    if agree == Some(false) && sealed.cohort.read(PARENT_RESULTS).is_ok_and(is_older) {
        rest +=
            ". The parent's figures follow older rules, which can make a difference by themselves";
    }
    Some(Answer::new(lead, rest, replication::tone(agree)).showing(Rows::All))
}

pub fn of(sealed: &Sealed, tables: &[Table]) -> Vec<Answer> {
    let mut answers = Vec::new();
    if !sealed.audit.passed {
        answers.push(Answer::new("The audit failed", ", so trust no figure".into(), Tone::Bad));
    }
    if sealed.results.status == RunStatus::Failed {
        // The advice that ends the line is given with the failures.
        let cases = failures::in_a_line(sealed)
            .map(|line| format!(": {}", line.split_once(';').map_or(&*line, |(counts, _)| counts)));
        answers.push(
            Answer::new("The run failed", cases.unwrap_or_default(), Tone::Bad)
                .showing(Rows::Failures),
        );
    }
    if !sealed.results.downgrades.is_empty() {
        let rest = ", so its figures are only diagnostic".into();
        answers.push(Answer::new("The run is not qualified", rest, Tone::Unsure));
    }
    answers.extend(of_rerun(sealed));
    answers.extend(gate::fact(sealed).map(|fact| {
        let state = sealed.results.gate.map(|gate| gate.to_string()).unwrap_or_default();
        let rest = fact.text.strip_prefix(&state).unwrap_or(&fact.text);
        let answer = match state.is_empty() {
            true => Answer::new("Gate", format!(" {rest}"), fact.tone),
            false => Answer::new(&format!("Gate {state}"), rest.to_owned(), fact.tone),
        };
        let deciding =
            sealed.results.comparisons.iter().filter(|it| it.gate == sealed.results.gate);
        Answer { rows: deciding.filter_map(gate::tag).map(Rows::Tagged).next(), ..answer }
    }));
    answers.extend(Explanation::of(sealed).iter().flat_map(Explanation::answers));
    answers.extend(super::effects::answers(sealed));
    let mut verdicts = super::history::answers(sealed)
        .unwrap_or_else(|| tables.iter().filter_map(verdicts).collect());
    if verdicts.len() > MOST_TABLES {
        verdicts.sort_by_key(|answer| answer.tone != Tone::Bad);
        let more = verdicts.split_off(MOST_TABLES - 1);
        let tone = if more.iter().any(|it| it.tone == Tone::Bad) { Tone::Bad } else { Tone::Plain };
        let rest = if tone == Tone::Bad { ", with losses among them" } else { "" };
        let further = Answer::new(&count(more.len(), "further finding"), rest.into(), tone);
        verdicts.push(further.showing(Rows::All));
    }
    answers.extend(verdicts);
    if super::touches::is_all_untouched(sealed) {
        answers.push(Answer::new(
            "Untouched",
            ": the change reaches nothing that is measured".into(),
            Tone::Plain,
        ));
    }
    if sealed.plan.pairs.is_empty() {
        answers.push(Answer::new("No comparison", ": there is one arm".into(), Tone::Plain));
    }
    answers.extend(model(sealed));
    answers
}

fn verdicts(table: &Table) -> Option<Answer> {
    let rows = Vec::from_iter(table.rows.iter().filter_map(|row| Some((row, row.comparison?))));
    if rows.iter().all(|(_, it)| it.verdict == Verdict::Failed) {
        return None;
    }
    if let [(row, comparison)] = rows[..] {
        return Some(only(table, row, comparison));
    }
    let largest = |verdict: Verdict, noun: &str| {
        // A change from 0 or to 0 has no ratio, and is larger than any that has one.
        let size = |it: &Comparison| it.change().map_or(f64::INFINITY, |ratio| ratio.ln().abs());
        let such = rows.iter().filter(|(_, it)| it.verdict == verdict);
        let (row, it) = such.clone().rev().max_by(|a, b| size(a.1).total_cmp(&size(b.1)))?;
        let can_be_ranked =
            such.clone().all(|(_, other)| other.metric == it.metric && other.change().is_some());
        let which = match such.count() {
            1 => "The",
            _ if can_be_ranked => "The largest",
            _ => "One",
        };
        Some((format!(". {which} {noun} is {}, in {}", table::shift(it), row.label), row.word()?))
    };
    let extreme = largest(Verdict::Worse, "loss").or_else(|| largest(Verdict::Better, "gain"));
    let (extreme, word) = extreme.unzip();
    let tone = rows.iter().map(|(row, _)| row.tone).max()?;
    let lead = format!("{}: {}", table.title, table::tally(&table.rows));
    let mut rest = extreme.unwrap_or_default();
    if let [mean] = &table.totals[..]
        && !mean.figures[3].is_empty()
    {
        rest += &format!(
            ". Over all, the change is {} (interval {})",
            mean.figures[2], mean.figures[3]
        );
    }
    if let [ranking] = &table.notes[..] {
        rest += &format!("; {ranking}");
    }
    Some(Answer::new(&lead, rest, tone).showing(word.map_or(Rows::All, Rows::Tagged)))
}

/// A table's only comparison, as a sentence.
fn only(table: &Table, row: &Row, comparison: &Comparison) -> Answer {
    let Comparison { arm, against, metric, .. } = comparison;
    let lead = match comparison.verdict {
        Verdict::Better | Verdict::Worse => {
            let rare = words::rare_runs(comparison).map(|lies| format!(": {lies}"));
            let large = comparison.change().filter(|ratio| ratios::is_large(*ratio));
            format!(
                "{arm} is {}{} than {against}{}",
                large.map(|ratio| ratios::size(ratio) + " ").unwrap_or_default(),
                words::verdict(comparison),
                rare.unwrap_or_default()
            )
        }
        _ => format!("{arm} against {against}: {}", row.remark),
    };
    let (head, spread) = (&table.head.figures[3], &row.figures[3]);
    let spread = match format!("{head} {spread}").trim() {
        "" => String::new(),
        spread => format!(" ({spread})"),
    };
    let subject = words::metric_of(&comparison.case, comparison.benchmark.as_deref(), metric);
    let rest = format!(". The change in {subject} is {}{spread}", table::shift(comparison));
    Answer::new(&lead, rest, row.tone).showing(Rows::All)
}

fn model(sealed: &Sealed) -> Option<Answer> {
    let all = &sealed.results.predictions;
    let tolerance = percent(all.first()?.tolerance);
    let (lead, n, side, tone) = match all.iter().filter(|it| !it.within).count() {
        0 => ("The model holds", all.len(), "within", Tone::Good),
        missed => ("The model misses", missed, "outside", Tone::Bad),
    };
    let rest = format!(": {n} of {} {side} ±{tolerance}", count(all.len(), "prediction"));
    Some(Answer::new(lead, rest, tone).showing(Rows::Tagged(side)))
}
