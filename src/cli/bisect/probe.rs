//! One probe: its manifest, its cohort, and what the search learns from that.

use std::io::IsTerminal;

use anyhow::Result;
use oneknob_format::cohort::search::PROBES;
use oneknob_format::cohort::{Cohort, SCHEDULE, is_cohort, tree};
use oneknob_format::error::{damaged, refuse};
use oneknob_format::records::{
    Comparison, Digest, Followed, Kind, Probe, Purpose, RunStatus, Schedule, Series, Skip,
};
use oneknob_format::sealed::Sealed;
use oneknob_report as report;
use oneknob_report::words;
use oneknob_runner::run::{self, Settings};
use oneknob_study::search::study::{chain, make_probe, numbered};
use oneknob_study::search::{Request, link, pick};

use super::{Driver, question};
use crate::cli::launch::{new_cohort, settings};
use crate::cli::load::Loaded;
use crate::cli::revisions::unusable;

impl Driver {
    /// Runs a probe, or finishes the one that an earlier runner began.
    pub(super) fn probe(&mut self, request: Request) -> Result<Probe> {
        let number = self.dir.search.probes.len() + 1;
        let named = match (request.purpose, &request.commits[..]) {
            (Purpose::Split, [_, middle, _]) => format!("-{middle:.10}"),
            (Purpose::Confirm, [parent, suspect]) => format!("-{parent:.10}-{suspect:.10}"),
            _ => String::new(),
        };
        let path =
            format!("{PROBES}/{number:02}-{}{named}", report::search::purpose(request.purpose));
        let dir = self.dir.files.path(&path);
        // A log would drown in the lines of many cohorts, so only a terminal gets their progress.
        let quiet = self.quiet || !std::io::stderr().is_terminal();
        let settings =
            Settings { jobs: self.jobs, ..settings(self.dir.search.study.cache, quiet)? };
        if !is_cohort(&dir) {
            tree::remove(&dir)?;
            let (open, _) =
                run::create(new_cohort(self.manifest(&request, number)?, false), Some(&dir))?;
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
        self.observe(request, path, &sealed)
    }

    fn manifest(&self, request: &Request, number: usize) -> Result<Loaded> {
        let (study, search) = (&self.study, &self.dir.search);
        let followed = search.followed().filter(|_| request.purpose != Purpose::Ends);
        let cases = followed.map_or(study.case_filters.clone(), |it| vec![it.case.clone()]);
        let plan = study.load_cases(&study.manifest, cases.clone())?.plan;
        let mut chain = chain(&study.manifest, &study.knob, &numbered(&request.commits));
        (chain.name, chain.question) = (Some("bisect".to_owned()), Some(question(request)));
        // The study's own seed is drawn anew each time, unless it is written.
        let [a, b, c, d, e, f, ..] = Digest::of(format!("{}\0probe\0{number}", plan.replay.seed)).0;
        make_probe(&mut chain, &plan, request.pace, u64::from_be_bytes([0, 0, a, b, c, d, e, f]));
        // Where one half is untouched, the change is known to lie in the other.
        if request.purpose == Purpose::Split && chain.replay.skip == Skip::Untouched {
            chain.replay.skip = Skip::PartlyUntouched;
        }
        if let Some(benchmark) = followed.and_then(|it| it.benchmark.clone())
            && plan.measure.kind == Kind::Reported
        {
            chain.measure.benchmarks = vec![benchmark];
        }
        study.load_cases(&chain, cases)
    }

    fn observe(&self, request: Request, path: String, sealed: &Sealed) -> Result<Probe> {
        let (search, results) = (&self.dir.search, &sealed.results);
        let Request { purpose, commits, .. } = request;
        let (followed, links) = Default::default();
        let (unusable, failures): (_, Vec<_>) =
            unusable(sealed, &self.study.knob).into_iter().unzip();
        let mut probe = Probe {
            purpose,
            commits,
            path,
            cohort: sealed.id,
            followed,
            links,
            unusable,
            failure: None,
        };
        if results.status == RunStatus::Failed {
            let unblamed =
                results.failures.first().map(|it| words::first_line(&it.message).to_owned());
            return Ok(Probe { failure: failures.into_iter().next().or(unblamed), ..probe });
        }
        let followed = match purpose {
            Purpose::Ends => self.choose(&results.comparisons)?,
            _ => search.followed().cloned(),
        };
        let Some(followed) = followed else {
            return Ok(Probe {
                failure: Some("they have no benchmark in common".to_owned()),
                ..probe
            });
        };
        let schedule: Schedule = sealed.cohort.read(SCHEDULE)?;
        let is_followed =
            |it: &&Series| it.benchmark == followed.benchmark && it.metric == followed.metric;
        let cases = schedule.cases.iter().filter(|case| case.case == followed.case);
        let has = Vec::from_iter(
            cases.flat_map(|case| case.series.iter()).filter(is_followed).flat_map(|it| &it.arms),
        );
        let arms = numbered(&probe.commits);
        probe.unusable =
            arms.iter().filter(|(arm, _)| !has.contains(&arm)).map(|(_, id)| id.clone()).collect();
        if !probe.unusable.is_empty() {
            return Ok(Probe { failure: Some("it lacks the benchmark".to_owned()), ..probe });
        }
        let rows = Vec::from_iter(results.comparisons.iter().filter(|row| followed.is(row)));
        let link = |(arm, _): &(String, String)| {
            Some(link(rows.iter().find(|row| row.arm == *arm)?, search.study.margin))
        };
        probe.links = arms[1..].iter().map(link).collect::<Option<_>>().unwrap_or_default();
        Ok(Probe { followed: Some(followed), ..probe })
    }

    fn choose(&self, rows: &[Comparison]) -> Result<Option<Followed>> {
        let study = &self.dir.search.study;
        let picked = pick(rows.iter().filter(|row| study.admits(row)));
        if let (None, Some(name), false) = (picked, &study.follow, rows.is_empty()) {
            let names = rows
                .iter()
                .map(|row| words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric));
            refuse!(
                "--follow {name} names no case, benchmark or metric that both ends have";
                help: "they have {}; start a new search with one of those names", words::some_of(names, 20)
            );
        }
        Ok(picked.map(Followed::of))
    }
}
