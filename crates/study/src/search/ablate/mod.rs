//! The search for the parts of a patch that carry its change.
//!
//! It starts from the whole patch and leaves out groups of parts, so that parts which gain only together
//! stay together. A group whose absence changes the time, in either direction, is halved.

mod confirm;
pub mod diff;
#[cfg(test)]
mod tests;

use oneknob_format::records::{
    Ablation, Aim, Choice, Followed, Goal, Link, Outcome, Part, Results, Studied, Trial, Verdict,
    goal_of,
};

use super::trial::{Asked, Asker, Request, Star, loss};
use super::{HARDER, Next, pick};

/// After so many, the groups that are left are confirmed as they are.
const MOST_ROUNDS: usize = 32;
/// The most sets of groups that are tried in the hope that they build when all are left out.
const MOST_JOINS: usize = 28;

/// The next probe, or the record with its conclusion. `None` if its probes are of another search.
pub fn next(ablation: &Ablation) -> Option<Next<Request, Ablation>> {
    let undecided = |part: &Part| Part {
        files: part.files.clone(),
        label: part.label.clone(),
        kept: true,
        ..Part::default()
    };
    let (whole, confirmation, rest) = Default::default();
    let (outcome, parts) =
        (Some(Outcome::Undecided), ablation.parts.iter().map(undecided).collect());
    let ended = Ablation { outcome, parts, whole, confirmation, rest, ..ablation.clone() };
    let asker = Asker::new(&ablation.study, &ablation.probes);
    let (all, like_whole) = (ablation.all(), ablation.all());
    let mut walk =
        Walk { asker, all, like_whole, ended, total: 0.0, rounds: 0, left_out: Vec::new() };
    let stop = walk.whole();
    walk.asker.conclude(stop, walk.ended)
}

/// What a probe goes by, after the `earlier` ones. The ends pick the largest proven loss, or else gain.
pub fn goal(study: &Studied, earlier: &[Trial], aim: Aim, results: &Results) -> Option<Goal> {
    if !aim.is_of_ends() {
        return goal_of(earlier).cloned();
    }
    let row = pick(results.comparisons.iter().filter(|row| study.admits(row)))?;
    let Followed { case, benchmark, metric, unit, better } = Followed::of(row);
    Some(Goal { case: Some(case), benchmark, metric, unit, better })
}

struct Walk<'a> {
    asker: Asker<'a>,
    all: Choice,
    /// The latest set of parts that was not shown to differ from the whole.
    like_whole: Choice,
    /// The record as it would stand if the search ended now.
    ended: Ablation,
    /// The size of the whole change, as a logarithm.
    total: f64,
    rounds: usize,
    /// Each group that has been left out, with how much that seemed to change.
    left_out: Vec<(f64, Choice)>,
}

/// The parts that are still in.
#[derive(Clone, Default)]
struct Groups {
    /// To be left out on trial.
    open: Vec<Choice>,
    /// They matter, and cannot be split.
    needed: Vec<Choice>,
    /// Without one of these the others do not build or verify.
    stuck: Vec<Choice>,
}

impl Groups {
    fn each(&self) -> impl Iterator<Item = &Choice> {
        self.open.iter().chain(&self.needed).chain(&self.stuck)
    }

    fn parts(&self) -> Choice {
        self.each().flatten().copied().collect()
    }

    /// Opens the halves of a group that must stay, unless it is a single part.
    fn split(&mut self, group: Choice, is_stuck: bool) {
        let parts = Vec::from_iter(group.iter().copied());
        match (parts.len(), is_stuck) {
            (1, true) => self.stuck.push(group),
            (1, false) => self.needed.push(group),
            (many, _) => self
                .open
                .extend(parts.chunks(many.div_ceil(2)).map(|it| Choice::from_iter(it.to_vec()))),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Absence {
    /// With the size of the change that it seems to make.
    Harmless(f64),
    Doubtful,
    Matters,
    Breaks,
}

impl<'a> Walk<'a> {
    fn whole(&mut self) -> Asked<()> {
        let (ends, margin) =
            (Star { centre: self.all.clone(), ..Star::default() }, self.asker.study.margin);
        if self.asker.study.fail_beyond.is_some() {
            self.asker.ask(Aim::Gate, &ends, 1, margin)?;
        }
        let mut answer = self.asker.ask(Aim::Ends, &ends, 1, margin)?;
        if answer.centre.is_some_and(|link| link.verdict == Verdict::Inconclusive) {
            answer = self.asker.ask(Aim::Ends, &ends, HARDER, margin)?;
        }
        let Some(change) = answer.centre else { return Ok(()) };
        self.ended.whole = Some(answer.measured(change));
        if change.is_no_change() {
            self.ended.outcome = Some(Outcome::NoChange);
            self.ended.parts.iter_mut().for_each(|part| part.kept = false);
        }
        if !change.is_change() {
            return Ok(());
        }
        self.total = self.size(&change);
        let mut groups = Groups::default();
        groups.split(self.all.clone(), false);
        let mut groups = self.narrow(groups)?;
        // What a part was needed by may have gone since.
        let mut tried_in = Choice::new();
        while !groups.stuck.is_empty() && tried_in != groups.parts() && self.rounds < MOST_ROUNDS {
            tried_in = groups.parts();
            groups.open = std::mem::take(&mut groups.stuck);
            groups = self.narrow(groups)?;
            if tried_in == groups.parts() {
                groups = self.join(groups)?;
            }
        }
        let groups = self.cancel(groups)?;
        self.confirm(groups.each().cloned().collect(), change.verdict)?;
        self.trim(change.verdict)
    }

    fn size(&self, link: &Link) -> f64 {
        loss(link, self.asker.better()).abs()
    }

    /// A first attempt settles only what is plain, since a wrong turn costs more builds than a second does.
    fn absence(&self, link: Option<&Link>, is_first: bool) -> Absence {
        let Some(link) = link else { return Absence::Breaks };
        let bar = libm::log(1.0 + self.asker.study.margin).min(self.total / 2.0);
        let (small, large) = if is_first { (0.5 * bar, 1.5 * bar) } else { (0.75 * bar, 0.0) };
        match self.size(link) {
            size if link.is_change() && size >= large => Absence::Matters,
            size if size <= small || link.is_no_change() && size <= bar => Absence::Harmless(size),
            _ => Absence::Doubtful,
        }
    }

    /// What it does to leave each group out of `kept`. `None` if `kept` is shown to differ from the whole.
    fn weigh(&mut self, kept: &Choice, groups: &[Choice]) -> Asked<Option<Vec<Absence>>> {
        self.rounds += 1;
        let mut found = vec![Absence::Doubtful; groups.len()];
        let is_centre_known = *kept == self.all || *kept == self.like_whole;
        let mut is_like_whole = is_centre_known;
        let margin = self.asker.study.margin;
        // A wider margin lets the first attempt end sooner.
        for (effort, margin) in
            [(1, (self.total / 4.0).clamp(margin, 2.0 * margin)), (HARDER, margin)]
        {
            let open =
                Vec::from_iter((0..groups.len()).filter(|at| found[*at] == Absence::Doubtful));
            if open.is_empty() && is_like_whole {
                break;
            }
            let others = open.iter().map(|at| kept - &groups[*at]).collect();
            let (base, centre) = (self.all.clone(), kept.clone());
            let star = Star { base, centre, others, is_centre_known, is_screen: false };
            let answer = self.asker.ask(Aim::Narrow, &star, effort, margin)?;
            // Mere noise must not undo a step. The confirmation has the last word on that.
            match (self.absence(answer.centre.as_ref(), effort == 1), answer.centre) {
                _ if *kept == self.all => {}
                (_, None) if is_centre_known && self.asker.is_usable(kept) => {}
                (Absence::Matters | Absence::Breaks, _) => return Ok(None),
                (_, link) => is_like_whole = link.is_some_and(|it| !it.is_change()),
            }
            for (at, less) in open.into_iter().zip(&star.others) {
                found[at] = if less.is_empty() {
                    Absence::Matters
                } else {
                    self.absence(answer.others.get(less), effort == 1)
                };
            }
        }
        if is_like_whole {
            self.like_whole = kept.clone();
        }
        Ok(is_like_whole.then_some(found))
    }

    /// Leaves out and halves the open groups, until none is open.
    fn narrow(&mut self, mut groups: Groups) -> Asked<Groups> {
        // Groups that could each be left out. The first `gone` of them are out on trial.
        let (mut spare, mut gone) = (Vec::<(f64, Choice)>::new(), 0);
        while (!groups.open.is_empty() || gone > 0) && self.rounds < MOST_ROUNDS {
            let mut next = groups.clone();
            next.open.extend(spare[gone..].iter().map(|it| it.1.clone()));
            let kept = next.parts();
            let found = if kept.is_empty() { None } else { self.weigh(&kept, &next.open)? };
            let Some(found) = found else {
                // They stand in for each other, or their small shares add up.
                if gone == 0 {
                    break;
                }
                gone /= 2;
                if gone == 0 {
                    spare.drain(..).for_each(|(_, group)| groups.split(group, false));
                }
                continue;
            };
            self.left_out.extend(spare.drain(..).take(gone));
            for (group, absence) in std::mem::take(&mut next.open).into_iter().zip(found) {
                match absence {
                    Absence::Harmless(size) => spare.push((size, group)),
                    _ => next.split(group, absence == Absence::Breaks),
                }
            }
            spare.sort_by(|a, b| a.0.total_cmp(&b.0));
            (groups, gone) = (next, spare.len());
        }
        groups.needed.extend(groups.open.drain(..).chain(spare.into_iter().map(|it| it.1)));
        Ok(groups)
    }

    /// Looks for the parts that need each other: sets of stuck ones without which the rest does build.
    fn join(&mut self, mut groups: Groups) -> Asked<Groups> {
        let mut size = 2;
        while groups.stuck.len() > 1 && self.rounds < MOST_ROUNDS {
            let (kept, all_stuck) =
                (groups.parts(), Choice::from_iter(groups.stuck.iter().flatten().copied()));
            let mut sets = sets_of(&groups.stuck, size);
            sets.retain(|set| *set != all_stuck);
            sets.push(all_stuck.clone());
            let Some(found) = self.weigh(&kept, &sets)? else { break };
            if self.spare_one(&mut groups, &sets, &found)? {
                continue;
            }
            let is_last = sets.len() == 1;
            let whole =
                sets.into_iter().zip(found).filter(|it| it.1 != Absence::Breaks).map(|it| it.0);
            for set in whole.filter(|set| is_last || *set != all_stuck) {
                if groups.needed.iter().all(|group| group.is_disjoint(&set)) {
                    groups.stuck.retain(|group| group.is_disjoint(&set));
                    groups.needed.push(set);
                }
            }
            if is_last {
                break;
            }
            size += 1;
        }
        Ok(groups)
    }

    /// Looks for a part that stays only for the sake of one that undoes it, as where a commit deletes the
    /// file that another has added.
    fn cancel(&mut self, mut groups: Groups) -> Asked<Groups> {
        while self.rounds < MOST_ROUNDS {
            let kept = groups.parts();
            let pairs = groups
                .stuck
                .iter()
                .flat_map(|it| groups.needed.iter().map(move |other| it | other));
            let pairs = Vec::from_iter(pairs.filter(|pair| *pair != kept).take(MOST_JOINS));
            let found = if pairs.is_empty() { None } else { self.weigh(&kept, &pairs)? };
            if !self.spare_one(&mut groups, &pairs, &found.unwrap_or_default())? {
                break;
            }
        }
        Ok(groups)
    }

    /// Leaves out the last of the sets whose absence is harmless, if the rest is then like the whole.
    fn spare_one(
        &mut self,
        groups: &mut Groups,
        sets: &[Choice],
        found: &[Absence],
    ) -> Asked<bool> {
        let spare = sets.iter().zip(found).rev().find_map(|(set, absence)| match absence {
            Absence::Harmless(size) => Some((*size, set)),
            _ => None,
        });
        let Some((size, set)) = spare else { return Ok(false) };
        if self.weigh(&(&groups.parts() - set), &[])?.is_none() {
            return Ok(false);
        }
        groups.stuck.retain(|group| group.is_disjoint(set));
        groups.needed.retain(|group| group.is_disjoint(set));
        self.left_out.push((size, set.clone()));
        Ok(true)
    }
}

/// The unions of each `size` of the groups. None if they would be too many.
fn sets_of(groups: &[Choice], size: usize) -> Vec<Choice> {
    let mut sets = vec![(Choice::new(), 0)];
    for _ in 0..size {
        let longer = |(set, from): &(Choice, usize)| {
            Vec::from_iter((*from..groups.len()).map(|at| (set | &groups[at], at + 1)))
        };
        sets = sets.iter().flat_map(longer).take(MOST_JOINS + 1).collect();
        if sets.len() > MOST_JOINS {
            return Vec::new();
        }
    }
    sets.into_iter().map(|it| it.0).collect()
}
