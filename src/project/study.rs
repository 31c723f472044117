//! The manifest that times a project at some of its revisions.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use oneknob_format::privacy::mask;
use oneknob_format::records::{Format, Keep, Kind, PRINTED, SELF, Stop, Undecided};
use oneknob_format::text::count;
use oneknob_harness::drive::TIME;
use oneknob_harness::harnesses::parser;
use oneknob_harness::project::Suite;
use oneknob_harness::readings::Stdout;
use oneknob_harness::{Harness, Toolchain};
use oneknob_runner::source::WORKTREE;
use oneknob_study::manifest::{
    Analysis, Arm, Fraction, Manifest, Measure, Put, Replay, Rule, Run, Source, Tool, at, escaped,
    escaped_from_home,
};

use super::{Flags, Project};

/// The knob that the arms differ in.
pub const REVISION: &str = "rev";

/// For a harness whose visits cannot be shortened: the fewest that give a hundred benchmarks an interval.
const FEW_REPLICAS: u32 = 12;
/// Past this, what is still open differs between replicas or lies at the limit.
const MOST_ROUNDS: u64 = 512;

/// An arm, and the revision that it is built from.
#[derive(Clone)]
pub struct Side {
    pub name: String,
    /// Anything that a `git` source takes.
    pub rev: String,
}

pub(super) fn path_source(path: &Path) -> Source {
    Source { path: Some(escaped(&mask(&path.to_string_lossy())).into()), ..Source::default() }
}

impl Project {
    /// The first side is the baseline, and each other is compared with it. The steps are the same
    /// for any sides, so the cache serves every study of the project.
    pub fn manifest(&self, name: &str, sides: &[Side]) -> Result<Manifest> {
        let resolve = |side: &Side| match &*side.rev {
            WORKTREE => Ok(WORKTREE.to_owned()),
            rev => self.checkout.repository.resolve(rev),
        };
        let commits = sides.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let mut manifest = Manifest {
            name: Some(name.to_owned()),
            left_out: self.suite.iter().flat_map(|suite| suite.left_out.clone()).collect(),
            pass_env: self.passed_variables().into_iter().map(at).collect(),
            keep: Keep::Used,
            replay: self.replay(),
            analysis: self.analysis(),
            ..Manifest::default()
        };
        let (old, new) = (&commits[0], &commits[commits.len() - 1]);
        manifest.caveats.extend(self.edited_benchmarks(old, new)?);
        manifest.left_out.extend(self.unmeasured_in_python(old, new)?);
        manifest.sources.put("project", self.git_source(&format!("{{{{knob.{REVISION}}}}}")));
        manifest.knobs.put(REVISION, &*sides[0].rev);
        manifest.arms.put(&sides[0].name, Arm::default());
        for side in &sides[1..] {
            let mut arm = Arm::default();
            arm.set.put(REVISION, &*side.rev);
            manifest.arms.put(&side.name, arm);
        }
        if self.harness.is_some() {
            manifest.tools.put("oneknob", Tool::at(SELF));
        }
        match self.suite.as_ref().zip(self.harness) {
            Some((suite, harness)) => {
                self.add_suite(&mut manifest, harness, suite, &sides[0].rev, &commits)?
            }
            None => self.add_command(&mut manifest, &commits)?,
        }
        Ok(manifest)
    }

    pub(super) fn git_source(&self, rev: &str) -> Source {
        let git = path_source(self.checkout.top()).path;
        Source { git, rev: Some(rev.into()), ..Source::default() }
    }

    pub(super) fn relinks(&self) -> bool {
        let compiles = self.toolchain().is_some_and(|it| it != Toolchain::Python);
        let has_jit = self.toolchain().is_some_and(Toolchain::has_jit);
        (compiles || self.flags.build.is_some()) && !has_jit && self.flags.replicas != Some(1)
    }

    fn replay(&self) -> Replay {
        let is_reported = self.suite.is_some() || self.flags.format.is_some();
        // A gate is there to be decided, and each benchmark that is decided leaves the later rounds.
        let seconds = match (self.harness, is_reported, self.flags.fail_beyond.is_some()) {
            (Some(_), _, true) => 1800,
            (Some(_), _, false) => 60,
            (None, true, true) => 135,
            (None, true, false) => 45,
            (None, false, true) => 30,
            (None, false, false) => 10,
        };
        let budget = self.flags.budget.unwrap_or(Duration::from_secs(seconds));
        Replay {
            stop: if is_reported { Stop::Each } else { Stop::Decided },
            replicas: self.replicas().map(|count| at(count.into())),
            budget: Some(budget.into()),
            slice: self.flags.slice.length,
            max_rounds: (is_reported && self.flags.budget.is_none()).then_some(at(MOST_ROUNDS)),
            ..Replay::default()
        }
    }

    /// Where their number is not left to the planner.
    fn replicas(&self) -> Option<u32> {
        let usual = self.harness.and_then(Harness::fixed_seconds).map(|_| FEW_REPLICAS);
        self.flags.replicas.or(usual).filter(|count| *count > 1)
    }

    fn analysis(&self) -> Analysis {
        let fail_beyond = self.flags.fail_beyond.map(at);
        Analysis {
            // Layouts alone spread times by more than the usual margin of 1%.
            margin: Some(at(Fraction { value: 0.02, in_percent: true })),
            undecided: if fail_beyond.is_some() { Undecided::Fail } else { Undecided::Pass },
            fail_beyond,
            ..Analysis::default()
        }
    }

    /// How the benchmarks will be timed, and for how long.
    pub(super) fn pace(&self, harness: &dyn Harness, suite: &Suite) -> String {
        let replicas = self.replicas().unwrap_or(16);
        let layouts = match self.relinks() {
            true => format!(", in {replicas} code layouts"),
            false => String::new(),
        };
        let which = self
            .flags
            .filter
            .as_ref()
            .map_or("each".to_owned(), |it| format!("each that matches `{it}`"));
        let Some(seconds @ [shortest, longest]) = harness.fixed_seconds() else {
            let time = self.flags.time.as_deref().unwrap_or(TIME);
            return format!(
                "Timing {which} for at least {time} a round after a warm-up{layouts}, until it is decided"
            );
        };
        // A verify round and a block for each replica, and 8 rounds as built; on both sides.
        let runs = f64::from(2 * if self.relinks() { 3 * replicas + 8 } else { 25 });
        let written: usize =
            suite.files.iter().map(|path| harness.count_in(&self.checkout.text(path))).sum();
        let minutes =
            |benchmarks: usize| seconds.map(|seconds| benchmarks as f64 * runs * seconds / 60.0);
        let ([least, most], [all_least, all_most]) = (minutes(1), minutes(written));
        format!(
            "Timing {which}{layouts}. {} takes {shortest} to {longest} s for a benchmark, which cannot be shortened, \
             and runs it about {runs} times: expect {least:.1} to {most:.1} minutes for each, or {all_least:.0} to \
             {all_most:.0} minutes for the {} written here. --filter takes fewer",
            harness.title(),
            count(written, "benchmark")
        )
    }

    fn add_suite(
        &self,
        manifest: &mut Manifest,
        harness: &dyn Harness,
        suite: &Suite,
        base: &str,
        commits: &[String],
    ) -> Result<()> {
        let options = Vec::from_iter(
            suite.dir.strip_suffix('/').map(|dir| format!("--dir={}", escaped(dir))),
        );
        let mut args: Vec<String> =
            suite.args.iter().chain(&self.flags.arg).map(|arg| escaped_from_home(arg)).collect();
        if let Some(python) = &suite.interpreter {
            manifest.tools.put("python", Tool::at(&mask(&python.to_string_lossy())));
            args.insert(0, "{{tool.python}}".to_owned());
        }
        for (name, value) in &suite.env {
            manifest.env.put(*name, vec![escaped(value).into()]);
        }
        let (for_build, for_run) = match harness.toolchain() {
            Toolchain::Cargo | Toolchain::Go | Toolchain::Maven => (&args[..], &[][..]),
            Toolchain::Python | Toolchain::Node => (&args[..], &args[..]),
            Toolchain::Other => (&[][..], &args[..]),
        };
        let build = harness_words("build", harness, options, for_build);
        self.add_suite_build(manifest, suite, build, base, commits)?;
        manifest.measure = self.reported(harness, for_run);
        manifest.measure.run.cwd = Some("{{step.build}}".into());
        self.vary_hash_seed(manifest);
        Ok(())
    }

    fn reported(&self, harness: &dyn Harness, args: &[String]) -> Measure {
        let Flags { time, filter, exclude, .. } = &self.flags;
        let options = [("time", time), ("filter", filter), ("exclude", exclude)].into_iter();
        let options =
            options.filter_map(|(name, it)| Some(format!("--{name}={}", escaped(it.as_ref()?))));
        let mut boundary = format!("{}'s own loop", harness.title());
        boundary.extend(self.suite.as_ref().map(|suite| suite.boundary));
        if harness.toolchain() == Toolchain::Python && !self.relinks() {
            boundary += "; no code layout is varied";
        }
        Measure {
            kind: Some(Kind::Reported),
            format: harness.parser().format(),
            boundary: Some(boundary),
            run: Run::words(harness_words("run", harness, options.collect(), args)),
            ..Measure::default()
        }
    }

    /// Where nothing is linked, what replicas can vary is the order of Python's sets and tables.
    fn vary_hash_seed(&self, manifest: &mut Manifest) {
        if self.replicas().is_some() && !self.relinks() {
            manifest.measure.run.set_env("PYTHONHASHSEED", "{{replica}}");
        }
    }

    fn add_command(&self, manifest: &mut Manifest, commits: &[String]) -> Result<()> {
        let is_built = self.add_command_build(manifest, commits)?;
        let tree = if is_built { "{{step.build}}" } else { "{{source.project}}" };
        let words = self.command_words(tree)?;
        manifest.measure = match (self.harness, self.flags.reported_format()) {
            (Some(harness), _) => self.reported(harness, &words),
            (None, format) => Measure {
                kind: format.map(|_| Kind::Reported),
                format: format.unwrap_or_default(),
                boundary: format.map(|_| "the command's own clock".to_owned()),
                run: Run::words(words),
                ..Measure::default()
            },
        };
        let under_tree =
            |dir: &str| format!("{tree}/{}", escaped(dir)).trim_end_matches('/').to_owned();
        manifest.measure.run.cwd = Some(under_tree(&self.checkout.here).into());
        // An installed copy of the project, editable or not, would be the same on every side.
        if let Some(root) = self.checkout.tree().python_root().map(under_tree) {
            manifest.measure.run.set_env("PYTHONPATH", format!("{root}/src:{root}"));
        }
        let compared = match self.flags.reported_format() {
            None | Some(Format::Lines) => Some("stdout"),
            // A harness that prints only its own report checks its results by its own assertions.
            Some(format)
                if matches!(parser(format).stdout(), Stdout::Report | Stdout::JsonOrReport) =>
            {
                None
            }
            Some(_) => Some(PRINTED),
        };
        manifest.verify.extend(compared.map(Rule::warning_for));
        self.vary_hash_seed(manifest);
        Ok(())
    }
}

pub(super) fn harness_words(
    action: &str,
    harness: &dyn Harness,
    options: Vec<String>,
    args: &[String],
) -> Vec<String> {
    let start = ["{{tool.oneknob}}", "harness", action, harness.name()].map(str::to_owned);
    let rest = (!args.is_empty()).then(|| "--".to_owned()).into_iter().chain(args.iter().cloned());
    start.into_iter().chain(options).chain(rest).collect()
}

/// Makes a project's study one of a single commit, with no arms yet. `knob` names the patch that it gets.
pub fn take_patch(manifest: &mut Manifest, commit: &str, knob: &str) {
    if let Some(source) = manifest.sources.get_mut("project") {
        source.value.rev = Some(commit.into());
        source.value.patches.push(format!("{{{{knob.{knob}}}}}").into());
    }
    manifest.arms.clear();
    manifest.knobs.remove(REVISION);
    manifest.knobs.put(knob, "");
}

/// Makes a manifest's paths under `top` start at `dir`, which lies under it too, so that they hold in
/// any clone.
pub fn make_paths_relative(manifest: &mut Manifest, top: &Path, dir: &Path) {
    let up = "../".repeat(dir.strip_prefix(top).map_or(0, |dir| dir.iter().count()));
    let top = mask(&top.to_string_lossy());
    let relative = |path: &str| {
        let path = format!("{up}{}", Path::new(path).strip_prefix(&top).ok()?.display());
        Some(if path.is_empty() { ".".to_owned() } else { path.trim_end_matches('/').to_owned() })
    };
    for Source { path, git, .. } in manifest.sources.values_mut().map(|it| &mut it.value) {
        for place in path.iter_mut().chain(git) {
            if let Some(path) = place.literal().and_then(relative) {
                *place = escaped(&path).into();
            }
        }
    }
    for tool in manifest.tools.values_mut().map(|it| &mut it.value) {
        tool.path = tool.path.as_deref().and_then(relative).or(tool.path.take());
    }
}
