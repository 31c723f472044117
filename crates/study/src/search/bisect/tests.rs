//! Whole searches of made-up histories, with recorded times standing in for the clock.

use std::collections::HashSet;

use oneknob_format::records::{
    Better, Bisection, Commit, Comparison, Digest, Followed, Outcome, Probe, Purpose, Reason,
    Series, Studied, Verdict,
};
use oneknob_stats::{Method, Units, median};

use super::{Ending, Request, next};
use crate::plan::order;
use crate::plan::tests::plan;
use crate::search::simulation::Dice;
use crate::search::study::{chain, make_probe, numbered};
use crate::search::{Next, link};

/// With the default budget of 3 s, a program of 6 ms gets about this many rounds.
const STUDY: &str = "knobs.rev = ''\nmeasure.command = 'echo {{knob.rev}} {{replica}}'\n\
                     replay.rounds = 480";
/// A history whose commits are called by their numbers, and a host to time them on.
struct World<'a> {
    parents: Vec<Vec<usize>>,
    /// The factor that a commit brings to its own time, and to that of all its descendants.
    steps: Vec<(usize, f64)>,
    broken: Vec<usize>,
    /// Empty for a host with no noise, and layouts with no luck.
    trace: &'a [f64],
    clock: usize,
    dice: Dice,
}

impl<'a> World<'a> {
    fn linear(commits: usize, steps: &[(usize, f64)]) -> World<'a> {
        let parents = (0..=commits).map(|it| Vec::from_iter(it.checked_sub(1))).collect();
        World { parents, steps: steps.into(), broken: vec![], trace: &[], clock: 0, dice: Dice(0) }
    }

    fn level(&self, commit: usize) -> f64 {
        let mut has = HashSet::from([commit]);
        for it in (0..=commit).rev() {
            if has.contains(&it) {
                has.extend(&self.parents[it]);
            }
        }
        self.steps.iter().filter(|step| has.contains(&step.0)).map(|step| step.1).product()
    }

    fn noise(&mut self) -> f64 {
        self.clock += 1;
        self.trace.get(self.clock % self.trace.len().max(1)).copied().unwrap_or(1.0)
    }

    fn layouts(&mut self, commit: usize, count: usize) -> Vec<f64> {
        let (level, is_noisy) = (self.level(commit), !self.trace.is_empty());
        (0..count).map(|_| if is_noisy { level * self.dice.luck() } else { level }).collect()
    }

    /// The rows of a probe's own manifest, timed in mirrored blocks until a look decides them all.
    fn compare(&mut self, request: &Request, commits: &[usize]) -> Vec<Comparison> {
        let study = crate::manifest::parse_again(STUDY.as_bytes(), &[]);
        let mut chain = chain(&study, "rev", &numbered(&request.commits));
        let unpaced = plan(&chain.to_toml());
        make_probe(&mut chain, &unpaced, request.pace, 0);
        let (plan, m) = (plan(&chain.to_toml()), commits.len() - 1);
        let replicas = plan.replay.replicas.unwrap() as usize;
        let layouts = Vec::from_iter(commits.iter().map(|it| self.layouts(*it, replicas)));
        let (mut times, mut rows) = (vec![Vec::new(); commits.len()], Vec::new());
        for look in order::looks(&plan, plan.replay.rounds.unwrap(), m as u64) {
            for block in times[0].len() / 2..look.rounds as usize / 2 {
                let mut arms = Vec::from_iter(0..commits.len());
                arms.sort_by_cached_key(|_| self.dice.roll());
                for &arm in arms.iter().chain(arms.iter().rev()) {
                    times[arm].push(layouts[arm][block % replicas] * self.noise());
                }
            }
            let method = Method {
                units: Units { block: 2, replicas: Some(replicas) },
                level: look.alpha / m as f64,
                risk: look.alpha,
                margin: plan.analysis.margin,
                better: oneknob_stats::Better::Lower,
                exact: false,
            };
            let Followed { metric, unit, better, benchmark, .. } = followed();
            let arms = Vec::new();
            let series = Series {
                benchmark,
                metric,
                unit,
                better,
                exact: false,
                compared: true,
                arms,
                touches: Default::default(),
                skipped: false,
            };
            let row = |pair: &[Vec<f64>]| {
                let ratios = method.ratios(&[(1.0, &pair[1]), (-1.0, &pair[0])]).unwrap();
                let (estimate, interval) = (Some(ratios.centre.estimate), ratios.centre.interval);
                let blank = Comparison::failed(&plan, "", &series, &plan.pairs[0]);
                Comparison {
                    estimate,
                    interval,
                    verdict: crate::analysis::judge::as_stored(ratios.verdict),
                    ..blank
                }
            };
            rows = times.windows(2).map(row).collect();
            if rows.iter().all(|row| row.verdict != Verdict::Inconclusive) {
                break;
            }
        }
        rows
    }

    fn search(&mut self) -> Searched {
        let commit = |(it, parents): (usize, &Vec<usize>)| Commit {
            commit: it.to_string(),
            subject: String::new(),
            parents: parents.iter().map(usize::to_string).collect(),
        };
        let mut search = Bisection {
            good: "0".into(),
            bad: (self.parents.len() - 1).to_string(),
            study: Studied { confidence: 0.95, margin: 0.01, ..Studied::default() },
            commits: self.parents.iter().enumerate().map(commit).collect(),
            ..Bisection::default()
        };
        loop {
            let request = match next(&search).unwrap() {
                Next::Probe(request) => request,
                Next::End(ending) => return Searched { ending, probes: search.probes },
            };
            let commits = numbers(&request.commits);
            let unusable = commits.iter().filter(|it| self.broken.contains(it));
            let unusable = Vec::from_iter(unusable.map(usize::to_string));
            let rows = if unusable.is_empty() { self.compare(&request, &commits) } else { vec![] };
            search.probes.push(Probe {
                purpose: request.purpose,
                commits: request.commits,
                path: String::new(),
                cohort: Digest::of(""),
                followed: Some(followed()),
                links: rows.iter().map(|row| link(row, search.study.margin)).collect(),
                unusable,
                failure: None,
            });
        }
    }

    /// Each commit is built once and timed by itself for as many rounds as a probe may have. It is
    /// bad if its median lies beyond the middle between the ends.
    fn bisect_plainly(&mut self) -> usize {
        let (mut good, mut bad) = (0, self.parents.len() - 1);
        let mut time = |commit| {
            let level = self.layouts(commit, 1)[0];
            median(&Vec::from_iter((0..480).map(|_| level * self.noise())))
        };
        let ends = [time(good), time(bad)];
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            let is_bad = (time(middle) > ends[0].midpoint(ends[1])) == (ends[1] > ends[0]);
            *(if is_bad { &mut bad } else { &mut good }) = middle;
        }
        bad
    }
}

fn followed() -> Followed {
    let (case, metric, unit) = ("default".into(), "wall".into(), "ns".into());
    Followed { case, benchmark: None, metric, unit, better: Better::Lower }
}

fn numbers<'a>(commits: impl IntoIterator<Item = &'a String>) -> Vec<usize> {
    commits.into_iter().map(|it| it.parse().unwrap()).collect()
}

struct Searched {
    ending: Ending,
    probes: Vec<Probe>,
}

impl Searched {
    fn culprits(&self) -> Vec<usize> {
        numbers(self.ending.culprits.iter().map(|it| &it.commit))
    }

    fn stretches(&self) -> Vec<(Reason, Vec<usize>)> {
        self.ending.stretches.iter().map(|it| (it.reason, numbers(&it.commits))).collect()
    }

    fn builds(&self) -> usize {
        HashSet::<&String>::from_iter(self.probes.iter().flat_map(|it| &it.commits)).len()
    }
}

#[test]
fn a_step_is_found_wherever_it_lies_and_none_is_no_change() {
    for (at, factor) in [(1, 1.05), (2, 0.9), (7, 1.5), (12, 0.5), (13, 1.02)] {
        let searched = World::linear(13, &[(at, factor)]).search();
        assert_eq!((searched.culprits(), searched.stretches()), (vec![at], vec![]));
        assert!((searched.ending.culprits[0].estimate.unwrap() - factor).abs() < 1e-9);
    }
    assert_eq!(World::linear(1, &[(1, 1.1)]).search().culprits(), [1]);
    let searched = World::linear(13, &[]).search();
    assert_eq!((searched.ending.outcome, searched.probes.len()), (Outcome::NoChange, 1));
}

#[test]
fn several_steps_are_found_whatever_their_sizes_and_directions() {
    let steps = [(3, 1.5), (4, 1.03), (20, 0.8), (27, 1.05), (31, 1.05)];
    assert_eq!(World::linear(32, &steps).search().culprits(), [3, 4, 20, 27, 31]);
}

#[test]
fn a_drift_names_no_commit_and_hides_no_step() {
    for each in [1.0005, 1.003, 1.02] {
        let drift = Vec::from_iter((1..=64).map(|it| (it, each)));
        let searched = World::linear(64, &drift).search();
        assert_eq!(searched.ending.outcome, Outcome::Undecided);
        assert_eq!(searched.stretches(), [(Reason::Drift, Vec::from_iter(1..=64))]);
        assert!(searched.builds() <= 10, "{}", searched.builds());
    }
    let steps = Vec::from_iter((1..=64).map(|it| (it, if it == 41 { 1.1 } else { 1.003 })));
    let searched = World::linear(64, &steps).search();
    assert_eq!(searched.culprits(), [41]);
    assert!(searched.stretches().iter().any(|stretch| stretch.0 == Reason::Drift));
}

#[test]
fn commits_that_do_not_build_are_passed_over_or_are_all_candidates() {
    let search = |at| World { broken: vec![7, 8, 9], ..World::linear(16, &[(at, 1.1)]) }.search();
    for at in [6, 11] {
        assert_eq!(search(at).culprits(), [at]);
    }
    for at in [7, 10] {
        let searched = search(at);
        assert_eq!(searched.ending.outcome, Outcome::Undecided);
        assert_eq!(searched.stretches(), [(Reason::Unusable, vec![7, 8, 9, 10])]);
    }
}

#[test]
fn a_merge_is_gone_into_and_named_only_for_its_own_change() {
    // The trunk is 0 1 4 7 8. The branch is 2 3 5 6, where 5 merges the trunk and 7 the branch.
    let parents: [&[usize]; 9] = [&[], &[0], &[1], &[2], &[1], &[3, 4], &[5], &[4, 6], &[7]];
    let search = |steps: &[_]| {
        World { parents: parents.map(Vec::from).into(), ..World::linear(0, steps) }.search()
    };
    for at in 1..=8 {
        assert_eq!(search(&[(at, 1.1)]).culprits(), [at]);
    }
    let searched = search(&[(4, 1.1), (6, 1.1)]);
    assert_eq!(searched.culprits(), [4, 6]);
    assert_eq!(searched.ending.culprits[1].merge.as_deref(), Some("7"));
}

#[test]
fn a_record_of_another_search_is_not_taken_up() {
    let commit = |id: &str, parents: &[&str]| Commit {
        commit: id.into(),
        subject: String::new(),
        parents: parents.iter().map(|it| it.to_string()).collect(),
    };
    let mut search = Bisection {
        good: "0".into(),
        bad: "1".into(),
        commits: vec![commit("0", &[]), commit("1", &["0"])],
        probes: World::linear(1, &[(1, 1.1)]).search().probes,
        ..Bisection::default()
    };
    assert!(matches!(next(&search), Some(Next::End(_))));
    search.probes[1].purpose = Purpose::Split;
    assert!(next(&search).is_none());
}

#[derive(Debug, Default)]
struct Rates {
    /// The shares of searches that name every true commit, and that name any other.
    right: f64,
    wrong: f64,
    builds: f64,
    /// The share in which plain bisection names a true commit. It always names one.
    plain: f64,
}

/// Searches of 64 commits with so many steps of 5%, each in a window of the trace of its own.
fn rates(trace: &[f64], steps: usize, searches: usize) -> Rates {
    let (mut rates, mut builds) = (Rates::default(), Vec::new());
    for seed in 0..searches {
        let mut dice = Dice((seed * 3 + steps + trace.len()) as u64);
        let mut left = Vec::from_iter(1..=64);
        let truth = Vec::from_iter((0..steps).map(|_| left.remove(dice.below(left.len()))));
        let factors = Vec::from_iter(truth.iter().map(|at| (*at, 1.05)));
        let clock = dice.below(trace.len());
        let mut world = World { trace, clock, dice, ..World::linear(64, &factors) };
        let searched = world.search();
        let (named, share) = (searched.culprits(), |holds| f64::from(holds) / searches as f64);
        rates.right += share(truth.iter().all(|at| named.contains(at)));
        rates.wrong += share(named.iter().any(|at| !truth.contains(at)));
        world.clock = clock;
        rates.plain += share(truth.contains(&world.bisect_plainly()));
        builds.push(searched.builds() as f64);
    }
    Rates { builds: median(&builds), ..rates }
}

#[test]
fn searches_on_recorded_noise_name_the_right_commits() {
    let searches = std::env::var("ONEKNOB_SEARCHES").map_or(5, |it| it.parse().unwrap());
    for name in ["quiet", "load"] {
        let path = format!("{}/../../tests/data/noise/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let trace: Vec<f64> = text.lines().map(|line| line.parse().unwrap()).collect();
        let [none, one, two] = [0, 1, 2].map(|steps| rates(&trace, steps, searches));
        println!("{name}\n  no step: {none:.3?}\n  one: {one:.3?}\n  two: {two:.3?}");
        assert!(none.wrong <= 0.05, "{name}: {none:?}");
        assert!(one.right >= 0.9 && one.wrong <= 0.02 && one.builds <= 10.0, "{name}: {one:?}");
        assert!(two.right >= 0.8, "{name}: {two:?}");
    }
}
