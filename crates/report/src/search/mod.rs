//! The report of a search: its answer, its evidence, its path, and how to see a result again.

pub mod ablate;
pub mod bisect;
mod notes;
pub mod trials;
pub mod tune;

use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::records::{Comparison, Search, goal_of};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain_lines, shell_word};

use crate::answer::{Answer, Rows};
use crate::markdown::escape;
use crate::screen::{BOLD, PLAIN, Screen};
use crate::table::{Medians, Row, Table, Tone};
use crate::{origins, words};

const MOST_MEDIANS: usize = 3;

/// What every format says, with text as users wrote it.
#[derive(Default)]
pub(crate) struct Story {
    pub title: String,
    pub answer: Answer,
    /// What was found.
    pub tables: Vec<Table<'static>>,
    /// The probes, in order.
    pub course: Option<Table<'static>>,
    /// Each kind of probe that was made, with the question that it asks.
    pub steps: Vec<(&'static str, &'static str)>,
    /// The values that the deciding probes found.
    pub measured: Vec<(&'static str, String)>,
    /// The search's id, and the command that it timed.
    pub identity: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
    /// Where it lies, and commands to go on with.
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
    story
        .identity
        .iter()
        .chain(&story.measured)
        .for_each(|(label, it)| screen.fact(label, it, Tone::Plain));
    for table in story.course.iter().chain(&story.tables) {
        screen.table(table);
        table.notes.iter().for_each(|note| screen.line(2, note, PLAIN));
    }
    screen.gap();
    story.notes.iter().for_each(|note| screen.item(note));
    screen.answers(&[story.answer]);
    screen.gap();
    story.facts.iter().for_each(|(label, fact)| screen.unbroken(label, fact));
    let lines = story
        .lines
        .map(|(heading, lines)| format!("\n{BOLD}# {heading}{BOLD:#}\n{}", plain_lines(&lines)));
    Ok(screen.finish() + &lines.unwrap_or_default())
}

pub(crate) fn as_markdown(story: &Story, out: &mut dyn Write) -> Result<()> {
    let answer = format!("{}{}", story.answer.lead, story.answer.rest);
    writeln!(out, "## {}\n\n**{}**", escape(&story.title), escape(&answer))?;
    let line = |row: &Row| Vec::from_iter(row.cells().map(|cell| escape(cell))).join(" | ");
    for Table { title, about, head, rows, notes, .. } in story.tables.iter().chain(&story.course) {
        writeln!(out, "\n### {title}: {about}\n\n| {} |", line(head))?;
        writeln!(out, "|---|{}---|", "--:|".repeat(head.figures.len()))?;
        rows.iter().try_for_each(|row| writeln!(out, "| {} |", line(row)))?;
        notes.iter().try_for_each(|note| writeln!(out, "\n{}", escape(note)))?;
    }
    writeln!(out)?;
    story.notes.iter().try_for_each(|note| writeln!(out, "- {}", escape(note)))?;
    for (label, fact) in story.measured.iter().chain(&story.identity).chain(&story.facts) {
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

/// The kinds of probe in the order of their first use.
fn steps(
    all: impl Iterator<Item = (&'static str, &'static str)>,
) -> Vec<(&'static str, &'static str)> {
    let mut seen = HashSet::new();
    all.filter(|step| seen.insert(*step)).collect()
}

/// What a visit of the probe's first arm ran.
fn command(probe: &Sealed) -> Option<String> {
    let lines = origins::subject(probe.plan.cases.first()?.setups.first()?);
    let lines = lines
        .into_iter()
        .filter(|line| ["command", "shell", "call", "entry"].contains(&line.label));
    Some(Vec::from_iter(lines.map(|line| line.text)).join("; "))
}

/// The median of each side in what the search followed, for the first few cases.
fn medians(search: &Search, probe: &Sealed) -> Vec<String> {
    let is_followed = |row: &&Comparison| match search {
        Search::Bisect(it) => it.followed().is_none_or(|followed| followed.is(row)),
        _ => goal_of(search.trials()).is_none_or(|goal| trials::follows(goal, row)),
    };
    let (medians, first) = (Medians::of(probe), probe.plan.pairs.first());
    let rows = probe.results.comparisons.iter().filter(is_followed);
    let rows = rows
        .filter(|row| first.is_some_and(|pair| pair.arm == row.arm && pair.against == row.against));
    let line = |row: &Comparison| {
        let [before, after] =
            medians.of_pair(row).map(|it| Some(words::amount(it?, &row.unit, row.exact)));
        let subject = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
        Some(format!("{subject}: {} in {}, and {} in {}", before?, row.against, after?, row.arm))
    };
    rows.filter_map(line).take(MOST_MEDIANS).collect()
}

/// An answer that the whole of a search bears out.
fn outcome(lead: &str, rest: String, tone: Tone) -> Answer {
    Answer::new(lead, rest, tone).showing(Rows::All)
}

fn undecided(why: &str) -> Answer {
    outcome("Undecided", format!(": {why}"), Tone::Unsure)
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
        let probes = dir.search.cohorts();
        let confirming =
            probes.iter().filter(|(path, _)| story.confirmations.iter().any(|it| it == path));
        let open = |(path, id): &(&str, _)| Sealed::open(&dir.cohort(path, *id)?);
        let unconfirmed = probes.first().filter(|_| story.confirmations.is_empty());
        let deciding = confirming.chain(unconfirmed).map(open).collect::<Result<Vec<_>>>()?;
        // A survey's arms are not what was asked about.
        let has_ends = !matches!(dir.search, Search::Tune(_));
        let shown = deciding.iter().filter(|_| has_ends || unconfirmed.is_none());
        story.measured =
            shown.flat_map(|it| medians(&dir.search, it)).map(|it| ("medians", it)).collect();
        story.identity.extend(deciding.first().and_then(command).map(|it| ("timed", it)));
        story.identity.push(("search", dir.id()?.to_string()));
        let first = [("saved in", shell_word(path).into())];
        let again = story
            .confirmations
            .iter()
            .map(|it| ("compare again", format!("oneknob rerun {}", within(it))));
        story.facts = first.into_iter().chain(again).chain(story.facts).collect();
        Ok(story)
    }
}
