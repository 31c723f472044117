//! The tables of a report, as cells of text.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oneknob_format::records::{
    ArmRole, ArmValue, Better, Comparison, Gate, GeometricMean, MetricOrigin, Pair, Verdict,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{percent, quantity};
use unicode_width::UnicodeWidthStr;

use super::functions::unit_shown;
use super::mark::Mark;
use super::tools;
use super::words::{self, amount, joined, signed};
use crate::ratios::{self, change};

pub const ROWS_AT_A_GLANCE: usize = 10;
pub const NOT_TIMED: &str = "not timed";
const WIDEST_HEAD: usize = 16;

/// How something should strike the reader, from the least alarming to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Unsure,
    Bad,
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Tone {
        match verdict {
            Verdict::Better => Tone::Good,
            Verdict::Equivalent | Verdict::Untouched => Tone::Plain,
            Verdict::Inconclusive => Tone::Unsure,
            Verdict::Worse | Verdict::Failed => Tone::Bad,
        }
    }
}

pub struct Table<'a> {
    pub title: String,
    /// What sets the arms apart, or what the figures mean.
    pub about: String,
    pub head: Row<'a>,
    pub rows: Vec<Row<'a>>,
    /// Rows that sum up the others.
    pub totals: Vec<Row<'a>>,
    /// Conclusions that go under it.
    pub notes: Vec<String>,
}

impl<'a> Table<'a> {
    /// For where not all rows are in view: by rank, with the largest loss at the top and what keeps
    /// the gate open after the losses. The arms of a sweep stay in the order written.
    pub fn losses_first(&self) -> Vec<&Row<'a>> {
        let mut rows = Vec::from_iter(&self.rows);
        let arms: BTreeSet<_> = rows.iter().filter_map(|row| Some(&row.comparison?.arm)).collect();
        if arms.len() == 1 {
            let weight = |row: &Row| row.comparison.map_or(0.0, gravity);
            rows.sort_by(|a, b| {
                let by_tone = (b.tone == Tone::Bad).cmp(&(a.tone == Tone::Bad));
                by_tone.then(weight(b).total_cmp(&weight(a))).then(a.rank().cmp(&b.rank()))
            });
        }
        rows
    }

    /// How many rows got each verdict, where there are too many to see that.
    pub fn tally(&self) -> Option<String> {
        let compared = self.rows.iter().filter(|row| row.comparison.is_some());
        (compared.count() > ROWS_AT_A_GLANCE).then(|| tally(&self.rows))
    }
}

/// How many rows say each [`Row::word`], the gravest first.
pub fn counts<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> Vec<(&'static str, usize)> {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for row in rows {
        let Some(word) = row.word() else { continue };
        *counts.entry((row.rank(), word)).or_default() += 1;
    }
    counts.into_iter().map(|((_, word), n)| (word, n)).collect()
}

/// "1 slower, 2 faster, 9 with no difference".
pub fn tally(rows: &[Row]) -> String {
    joined(counts(rows).into_iter().map(|(word, n)| match word {
        "no difference" => format!("{n} with {word}"),
        _ => format!("{n} {word}"),
    }))
}

/// What a row is about, its figures, and a remark in words.
#[derive(Default)]
pub struct Row<'a> {
    pub label: String,
    pub figures: Vec<String>,
    pub remark: String,
    pub tone: Tone,
    pub comparison: Option<&'a Comparison>,
    pub mark: Option<Mark>,
    /// What a search finds it by beside its cells, such as a whole hash.
    pub keywords: String,
    /// Its remark matters so little that a terminal may cut it to one line.
    pub is_aside: bool,
}

impl<'a> Row<'a> {
    pub(crate) fn new<const N: usize>(label: &str, figures: [&str; N], remark: &str) -> Row<'a> {
        Row {
            label: label.to_owned(),
            figures: figures.map(str::to_owned).into(),
            remark: remark.to_owned(),
            ..Row::default()
        }
    }

    /// A comparison's verdict, in the words that its remark starts with.
    pub fn word(&self) -> Option<&'static str> {
        self.comparison.map(|comparison| match words::verdict(comparison) {
            "failed" if self.remark == NOT_TIMED => NOT_TIMED,
            "equivalent" => "no difference",
            word => word,
        })
    }

    /// From 0: failures and losses, gains, what is open, and the rest.
    pub fn rank(&self) -> u8 {
        match self.tone {
            Tone::Bad => 0,
            Tone::Good => 1,
            Tone::Unsure => 2,
            Tone::Plain => 3,
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = &String> {
        [&self.label].into_iter().chain(&self.figures).chain([&self.remark])
    }
}

/// Each arm's median of what is compared, by case, benchmark, metric and arm.
pub struct Medians<'a>(HashMap<(&'a str, Option<&'a str>, &'a str, &'a str), f64>);

impl<'a> Medians<'a> {
    pub fn of(sealed: &'a Sealed) -> Medians<'a> {
        let compared: BTreeSet<&str> =
            sealed.results.comparisons.iter().map(|it| &*it.metric).collect();
        let rows = sealed.results.arms.iter().filter(|row| compared.contains(&*row.metric));
        let rows = rows.map(|row| {
            ((&*row.case, row.benchmark.as_deref(), &*row.metric, &*row.arm), row.median)
        });
        Medians(rows.collect())
    }

    /// The medians of `against` and of `arm`.
    pub fn of_pair(&self, row: &'a Comparison) -> [Option<f64>; 2] {
        [&row.against, &row.arm].map(|arm| {
            self.0.get(&(&*row.case, row.benchmark.as_deref(), &*row.metric, &**arm)).copied()
        })
    }
}

pub(crate) const MEAN: &str = "geometric mean";

pub(crate) fn pair_table<'a>(
    sealed: &'a Sealed,
    pair: &Pair,
    mut rows: Vec<&'a Comparison>,
    medians: &Medians<'a>,
) -> Table<'a> {
    // Cases are in the order that their author chose, and a harness's benchmarks in none.
    if rows.iter().all(|row| row.benchmark.is_some()) {
        rows.sort_by(|a, b| gravity(b).total_cmp(&gravity(a)));
    }
    // Long names, such as whole commands, often start alike, so cutting them would not do.
    let Pair { arm, against, .. } = pair;
    let (title, heads) = match arm.width().max(against.width()) > WIDEST_HEAD {
        true => (format!("[B] {arm} against [A] {against}"), ["A", "B"]),
        false => (format!("{arm} against {against}"), [&**against, &**arm]),
    };
    let subject = |row: &Comparison| words::subject(&row.case, row.benchmark.as_deref());
    let table = of_comparisons(sealed, &rows, heads, medians, subject);
    let mean = |mean: &GeometricMean| {
        let metric =
            if table.title.is_empty() { format!(", {}", mean.metric) } else { String::new() };
        let mut row = Row::new(&format!("{MEAN}{metric}"), ["", "", &change(mean.ratio)], "");
        row.figures.resize(table.head.figures.len(), String::new());
        let names = (&mean.metric, arm, against);
        let overall =
            sealed.results.overall.iter().find(|it| (&it.metric, &it.arm, &it.against) == names);
        // A comparison of that metric lends its words to the verdict.
        if let Some((overall, like)) = overall.zip(rows.iter().find(|it| it.metric == mean.metric))
            && let Some(interval) = overall.interval
            // The mean needs fewer rounds than its rows, but alone it would contradict the warning about them.
            && rows.iter().any(|it| it.metric == mean.metric && it.change_interval().is_some())
        {
            if !like.exact {
                row.figures[3] = ratios::range(Some(mean.ratio), interval);
            }
            row.remark =
                words::verdict(&Comparison { verdict: overall.verdict, ..(*like).clone() }).into();
            (row.tone, row.mark) =
                (overall.verdict.into(), Mark::new(overall.estimate, Some(interval)));
        }
        row
    };
    let means = sealed.results.geometric_means.iter();
    let totals =
        means.filter(|mean| mean.arm == *arm && mean.against == *against).map(mean).collect();
    Table { title: title + &table.title, about: difference(sealed, pair), totals, ..table }
}

/// What puts losses first, the largest at the top, and then what may trip the gate.
fn gravity(row: &Comparison) -> f64 {
    let ratio = row.change().unwrap_or(1.0);
    match (row.verdict, row.gate) {
        (Verdict::Worse, _) => 1.0 + if row.better == Better::Lower { ratio } else { 1.0 / ratio },
        (_, Some(Gate::Tripped | Gate::Undecided)) => 1.0,
        _ => 0.0,
    }
}

/// A table with a row for each comparison. Its title is the metric in brackets, if they have one.
pub(crate) fn of_comparisons<'a>(
    sealed: &'a Sealed,
    rows: &[&'a Comparison],
    heads: [&str; 2],
    medians: &Medians<'a>,
    subject: impl Fn(&Comparison) -> String,
) -> Table<'a> {
    let analysis = &sealed.plan.analysis;
    let metrics: BTreeSet<&str> = rows.iter().map(|row| row.metric.as_str()).collect();
    let label = |subject: &str, metric: &str| match metrics.len() {
        1 => subject.to_owned(),
        _ if subject == "default" => metric.to_owned(),
        _ => format!("{subject}, {metric}"),
    };
    let inexact = || rows.iter().filter(|row| !row.exact);
    let has_intervals = inexact().any(|row| row.interval.or(row.difference_interval).is_some());
    let has_as_built = rows.iter().any(|row| row.as_built.is_some());
    let has_unsliced = rows.iter().any(|row| row.unsliced.is_some());
    let row = |row: &&'a Comparison| {
        let value = |median: Option<f64>| median.map(|value| amount(value, &row.unit, row.exact));
        let [against, arm] = medians.of_pair(row).map(|median| value(median).unwrap_or_default());
        let mut figures = vec![against, arm, shift(row), spread(row, has_intervals)];
        figures.extend(has_as_built.then(|| row.as_built.map(change).unwrap_or_default()));
        figures.extend(has_unsliced.then(|| row.unsliced.map(change).unwrap_or_default()));
        let (remark, tone) = match sealed.missing.is_not_timed(&row.case) {
            true => (NOT_TIMED.to_owned(), Tone::Plain),
            false => (words::verdict_in_full(row, analysis), row.verdict.into()),
        };
        Row {
            label: label(&subject(row), &row.metric),
            figures,
            remark,
            tone,
            comparison: Some(row),
            mark: Mark::of(row),
            ..Row::default()
        }
    };
    let subject = match () {
        () if rows.iter().any(|row| row.benchmark.is_some()) => "benchmark",
        () if metrics.len() > 1 && rows.iter().all(|row| row.case == "default") => "metric",
        () => "case",
    };
    let spread = match () {
        () if has_intervals => words::interval_at(analysis.confidence),
        () if inexact().any(|row| row.min_ratio.is_some()) => "range".to_owned(),
        () => String::new(),
    };
    let mut head = Row::new(subject, [heads[0], heads[1], "change", &spread], "verdict");
    head.figures.extend(has_as_built.then(|| "as built".to_owned()));
    head.figures.extend(has_unsliced.then(|| "unsliced".to_owned()));
    Table {
        title: if metrics.len() == 1 { format!(" ({})", joined(&metrics)) } else { String::new() },
        about: String::new(),
        head,
        rows: rows.iter().map(row).collect(),
        totals: Vec::new(),
        notes: Vec::new(),
    }
}

/// What sets the two arms of a pair apart.
pub fn difference(sealed: &Sealed, pair: &Pair) -> String {
    let arm = sealed.plan.arms.iter().find(|arm| arm.name == pair.arm);
    match (pair.role, arm.filter(|arm| arm.role == ArmRole::Variant)) {
        (ArmRole::Reference, _) => format!("{} is an outside reference", pair.against),
        (_, Some(arm)) => words::changes_with(arm, |value| tools::setting(sealed, value)),
        (_, None) => "a control, in which nothing changes".to_owned(),
    }
}

/// The change, from ratios within rounds: the quotient of the two medians can point the other way.
pub fn shift(row: &Comparison) -> String {
    match (row.change().or(row.median_ratio), row.difference) {
        (Some(ratio), _) => change(ratio),
        (None, Some(difference)) => signed(difference, &row.unit, row.exact),
        (None, None) => String::new(),
    }
}

fn spread(row: &Comparison, among_intervals: bool) -> String {
    let range = if among_intervals { "range " } else { "" };
    match (row.change_interval(), row.min_ratio.zip(row.max_ratio), row.difference) {
        (_, _, None) => String::new(),
        (_, _, Some(by)) if row.exact => format!("exactly {}", signed(by, &row.unit, true)),
        (Some(ends), ..) => ratios::range(row.change(), ends),
        (None, Some((min, max)), _) => {
            format!("{range}{}", ratios::range(row.change().or(row.median_ratio), [min, max]))
        }
        (None, None, _) => row.difference_interval.map_or("no ratio".to_owned(), |ends| {
            ends.map(|end| signed(end, &row.unit, false)).join(" to ")
        }),
    }
}

/// Every arm's value of every metric, whether or not it is compared.
pub fn values(sealed: &Sealed) -> Option<Table<'_>> {
    value_table("Values", sealed.results.arms.iter())
}

/// The values of the counters that a command reports and that vary, as those around a DMA do.
pub fn counter_ranges(sealed: &Sealed) -> Option<Table<'_>> {
    let Sealed { plan, results, .. } = sealed;
    let counters = results.resolutions.iter().filter(|it| it.overhead.is_some());
    let varies = |name: &&str| {
        plan.metrics.get(*name).is_none_or(|it| !it.exact && it.from == MetricOrigin::Reported)
    };
    let names: BTreeSet<&str> = counters.map(|it| &*it.metric).filter(varies).collect();
    value_table("Counters", results.arms.iter().filter(|row| names.contains(&*row.metric)))
}

fn value_table<'a>(title: &str, values: impl Iterator<Item = &'a ArmValue>) -> Option<Table<'a>> {
    let rows = values.map(|row| {
        let [median, min, max] =
            [row.median, row.min, row.max].map(|n| quantity(n, unit_shown(&row.unit)));
        let label = words::arm_on(&row.case, row.benchmark.as_deref(), &row.arm);
        Row::new(&label, [&median, &min, &max], &row.metric)
    });
    let head = Row::new("arm", ["median", "least", "greatest"], "metric");
    table(title, "over each arm's visits".to_owned(), head, rows)
}

pub fn predictions(sealed: &Sealed) -> Option<Table<'_>> {
    let first = sealed.results.predictions.first()?;
    let rows = sealed.results.predictions.iter().map(|row| {
        let [predicted, measured] = [row.predicted, row.measured].map(|n| quantity(n, &row.unit));
        let residual = signed(row.residual, &row.unit, false);
        let share = match row.predicted {
            0.0 => String::new(),
            predicted => change(1.0 + row.residual / predicted.abs()),
        };
        let (side, tone) = if row.within { ("within", Tone::Good) } else { ("outside", Tone::Bad) };
        let remark = format!("{side} ±{}", percent(row.tolerance));
        let label = words::arm_on(&row.case, row.benchmark.as_deref(), &row.arm);
        Row { tone, ..Row::new(&label, [&predicted, &measured, &residual, &share], &remark) }
    });
    let head = Row::new("arm", ["predicted", "measured", "residual", ""], "tolerance");
    table("Model", format!("predictions of {}", first.metric), head, rows)
}

pub fn offsets(sealed: &Sealed) -> Option<Table<'_>> {
    let rows = sealed.results.offsets.iter().map(|row| {
        let label = format!("{}, {} ahead of {}", row.case, row.to, row.from);
        let bound = format!("{} to {}", row.bound[0], row.bound[1]);
        Row::new(&label, [&bound, &row.estimate.to_string()], "")
    });
    let head = Row::new("case, clocks", ["proven bound", "estimate"], "");
    let about = "in raw counts; the estimate assumes equal delays both ways";
    table("Clock offsets", about.to_owned(), head, rows)
}

fn table<'a>(
    title: &str,
    about: String,
    head: Row<'a>,
    rows: impl Iterator<Item = Row<'a>>,
) -> Option<Table<'a>> {
    let rows: Vec<Row> = rows.collect();
    (!rows.is_empty()).then(|| Table {
        title: title.to_owned(),
        about,
        head,
        rows,
        totals: vec![],
        notes: vec![],
    })
}
