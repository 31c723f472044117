//! Saying, before a rerun builds anything, what this machine lacks of that which the parent used.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::{self, tree};
use oneknob_format::error::refuse;
use oneknob_format::privacy::unmask;
use oneknob_format::records::{Deviation, Omitted, PackedTools, Plan, Work};
use oneknob_format::text::{count, plain, some_of};
use oneknob_report::outside::Owners;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::exec::command::{locate_tool, may_have_other_variables};
use oneknob_runner::exec::outside::{Change, changes};
use oneknob_runner::exec::toolbox::hash_tool;

const MOST_LINES: usize = 10;

/// Refuses a copy of a cohort whose pack left out a file of a source.
pub fn check_sources(parent: &EarlierCohort, plan: &Plan) -> Result<()> {
    if !parent.cohort.path(cohort::OMITTED).exists() {
        return Ok(());
    }
    let omitted = parent.cohort.read::<Omitted>(cohort::OMITTED)?.paths;
    let mut sources = plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_)));
    match sources.find_map(|task| omitted.iter().find(|path| tree::is_under(path, &task.id))) {
        Some(path) => refuse!(
            "its pack left out {path}, and a rerun needs every file of a source";
            help: "ask for a pack that was made without `--omit-larger-than`"
        ),
        None => Ok(()),
    }
}

/// Refuses a declared tool that is missing or is not the pinned one. Other files only get a warning,
/// since another compiler or library may be just what the rerun is for.
pub fn check_host(parent: &EarlierCohort, plan: &Plan, deviations: &[Deviation]) -> Result<()> {
    let mut replaced: BTreeMap<_, _> = parent.info.replaced_tools.iter().collect();
    for deviation in deviations {
        if let Deviation::Tool { name, path } = deviation {
            replaced.insert(name, path);
        }
    }
    let search = std::env::var_os("PATH").unwrap_or_default();
    let origin = PathBuf::from(unmask(&parent.info.origin));
    let declared = plan.tools.iter().filter(|(name, _)| !replaced.contains_key(name));
    let declared = declared.map(|(name, tool)| (name, &tool.path, tool.sha256));
    for (name, written, pinned) in declared.chain(replaced.iter().map(|it| (*it.0, *it.1, None))) {
        let path = locate_tool(written, &search, &origin);
        let help = format!(
            "name the one to use with `--tool {name}=PATH`, which is recorded as a deviation"
        );
        if !path.exists() {
            let place = if written.contains('/') {
                format!("at {}", path.display())
            } else {
                "on PATH".into()
            };
            refuse!("the tool `{name}` is not {place}"; help: "{help}");
        }
        if pinned.is_some_and(|pinned| hash_tool(&path).ok() != Some(pinned)) {
            refuse!("the tool `{name}` at {} is not the one that is pinned", path.display(); help: "{help}");
        }
    }
    let changes = changes(&parent.cohort.outside()?.unwrap_or_default());
    if !changes.is_empty() {
        crate::cli::warn(&format!(
            "{}\nhelp: the rerun goes on with what is here. To run it as it ran before, put those back, or \
             rerun a pack that was made with `--with-tools`",
            in_words(&changes)
        ));
    }
    Ok(())
}

/// Warns of passed variables that may have had other values in the parent, and returns whether there are any.
pub fn check_variables(parent: &EarlierCohort, packed: Option<&PackedTools>) -> bool {
    let here = || may_have_other_variables(&parent.plan, &parent.info);
    let may_differ = packed.map_or_else(here, |tools| tools.other_variables);
    if may_differ && parent.info.passed_env.is_some() {
        let names = plain(&some_of(&parent.plan.pass_env, MOST_LINES)).into_owned();
        crate::cli::warn(&format!(
            "not all of the variables {names} have the values that the parent ran with"
        ));
    }
    may_differ
}

/// Which files are missing and which differ, by package. The text is inert.
pub fn in_words(changes: &[Change]) -> String {
    let mut text =
        format!("this machine differs in {} that the cohort used", count(changes.len(), "file"));
    for (is_missing, word) in [(true, "missing"), (false, "differs")] {
        let such = changes.iter().filter(|change| change.is_missing == is_missing);
        let lines = Vec::from_iter(Owners::of(such.map(|change| &change.file)).lines());
        for line in lines.iter().take(MOST_LINES) {
            text += &format!("\n  {word}  {}", plain(line));
        }
        if lines.len() > MOST_LINES {
            text += &format!(
                "\n  {word}  {} more, which outside.jsonl lists",
                lines.len() - MOST_LINES
            );
        }
    }
    text
}
