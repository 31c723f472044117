//! The claim that opens `provenance.json`, against the plan and the results.

use oneknob_format::cohort::{PLAN, RESULTS};
use oneknob_format::records::{Claim, Verdict};

use super::evidence::Evidence;
use super::findings::{Checked, demand, wrong};

pub fn check(Evidence { plan, results, .. }: &Evidence, stated: Option<&Claim>) -> Checked {
    let Some(stated) = stated else {
        // The first release wrote none.
        return if results.rules < 2 { Ok(()) } else { Err(wrong!(Claim => "it lacks `claim`")) };
    };
    let ours = Claim::of(plan, results);
    for (field, agrees, record) in [
        ("question", stated.question == ours.question, PLAN),
        ("arms", stated.arms == ours.arms, PLAN),
        ("gate", stated.gate == ours.gate, RESULTS),
        ("comparisons", stated.comparisons == ours.comparisons, RESULTS),
        ("further_comparisons", stated.further_comparisons == ours.further_comparisons, RESULTS),
    ] {
        demand!(agrees, Claim => "`claim.{field}` disagrees with {record}");
    }
    Ok(())
}

/// For a drill: the check of a claim whose worst comparison has another verdict.
pub fn with_other_verdict(evidence: &Evidence) -> Option<Checked> {
    let mut forged = Claim::of(&evidence.plan, &evidence.results);
    let verdict = &mut forged.comparisons.first_mut()?.verdict;
    *verdict = if *verdict == Verdict::Better { Verdict::Worse } else { Verdict::Better };
    Some(check(evidence, Some(&forged)))
}
