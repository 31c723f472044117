//! The check of totals, for what ranks cannot see: a few runs that cost far more than the others.
//!
//! If an arm's time is its base's times some ratio, then each unit's excess over that is as likely
//! to be positive as negative. The sign-flip test asks how often random signs would give the
//! excesses a sum as large as the one that they have. Unlike a rank test, it weighs each by its size.

use std::f64::consts::SQRT_2;

use super::contrast::Ratios;
use super::{Better, Method, Verdict, is_ratio};

/// A total that is this far from the estimate matters to any reader.
const LARGE_GAP: f64 = 0.05;
/// A gap that matters is not passed over for want of proof. One dear run gives a p-value of about
/// 0.16, while two arms that both have dear runs at the same rate seldom get below this.
const LENIENT_LEVEL: f64 = 0.25;
/// Whatever the margin, a smaller gap than this is not looked into.
const LEAST_GAP: f64 = 0.001;

/// When a gap between the total and the estimate counts.
#[derive(Clone, Copy, Debug)]
pub struct Scrutiny {
    /// The level of the test for a gap that is not large.
    pub level: f64,
    /// The loss that a gate allows. A gap that takes the total past it counts as large.
    pub allowed: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Totals {
    pub ratio: f64,
    /// Of the test of `ratio` against the estimate, if there is a gap between them.
    pub p: Option<f64>,
    /// Where that gap counts: an interval of `ratio`, and the verdict that it gives.
    pub rare: Option<([f64; 2], Verdict)>,
}

/// What each unit has of the two totals.
struct Shares {
    ratio: f64,
    ours: Vec<f64>,
    theirs: Vec<f64>,
}

impl Shares {
    /// The sum of the units' excesses over a `supposed` ratio, and the standard deviation that
    /// random signs would give that sum. Both are fractions of the arm's total.
    fn excess_over(&self, supposed: f64) -> (f64, f64) {
        let scale = supposed / self.ratio;
        let excesses = self.ours.iter().zip(&self.theirs).map(|(a, b)| a - scale * b);
        (1.0 - scale, excesses.map(|excess| excess * excess).sum::<f64>().sqrt())
    }
}

impl Method {
    /// `ratios` are those of `arm` to `against`. `None` if the sums overflow.
    pub fn totals(
        &self,
        [arm, against]: [&[f64]; 2],
        ratios: &Ratios,
        scrutiny: Option<Scrutiny>,
    ) -> Option<Totals> {
        let shares = self.shares(arm, against)?;
        let (ratio, estimate) = (shares.ratio, ratios.centre.estimate);
        let agreeing = Some(Totals { ratio, p: None, rare: None });
        let Some((Scrutiny { level, allowed }, ranked)) = scrutiny.zip(ratios.centre.interval)
        else {
            return agreeing;
        };
        let gap = (ratio / estimate).max(estimate / ratio) - 1.0;
        if gap <= self.margin.min(allowed.unwrap_or(f64::MAX)).max(LEAST_GAP) {
            return agreeing;
        }
        let (excess, deviation) = shares.excess_over(estimate);
        let p = libm::erfc(excess.abs() / deviation / SQRT_2) / 2.0;
        let loses = |ratio: f64| allowed.is_some_and(|it| self.loss_sign() * (ratio - 1.0) > it);
        let is_large = gap > LARGE_GAP.max(self.margin) || loses(ratio) && !loses(estimate);
        let counts = p <= level || is_large && p <= LENIENT_LEVEL;
        let rare = counts.then(|| {
            let [low, high] = self.interval_of_total(&shares, ranked, ratio > estimate);
            let is_apart = low > 1.0 || high < 1.0;
            ([low, high], if is_apart { self.direction(low - 1.0) } else { Verdict::Inconclusive })
        });
        Some(Totals { ratio, p: Some(p), rare })
    }

    fn shares(&self, arm: &[f64], against: &[f64]) -> Option<Shares> {
        // A slow run hardly shows in a sum of rates. The times behind them are their reciprocals.
        let reciprocals = |rates: &[f64]| Vec::from_iter(rates.iter().map(|rate| 1.0 / rate));
        let [ours, theirs] = match self.better {
            Better::Lower => [arm, against].map(|values| self.units.sums(values)),
            Better::Higher => [against, arm].map(|rates| self.units.sums(&reciprocals(rates))),
        };
        let [our_total, their_total] = [&ours, &theirs].map(|units| units.iter().sum::<f64>());
        let parts = |units: &[f64], total: f64| units.iter().map(|unit| unit / total).collect();
        Some(Shares {
            ratio: Some(our_total / their_total).filter(|ratio| is_ratio(*ratio))?,
            ours: parts(&ours, our_total),
            theirs: parts(&theirs, their_total),
        })
    }

    /// The interval of the ranks, stretched to the side of the rare runs so that it covers the total.
    /// Its other end follows only once the totals prove a change by themselves.
    fn interval_of_total(&self, shares: &Shares, [low, high]: [f64; 2], rises: bool) -> [f64; 2] {
        // By Hoeffding's inequality, random signs reach so many deviations with at most the chance
        // `level`, however few of the units hold the dear runs.
        let deviations = (2.0 * libm::log(2.0 / self.level)).sqrt();
        let reach = deviations * shares.excess_over(shares.ratio).1;
        let (excess, deviation) = shares.excess_over(1.0);
        let is_proven =
            reach < 1.0 && (if rises { excess } else { -excess }) > deviations * deviation;
        let total = shares.ratio;
        match rises {
            true if is_proven => [low.max(total * (1.0 - reach)), high.max(total * (1.0 + reach))],
            true => [low, high.max(total * (1.0 + reach))],
            false if is_proven => [low.min(total / (1.0 + reach)), high.min(total / (1.0 - reach))],
            false => [low.min(total / (1.0 + reach)), high],
        }
    }
}
