//! The report for a pull request, in GitHub's flavour of Markdown.

use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;
use oneknob_format::records::Gate;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, plain, plain_lines};

use super::answer::Answer;
use super::axis::Axis;
use super::listing::{self, Diff};
use super::table::{self, ROWS_AT_A_GLANCE, Row, Table, Tone};
use super::view::{self, View};
use super::words;
use crate::notice::Notice;

/// A comment on GitHub may have 65,536 characters, and a workflow may add some of its own.
const MOST_BYTES: usize = 60_000;
const MOST_LISTINGS: usize = 4;
const MOST_LISTING_LINES: usize = 40;

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let view = View::of(sealed);
    let listings = listing::diffs(sealed, MOST_LISTINGS, MOST_LISTING_LINES)?;
    let mut text = String::new();
    for halvings in 0..8 {
        text = Comment::new(halvings).of(&view, &listings);
        if text.len() <= MOST_BYTES {
            break;
        }
    }
    Ok(out.write_all(text.as_bytes())?)
}

/// A report that is only an answer and some tables.
pub fn write_tables(
    title: &str,
    answer: &Answer,
    tables: &[&Table],
    margin: f64,
    out: &mut dyn Write,
) -> Result<()> {
    let mut comment = Comment::new(0);
    comment.text = format!("## {}\n", comment.cell(title));
    comment.answer(answer);
    tables.iter().for_each(|table| comment.plotted(table, margin));
    Ok(out.write_all(comment.text.as_bytes())?)
}

/// The text so far, and how much it has room for.
struct Comment {
    text: String,
    rows: usize,
    /// Of a notice.
    items: usize,
    /// Of a name, a message or a line.
    chars: usize,
    /// Logs and listings.
    blocks: usize,
}

impl Comment {
    fn new(halvings: u32) -> Comment {
        Comment {
            text: String::new(),
            rows: 200 >> halvings,
            items: (20 >> halvings).max(2),
            chars: (2000 >> halvings).max(80),
            blocks: 8 >> halvings,
        }
    }

    fn of(mut self, view: &View, (diffs, more): &(Vec<Diff>, Option<String>)) -> String {
        let plan = &view.sealed.plan;
        let question = plan.question.iter().map(|it| format!(": {}", self.cell(it)));
        self.text = format!("## {}{}\n", self.cell(&plan.name), String::from_iter(question));
        view.answers.iter().for_each(|answer| self.answer(answer));
        let (leading, evidence): (Vec<_>, Vec<_>) =
            view.facts.iter().partition(|it| it.is_leading());
        self.facts(&leading);
        let (grave, other) = view.notices_by_gravity();
        grave.into_iter().for_each(|notice| self.notice(notice));
        view.replication.iter().for_each(|table| self.plotted(table, plan.analysis.margin));
        self.tables(&Vec::from_iter(view.comparisons.iter().chain(&view.extras)));
        if let Some(fold) = view.fold() {
            self.folded(&fold, |this| this.tables(&Vec::from_iter(&view.folded)));
        }
        other.into_iter().for_each(|notice| self.notice(notice));
        if !diffs.is_empty() {
            self.folded("Listings", |this| {
                diffs.iter().for_each(|diff| this.diff(diff));
                more.iter().for_each(|note| this.block(note));
            });
        }
        self.folded("Evidence", |this| this.facts(&evidence));
        self.text
    }

    fn answer(&mut self, answer: &Answer) {
        self.block(&format!("**{}**{}.", self.cell(&answer.lead), self.prose(&answer.rest)));
    }

    /// A table's first rows, with a column that draws their marks on one axis.
    fn plotted(&mut self, table: &Table, margin: f64) {
        self.block(&format!("### {}", self.cell(&table.title)));
        self.block(&self.paragraph(&table.about));
        let axis = Axis::around(table, margin, std::iter::empty());
        let plot = |row: &Row| axis.as_ref().map(|axis| format!(" `{}` |", axis.in_text(row.mark)));
        let rows = table.rows.iter().take(self.rows.max(2));
        let rows = Vec::from_iter(rows.map(|row| self.row(row) + &plot(row).unwrap_or_default()));
        let (head, column) = if axis.is_some() { (" |", "---|") } else { ("", "") };
        let rule = format!("|---|{}---|{column}", "--:|".repeat(table.head.figures.len()));
        self.block(&format!("{}{head}\n{rule}\n{}", self.row(&table.head), rows.join("\n")));
        table.notes.iter().for_each(|note| self.block(&self.paragraph(note)));
        if rows.len() < table.rows.len() {
            let rows = count(table.rows.len() - rows.len(), "row");
            self.block(&format!("Left out here: {rows}. The HTML report has them all."));
        }
    }

    fn block(&mut self, markdown: &str) {
        if !markdown.is_empty() {
            self.text += &format!("\n{markdown}\n");
        }
    }

    fn folded(&mut self, summary: &str, inside: impl FnOnce(&mut Comment)) {
        self.block(&format!("<details><summary>{summary}</summary>"));
        inside(self);
        self.block("</details>");
    }

    fn facts(&mut self, facts: &[&crate::notice::Fact]) {
        let lines = facts.iter().take(self.items + 10).map(|fact| {
            let meaning = view::meaning(fact).map(|text| format!("<br><sub>{text}</sub>"));
            let (label, text) = (fact.label, self.prose(&fact.text));
            format!("- **{label}**: {text}{}", meaning.unwrap_or_default())
        });
        self.block(&Vec::from_iter(lines).join("\n"));
    }

    /// Where not all rows fit, each table gives up its least telling ones.
    fn tables(&mut self, tables: &[&Table]) {
        let sorted = Vec::from_iter(tables.iter().map(|table| table.losses_first()));
        let mut all = Vec::new();
        for (i, rows) in sorted.iter().enumerate() {
            let key = |row: &Row| (row.tone != Tone::Bad, !is_telling(row), row.rank());
            all.extend(rows.iter().enumerate().map(|(j, row)| (key(row), j, i)));
        }
        all.sort();
        let kept: HashSet<_> = all.into_iter().take(self.rows).map(|(_, j, i)| (i, j)).collect();
        let mut left_out = 0;
        for (i, (table, rows)) in tables.iter().zip(sorted).enumerate() {
            let rows = rows.into_iter().enumerate().filter(|(j, _)| kept.contains(&(i, *j)));
            match Vec::from_iter(rows.map(|(_, row)| row)) {
                rows if rows.is_empty() => left_out += 1,
                rows => self.table(table, rows),
            }
        }
        if left_out > 0 {
            let tables = count(left_out, "table");
            self.block(&format!("Left out here: {tables}. The HTML report has them all."));
        }
    }

    fn table(&mut self, table: &Table, rows: Vec<&Row>) {
        self.block(&format!("### {}", self.cell(&table.title)));
        self.block(&self.paragraph(&table.about));
        let left_out = table.rows.len() - rows.len();
        let tally = table.tally();
        let (open, quiet): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| tally.is_none() || is_telling(row));
        self.rows(table, open.into_iter().chain(&table.totals));
        if !quiet.is_empty() {
            let words = table::counts(quiet.iter().copied()).into_iter().map(|(word, _)| word);
            let summary = format!("{}: {}", count(quiet.len(), "row"), words::joined(words));
            self.folded(&summary, |this| this.rows(table, quiet.into_iter()));
        }
        tally.iter().for_each(|tally| self.block(&format!("In all: {tally}.")));
        table.notes.iter().take(self.items).for_each(|note| self.block(&self.paragraph(note)));
        if left_out > 0 {
            let rows = count(left_out, "row");
            self.block(&format!("Left out here: {rows}. The HTML report has them all."));
        }
    }

    fn rows<'a>(&mut self, table: &Table, rows: impl Iterator<Item = &'a Row<'a>>) {
        let rows = Vec::from_iter(rows.map(|row| self.row(row)));
        if !rows.is_empty() {
            let rule = format!("|---|{}---|", "--:|".repeat(table.head.figures.len()));
            self.block(&format!("{}\n{rule}\n{}", self.row(&table.head), rows.join("\n")));
        }
    }

    fn row(&self, row: &Row) -> String {
        let cells = [&row.label].into_iter().chain(&row.figures).map(|cell| self.cell(cell));
        let remark = match row.tone {
            _ if row.remark.is_empty() => String::new(),
            Tone::Good | Tone::Bad => format!("**{}**", self.cell(&row.remark)),
            Tone::Plain | Tone::Unsure => self.cell(&row.remark),
        };
        format!("| {} |", cells.chain([remark]).collect::<Vec<_>>().join(" | "))
    }

    fn notice(&mut self, notice: &Notice) {
        self.block(&format!("### {}", notice.title));
        let mut list = Vec::new();
        for item in notice.abridged(self.items) {
            list.push(format!("- {}", self.paragraph(&item.text)));
            let fenced = self.fenced("text", &item.details);
            list.extend(fenced.lines().map(|line| format!("  {line}")));
        }
        let list = list.join("\n");
        match notice.tone == Tone::Bad || notice.items.len() <= ROWS_AT_A_GLANCE / 2 {
            true => self.block(&list),
            false => self.folded(&count(notice.items.len(), "item"), |this| this.block(&list)),
        }
    }

    fn diff(&mut self, diff: &Diff) {
        self.block(&format!("### {}", self.cell(&diff.title)));
        self.block(&self.paragraph(&diff.about));
        let fenced = self.fenced("diff", &diff.lines);
        self.block(&fenced);
    }

    /// A block of code, while there is room for one.
    fn fenced(&mut self, language: &str, lines: &[String]) -> String {
        if lines.is_empty() || self.blocks == 0 {
            return String::new();
        }
        self.blocks -= 1;
        let text = Vec::from_iter(lines.iter().map(|line| self.cut(line))).join("\n");
        let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        format!("{fence}{language}\n{}\n{fence}", plain_lines(&text))
    }

    fn cut(&self, text: &str) -> String {
        let end = text.char_indices().nth(self.chars);
        end.map_or(text.to_owned(), |(at, _)| format!("{}…", &text[..at]))
    }

    fn cell(&self, text: &str) -> String {
        escape(self.cut(text).trim())
    }

    fn prose(&self, text: &str) -> String {
        prose(&self.cut(text))
    }

    fn paragraph(&self, text: &str) -> String {
        paragraph(&self.cut(text))
    }
}

/// Whether a row stays in view where there are many: it has a verdict, or keeps the gate open.
fn is_telling(row: &Row) -> bool {
    let gate = row.comparison.and_then(|it| it.gate).filter(|_| row.remark != table::NOT_TIMED);
    matches!(row.tone, Tone::Bad | Tone::Good) || gate.is_some_and(|gate| gate != Gate::Passed)
}

/// Like [`escape`], but what stands in backticks stays code, in which nothing acts.
fn prose(text: &str) -> String {
    let spans = view::spans(text).into_iter().map(|(is_code, span)| match is_code {
        true => format!("`{}`", plain(span)),
        false => escape(span),
    });
    spans.collect()
}

/// Makes text inert within a line or a cell.
pub fn escape(text: &str) -> String {
    let chars: Vec<char> = plain(text).chars().collect();
    let in_word = |i: usize| chars.get(i).is_some_and(|c| c.is_alphanumeric());
    let mut safe = String::new();
    for (i, &c) in chars.iter().enumerate() {
        match c {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '_' if i > 0 && in_word(i - 1) && in_word(i + 1) => safe.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => safe.extend(['\\', c]),
            _ => safe.push(c),
        }
        // A backslash does not keep GitHub from notifying @someone or linking #12; this does.
        if matches!(c, '@' | '#') && in_word(i + 1) {
            safe += "&#8203;";
        }
    }
    safe
}

/// Like [`prose`] for the start of a line, where a dash or a number would open a list.
fn paragraph(text: &str) -> String {
    let mut safe = prose(text.trim_start());
    let digits = safe.bytes().take_while(u8::is_ascii_digit).count();
    let markers: &[char] = if digits == 0 { &['-', '+', '='] } else { &['.', ')'] };
    if safe[digits..].starts_with(markers) {
        safe.insert(digits, '\\');
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_names_is_inert() {
        assert_eq!(escape("a|b\n<i>*_x_* max_rss"), r"a\|b\\n&lt;i&gt;\*\_x\_\* max_rss");
        assert_eq!(escape("[a](b) @team"), r"\[a\](b) @&#8203;team");
        assert_eq!(prose("use `<b> @x` or ``*a*` _"), r"use `<b> @x` or \`\`\*a\*\` \_");
        assert_eq!(paragraph("1. a"), r"1\. a");
        assert_eq!(paragraph("--- a"), r"\--- a");
    }
}
