//! The report of a search: what it found, its path, and how to see a culprit's change again.

use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::search::{SEARCH, SearchDir};
use oneknob_format::records::{
    Better, Link, Outcome, Probe, Purpose, Reason, Search, Stretch, Verdict, WarningKind,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{change, count, percent, shell_word};

use super::markdown::escape;
use super::screen::{BOLD, PLAIN, Screen};
use super::table::{Row, Table, Tone};
use super::words;

const MOST_CANDIDATES: usize = 16;
const MOST_NOTES: usize = 8;

/// What every format says, with text as users wrote it.
pub(crate) struct Story {
    pub title: String,
    pub answer: (String, Tone),
    pub tables: Vec<Table<'static>>,
    pub notes: Vec<String>,
    /// Each with its label. The last are commands.
    pub facts: Vec<(&'static str, String)>,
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
    Ok(screen.finish())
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
    Ok(())
}

/// What a probe showed, in one line.
pub fn finding(search: &Search, probe: &Probe) -> String {
    let link = |(commit, link): (&String, &Link)| {
        let figure = link.estimate.map(|ratio| format!("{} ", change(ratio))).unwrap_or_default();
        format!("{figure}{} up to {commit:.10}", word(search, link.verdict))
    };
    match probe.links.is_empty() {
        true => failure(probe),
        false => words::joined(probe.commits.iter().skip(1).zip(&probe.links).map(link)),
    }
}

pub fn purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Ends => "ends",
        Purpose::Split => "split",
        Purpose::Confirm => "confirm",
        Purpose::Branch => "branch",
        Purpose::Rest => "rest",
    }
}

/// "time of parse".
pub fn followed(search: &Search) -> String {
    let name =
        search.followed().map(|it| words::metric_of(&it.case, it.benchmark.as_deref(), &it.metric));
    name.unwrap_or_else(|| "what is measured".to_owned())
}

fn failure(probe: &Probe) -> String {
    let commits = words::joined(probe.unusable.iter().map(|commit| format!("{commit:.10}")));
    let why = probe.failure.as_deref().unwrap_or("no results");
    if commits.is_empty() { why.to_owned() } else { format!("{commits} is unusable: {why}") }
}

fn word(search: &Search, verdict: Verdict) -> String {
    let followed = search.followed().filter(|it| it.better == Better::Lower);
    match (verdict, followed.is_some_and(|it| words::is_time(&it.metric, &it.unit))) {
        (Verdict::Better, true) => "faster".to_owned(),
        (Verdict::Worse, true) => "slower".to_owned(),
        (verdict, _) => verdict.to_string(),
    }
}

fn figures(estimate: Option<f64>, interval: Option<[f64; 2]>) -> [String; 2] {
    let interval = interval.map(|[low, high]| format!("{} to {}", change(low), change(high)));
    [estimate.map(change), interval].map(Option::unwrap_or_default)
}

fn table(title: &str, about: &str, head: Row<'static>, rows: Vec<Row<'static>>) -> Table<'static> {
    let (title, about) = (title.to_owned(), about.to_owned());
    Table { title, about, head, rows, totals: Vec::new(), notes: Vec::new() }
}

impl Story {
    pub(crate) fn of(dir: &SearchDir, path: &str) -> Result<Story> {
        let search = &dir.search;
        search.probes.iter().try_for_each(|probe| dir.cohort(probe).map(drop))?;
        let stretches = search.stretches.iter().map(|stretch| candidates(search, stretch));
        let tables = culprits(search).into_iter().chain(stretches).chain([course(search)]);
        let rerun = |probe: &str| {
            format!(
                "oneknob rerun {}",
                shell_word(&format!("{}/{probe}", path.trim_end_matches('/')))
            )
        };
        let mut facts =
            vec![("search", dir.id()?.to_string()), ("saved in", shell_word(path).into())];
        facts.extend(search.culprits.iter().map(|it| ("compare again", rerun(&it.probe))));
        Ok(Story {
            title: format!("bisect {}: {}", search.range, followed(search)),
            answer: answer(search),
            tables: tables.collect(),
            notes: notes(dir)?,
            facts,
        })
    }
}

fn last_of_ends(search: &Search) -> Option<&Probe> {
    search.probes.iter().rfind(|probe| probe.purpose == Purpose::Ends)
}

fn answer(search: &Search) -> (String, Tone) {
    let ends = last_of_ends(search).and_then(|probe| probe.links.first());
    let left = count(search.candidates.len(), "candidate");
    let is_drift = search.stretches.iter().any(|stretch| stretch.reason == Reason::Drift);
    match (search.outcome, ends) {
        (Some(Outcome::NoChange), _) => {
            let margin = percent(search.study.margin);
            (format!("No change: the ends do not differ beyond ±{margin}"), Tone::Plain)
        }
        (Some(Outcome::Found), _) => {
            let culprits =
                search.culprits.iter().map(|it| format!("{:.10} {}", it.commit, it.subject));
            let found = format!(
                "Found {}: {}",
                count(search.culprits.len(), "culprit"),
                Vec::from_iter(culprits).join("; ")
            );
            let tone =
                search.culprits.iter().map(|it| it.verdict.into()).max().unwrap_or(Tone::Plain);
            let rest = format!(". Part of the change is unexplained, with {left}");
            (found + if search.candidates.is_empty() { "" } else { &rest }, tone)
        }
        (_, None) => ("Undecided: the ends could not be compared".to_owned(), Tone::Bad),
        (_, Some(link)) if !link.is_change() => {
            let text = "Undecided: the ends are shown neither to differ nor to be equivalent, so no \
                        commit is named. A larger --budget or more --replicas may tell";
            (text.to_owned(), Tone::Unsure)
        }
        _ if is_drift => {
            (format!("Undecided: a drift over many commits, with {left}"), Tone::Unsure)
        }
        _ => (format!("Undecided: the ends differ, and there are {left}"), Tone::Unsure),
    }
}

fn culprits(search: &Search) -> Option<Table<'static>> {
    let rows = search.culprits.iter().map(|it| {
        let [estimate, interval] = figures(it.estimate, it.interval);
        let merge = it.merge.as_ref().map(|merge| format!(" (merged by {merge:.10})"));
        let remark =
            format!("{}: {}{}", word(search, it.verdict), it.subject, merge.unwrap_or_default());
        let row = Row::new(
            &format!("{:.10}", it.commit),
            [&format!("{:.10}", it.parent), &estimate, &interval],
            &remark,
        );
        Row { tone: it.verdict.into(), ..row }
    });
    let head = Row::new("commit", ["parent", "change", "interval"], "verdict");
    let about = "each confirmed against its parent, with samples of its own";
    (!search.culprits.is_empty()).then(|| table("Culprits", about, head, rows.collect()))
}

fn candidates(search: &Search, stretch: &Stretch) -> Table<'static> {
    let about = match stretch.reason {
        Reason::Drift => "a drift: the change is spread over these commits, and none stands out",
        Reason::Unusable => "the change may lie in any of these, since some cannot be timed",
        Reason::Noise => "the probes could not tell these apart",
    };
    let row = |commit: &String| {
        let subject = search.commit(commit).map_or("", |it| &it.subject);
        Row::new(&format!("{commit:.10}"), [], subject)
    };
    let rows = stretch.commits.iter().take(MOST_CANDIDATES).map(row).collect();
    let more = stretch.commits.len().checked_sub(MOST_CANDIDATES).filter(|more| *more > 0);
    let more = more.map(|more| format!("and {more} more, which {SEARCH} lists"));
    let last = stretch.commits.last().unwrap_or(&stretch.after);
    let draw = format!(
        "`oneknob history {:.10}..{last:.10}` with the same flags draws them",
        stretch.after
    );
    let notes = more.into_iter().chain((stretch.reason == Reason::Drift).then_some(draw)).collect();
    Table { notes, ..table("Candidates", about, Row::new("commit", [], "subject"), rows) }
}

fn course(search: &Search) -> Table<'static> {
    let mut rows = Vec::new();
    for (probe, number) in search.probes.iter().zip(1..) {
        let mut label = format!("{number} {}", purpose(probe.purpose));
        let span = |commits: &[String]| {
            let [first, last] = [commits.first(), commits.last()].map(|it| it.map_or("", |it| it));
            format!("{first:.10}..{last:.10}")
        };
        if probe.links.is_empty() {
            let row = Row::new(&label, [&span(&probe.commits), "", ""], &failure(probe));
            rows.push(Row { tone: Tone::Unsure, ..row });
        }
        for (pair, link) in probe.commits.windows(2).zip(&probe.links) {
            let [estimate, interval] = figures(link.estimate, link.interval);
            let (label, word) = (std::mem::take(&mut label), word(search, link.verdict));
            let tone = if link.is_change() { link.verdict.into() } else { Tone::Plain };
            rows.push(Row { tone, ..Row::new(&label, [&span(pair), &estimate, &interval], &word) });
        }
    }
    let head = Row::new("probe", ["commits", "change", "interval"], "verdict");
    table("The path of the search", "each probe is a cohort", head, rows)
}

/// What the cohorts of the ends and of the confirmations say beside their one figure.
fn notes(dir: &SearchDir) -> Result<Vec<String>> {
    let (search, mut notes) = (&dir.search, Vec::new());
    if let Some((ends, followed)) = last_of_ends(search).zip(search.followed()) {
        let results = Sealed::open(&dir.cohort(ends)?)?.results;
        let others = results.comparisons.iter().filter(|row| !followed.is(row));
        let changed =
            others.clone().filter(|row| [Verdict::Better, Verdict::Worse].contains(&row.verdict));
        let changed = Vec::from_iter(changed.map(|row| {
            let name = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
            format!("{name} ({})", row.change().map_or(row.verdict.to_string(), change))
        }));
        if others.count() > 0 && ends.links.iter().any(Link::is_change) {
            let all = count(results.comparisons.len(), "comparison");
            notes.push(format!(
                "Of {all} of the ends, the search followed {}",
                self::followed(search)
            ));
        }
        if !changed.is_empty() {
            let changed = words::some_of(changed, MOST_NOTES);
            notes.push(format!(
                "Also changed, and not followed: {changed}. --follow NAME takes another"
            ));
        }
        let bears = [WarningKind::LeftOut, WarningKind::RareRuns];
        let warnings = results.warnings.iter().filter(|it| bears.contains(&it.kind));
        let said = Vec::from_iter(warnings.map(|it| words::first_line(&it.message).to_owned()));
        let more = said.len().saturating_sub(MOST_NOTES);
        notes.extend(said.into_iter().take(MOST_NOTES).map(|note| format!("At the ends: {note}")));
        notes.extend((more > 0).then(|| format!("The report of {} has {more} more", ends.path)));
        if !results.unmatched.is_empty() {
            let names =
                words::some_of(results.unmatched.iter().map(|row| &row.benchmark), MOST_NOTES);
            notes.push(format!("Only one end has these, so they were not compared: {names}"));
        }
    }
    for probe in
        search.probes.iter().filter(|it| search.culprits.iter().any(|c| c.probe == it.path))
    {
        let sealed = Sealed::open(&dir.cohort(probe)?)?;
        let commit = probe.commits.last().map_or("", |it| it);
        let bears = [
            WarningKind::Output,
            WarningKind::Caveat,
            WarningKind::LayoutNotVaried,
            WarningKind::RareRuns,
        ];
        let warnings = sealed.results.warnings.iter().filter(|it| bears.contains(&it.kind));
        let said = warnings.map(|it| words::first_line(&it.message).to_owned());
        let said = said.chain(super::layouts::notes(&sealed)).take(MOST_NOTES);
        notes.extend(said.map(|note| format!("{commit:.10}: {note}")));
    }
    Ok(notes)
}
