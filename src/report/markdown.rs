//! The report for a pull request, in GitHub's flavour of Markdown.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;

use super::listing::{self, Diff};
use super::sealed::Sealed;
use super::table::{Row, Table, Tone};
use super::view::{Notice, View};
use crate::text::{count, plain, plain_lines};

// These keep a large study within the 65,536 characters that a comment on GitHub may have.
const MOST_ROWS: usize = 200;
const MOST_NOTICES: usize = 20;
const MOST_LISTINGS: usize = 4;
const MOST_LISTING_LINES: usize = 40;

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let view = View::of(sealed);
    let (diffs, more) = listing::diffs(sealed, MOST_LISTINGS, MOST_LISTING_LINES)?;
    let question = sealed.plan.question.iter().map(|question| format!(": {}", escape(question)));
    writeln!(out, "## {}{}", escape(&sealed.plan.name), String::from_iter(question))?;
    let (grave, other) = view.notices_by_gravity();
    grave.into_iter().try_for_each(|notice| write_notice(notice, out))?;
    let tables: Vec<&Table> = view.comparisons.iter().chain(&view.extras).collect();
    let shown = most_telling(&tables);
    for (i, table) in tables.into_iter().enumerate() {
        write_table(table, |row| shown.contains(&(i, row)), out)?;
    }
    diffs.iter().try_for_each(|diff| write_diff(diff, out))?;
    more.iter().try_for_each(|note| writeln!(out, "\n{note}"))?;
    other.into_iter().try_for_each(|notice| write_notice(notice, out))?;
    writeln!(out, "\n### Evidence\n")?;
    for fact in &view.facts {
        writeln!(out, "- **{}**: {}", fact.label, escape(&fact.text))?;
    }
    Ok(())
}

/// The rows to show, by table and position: losses and failures before gains, and those before the rest.
fn most_telling(tables: &[&Table]) -> HashSet<(usize, usize)> {
    let rank = |tone| match tone {
        Tone::Bad => 2,
        Tone::Good => 1,
        Tone::Plain | Tone::Unsure => 0,
    };
    let mut rows = Vec::new();
    for (i, table) in tables.iter().enumerate() {
        rows.extend(table.rows.iter().enumerate().map(|(j, row)| (Reverse(rank(row.tone)), j, i)));
    }
    rows.sort_unstable();
    rows.into_iter().take(MOST_ROWS).map(|(_, j, i)| (i, j)).collect()
}

fn write_table(table: &Table, shown: impl Fn(usize) -> bool, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "\n### {}\n\n{}\n", escape(&table.title), paragraph(&table.about))?;
    writeln!(out, "{}", line(&table.head))?;
    writeln!(out, "|---|{}---|", "--:|".repeat(table.head.figures.len()))?;
    let rows: Vec<&Row> =
        (0..table.rows.len()).filter(|&i| shown(i)).map(|i| &table.rows[i]).collect();
    let hidden = table.rows.len() - rows.len();
    rows.into_iter().chain(&table.totals).try_for_each(|row| writeln!(out, "{}", line(row)))?;
    if let Some(tally) = table.tally() {
        writeln!(out, "\nIn all: {tally}.")?;
    }
    for note in table.notes.iter().take(MOST_NOTICES) {
        writeln!(out, "\n{}", paragraph(note))?;
    }
    if hidden > 0 {
        writeln!(out, "\nLeft out here: {}. The HTML report has them all.", count(hidden, "row"))?;
    }
    Ok(())
}

fn line(row: &Row) -> String {
    let cells = [&row.label].into_iter().chain(&row.figures).map(|cell| escape(cell));
    let remark = match row.tone {
        Tone::Good | Tone::Bad => format!("**{}**", escape(&row.remark)),
        Tone::Plain | Tone::Unsure => escape(&row.remark),
    };
    format!("| {} |", cells.chain([remark]).collect::<Vec<_>>().join(" | "))
}

fn write_notice(notice: &Notice, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "\n### {}\n", notice.title)?;
    let items = notice.abridged(MOST_NOTICES);
    Ok(items.iter().try_for_each(|item| writeln!(out, "- {}", paragraph(item)))?)
}

fn write_diff(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "\n### {}\n\n{}", escape(&diff.title), paragraph(&diff.about))?;
    if !diff.lines.is_empty() {
        let text = diff.lines.join("\n");
        let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        writeln!(out, "\n{fence}diff\n{}\n{fence}", plain_lines(&text))?;
    }
    Ok(())
}

/// Makes text inert within a line or a cell.
fn escape(text: &str) -> String {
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

/// Like [`escape`] for the start of a line, where a dash or a number would open a list.
fn paragraph(text: &str) -> String {
    let mut safe = escape(text.trim_start());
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
        assert_eq!(paragraph("1. a"), r"1\. a");
        assert_eq!(paragraph("--- a"), r"\--- a");
    }
}
