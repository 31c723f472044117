//! The tables of a page, and the controls that narrow them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use oneknob_format::records::Verdict;

use super::data::Plots;
use super::forest::Forest;
use super::{CHART, Prose, Text, class};
use crate::gate;
use crate::table::{Row, Table};

/// The rows that a browser lays out at first. The others wait as text, a line each, which it
/// need not even parse.
const FIRST_ROWS: usize = 200;
/// The headings of the columns whose remarks start with a verdict.
const JUDGING: [&str; 5] = ["verdict", "interaction", "outcome", "agreement", "tolerance"];

/// What the tables under one search box share.
pub struct Sheets<'a> {
    /// The name of that box, in the page's address.
    pub search: &'static str,
    pub margin: f64,
    /// What a replica is called.
    pub replica: &'static str,
    pub plots: Option<&'a Plots<'a>>,
    /// By case, the anchor of the failure that left it without figures.
    pub reasons: HashMap<&'a str, String>,
}

/// A row with the label and the remark of the one above, where it continues that. Sorting parts them.
struct Line<'a> {
    row: &'a Row<'a>,
    label: &'a str,
    remark: &'a str,
    /// What the filter knows it by: its verdict, and its bearing on the gate.
    tags: Vec<&'a str>,
}

fn lines<'a>(table: &'a Table<'a>, rows: impl IntoIterator<Item = &'a Row<'a>>) -> Vec<Line<'a>> {
    let mut above = ("", "");
    let line = |row: &'a Row<'a>| {
        above = match (&*row.label, &*row.remark) {
            ("", "") => above,
            ("", remark) => (above.0, remark),
            own => own,
        };
        let (label, remark) = above;
        let start = remark.split([':', ';', ',', '±']).next().map(str::trim);
        let is_verdict = |it: &&str| JUDGING.contains(&&*table.head.remark) && !it.is_empty();
        let tags = [row.word().or(start.filter(is_verdict)), row.comparison.and_then(gate::tag)];
        Line { row, label, remark, tags: tags.into_iter().flatten().collect() }
    };
    rows.into_iter().map(line).collect()
}

impl Sheets<'_> {
    /// For tables whose rows lead nowhere.
    pub fn plain(search: &'static str, margin: f64) -> Sheets<'static> {
        Sheets { search, margin, replica: "replica", plots: None, reasons: HashMap::new() }
    }

    /// The controls, and then the tables.
    pub fn write_all(&self, tables: &[&Table], out: &mut dyn Write) -> Result<()> {
        self.filter(tables, out)?;
        tables.iter().try_for_each(|table| self.write(table, out))
    }

    /// The controls that narrow these tables. The script reveals them.
    pub fn filter(&self, tables: &[&Table], out: &mut dyn Write) -> Result<()> {
        let mut counts: BTreeMap<&str, (u8, usize)> = BTreeMap::new();
        for line in tables.iter().flat_map(|table| lines(table, &table.rows)) {
            line.tags
                .iter()
                .for_each(|tag| counts.entry(tag).or_insert((line.row.rank(), 0)).1 += 1);
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, (rank, _))| *rank);
        let options = counts
            .iter()
            .map(|(tag, (_, n))| format!("<option value=\"{0}\">{0} ({n})</option>", Text(tag)));
        let (search, verdict) = (self.search, self.verdict());
        let is_needed = tables.iter().map(|table| table.rows.len()).sum::<usize>() > 1;
        Ok(writeln!(
            out,
            "<p class=\"controls{}\" hidden><input type=\"search\" name=\"{search}\" \
             autocomplete=\"off\" placeholder=\"Search rows\" aria-label=\"Search rows\">\
             <select name=\"{verdict}\" autocomplete=\"off\" aria-label=\"Verdict\"{}>\
             <option value=\"\">every verdict</option>{}</select></p>",
            if is_needed { " filter" } else { "" },
            if counts.is_empty() { " hidden" } else { "" },
            String::from_iter(options)
        )?)
    }

    /// The name of the menu beside the search box.
    fn verdict(&self) -> String {
        if self.search == "q" { "verdict".to_owned() } else { format!("{}-verdict", self.search) }
    }

    /// One with marks has a column that makes it a forest plot.
    pub fn write(&self, table: &Table, out: &mut dyn Write) -> Result<()> {
        let axis = Forest::of(table, self.margin, self.replica);
        writeln!(out, "<div data-figures=\"{} {}\">", self.search, self.verdict())?;
        if !table.title.is_empty() {
            writeln!(out, "<h3>{} <small>{}</small></h3>", Text(&table.title), Text(&table.about))?;
        }
        let rows = match table.rows.len() > FIRST_ROWS {
            true => lines(table, table.losses_first()),
            false => lines(table, &table.rows),
        };
        let (first, rest) = rows.split_at(rows.len().min(FIRST_ROWS));
        let shown =
            (!rest.is_empty()).then(|| format!("The first {FIRST_ROWS} of {} rows.", rows.len()));
        writeln!(out, "<output>{}</output>", shown.unwrap_or_default())?;
        let forest = axis.as_ref().map(|axis| format!(" style=\"{}\"", axis.style()));
        writeln!(
            out,
            "<div class=\"sheet\"><table class=\"figures\"{}>",
            forest.unwrap_or_default()
        )?;
        let ticks = axis.as_ref().map(|axis| cell("th", "plot", axis.ticks()));
        let head =
            cells("th", (&table.head.label, &table.head.figures), ticks, Text(&table.head.remark));
        writeln!(out, "<thead><tr>{head}</tr></thead><tbody>")?;
        let write = |lines: &[Line], out: &mut dyn Write| {
            lines.iter().try_for_each(|line| writeln!(out, "{}", self.row(line, axis.as_ref())))
        };
        write(first, out)?;
        writeln!(out, "</tbody><tfoot>")?;
        write(&lines(table, &table.totals), out)?;
        writeln!(out, "</tfoot></table></div><button class=\"more\" hidden>Show more</button>")?;
        if !rest.is_empty() {
            writeln!(out, "<script type=\"text/plain\">")?;
            write(rest, out)?;
            writeln!(out, "</script>")?;
        }
        table.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Prose(note)))?;
        let notes =
            [table.tally().map(|tally| format!("In all: {tally}.")), axis.map(|a| a.legend())];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        Ok(writeln!(out, "<p class=\"note\">{}</p></div>", notes.join(" "))?)
    }

    fn row(&self, Line { row, label, remark, tags }: &Line, axis: Option<&Forest>) -> String {
        let failed = row.comparison.filter(|it| it.verdict == Verdict::Failed);
        let reason = failed.and_then(|it| self.reasons.get(&*it.case));
        let place = row.comparison.zip(self.plots).and_then(|(it, plots)| plots.place_of(it));
        let place = place.map(|numbers| numbers.map(|it| it.to_string()).join(" "));
        let data = [
            ("tags", tags.join(",")),
            ("find", row.keywords.clone()),
            ("plot", place.unwrap_or_default()),
        ];
        let data = data.iter().filter(|(_, value)| !value.is_empty());
        let data = String::from_iter(
            data.map(|(name, value)| format!(" data-{name}=\"{}\"", Text(value))),
        );
        let remark = match (reason, row.comparison.and_then(gate::tag)) {
            (Some(anchor), _) => format!("<a href=\"#{anchor}\">{}</a>", Text(remark)),
            (None, Some(tag)) => format!("{} <mark>{tag}</mark>", Text(remark)),
            (None, None) => Text(remark).to_string(),
        };
        let plot = axis.map(|axis| axis.mark(row)).map(|mark| {
            let chart = if mark.contains("data-says") { CHART } else { "" };
            format!("<td class=\"plot\" {chart}>{mark}</td>")
        });
        let exact = if row.comparison.is_some_and(|it| it.exact) { " exact" } else { "" };
        let cells = cells("td", (label, &row.figures), plot, remark);
        format!("<tr class=\"{}{exact}\"{data}>{cells}</tr>", class(row.tone))
    }
}

fn cell(tag: &str, class: &str, inner: impl Display) -> String {
    format!("<{tag} class=\"{class}\">{inner}</{tag}>")
}

/// `plot` and `remark` are markup.
fn cells(
    tag: &str,
    (label, figures): (&str, &[String]),
    plot: Option<String>,
    remark: impl Display,
) -> String {
    let figures = figures.iter().map(|figure| cell(tag, "figure", Text(figure)));
    let rest = figures.chain(plot).chain([cell(tag, "remark", remark)]);
    cell(tag, "label", Text(label)) + &String::from_iter(rest)
}

/// The place where the script shows one of the lists in the page's data.
pub fn searchable(list: &str, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(
        out,
        "<div data-list=\"{list}\" id=\"{list}-list\"><p class=\"controls\">\
         <input type=\"search\" name=\"{list}\" autocomplete=\"off\" \
         placeholder=\"Search {list}\" aria-label=\"Search {list}\"></p><output></output>\
         <div class=\"sheet\"><table></table></div><button class=\"more\" hidden>Show more</button>\
         <noscript>This list needs JavaScript.</noscript></div>"
    )?)
}
