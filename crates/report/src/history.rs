//! A cohort whose arms are commits, each compared with the one before: drawn oldest first.

use std::collections::HashMap;

use oneknob_format::records::{ArmValue, Comparison, Value, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{change, count};

use super::screen::cut;
use super::table::{Row, Table, Tone};
use super::words::{self, amount};

/// The columns of a terminal's plot.
const PLOT: usize = 17;
/// With more series than this, one is drawn in full only if it has a step.
const FEW: usize = 3;
/// The room for a subject on a line that marks no step.
const SUBJECT: usize = 30;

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

    fn steps(&self) -> usize {
        self.points.iter().filter_map(Point::proven).count()
    }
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
    curves.iter().filter(|curve| curves.len() <= FEW || curve.steps() > 0)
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
        Row::new(&curve.name, [&String::from_iter(bars)], &count(curve.steps(), "proven step"))
    };
    Table {
        title: "Overview".to_owned(),
        about: "each series on an axis of its own".to_owned(),
        head: Row::new("series", ["oldest first"], ""),
        rows: curves.iter().map(row).collect(),
        totals: Vec::new(),
        notes: Vec::new(),
    }
}

fn table<'a>(sealed: &Sealed, curve: &Curve<'a>) -> Table<'a> {
    let scale = curve.scale();
    let row = |(index, point): (usize, &Point<'a>)| {
        let before = index.checked_sub(1).and_then(|before| curve.points[before].place);
        let follows = before.is_some_and(|before| point.place == Some(before + 1));
        let at = point.value.map(|value| (scale(value) * (PLOT - 1) as f64).round() as usize);
        let mark = if point.proven().is_some() { '◆' } else { '●' };
        let plot =
            String::from_iter((0..PLOT).map(|column| if Some(column) == at { mark } else { '·' }));
        let value = point.value.map_or("lacks it".to_owned(), |it| amount(it, curve.unit, false));
        let estimate = point.step.and_then(Comparison::change).map(change).unwrap_or_default();
        let interval =
            point.step.and_then(Comparison::change_interval).map(|it| it.map(change).join(" to "));
        let remark = match point.proven() {
            Some(step) if follows => format!("{}: {}", words::verdict(step), point.subject),
            Some(step) => format!("{} than the commit above", words::verdict(step)),
            None => cut(point.subject, SUBJECT),
        };
        let figures = [&*value, &plot, &estimate, &interval.unwrap_or_default()];
        let tone = point.proven().map_or(Tone::Plain, |step| step.verdict.into());
        Row {
            tone,
            comparison: point.step,
            mark: point.step.and_then(crate::mark::Mark::of),
            ..Row::new(&format!("{:.10}", point.commit), figures, &remark)
        }
    };
    let steps = curve.points.windows(2).filter_map(|pair| {
        let (before, Point { commit, subject, .. }, step) =
            (pair[0].commit, &pair[1], pair[1].proven()?);
        let by = step.change().map(|ratio| format!("{} ", change(ratio))).unwrap_or_default();
        let verdict = words::verdict(step);
        Some(match pair[1].place.zip(pair[0].place).map(|(to, from)| to.abs_diff(from)) {
            Some(1) => format!("Step at {commit:.10} {subject}: {by}{verdict} than {before:.10}"),
            gap => format!(
                "Step within {} up to {commit:.10}: {by}{verdict}. `oneknob bisect \
                 {before:.10}..{commit:.10}`, with the same flags, finds which",
                gap.map_or("the commits".to_owned(), |gap| format!("the {gap} commits"))
            ),
        })
    });
    let none = (curve.steps() == 0).then(|| "No step is proven".to_owned());
    let interval = words::interval_at(sealed.plan.analysis.confidence);
    Table {
        title: curve.name.clone(),
        about: "oldest first; each change is against the commit above".to_owned(),
        head: Row::new("commit", ["median", "", "change", &interval], ""),
        rows: curve.points.iter().enumerate().map(row).collect(),
        totals: Vec::new(),
        notes: steps.chain(none).collect(),
    }
}
