//! Picking the combination that is worth a confirmation. No figure from here is reported as a gain.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{Aim, Choice, Link, Verdict};

use super::Walk;
use crate::plan::fraction;
use crate::search::trial::{Answer, Asked, Star, least_loss};

/// So many combinations are all timed,
const FEW: usize = 16;
/// and so many if the manifest lists them all.
const MOST_LISTED: usize = 64;
const MOST_RIVALS: usize = 6;

pub(super) struct Survey {
    pub leader: Choice,
    /// The best of the combinations that were timed, which the leader need not be among.
    pub best_seen: Choice,
    pub rules_out_gain: bool,
}

/// For each knob, its options.
type Axes = Vec<Vec<usize>>;

fn size_of(axes: &Axes) -> usize {
    axes.iter().fold(1, |size, axis| size.saturating_mul(axis.len() + 1))
}

/// But for the baseline.
fn combinations(axes: &Axes) -> Vec<Choice> {
    let mut all = vec![Choice::new()];
    for axis in axes {
        let with =
            |option: &usize| Vec::from_iter(all.iter().map(|it| it | &Choice::from([*option])));
        all.extend(Vec::from_iter(axis.iter().flat_map(with)));
    }
    all.split_off(1)
}

/// For knobs with one option each.
fn screen(axes: &Axes) -> Star {
    let options = Vec::from_iter(BTreeSet::from_iter(axes.iter().map(|axis| axis[0])));
    let choice = |point: Vec<usize>| {
        options.iter().zip(point).filter(|it| it.1 == 1).map(|it| *it.0).collect()
    };
    Star {
        others: fraction(options.len()).into_iter().map(choice).collect(),
        is_screen: true,
        ..Star::default()
    }
}

/// The loss of each option, by least squares, if they simply added up.
fn fit(losses: &[(f64, Choice)]) -> BTreeMap<usize, f64> {
    let mut shares = BTreeMap::from_iter(losses.iter().flat_map(|it| &it.1).map(|it| (*it, 0.0)));
    let mut left = Vec::from_iter(losses.iter().map(|it| it.0));
    let mut take_mean = |is_in: &dyn Fn(&Choice) -> bool| {
        let places = Vec::from_iter((0..losses.len()).filter(|at| is_in(&losses[*at].1)));
        let mean = places.iter().map(|at| left[*at]).sum::<f64>() / places.len() as f64;
        places.into_iter().for_each(|at| left[at] -= mean);
        mean
    };
    for _ in 0..200 {
        take_mean(&|_| true);
        shares
            .iter_mut()
            .for_each(|(option, share)| *share += take_mean(&|it| it.contains(option)));
    }
    shares
}

fn beats(answer: &Answer, arm: &Choice) -> bool {
    answer.others.get(arm).is_some_and(|it| it.verdict == Verdict::Better)
}

/// Whether an arm is better by no known ratio, as where its value is 0 or less.
fn lacks_ratios(answer: &Answer) -> bool {
    answer.others.values().any(|it| it.verdict == Verdict::Better && it.estimate.is_none())
}

impl Walk<'_> {
    pub(super) fn survey(&mut self, effort: u32) -> Asked<Survey> {
        let mut axes: BTreeMap<&String, Vec<usize>> = BTreeMap::new();
        for (place, option) in self.ended.options.iter().enumerate() {
            axes.entry(&option.knob).or_default().push(place);
        }
        let axes = Vec::from_iter(axes.into_values());
        let has_two_levels = axes.iter().all(|axis| axis.len() == 1);
        let listed = if has_two_levels { 0 } else { self.ended.written_arms.min(MOST_LISTED) };
        if axes.len() == 1 || size_of(&axes) <= FEW.max(listed) {
            return self.all_of(&axes, effort);
        }
        if has_two_levels {
            let answer = self.ask(Aim::Survey, &screen(&axes), effort)?;
            if answer.others.values().any(|it| it.estimate.is_none()) {
                // Without ratios a screen has no effects.
                let mut rivals = self.gainers(&answer);
                let alone = self.one_by_one(&axes, effort)?;
                rivals.splice(..0, Some(alone.leader.clone()).filter(|it| !it.is_empty()));
                return if rivals.is_empty() { Ok(alone) } else { self.knock_out(rivals, effort) };
            }
            if answer.trial.is_some() {
                return self.by_effects(&answer, &[], effort);
            }
        }
        self.one_by_one(&axes, effort)
    }

    /// The baseline is among them. The best comes first, and of equals the one with fewer knobs.
    fn ranked(&self, answer: &Answer) -> Vec<(f64, Choice)> {
        let arms = answer.others.iter().map(|(choice, link)| (self.loss(link), choice.clone()));
        let mut all = Vec::from_iter([(0.0, Choice::new())].into_iter().chain(arms));
        // Rounding keeps the last bits of a sum from breaking a tie.
        all.sort_by_key(|(loss, choice)| ((loss * 1e9).round() as i64, choice.len()));
        all
    }

    fn cannot_gain(&self, link: &Link) -> bool {
        link.verdict != Verdict::Better
            && least_loss(link, self.asker.better()) >= -2.0 * self.trifle()
    }

    /// Whether it is not yet shown to be behind an arm with this loss.
    fn may_beat(&self, link: &Link, loss: f64) -> bool {
        link.verdict != Verdict::Worse && least_loss(link, self.asker.better()) < loss - 1e-9
    }

    fn rules_out_gain(&self, answer: &Answer) -> bool {
        let (arms, effects) =
            (answer.others.values(), answer.trial.iter().flat_map(|it| it.effects.values()));
        let by_effects = effects.clone().count() > 0
            && effects.clone().all(|it| self.cannot_gain(it))
            && arms.clone().all(|it| it.verdict != Verdict::Better);
        answer.trial.is_some() && (by_effects || arms.clone().all(|it| self.cannot_gain(it)))
    }

    fn all_of(&mut self, axes: &Axes, effort: u32) -> Asked<Survey> {
        let answer =
            self.ask(Aim::Survey, &Star { others: combinations(axes), ..Star::default() }, effort)?;
        if lacks_ratios(&answer) {
            return self.knock_out(self.gainers(&answer), effort);
        }
        let (ranked, rules_out_gain) = (self.ranked(&answer), self.rules_out_gain(&answer));
        let (least, best_seen) = ranked[0].clone();
        if rules_out_gain || best_seen.is_empty() {
            return Ok(Survey { leader: Choice::new(), best_seen, rules_out_gain });
        }
        let is_rival =
            |it: &Choice| answer.others.get(it).is_some_and(|link| self.may_beat(link, least));
        let rivals = ranked.into_iter().skip(1).map(|it| it.1).filter(is_rival).collect();
        Ok(Survey {
            leader: self.race(best_seen.clone(), rivals, false, effort)?,
            best_seen,
            rules_out_gain,
        })
    }

    /// For knobs with several values, or that do not all build: each option alone, and then the best of
    /// each knob with those of the others.
    fn one_by_one(&mut self, axes: &Axes, effort: u32) -> Asked<Survey> {
        let singles = axes.iter().flatten().map(|option| Choice::from([*option])).collect();
        let alone = self.ask(Aim::Survey, &Star { others: singles, ..Star::default() }, effort)?;
        if lacks_ratios(&alone) {
            let (gainers, mut together) = (self.gainers(&alone), Choice::new());
            for axis in axes {
                let own = gainers.iter().filter(|it| axis.iter().any(|option| it.contains(option)));
                together.extend(self.knock_out(own.cloned().collect(), effort)?.leader);
            }
            return Ok(Survey {
                leader: together,
                best_seen: gainers[0].clone(),
                rules_out_gain: false,
            });
        }
        let (mut finalists, mut swaps) = (Axes::new(), Vec::new());
        for axis in axes {
            let timed =
                axis.iter().filter_map(|it| Some((*it, alone.others.get(&Choice::from([*it]))?)));
            let mut timed =
                Vec::from_iter(timed.filter(|(_, link)| link.verdict != Verdict::Worse));
            timed.sort_by(|a, b| self.loss(a.1).total_cmp(&self.loss(b.1)));
            let Some((best, link)) = timed.first().copied() else { continue };
            finalists.push(vec![best]);
            let second = timed.get(1).filter(|it| self.may_beat(it.1, self.loss(link)));
            swaps.extend(second.map(|it| [best, it.0]));
        }
        let rules_out_gain = self.rules_out_gain(&alone);
        if finalists.is_empty() {
            return Ok(Survey { leader: Choice::new(), best_seen: Choice::new(), rules_out_gain });
        }
        let mut star = screen(&finalists);
        if size_of(&finalists) <= FEW {
            star = Star { others: combinations(&finalists), ..Star::default() };
        }
        let mut together = self.ask(Aim::Survey, &star, effort)?;
        if together.trial.is_none() {
            together = self.ask(Aim::Survey, &Star { is_screen: false, ..star }, effort)?;
        }
        let survey = self.by_effects(&together, &swaps, effort)?;
        Ok(Survey { rules_out_gain: rules_out_gain && survey.rules_out_gain, ..survey })
    }

    /// The leader turns each knob that gains on average. Each of the `swaps` is an option, and another
    /// of its knob that may be better.
    fn by_effects(&mut self, answer: &Answer, swaps: &[[usize; 2]], effort: u32) -> Asked<Survey> {
        if lacks_ratios(answer) {
            return self.knock_out(self.gainers(answer), effort);
        }
        let ranked = self.ranked(answer);
        let mut gains = fit(&ranked);
        gains.retain(|_, loss| *loss < -self.trifle());
        let (leader, best_seen) = (Choice::from_iter(gains.keys().copied()), ranked[0].1.clone());
        // Where knobs interact, an arm may do better than their effects add up to.
        let expected = gains.values().sum::<f64>() - self.trifle();
        let doubts_leader = answer
            .others
            .get(&leader)
            .is_some_and(|it| self.loss(it) > expected + 4.0 * self.trifle());
        let ahead = ranked
            .into_iter()
            .filter(|it| (it.0 < expected || doubts_leader) && beats(answer, &it.1));
        let swapped = swaps
            .iter()
            .filter(|it| leader.contains(&it[0]))
            .map(|it| &leader ^ &Choice::from(*it));
        let rivals = ahead.take(2).map(|it| it.1).chain(swapped).collect();
        let rules_out_gain = self.rules_out_gain(answer);
        Ok(Survey { leader: self.race(leader, rivals, true, effort)?, best_seen, rules_out_gain })
    }

    /// The arms that have beaten the baseline.
    fn gainers(&self, answer: &Answer) -> Vec<Choice> {
        self.ranked(answer).into_iter().map(|it| it.1).filter(|it| beats(answer, it)).collect()
    }

    /// Goes by verdicts alone. The first leads, meets each of the others, and yields to one that beats it.
    fn knock_out(&mut self, mut left: Vec<Choice>, effort: u32) -> Asked<Survey> {
        let mut leader = left.first().cloned().unwrap_or_default();
        left.retain(|it| *it != leader);
        while !left.is_empty() {
            let others = Vec::from_iter(left.drain(..left.len().min(MOST_RIVALS)));
            let star = Star { centre: leader.clone(), others, ..Star::default() };
            let race = self.ask(Aim::Race, &star, effort)?;
            let has_failed = race.trial.is_none();
            let mut ahead = star.others.into_iter().filter(|it| has_failed || beats(&race, it));
            leader = ahead.next().unwrap_or(leader);
            left.extend(ahead);
        }
        Ok(Survey { best_seen: leader.clone(), leader, rules_out_gain: false })
    }

    /// Times the leader and its rivals afresh. If it `needs_proof`, a rival does not win by looking better.
    fn race(
        &mut self,
        leader: Choice,
        mut rivals: Vec<Choice>,
        needs_proof: bool,
        effort: u32,
    ) -> Asked<Choice> {
        rivals.retain(|rival| *rival != leader);
        rivals.truncate(MOST_RIVALS);
        let Some(first) = rivals.first().cloned() else { return Ok(leader) };
        let star = Star { centre: leader.clone(), others: rivals, ..Star::default() };
        let answer = self.ask(Aim::Race, &star, effort)?;
        if answer.trial.is_none() {
            return Ok(first);
        }
        let wins = |link: &Link| {
            link.verdict == Verdict::Better || !needs_proof && self.loss(link) < -self.trifle()
        };
        let winners = answer.others.iter().filter(|(_, link)| wins(link));
        let best = winners.min_by(|a, b| self.loss(a.1).total_cmp(&self.loss(b.1)));
        Ok(best.map_or(leader, |(choice, _)| choice.clone()))
    }
}
