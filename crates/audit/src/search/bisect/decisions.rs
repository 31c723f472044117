//! Whether a search's record follows from its probes. It does not walk the search again, but holds
//! each step against the evidence that must be there for it.

use std::collections::{HashMap, HashSet};

use oneknob_format::records::{
    Better, Bisection, Commit, Comparison, Culprit, Link, Outcome, Probe, Purpose, Reason, Stretch,
    Verdict,
};

use super::Seen;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A probe's entry is not what its cohort says.
    Entry,
    /// A probe has no ground in those before it, or a change was not pursued.
    Path,
    Culprit,
    /// A confirmation shares its seed, or takes more than its share of the error rate.
    Confirmation,
    Candidates,
    Outcome,
}

struct Check<'a> {
    search: &'a Bisection,
    commits: HashMap<&'a str, &'a Commit>,
    faults: Vec<(Fault, String)>,
}

pub fn check(search: &Bisection, seen: &[Seen]) -> Vec<(Fault, String)> {
    let commits = search.commits.iter().map(|it| (&*it.commit, it)).collect();
    let mut check = Check { search, commits, faults: Vec::new() };
    search.probes.iter().zip(seen).for_each(|(probe, seen)| check.entry(probe, seen));
    if search.probes.iter().any(|probe| probe.commits.len() < 2) {
        check.demand(false, Fault::Entry, || "a probe has fewer than two commits".to_owned());
        return check.faults;
    }
    for index in 0..search.probes.len() {
        check.ground(index);
        check.pursuit(index);
    }
    check.confirmations(seen);
    search.culprits.iter().for_each(|culprit| check.culprit(culprit));
    search.stretches.iter().for_each(|stretch| check.stretch(stretch));
    check.outcome();
    check.faults
}

/// The two commits of each link, with it.
fn links(probe: &Probe) -> impl Iterator<Item = ([&String; 2], &Link)> {
    probe.commits.windows(2).map(|pair| [&pair[0], &pair[1]]).zip(&probe.links)
}

/// The pairs of commits between which a probe places a change. Where a split finds one half
/// untouched, the change that it was to split lies in the other.
fn changes(probe: &Probe) -> impl Iterator<Item = [&String; 2]> {
    let is_untouched = |link: &Link| link.verdict == Verdict::Untouched;
    let is_narrowed = probe.purpose == Purpose::Split && probe.links.iter().any(is_untouched);
    let changed =
        links(probe).filter(move |it| it.1.is_change() || is_narrowed && !is_untouched(it.1));
    changed.map(|(pair, _)| pair)
}

fn ends(probe: &Probe) -> [&String; 2] {
    [&probe.commits[0], &probe.commits[probe.commits.len() - 1]]
}

/// A cohort with a wider margin than the study's calls more rows equivalent, and nothing else differs.
pub fn verdict(row: &Comparison, margin: f64) -> Verdict {
    let (Verdict::Equivalent, Some([low, high])) = (row.verdict, row.interval) else {
        return row.verdict;
    };
    if (1.0 / (1.0 + margin)..=1.0 + margin).contains(&low) && high <= 1.0 + margin {
        Verdict::Equivalent
    } else if (low..=high).contains(&1.0) {
        Verdict::Inconclusive
    } else if (high < 1.0) == (row.better == Better::Lower) {
        Verdict::Better
    } else {
        Verdict::Worse
    }
}

impl Check<'_> {
    fn demand(&mut self, holds: bool, fault: Fault, message: impl FnOnce() -> String) {
        self.faults.extend((!holds).then(|| (fault, message())));
    }

    fn parents(&self, commit: &str) -> &[String] {
        self.commits.get(commit).map_or(&[], |it| &it.parents)
    }

    fn descends(&self, commit: &String, from: &String) -> bool {
        let (mut ahead, mut passed) = (vec![commit], HashSet::new());
        while let Some(next) = ahead.pop() {
            ahead.extend(self.parents(next).iter().filter(|parent| passed.insert(*parent)));
        }
        passed.contains(from)
    }

    fn entry(&mut self, probe: &Probe, seen: &Seen) {
        let (search, path) = (self.search, &probe.path);
        let is_named = |(id, subject): &(String, String)| {
            self.commits.get(&**id).is_none_or(|commit| commit.subject == *subject)
        };
        let is_timed = seen.arms.iter().map(|arm| &arm.1).eq(&probe.commits);
        let holds = is_timed && seen.subjects.iter().all(is_named);
        self.demand(holds, Fault::Entry, || {
            format!("{path} timed other commits than are recorded")
        });

        let followed = if probe.purpose == Purpose::Ends {
            probe.followed.as_ref()
        } else {
            search.followed()
        };
        let link = |pair: &[(String, String)]| {
            let mut rows = seen.rows.iter().filter(|row| followed.is_some_and(|it| it.is(row)));
            let row = rows.find(|row| row.against == pair[0].0 && row.arm == pair[1].0)?;
            let verdict = verdict(row, search.study.margin);
            (!seen.has_failed).then_some(Link {
                estimate: row.change(),
                interval: row.change_interval(),
                verdict,
            })
        };
        let expected =
            seen.arms.windows(2).map(link).collect::<Option<Vec<_>>>().unwrap_or_default();
        let is_blamed_rightly = probe.unusable.is_empty() || expected.is_empty();
        let holds = probe.links == expected && is_blamed_rightly;
        self.demand(holds, Fault::Entry, || {
            format!("what is recorded of {path} does not follow from its results")
        });

        let rank = |verdict| match verdict {
            Verdict::Worse => 3,
            Verdict::Better => 2,
            Verdict::Inconclusive | Verdict::Failed => 1,
            Verdict::Equivalent => 0,
            Verdict::Untouched => -1,
        };
        let rows = seen.rows.iter().filter(|row| search.study.admits(row) && !seen.has_failed);
        let gravest = rows.map(|row| rank(row.verdict)).max();
        let holds = probe.purpose != Purpose::Ends
            || gravest == expected.first().map(|it| rank(it.verdict));
        self.demand(holds, Fault::Entry, || {
            format!("{path} shows a graver verdict than the one that is followed")
        });
    }

    /// A probe must look where an earlier one showed a change.
    fn ground(&mut self, index: usize) {
        let search = self.search;
        let (probe, earlier) = (&search.probes[index], &search.probes[..index]);
        let points_here = |it: &'_ Probe| changes(it).any(|pair| pair == ends(probe));
        let is_merged = |it: &Probe| {
            it.purpose == Purpose::Confirm
                && it.links.iter().any(Link::is_change)
                && self.parents(ends(it)[1]).contains(ends(probe)[1])
        };
        let has_ground = match probe.purpose {
            Purpose::Ends => {
                let is_open =
                    |it: &Probe| it.links.iter().all(|it| it.verdict == Verdict::Inconclusive);
                index < 2
                    && ends(probe) == [&search.good, &search.bad]
                    && earlier.iter().all(is_open)
            }
            Purpose::Split | Purpose::Confirm => earlier.iter().any(points_here),
            Purpose::Branch => earlier.iter().any(is_merged),
            Purpose::Rest => earlier.iter().flat_map(|it| &it.links).any(Link::is_change),
        };
        let is_in_order = probe.commits.windows(2).all(|pair| self.descends(&pair[1], &pair[0]));
        self.demand(has_ground && is_in_order, Fault::Path, || {
            format!("{} does not follow from the probes before it", probe.path)
        });
    }

    /// Every change that a probe showed must have been looked into, named, or left as candidates.
    fn pursuit(&mut self, index: usize) {
        let search = self.search;
        let (probe, later) = (&search.probes[index], &search.probes[index + 1..]);
        for pair in changes(probe) {
            let is_closer = |it: &Probe| {
                [Purpose::Split, Purpose::Confirm].contains(&it.purpose) && ends(it) == pair
            };
            let is_branch = |it: &Probe| {
                it.purpose == Purpose::Branch && self.parents(pair[1]).contains(ends(it)[1])
            };
            let is_named = |commit: &String| search.culprits.iter().any(|it| it.commit == *commit);
            let is_pursued = match probe.purpose {
                Purpose::Ends | Purpose::Split => later.iter().any(is_closer),
                // It times what is closed too, and a gap is searched only once.
                Purpose::Rest => search.probes.iter().any(is_closer),
                Purpose::Confirm => is_named(pair[1]) || later.iter().any(is_branch),
                // One that points the other way than its merge is left.
                Purpose::Branch => true,
            };
            self.demand(is_pursued || search.candidates.contains(pair[1]), Fault::Path, || {
                format!(
                    "{} shows a change up to {:.10}, which was not pursued",
                    probe.path, pair[1]
                )
            });
        }
    }

    fn confirmations(&mut self, seen: &[Seen]) {
        let probes = self.search.probes.iter().zip(seen);
        for ((probe, own), k) in probes.filter(|it| it.0.purpose == Purpose::Confirm).zip(1u32..) {
            let allowed = (1.0 - self.search.study.confidence) / f64::from(2 * k * (k + 1));
            let is_fresh = seen.iter().filter(|other| other.seed == own.seed).count() == 1;
            self.demand(is_fresh, Fault::Confirmation, || {
                format!("{} shares its seed with another probe", probe.path)
            });
            self.demand(1.0 - own.confidence <= allowed + 1e-12, Fault::Confirmation, || {
                format!("{} takes more than its share of the error rate", probe.path)
            });
        }
    }

    fn culprit(&mut self, culprit: &Culprit) {
        let Culprit { commit, parent, estimate, interval, verdict, .. } = culprit;
        let link = Link { estimate: *estimate, interval: *interval, verdict: *verdict };
        let confirms = |probe: &Probe| {
            probe.path == culprit.probe
                && probe.purpose == Purpose::Confirm
                && ends(probe) == [parent, commit]
                && probe.links == [link]
        };
        let is_commit = |it: &&Commit| it.subject == culprit.subject && it.parents.contains(parent);
        let is_merged =
            |merge: &String| self.parents(merge).len() > 1 && self.descends(merge, commit);
        let holds = link.is_change()
            && self.search.probes.iter().any(confirms)
            && self.commits.get(&**commit).is_some_and(is_commit)
            && culprit.merge.iter().all(is_merged);
        self.demand(holds, Fault::Culprit, || {
            format!("no probe confirms {commit:.10} against its parent as is recorded")
        });
    }

    /// A stretch runs without a gap from one timed commit to another.
    fn stretch(&mut self, stretch: &Stretch) {
        let probes = &self.search.probes;
        let befores = [&stretch.after].into_iter().chain(&stretch.commits);
        let is_line = stretch
            .commits
            .iter()
            .zip(befores)
            .all(|(it, before)| self.parents(it).contains(before));
        let is_timed = |commit: &String| {
            probes.iter().any(|it| it.commits.contains(commit) && !it.links.is_empty())
        };
        let is_unusable = |commit: &String| probes.iter().any(|it| it.unusable.contains(commit));
        let (last, inside) = stretch.commits.split_last().unwrap_or((&stretch.after, &[]));
        let is_whole = [&stretch.after, last] == [&self.search.good, &self.search.bad];
        let is_bounded = is_whole || is_timed(&stretch.after) && is_timed(last);
        let is_split = |it: &Probe| {
            it.purpose == Purpose::Split && !it.links.is_empty() && inside.contains(&it.commits[1])
        };
        let has_reason = match stretch.reason {
            Reason::Unusable => !is_timed(last) || inside.iter().all(is_unusable),
            Reason::Drift => {
                inside.is_empty() || probes.iter().any(is_split) || self.is_one_of_many(stretch)
            }
            Reason::Noise => true,
        };
        self.demand(is_line && is_bounded && has_reason, Fault::Candidates, || {
            format!("the candidates after {:.10} do not follow from the probes", stretch.after)
        });
    }

    /// A drift that was not cut itself is one of many stretches that share the change.
    fn is_one_of_many(&self, stretch: &Stretch) -> bool {
        self.search.stretches.iter().any(|it| it.reason == Reason::Drift && it != stretch)
    }

    fn outcome(&mut self) {
        let search = self.search;
        let listed = search.stretches.iter().flat_map(|stretch| &stretch.commits);
        self.demand(listed.eq(&search.candidates), Fault::Candidates, || {
            "the candidates are not those of the stretches".to_owned()
        });
        let last = search.probes.iter().rfind(|probe| probe.purpose == Purpose::Ends);
        let expected = match last.and_then(|probe| probe.links.first()) {
            Some(link) if link.is_no_change() => Outcome::NoChange,
            _ if search.culprits.is_empty() => Outcome::Undecided,
            _ => Outcome::Found,
        };
        let has_candidates = match expected {
            Outcome::Found => true,
            Outcome::NoChange => search.candidates.is_empty(),
            Outcome::Undecided => !search.candidates.is_empty(),
        };
        self.demand(
            last.is_some() && search.outcome == Some(expected) && has_candidates,
            Fault::Outcome,
            || "the outcome does not follow from the probes".to_owned(),
        );
    }
}
