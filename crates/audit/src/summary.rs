//! `results.json` as a whole: each case's rows, and all that is said across cases.

use std::collections::{BTreeMap, HashMap};

use oneknob_format::cohort::{RESULTS, SCHEDULE, VISITS};
use oneknob_format::records::{
    ArmRole, Comparison, Failure, HOST_SLACK_NS, HostLimits, HostUse, Metric, MetricOrigin, Model,
    Origin, Plan, Prediction, Qualification, Results, RunStatus, TaskId, Verdict, VisitStatus,
    Work,
};
use oneknob_format::text::nanoseconds_in;

use super::case_visits::CaseVisits;
use super::contents::Contents;
use super::evidence::Evidence;
use super::figures::{self, Rows, same_figures};
use super::findings::same_count;
use super::findings::{Checked, Fault, Findings, demand, wrong};
use super::recompute::Recomputer;
use super::{gates, overall, rerun};

/// How many rows of each list in `results.json` the cases so far have taken, in the plan's order.
#[derive(Default)]
pub struct Taken([usize; 9]);

impl Taken {
    pub fn next<'a>(&mut self, results: &'a Results, case: &str) -> Rows<'a> {
        fn take<'a, T>(all: &'a [T], taken: &mut usize, is_own: impl Fn(&T) -> bool) -> Vec<&'a T> {
            let own = Vec::from_iter(all[*taken..].iter().take_while(|row| is_own(row)));
            *taken += own.len();
            own
        }
        let [a, b, c, d, e, f, g, h, i] = &mut self.0;
        Rows {
            comparisons: take(&results.comparisons, a, |it| it.case == case),
            interactions: take(&results.interactions, b, |it| it.case == case),
            rankings: take(&results.rankings, c, |it| it.case == case),
            arms: take(&results.arms, d, |it| it.case == case),
            unmatched_metrics: take(&results.unmatched_metrics, e, |it| it.case == case),
            unmatched: take(&results.unmatched, f, |it| it.case == case),
            offsets: take(&results.offsets, g, |it| it.case == case),
            effects: take(&results.effects, h, |it| it.case == case),
            joint_effects: take(&results.joint_effects, i, |it| it.case == case),
        }
    }

    /// The case of a row that none took.
    fn left<'a>(&self, results: &'a Results) -> Option<&'a str> {
        let [a, b, c, d, e, f, g, h, i] = self.0;
        (results.comparisons.get(a).map(|it| &*it.case))
            .or(results.interactions.get(b).map(|it| &*it.case))
            .or(results.rankings.get(c).map(|it| &*it.case))
            .or(results.arms.get(d).map(|it| &*it.case))
            .or(results.unmatched_metrics.get(e).map(|it| &*it.case))
            .or(results.unmatched.get(f).map(|it| &*it.case))
            .or(results.offsets.get(g).map(|it| &*it.case))
            .or(results.effects.get(h).map(|it| &*it.case))
            .or(results.joint_effects.get(i).map(|it| &*it.case))
    }
}

pub fn check(
    evidence: &Evidence,
    courses: &[CaseVisits],
    contents: &Contents,
    findings: &mut Findings,
) {
    let before = findings.len();
    let (mut taken, mut recomputer) = (Taken::default(), Recomputer::new(evidence));
    for course in courses {
        let stated = taken.next(&evidence.results, &course.case.id);
        if !course.lost {
            check_case(&mut recomputer, course, &stated, findings);
        }
    }
    if let Some(case) = taken.left(&evidence.results) {
        findings
            .problem(format!("{RESULTS}: it has rows for case {case}, which is not planned there"));
    }
    // The rest builds on the rows, and would only repeat what is wrong with them.
    if findings.len() > before || courses.iter().any(|course| course.lost) {
        return;
    }
    findings.note(check_stops(evidence, courses), || SCHEDULE.to_owned());
    let checks = [
        check_failures(evidence, courses),
        check_qualification(evidence, courses),
        gates::check(evidence, evidence.results.gate),
        check_means(&evidence.results),
        overall::check(evidence, courses, &evidence.results.overall),
        rerun::check_replication(evidence, evidence.results.replication.as_deref()),
        check_resolutions(evidence, courses),
    ];
    for outcome in checks {
        findings.note(outcome, || RESULTS.to_owned());
    }
    findings.note(check_predictions(evidence, contents), || format!("{RESULTS}: `predictions`"));
}

pub fn check_case(
    recomputer: &mut Recomputer,
    course: &CaseVisits,
    stated: &Rows,
    findings: &mut Findings,
) -> Option<()> {
    let within = |file: &str| format!("{file}: case {}", course.case.id);
    let sights = findings.note(recomputer.endings(course), || within(VISITS))?;
    findings.note(course.check_series(), || within(SCHEDULE))?;
    let rows =
        findings.note(figures::check(recomputer, course, &sights, stated), || within(RESULTS))?;
    findings.count("results", rows);
    Some(())
}

/// A failure before the timing stops the run, unless it was to keep going; and nothing else does.
fn check_stops(Evidence { plan, ledger, run, .. }: &Evidence, courses: &[CaseVisits]) -> Checked {
    let mut verify_visits = courses.iter().flat_map(|course| &course.verified);
    let failed = ledger.failed_tasks().next().is_some()
        || verify_visits.any(|visit| visit.status != VisitStatus::Ok);
    for course in courses {
        let case = &course.case.id;
        if course.schedule.rounds.is_empty() {
            let is_skipped = course.schedule.is_skipped(plan) && course.is_verified();
            let explained = failed || ledger.is_void() || is_skipped;
            demand!(explained, "case {case} has no rounds, and no failure explains that");
        } else {
            demand!(course.is_verified(), "case {case} has rounds, and was not verified");
            demand!(!failed || run.keep_going, "case {case} has rounds, though the run had failed");
        }
    }
    Ok(())
}

fn check_failures(evidence: &Evidence, courses: &[CaseVisits]) -> Checked {
    let Evidence { plan, ledger, results, .. } = evidence;
    let failure = |task: Option<&TaskId>, message: &String| Failure {
        task: task.cloned(),
        message: message.clone(),
        ..Failure::default()
    };
    let of_run = ledger.failures.iter().map(|message| failure(None, message));
    let receipts = plan.tasks.iter().filter_map(|task| ledger.receipt(&task.id));
    let of_tasks = receipts.filter_map(|it| Some(failure(Some(&it.id), it.error.as_ref()?)));
    let of_visits = courses.iter().flat_map(|course| course.failures.iter().cloned());
    let failures: Vec<Failure> = of_run.chain(of_tasks).chain(of_visits).collect();
    let status = if failures.is_empty() { RunStatus::Complete } else { RunStatus::Failed };
    demand!(results.status == status, "`status` should be {status}");
    demand!(results.failures == failures, "`failures` are not those that the journals hold");
    demand!(results.boundary == plan.measure.boundary, "`boundary` is not the plan's");
    Ok(())
}

fn has_role(plan: &Plan, row: &Comparison, role: ArmRole) -> bool {
    plan.pairs.iter().any(|it| it.role == role && it.arm == row.arm && it.against == row.against)
}

fn check_qualification(evidence: &Evidence, courses: &[CaseVisits]) -> Checked {
    let Evidence { plan, ledger, results, .. } = evidence;
    let downgraded = plan.qualification != results.qualification;
    let claimed = results.qualification == Qualification::Qualified;
    demand!(!(claimed && downgraded), "it is qualified, and was not declared so before the run");
    let explained = downgraded != results.downgrades.is_empty();
    demand!(explained, "`downgrades` do not fit its qualification");
    if !claimed {
        return Ok(());
    }
    demand!(results.failures.is_empty(), "it is qualified, though the run failed");
    for row in results.comparisons.iter().filter(|row| has_role(plan, row, ArmRole::Control)) {
        let differs = matches!(row.verdict, Verdict::Better | Verdict::Worse);
        demand!(!differs, "it is qualified, though the control {} is {}", row.arm, row.verdict);
    }
    for task in &plan.tasks {
        let Work::Source(source) = &task.work else { continue };
        let found = ledger.receipt(&task.id).and_then(|receipt| receipt.source.as_ref());
        let pinned =
            is_pinned(&source.origin) && found.is_some_and(|it| it.unpinned_links.is_empty());
        demand!(pinned, "it is qualified, though the source {} is not pinned", task.name);
    }
    let outside = plan.outside_directory().is_some();
    demand!(!outside, "it is qualified, though a command ran in a directory that is not pinned");
    let mut whole = HostUse::default();
    for CaseVisits { case, host, .. } in courses {
        let case = &case.id;
        whole.add(host);
        demand!(host.cpu_ns > 0, "it is qualified, though the host went unwatched in case {case}");
        if let Some(limit) = exceeded(&plan.host, host) {
            return Err(wrong!("it is qualified, though case {case} went past `{limit}`"));
        }
    }
    let over = exceeded(&plan.host, &whole);
    over.map_or(Ok(()), |limit| Err(wrong!("it is qualified, though the run went past `{limit}`")))
}

fn is_pinned(origin: &Origin) -> bool {
    match origin {
        Origin::Path { sha256, .. } | Origin::Archive { sha256, .. } => sha256.is_some(),
        Origin::Git { rev, .. } => {
            [40, 64].contains(&rev.len()) && rev.chars().all(|digit| digit.is_ascii_hexdigit())
        }
    }
}

fn exceeded(limits: &HostLimits, used: &HostUse) -> Option<&'static str> {
    let allowance = |share: f64| share * used.cpu_ns as f64 + HOST_SLACK_NS;
    let all = [
        ("max_other_cpu", used.other_cpu_ns as f64 > allowance(limits.max_other_cpu)),
        ("max_steal", used.steal_ns as f64 > allowance(limits.max_steal)),
        ("max_swap_pages", used.swap_pages > limits.max_swap_pages),
        ("max_throttle_events", used.throttle_events > limits.max_throttle_events),
        ("allow_battery", used.on_battery && !limits.allow_battery),
    ];
    all.into_iter().find(|(_, over)| *over).map(|(limit, _)| limit)
}

fn check_means(results: &Results) -> Checked {
    let mut logs: BTreeMap<_, Vec<Option<f64>>> = BTreeMap::new();
    for row in results.comparisons.iter().filter(|_| results.failures.is_empty()) {
        let pair = (&*row.metric, &*row.arm, &*row.against);
        logs.entry(pair).or_default().push(row.change().map(f64::ln));
    }
    logs.retain(|_, logs| logs.len() > 1 && !logs.contains(&None));
    same_count("geometric means", results.geometric_means.len(), logs.len())?;
    for stated in &results.geometric_means {
        let row = || format!("the geometric mean of {} against {}", stated.arm, stated.against);
        let logs = logs.remove(&(&*stated.metric, &*stated.arm, &*stated.against));
        let logs = logs.ok_or_else(|| wrong!("{} has no comparisons behind it", row()))?;
        let count = logs.len() as f64;
        let ratio = (logs.into_iter().flatten().sum::<f64>() / count).exp();
        same_figures(
            row,
            [
                ("ratio", Fault::Other, Some(stated.ratio), Some(ratio)),
                ("comparisons", Fault::Other, Some(stated.comparisons.into()), Some(count)),
            ],
        )?;
    }
    Ok(())
}

/// The steps of the built-in metrics are what the host told the run, and nothing else records them.
fn check_resolutions(Evidence { plan, results, .. }: &Evidence, courses: &[CaseVisits]) -> Checked {
    let series =
        courses.iter().flat_map(|course| course.schedule.series.iter()).filter(|it| it.compared);
    let units: BTreeMap<&str, &str> = series.map(|it| (&*it.metric, &*it.unit)).collect();
    let visits = || courses.iter().flat_map(|course| &course.verified);
    let (mut stated, undeclared) = (results.resolutions.iter(), Metric::default());
    for (name, unit) in units {
        let Metric { from, counter, .. } = plan.metrics.get(name).unwrap_or(&undeclared);
        let (step, frequency, overhead) = match from {
            MetricOrigin::BuiltIn if name == "tsc" => {
                let tsc = visits().find_map(|visit| visit.native.as_ref()?.tsc);
                (Some(1.0), tsc.map(|it| it.frequency), tsc.map(|it| it.overhead))
            }
            MetricOrigin::BuiltIn => (None, None, None),
            MetricOrigin::SizeOf(_) | MetricOrigin::SizeOfFile => (Some(1.0), None, None),
            _ if visits().any(|visit| visit.readings.contains_key(name)) => {
                let step =
                    counter.frequency.zip(nanoseconds_in(unit)).map(|(hz, ns)| 1e9 / ns / hz);
                (step.or(Some(1.0)), counter.frequency, Some(counter.overhead))
            }
            _ => continue,
        };
        let row = stated.next().filter(|row| row.metric == name && row.unit == unit);
        let row = row.ok_or_else(|| wrong!("the resolution of {name} is not there"))?;
        let clock_fits = *from == MetricOrigin::BuiltIn || row.clock == counter.clock;
        demand!(clock_fits, "the resolution of {name} names another clock");
        let real = |steps: Option<u64>| steps.map(|steps| steps as f64);
        same_figures(
            || format!("the resolution of {name}"),
            [
                ("step", Fault::Other, Some(row.step), step.or(Some(row.step.abs()))),
                ("frequency", Fault::Other, row.frequency, frequency),
                ("overhead", Fault::Other, real(row.overhead), real(overhead)),
            ],
        )?;
    }
    demand!(stated.next().is_none(), "it has a resolution that nothing accounts for");
    Ok(())
}

fn check_predictions(evidence: &Evidence, contents: &Contents) -> Checked {
    let Evidence { plan, ledger, results, .. } = evidence;
    let Some(model) = &plan.model else { return same_count("rows", results.predictions.len(), 0) };
    let mut receipts = HashMap::new();
    for (case, setup) in plan.cases.iter().flat_map(|it| it.setups.iter().map(move |s| (it, s))) {
        let task = setup.model.as_ref().filter(|task| ledger.succeeded(task));
        receipts.extend(
            task.and_then(|id| ledger.receipt(id)).map(|it| ((&*case.id, &*setup.arm), it)),
        );
    }
    let measured = results.arms.iter().filter(|row| row.metric == model.metric);
    let rows: Vec<_> =
        measured.filter_map(|row| Some((row, *receipts.get(&(&*row.case, &*row.arm))?))).collect();
    same_count("rows", results.predictions.len(), rows.len())?;
    for (stated, (value, receipt)) in results.predictions.iter().zip(rows) {
        let Prediction { case, benchmark, arm, metric, unit, .. } = stated;
        let row = || format!("arm {} on case {}", value.arm, value.case);
        let named_alike = *benchmark == value.benchmark
            && [case, arm, metric, unit] == [&*value.case, &value.arm, &value.metric, &value.unit];
        demand!(named_alike, "the row of {} is not there", row());
        let predicted =
            prediction(contents, model, &contents.whole(contents.stdout_of(receipt)?)?)?;
        let residual = value.median - predicted;
        same_figures(
            row,
            [
                ("predicted", Fault::Other, Some(stated.predicted), Some(predicted)),
                ("measured", Fault::Other, Some(stated.measured), Some(value.median)),
                ("residual", Fault::Other, Some(stated.residual), Some(residual)),
                ("tolerance", Fault::Other, Some(stated.tolerance), Some(model.tolerance)),
            ],
        )?;
        let within = residual.abs() <= model.tolerance * predicted.abs();
        demand!(stated.within == within, "`within` of {} should be {within}", row());
    }
    Ok(())
}

fn prediction(contents: &Contents, model: &Model, stdout: &[u8]) -> Checked<f64> {
    let number = match &model.pattern {
        Some(pattern) => {
            let groups = contents.regex(pattern)?.captures(stdout);
            groups.and_then(|groups| groups.get(1)).map(|group| group.as_bytes())
        }
        None => Some(stdout),
    };
    let number = number.and_then(|bytes| str::from_utf8(bytes.trim_ascii()).ok()?.parse().ok());
    number.ok_or_else(|| wrong!("the model printed no number"))
}
