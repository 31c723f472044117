//! `oneknob history`: times the commits of a range in one cohort.

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::{Code, refuse};
use oneknob_format::records::Skip;
use oneknob_format::text::count;
use oneknob_report as report;
use oneknob_report::{Format, words};
use oneknob_runner::run::{self};
use oneknob_study::manifest::{Manifest, limits};
use oneknob_study::search::bisect::Graph;
use oneknob_study::search::study::{arm_name, chain};

use super::launch::{Completed, launch, new_cohort, settings};
use super::revisions::{self, unusable};
use super::search::VariedStudy;
use super::vs::Export;
use crate::cli::say;

/// Time the commits of a range together, and draw them with each proven step marked
///
/// It takes the flags of `vs`, or a manifest. Your checkout is only read.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob history v1.4..HEAD --points 12 --filter parse
  oneknob history HEAD~8..HEAD --build 'make -j2' -- ./lz4 -9 -c big.txt
  oneknob history v1.4..v1.5 --manifest study.toml --knob rev")]
pub struct Args {
    #[command(flatten)]
    revisions: revisions::Args,
    /// Time so many commits, evenly spaced, with both ends among them [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    points: Option<u32>,
}

/// The commits to time, each with its place on the line.
struct Points {
    timed: Vec<(usize, String)>,
    /// The place of the newest commit.
    last: usize,
    left_out: Vec<String>,
}

impl Points {
    fn of(line: &[String], wanted: Option<u32>) -> Result<Points> {
        let (last, count) =
            (line.len() - 1, wanted.map_or(line.len(), |it| line.len().min(it as usize)));
        if count > limits::ARMS {
            refuse!(
                "{count} commits are more than the {} that one cohort may have", limits::ARMS;
                help: "take some of them, as with --points 20"
            );
        }
        let places = (0..count).map(|point| (point * last + (count - 1) / 2) / (count - 1));
        let timed = places.map(|place| (place, line[place].clone())).collect();
        Ok(Points { timed, last, left_out: Vec::new() })
    }

    fn manifest(&self, study: &VariedStudy, range: &str) -> Manifest {
        let arm = |(place, id): &(usize, String)| (arm_name(*place, self.last, id), id.clone());
        let mut chain =
            chain(&study.manifest, &study.knob, &Vec::from_iter(self.timed.iter().map(arm)));
        chain.name = Some("history".to_owned());
        chain.question = Some(format!("Which commits of {range} made a difference?"));
        if self.timed.windows(2).any(|pair| pair[1].0 - pair[0].0 > 1) {
            chain.caveats.push(format!(
                "{} of {} commits were timed, so a step may come from any commit since the timed one \
                 before it. `oneknob bisect` finds which",
                self.timed.len(),
                self.last + 1
            ));
        }
        if !self.left_out.is_empty() {
            let commits = words::some_of(self.left_out.iter().map(|it| format!("{it:.10}")), 20);
            chain
                .caveats
                .push(format!("left out, since they do not build or fail when run: {commits}"));
        }
        chain
    }
}

pub fn run(Args { revisions: args, points }: Args) -> Result<Code> {
    let (range, study) = args.resolve("history", Skip::Nothing)?;
    let graph = Graph::of(&range.commits);
    let line = graph.line(&range.good, &range.bad).context("no line of commits joins the ends")?;
    let mut points = Points::of(&graph.ids(&line), points)?;
    if args.print_manifest {
        return super::print(points.manifest(&study, &args.range).written_by("history"))
            .map(|()| Code::Done);
    }
    let export = Export::to(args.start.export_markdown.as_deref())?;
    let tell = |line: String| (!args.start.quiet).then(|| say(&line));
    let mut out = args.start.out.clone();
    if out.is_none() {
        run::hide_runs();
    }
    loop {
        let loaded = study.load(&points.manifest(&study, &args.range))?;
        tell(format!("Timing {} in the same blocks", count(points.timed.len(), "commit")));
        let settings = settings(!args.start.no_cache, args.start.quiet)?;
        let Completed { code, path, sealed } =
            launch(new_cohort(loaded, true), out.as_deref(), settings)?;
        let failed = unusable(&sealed, &study.knob);
        if failed.is_empty() || points.timed.len() < failed.len() + 2 {
            super::print_styled(&report::summary(&sealed, &path, None)?)?;
            export.write(|out| report::write(&sealed, Format::Markdown, out))?;
            return Ok(code);
        }
        // One failed arm leaves a case without results, so the cohort is made again without it.
        for (commit, why) in failed {
            tell(format!("Leaving out {commit:.10}: {why}"));
            points.timed.retain(|(_, timed)| *timed != commit);
            points.left_out.push(commit);
        }
        for entry in std::fs::read_dir(&path)? {
            tree::remove(&entry?.path())?;
        }
        out = Some(path);
    }
}
