//! Results and samples as CSV.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use anyhow::Result;
use oneknob_format::records::{ArmRole, Value};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::plain_lines;

use crate::series::Catalog;
use crate::table::Medians;
use crate::view;

const RESULTS: &str = "case,benchmark,metric,unit,better,arm,against,arm_median,against_median,\
    rounds,difference,median_ratio,min_ratio,max_ratio,wins,estimate,interval_low,interval_high,\
    verdict,boundary,resolution,note,total_ratio,total_low,total_high";
const OF_RERUN: &str = "parent_estimate,parent_low,parent_high,replication";
const SAMPLES: &str = "case,benchmark,metric,unit,arm,round,position,sample,value,replica";

pub fn results(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let (medians, resolution) = (Medians::of(sealed), view::resolution(sealed));
    let parents = sealed.results.replication.as_deref();
    let head = RESULTS.split(',').chain(parents.iter().flat_map(|_| OF_RERUN.split(',')));
    let mut sheet = Sheet::new(out, head)?;
    for (index, row) in sealed.results.comparisons.iter().enumerate() {
        let benchmark = row.benchmark.as_deref().unwrap_or_default();
        let better = row.better.to_string();
        let names =
            [&*row.case, benchmark, &row.metric, &row.unit, &better, &row.arm, &row.against];
        let [against, arm] = medians.of_pair(row);
        let [low, high] = row.interval.map_or([None; 2], |interval| interval.map(Some));
        let (rounds, wins) = (Some(row.rounds.into()), Some(row.wins.into()));
        sheet.texts(names)?;
        sheet.numbers([arm, against, rounds, row.difference])?;
        sheet.numbers([row.median_ratio, row.min_ratio, row.max_ratio, wins])?;
        sheet.numbers([row.estimate, low, high])?;
        sheet.texts([&row.verdict.to_string(), &sealed.results.boundary, &resolution])?;
        let is_not_timed = sealed.missing.is_not_timed(&row.case);
        sheet.texts([if is_not_timed {
            "not timed: the run stopped, as it does without --keep-going"
        } else if row.unsliced_disagrees {
            "whole rounds disagree with the slices"
        } else {
            ""
        }])?;
        let [low, high] = row.total_interval.map_or([None; 2], |interval| interval.map(Some));
        sheet.numbers([row.total_ratio, low, high])?;
        if let Some(parent) = parents.and_then(|rows| rows.get(index)) {
            let [low, high] =
                parent.parent_interval.map_or([None; 2], |interval| interval.map(Some));
            sheet.numbers([parent.parent_estimate, low, high])?;
            sheet.texts([&parent.outcome.to_string()])?;
        }
        sheet.end_row()?;
    }
    Ok(sheet.0.flush()?)
}

pub fn samples(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let catalog = Catalog::of(sealed)?;
    let plan = &sealed.plan;
    let keys = BTreeSet::from_iter(plan.cases.iter().flat_map(|case| case.values.keys()));
    let knobs = plan.knobs.keys().map(|knob| format!("knob.{knob}"));
    let further = Vec::from_iter(knobs.chain(keys.iter().map(|key| format!("case.{key}"))));
    let of_arms: HashMap<_, _> = (plan.arms.iter())
        .map(|arm| {
            // A reference is built from no knob.
            let mut knobs = plan.knobs_of(&arm.name);
            knobs.retain(|_, _| arm.role != ArmRole::Reference);
            (&arm.name, Vec::from_iter(plan.knobs.keys().map(|it| cell(knobs.get(&**it).copied()))))
        })
        .collect();
    let of_cases: HashMap<_, _> = (plan.cases.iter())
        .map(|case| (&case.id, Vec::from_iter(keys.iter().map(|key| cell(case.values.get(*key))))))
        .collect();
    let mut sheet = Sheet::new(out, SAMPLES.split(',').chain(further.iter().map(String::as_str)))?;
    sealed.timed_visits(|visit| {
        let settings = [of_arms.get(&visit.arm), of_cases.get(&visit.case)];
        for (series, samples) in catalog.in_visit(visit) {
            let benchmark = series.benchmark.as_deref().unwrap_or_default();
            for (i, &value) in samples.iter().enumerate() {
                sheet.texts([&visit.case, benchmark, &series.metric, &series.unit, &visit.arm])?;
                sheet.numbers(
                    [visit.round.into(), visit.position.into(), i as f64, value].map(Some),
                )?;
                sheet.numbers([visit.replica.map(f64::from)])?;
                settings
                    .iter()
                    .flatten()
                    .copied()
                    .flatten()
                    .try_for_each(|it| sheet.texts([it]))?;
                sheet.end_row()?;
            }
        }
        Ok(())
    })?;
    Ok(sheet.0.flush()?)
}

/// Text stands bare, a table by its name, and a list as JSON.
fn cell(value: Option<&Value>) -> String {
    match value {
        None => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Table(fields)) => cell(fields.get("name")),
        Some(other) => serde_json::to_string(other).unwrap_or_default(),
    }
}

struct Sheet<'a>(csv::Writer<&'a mut dyn Write>);

impl<'a> Sheet<'a> {
    fn new<'h>(
        out: &'a mut dyn Write,
        head: impl Iterator<Item = &'h str>,
    ) -> io::Result<Sheet<'a>> {
        let mut sheet = Sheet(csv::Writer::from_writer(out));
        head.into_iter().try_for_each(|name| sheet.texts([name]))?;
        sheet.end_row().map(|()| sheet)
    }

    fn texts<const N: usize>(&mut self, texts: [&str; N]) -> io::Result<()> {
        texts.into_iter().try_for_each(|text| self.0.write_field(&*inert(text))).map_err(cause)
    }

    fn numbers<const N: usize>(&mut self, numbers: [Option<f64>; N]) -> io::Result<()> {
        let fields = numbers.map(|number| number.map(|n| n.to_string()).unwrap_or_default());
        fields.into_iter().try_for_each(|field| self.0.write_field(field)).map_err(cause)
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.0.write_record(None::<&str>).map_err(cause)
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is known.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// A spreadsheet takes some first characters for the start of a formula, quoted or not.
pub fn inert(text: &str) -> Cow<'_, str> {
    let text = plain_lines(text);
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    match formula && !text.parse().is_ok_and(f64::is_finite) {
        true => format!("'{text}").into(),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_become_text_and_numbers_stay() {
        let cells = ["=1+1", "\t@SUM(A1)", "-O2", "-1.5", "a=b"].map(inert);
        assert_eq!(cells, ["'=1+1", "'\t@SUM(A1)", "'-O2", "-1.5", "a=b"]);
    }
}
