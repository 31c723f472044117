//! The report of a bisection: what it found, its path, and how to see a culprit's change again.

use anyhow::Result;
use oneknob_format::cohort::PROVENANCE;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::records::{
    Better, Bisection, Link, Outcome, Probe, Provenance, Purpose, Reason, Stretch, Verdict,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, percent};

use super::{Story, notes, outcome, steps, table, undecided};
use crate::answer::Answer;
use crate::ratios::change;
use crate::table::{Row, Table, Tone};
use crate::words::{self, figures};

const MOST_CANDIDATES: usize = 16;

/// What a probe showed, in one line.
pub fn finding(search: &Bisection, probe: &Probe) -> String {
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

fn question(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Ends => "Do the two ends of the range differ at all?",
        Purpose::Split => {
            "Some commits of a stretch are timed together. In which part does its change lie?"
        }
        Purpose::Confirm => "With fresh samples, does the suspect differ from its parent?",
        Purpose::Branch => "Does the branch that a merge brought in hold the merge's change?",
        Purpose::Rest => "Is there another change between those that were found?",
    }
}

/// "time of parse".
pub fn followed(search: &Bisection) -> String {
    let name =
        search.followed().map(|it| words::metric_of(&it.case, it.benchmark.as_deref(), &it.metric));
    name.unwrap_or_else(|| "what is measured".to_owned())
}

fn failure(probe: &Probe) -> String {
    let commits = words::joined(probe.unusable.iter().map(|commit| format!("{commit:.10}")));
    let why = probe.failure.as_deref().unwrap_or("no results");
    if commits.is_empty() { why.to_owned() } else { format!("{commits} is unusable: {why}") }
}

fn word(search: &Bisection, verdict: Verdict) -> String {
    let followed = search.followed().filter(|it| it.better == Better::Lower);
    words::direction(verdict, followed.is_some_and(|it| words::is_time(&it.metric, &it.unit)))
}

pub(super) fn story(dir: &SearchDir, search: &Bisection) -> Result<Story> {
    let stretches = search.stretches.iter().map(|stretch| candidates(search, stretch));
    let tables = culprits(search).into_iter().chain(stretches);
    Ok(Story {
        title: format!("bisect {}: {}", search.range, followed(search)),
        answer: answer(search),
        tables: tables.collect(),
        course: Some(course(dir, search)?),
        steps: steps(search.probes.iter().map(|it| (purpose(it.purpose), question(it.purpose)))),
        notes: all_notes(dir, search)?,
        confirmations: search.culprits.iter().map(|it| it.probe.clone()).collect(),
        ..Story::default()
    })
}

fn last_of_ends(search: &Bisection) -> Option<&Probe> {
    search.probes.iter().rfind(|probe| probe.purpose == Purpose::Ends)
}

fn answer(search: &Bisection) -> Answer {
    let ends = last_of_ends(search).and_then(|probe| probe.links.first());
    let left = count(search.candidates.len(), "candidate");
    let is_drift = search.stretches.iter().any(|stretch| stretch.reason == Reason::Drift);
    match (search.outcome, ends) {
        (Some(Outcome::NoChange), _) => {
            let margin = percent(search.study.margin);
            outcome("No change", format!(": the ends do not differ beyond ±{margin}"), Tone::Plain)
        }
        (Some(Outcome::Found), _) => {
            let culprits =
                search.culprits.iter().map(|it| format!("{:.10} {}", it.commit, it.subject));
            let lead = format!("Found {}", count(search.culprits.len(), "culprit"));
            let found = format!(": {}", Vec::from_iter(culprits).join("; "));
            let tone =
                search.culprits.iter().map(|it| it.verdict.into()).max().unwrap_or(Tone::Plain);
            let rest = format!(". Part of the change is unexplained, with {left}");
            outcome(&lead, found + if search.candidates.is_empty() { "" } else { &rest }, tone)
        }
        (_, None) => Answer { tone: Tone::Bad, ..undecided("the ends could not be compared") },
        (_, Some(link)) if !link.is_change() => undecided(
            "the ends are shown neither to differ nor to be equivalent, so no commit is named. \
             A larger --budget or more --replicas may tell",
        ),
        _ if is_drift => undecided(&format!("a drift over many commits, with {left}")),
        _ => undecided(&format!("the ends differ, and there are {left}")),
    }
}

fn culprits(search: &Bisection) -> Option<Table<'static>> {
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
        Row { tone: it.verdict.into(), keywords: format!("{} {}", it.commit, it.parent), ..row }
    });
    let head = Row::new("commit", ["parent", "change", "interval"], "verdict");
    let about = "each confirmed against its parent, with samples of its own";
    (!search.culprits.is_empty()).then(|| table("Culprits", about, head, rows.collect()))
}

fn candidates(search: &Bisection, stretch: &Stretch) -> Table<'static> {
    let about = match stretch.reason {
        Reason::Drift => "a drift: the change is spread over these commits, and none stands out",
        Reason::Unusable => "the change may lie in any of these, since some cannot be timed",
        Reason::Noise => "the probes could not tell these apart",
    };
    let row = |commit: &String| {
        let subject = search.commit(commit).map_or("", |it| &it.subject);
        Row { keywords: commit.clone(), ..Row::new(&format!("{commit:.10}"), [], subject) }
    };
    let rows = stretch.commits.iter().take(MOST_CANDIDATES).map(row).collect();
    let more = stretch.commits.len().checked_sub(MOST_CANDIDATES).filter(|more| *more > 0);
    let more = more.map(|more| format!("and {more} more, which bisect.json lists"));
    let last = stretch.commits.last().unwrap_or(&stretch.after);
    let draw = format!(
        "`oneknob history {:.10}..{last:.10}` with the same flags draws them",
        stretch.after
    );
    let notes = more.into_iter().chain((stretch.reason == Reason::Drift).then_some(draw)).collect();
    Table { notes, ..table("Candidates", about, Row::new("commit", [], "subject"), rows) }
}

fn course(dir: &SearchDir, search: &Bisection) -> Result<Table<'static>> {
    let mut rows = Vec::new();
    for (probe, number) in search.probes.iter().zip(1..) {
        let provenance: Provenance = dir.cohort(&probe.path, probe.cohort)?.read(PROVENANCE)?;
        let [start, end] =
            [&provenance.started, &provenance.finished].map(|it| humantime::parse_rfc3339(it).ok());
        let took = start.zip(end).and_then(|(start, end)| end.duration_since(start).ok());
        let mut took = took.map(|it| format!("{}s", it.as_secs().max(1))).unwrap_or_default();
        let mut label = format!("{number} {}", purpose(probe.purpose));
        let span = |commits: &[String]| {
            let [first, last] = [commits.first(), commits.last()].map(|it| it.map_or("", |it| it));
            format!("{first:.10}..{last:.10}")
        };
        if probe.links.is_empty() {
            let row = Row::new(&label, [&took, &span(&probe.commits), "", ""], &failure(probe));
            rows.push(Row { tone: Tone::Unsure, keywords: probe.commits.join(" "), ..row });
        }
        for (pair, link) in probe.commits.windows(2).zip(&probe.links) {
            let [estimate, interval] = figures(link.estimate, link.interval);
            let [label, took] = [&mut label, &mut took].map(std::mem::take);
            let subject = search.commit(&pair[1]).map_or("", |it| &it.subject);
            let remark = format!("{}, up to “{subject}”", word(search, link.verdict));
            rows.push(Row {
                tone: if link.is_change() { link.verdict.into() } else { Tone::Plain },
                keywords: pair.join(" "),
                is_aside: true,
                ..Row::new(&label, [&took, &span(pair), &estimate, &interval], &remark)
            });
        }
    }
    let head = Row::new("probe", ["time", "commits", "change", "interval"], "verdict");
    Ok(table("The path of the search", "each probe is a cohort", head, rows))
}

fn all_notes(dir: &SearchDir, search: &Bisection) -> Result<Vec<String>> {
    let open = |probe: &Probe| Sealed::open(&dir.cohort(&probe.path, probe.cohort)?);
    let mut all = Vec::new();
    if let Some((ends, followed)) = last_of_ends(search).zip(search.followed()) {
        let went_on = ends.links.iter().any(Link::is_change).then(|| self::followed(search));
        all.extend(notes::of_ends(&open(ends)?, &ends.path, |row| followed.is(row), went_on));
    }
    for probe in
        search.probes.iter().filter(|it| search.culprits.iter().any(|c| c.probe == it.path))
    {
        let commit = probe.commits.last().map_or("", |it| it);
        all.extend(
            notes::of_confirmation(&open(probe)?).map(|note| format!("{commit:.10}: {note}")),
        );
    }
    Ok(all)
}
