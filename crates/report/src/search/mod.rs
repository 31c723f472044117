//! The report of a search: its answer, its evidence, its path, and how to see a result again.

pub mod ablate;
pub mod bisect;
mod notes;
pub mod trials;
pub mod tune;

use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::records::Search;
use oneknob_format::text::{plain_lines, shell_word};

use crate::markdown::escape;
use crate::screen::{BOLD, PLAIN, Screen};
use crate::table::{Row, Table, Tone};

/// What every format says, with text as users wrote it.
#[derive(Default)]
pub(crate) struct Story {
    pub title: String,
    pub answer: (String, Tone),
    pub tables: Vec<Table<'static>>,
    pub notes: Vec<String>,
    /// Each with its label. The last are commands.
    pub facts: Vec<(&'static str, String)>,
    /// The probes that a reader may want to run again.
    confirmations: Vec<String>,
    /// Lines for the user to copy, under their heading.
    pub lines: Option<(&'static str, String)>,
}

/// With styles. The user knows the directory as `path`.
pub fn text(dir: &SearchDir, path: &str) -> Result<String> {
    let (story, mut screen) = (Story::of(dir, path)?, Screen::default());
    screen.line(0, &story.title, BOLD);
    screen.line(0, &story.answer.0, story.answer.1.style());
    for table in &story.tables {
        screen.table(table);
        table.notes.iter().for_each(|note| screen.line(2, note, PLAIN));
    }
    screen.gap();
    story.notes.iter().for_each(|note| screen.item(note));
    screen.gap();
    story.facts.iter().for_each(|(label, fact)| screen.unbroken(label, fact));
    let lines = story
        .lines
        .map(|(heading, lines)| format!("\n{BOLD}# {heading}{BOLD:#}\n{}", plain_lines(&lines)));
    Ok(screen.finish() + &lines.unwrap_or_default())
}

pub(crate) fn as_markdown(story: &Story, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "## {}\n\n**{}**", escape(&story.title), escape(&story.answer.0))?;
    let line = |row: &Row| Vec::from_iter(row.cells().map(|cell| escape(cell))).join(" | ");
    for Table { title, about, head, rows, notes, .. } in &story.tables {
        writeln!(out, "\n### {title}: {about}\n\n| {} |", line(head))?;
        writeln!(out, "|---|{}---|", "--:|".repeat(head.figures.len()))?;
        rows.iter().try_for_each(|row| writeln!(out, "| {} |", line(row)))?;
        notes.iter().try_for_each(|note| writeln!(out, "\n{}", escape(note)))?;
    }
    writeln!(out)?;
    story.notes.iter().try_for_each(|note| writeln!(out, "- {}", escape(note)))?;
    for (label, fact) in &story.facts {
        writeln!(out, "- **{label}**: {}", escape(fact))?;
    }
    if let Some((heading, lines)) = &story.lines {
        writeln!(out, "\n{heading}:\n")?;
        plain_lines(lines).lines().try_for_each(|line| writeln!(out, "    {line}"))?;
    }
    Ok(())
}

fn table(title: &str, about: &str, head: Row<'static>, rows: Vec<Row<'static>>) -> Table<'static> {
    let (title, about) = (title.to_owned(), about.to_owned());
    Table { title, about, head, rows, totals: Vec::new(), notes: Vec::new() }
}

impl Story {
    pub(crate) fn of(dir: &SearchDir, path: &str) -> Result<Story> {
        dir.search
            .cohorts()
            .into_iter()
            .try_for_each(|(path, id)| dir.cohort(path, id).map(drop))?;
        let within =
            |name: &str| shell_word(&format!("{}/{name}", path.trim_end_matches('/'))).into_owned();
        let mut story = match &dir.search {
            Search::Bisect(it) => bisect::story(dir, it)?,
            Search::Tune(it) => tune::story(dir, it)?,
            Search::Ablate(it) => ablate::story(dir, it, within)?,
        };
        let first = [("search", dir.id()?.to_string()), ("saved in", shell_word(path).into())];
        let again = story
            .confirmations
            .iter()
            .map(|it| ("compare again", format!("oneknob rerun {}", within(it))));
        story.facts = first.into_iter().chain(again).chain(story.facts).collect();
        Ok(story)
    }
}
