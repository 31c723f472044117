//! What a cohort of `explain` found, and the line that asks for one.

use oneknob_format::records::{ArmRole, Better, Comparison, Digest, Value, Verdict, Version};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, nanoseconds_in, quantity, shell_word};
use serde::Serialize;

use super::screen::{BOLD, Screen};
use super::table::Tone;

/// The units of a profile. Neither is taken for a time anywhere else.
pub const SAMPLED: &str = "sampled ns";
pub const COUNTED: &str = "instructions";
/// How the name starts that stands for all unnamed code in one file.
pub const NO_SYMBOL: &str = "[no symbol in ";

const MOST_UNCHANGED: usize = 5;
const LONGEST_ROW: usize = 98;

/// One line that a profiled visit printed: a weight, and frames from the function that ran upwards.
pub fn stack(line: &str) -> Option<(f64, std::str::Split<'_, char>)> {
    let (weight, frames) = line.split_once('\t')?;
    let weight: f64 = weight.parse().ok()?;
    (weight.is_finite() && weight > 0.0).then(|| (weight, frames.split('\t')))
}

#[derive(Serialize)]
pub struct Explanation<'a> {
    schema: Version,
    id: Digest,
    parent: Digest,
    /// The two arms, as the parent names them.
    pub against: &'a str,
    pub arm: &'a str,
    /// `ns` or `instructions`.
    unit: &'a str,
    confidence: f64,
    /// The largest difference first.
    pub functions: Vec<Function<'a>>,
    /// All that was profiled.
    total: Function<'a>,
    /// The difference that the parent timed, or else that of `total`.
    change: f64,
    #[serde(skip)]
    is_timed: bool,
    /// The differences of the functions that are `worse` or `better`, added up.
    explained: f64,
    unexplained: f64,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Function<'a> {
    pub name: &'a str,
    /// Its own time or instructions in the base, and in the arm.
    against: f64,
    arm: f64,
    difference: f64,
    interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

impl Function<'_> {
    pub fn is_named(&self) -> bool {
        matches!(self.verdict, Verdict::Worse | Verdict::Better)
    }
}

impl<'a> Explanation<'a> {
    /// `None` for any other cohort, and for one that failed.
    pub fn of(sealed: &'a Sealed) -> Option<Explanation<'a>> {
        let Sealed { plan, results, .. } = sealed;
        let explains = plan.explains.as_ref()?;
        let function = |row: &'a Comparison| {
            let own = |arm: &str| {
                let mut values = results.arms.iter();
                Some(values.find(|it| it.benchmark == row.benchmark && it.arm == arm)?.median)
            };
            Some(Function {
                name: row.benchmark.as_deref().unwrap_or("all functions"),
                against: own(&row.against)?,
                arm: own(&row.arm)?,
                difference: row.difference?,
                interval: row.difference_interval,
                verdict: row.verdict,
            })
        };
        let whole = results.comparisons.iter().find(|row| row.benchmark.is_none())?;
        let named = results.comparisons.iter().filter(|row| row.benchmark.is_some());
        let mut functions: Vec<Function> = named.map(function).collect::<Option<_>>()?;
        functions.sort_by(|a, b| b.difference.abs().total_cmp(&a.difference.abs()));
        let total = function(whole)?;
        let proven = functions.iter().filter(|function| function.is_named());
        let explained = proven.fold(0.0, |sum, function| sum + function.difference);
        let change = explains.difference.unwrap_or(total.difference);
        let turned = plan.arms.iter().find_map(|arm| arm.change.as_ref())?;
        let (Value::String(against), Value::String(arm)) = (&turned.from, &turned.to) else {
            return None;
        };
        let doubts = functions.iter().filter_map(|function| doubt(function, &total));
        Some(Explanation {
            schema: Version,
            id: sealed.id,
            parent: explains.cohort,
            against,
            arm,
            unit: if whole.unit == SAMPLED { "ns" } else { &whole.unit },
            confidence: plan.analysis.confidence,
            change,
            is_timed: explains.difference.is_some(),
            explained,
            unexplained: change - explained,
            warnings: plan.caveats.iter().cloned().chain(doubts).collect(),
            functions,
            total,
        })
    }

    pub fn amount(&self, value: f64) -> String {
        quantity(value, if self.unit == COUNTED { "" } else { self.unit })
    }

    fn signed(&self, value: f64) -> String {
        format!("{}{}", if value > 0.0 { "+" } else { "" }, self.amount(value))
    }

    /// The answer in a sentence or two.
    pub fn answer(&self) -> String {
        let named = self.functions.iter().filter(|function| function.is_named()).count();
        let found = if self.is_timed { "The timings found" } else { "The profiles show" };
        let unit = if self.unit == COUNTED { " instructions" } else { "" };
        let change = format!("{found} a change of {}{unit}.", self.signed(self.change));
        if named == 0 {
            return format!("{change} No function is shown to differ, so none of it is explained.");
        }
        let share = match 100.0 * self.unexplained / self.change {
            share if share.is_finite() => format!(" ({:.0}% of the change)", share.abs()),
            _ => String::new(),
        };
        format!(
            "{change} {} {} for {}, which leaves {}{share} unexplained.",
            count(named, "function"),
            if named == 1 { "accounts" } else { "account" },
            self.signed(self.explained),
            self.signed(self.unexplained)
        )
    }

    pub fn headings(&self) -> [String; 6] {
        let interval = super::words::interval_at(self.confidence);
        let is_short = [self.against, self.arm].iter().all(|name| name.len() <= 10);
        let [against, arm] = if is_short { [self.against, self.arm] } else { ["base", "arm"] };
        ["difference", &interval, against, arm, "verdict", "function"].map(str::to_owned)
    }

    /// The functions that differ, a few of the others, and the total.
    pub fn rows(&self) -> impl Iterator<Item = ([String; 6], Tone)> {
        let named = self.functions.iter().filter(|function| function.is_named());
        let others =
            self.functions.iter().filter(|function| !function.is_named()).take(MOST_UNCHANGED);
        named.chain(others).chain([&self.total]).map(|function| {
            let ends = |[low, high]: [f64; 2]| match low == high {
                true => "exact".to_owned(),
                false => format!("{} to {}", self.signed(low), self.signed(high)),
            };
            let cells = [
                self.signed(function.difference),
                function.interval.map_or("none".to_owned(), ends),
                self.amount(function.against),
                self.amount(function.arm),
                function.verdict.to_string(),
                function.name.to_owned(),
            ];
            (cells, if function.is_named() { function.verdict.into() } else { Tone::Plain })
        })
    }

    /// The answer and its table.
    pub fn show(&self, screen: &mut Screen) {
        screen.gap();
        screen.line(0, &self.answer(), BOLD);
        screen.gap();
        let rows = [(self.headings(), Tone::Plain)].into_iter().chain(self.rows());
        let rows = Vec::from_iter(rows);
        let width = |at: usize| rows.iter().map(|(row, _)| row[at].chars().count()).max();
        for (row, tone) in &rows {
            let figures = (0..5).map(|at| format!("{:>1$}  ", row[at], width(at).unwrap_or(0)));
            let figures = String::from_iter(figures);
            // A name is never cut short.
            let line = format!("{figures}{}", row[5]);
            if line.chars().count() <= LONGEST_ROW {
                screen.verbatim(2, &line, tone.style());
            } else {
                screen.verbatim(2, figures.trim_end(), tone.style());
                screen.line(6, &row[5], tone.style());
            }
        }
        screen.gap();
        self.warnings.iter().for_each(|warning| screen.fact("warning", warning, Tone::Unsure));
    }

    /// What `explain` prints of the cohort at `path`, with styles.
    pub fn summary(&self, sealed: &Sealed, path: &str) -> String {
        let mut screen = Screen::default();
        screen.heading(&sealed.plan.name, sealed.plan.question.as_deref().unwrap_or_default());
        self.show(&mut screen);
        let path = shell_word(path);
        screen.fact("figures", &sealed.results.boundary, Tone::Plain);
        screen.unbroken("parent", &self.parent.to_string());
        screen.unbroken("saved in", &path);
        screen.unbroken("flames", &format!("oneknob report {path} --out report.html"));
        screen.finish()
    }
}

/// Advice, where much of a profile has no readable name.
fn doubt(function: &Function, total: &Function) -> Option<String> {
    let is_large = function.arm.max(function.against) > 0.1 * total.arm.max(total.against);
    if function.name.starts_with("_Z") && is_large {
        return Some(format!("{} is mangled; install binutils, for c++filt", function.name));
    }
    let file = function.name.strip_prefix(NO_SYMBOL)?.strip_suffix(']').filter(|_| is_large)?;
    Some(format!(
        "{file} has no symbols for much of its code; build it without stripping (`-s`, `strip`, \
         cargo's `strip`, Go's `-ldflags=-s`) or install its debug symbols, and time it again"
    ))
}

/// Whether a profile can speak to a comparison, which it cannot to one of sizes or allocations.
pub fn is_work(row: &Comparison) -> bool {
    let is_rate = row.better == Better::Higher && !row.exact;
    is_rate || nanoseconds_in(&row.unit).is_some() || [COUNTED, "cycles"].contains(&&*row.unit)
}

/// The command that explains the worst loss of time in the cohort at `path`, if it has any.
pub fn invitation(sealed: &Sealed, path: &str) -> Option<String> {
    let Sealed { plan, results, .. } = sealed;
    let is_control =
        |name| plan.arms.iter().any(|it| it.name == name && it.role == ArmRole::Control);
    let losses = results.comparisons.iter().filter(|row| row.verdict == Verdict::Worse);
    let losses = losses.filter(|row| is_work(row) && !is_control(row.arm.as_str()));
    let worst = losses.min_by(|a, b| a.worst_first(b)).filter(|_| plan.explains.is_none())?;
    let bases = plan.pairs.iter().filter(|pair| pair.arm == worst.arm).count();
    let flags = [
        ("case", Some(&*worst.case).filter(|_| plan.cases.len() > 1)),
        ("arm", Some(&*worst.arm).filter(|_| plan.pairs.len() > 1)),
        ("against", Some(&*worst.against).filter(|_| bases > 1)),
        ("benchmark", worst.benchmark.as_deref()),
    ];
    let flags = flags
        .iter()
        .filter_map(|(flag, it)| Some(format!(" --{flag} {}", shell_word(it.as_ref()?))));
    Some(format!("oneknob explain {}{}", shell_word(path), String::from_iter(flags)))
}
