//! How a benchmark's figures change from base to variant in a few glances, and whether two such
//! changes are alike.

use std::collections::BTreeMap;

use oneknob_stats::mean;

/// Two changes are alike if neither ratio is this many times the other.
const ALIKE: f64 = 1.2;
/// Means that are this many standard errors apart are not so by chance, though a large suite is
/// looked at after each glance.
const ERRORS: f64 = 6.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Alike,
    /// They differ so far, but chance may explain that.
    Unsure,
    Unlike,
}

/// By metric, the logarithm of a benchmark's figure in each glance at the base and at the variant.
#[derive(Default)]
pub struct Changes(BTreeMap<String, [Vec<f64>; 2]>);

impl Changes {
    pub fn add(&mut self, side: usize, figures: BTreeMap<String, f64>) {
        for (metric, figure) in figures {
            let logarithm = figure.abs().max(f64::MIN_POSITIVE).ln();
            self.0.entry(metric).or_default()[side].push(logarithm);
        }
    }

    /// That of the least alike metric. One with no glances counts as unchanged.
    pub fn likeness(&self, other: &Changes) -> Likeness {
        let of = |metric: &String| {
            let none = Some(Change::default());
            match [self, other].map(|all| all.0.get(metric).map_or(none, Change::of)) {
                [Some(a), Some(b)] => a.likeness(b),
                [None, None] => Likeness::Alike,
                _ => Likeness::Unlike,
            }
        };
        self.0.keys().chain(other.0.keys()).map(of).max().unwrap_or(Likeness::Alike)
    }
}

/// Logarithms of ratios. A busy host hardly moves that of the least figures, but only the mean shows
/// a change that some processes escape.
#[derive(Clone, Copy, Default)]
struct Change {
    least: f64,
    mean: f64,
    variance_of_mean: f64,
}

impl Change {
    /// Nothing if just one side has figures.
    fn of([base, variant]: &[Vec<f64>; 2]) -> Option<Change> {
        let least = |all: &[f64]| all.iter().copied().reduce(f64::min);
        let each = Vec::from_iter(base.iter().zip(variant).map(|(base, variant)| variant - base));
        let count = each.len() as f64;
        let (least, mean) = (least(variant)? - least(base)?, mean(&each));
        let squares: f64 = each.iter().map(|it| (it - mean).powi(2)).sum();
        let variance_of_mean = squares / count / (count - 1.0).max(1.0);
        Some(Change { least, mean, variance_of_mean })
    }

    fn likeness(self, other: Change) -> Likeness {
        let (by_least, by_mean) =
            ((self.least - other.least).abs(), (self.mean - other.mean).abs());
        let error = (self.variance_of_mean + other.variance_of_mean).sqrt();
        if by_mean > ALIKE.ln().max(ERRORS * error) {
            Likeness::Unlike
        } else if by_least.max(by_mean) > ALIKE.ln() {
            Likeness::Unsure
        } else {
            Likeness::Alike
        }
    }
}
