//! What `bisect` and `history` share: a range of commits, and the study that times any of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::error::{Code, Error, refuse};
use oneknob_format::privacy::locate;
use oneknob_format::records::{Failure, Origin, Plan, Skip, Task, Value, Work};
use oneknob_format::sealed::Sealed;
use oneknob_report::words;
use oneknob_runner::source::Repository;
use oneknob_study::manifest::{self, at};
use oneknob_study::search::study::{chain, numbered, tolerate_outputs};

use super::load::{Loaded, Selection, load_unpinned, plan_of_commands};
use super::search::{Start, VariedStudy};
use crate::cli::say;
use crate::project::{Checkout, Flags, Project, REVISION, Range, Side};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The older and the newer end, as in v1.4..HEAD
    #[arg(value_name = "GOOD..BAD")]
    pub range: String,
    #[command(flatten)]
    pub flags: Flags,
    /// Time what this manifest measures, in place of the project's benchmarks. Its arms are replaced
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["filter", "build", "format", "arg", "pass_env", "time", "command"])]
    pub manifest: Option<PathBuf>,
    /// The manifest's knob that holds the revision [default: the one in a git source]
    #[arg(long, value_name = "NAME", requires = "manifest")]
    knob: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
    /// Print the first manifest, for `oneknob run`, and run nothing
    #[arg(long, conflicts_with_all = ["export_markdown", "out"])]
    pub print_manifest: bool,
    #[command(flatten)]
    pub start: Start,
}

impl Args {
    /// The range, and a study with `--set` written in whose arms are its ends. `skip` is for a project's
    /// own benchmarks; a manifest says that for itself.
    pub fn resolve(&self, command: &str, skip: Skip) -> Result<(Range, VariedStudy)> {
        self.selection.refuse_secrets()?;
        let (range, mut study) = match &self.manifest {
            Some(path) => self.of_manifest(path)?,
            None => self.of_project(command, skip)?,
        };
        if range.starts_at_fork && !self.start.quiet {
            say(&format!(
                "The first end is no ancestor of the second, so this starts at {:.10}, where they parted",
                range.good
            ));
        }
        let ends = numbered(&[range.good.clone(), range.bad.clone()]);
        study.manifest = chain(&study.manifest, &study.knob, &ends);
        let plan = study.load(&study.manifest)?.plan;
        tolerate_outputs(&mut study.manifest, &plan);
        Ok((range, study))
    }

    fn of_project(&self, command: &str, skip: Skip) -> Result<(Range, VariedStudy)> {
        let here = std::env::current_dir().context("cannot find the current directory")?;
        let checkout = Checkout::around(&here)?;
        let range = Range::find(&checkout.repository, &self.range)?;
        let project = Project::find(checkout, self.flags.clone())?;
        let sides = [("good", &range.good), ("bad", &range.bad)];
        let sides = sides.map(|(name, rev)| Side { name: name.into(), rev: rev.clone() });
        let mut manifest = project.manifest(command, &sides)?;
        if project.can_be_traced() {
            manifest.replay.skip = skip;
        }
        let text = manifest.to_toml();
        plan_of_commands(text.as_bytes(), Path::new("the generated manifest"), &self.selection)?;
        if !self.start.quiet && !self.print_manifest {
            project
                .summary()
                .iter()
                .chain(&project.withheld_variables())
                .for_each(|line| say(line));
        }
        let study = VariedStudy {
            manifest: manifest::parse_again(text.as_bytes(), &self.selection.set),
            knob: REVISION.to_owned(),
            dir: project.checkout.top().to_owned(),
            case_filters: self.selection.case.clone(),
        };
        Ok((range, study))
    }

    fn of_manifest(&self, path: &Path) -> Result<(Range, VariedStudy)> {
        let Loaded { plan, text, dir } = load_unpinned(path, &self.selection)?;
        let knob = self.knob_of(&plan)?;
        let written = plan.tasks.iter().find_map(|task| repository_by(task, &knob)).unwrap_or(".");
        let repository = Repository::open(&locate(&dir, written), written).map_err(|error| {
            let help = "the range is read from a repository on this machine, so clone it and name the clone";
            Error::of(&error).after(format!("cannot read the history of {written}: ")).help(help).code(Code::Usage)
        })?;
        // The flags come first, so that a `--set` of the same key wins.
        let mut manifest = manifest::parse_again(&text, &[]);
        let Flags { budget, replicas, fail_beyond, slice, .. } = self.flags;
        manifest.replay.slice = slice.length.or(manifest.replay.slice);
        manifest.replay.budget = budget.map(Into::into).or(manifest.replay.budget);
        manifest.replay.replicas = replicas.map(|it| at(it.into())).or(manifest.replay.replicas);
        manifest.analysis.fail_beyond = fail_beyond.map(at).or(manifest.analysis.fail_beyond);
        let manifest = manifest::parse_again(manifest.to_toml().as_bytes(), &self.selection.set);
        let study = VariedStudy { manifest, knob, dir, case_filters: self.selection.case.clone() };
        Ok((Range::find(&repository, &self.range)?, study))
    }

    fn knob_of(&self, plan: &Plan) -> Result<String> {
        let knobs = Vec::from_iter(plan.knobs.keys().map(String::as_str));
        let is_meant = |knob: &&&str| match &self.knob {
            Some(named) => **knob == named,
            None => plan.tasks.iter().any(|task| repository_by(task, knob).is_some()),
        };
        let help = "write `rev = \"{{knob.NAME}}\"` in a git source, and give --knob NAME";
        match (&Vec::from_iter(knobs.iter().filter(is_meant))[..], &self.knob) {
            ([knob], _) => Ok(knob.to_string()),
            (_, Some(named)) => refuse!(
                "the manifest has no knob `{named}`; it has: {}", words::some_of(&knobs, 10);
                help: "{help}"
            ),
            (_, None) => refuse!("cannot tell which knob holds the revision"; help: "{help}"),
        }
    }
}

/// The repository of a git source that a knob reaches.
fn repository_by<'a>(task: &'a Task, knob: &str) -> Option<&'a str> {
    let Work::Source(source) = &task.work else { return None };
    let Origin::Git { repository, .. } = &source.origin else { return None };
    task.bindings.get(&format!("knob.{knob}")).map(|_| &**repository)
}

/// The commit of an arm.
fn commit_of<'a>(plan: &'a Plan, arm: &str, knob: &str) -> Option<&'a String> {
    as_commit(plan.knobs_of(arm).get(knob)?)
}

fn as_commit(value: &Value) -> Option<&String> {
    if let Value::String(commit) = value { Some(commit) } else { None }
}

/// Each commit that did not build or failed a visit, with the first line of why.
pub fn unusable(sealed: &Sealed, knob: &str) -> Vec<(String, String)> {
    let plan = &sealed.plan;
    let blame = |failure: &Failure| {
        let task = plan.tasks.iter().find(|task| failure.task.as_ref() == Some(&task.id));
        let commit = match task {
            Some(task) => as_commit(task.bindings.get(&format!("knob.{knob}"))?),
            None => commit_of(plan, failure.arm.as_ref()?, knob),
        };
        Some((commit?.clone(), words::first_line(&failure.message).to_owned()))
    };
    let mut blamed = Vec::from_iter(sealed.results.failures.iter().filter_map(blame));
    blamed.sort_by(|a, b| a.0.cmp(&b.0));
    blamed.dedup_by(|a, b| a.0 == b.0);
    blamed
}
