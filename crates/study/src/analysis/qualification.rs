//! What keeps a run from counting as qualified. In a diagnostic run the same things are warnings.

use oneknob_format::records::Excess;
use oneknob_format::records::{
    ArmRole, Comparison, HOST_SLACK_NS, HostLimits, HostUse, Qualification, Verdict, Warning,
};
use oneknob_format::remarks;

use super::figures::role_of;
use super::{Facts, Timed};

pub(super) fn doubts(facts: &Facts, cases: &[Timed], comparisons: &[Comparison]) -> Vec<Warning> {
    let plan = facts.plan;
    let controls = comparisons.iter().filter(|row| role_of(plan, row) == Some(ArmRole::Control));
    let differing = controls.filter(|row| matches!(row.verdict, Verdict::Better | Verdict::Worse));
    let mut doubts: Vec<_> = differing.map(remarks::control_differs).collect();
    doubts.extend(plan.tasks.iter().filter_map(|task| {
        let links = &facts.tasks.get(&task.id)?.receipt.source.as_ref()?.unpinned_links;
        (!links.is_empty()).then(|| remarks::unpinned_links(&task.name, links))
    }));
    if plan.qualification == Qualification::Qualified {
        doubts.extend(plan.outside_directory().map(remarks::unpinned_directory));
        doubts.extend(remarks::outside_data(&facts.outside));
        let unwatched =
            cases.iter().filter(|it| it.ending.is_some() && it.history.host.cpu_ns == 0);
        doubts.extend(unwatched.map(|timed| remarks::unwatched(&timed.case.id)));
    }
    let used: Vec<_> = cases.iter().map(|timed| (&*timed.case.id, &timed.history.host)).collect();
    doubts.extend(disturbances(&plan.host, &used));
    doubts
}

/// A line for each limit that the host went past, with the case in which it went furthest. The whole
/// run is held against it too, since the slack for the kernel's ticks can cover all of a short case.
fn disturbances(limits: &HostLimits, cases: &[(&str, &HostUse)]) -> Vec<Warning> {
    let mut whole = HostUse::default();
    cases.iter().for_each(|(_, used)| whole.add(used));
    let by_case: Vec<_> = cases.iter().map(|(id, used)| (*id, excesses(limits, used))).collect();
    let of_limit = |(limit, overall): (usize, Option<(f64, Excess)>)| {
        let over = by_case.iter().filter_map(|(id, all)| Some((*id, all[limit]?)));
        let worst = over.clone().max_by(|(_, (a, _)), (_, (b, _))| a.total_cmp(b));
        let (_, excess) = worst.map(|(_, excess)| excess).or(overall)?;
        Some(remarks::disturbed(excess, worst.map(|(id, _)| id), over.count(), cases.len()))
    };
    excesses(limits, &whole).into_iter().enumerate().filter_map(of_limit).collect()
}

/// One place for each limit, with the size of an excess.
fn excesses(limits: &HostLimits, used: &HostUse) -> [Option<(f64, Excess)>; 5] {
    let share = |excess: fn(f64, f64) -> Excess, ns: f64, limit: f64| {
        let size = 100.0 * ns / used.cpu_ns as f64;
        (ns > limit * used.cpu_ns as f64 + HOST_SLACK_NS).then(|| (size, excess(size, limit)))
    };
    let total = |excess: fn(u64, u64) -> Excess, found: u64, limit: u64| {
        (found > limit).then(|| (found as f64, excess(found, limit)))
    };
    [
        share(Excess::OtherCpu, used.other_cpu_ns as f64, limits.max_other_cpu),
        share(Excess::Steal, used.steal_ns as f64, limits.max_steal),
        total(Excess::Swap, used.swap_pages, limits.max_swap_pages),
        total(Excess::Throttled, used.throttle_events, limits.max_throttle_events),
        (used.on_battery && !limits.allow_battery).then_some((1.0, Excess::Battery)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(cases: &[(&str, &HostUse)]) -> Vec<String> {
        disturbances(&HostLimits::default(), cases).into_iter().map(|it| it.message).collect()
    }

    #[test]
    fn each_limit_is_held_against_its_own_total() {
        let quiet =
            HostUse { cpu_ns: 10_000_000_000, other_cpu_ns: 900_000_000, ..HostUse::default() };
        assert_eq!(said(&[("a", &quiet)]), [""; 0]);
        let disturbed = [
            (
                HostUse { other_cpu_ns: 2_500_000_000, ..quiet.clone() },
                "other processes used 25% of",
            ),
            (HostUse { steal_ns: 500_000_000, ..quiet.clone() }, "the hypervisor took 5% of"),
            (HostUse { swap_pages: 3, ..quiet.clone() }, "the host swapped 3 pages"),
            (HostUse { throttle_events: 1, ..quiet.clone() }, "the CPU was throttled 1 time "),
            (HostUse { on_battery: true, ..quiet.clone() }, "the host ran on its battery"),
        ];
        for (used, expected) in disturbed {
            let found = said(&[("a", &used), ("b", &quiet), ("c", &used)]);
            assert!(found.len() == 1 && found[0].starts_with(expected), "{found:?}");
            assert!(found[0].ends_with("in case c and 1 more"), "{found:?}");
        }
    }

    #[test]
    fn short_cases_do_not_hide_in_the_slack() {
        let short = HostUse { cpu_ns: 20_000_000, other_cpu_ns: 10_000_000, ..HostUse::default() };
        assert_eq!(said(&[("a", &short)]), [""; 0]);
        assert_eq!(
            said(&[("a", &short); 20]),
            ["other processes used 50% of all CPU time (`max_other_cpu` is 10%)"]
        );
    }
}
