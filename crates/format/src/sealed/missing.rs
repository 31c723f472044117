//! The cases of a failed run that have no figures.

use std::collections::HashSet;

use crate::records::{Plan, Results, RunStatus, Verdict};

/// The cases with no result. `results.json` gives all their comparisons the verdict `failed`.
#[derive(Default)]
pub struct Missing {
    /// Those with a failure of their own, or of a task that they need. In the plan's order.
    pub failed: Vec<String>,
    /// Those that were left out because the run stopped. In the plan's order.
    pub not_timed: Vec<String>,
    left_out: HashSet<String>,
}

impl Missing {
    pub fn of(plan: &Plan, results: &Results) -> Missing {
        if results.status == RunStatus::Complete {
            return Missing::default();
        }
        let mut timed: HashSet<&str> = results.arms.iter().map(|row| &*row.case).collect();
        for row in results.comparisons.iter().filter(|row| row.verdict == Verdict::Failed) {
            timed.remove(&*row.case);
        }
        let failures = results.failures.iter();
        let is_void = failures.clone().any(|it| it.task.is_none() && it.case.is_none());
        let blamed: HashSet<_> = failures.clone().filter_map(|it| it.case.as_ref()).collect();
        let mut broken: HashSet<_> = failures.filter_map(|it| it.task.as_ref()).collect();
        for task in &plan.tasks {
            if task.needs.iter().any(|need| broken.contains(need)) {
                broken.insert(&task.id);
            }
        }
        let mut missing = Missing::default();
        for case in plan.cases.iter().filter(|case| !timed.contains(&*case.id)) {
            let mut needs = case.all_setups().flat_map(|it| it.needs.iter().chain(&it.model));
            match is_void || blamed.contains(&case.id) || needs.any(|it| broken.contains(it)) {
                true => missing.failed.push(case.id.clone()),
                false => missing.not_timed.push(case.id.clone()),
            }
        }
        missing.left_out = missing.not_timed.iter().cloned().collect();
        missing
    }

    pub fn is_not_timed(&self, case: &str) -> bool {
        self.left_out.contains(case)
    }
}
