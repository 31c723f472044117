//! Contrasts: weights over arms, estimated over units. One piece of arithmetic serves them all.

use super::signed_rank::Walsh;
use super::{Better, Units, Verdict, is_ratio, median, range};

/// Each arm's weight, and its value in every round. A comparison is (+1, -1), and an interaction
/// (+1, -1, -1, +1).
pub type Contrast<'a> = [(f64, &'a [f64])];

/// How a contrast is to be judged.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    pub units: Units,
    /// The chance of a wrong interval that this one contrast may take.
    pub level: f64,
    /// The chance that a one-sided bound on a loss is wrong.
    pub risk: f64,
    pub margin: f64,
    pub better: Better,
    /// The values repeat exactly, so any difference is a verdict.
    pub exact: bool,
}

/// Where the centre of some values lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Centre {
    pub estimate: f64,
    pub interval: Option<[f64; 2]>,
    /// Each end is a one-sided bound.
    pub bounds: Option<[f64; 2]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ratios {
    /// In each round.
    pub rounds: Vec<f64>,
    pub centre: Centre,
    pub verdict: Verdict,
}

impl Ratios {
    pub fn median(&self) -> f64 {
        median(&self.rounds)
    }

    pub fn range(&self) -> [f64; 2] {
        range(&self.rounds)
    }

    pub fn logs(&self) -> Vec<f64> {
        logs(&self.rounds)
    }
}

fn logs(ratios: &[f64]) -> Vec<f64> {
    ratios.iter().map(|ratio| libm::log(*ratio)).collect()
}

impl Method {
    /// The product of the arms' values, each to the power of its weight. `None` if a value is 0 or
    /// less. There must be a whole block.
    pub fn ratios(&self, contrast: &Contrast) -> Option<Ratios> {
        let in_round = |round: usize| {
            let mut sides = [1.0, 1.0];
            for (weight, values) in contrast {
                let value = Some(values[round]).filter(|value| *value > 0.0)?;
                sides[usize::from(*weight < 0.0)] *= libm::pow(value, weight.abs());
            }
            Some(sides[0] / sides[1]).filter(|ratio| is_ratio(*ratio))
        };
        let rounds: Vec<f64> = (0..contrast[0].1.len()).map(in_round).collect::<Option<_>>()?;
        let centre = if self.exact {
            self.centre(&rounds)
        } else {
            let Centre { estimate, interval, bounds } = self.centre(&logs(&rounds));
            let [interval, bounds] = [interval, bounds].map(|ends| Some(ends?.map(libm::exp)));
            Centre { estimate: libm::exp(estimate), interval, bounds }
        };
        Some(Ratios { rounds, centre, verdict: self.verdict_on(centre.interval) })
    }

    /// What the interval of a ratio shows.
    pub fn verdict_on(&self, interval: Option<[f64; 2]>) -> Verdict {
        let edge = 1.0 + self.margin;
        match interval {
            Some([low, high]) if low >= 1.0 / edge && high <= edge => Verdict::Equivalent,
            Some([low, high]) if low > 1.0 || high < 1.0 => self.direction(low - 1.0),
            _ => Verdict::Inconclusive,
        }
    }

    /// The centre of some values, one for each round.
    pub fn centre(&self, rounds: &[f64]) -> Centre {
        if self.exact {
            let ends = [median(rounds); 2];
            return Centre { estimate: ends[0], interval: Some(ends), bounds: Some(ends) };
        }
        let walsh = Walsh::of(&self.units.of(rounds));
        let bounds = walsh.interval((2.0 * self.risk).min(0.99));
        Centre { estimate: walsh.median(), interval: walsh.interval(self.level), bounds }
    }

    /// The verdict on differences, for arms that have no ratio.
    pub fn by_differences(&self, arm: &[f64], against: &[f64]) -> (Centre, Verdict) {
        let beyond = |share| self.centre(&differences(arm, against, share));
        let centre = beyond(0.0);
        let fits_margin = || {
            let lower = 1.0 / (1.0 + self.margin) - 1.0;
            Some(beyond(self.margin).interval?[1] <= 0.0 && beyond(lower).interval?[0] >= 0.0)
        };
        let verdict = match centre.interval {
            _ if fits_margin() == Some(true) => Verdict::Equivalent,
            Some([low, high]) if low > 0.0 || high < 0.0 => self.direction(low),
            _ => Verdict::Inconclusive,
        };
        (centre, verdict)
    }

    /// The verdict on an arm against another, by their ratio if they have one.
    pub fn verdict(&self, arm: &[f64], against: &[f64]) -> Verdict {
        let ratios = self.ratios(&[(1.0, arm), (-1.0, against)]).filter(|_| !self.exact);
        ratios.map_or_else(|| self.by_differences(arm, against).1, |ratios| ratios.verdict)
    }

    /// By how much the arm is worse than a loss of `allowed` would make it: what is proven, and the
    /// one-sided bound.
    pub fn excess(&self, arm: &[f64], against: &[f64], allowed: f64) -> Option<[f64; 2]> {
        let sign = self.loss_sign();
        let beyond = differences(arm, against, sign * allowed).into_iter().map(|it| sign * it);
        let centre = self.centre(&Vec::from_iter(beyond));
        Some([centre.interval?[0], centre.bounds?[1]])
    }

    /// The one-sided bound on the loss, as a fraction of the base.
    pub fn loss_bound(&self, ratios: &Ratios) -> Option<f64> {
        let [low, high] = ratios.centre.bounds?;
        Some(if self.better == Better::Lower { high - 1.0 } else { 1.0 - low })
    }

    /// What turns a rise into a loss.
    pub fn loss_sign(&self) -> f64 {
        if self.better == Better::Lower { 1.0 } else { -1.0 }
    }

    pub(crate) fn direction(&self, change: f64) -> Verdict {
        if self.loss_sign() * change < 0.0 { Verdict::Better } else { Verdict::Worse }
    }
}

/// In each round, `arm` less `against` and a `share` of its size.
pub fn differences(arm: &[f64], against: &[f64], share: f64) -> Vec<f64> {
    arm.iter().zip(against).map(|(arm, base)| arm - (base + share * base.abs())).collect()
}
