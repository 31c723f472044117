//! The driver of `bisect`, `tune` and `ablate`. It runs the probes that a search's rule asks for, and keeps
//! their record.

mod choices;
mod commits;
mod patches;

use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::cohort::search::{PROBES, STUDY, SearchDir, is_search};
use oneknob_format::cohort::{Cohort, is_cohort, tree, write_file};
use oneknob_format::error::{Code, Error, damaged, refuse};
use oneknob_format::privacy::{mask, unmask};
use oneknob_format::records::{Comparison, Digest, Plan, Search, Studied, Tuning};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::shell_word;
use oneknob_report as report;
use oneknob_report::{Format, words};
use oneknob_runner::run::{self, Settings, Sharing};
use oneknob_runner::sys::{lock, signals};
use oneknob_study::manifest::{self, Manifest};

use super::launch::{new_cohort, settings, with_remedy};
use super::load::{Loaded, Selection, plan_of_probe};
use super::say;
use super::vs::{Export, hide_runs};

/// The file that the one runner of a search holds, until the search has ended.
const LOCK: &str = "running";

/// The study that each probe is made from.
pub struct VariedStudy {
    pub manifest: Manifest,
    /// The one that holds the revision or the patch, if there is such a knob.
    pub knob: String,
    /// Where its paths start.
    pub dir: PathBuf,
    pub case_filters: Vec<String>,
}

impl VariedStudy {
    pub fn load(&self, manifest: &Manifest) -> Result<Loaded> {
        self.load_cases(manifest, self.case_filters.clone())
    }

    pub fn load_cases(&self, manifest: &Manifest, case: Vec<String>) -> Result<Loaded> {
        let text = manifest.to_toml();
        let selection = Selection { set: Vec::new(), case };
        let plan = plan_of_probe(text.as_bytes(), &selection)?;
        Ok(Loaded { plan, text: text.into_bytes(), dir: self.dir.clone() })
    }

    /// What a search's record says of it. `text` is its manifest as it will be stored.
    pub fn record(&self, text: &str, plan: &Plan) -> Studied {
        Studied {
            sha256: Some(Digest::of(text)),
            origin: mask(&self.dir.to_string_lossy()),
            knob: self.knob.clone(),
            confidence: plan.analysis.confidence,
            margin: plan.analysis.margin,
            case_filters: self.case_filters.clone(),
            ..Studied::default()
        }
    }
}

/// The ids of the plan's cases that are not held out.
pub fn searched_cases(plan: &Plan) -> Result<Vec<String>> {
    let ids = plan.cases.iter().map(|case| case.id.clone());
    let searched = Vec::from_iter(ids.filter(|id| !plan.analysis.holdout.contains(id)));
    if searched.is_empty() {
        refuse!("--case leaves the search only held-out cases"; help: "name a case that `analysis.holdout` does not");
    }
    Ok(searched)
}

/// The flags that every search takes, and `history` too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Start {
    /// Where to write the evidence [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Also write the report to this file as Markdown
    #[arg(long, value_name = "FILE")]
    pub export_markdown: Option<PathBuf>,
    /// Build each arm from nothing whenever it is timed, and store none
    #[arg(long)]
    pub no_cache: bool,
    /// Show no progress and no notes
    #[arg(short, long)]
    pub quiet: bool,
}

impl Start {
    /// Makes the search's directory, with its `study` and its other `files`, and takes it to its end.
    pub fn run(
        self,
        command: &str,
        search: Search,
        study: &str,
        files: &[(String, Vec<u8>)],
    ) -> Result<Code> {
        let export = Export::to(self.export_markdown.as_deref())?;
        if self.out.is_none() {
            hide_runs();
        }
        let path = run::make_directory(self.out.as_deref(), command)?;
        if fs::read_dir(&path)?.next().is_some() || File::create_new(path.join(LOCK)).is_err() {
            let or =
                format!(", or go on with `oneknob resume {}`", shell_word(&path.to_string_lossy()));
            let or = if is_search(&path) && path.join(LOCK).exists() { &or } else { "" };
            refuse!("{} is not empty, or may not be written", path.display(); help: "name a new directory with --out{or}");
        }
        write_file(&path.join(STUDY), study.as_bytes())?;
        files.iter().try_for_each(|(name, bytes)| write_file(&path.join(name), bytes))?;
        SearchDir { files: Cohort::at(&path)?, search }.save()?;
        let code = resume(&path, None, self.quiet)?;
        let dir = SearchDir::open(&path)?;
        export.write(|out| {
            report::write_search(&dir, &path.to_string_lossy(), Format::Markdown, out)
        })?;
        Ok(code)
    }
}

/// Takes a search to its end, from wherever it stands.
pub fn resume(path: &Path, jobs: Option<usize>, quiet: bool) -> Result<Code> {
    let shown = path.to_string_lossy();
    let open = || -> Result<SearchDir> {
        let dir = SearchDir::open(path)?;
        if dir.search.has_ended() {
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
    match &driver.dir.search {
        Search::Bisect(search) => commits::code_of(search, &shown),
        search => choices::code_of(search, &shown),
    }
}

struct Driver {
    dir: SearchDir,
    study: VariedStudy,
    /// Probes have most files in common.
    sharing: Sharing,
    jobs: Option<usize>,
    quiet: bool,
    /// What each probe with results has taken, since this runner began.
    spent: Vec<Duration>,
}

impl Driver {
    fn of(dir: SearchDir, jobs: Option<usize>, quiet: bool) -> Result<Driver> {
        let text = dir
            .own_file(STUDY)
            .map_err(|it| Error::of(&it).help("put it back, or start a new search"))?;
        let studied = dir.search.study();
        let study = VariedStudy {
            manifest: manifest::parse_again(&text, &[]),
            knob: studied.knob.clone(),
            dir: PathBuf::from(unmask(&studied.origin)),
            case_filters: studied.case_filters.clone(),
        };
        let mut sharing = Sharing::new(dir.files.path(PROBES).join("shared"));
        for (earlier, _) in dir.search.cohorts() {
            sharing.add_cohort(&Cohort::open(&dir.files.path(earlier))?)?;
        }
        Ok(Driver { dir, study, sharing, jobs, quiet, spent: Vec::new() })
    }

    fn tell(&self, line: &str) {
        if !self.quiet {
            say(line);
        }
    }

    fn drive(&mut self) -> Result<()> {
        if let Search::Tune(tuning) = &self.dir.search {
            Tuning::left_ns(tuning)
                .map(Duration::from_nanos)
                .map(signals::stop_after)
                .transpose()?;
        }
        while !self.dir.search.has_ended() {
            self.dir.search = match self.dir.search.clone() {
                Search::Bisect(it) => Search::Bisect(self.bisect(it)?),
                Search::Tune(it) => Search::Tune(self.tune(it)?),
                Search::Ablate(it) => Search::Ablate(self.ablate(it)?),
            };
            self.dir.save()?;
        }
        Ok(())
    }

    fn astray(&self) -> Error {
        damaged!("{} holds probes that this search does not ask for", self.dir.record(); help: "start a new search")
    }

    /// The next probe's number, from 1.
    fn number(&self) -> usize {
        self.dir.search.cohorts().len() + 1
    }

    /// The path of the next probe's cohort, from the search's directory.
    fn path_for(&self, name: &str) -> String {
        format!("{PROBES}/{:02}-{name}", self.number())
    }

    /// Runs a probe, or finishes the one that an earlier runner began. Where it `expects_failures`, all
    /// arms are built though one fails.
    fn cohort(
        &mut self,
        path: &str,
        expects_failures: bool,
        manifest: impl FnOnce(&Driver) -> Result<Loaded>,
    ) -> Result<Sealed> {
        let dir = self.dir.files.path(path);
        // A log would drown in the lines of many cohorts, so only a terminal gets their progress.
        let quiet = self.quiet || !std::io::stderr().is_terminal();
        let settings = Settings {
            jobs: self.jobs,
            expects_failures,
            ..settings(self.dir.search.study().cache, quiet)?
        };
        if !is_cohort(&dir) {
            tree::remove(&dir)?;
            let (open, _) = run::create(new_cohort(manifest(self)?, expects_failures), Some(&dir))?;
            run::drive(open, settings)?;
        } else if !Cohort::at(&dir)?.is_sealed() {
            run::drive(run::reopen(&dir)?, settings)?;
        }
        let sealed = Sealed::open(&Cohort::at(&dir)?)?;
        if let Some(problem) = sealed.audit.problems.first() {
            let help = format!("remove {}, and resume", dir.display());
            return Err(damaged!("{path} fails its audit: {problem}"; help: "{help}").into());
        }
        self.sharing.add_cohort(&sealed.cohort)?;
        Ok(sealed)
    }

    /// Refuses a `--follow` that names none of the rows of the ends.
    fn check_follow(&self, rows: &[Comparison]) -> Result<()> {
        let study = self.dir.search.study();
        if let Some(name) = study
            .follow
            .as_ref()
            .filter(|_| !rows.is_empty() && !rows.iter().any(|row| study.admits(row)))
        {
            let names = rows
                .iter()
                .flat_map(|row| [row.benchmark.as_ref().unwrap_or(&row.case), &row.metric]);
            let names = std::collections::BTreeSet::from_iter(names);
            refuse!(
                "--follow {name} names no case, benchmark or metric that both ends have";
                help: "they have {}; start a new search with one of those names", words::some_of(names, 20)
            );
        }
        Ok(())
    }
}
