//! What a cohort claims, with which `provenance.json` opens.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{Arm, Better, Comparison, Gate, Plan, Results, Verdict};

const MOST_CLAIMED: usize = 20;

/// The question and its answer, repeated from the plan and the results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Claim {
    pub question: Option<String>,
    /// Each with what sets it apart from its base.
    pub arms: Vec<Arm>,
    pub gate: Option<Gate>,
    /// The worst first, and at most 20.
    pub comparisons: Vec<Claimed>,
    /// How many more `results.json` has.
    pub further_comparisons: u64,
}

/// The fields of a comparison that say what it found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Claimed {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub arm: String,
    pub against: String,
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// Where the verdict goes by the totals: `total_ratio` and `total_interval`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_ratio: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_interval: Option<[f64; 2]>,
    /// Where there is no ratio.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference_interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

impl Claim {
    pub fn of(plan: &Plan, results: &Results) -> Claim {
        let mut rows = Vec::from_iter(&results.comparisons);
        rows.sort_by(|a, b| a.worst_first(b));
        let claimed = |row: &&Comparison| Claimed {
            case: row.case.to_string(),
            benchmark: row.benchmark.clone(),
            metric: row.metric.to_string(),
            arm: row.arm.to_string(),
            against: row.against.to_string(),
            estimate: row.estimate,
            interval: row.interval,
            total_ratio: row.total_interval.and(row.total_ratio),
            total_interval: row.total_interval,
            difference_interval: row.difference_interval,
            verdict: row.verdict,
        };
        Claim {
            question: plan.question.clone(),
            arms: plan.arms.clone(),
            gate: results.gate,
            comparisons: rows.iter().take(MOST_CLAIMED).map(claimed).collect(),
            further_comparisons: rows.len().saturating_sub(MOST_CLAIMED) as u64,
        }
    }
}

impl Comparison {
    /// What trips the gate comes first; then the order is by verdict, and by the estimated loss.
    /// Sealed claims are held to this order, so it cannot change.
    pub fn worst_first(&self, other: &Comparison) -> Ordering {
        const VERDICTS: [Verdict; 4] =
            [Verdict::Worse, Verdict::Failed, Verdict::Inconclusive, Verdict::Equivalent];
        let rank = |row: &Comparison| {
            let verdict = VERDICTS.iter().position(|verdict| *verdict == row.verdict);
            (row.gate != Some(Gate::Tripped), verdict.unwrap_or(VERDICTS.len()))
        };
        let loss = |row: &Comparison| match (row.change(), row.better) {
            (Some(ratio), Better::Lower) => ratio,
            (Some(ratio), Better::Higher) => 1.0 / ratio,
            // A loss from or to 0 is beyond any ratio.
            (None, _) if row.verdict == Verdict::Worse => f64::INFINITY,
            (None, _) => 1.0,
        };
        rank(self).cmp(&rank(other)).then(loss(other).total_cmp(&loss(self)))
    }
}
