//! The probes of `bisect`: their manifests, and what the search learns from their cohorts.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::HumanDuration;
use oneknob_format::cohort::SCHEDULE;
use oneknob_format::error::{Code, error};
use oneknob_format::records::{
    Better, Bisection, Culprit, Followed, Kind, Link, Outcome, Probe, Purpose, RunStatus, Schedule,
    Series, Skip,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, shell_word};
use oneknob_report::search::bisect as report;
use oneknob_report::words;
use oneknob_study::search::bisect::{self, Ending, Request};
use oneknob_study::search::study::{chain, make_probe, numbered, seed_of};
use oneknob_study::search::{Next, link, pick};

use super::Driver;
use crate::cli::load::Loaded;
use crate::cli::revisions::unusable;

impl Driver {
    /// Adds the next probe to the record, or its conclusion.
    pub(super) fn bisect(&mut self, mut search: Bisection) -> Result<Bisection> {
        let request = match bisect::next(&search).ok_or_else(|| self.astray())? {
            Next::Probe(request) => request,
            Next::End(Ending { outcome, culprits, stretches }) => {
                let candidates = stretches.iter().flat_map(|it| it.commits.clone()).collect();
                return Ok(Bisection {
                    outcome: Some(outcome),
                    culprits,
                    candidates,
                    stretches,
                    ..search
                });
            }
        };
        self.tell(&self.outlook(&request));
        let named = match (request.purpose, &request.commits[..]) {
            (Purpose::Split, [_, middle, _]) => format!("-{middle:.10}"),
            (Purpose::Confirm, [parent, suspect]) => format!("-{parent:.10}-{suspect:.10}"),
            _ => String::new(),
        };
        let (path, start) = (
            self.path_for(&(report::purpose(request.purpose).to_owned() + &named)),
            Instant::now(),
        );
        let sealed = self.cohort(&path, false, |driver| driver.manifest(&search, &request))?;
        let probe = self.observe(&search, request, path, &sealed)?;
        self.spent.extend((!probe.links.is_empty()).then(|| start.elapsed()));
        search.probes.push(probe.clone());
        self.tell(&format!("  {}", report::finding(&search, &probe)));
        if probe.purpose == Purpose::Ends && probe.links.iter().any(Link::is_change) {
            self.tell(&format!("Following {}", report::followed(&search)));
        }
        Ok(search)
    }

    /// What the next probe is for, and what is left.
    fn outlook(&self, request: &Request) -> String {
        let mut left =
            Vec::from_iter((request.suspects > 0).then(|| count(request.suspects, "commit")));
        left.push(format!("about {}", count(request.probes_left, "probe")));
        // The ends time every benchmark, so they tell little once there is another probe to go by.
        let typical = &self.spent[usize::from(self.spent.len() > 1)..];
        let each = typical.iter().sum::<Duration>().checked_div(typical.len() as u32);
        left.extend(
            each.map(|each| format!("about {}", HumanDuration(each * request.probes_left))),
        );
        format!("Probe {}: {} Left: {}", self.number(), question(request), left.join(", "))
    }

    fn manifest(&self, search: &Bisection, request: &Request) -> Result<Loaded> {
        let study = &self.study;
        let followed = search.followed().filter(|_| request.purpose != Purpose::Ends);
        let cases = followed.map_or(study.case_filters.clone(), |it| vec![it.case.clone()]);
        let plan = study.load_cases(&study.manifest, cases.clone())?.plan;
        let mut chain = chain(&study.manifest, &study.knob, &numbered(&request.commits));
        (chain.name, chain.question) = (Some("bisect".to_owned()), Some(question(request)));
        make_probe(&mut chain, &plan, request.pace, seed_of(&plan, self.number()));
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

    fn observe(
        &self,
        search: &Bisection,
        request: Request,
        path: String,
        sealed: &Sealed,
    ) -> Result<Probe> {
        let results = &sealed.results;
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
            Purpose::Ends => {
                self.check_follow(&results.comparisons)?;
                pick(results.comparisons.iter().filter(|row| search.study.admits(row)))
                    .map(Followed::of)
            }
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

pub(super) fn code_of(search: &Bisection, shown: &str) -> Result<Code> {
    let ends = search.probes.iter().rfind(|probe| probe.purpose == Purpose::Ends);
    if let Some(ends) = ends.filter(|probe| probe.links.is_empty()) {
        let cohort = format!("{shown}/{}", ends.path);
        let error = error!(
            "the ends could not be compared: {}", report::finding(search, ends);
            help: "both must build and have the benchmark; `oneknob report {}` says more", shell_word(&cohort)
        );
        return Err(error.into());
    }
    let better = search.followed().map_or(Better::Lower, |it| it.better);
    let link =
        |it: &Culprit| Link { estimate: it.estimate, interval: it.interval, verdict: it.verdict };
    let trips = |allowed| search.culprits.iter().any(|it| link(it).loses_beyond(allowed, better));
    Ok(match search.outcome {
        _ if search.study.fail_beyond.is_some_and(trips) => Code::Gate,
        Some(Outcome::Found | Outcome::NoChange) => Code::Done,
        Some(Outcome::Undecided) | None => Code::Undecided,
    })
}
