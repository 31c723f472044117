//! `oneknob bisect`: runs the probes that the search asks for, and keeps their record.

mod probe;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::HumanDuration;
use oneknob_format::cohort::search::{PROBES, SEARCH, STUDY, SearchDir, is_search};
use oneknob_format::cohort::{Cohort, write_file};
use oneknob_format::error::{Code, damaged, error, refuse};
use oneknob_format::privacy::{mask, unmask};
use oneknob_format::records::{Better, Culprit, Digest, Outcome, Purpose, Search, Skip, Studied};
use oneknob_format::text::{count, shell_word};
use oneknob_report as report;
use oneknob_report::Format;
use oneknob_runner::run::{self, Sharing};
use oneknob_runner::sys::lock;
use oneknob_study::manifest;
use oneknob_study::search::{self, Next, Request};

use super::launch::with_remedy;
use super::revisions::{self, RevisionStudy};
use super::vs::{Export, hide_runs};
use crate::cli::say;

/// The file that the one runner of a search holds, until the search has ended.
const LOCK: &str = "running";

/// Which commit made it slower, or faster? Searches a range, and confirms what it names
///
/// It takes the flags of `vs`, or a manifest. Your checkout is only read. It exits with 0 when it finds
/// a culprit or no change, and with 5 when it is undecided.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob bisect v1.4..HEAD --filter parse
  oneknob bisect main~40..main --build 'make -j2' -- ./lz4 -9 -c big.txt
  oneknob bisect v1.4..v1.5 --manifest study.toml --knob rev")]
#[command(mut_arg("fail_beyond", |it| it.help("Exit with 1 if a culprit is proven to lose more than this")))]
pub struct Args {
    #[command(flatten)]
    revisions: revisions::Args,
    /// Follow this case, benchmark or metric [default: the largest proven loss, or else gain]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    follow: Option<String>,
    /// Time every benchmark and commit, even those that a change cannot reach
    #[arg(long)]
    all: bool,
}

pub fn run(Args { revisions: args, follow, all }: Args) -> Result<Code> {
    let (range, mut study) = args.resolve("bisect", Skip::Untouched)?;
    if all {
        study.manifest.replay.skip = Skip::Nothing;
    }
    let text = study.manifest.written_by("bisect");
    if args.print_manifest {
        return super::print(text).map(|()| Code::Done);
    }
    let plan = study.load(&study.manifest)?.plan;
    let export = Export::to(args.export_markdown.as_deref())?;
    let search = Search {
        range: args.range,
        good: range.good,
        bad: range.bad,
        commits: range.commits,
        study: Studied {
            sha256: Some(Digest::of(&text)),
            origin: mask(&study.dir.to_string_lossy()),
            knob: study.knob,
            confidence: plan.analysis.confidence,
            margin: plan.analysis.margin,
            case_filters: study.case_filters,
            follow,
            fail_beyond: args.flags.fail_beyond.and(plan.analysis.fail_beyond),
            cache: !args.no_cache,
        },
        ..Search::default()
    };
    if args.out.is_none() {
        hide_runs();
    }
    let path = run::make_directory(args.out.as_deref(), "bisect")?;
    if fs::read_dir(&path)?.next().is_some() || File::create_new(path.join(LOCK)).is_err() {
        let or =
            format!(", or go on with `oneknob resume {}`", shell_word(&path.to_string_lossy()));
        let or = if is_search(&path) && path.join(LOCK).exists() { &or } else { "" };
        refuse!("{} is not empty, or may not be written", path.display(); help: "name a new directory with --out{or}");
    }
    write_file(&path.join(STUDY), text.as_bytes())?;
    Cohort::at(&path)?.write(SEARCH, &search)?;
    let code = resume(&path, None, args.quiet)?;
    let dir = SearchDir::open(&path)?;
    export
        .write(|out| report::write_search(&dir, &path.to_string_lossy(), Format::Markdown, out))?;
    Ok(code)
}

/// Takes a search to its end, from wherever it stands.
pub fn resume(path: &Path, jobs: Option<usize>, quiet: bool) -> Result<Code> {
    let shown = path.to_string_lossy();
    let open = || -> Result<SearchDir> {
        let dir = SearchDir::open(path)?;
        if dir.search.outcome.is_some() {
            refuse!("the search in {shown} has ended"; help: "see it with `oneknob report {}`", shell_word(&shown));
        }
        Ok(dir)
    };
    open()?;
    let locked =
        lock::try_exclusive(&path.join(LOCK)).with_context(|| format!("cannot lock {shown}"))?;
    let Some(_lock) = locked else {
        refuse!("another oneknob is writing {shown}"; help: "wait for it to end, or stop it first");
    };
    // The runner that held the lock may just have added to the record.
    let mut driver = Driver::of(open()?, jobs, quiet)?;
    driver.drive().map_err(|error| with_remedy(error, path))?;
    fs::remove_file(path.join(LOCK))?;
    if !quiet {
        super::launch::tell_size("search", path);
    }
    super::print_styled(&report::search::text(&driver.dir, &shown)?)?;
    code_of(&driver.dir.search, &shown)
}

struct Driver {
    dir: SearchDir,
    study: RevisionStudy,
    /// Probes have commits and most files in common.
    sharing: Sharing,
    jobs: Option<usize>,
    quiet: bool,
}

impl Driver {
    fn of(dir: SearchDir, jobs: Option<usize>, quiet: bool) -> Result<Driver> {
        let (text, studied) = (dir.files.bytes(STUDY)?, &dir.search.study);
        if Some(Digest::of(&text)) != studied.sha256 {
            let help = "put it back, or start a new search";
            return Err(
                damaged!("{STUDY} has changed since the search began"; help: "{help}").into()
            );
        }
        let study = RevisionStudy {
            manifest: manifest::parse_again(&text, &[]),
            knob: studied.knob.clone(),
            dir: PathBuf::from(unmask(&studied.origin)),
            case_filters: studied.case_filters.clone(),
        };
        let mut sharing = Sharing::new(dir.files.path(PROBES).join("shared"));
        for earlier in &dir.search.probes {
            sharing.add_cohort(&Cohort::open(&dir.files.path(&earlier.path))?)?;
        }
        Ok(Driver { dir, study, sharing, jobs, quiet })
    }

    fn tell(&self, line: &str) {
        if !self.quiet {
            say(line);
        }
    }

    fn drive(&mut self) -> Result<()> {
        let mut spent = Vec::new();
        while self.dir.search.outcome.is_none() {
            let astray = damaged!("{SEARCH} holds probes that this search does not ask for"; help: "start a new search");
            match search::next(&self.dir.search).ok_or(astray)? {
                Next::Probe(request) => {
                    self.tell(&self.outlook(&request, &spent));
                    let start = Instant::now();
                    let probe = self.probe(request)?;
                    spent.extend((!probe.links.is_empty()).then(|| start.elapsed()));
                    self.dir.search.probes.push(probe.clone());
                    self.tell(&format!("  {}", report::search::finding(&self.dir.search, &probe)));
                    if probe.purpose == Purpose::Ends && probe.links.iter().any(|it| it.is_change())
                    {
                        self.tell(&format!(
                            "Following {}",
                            report::search::followed(&self.dir.search)
                        ));
                    }
                }
                Next::End(search::Ending { outcome, culprits, stretches }) => {
                    let search = &mut self.dir.search;
                    search.candidates =
                        stretches.iter().flat_map(|it| it.commits.clone()).collect();
                    (search.outcome, search.culprits, search.stretches) =
                        (Some(outcome), culprits, stretches);
                }
            }
            self.dir.files.write(SEARCH, &self.dir.search)?;
        }
        Ok(())
    }

    /// What the next probe is for, and what is left after the probes that took `spent`.
    fn outlook(&self, request: &Request, spent: &[Duration]) -> String {
        let mut left =
            Vec::from_iter((request.suspects > 0).then(|| count(request.suspects, "commit")));
        left.push(format!("about {}", count(request.probes_left, "probe")));
        // The ends time every benchmark, so they tell little once there is another probe to go by.
        let typical = &spent[usize::from(spent.len() > 1)..];
        let each = typical.iter().sum::<Duration>().checked_div(typical.len() as u32);
        left.extend(
            each.map(|each| format!("about {}", HumanDuration(each * request.probes_left))),
        );
        let number = self.dir.search.probes.len() + 1;
        format!("Probe {number}: {} Left: {}", question(request), left.join(", "))
    }
}

fn question(request: &Request) -> String {
    let commits = &request.commits;
    let (first, second, last) = (&commits[0], &commits[1], &commits[commits.len() - 1]);
    match request.purpose {
        Purpose::Ends => format!("Do the ends, {first:.10} and {last:.10}, differ?"),
        Purpose::Split => format!("Is {second:.10} like {first:.10}, or like {last:.10}?"),
        Purpose::Confirm => format!("Does {last:.10} differ from {first:.10} on fresh samples?"),
        Purpose::Branch => {
            format!("Does the merged branch {first:.10}..{last:.10} hold the change?")
        }
        Purpose::Rest => "Is there a change elsewhere too?".to_owned(),
    }
}

fn code_of(search: &Search, shown: &str) -> Result<Code> {
    let ends = search.probes.iter().rfind(|probe| probe.purpose == Purpose::Ends);
    if let Some(ends) = ends.filter(|probe| probe.links.is_empty()) {
        let cohort = format!("{shown}/{}", ends.path);
        let error = error!(
            "the ends could not be compared: {}", report::search::finding(search, ends);
            help: "both must build and have the benchmark; `oneknob report {}` says more", shell_word(&cohort)
        );
        return Err(error.into());
    }
    let more_is_better = search.followed().is_some_and(|it| it.better == Better::Higher);
    let loses = |culprit: &Culprit, allowed: f64| match culprit.interval {
        Some([low, high]) => (if more_is_better { 1.0 - high } else { low - 1.0 }) > allowed,
        None => culprit.verdict == oneknob_format::records::Verdict::Worse,
    };
    let trips = |allowed| search.culprits.iter().any(|culprit| loses(culprit, allowed));
    Ok(match search.outcome {
        _ if search.study.fail_beyond.is_some_and(trips) => Code::Gate,
        Some(Outcome::Found | Outcome::NoChange) => Code::Done,
        Some(Outcome::Undecided) | None => Code::Undecided,
    })
}
