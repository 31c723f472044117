//! Laying out text for a terminal: within 100 columns, styled, and with user text made inert.

use anstyle::{AnsiColor, Style};
use oneknob_format::text::plain;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::answer::Answer;
use super::axis::Axis;
use super::table::{Row, Table, Tone};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PLAIN: Style = Style::new();

const WIDTH: usize = 100;
const GAP: usize = 2;
/// The room for a fact's label.
const LABEL: usize = 15;
/// The room that a table keeps for its remarks.
const LEAST_COLUMN: usize = 16;

impl Tone {
    pub fn style(self) -> Style {
        match self {
            Tone::Plain => PLAIN,
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Unsure => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        }
    }
}

#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn finish(self) -> String {
        self.0
    }

    /// An empty line, unless there is one already or nothing above it.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn line(&mut self, indent: usize, text: &str, style: Style) {
        self.hang(&" ".repeat(indent), PLAIN, text, style);
    }

    pub(crate) fn answers(&mut self, answers: &[Answer]) {
        self.gap();
        for Answer { lead, rest, tone, .. } in answers {
            self.line(0, &format!("{lead}{rest}."), tone.style().bold());
        }
    }

    pub fn item(&mut self, text: &str) {
        self.hang("  - ", DIM, text, PLAIN);
    }

    pub fn fact(&mut self, label: &str, text: &str, tone: Tone) {
        self.hang(&format!("{label:LABEL$}"), DIM, text, tone.style());
    }

    /// A fact that is there to be copied, and so stays on one line however long it is.
    pub fn unbroken(&mut self, label: &str, text: &str) {
        self.0 += &format!("{DIM}{label:LABEL$}{DIM:#}{}\n", plain(text));
    }

    /// A fact with several values, one a line, of which at most `most` are shown.
    pub fn facts(&mut self, label: &str, texts: impl IntoIterator<Item = String>, most: usize) {
        let mut texts = texts.into_iter();
        for (i, text) in texts.by_ref().take(most).enumerate() {
            self.fact(if i == 0 { label } else { "" }, &text, Tone::Plain);
        }
        match texts.count() {
            0 => {}
            more => self.line(LABEL, &format!("and {more} more"), DIM),
        }
    }

    /// A line of a listing, which keeps its spacing and is cut rather than wrapped.
    pub fn verbatim(&mut self, indent: usize, text: &str, style: Style) {
        let text = cut(&plain(&text.replace('\t', " ")), WIDTH - indent);
        self.0 += &format!("{:indent$}{style}{text}{style:#}\n", "");
    }

    /// A bold title and what it is about, on one line if they fit.
    pub fn heading(&mut self, title: &str, about: &str) {
        self.gap();
        let lead = format!("{}: ", plain(title));
        if about.is_empty() {
            self.line(0, title, BOLD);
        } else if lead.width() + plain(about).width() <= WIDTH || lead.width() <= 2 * LABEL {
            self.hang(&lead, BOLD, about, PLAIN);
        } else {
            self.line(0, title, BOLD);
            self.line(GAP, about, PLAIN);
        }
    }

    pub fn table(&mut self, table: &Table) {
        self.heading(&table.title, &table.about);
        let mut columns = Columns::of(table, "");
        let is_too_long = |row: &Row| plain(&row.label).width() > columns.label;
        if table.rows.len() > 1 && table.rows.iter().any(is_too_long) {
            columns = Columns::of(table, shared_start(&table.rows));
        }
        if !columns.shared.is_empty() {
            self.line(GAP, &format!("… stands for {}", columns.shared), DIM);
        }
        self.row(&columns, &table.head, DIM, DIM);
        for row in table.rows.iter().chain(&table.totals) {
            self.row(&columns, row, PLAIN, row.tone.style());
        }
    }

    /// A table with one more column, which draws each row's mark on one axis.
    pub fn plotted(&mut self, table: &Table, margin: f64) {
        let Some(axis) = Axis::around(table, margin, std::iter::empty()) else {
            return self.table(table);
        };
        let with = |row: &Row, plot: String| Row {
            figures: [&row.figures[..], &[plot]].concat(),
            tone: row.tone,
            ..Row::new(&row.label, [], &row.remark)
        };
        self.table(&Table {
            title: table.title.clone(),
            about: table.about.clone(),
            head: with(&table.head, String::new()),
            rows: table.rows.iter().map(|row| with(row, axis.in_text(row.mark))).collect(),
            totals: Vec::new(),
            notes: Vec::new(),
        });
    }

    fn row(&mut self, columns: &Columns, row: &Row, style: Style, remark_style: Style) {
        let mut label = shortened(&row.label, columns.shared);
        if label.width() > columns.label {
            self.line(GAP, &label, style);
            label = "".into();
        }
        let mut lead = spaces(GAP) + &label + &spaces(columns.label - label.width());
        for (figure, &width) in row.figures.iter().zip(&columns.figures).filter(|(_, w)| **w > 0) {
            let figure = plain(figure);
            lead += &(spaces(GAP + width - figure.width()) + &figure);
        }
        let remark = if columns.is_brief { verdict_of(&row.remark) } else { &row.remark };
        let left = WIDTH.saturating_sub(lead.width() + GAP).max(LEAST_COLUMN);
        let remark = &*if row.is_aside { cut(&plain(remark), left) } else { remark.to_owned() };
        let room = plain(remark).width().min(LEAST_COLUMN);
        if !remark.is_empty() && lead.width() + GAP + room <= WIDTH {
            return self.hang(&(lead + &spaces(GAP)), style, remark, remark_style);
        }
        self.line(0, lead.trim_end(), style);
        if !row.remark.is_empty() {
            self.line(2 * GAP, &row.remark, remark_style);
        }
    }

    /// Writes `lead`, which must be inert, and then `text`, wrapped so that it hangs beside it.
    fn hang(&mut self, lead: &str, lead_style: Style, text: &str, style: Style) {
        let indent = lead.width();
        self.0 += &format!("{lead_style}{lead}{lead_style:#}");
        for (i, line) in wrap(&plain(text), WIDTH.saturating_sub(indent)).into_iter().enumerate() {
            let indent = if i == 0 { 0 } else { indent };
            self.0 += &format!("{:indent$}{style}{line}{style:#}\n", "");
        }
    }
}

/// What all labels start with, such as a Go package or a pytest file, if that is worth a line.
fn shared_start<'a>(rows: &'a [Row]) -> &'a str {
    let Some(first) = rows.first().map(|row| &*row.label) else { return "" };
    let is_end =
        |start: &&str| ["/", ".", ":", "Benchmark", "test_"].iter().any(|it| start.ends_with(it));
    let ends = first.char_indices().rev().map(|(at, _)| &first[..at]).filter(is_end);
    let mut ends = ends.take_while(|start| start.len() >= LEAST_COLUMN / 2);
    let is_shared = |start: &&str| {
        rows.iter().all(|row| row.label.strip_prefix(*start).is_some_and(|rest| rest.len() > 1))
    };
    ends.find(is_shared).unwrap_or_default()
}

/// Without the advice that follows an open verdict, which the summary gives for all rows at once.
fn verdict_of(remark: &str) -> &str {
    remark.strip_suffix("; gate passed").or(remark.split(": needs ~").next()).unwrap_or(remark)
}

fn shortened(label: &str, shared: &str) -> String {
    match label.strip_prefix(shared).filter(|_| !shared.is_empty()) {
        Some(rest) => format!("…{}", plain(rest)),
        None => plain(label).into_owned(),
    }
}

struct Columns<'a> {
    /// The start that is left out of every label.
    shared: &'a str,
    label: usize,
    figures: Vec<usize>,
    /// Whole remarks would wrap.
    is_brief: bool,
}

impl<'a> Columns<'a> {
    fn of(table: &Table, shared: &'a str) -> Columns<'a> {
        let widest = |cell: &dyn Fn(&Row) -> usize| {
            table.rows.iter().chain(&table.totals).map(cell).max().unwrap_or(0)
        };
        let width = |text: &str| plain(text).width();
        let figures = table
            .head
            .figures
            .iter()
            .enumerate()
            .map(|(i, head)| widest(&|row| width(&row.figures[i])).max(width(head)));
        let figures: Vec<usize> = figures.collect();
        let remark = widest(&|row| width(verdict_of(&row.remark))).max(width(&table.head.remark));
        let remark = remark.min(2 * LEAST_COLUMN + 4);
        let taken = 2 * GAP + figures.iter().map(|width| width + GAP).sum::<usize>();
        let wanted =
            widest(&|row| shortened(&row.label, shared).width()).max(width(&table.head.label));
        // Remarks wrap before labels take lines of their own; if labels must, remarks get the room.
        let label = match wanted + taken + remark.min(LEAST_COLUMN) <= WIDTH {
            true => wanted,
            false => WIDTH.saturating_sub(taken + remark).max(width(&table.head.label)).min(wanted),
        };
        let is_brief = label + taken + widest(&|row| width(&row.remark)) > WIDTH;
        Columns { shared, label, figures, is_brief }
    }
}

fn spaces(n: usize) -> String {
    " ".repeat(n)
}

/// The length in bytes of the longest start of `text` that fits `width`, one character at least.
fn fitting(text: &str, width: usize) -> usize {
    let mut used = 0;
    let over = text.char_indices().find(|&(at, c)| {
        used += c.width().unwrap_or(0);
        used > width && at > 0
    });
    over.map_or(text.len(), |(at, _)| at)
}

/// Shortens text to `width` columns, with an ellipsis.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut kept = text[..fitting(text, width)].to_owned();
    while kept.width() >= width && kept.pop().is_some() {}
    kept + "…"
}

/// Breaks at spaces, and within a word only if it is longer than a line.
fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    loop {
        let fits = fitting(text, width);
        if fits == text.len() {
            lines.push(text);
            return lines;
        }
        let at_space = text[fits..].starts_with(' ').then_some(fits);
        let end = at_space.or_else(|| text[..fits].rfind(' ').filter(|&at| at > 0)).unwrap_or(fits);
        lines.push(text[..end].trim_end());
        text = text[end..].trim_start();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_do_not_fit_lose_the_start_that_they_share() {
        let file = "benchmarks/of/a/large/project/test_serialisation_of_documents.py::TestParser::";
        let row = |name: &str| {
            Row::new(
                &format!("{file}{name}"),
                ["-1.0% to +2.0%"],
                "inconclusive: needs ~400 replicas",
            )
        };
        let table = Table {
            title: "t".into(),
            about: String::new(),
            head: Row::new("benchmark", ["interval"], "verdict"),
            rows: vec![row("test_a[1.5]"), row(&format!("test_{}", "b".repeat(60)))],
            totals: Vec::new(),
            notes: Vec::new(),
        };
        let mut screen = Screen::default();
        screen.table(&table);
        let text = anstream::adapter::strip_str(&screen.finish()).to_string();
        assert!(text.contains(&format!("… stands for {file}test_\n")), "{text}");
        let last = format!("\n  …{}  -1.0% to +2.0%  inconclusive\n", "b".repeat(60));
        assert!(text.ends_with(&last) && text.contains("\n  …a[1.5]  "), "{text}");
    }

    #[test]
    fn lines_break_at_spaces_and_count_columns() {
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("abcdefgh", 3), ["abc", "def", "gh"]);
        assert_eq!(wrap("日本語", 4), ["日本", "語"]);
        assert_eq!(wrap("ab", 0), ["a", "b"]);
        assert_eq!(cut("日本語です", 6), "日本…");
    }
}
