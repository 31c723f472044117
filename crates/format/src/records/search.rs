//! What the records of `bisect`, `tune` and `ablate` have in common.

use serde::{Deserialize, Serialize};

use super::{Ablation, Better, Bisection, Comparison, Digest, Trial, Tuning, Verdict};

/// The record at the top of a search's directory. It is written anew after each probe. Once it has an
/// `outcome`, its SHA-256 is the search's id.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Search {
    Bisect(Bisection),
    Tune(Tuning),
    Ablate(Ablation),
}

impl Search {
    pub fn study(&self) -> &Studied {
        match self {
            Search::Bisect(it) => &it.study,
            Search::Tune(it) => &it.study,
            Search::Ablate(it) => &it.study,
        }
    }

    pub fn has_ended(&self) -> bool {
        match self {
            Search::Bisect(it) => it.outcome.is_some(),
            Search::Tune(it) => it.outcome.is_some(),
            Search::Ablate(it) => it.outcome.is_some(),
        }
    }

    /// The probes of `tune` and `ablate`.
    pub fn trials(&self) -> &[Trial] {
        match self {
            Search::Bisect(_) => &[],
            Search::Tune(it) => &it.probes,
            Search::Ablate(it) => &it.probes,
        }
    }

    /// The path and the id of each probe's cohort.
    pub fn cohorts(&self) -> Vec<(&str, Digest)> {
        match self {
            Search::Bisect(it) => it.probes.iter().map(|it| (&*it.path, it.cohort)).collect(),
            _ => self.trials().iter().map(|it| (&*it.path, it.cohort)).collect(),
        }
    }
}

/// What every probe's manifest is made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Studied {
    /// Of `study.toml`, which lies beside this record.
    pub sha256: Option<Digest>,
    /// The directory that its paths start at.
    pub origin: String,
    /// The knob that holds the revision, or the patch. `tune` has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub knob: String,
    pub confidence: f64,
    pub margin: f64,
    /// Each `--case`.
    pub case_filters: Vec<String>,
    /// `--follow`.
    pub follow: Option<String>,
    /// A change that is proven to lose more than this fraction makes the search exit with 1.
    pub fail_beyond: Option<f64>,
    /// Whether steps are taken from the cache.
    pub cache: bool,
}

impl Studied {
    /// Whether `follow`, if there is one, is the name of the row's case, benchmark or metric.
    pub fn admits(&self, row: &Comparison) -> bool {
        let names = [Some(&*row.case), row.benchmark.as_deref(), Some(&*row.metric)];
        self.follow.is_none() || names.contains(&self.follow.as_deref())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A cause of the change is confirmed. A bisection may have candidates too, for another part of it.
    Found,
    /// The ends are equivalent in all that is compared.
    NoChange,
    Undecided,
}

/// An arm of a probe against its base, in what is followed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Link {
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// By the study's margin. The cohort's own may be wider, so that it ends sooner.
    pub verdict: Verdict,
}

impl Link {
    pub fn is_change(&self) -> bool {
        matches!(self.verdict, Verdict::Better | Verdict::Worse)
    }

    pub fn is_no_change(&self) -> bool {
        matches!(self.verdict, Verdict::Equivalent | Verdict::Untouched)
    }

    /// The base against the arm.
    pub fn reversed(&self) -> Link {
        let verdict = match self.verdict {
            Verdict::Better => Verdict::Worse,
            Verdict::Worse => Verdict::Better,
            other => other,
        };
        let interval = self.interval.map(|[low, high]| [1.0 / high, 1.0 / low]);
        Link { estimate: self.estimate.map(f64::recip), interval, verdict }
    }

    /// Whether it is proven to lose more than this fraction.
    pub fn loses_beyond(&self, allowed: f64, better: Better) -> bool {
        match (self.interval, better) {
            (Some([low, _]), Better::Lower) => low - 1.0 > allowed,
            (Some([_, high]), Better::Higher) => 1.0 - high > allowed,
            (None, _) => self.verdict == Verdict::Worse,
        }
    }
}
