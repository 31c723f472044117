//! What keeps a run from counting as qualified. In a diagnostic run the same things are warnings.

use super::Facts;
use super::Timed;
use super::figures::{and_more, role_of, subject};
use crate::cohort::format::{
    ArmRole, Comparison, HOST_SLACK_NS, HostLimits, HostUse, Qualification, Verdict, Warning,
    WarningKind,
};
use crate::text::{count, percent};

pub(super) fn doubts(facts: &Facts, cases: &[Timed], comparisons: &[Comparison]) -> Vec<Warning> {
    let (plan, mut doubts) = (facts.plan, Vec::new());
    let mut doubt = |kind, case: Option<&String>, message| {
        doubts.push(Warning { kind, case: case.cloned(), message })
    };
    for row in comparisons.iter().filter(|row| role_of(plan, row) == Some(ArmRole::Control)) {
        if matches!(row.verdict, Verdict::Better | Verdict::Worse) {
            let subject = subject(&row.case, row.benchmark.as_deref(), &row.metric);
            let message = format!(
                "{subject}: the control {} came out {} than {}, which it is the same as",
                row.arm, row.verdict, row.against
            );
            doubt(WarningKind::Control, Some(&row.case), message);
        }
    }
    for task in &plan.tasks {
        let done = facts.tasks.get(&task.id);
        let links = done
            .as_ref()
            .and_then(|done| done.receipt.source.as_ref())
            .map(|it| &it.unpinned_links);
        if let Some(links) = links.filter(|links| !links.is_empty()) {
            let message = format!(
                "source {} has links to what is not pinned: {}",
                task.name,
                links.join(", ")
            );
            doubt(WarningKind::Source, None, message);
        }
    }
    if plan.qualification == Qualification::Qualified {
        if let Some(cwd) =
            plan.commands().find(|it| it.runs_outside()).and_then(|it| it.cwd.as_ref())
        {
            doubt(
                WarningKind::Source,
                None,
                format!("a command runs in {cwd}, which is not pinned"),
            );
        }
        for timed in cases.iter().filter(|it| it.ending.is_some() && it.history.host.cpu_ns == 0) {
            let message = format!("the host did not tell its CPU use in case {}", timed.case.id);
            doubt(WarningKind::Host, Some(&timed.case.id), message);
        }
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
    let of_limit = |(limit, overall): (usize, Option<Excess>)| {
        let over = by_case.iter().filter_map(|(id, all)| Some((*id, all[limit].as_ref()?)));
        let (case, message) = match over.clone().max_by(|a, b| a.1.size.total_cmp(&b.1.size)) {
            Some((id, worst)) if cases.len() == 1 => (Some(id), worst.words.clone()),
            Some((id, worst)) => {
                (Some(id), format!("{}: in case {id}{}", worst.words, and_more(over.count() - 1)))
            }
            None => (None, overall?.words),
        };
        Some(Warning { kind: WarningKind::Host, case: case.map(str::to_owned), message })
    };
    excesses(limits, &whole).into_iter().enumerate().filter_map(of_limit).collect()
}

struct Excess {
    size: f64,
    words: String,
}

/// One place for each limit.
fn excesses(limits: &HostLimits, used: &HostUse) -> [Option<Excess>; 5] {
    let share = |what: &str, ns: f64, key: &str, limit: f64| {
        (ns > limit * used.cpu_ns as f64 + HOST_SLACK_NS).then(|| {
            let (size, limit) = (100.0 * ns / used.cpu_ns as f64, percent(limit));
            Excess {
                size,
                words: format!("{what} {size:.0}% of all CPU time (`{key}` is {limit})"),
            }
        })
    };
    let total = |what: &str, noun, found: u64, key: &str, limit: u64| {
        (found > limit).then(|| Excess {
            size: found as f64,
            words: format!("{what} {} (`{key}` is {limit})", count(found, noun)),
        })
    };
    let (other, throttled) = (used.other_cpu_ns as f64, used.throttle_events);
    let most_throttled = limits.max_throttle_events;
    [
        share("other processes used", other, "max_other_cpu", limits.max_other_cpu),
        share("the hypervisor took", used.steal_ns as f64, "max_steal", limits.max_steal),
        total("the host swapped", "page", used.swap_pages, "max_swap_pages", limits.max_swap_pages),
        total("the CPU was throttled", "time", throttled, "max_throttle_events", most_throttled),
        (used.on_battery && !limits.allow_battery)
            .then(|| Excess { size: 1.0, words: "the host ran on its battery".to_owned() }),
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
