//! `oneknob vs`: writes a manifest for the working tree and a base, and runs it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::error::{Code, refuse};
use oneknob_format::records::{Presence, SCRATCH, Skip, Value};
use oneknob_format::sealed::Sealed;
use oneknob_report as report;
use oneknob_report::Format;
use oneknob_study::manifest::{self, Manifest, Rule};

use super::launch::{Completed, launch, new_cohort, settings};
use super::load::{Loaded, Selection, plan_of};
use super::say;
use crate::project::{Base, Checkout, Flags, Project, REVISION, Side};
pub use oneknob_runner::run::hide_runs;
use oneknob_runner::run::{Settings, TooFewReplicas};
use oneknob_runner::source::WORKTREE;
use oneknob_runner::sys::replace::Replacement;

const BASE: &str = "base";
const HEAD: &str = "head";

/// Is the working tree faster than main? Builds both, and times the project's benchmarks
///
/// It finds Criterion, divan and libtest, `go test -bench`, pytest-benchmark, pytest-codspeed and asv, JMH
/// under Maven, vitest, and behind --build Google Benchmark and Catch2. Your checkout, its index and its build directory are only read.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob vs
  oneknob vs v1.4 --filter parse
  oneknob vs main --build 'make -j2' -- ./lz4 -9 -c big.txt
  oneknob vs origin/main --fail-beyond 5% --export-markdown comment.md")]
pub struct Args {
    #[command(flatten)]
    sides: Sides,
    /// Where to write the cohort [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Override a key of the manifest, as in `--set analysis.margin=1%`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the manifest, for `oneknob run`, and run nothing
    #[arg(long, conflicts_with_all = ["export_markdown", "out"])]
    print_manifest: bool,
    /// Also write the report to this file, fit to post on a pull request
    #[arg(long, value_name = "FILE")]
    export_markdown: Option<PathBuf>,
    /// Build both sides from nothing, and store neither
    #[arg(long)]
    no_cache: bool,
    /// Show no progress and no notes
    #[arg(short, long)]
    quiet: bool,
}

/// What is compared, and how it is timed.
#[derive(clap::Args)]
#[group(skip)]
pub struct Sides {
    /// What to compare with [default: the commit at which HEAD left the default branch]
    rev: Option<String>,
    #[command(flatten)]
    pub flags: Flags,
    /// Time every benchmark, even those that the change cannot reach
    #[arg(long)]
    all: bool,
    /// Whose benchmarks each side runs: its `own`, or those of the `head`, so that a change may add or edit some
    #[arg(long, value_name = "WHOSE", value_parser = ["own", HEAD], default_value = "own", hide_possible_values = true)]
    benchmarks: String,
    /// Time the commit HEAD, and no edit or untracked file, as a job in CI should
    #[arg(long)]
    committed: bool,
    /// Let a gate pass though the command prints something else than on the base
    #[arg(long, requires = "command")]
    accept_output: bool,
}

impl Sides {
    /// The study of the user's side against its base, before `--set`.
    pub fn study(self, set: &[String]) -> Result<(Project, Base, Manifest)> {
        let here = std::env::current_dir().context("cannot find the current directory")?;
        let mut checkout = Checkout::around(&here)?;
        if self.committed {
            checkout.keep_to_commits()?;
        }
        let mut base = Base::find(&checkout, self.rev.as_deref())?;
        if base.rev == checkout.head {
            // The arms must differ in their knob, even to measure noise.
            base.rev = base.commit.clone();
        }
        let mut project = Project::find(checkout, self.flags)?;
        project.adopts_benchmarks = self.benchmarks == HEAD;
        let mut manifest = self::manifest(&project, &base)?;
        if !self.all && project.can_be_traced() && !measures_noise(&project, &base) {
            manifest.replay.skip = Skip::Untouched;
        }
        let writes_in_tree = set.iter().any(|it| it.starts_with("steps.build.scratch"));
        if writes_in_tree && !manifest.verify.is_empty() {
            manifest.verify.push(Rule::warning_for(SCRATCH));
        }
        // Set with no gate too, since --set or an edit of the printed manifest may add one.
        manifest.analysis.same_output = !manifest.verify.is_empty() && !self.accept_output;
        Ok((project, base, manifest))
    }
}

pub fn run(args: Args) -> Result<Code> {
    let has_replicas = args.sides.flags.replicas.is_some();
    let (project, base, mut manifest) = args.sides.study(&args.set)?;
    let selection = Selection { set: args.set, case: Vec::new() };
    let load = |manifest: &Manifest| {
        let text = manifest.written_by("vs").into_bytes();
        let plan = plan_of(&text, Path::new("the generated manifest"), &selection)?;
        anyhow::Ok(Loaded { plan, text, dir: project.checkout.top().to_owned() })
    };
    let loaded = load(&manifest)?;
    if args.print_manifest {
        let whole = manifest::parse_again(&loaded.text, &selection.set);
        return super::print(whole.written_by("vs")).map(|()| Code::Done);
    }
    let export = Export::to(args.export_markdown.as_deref())?;
    if !args.quiet {
        announce(&project, &base)?;
    }
    if args.out.is_none() {
        hide_runs();
    }
    let run = |loaded, may_start_over| {
        let settings = Settings { may_start_over, ..settings(!args.no_cache, args.quiet)? };
        launch(new_cohort(loaded, false), args.out.as_deref(), settings)
    };
    let sets_replicas = has_replicas || selection.set.iter().any(|it| it.contains("replicas"));
    let Completed { code, path, sealed } = run(loaded, !sets_replicas).or_else(|error| {
        let TooFewReplicas(needed) = error.downcast()?;
        if !args.quiet {
            say(&format!("Starting over with {needed} layouts, since fewer give so many benchmarks no verdict"));
        }
        manifest.replay.replicas = Some(manifest::at(needed.into()));
        run(load(&manifest)?, false)
    })?;
    super::print_styled(&report::summary(&sealed, &path, None)?)?;
    for help in advice(&sealed, &base, &project) {
        say(&format!("help: {help}"));
    }
    export.write(|out| report::write(&sealed, Format::Markdown, out))?;
    Ok(code)
}

/// The study of the working tree against `base`.
pub fn manifest(project: &Project, base: &Base) -> Result<Manifest> {
    let sides = [(BASE, &*base.rev), (HEAD, project.checkout.head)];
    let sides = sides.map(|(name, rev)| Side { name: name.into(), rev: rev.into() });
    let question = Some(format!("Is {} faster than {}?", head_words(project), base.words));
    Ok(Manifest { question, ..project.manifest("vs", &sides)? })
}

fn measures_noise(project: &Project, base: &Base) -> bool {
    project.checkout.is_at(&base.commit) && !project.checkout.has_untracked
}

pub fn head_words(project: &Project) -> &'static str {
    if project.checkout.head == WORKTREE { "the working tree" } else { "HEAD" }
}

/// The file of `--export-markdown`, if there is one.
pub struct Export<'a> {
    path: Option<&'a Path>,
    stream: Option<Replacement>,
}

impl<'a> Export<'a> {
    /// A file that cannot be written is better refused before the study than after it.
    pub fn to(path: Option<&'a Path>) -> Result<Export<'a>> {
        // A draft that waited beside the file would be part of the working tree.
        let stream =
            path.map(writable).transpose()?.filter(|it| matches!(it, Replacement::Stream(_)));
        Ok(Export { path, stream })
    }

    pub fn write(self, report: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let Some(path) = self.path else { return Ok(()) };
        let file = self.stream.map_or_else(|| writable(path), Ok)?;
        file.write(report).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn writable(path: &Path) -> Result<Replacement> {
    match Replacement::of(path) {
        Ok(file) => Ok(file),
        Err(error) => refuse!(
            "cannot create {}: {error}", path.display();
            help: "give --export-markdown a file in a directory that you may write"
        ),
    }
}

fn announce(project: &Project, base: &Base) -> Result<()> {
    let subject = project.checkout.repository.subject(&base.commit)?;
    let head = head_words(project);
    say(&format!("Comparing {head} with {}: {:.10} {subject}", base.words, base.commit));
    if measures_noise(project, base) {
        say(
            "No file differs from it, so this measures noise. `oneknob vs HEAD~` times the last commit",
        );
    }
    project.summary().iter().chain(&project.withheld_variables()).for_each(|line| say(line));
    Ok(())
}

/// What to do about an ending that is particular to comparing revisions.
fn advice(sealed: &Sealed, base: &Base, project: &Project) -> Vec<String> {
    let head = head_words(project);
    let (results, mut advice) = (&sealed.results, Vec::new());
    let failure_of = |rev: &str| {
        let mut tasks = sealed.plan.tasks.iter().filter(|task| {
            let built = task.bindings.get(&format!("knob.{REVISION}"));
            task.name == "build" && built == Some(&Value::String(rev.into()))
        });
        tasks.find_map(|task| results.failures.iter().find(|it| it.task.as_ref() == Some(&task.id)))
    };
    let failures = [&*base.rev, project.checkout.head].map(failure_of);
    match failures {
        [Some(_), None] => advice.push(format!(
            "the base, {:.10}, does not build, or has no benchmarks yet. Name a revision that does, \
             as in `oneknob vs HEAD`",
            base.commit
        )),
        [None, Some(_)] => advice.push(format!("{head} does not build")),
        [Some(_), Some(_)] => advice.push(format!("neither the base nor {head} builds")),
        [None, None] => {}
    }
    advice.extend(
        failures.iter().flatten().find_map(|it| project.checkout.cause_shown_by(&it.message)),
    );
    let any = |change| results.unmatched.iter().any(|row| row.change == change);
    if any(Presence::Added) {
        advice.push(format!(
            "a benchmark that only {head} has cannot be compared. {}",
            match project.adopts_benchmarks {
                true => "Commit it by itself, before the change, and compare with that commit",
                false => "`--benchmarks head` runs it on the base too",
            }
        ));
    }
    if any(Presence::Removed) {
        let help = "a benchmark that only the base has cannot be compared, and keeps a gate from passing. \
                    Remove or rename it in a change of its own, or leave it out with --filter";
        advice.push(help.to_owned());
    }
    advice
}
