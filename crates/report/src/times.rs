//! Each command's mean and spread, in the shapes that hyperfine gives them. They describe the
//! samples; every ratio and verdict here is that of the results.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use oneknob_format::privacy::secrets::conceal;
use oneknob_format::records::Comparison;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain, unit_for};
use serde::Serialize;

use super::table::{Row, Table};
use super::{export, markdown, words};

/// An arm on a case, as its user wrote it.
pub struct Timed {
    pub case: String,
    pub arm: String,
    /// Its place among the commands.
    pub index: usize,
    pub command: String,
    pub parameters: Vec<(String, String)>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Markup {
    Markdown,
    Asciidoc,
    Org,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub unit: Option<Unit>,
    pub by_mean: bool,
}

/// An entry of hyperfine's `results`, in seconds.
#[derive(Default, Serialize)]
struct Entry<'a> {
    command: String,
    mean: f64,
    stddev: Option<f64>,
    median: f64,
    user: f64,
    system: f64,
    min: f64,
    max: f64,
    times: Vec<f64>,
    memory_usage_byte: Vec<u64>,
    exit_codes: Vec<i32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    parameters: BTreeMap<String, String>,
    /// Against the first command; null for that one.
    comparison: Option<&'a Comparison>,
}

pub struct Times<'a> {
    sealed: &'a Sealed,
    entries: Vec<Entry<'a>>,
}

impl<'a> Times<'a> {
    /// Leaves out what was not timed to its end.
    pub fn of(sealed: &'a Sealed, timed: &[Timed]) -> Result<Times<'a>> {
        let places: HashMap<_, _> = timed.iter().map(|it| (&*it.case, &*it.arm)).zip(0..).collect();
        let mut entries = Vec::from_iter(timed.iter().map(|it| Entry {
            command: conceal(&it.command),
            parameters: it.parameters.iter().map(|(k, v)| (k.clone(), conceal(v))).collect(),
            ..Entry::default()
        }));
        let place = |case: &str, arm: &str| places.get(&(case, arm)).copied();
        let clock = if sealed.plan.metrics.contains_key("wall") { "wall" } else { "time" };
        sealed.timed_visits(|visit| {
            let Some(entry) = place(&visit.case, &visit.arm).map(|at: usize| &mut entries[at])
            else {
                return Ok(());
            };
            let of = |metric: &str| visit.samples.get(metric).into_iter().flatten();
            entry.times.extend(of(clock).map(|ns| ns / 1e9));
            entry.exit_codes.resize(entry.times.len(), visit.exit_code.unwrap_or(0));
            entry.memory_usage_byte.extend(of("max_rss").map(|bytes| *bytes as u64));
            entry.user += of("user").sum::<f64>() / 1e9;
            entry.system += of("sys").sum::<f64>() / 1e9;
            Ok(())
        })?;
        let results = &sealed.results;
        let ranked = results.rankings.iter().flat_map(|ranking| &ranking.comparisons);
        for row in results.comparisons.iter().chain(ranked) {
            let is_first = row.metric == clock && row.against == timed[0].arm;
            if let Some(at) = place(&row.case, &row.arm).filter(|_| is_first) {
                entries[at].comparison = Some(row);
            }
        }
        let mut ended = vec![false; entries.len()];
        results
            .arms
            .iter()
            .filter_map(|it| place(&it.case, &it.arm))
            .for_each(|at| ended[at] = true);
        let entries =
            entries.into_iter().zip(ended).filter(|(it, ended)| *ended && !it.times.is_empty());
        Ok(Times { sealed, entries: entries.map(|(entry, _)| entry.summed_up()).collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries in order, the unit's name, and how many of it make a second.
    fn laid_out(&self, layout: Layout) -> (Vec<&Entry<'a>>, &str, f64) {
        let (scale, unit) = match layout.unit {
            Some(Unit::Microsecond) => (1e6, "µs"),
            Some(Unit::Millisecond) => (1e3, "ms"),
            Some(Unit::Second) => (1.0, "s"),
            None => unit_for(self.entries.iter().map(|it| it.mean).fold(f64::MAX, f64::min), "s"),
        };
        let mut entries = Vec::from_iter(&self.entries);
        if layout.by_mean {
            entries.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        }
        (entries, unit, scale)
    }

    pub fn table(&self, layout: Layout) -> Table<'a> {
        let (entries, unit, scale) = self.laid_out(layout);
        let row = |entry: &Entry| {
            let [mean, min, max] = entry.figures(scale).map(|figure| format!("{figure} {unit}"));
            Row::new(&entry.command, [&mean, &min, &max, &entry.times.len().to_string()], "")
        };
        Table {
            title: "Times".to_owned(),
            about: String::new(),
            head: Row::new("command", ["mean ± σ", "least", "greatest", "runs"], ""),
            rows: entries.into_iter().map(row).collect(),
            totals: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn json(&self) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Both<'a, T> {
            results: &'a [Entry<'a>],
            #[serde(flatten)]
            ours: T,
        }
        let ours = export::report(self.sealed);
        oneknob_format::cohort::to_json(&Both { results: &self.entries, ours })
    }

    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let head = ["command", "mean", "stddev", "median", "user", "system", "min", "max"];
        let names = self.entries.iter().take(1).flat_map(|it| it.parameters.keys());
        let names = names.map(|name| format!("parameter_{name}"));
        csv.write_record(head.map(String::from).into_iter().chain(names))?;
        for it in &self.entries {
            let stddev = it.stddev.unwrap_or(0.0);
            let figures = [it.mean, stddev, it.median, it.user, it.system, it.min, it.max];
            let text = |text: &String| match text.parse::<f64>() {
                Ok(_) => text.clone(),
                Err(_) => export::csv::inert(text).into(),
            };
            let cells = [text(&it.command)].into_iter().chain(figures.map(|it| it.to_string()));
            csv.write_record(cells.chain(it.parameters.values().map(text)))?;
        }
        Ok(csv.into_inner()?)
    }

    pub fn markup(&self, markup: Markup, layout: Layout) -> String {
        let (entries, unit, scale) = self.laid_out(layout);
        let [mean, min, max] = ["Mean", "Min", "Max"].map(|it| format!("{it} [{unit}]"));
        let line = |cells: [&str; 6]| match markup {
            Markup::Asciidoc => format!("| {}\n", cells.join(" | ")),
            _ => format!("| {} |\n", cells.join(" | ")),
        };
        let head = line(["Command", &mean, &min, &max, "Relative", "Verdict"]);
        let mut text = match markup {
            Markup::Markdown => head + "|:---|---:|---:|---:|---:|:---|\n",
            Markup::Asciidoc => format!("[cols=\"<,>,>,>,>,<\"]\n|===\n{head}\n"),
            Markup::Org => head + "|--+--+--+--+--+--|\n",
        };
        for entry in entries {
            let [mean, min, max] = entry.figures(scale);
            let relative = entry.comparison.map_or("1.00".to_owned(), |row| {
                let ratio = row.change().or(row.median_ratio).map(|it| format!("{it:.2}"));
                let ends =
                    row.change_interval().map(|[low, high]| format!(" ({low:.2} to {high:.2})"));
                ratio.unwrap_or_default() + &ends.unwrap_or_default()
            });
            let verdict = entry.comparison.map_or("", words::verdict);
            text += &line([&markup.code(&entry.command), &mean, &min, &max, &relative, verdict]);
        }
        text + if markup == Markup::Asciidoc { "|===\n" } else { "" }
    }
}

impl Entry<'_> {
    fn summed_up(mut self) -> Self {
        let mut sorted = self.times.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let (last, runs) = (sorted.len() - 1, sorted.len() as f64);
        self.mean = sorted.iter().sum::<f64>() / runs;
        let squares = sorted.iter().map(|time| (time - self.mean).powi(2)).sum::<f64>();
        self.stddev = (last > 0).then(|| (squares / (runs - 1.0)).sqrt());
        self.median = f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]);
        (self.min, self.max) = (sorted[0], sorted[last]);
        (self.user, self.system) = (self.user / runs, self.system / runs);
        self
    }

    /// The mean with its spread, the least and the greatest, with four figures of the mean.
    fn figures(&self, scale: f64) -> [String; 3] {
        let places = (3.0 - (self.mean * scale).log10().floor()).clamp(0.0, 12.0) as usize;
        let number = |seconds: f64| format!("{:.places$}", seconds * scale);
        let spread = self.stddev.map(|it| format!(" ± {}", number(it))).unwrap_or_default();
        [number(self.mean) + &spread, number(self.min), number(self.max)]
    }
}

impl Markup {
    /// A command as the cell of a table, in which nothing acts.
    fn code(self, command: &str) -> String {
        let command = plain(command);
        match self {
            Markup::Markdown if command.contains(['`', '\\']) => markdown::escape(&command),
            Markup::Markdown => format!("`{}`", command.replace('|', "\\|")),
            Markup::Asciidoc => {
                format!("`pass:c[{}]`", command.replace(']', "\\]").replace('|', "\\|"))
            }
            // Org has no escape within code, so a bar or a closing mark gets a look-alike.
            Markup::Org => format!("={}=", command.replace('|', "∣").replace("= ", "=\u{200b} ")),
        }
    }
}
