//! The probes of `tune` and `ablate`, whose arms are sets of knob values or of a patch's parts.

use std::time::Instant;

use anyhow::Result;
use oneknob_format::cohort::{PROVENANCE, tree};
use oneknob_format::error::{Code, error, fail};
use oneknob_format::records::{
    Ablation, Aim, Choice, Gate, Kind, Outcome, Provenance, Search, SourceSummary, Trial,
    TuneOutcome, Tuning, goal_of,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, shell_word};
use oneknob_report::search::{trials as report, tune::settings};
use oneknob_runner::sys::signals;
use oneknob_study::manifest::Manifest;
use oneknob_study::search::study::{make_probe, seed_of};
use oneknob_study::search::trial::{Observed, Request, names_in, observe, put_arms};
use oneknob_study::search::{Next, ablate, tune};

use super::Driver;
use super::patches::Patches;
use crate::cli::load::Loaded;

impl Driver {
    /// Adds the next probe to the record, or its conclusion.
    pub(super) fn tune(&mut self, mut tuning: Tuning) -> Result<Tuning> {
        let request = match tune::next(&tuning).ok_or_else(|| self.astray())? {
            Next::Probe(request) => request,
            Next::End(ended) => return Ok(ended),
        };
        let question = question(&request, &settings(&tuning, &request.arms[request.centre].0));
        let cases = if request.aim == Aim::Holdout { &tuning.held_out } else { &tuning.searched };
        let manifest = |Driver { study, .. }: &Driver| {
            let plan_of =
                |manifest: &Manifest| study.load_cases(manifest, cases.clone()).map(|it| it.plan);
            let probe = tune::probe(&tuning, &study.manifest, &request, plan_of)?;
            study.load_cases(&Manifest { question: Some(question.clone()), ..probe }, cases.clone())
        };
        let (path, start) = self.announce(&request, &question);
        let sealed = match self.cohort(&path, true, manifest) {
            Err(_) if signals::is_time_up() => {
                tree::remove(&self.dir.files.path(&path))?;
                return Ok(Tuning { was_cut_short: true, ..tuning });
            }
            ended => ended?,
        };
        self.check_sources(&path, &sealed)?;
        let names = names_in(&sealed.plan, &request, |choice| tune::settings(&tuning, choice));
        let (goal, margin) = (tune::goal(&sealed.plan, &sealed.results), tuning.study.margin);
        let trial = observe(
            (request.aim, request.arms),
            observed(&sealed, names, path, start),
            goal,
            (&tuning.options, margin),
        );
        self.add(&mut tuning.probes, trial);
        Ok(tuning)
    }

    /// The same for an ablation.
    pub(super) fn ablate(&mut self, mut ablation: Ablation) -> Result<Ablation> {
        let patches = Patches::of(&self.dir, &ablation, &self.study.dir)?;
        let request = match ablate::next(&ablation).ok_or_else(|| self.astray())? {
            Next::Probe(request) => request,
            Next::End(ended) => return patches.conclude(ended),
        };
        let question = question(&request, &count(request.arms[request.centre].0.len(), "part"));
        let (path, start) = self.announce(&request, &question);
        patches.write(request.arms.iter().map(|arm| &arm.0))?;
        let knob =
            |choice: &Choice| vec![(ablation.study.knob.clone(), patches.path_of(choice).into())];
        let manifest = |driver: &Driver| {
            let mut probe =
                Manifest { question: Some(question.clone()), ..driver.study.manifest.clone() };
            put_arms(&mut probe, &request, knob);
            driver.pace_parts(probe, &request, &ablation.probes)
        };
        let sealed = self.cohort(&path, !request.aim.is_of_ends(), manifest)?;
        self.check_sources(&path, &sealed)?;
        if request.aim.is_of_ends() {
            self.check_follow(&sealed.results.comparisons)?;
        }
        let names = names_in(&sealed.plan, &request, knob);
        let goal = ablate::goal(&ablation.study, &ablation.probes, request.aim, &sealed.results);
        let trial = observe(
            (request.aim, request.arms),
            observed(&sealed, names, path, start),
            goal,
            (&[], ablation.study.margin),
        );
        let picks =
            trial.purpose == Aim::Ends && trial.arms[1].link.is_some_and(|it| it.is_change());
        self.add(&mut ablation.probes, trial);
        if picks {
            self.tell(&format!("Following {}", report::followed(&ablation.probes)));
        }
        Ok(ablation)
    }

    /// Confines an ablation's probe to what the ends have picked, and sets its pace.
    fn pace_parts(
        &self,
        mut probe: Manifest,
        request: &Request,
        earlier: &[Trial],
    ) -> Result<Loaded> {
        if request.aim == Aim::Gate {
            probe.analysis = self.study.manifest.analysis.clone();
            return self.study.load(&probe);
        }
        let goal = goal_of(earlier).filter(|_| request.aim != Aim::Ends);
        let cases = goal
            .and_then(|it| it.case.clone())
            .map_or(self.study.case_filters.clone(), |it| vec![it]);
        let plan = self.study.load_cases(&probe, cases.clone())?.plan;
        if plan.measure.kind == Kind::Reported {
            probe.measure.benchmarks.extend(goal.and_then(|it| it.benchmark.clone()));
        }
        // If the whole patch prints what its base does, parts that print something else are wrong.
        if goal.is_some() && earlier.iter().all(|it| !it.outputs_differ) {
            probe.verify.iter_mut().for_each(|rule| rule.warn = false);
        }
        make_probe(&mut probe, &plan, request.pace, seed_of(&plan, self.number()));
        self.study.load_cases(&probe, cases)
    }

    /// Removes and refuses a probe whose files are not those that the earlier ones had.
    fn check_sources(&self, path: &str, sealed: &Sealed) -> Result<()> {
        for (earlier, id) in self.dir.search.cohorts() {
            let before: Provenance = self.dir.cohort(earlier, id)?.read(PROVENANCE)?;
            let has_changed =
                |now: &&SourceSummary| before.sources.iter().any(|it| it.has_changed_to(now));
            if let Some(source) = sealed.provenance.sources.iter().find(has_changed) {
                tree::remove(&self.dir.files.path(path))?;
                fail!(
                    "the source `{}` has changed since {earlier}, so the probes would not be of one program", source.name;
                    help: "put its files back, or start a new search and leave them alone until it ends"
                );
            }
        }
        Ok(())
    }

    fn announce(&self, request: &Request, question: &str) -> (String, Instant) {
        self.tell(&format!(
            "Probe {}, {}: {question}",
            self.number(),
            count(request.arms.len(), "arm")
        ));
        (self.path_for(report::purpose(request.aim)), Instant::now())
    }

    fn add(&self, trials: &mut Vec<Trial>, trial: Trial) {
        trials.push(trial.clone());
        self.tell(&format!("  {}", report::finding(trials, &trial)));
    }
}

fn observed(sealed: &Sealed, names: Vec<String>, path: String, start: Instant) -> Observed<'_> {
    let elapsed_ns = start.elapsed().as_nanos() as u64;
    Observed {
        plan: &sealed.plan,
        results: &sealed.results,
        names,
        path,
        cohort: sealed.id,
        elapsed_ns,
    }
}

fn question(request: &Request, candidate: &str) -> String {
    match request.aim {
        Aim::Survey => "Which knobs and values look promising?".to_owned(),
        Aim::Race => "Which of the best-looking combinations is ahead?".to_owned(),
        Aim::Gate => "Does the whole patch pass the gate?".to_owned(),
        Aim::Ends => "Does the whole patch differ from its base?".to_owned(),
        Aim::Narrow => format!("Of {candidate}, which can be left out?"),
        Aim::Confirm => format!("With {candidate}, what do fresh samples show?"),
        Aim::Holdout => format!("With {candidate}, what do the held-out cases show?"),
    }
}

pub(super) fn code_of(search: &Search, shown: &str) -> Result<Code> {
    let trials = search.trials();
    if let Some(failed) = report::fatal(trials) {
        let cohort = format!("{shown}/{}", failed.path);
        let error = error!(
            "the search could not go on: {}", report::finding(trials, failed);
            help: "`oneknob report {}` says more", shell_word(&cohort)
        );
        return Err(error.into());
    }
    let gate = trials.iter().find_map(|trial| trial.gate);
    Ok(match search {
        _ if gate == Some(Gate::Tripped) => Code::Gate,
        _ if gate == Some(Gate::Undecided) => Code::Undecided,
        Search::Ablate(it) if it.outcome == Some(Outcome::Undecided) => Code::Undecided,
        Search::Tune(it) if it.outcome == Some(TuneOutcome::Undecided) => Code::Undecided,
        _ => Code::Done,
    })
}
