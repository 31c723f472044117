//! The manifest that times a project at some of its revisions.

use std::path::Path;

use anyhow::Result;

use super::detect::{Suite, python_root};
use super::{Flags, Harness, Project};
use crate::cohort::format::{Format, Kind, PRINTED};
use crate::draft::{
    Analysis, Arm, Draft, Measure, Replay, Rule, Run, Source, Tool, literal, unexpanded,
};
use crate::exec::command::SELF;
use crate::harness::TIME;
use crate::privacy::mask;
use crate::source::WORKTREE;
use crate::text::count;

/// The knob that the arms differ in.
pub const REVISION: &str = "rev";

/// A visit of libtest is long, so it gets the fewest that give a hundred benchmarks an interval.
const LIBTEST_REPLICAS: u32 = 12;
/// Past this, what is still open differs between replicas or lies at the limit.
const MOST_ROUNDS: u32 = 512;

/// An arm, and the revision that it is built from.
#[derive(Clone)]
pub struct Side {
    pub name: String,
    /// Anything that a `git` source takes.
    pub rev: String,
}

pub(super) fn path_source(path: &Path) -> Source {
    Source { path: Some(unexpanded(&mask(&path.to_string_lossy()))), ..Source::default() }
}

impl Project {
    /// The first side is the baseline, and each other is compared with it. The steps are the same
    /// for any sides, so the cache serves every study of the project.
    pub fn draft(&self, name: &str, sides: &[Side]) -> Result<Draft> {
        let resolve = |side: &Side| match &*side.rev {
            WORKTREE => Ok(WORKTREE.to_owned()),
            rev => self.checkout.repository.resolve(rev),
        };
        let commits = sides.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let mut draft = Draft {
            name: name.to_owned(),
            left_out: self.suite.iter().flat_map(|suite| suite.left_out.clone()).collect(),
            pass_env: self.passed_variables(),
            replay: self.replay(),
            analysis: self.analysis(),
            ..Draft::default()
        };
        draft.caveats.extend(self.edited_benchmarks(&commits[0], &commits[commits.len() - 1])?);
        draft.sources.insert("project", self.git_source(&format!("{{{{knob.{REVISION}}}}}")));
        draft.knobs.insert(REVISION, (&*sides[0].rev).into());
        draft.arms.insert(&sides[0].name, Arm::default());
        for side in &sides[1..] {
            let set = [(REVISION, (&*side.rev).into())].into();
            draft.arms.insert(&side.name, Arm { set, ..Arm::default() });
        }
        if self.harness().is_some() {
            draft.tools.insert("oneknob", Tool { path: SELF.to_owned() });
        }
        match &self.suite {
            Some(suite) => self.add_suite(&mut draft, suite, &sides[0].rev, &commits)?,
            None => self.add_command(&mut draft, &commits)?,
        }
        Ok(draft)
    }

    /// The harness that `oneknob harness` paces, if there is one.
    pub(super) fn harness(&self) -> Option<Harness> {
        let named = (self.flags.format == Some(Format::GoogleBenchmark))
            .then_some(Harness::GoogleBenchmark);
        self.suite.as_ref().map(|suite| suite.harness).or(named)
    }

    pub(super) fn git_source(&self, rev: &str) -> Source {
        let git = path_source(self.checkout.top()).path;
        Source { git, rev: Some(rev.to_owned()), path: None }
    }

    pub(super) fn relinks(&self) -> bool {
        let compiles = self.suite.as_ref().is_some_and(|it| it.harness != Harness::PytestBenchmark);
        (compiles || self.flags.build.is_some()) && self.flags.replicas != Some(1)
    }

    fn replay(&self) -> Replay {
        let is_reported = self.suite.is_some() || self.flags.format.is_some();
        // A gate is there to be decided, and each benchmark that is decided leaves the later rounds.
        let budget = match (self.harness(), is_reported, self.flags.fail_beyond.is_some()) {
            (Some(_), _, true) => "30m",
            (Some(_), _, false) => "1m",
            (None, true, true) => "135s",
            (None, true, false) => "45s",
            (None, false, true) => "30s",
            (None, false, false) => "10s",
        };
        let usual = (self.harness() == Some(Harness::Libtest)).then_some(LIBTEST_REPLICAS);
        let replicas = self.flags.replicas.or(usual).filter(|count| *count > 1);
        Replay {
            stop: Some(if is_reported { "each" } else { "decided" }),
            replicas,
            budget: Some(self.flags.budget.clone().unwrap_or(budget.to_owned())),
            max_rounds: (is_reported && self.flags.budget.is_none()).then_some(MOST_ROUNDS),
            ..Replay::default()
        }
    }

    fn analysis(&self) -> Analysis {
        let fail_beyond = self.flags.fail_beyond.clone();
        // Layouts alone spread times by more than the usual margin of 1%.
        Analysis {
            confidence: None,
            margin: Some("2%".into()),
            undecided: fail_beyond.as_ref().map(|_| "fail"),
            fail_beyond,
            same_output: None,
        }
    }

    /// How the benchmarks will be timed, and for how long.
    pub(super) fn pace(&self, suite: &Suite) -> String {
        let replicas = self.replay().replicas.unwrap_or(16);
        let layouts = match self.relinks() {
            true => format!(", in {replicas} code layouts"),
            false => String::new(),
        };
        let which = self
            .flags
            .filter
            .as_ref()
            .map_or("each".to_owned(), |it| format!("each that matches `{it}`"));
        if suite.harness != Harness::Libtest {
            let time = self.flags.time.as_deref().unwrap_or(TIME);
            return format!(
                "Timing {which} for at least {time} a round after a warm-up{layouts}, until it is decided"
            );
        }
        // A verify round and a block for each replica, and 8 rounds as built; on both sides.
        let runs = f64::from(2 * if self.relinks() { 3 * replicas + 8 } else { 25 });
        let written: usize = suite
            .files
            .iter()
            .map(|path| self.checkout.text(path).matches("#[bench]").count())
            .sum();
        let minutes =
            |benchmarks: usize| [0.3, 4.5].map(|seconds| benchmarks as f64 * runs * seconds / 60.0);
        let ([least, most], [all_least, all_most]) = (minutes(1), minutes(written));
        format!(
            "Timing {which}{layouts}. libtest takes 0.3 to 4.5 s for a benchmark, which cannot be shortened, \
             and runs it about {runs} times: expect {least:.1} to {most:.1} minutes for each, or {all_least:.0} to \
             {all_most:.0} minutes for the {} written here. --filter takes fewer",
            count(written, "benchmark")
        )
    }

    fn add_suite(
        &self,
        draft: &mut Draft,
        suite: &Suite,
        base: &str,
        commits: &[String],
    ) -> Result<()> {
        let harness = suite.harness;
        let options = Vec::from_iter(
            suite.dir.strip_suffix('/').map(|dir| format!("--dir={}", unexpanded(dir))),
        );
        let mut args: Vec<String> =
            suite.args.iter().chain(&self.flags.arg).map(|arg| literal(arg)).collect();
        if let Some(python) = &suite.python {
            draft.tools.insert("python", Tool { path: mask(&python.to_string_lossy()) });
            args.insert(0, "{{tool.python}}".to_owned());
        }
        if suite.bootstrap {
            draft.env.insert("RUSTC_BOOTSTRAP", "1".to_owned());
        }
        let (for_build, for_run) = match harness {
            Harness::Criterion | Harness::Libtest | Harness::Go => (&args[..], &[][..]),
            Harness::PytestBenchmark => (&args[..], &args[..]),
            Harness::GoogleBenchmark => (&[][..], &args[..]),
        };
        let build = harness_words("build", harness, options, for_build);
        self.add_suite_build(draft, suite, build, base, commits)?;
        draft.measure = self.reported(harness, for_run);
        draft.measure.cwd = Some("{{step.build}}".to_owned());
        self.vary_hash_seed(draft);
        Ok(())
    }

    fn reported(&self, harness: Harness, args: &[String]) -> Measure {
        let Flags { time, filter, exclude, .. } = &self.flags;
        let options = [("time", time), ("filter", filter), ("exclude", exclude)].into_iter();
        let options =
            options.filter_map(|(name, it)| Some(format!("--{name}={}", unexpanded(it.as_ref()?))));
        let boundary = match harness {
            Harness::PytestBenchmark => format!(
                "pytest-benchmark's own loop, with coverage and xdist off{}",
                if self.relinks() { "" } else { "; no code layout is varied" }
            ),
            _ => format!("{}'s own loop", harness.title()),
        };
        Measure {
            kind: Some(Kind::Reported),
            format: Some(harness.format()),
            boundary: Some(boundary),
            run: Run::words(harness_words("run", harness, options.collect(), args)),
            ..Measure::default()
        }
    }

    /// Where nothing is linked, what replicas can vary is the order of Python's sets and tables.
    fn vary_hash_seed(&self, draft: &mut Draft) {
        if draft.replay.replicas.is_some() && !self.relinks() {
            draft.measure.env.insert("PYTHONHASHSEED", "{{replica}}".to_owned());
        }
    }

    fn add_command(&self, draft: &mut Draft, commits: &[String]) -> Result<()> {
        let is_built = self.add_command_build(draft, commits)?;
        let tree = if is_built { "{{step.build}}" } else { "{{source.project}}" };
        let words = self.command_words(tree)?;
        draft.measure = match (self.harness(), self.flags.format) {
            (Some(harness), _) => self.reported(harness, &words),
            (None, format) => Measure {
                kind: format.map(|_| Kind::Reported),
                format,
                boundary: format.map(|_| "the command's own clock".to_owned()),
                run: Run::words(words),
                ..Measure::default()
            },
        };
        let under_tree =
            |dir: &str| format!("{tree}/{}", unexpanded(dir)).trim_end_matches('/').to_owned();
        draft.measure.cwd = Some(under_tree(&self.checkout.here));
        // An installed copy of the project, editable or not, would be the same on every side.
        if let Some(root) = python_root(&self.checkout).map(under_tree) {
            draft.measure.env.insert("PYTHONPATH", format!("{root}/src:{root}"));
        }
        let compared = match self.flags.format {
            None | Some(Format::Lines) => Some("stdout"),
            Some(Format::Regex | Format::Go | Format::Libtest | Format::ChromeTrace) => {
                Some(PRINTED)
            }
            // These print a report for people, and check their results by their own assertions.
            Some(
                Format::Criterion | Format::GoogleBenchmark | Format::PytestBenchmark | Format::Jmh,
            ) => None,
        };
        draft.verify.extend(compared.map(|output| Rule { output: output.to_owned(), warn: true }));
        self.vary_hash_seed(draft);
        Ok(())
    }
}

fn harness_words(
    action: &str,
    harness: Harness,
    options: Vec<String>,
    args: &[String],
) -> Vec<String> {
    let start =
        ["{{tool.oneknob}}", "harness", action, &harness.format().to_string()].map(str::to_owned);
    let rest = (!args.is_empty()).then(|| "--".to_owned()).into_iter().chain(args.iter().cloned());
    start.into_iter().chain(options).chain(rest).collect()
}
