//! What `--set`, `--case` and `--tool` make of the study that a rerun repeats.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use oneknob_format::cohort::MANIFEST;
use oneknob_format::error::refuse;
use oneknob_format::privacy::{self, secrets};
use oneknob_format::records::{Deviation, Plan, Task, Work, older};
use oneknob_format::text::{count, some_of};
use oneknob_harness::programs::{find_program, is_program};
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_study::manifest::{self, Problems};
use oneknob_study::plan::{self, Request};

use crate::cli::load::Selection;

pub fn of_selection(selection: &Selection) -> Vec<Deviation> {
    let set =
        selection.set.iter().map(|it| Deviation::Set(privacy::mask(&secrets::hide_setting(it))));
    set.chain(selection.case.iter().cloned().map(Deviation::Case)).collect()
}

/// The parent's plan, or with a selection its manifest planned anew.
pub fn plan(parent: &EarlierCohort, selection: &Selection) -> Result<Plan> {
    let stored = &parent.plan;
    if selection.set.is_empty() && selection.case.is_empty() {
        return Ok(stored.clone());
    }
    let text = parent.cohort.bytes(MANIFEST)?;
    let (overrides, unchanged) = as_planned(stored, &text)?;
    let overrides = [overrides, selection.set.clone()].concat();
    let filters = if selection.case.is_empty() { &stored.case_filters } else { &selection.case };
    let mut problems = Problems::default();
    let planned = replan(stored, &text, (&overrides, filters), &mut problems);
    let shown = parent.cohort.path(MANIFEST).to_string_lossy().into_owned();
    let _ = write!(anstream::stderr(), "{}", manifest::render(&problems, &shown));
    let Some(planned) = planned else {
        refuse!("the manifest has {} with these flags", count(problems.errors(), "error"));
    };
    let is_source = |task: &&Task| matches!(task.work, Work::Source(_));
    let held = Vec::from_iter(unchanged.tasks.iter().filter(is_source));
    if let Some(other) = planned.tasks.iter().filter(is_source).find(|task| !held.contains(task)) {
        refuse!(
            "with these flags the study needs another version of the source `{}` than the cohort holds",
            other.name;
            help: "a rerun takes its sources from the cohort; for others, give the manifest to `oneknob run`"
        );
    }
    Ok(planned)
}

/// The overrides that give the stored plan again, with the plan that they give here.
fn as_planned(stored: &Plan, text: &[u8]) -> Result<(Vec<String>, Plan)> {
    // A stored override has `~` in place of the home directory, which its commands spell out.
    let home = format!("{}/", privacy::unmask("~"));
    let spelt_out = stored.overrides.iter().map(|it| it.replace("~/", &home)).collect();
    let is_step = |task: &&Task| !matches!(task.work, Work::Source(_));
    for overrides in [stored.overrides.clone(), spelt_out] {
        let planned =
            replan(stored, text, (&overrides, &stored.case_filters), &mut Problems::default());
        if let Some(planned) = planned.filter(|it| {
            it.cases == stored.cases
                && it.tasks.iter().filter(is_step).eq(stored.tasks.iter().filter(is_step))
        }) {
            return Ok((overrides, planned));
        }
    }
    refuse!(
        "the cohort's own `--set` held a secret or another user's home directory, so its plan cannot be made anew";
        help: "rerun it with no `--set` and no `--case`"
    )
}

fn replan(
    stored: &Plan,
    text: &[u8],
    (overrides, case_filters): (&[String], &[String]),
    problems: &mut Problems,
) -> Option<Plan> {
    let drawn_seed = stored.replay.seed;
    let request = Request {
        stem: &stored.name,
        overrides,
        case_filters,
        drawn_seed,
        allow_unpinned: false,
        stored_replicas: stored.replay.replicas,
    };
    let manifest = manifest::parse(text, overrides, problems)?;
    let mut planned = plan::build(&manifest, &request, problems)?;
    older::use_defaults_of(stored, &mut planned, manifest.replay.warmup.is_some());
    Some(planned)
}

/// Reads `NAME=PATH`.
pub fn of_tool(setting: &str, parent: &EarlierCohort, plan: &Plan) -> Result<Deviation> {
    let Some((name, written)) =
        setting.split_once('=').filter(|it| !it.0.is_empty() && !it.1.is_empty())
    else {
        refuse!("`--tool {setting}` names no tool or no path"; help: "write it like `--tool cc=/usr/bin/clang`");
    };
    let is_declared = plan.tools.contains_key(name);
    let started = programs_on_path(parent)?;
    if !is_declared && !started.iter().any(|it| it == name) {
        let known = Vec::from_iter(plan.tools.keys().chain(&started));
        refuse!(
            "the cohort has no tool `{name}`";
            help: "name one that it declares or found on PATH: {}",
            if known.is_empty() { "there is none".to_owned() } else { some_of(known, 20) }
        );
    }
    let (written, here) = (privacy::unmask(written), std::env::current_dir()?);
    let search = std::env::var_os("PATH").unwrap_or_default();
    let path =
        find_program(written.as_ref(), &search, &here).unwrap_or_else(|| here.join(&written));
    if !if is_declared { path.exists() } else { is_program(&path) } {
        refuse!("there is no program {written} for the tool `{name}`"; help: "give its path, or its name on PATH");
    }
    let path: std::path::PathBuf = path.components().collect();
    Ok(Deviation::Tool { name: name.to_owned(), path: privacy::mask(&path.to_string_lossy()) })
}

/// The names of the programs that the parent's commands found on their `PATH`, or that it replaced.
fn programs_on_path(parent: &EarlierCohort) -> Result<Vec<String>> {
    let search = parent.info.environment.get("PATH").map_or("", String::as_str);
    let outside = parent.cohort.outside()?.unwrap_or_default();
    let used = outside.files.iter().map(|file| &file.path).chain(outside.links.keys());
    let on_path = parent.tool_paths().chain(used).map(Path::new).filter(|path| {
        path.parent().is_some_and(|dir| std::env::split_paths(search).any(|it| it == dir))
    });
    let names = on_path.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let names = std::collections::BTreeSet::from_iter(
        names.chain(parent.info.replaced_tools.keys().cloned()),
    );
    Ok(names.into_iter().collect())
}
