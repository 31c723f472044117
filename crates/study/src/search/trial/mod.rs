//! What `tune` and `ablate` share: asking for probes whose arms are sets, and reading their answers.

mod arms;
mod observe;

pub use arms::{Settings, names_in, put_arms};
pub use observe::{Observed, observe};

use std::collections::BTreeMap;

use oneknob_format::records::{Aim, Better, Choice, Link, Measured, Studied, Trial, Verdict};

use super::study::Pace;
use super::{HARDER, Next};

/// A confirmation that is still open is tried twice more.
const MOST_EFFORT: u32 = HARDER * HARDER;
pub(super) const MOST_CONFIRMATIONS: usize = 8;

#[derive(Clone, Debug)]
pub struct Request {
    pub aim: Aim,
    /// Each with the place of the arm that it is compared with. The baseline comes first.
    pub arms: Vec<(Choice, Option<usize>)>,
    /// The place of the arm that the last ones are compared with.
    pub centre: usize,
    /// The arms are those of a `screen` of all their options.
    pub is_screen: bool,
    pub pace: Pace,
}

/// The `centre` is compared with the `base`, and each of the `others` with the centre.
#[derive(Clone, Default)]
pub(super) struct Star {
    pub base: Choice,
    pub centre: Choice,
    pub others: Vec<Choice>,
    pub is_screen: bool,
    /// An earlier probe has compared the centre with the base, so only the others are worth a new one.
    pub is_centre_known: bool,
}

/// What a probe showed of a star. An arm that does not build or verify has no link.
#[derive(Default)]
pub(super) struct Answer<'a> {
    pub centre: Option<Link>,
    /// The base is among them too.
    pub others: BTreeMap<Choice, Link>,
    pub trial: Option<&'a Trial>,
}

impl Answer<'_> {
    /// The centre against one of the others.
    pub fn over(&self, other: &Choice) -> Option<Measured> {
        let is_base = self.trial?.arms[0].choice == *other;
        let link = if is_base { self.centre? } else { self.others.get(other)?.reversed() };
        Some(self.measured(link))
    }

    pub fn measured(&self, link: Link) -> Measured {
        Measured { link, probe: self.trial.map(|it| it.path.clone()).unwrap_or_default() }
    }
}

pub(super) enum Halt {
    Needs(Request),
    /// The record's probes are of another search.
    Astray,
    /// A probe failed, and no arm can be left out to mend that.
    Failed,
}

pub(super) type Asked<T> = Result<T, Halt>;

/// Hands a rule the recorded probes in turn.
pub(super) struct Asker<'a> {
    pub study: &'a Studied,
    /// A choice counts as unusable if one that it holds is.
    pub failures_spread: bool,
    trials: &'a [Trial],
    asked: usize,
    /// In how many probes each choice has failed.
    failures: BTreeMap<Choice, u32>,
}

impl<'a> Asker<'a> {
    pub fn new(study: &'a Studied, trials: &'a [Trial]) -> Asker<'a> {
        Asker { study, failures_spread: false, trials, asked: 0, failures: BTreeMap::new() }
    }

    /// A choice that has failed even once is never a candidate.
    pub fn is_usable(&self, choice: &Choice) -> bool {
        !self.failures.keys().any(|it| it == choice || self.failures_spread && it.is_subset(choice))
    }

    /// A confirmation calls a knob or a part needed if the others fail without it. One failure may be
    /// chance, so it asks for a second.
    fn is_worth_timing(&self, aim: Aim, other: &Choice) -> bool {
        self.is_usable(other) || aim == Aim::Confirm && self.failures.get(other) == Some(&1)
    }

    /// Asks again without the arms that fail, until the others have been timed. A screen has no
    /// answer without all its arms.
    pub fn ask(&mut self, aim: Aim, star: &Star, effort: u32, margin: f64) -> Asked<Answer<'a>> {
        while self.is_usable(&star.centre) {
            let request = self.request(aim, star, effort, margin);
            if request.arms.len() == 1 + if star.is_centre_known { request.centre } else { 0 } {
                break;
            }
            let is_screen = request.is_screen;
            let Some(trial) = self.trials.get(self.asked) else { return Err(Halt::Needs(request)) };
            let arms = trial.arms.iter().map(|arm| (arm.choice.clone(), arm.against));
            if trial.purpose != aim || !arms.eq(request.arms) {
                return Err(Halt::Astray);
            }
            self.asked += 1;
            if trial.failure.is_none() {
                return Ok(answer(star, trial));
            }
            let blamed = trial.arms.iter().filter(|arm| arm.unusable.is_some());
            if blamed.clone().count() == 0 || trial.arms[0].unusable.is_some() {
                return Err(Halt::Failed);
            }
            blamed.for_each(|arm| *self.failures.entry(arm.choice.clone()).or_default() += 1);
            if is_screen {
                break;
            }
        }
        Ok(Answer::default())
    }

    fn request(&self, aim: Aim, star: &Star, effort: u32, margin: f64) -> Request {
        let mut arms = vec![(star.base.clone(), None)];
        arms.extend((star.centre != star.base).then(|| (star.centre.clone(), Some(0))));
        let centre = arms.len() - 1;
        for other in star.others.iter().filter(|it| self.is_worth_timing(aim, it)) {
            if arms.iter().all(|(choice, _)| choice != other) {
                arms.push((other.clone(), Some(centre)));
            }
        }
        // However many candidates are tried, the shares 1/2, 1/6, 1/12, ... add up to less than 1.
        let earlier = self.trials[..self.asked].iter();
        let k = 1 + earlier.filter(|it| it.purpose == aim && it.failure.is_none()).count();
        let share = if matches!(aim, Aim::Confirm | Aim::Holdout) { k * (k + 1) } else { 1 };
        let pace = Pace { alpha: (1.0 - self.study.confidence) / share as f64, margin, effort };
        let is_screen = star.is_screen && star.others.iter().all(|it| self.is_usable(it));
        Request { aim, arms, centre, is_screen, pace }
    }

    /// The next step, from how a rule's walk has stopped. `None` if the record is not of this search.
    pub fn conclude<R>(&self, stop: Asked<()>, record: R) -> Option<Next<Request, R>> {
        match stop {
            Err(Halt::Needs(request)) => Some(Next::Probe(request)),
            Err(Halt::Astray) => None,
            Ok(()) | Err(Halt::Failed) => {
                (self.asked == self.trials.len()).then_some(Next::End(record))
            }
        }
    }

    /// The direction of the metric, once a probe has had results.
    pub fn better(&self) -> Better {
        let goal = oneknob_format::records::goal_of(&self.trials[..self.asked]);
        goal.map_or(Better::Lower, |goal| goal.better)
    }
}

fn answer<'a>(star: &Star, trial: &'a Trial) -> Answer<'a> {
    let links = trial.arms.iter().filter_map(|arm| Some((arm.choice.clone(), arm.link?)));
    let mut others = BTreeMap::from_iter(links);
    let centre = others.remove(&star.centre);
    others.extend(centre.map(|link| (star.base.clone(), link.reversed())));
    Answer { centre, others, trial: Some(trial) }
}

/// The effort of the next attempt, unless this was the last.
pub(super) fn harder(effort: u32) -> Option<u32> {
    (effort < MOST_EFFORT).then_some(effort * HARDER)
}

/// How much worse an arm looks, as a logarithm. Without a ratio, only its verdict tells.
pub(super) fn loss(link: &Link, better: Better) -> f64 {
    match (link.estimate, link.verdict) {
        (Some(ratio), _) => loss_of(ratio, better),
        (None, Verdict::Worse) => 1.0,
        (None, Verdict::Better) => -1.0,
        (None, _) => 0.0,
    }
}

/// The least loss that its interval allows.
pub(super) fn least_loss(link: &Link, better: Better) -> f64 {
    match link.interval {
        Some([low, high]) => loss_of(low, better).min(loss_of(high, better)),
        None if link.verdict == Verdict::Inconclusive => f64::NEG_INFINITY,
        None => loss(link, better),
    }
}

fn loss_of(ratio: f64, better: Better) -> f64 {
    if better == Better::Lower { libm::log(ratio) } else { -libm::log(ratio) }
}
