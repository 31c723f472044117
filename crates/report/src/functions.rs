//! What a cohort of `explain` found, and the line that asks for one.

use oneknob_format::records::{ArmRole, Better, Comparison, Digest, Value, Verdict, Version};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, nanoseconds_in, quantity, shell_word};
use serde::Serialize;

use super::answer::{Answer, Rows};
use super::screen::{DIM, Screen};
use super::table::{Row, Table, Tone};

/// The units of a profile. Neither is taken for a time anywhere else.
pub const SAMPLED: &str = "sampled ns";
pub const COUNTED: &str = "instructions";
/// How the name starts that stands for all unnamed code in one file.
pub const NO_SYMBOL: &str = "[no symbol in ";
/// The outermost frame of a stack whose further callers are not known.
pub const CALLERS_MISSING: &str = "[callers missing]";
/// The share of a profile that may lack callers. With more, no inclusive figure is given.
pub const MOST_MISSING: f64 = 0.05;
/// How the name of a metric starts that counts a function with all that it calls.
pub const INCLUSIVE: &str = "inclusive_";

const MOST_UNCHANGED: usize = 5;

/// A profile's samples read as a time.
pub fn unit_shown(unit: &str) -> &str {
    if unit == SAMPLED { "ns" } else { unit }
}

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
    /// The one of `project_functions` to look at first.
    lead: Option<&'a str>,
    /// Each with all that it calls. The lead comes first, then changed ones, then by difference.
    pub project_functions: Vec<ProjectFunction<'a>>,
    /// The share of a profile that lacks callers, in the arm where that is greater.
    callers_missing: Option<f64>,
    /// Each by its own part, with the largest difference first.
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
    warnings: Vec<String>,
    /// The warnings that the cohort's results do not hold.
    #[serde(skip)]
    pub doubts: Vec<String>,
}

#[derive(Serialize)]
pub struct Function<'a> {
    pub name: &'a str,
    /// Its time or instructions in the base, and in the arm.
    against: f64,
    arm: f64,
    difference: f64,
    interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

#[derive(Serialize)]
pub struct ProjectFunction<'a> {
    #[serde(flatten)]
    pub inclusive: Function<'a>,
    /// Whether its code is known to differ between the arms.
    changed: bool,
}

impl Function<'_> {
    pub fn is_named(&self) -> bool {
        matches!(self.verdict, Verdict::Worse | Verdict::Better)
    }

    /// Then it is new or gone, or the other arm has it inlined, and so its difference may be no cost at all.
    fn is_in_one_arm(&self) -> bool {
        (self.against == 0.0) != (self.arm == 0.0)
    }

    /// Its difference if that is proven, counted positive where it goes the way of the total's.
    fn part_of(&self, total: &Function) -> Option<f64> {
        self.is_named().then(|| self.difference * total.difference.signum())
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
                let series = (&row.benchmark, &row.metric);
                Some(
                    values
                        .find(|it| (&it.benchmark, &it.metric) == series && it.arm == arm)?
                        .median,
                )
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
        let total = function(whole)?;
        let largest_first = |is_inclusive: bool| {
            let rows = results.comparisons.iter().filter(|row| row.benchmark.is_some());
            let rows = rows.filter(|row| row.metric.starts_with(INCLUSIVE) == is_inclusive);
            let mut functions: Vec<Function> = rows.map(function).collect::<Option<_>>()?;
            functions.sort_by(|a, b| b.difference.abs().total_cmp(&a.difference.abs()));
            Some(functions)
        };
        let (functions, mut inclusive) = (largest_first(false)?, largest_first(true)?);
        let missing = inclusive.extract_if(.., |it| it.name == CALLERS_MISSING).last();
        let callers_missing = missing.as_ref().map(|missing| {
            let shares = [missing.against / total.against, missing.arm / total.arm];
            shares.into_iter().fold(0.0, f64::max)
        });
        // Any function may be among the callers that are missing.
        let slack = missing.map_or(0.0, |missing| missing.against.max(missing.arm));
        if callers_missing.is_some_and(|share| share > MOST_MISSING) {
            inclusive.clear();
        }
        let mut project_functions = Vec::from_iter(inclusive.into_iter().map(|inclusive| {
            let changed = explains.changed.iter().any(|name| name == inclusive.name);
            ProjectFunction { inclusive, changed }
        }));
        let lead = lead(&project_functions, &total, slack);
        project_functions.sort_by_key(|it| (Some(it.inclusive.name) != lead, !it.changed));
        let proven = functions.iter().filter(|function| function.is_named());
        let explained = proven.fold(0.0, |sum, function| sum + function.difference);
        let change = explains.difference.unwrap_or(total.difference);
        let turned = plan.arms.iter().find_map(|arm| arm.change.as_ref())?;
        let (Value::String(against), Value::String(arm)) = (&turned.from, &turned.to) else {
            return None;
        };
        let doubts = functions.iter().filter_map(|function| doubt(function, &total));
        let callers =
            callers_missing.and_then(|it| about_callers(it, !project_functions.is_empty()));
        let doubts = Vec::from_iter(doubts.chain(callers));
        Some(Explanation {
            schema: Version,
            id: sealed.id,
            parent: explains.cohort,
            against,
            arm,
            unit: unit_shown(&whole.unit),
            confidence: plan.analysis.confidence,
            change,
            is_timed: explains.difference.is_some(),
            explained,
            unexplained: change - explained,
            warnings: plan.caveats.iter().chain(&doubts).cloned().collect(),
            doubts,
            lead,
            project_functions,
            callers_missing,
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

    /// The function to look at first, and then how much of the change is explained.
    pub fn answers(&self) -> Vec<Answer> {
        let ours = self.project_functions.iter().find(|it| Some(it.inclusive.name) == self.lead);
        let first = match ours {
            Some(it) => Some((&it.inclusive, ", with all that it calls", it.changed)),
            None => {
                let mut all = self.functions.iter();
                let largest = all.find(|it| it.part_of(&self.total) > Some(0.0));
                largest.map(|it| (it, " by itself", false))
            }
        };
        let first = first.map(|(function, scope, is_changed)| {
            let (size, more) = match function.difference {
                size if size < 0.0 => (-size, "less"),
                size => (size, "more"),
            };
            let edited = match is_changed {
                true => ". Its code differs between the arms",
                false if function.is_in_one_arm() => ". One arm does not run it, or has it inlined",
                false => "",
            };
            let (name, size) = (function.name, self.amount(size));
            let lead = format!("{name} takes {size}{} {more}", self.noun());
            Answer::new(&lead, format!("{scope}{edited}"), function.verdict.into())
                .showing(Rows::Named(name.to_owned()))
        });
        first.into_iter().chain([self.balance()]).collect()
    }

    /// What follows an amount in a sentence.
    fn noun(&self) -> &str {
        if self.unit == COUNTED { " instructions" } else { "" }
    }

    fn balance(&self) -> Answer {
        let found = if self.is_timed { "The timings found" } else { "The profiles show" };
        let lead = format!("{found} a change of {}{}", self.signed(self.change), self.noun());
        let share = match 100.0 * self.unexplained / self.change {
            share if share.is_finite() => format!(" ({:.0}% of the change)", share.abs()),
            _ => String::new(),
        };
        let rest = match self.functions.iter().filter(|function| function.is_named()).count() {
            0 => ". No function's own part is shown to differ, so all of it is unexplained"
                .to_owned(),
            named => format!(
                ". Without their calls, {} {} for {}, which leaves {}{share} unexplained",
                count(named, "function"),
                if named == 1 { "accounts" } else { "account" },
                self.signed(self.explained),
                self.signed(self.unexplained)
            ),
        };
        Answer::new(&lead, rest, Tone::Plain).showing(Rows::All)
    }

    /// The project's functions, if there are any. Then all that differ by their own part, a few of
    /// the others, and the total.
    pub fn tables(&self) -> Vec<Table<'static>> {
        let interval = super::words::interval_at(self.confidence);
        let is_short = [self.against, self.arm].iter().all(|name| name.len() <= 10);
        let [against, arm] = if is_short { [self.against, self.arm] } else { ["base", "arm"] };
        let table = |title: &str, about: &str, rows, totals| Table {
            title: title.to_owned(),
            about: about.to_owned(),
            head: Row::new("function", [against, arm, "difference", &interval], "verdict"),
            rows,
            totals,
            notes: Vec::new(),
        };
        let ours = self.project_functions.iter().map(|it| self.row(&it.inclusive, it.changed));
        let about = "each with all that it calls, so the rows overlap";
        let mut ours = table("The project's functions", about, ours.collect(), Vec::new());
        if self.project_functions.iter().any(|it| it.inclusive.is_in_one_arm()) {
            let note =
                "Where a function takes nothing, that arm does not run it or has it inlined.";
            ours.notes.push(note.to_owned());
        }
        let (named, others): (Vec<_>, Vec<_>) = self.functions.iter().partition(|it| it.is_named());
        let all = named.into_iter().chain(others.into_iter().take(MOST_UNCHANGED));
        let (all, total) = (all.map(|it| self.row(it, false)), self.row(&self.total, false));
        let all = table("All functions", "each without what it calls", all.collect(), vec![total]);
        [ours, all].into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    fn row(&self, function: &Function, is_changed: bool) -> Row<'static> {
        let ends = |[low, high]: [f64; 2]| match low == high {
            true => "exact".to_owned(),
            false => format!("{} to {}", self.signed(low), self.signed(high)),
        };
        let figures = vec![
            self.amount(function.against),
            self.amount(function.arm),
            self.signed(function.difference),
            function.interval.map_or("none".to_owned(), ends),
        ];
        let remark =
            format!("{}{}", function.verdict, if is_changed { "; code differs" } else { "" });
        let tone = if function.is_named() { function.verdict.into() } else { Tone::Plain };
        Row { figures, tone, ..Row::new(function.name, [], &remark) }
    }

    /// What `explain` prints of the cohort at `path`, with styles.
    pub fn summary(&self, sealed: &Sealed, path: &str) -> String {
        let mut screen = Screen::default();
        screen.heading(&sealed.plan.name, sealed.plan.question.as_deref().unwrap_or_default());
        screen.fact("figures", &sealed.results.boundary, Tone::Plain);
        screen.unbroken("parent", &self.parent.to_string());
        for table in self.tables() {
            screen.table(&table);
            table.notes.iter().for_each(|note| screen.line(2, note, DIM));
        }
        screen.gap();
        self.warnings.iter().for_each(|warning| screen.fact("warning", warning, Tone::Unsure));
        screen.answers(&self.answers());
        screen.gap();
        let path = shell_word(path);
        screen.unbroken("saved in", &path);
        screen.unbroken("flames", &format!("oneknob report {path} --out report.html"));
        screen.finish()
    }
}

/// A function's callers differ by about as much as it does. So of those that hold most of the greatest
/// proven difference, this is a changed one if there is any, and then the innermost. A difference must
/// go the way of the total's, and exceed the `slack` that missing callers leave.
/// A function that only one arm shows is passed over for its caller.
fn lead<'a>(functions: &[ProjectFunction<'a>], total: &Function, slack: f64) -> Option<&'a str> {
    let size = |it: &ProjectFunction| it.inclusive.part_of(total).unwrap_or(0.0);
    let proven = functions.iter().filter(|it| !it.inclusive.is_in_one_arm() && size(it) > slack);
    let greatest = proven.clone().map(size).fold(0.0, f64::max);
    let width = |it: &ProjectFunction| it.inclusive.against + it.inclusive.arm;
    let large = proven.filter(|it| size(it) > greatest / 2.0);
    let first = large.min_by(|a, b| b.changed.cmp(&a.changed).then(width(a).total_cmp(&width(b))));
    first.map(|it| it.inclusive.name)
}

/// What it means for the inclusive figures that `share` of a profile has no callers.
fn about_callers(share: f64, has_figures: bool) -> Option<String> {
    let percent = 100.0 * share;
    match has_figures {
        true if percent < 0.5 => None,
        true => Some(format!(
            "callers are missing for {percent:.0}% of the profile, so a figure for one of the \
             project's functions may be too low by that share of the total"
        )),
        false => Some(format!(
            "callers are missing for {percent:.0}% of the profile, so the project's functions get no \
             figures that include their calls. Stacks may be too deep, or code may lack unwinding tables"
        )),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn function(name: &str, against: f64, arm: f64) -> Function<'_> {
        let verdict = if arm > against { Verdict::Worse } else { Verdict::Better };
        Function { name, against, arm, difference: arm - against, interval: None, verdict }
    }

    #[test]
    fn the_lead_is_the_changed_or_else_the_innermost_function_that_holds_the_difference() {
        let lead_with = |changed: &str, slack| {
            let rows = [
                ("main", 90.0, 130.0),
                ("parse", 20.0, 58.0),
                ("skip", 1.0, 4.0),
                ("put", 60.0, 1.0),
                ("new", 0.0, 38.0),
            ];
            let rows = rows.map(|(name, against, arm)| ProjectFunction {
                inclusive: function(name, against, arm),
                changed: name == changed,
            });
            lead(&rows, &function("all", 100.0, 140.0), slack)
        };
        assert_eq!(lead_with("", 0.0), Some("parse"));
        assert_eq!(lead_with("main", 0.0), Some("main"));
        assert_eq!(lead_with("skip", 0.0), Some("parse"));
        assert_eq!(lead_with("new", 0.0), Some("parse"));
        assert_eq!(lead_with("put", 0.0), Some("parse"));
        assert_eq!(lead_with("main", 40.0), None);
    }
}
