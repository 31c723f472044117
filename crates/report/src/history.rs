//! A cohort whose arms are commits, each compared with the one before: drawn oldest first.

use std::collections::HashMap;

use oneknob_format::records::{ArmValue, Comparison, Value, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::answer::{Answer, Rows};
use super::table::{Row, Table, Tone};
use super::words::{self, amount};
use crate::ratios;

/// The columns of a terminal's plot.
const PLOT: usize = 17;
/// With more series than this, one is drawn in full only if it has a step.
const FEW: usize = 3;

/// One metric of one benchmark and case, over the commits.
pub struct Curve<'a> {
    pub name: String,
    pub unit: &'a str,
    pub points: Vec<Point<'a>>,
}

pub struct Point<'a> {
    pub commit: &'a str,
    pub subject: &'a str,
    /// Its place in the range, of which not every commit need have been timed.
    place: Option<usize>,
    /// The median; `None` if the commit lacks the benchmark.
    pub value: Option<f64>,
    /// Against the point before.
    pub step: Option<&'a Comparison>,
}

impl<'a> Point<'a> {
    pub fn proven(&self) -> Option<&'a Comparison> {
        self.step.filter(|row| [Verdict::Better, Verdict::Worse].contains(&row.verdict))
    }
}

impl Curve<'_> {
    /// Where a value lies on the axis, from 0 to 1. The axis spans 5% at least, so that a flat
    /// curve looks flat.
    pub fn scale(&self) -> impl Fn(f64) -> f64 + use<> {
        let [low, high] = self.range();
        let span = (high - low).max(0.05 * high.abs()).max(f64::MIN_POSITIVE);
        move |value| 0.5 + (value - low.midpoint(high)) / span
    }

    pub fn range(&self) -> [f64; 2] {
        let values = self.points.iter().filter_map(|point| point.value);
        values.fold([f64::MAX, f64::MIN], |[low, high], it| [low.min(it), high.max(it)])
    }

    /// The proven changes, oldest first.
    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let pairs = self.points.iter().zip(&self.points[1..]);
        pairs.filter_map(|(from, to)| Some(Step { from, to, comparison: to.proven()? }))
    }
}

/// A proven change between two commits that were timed. Others may lie between them.
pub struct Step<'a> {
    from: &'a Point<'a>,
    to: &'a Point<'a>,
    comparison: &'a Comparison,
}

impl Step<'_> {
    /// How many commits may have made it.
    fn suspects(&self) -> Option<usize> {
        self.to.place.zip(self.from.place).map(|(to, from)| to.abs_diff(from))
    }

    fn range(&self) -> String {
        format!("{:.10}..{:.10}", self.from.commit, self.to.commit)
    }

    /// A commit is named only if no other can have made the step.
    pub fn place(&self) -> String {
        match self.suspects() {
            Some(1) => format!("at {:.10} {}", self.to.commit, self.to.subject),
            Some(many) => format!("within the {many} commits {}", self.range()),
            None => format!("within the commits {}", self.range()),
        }
    }

    /// "25.0% slower".
    pub fn effect(&self) -> String {
        let size = self.comparison.change().map(|ratio| ratios::size(ratio) + " ");
        size.unwrap_or_default() + words::verdict(self.comparison)
    }

    fn note(&self) -> String {
        let how = match self.suspects() {
            Some(1) => format!(" than {:.10}", self.from.commit),
            _ => format!(". `oneknob bisect {}`, with the same flags, finds which", self.range()),
        };
        format!("Step {}: {}{how}", self.place(), self.effect())
    }
}

/// Each proven step, the largest first. `None` for any other cohort.
pub fn answers(sealed: &Sealed) -> Option<Vec<Answer>> {
    let curves = Some(curves(sealed)).filter(|curves| !curves.is_empty())?;
    let mut steps =
        Vec::from_iter(curves.iter().flat_map(|it| it.steps().map(move |step| (it, step))));
    let size = |step: &Step| step.comparison.change().map_or(0.0, |ratio| ratio.ln().abs());
    steps.sort_by(|a, b| size(&b.1).total_cmp(&size(&a.1)));
    let answer = |(curve, step): &(&Curve, Step)| {
        let lead = format!("{} is {}", curve.name, step.effect());
        Answer::new(&lead, format!(" {}", step.place()), step.comparison.verdict.into())
            .showing(Rows::Named(format!("{:.10}", step.to.commit)))
    };
    let rest = format!(" among the {} that were timed", count(curves[0].points.len(), "commit"));
    let none = steps.is_empty().then(|| Answer::new("No step is proven", rest, Tone::Plain));
    Some(steps.iter().map(answer).chain(none.map(|it| it.showing(Rows::All))).collect())
}

/// Each arm with its commit, if they are a chain of three or more, named as `history` names them.
fn commits(sealed: &Sealed) -> Option<Vec<(&str, &str)>> {
    let (arms, mut commits) = (&sealed.plan.arms, Vec::new());
    for (before, arm) in arms.iter().zip(arms.iter().skip(1)) {
        let change = arm.change.as_ref().filter(|_| arm.against.as_ref() == Some(&before.name))?;
        let (Value::String(from), Value::String(to)) = (&change.from, &change.to) else {
            return None;
        };
        commits.extend(commits.is_empty().then_some((&*before.name, &**from)));
        commits.push((&arm.name, to));
    }
    let is_named = |(arm, commit): &(&str, &str)| {
        commit.len() >= 40 && arm.ends_with(&format!("-{commit:.10}"))
    };
    (commits.len() > 2 && commits.iter().all(is_named)).then_some(commits)
}

/// Empty for any other cohort.
pub fn curves(sealed: &Sealed) -> Vec<Curve<'_>> {
    let Some(commits) = commits(sealed) else { return Vec::new() };
    let pinned = sealed.provenance.sources.iter().map(|source| &source.pinned);
    let subjects: HashMap<_, _> =
        pinned.filter_map(|it| it.commit.as_deref().zip(it.subject.as_deref())).collect();
    let value = |it: &'_ ArmValue| {
        (it.case.clone(), it.benchmark.clone(), it.metric.clone(), it.arm.clone())
    };
    let values: HashMap<_, _> =
        sealed.results.arms.iter().map(|it| (value(it), it.median)).collect();
    let is_one = |a: &Comparison, b: &Comparison| {
        (&a.case, &a.benchmark, &a.metric) == (&b.case, &b.benchmark, &b.metric)
    };
    let series = sealed
        .results
        .comparisons
        .chunk_by(is_one)
        .filter(|rows| rows[0].verdict != Verdict::Failed);
    let curves = series.map(|rows| {
        let Comparison { case, benchmark, metric, unit, .. } = &rows[0];
        let points = commits.iter().map(|&(arm, commit)| Point {
            commit,
            place: arm.rsplit_once('-').and_then(|(place, _)| place.parse().ok()),
            subject: subjects.get(commit).copied().unwrap_or_default(),
            value: values
                .get(&(case.into(), benchmark.clone(), metric.into(), arm.into()))
                .copied(),
            step: rows.iter().find(|row| row.arm == arm),
        });
        Curve {
            name: words::metric_of(case, benchmark.as_deref(), metric),
            unit,
            points: points.collect(),
        }
    });
    curves.collect()
}

/// The curves that are drawn in full.
pub fn telling<'a, 'c>(curves: &'c [Curve<'a>]) -> impl Iterator<Item = &'c Curve<'a>> {
    curves.iter().filter(|curve| curves.len() <= FEW || curve.steps().next().is_some())
}

/// In place of a table for each pair of arms. `None` for any other cohort.
pub fn tables(sealed: &Sealed) -> Option<Vec<Table<'_>>> {
    let curves = curves(sealed);
    let overview = (curves.len() > FEW).then(|| overview(&curves));
    let tables = overview.into_iter().chain(telling(&curves).map(|curve| table(sealed, curve)));
    Some(Vec::from_iter(tables)).filter(|tables| !tables.is_empty())
}

fn overview<'a>(curves: &[Curve<'a>]) -> Table<'a> {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let row = |curve: &Curve| {
        let scale = curve.scale();
        let bar = |point: &Point| {
            point.value.map_or('·', |it| BARS[((scale(it) * 7.0).round() as usize).min(7)])
        };
        let bars = curve.points.iter().step_by(curve.points.len().div_ceil(2 * PLOT)).map(bar);
        Row::new(
            &curve.name,
            [&String::from_iter(bars)],
            &count(curve.steps().count(), "proven step"),
        )
    };
    Table {
        title: "Overview".to_owned(),
        about: "each series on an axis of its own".to_owned(),
        head: Row::new("series", ["from old to new"], ""),
        rows: curves.iter().map(row).collect(),
        totals: Vec::new(),
        notes: Vec::new(),
    }
}

fn table<'a>(sealed: &Sealed, curve: &Curve<'a>) -> Table<'a> {
    let scale = curve.scale();
    let row = |point: &Point<'a>| {
        let at = point.value.map(|value| (scale(value) * (PLOT - 1) as f64).round() as usize);
        let mark = if point.proven().is_some() { '◆' } else { '●' };
        let plot =
            String::from_iter((0..PLOT).map(|column| if Some(column) == at { mark } else { '·' }));
        let value = point.value.map_or("lacks it".to_owned(), |it| amount(it, curve.unit, false));
        let (estimate, interval) = point.step.map(|it| (it.change(), it.change_interval())).unzip();
        let [estimate, interval] = words::figures(estimate.flatten(), interval.flatten());
        let step = curve.steps().find(|step| step.to.commit == point.commit);
        let remark = match step.map(|it| (words::verdict(it.comparison), it.suspects(), it)) {
            Some((verdict, Some(1), _)) => format!("{verdict}: {}", point.subject),
            Some((verdict, _, step)) => format!("{verdict} {}", step.place()),
            None => point.subject.to_owned(),
        };
        let place = point.place.map(|place| place.to_string()).unwrap_or_default();
        let figures = [&*place, &value, &plot, &estimate, &interval];
        Row {
            tone: point.proven().map_or(Tone::Plain, |step| step.verdict.into()),
            comparison: point.step,
            mark: point.step.and_then(crate::mark::Mark::of),
            keywords: format!("{} {}", point.commit, point.subject),
            is_aside: point.proven().is_none(),
            ..Row::new(&format!("{:.10}", point.commit), figures, &remark)
        }
    };
    let interval = words::interval_at(sealed.plan.analysis.confidence);
    Table {
        title: curve.name.clone(),
        about: "each change is against the timed commit before it".to_owned(),
        head: Row::new("commit", ["no.", "median", "", "change", &interval], ""),
        rows: curve.points.iter().map(row).collect(),
        totals: Vec::new(),
        notes: curve.steps().map(|step| step.note()).collect(),
    }
}
