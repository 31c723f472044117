//! The chain of tasks and inputs that made one file.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Component, Path};

use anyhow::Result;
use oneknob_format::cohort;
use oneknob_format::cohort::tree::is_under;
use oneknob_format::error::refuse;
use oneknob_format::records::{Artifact, ArtifactRole, Digest, Found, Record, Task, TaskId, Visit};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use crate::origins::{self, Line};
use crate::screen::Screen;
use crate::table::Tone;
use crate::words::{self, some_of};

const MOST: usize = 8;

pub fn lineage(sealed: &Sealed, path: &Path) -> Result<String> {
    let path = locate(sealed, path)?;
    let mut screen = Screen::default();
    screen.heading(&path, "");
    let roots = match sealed.provenance.artifacts.get(&path) {
        Some(artifact) => file(&mut screen, sealed, &path, artifact)?,
        None if path == cohort::PROVENANCE => {
            screen.fact("sha256", &sealed.id.to_string(), Tone::Plain);
            screen.fact("written", "last, to seal the cohort; this hash is its id", Tone::Plain);
            Vec::new()
        }
        None => task_holding(sealed, &path).map(|task| &task.id).into_iter().collect(),
    };
    chain(&mut screen, sealed, roots);
    Ok(screen.finish())
}

fn task_holding<'a>(sealed: &'a Sealed, path: &str) -> Option<&'a Task> {
    sealed.plan.tasks.iter().find(|task| is_under(path, &task.id))
}

/// Finds what the user means: a path from the cohort, one from here, or the end of just one path.
fn locate(sealed: &Sealed, written: &Path) -> Result<String> {
    let artifacts = &sealed.provenance.artifacts;
    let tidy = |path: &Path| {
        let parts = path.components().filter(|part| *part != Component::CurDir);
        parts.collect::<std::path::PathBuf>().to_string_lossy().into_owned()
    };
    let known = |path: &String| {
        let is_directory =
            |task: &Task| task.id.as_str() == path || artifacts.keys().any(|f| is_under(f, path));
        artifacts.contains_key(path)
            || path == cohort::PROVENANCE
            || task_holding(sealed, path).is_some_and(is_directory)
    };
    // Only the directory is resolved, since the file itself may be a link.
    let from_here = std::path::absolute(written).ok().and_then(|path| {
        let real = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        Some(tidy(real.strip_prefix(sealed.cohort.root()).ok()?))
    });
    let wanted = tidy(written);
    if let Some(path) = [Some(wanted.clone()), from_here].into_iter().flatten().find(known) {
        return Ok(path);
    }
    let end = format!("/{wanted}");
    let matches: Vec<&String> = artifacts.keys().filter(|path| path.ends_with(&end)).collect();
    let is_meant = |(id, path, _): &(TaskId, String, Digest)| {
        format!("/{id}/{path}").ends_with(&end) || wanted.ends_with(&format!("{id}/{path}"))
    };
    let dropped = matches.is_empty().then(|| sealed.dropped_files().into_iter().find(is_meant));
    if let Some((id, path, sha256)) = dropped.flatten() {
        refuse!(
            "{id}/{path} was dropped when the cohort was sealed; its hash was {sha256}";
            help: "to keep every built file, run with `--set keep=all`"
        );
    }
    match matches[..] {
        [path] => Ok(path.clone()),
        [] => refuse!(
            "the cohort has no file {wanted}";
            help: "`oneknob report COHORT --format sha256sum` lists its files"
        ),
        _ => refuse!(
            "{} end in {wanted}",
            count(matches.len(), "path");
            help: "name one of {}",
            some_of(matches, MOST)
        ),
    }
}

/// Describes a file, and returns the tasks that it comes from.
fn file<'a>(
    screen: &mut Screen,
    sealed: &'a Sealed,
    path: &str,
    artifact: &'a Artifact,
) -> Result<Vec<&'a TaskId>> {
    let state = match (sealed.check(path, artifact)?, &artifact.link) {
        (false, _) => "left out of this copy by a pack".to_owned(),
        (true, Some(target)) => format!("a link to {target}"),
        (true, None) => "unchanged since the cohort was sealed".to_owned(),
    };
    let size = words::bytes(artifact.bytes);
    screen.fact(&artifact.role.to_string(), &format!("{size}, {state}"), Tone::Plain);
    screen.fact("sha256", &artifact.sha256.to_string(), Tone::Plain);
    if let Some(task) = sealed.plan.tasks.iter().find(|task| task.id.as_str() == artifact.task) {
        return Ok(vec![&task.id]);
    }
    screen.fact("written in", &format!("the {} stage", artifact.task), Tone::Plain);
    match artifact.role {
        ArtifactRole::Record => Ok(Vec::new()),
        _ => visits(screen, sealed, artifact.sha256),
    }
}

/// Describes the visits that left a stored file, and returns the tasks that the first one needs.
fn visits<'a>(screen: &mut Screen, sealed: &'a Sealed, sha256: Digest) -> Result<Vec<&'a TaskId>> {
    let mut makers: Vec<((String, String, String), usize)> = Vec::new();
    let mut places = HashMap::new();
    for record in sealed.cohort.records()? {
        let Record::Visit(visit) = record? else { continue };
        let Some(part) = part(&visit, sha256) else { continue };
        let maker = (part.to_owned(), visit.case.to_string(), visit.arm.to_string());
        let place = *places.entry(maker.clone()).or_insert(makers.len());
        match makers.get_mut(place) {
            Some((_, visits)) => *visits += 1,
            None => makers.push((maker, 1)),
        }
    }
    let uses = makers.iter().map(|((part, case, arm), visits)| {
        format!("{part} of arm {arm} on case {case}, in {}", count(*visits, "visit"))
    });
    screen.facts("as", uses, MOST);
    let Some(((_, case, arm), _)) = makers.first() else { return Ok(Vec::new()) };
    let Some(setup) = sealed.setup(case, arm) else { return Ok(Vec::new()) };
    screen.heading("visit", &format!("arm {arm} on case {case}"));
    lines(screen, &origins::subject(setup), &Vec::from_iter(origins::needs(setup).cloned()));
    Ok(origins::needs(setup).collect())
}

/// What a stored file is to a visit.
fn part(visit: &Visit, sha256: Digest) -> Option<&str> {
    let outputs = [&visit.outputs].into_iter().chain(&visit.other_outputs).flatten();
    let listings = visit.checks.iter().filter_map(|finding| match &finding.found {
        Found::Listing { listing, against, .. } => {
            Some([("listing", listing), ("counterpart to the listing", against)])
        }
        _ => None,
    });
    let mut parts = outputs
        .map(|(name, blob)| (name.as_str(), blob))
        .chain(visit.raw.iter().map(|blob| ("raw readings", blob)))
        .chain(visit.logs.iter().map(|blob| ("stderr", blob)))
        .chain(listings.flatten());
    parts.find(|(_, blob)| blob.sha256 == sha256).map(|(name, _)| name)
}

/// Describes each task once, nearest first.
fn chain(screen: &mut Screen, sealed: &Sealed, roots: Vec<&TaskId>) {
    let tasks: HashMap<_, _> = sealed.plan.tasks.iter().map(|task| (&task.id, task)).collect();
    let receipts: HashMap<_, _> = sealed.receipts().map(|r| (&r.id, r)).collect();
    let sources: HashMap<_, _> = sealed.provenance.sources.iter().map(|s| (&s.task, s)).collect();
    let mut seen: HashSet<&TaskId> = roots.iter().copied().collect();
    let mut queue = VecDeque::from(roots);
    while let Some(id) = queue.pop_front() {
        let Some(&task) = tasks.get(id) else { continue };
        screen.heading(&origins::title(task), id);
        let (source, receipt) = (sources.get(&task.id).copied(), receipts.get(&task.id).copied());
        lines(screen, &origins::task(task, source, receipt), &task.needs);
        queue.extend(task.needs.iter().filter(|need| seen.insert(*need)));
    }
}

fn lines(screen: &mut Screen, lines: &[Line], needs: &[TaskId]) {
    for alike in lines.chunk_by(|a, b| a.label == b.label) {
        let texts = alike.iter().map(|line| match line.hash {
            Some(hash) => format!("{} {}", line.text, hash.short()),
            None => line.text.clone(),
        });
        let most = if matches!(alike[0].label, "shell" | "with") { usize::MAX } else { MOST };
        screen.facts(&format!("  {}", alike[0].label), texts, most);
    }
    screen.facts("  needs", needs.iter().map(TaskId::to_string), MOST);
}
