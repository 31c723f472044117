//! The words of every warning. They may change in any release, since the audit goes by the data.
//!
//! Cohorts of rules 1 and 2 stored words alone. Before you change a sentence that those have, keep it
//! in [`older::words`](crate::records::older::words).

use std::fmt::Display;

use crate::cohort::visit_log_path;
use crate::records::{Digest, Excess, Pair, Remark, Row, RowRemark, Verdict};
use crate::text::{change, count, percent, quantity};

pub const TO_ACCEPT_A_FAILED_HEAD: &str = "if that is no failure, write `{ ... || true; } |`";

/// Tells this wording from every other, with no number for anyone to raise.
pub fn wording() -> Digest {
    Digest::of(concat!(include_str!("words.rs"), include_str!("../text.rs")))
}

pub fn words(remark: &Remark) -> String {
    match remark {
        Remark::Caveat(text) => text.clone(),
        Remark::NotTimed(what) => format!("not timed: {what}"),
        Remark::NothingInCommon(Pair { arm, against, .. }) => {
            format!("{arm} and {against} report no benchmark and metric in common")
        }
        Remark::Unverified { case, among } => format!(
            "nothing was compared on case {case}{}, since its outputs are empty or not checked, so an arm \
             may have skipped the work; print a result, or list a file in `outputs`",
            and_more(*among)
        ),
        Remark::UnlikeExits { case, arms } => {
            let [ours, theirs] = arms.each_ref().map(|(arm, codes)| match codes.is_empty() {
                true => format!("{arm} with 0"),
                false => format!("{arm} with {}", joined(codes, " or ")),
            });
            format!("the arms exit differently on case {case}: {ours}, and {theirs}")
        }
        Remark::UnlikeRates { case, pair, code, times: [ours, theirs], visits } => format!(
            "the arms fail at different rates on case {case}: {} exits with {code} in {ours} of \
             {visits} visits, and {} in {theirs}",
            pair.arm, pair.against
        ),
        Remark::LoneStderr { case, among, loud, quiet, log } => format!(
            "{loud} writes to stderr on case {case}{} and {quiet} does not, so it may have met an \
             error; see {}",
            and_more(*among),
            visit_log_path(*log)
        ),
        Remark::IdenticalBuilds { pair: Pair { arm, against, .. }, steps } => format!(
            "{} came out identical for arms {arm} and {against}, so the knob changed nothing there",
            steps.join(" and ")
        ),
        Remark::BrokenRule { case, arm, why } => format!("arm {arm} on case {case}: {why}"),
        Remark::NoRatio { row, among } => format!(
            "{}{}: a value of 0 or less leaves no ratio, and the differences give no verdict; a count \
             that repeats exactly gets one with `exact = true`",
            subject(row),
            and_more(*among)
        ),
        Remark::Abandoned { case, among, attempts, reasons } => format!(
            "case {case}{} had {} abandoned and made again: {}",
            and_more(*among),
            count(*attempts, "attempt"),
            joined(reasons, "; ")
        ),
        Remark::Disturbed { excess, worst, among } => {
            let place = worst.as_ref().map(|case| format!(": in case {case}{}", and_more(*among)));
            of_host(*excess) + &place.unwrap_or_default()
        }
        Remark::CpuUseUnknown { case } => {
            format!("the host did not tell its CPU use in case {case}")
        }
        Remark::UnlikeNodes(kinds) => {
            let listed =
                kinds.iter().map(|(kind, nodes)| format!("{} ({kind})", joined(nodes, ", ")));
            let listed = joined(listed, "; ");
            format!(
                "cases ran on unlike nodes, so their times do not compare with each other: {listed}"
            )
        }
        Remark::SourceNote { source, note } => format!("source {source}: {note}"),
        Remark::UnpinnedLinks { source, links } => {
            format!("source {source} has links to what is not pinned: {}", links.join(", "))
        }
        Remark::UnpinnedDirectory(cwd) => format!("a command runs in {cwd}, which is not pinned"),
        Remark::OutsideData { files, among } => {
            let more = among.checked_sub(files.len()).filter(|more| *more > 0);
            let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
            format!(
                "it read {}{more}, which no source pins and no installed package owns; make that a source",
                files.join(", ")
            )
        }
        Remark::FixedOrder => {
            "the order is fixed, so a host that changes with time can pass for an \
                               effect; only `mirrored` guards against that"
                .to_owned()
        }
        Remark::TooFewRounds { rounds, least } => {
            format!("{rounds} rounds give no interval and so no verdict; that takes {least}")
        }
        Remark::Tracing => {
            "tracing disturbs the program, so these figures are diagnostic".to_owned()
        }
        Remark::RunFailed => "the run failed".to_owned(),
        Remark::FailedPipe { case, pair: Pair { arm, against, .. }, code } => format!(
            "on case {case}, a command at the head of a pipe exits with code {code} in {arm} and not \
             in {against}, so {arm} may have skipped the work; {TO_ACCEPT_A_FAILED_HEAD}"
        ),
        Remark::ChangedOutput { case, pair: Pair { arm, against, .. }, output } => format!(
            "on case {case}, the {output} of {arm} is not that of {against}; if the change is \
             intended, give `oneknob vs` the flag `--accept-output`, or take `same_output` out of the \
             manifest"
        ),
        Remark::OfVisits { arms, all_arms, case, among, caution } => {
            let noun = if *all_arms == 1 { "arm" } else { "arms" };
            let more = and_more(all_arms.saturating_add(1).saturating_sub(arms.len()));
            format!(
                "{noun} {}{more} on case {case}{}: {caution}",
                arms.join(", "),
                and_more(*among)
            )
        }
        Remark::OfTasks { work, name, bindings, among, caution } => {
            let which = bindings.as_ref().map(|bindings| {
                let bindings = bindings.iter().map(|(key, value)| format!("{key} = {value}"));
                format!(" ({}){}", joined(bindings, ", "), and_more(*among))
            });
            format!("{work} {name}{}: {caution}", which.unwrap_or_default())
        }
        Remark::MoreCautions { journal, kind } => {
            format!("{journal} has more `cautions` of the kind {}", serde_json::json!(kind))
        }
        Remark::OfRow(row, remark) => format!("{}: {}", subject(row), of_row(remark, &row.unit)),
    }
}

fn of_row(remark: &RowRemark, unit: &str) -> String {
    match remark {
        RowRemark::ControlDiffers { arm, against, verdict } => {
            format!("the control {arm} came out {verdict} than {against}, which it is the same as")
        }
        RowRemark::RareRuns { arm, against, total, typical } => format!(
            "{arm} against {against} is {} in total and {} in a typical round, so it is judged by \
             its total, in which rare runs count",
            change(*total),
            change(*typical)
        ),
        RowRemark::WithinOffset { arm, against, slack } => format!(
            "{arm} and {against} differ by less than the {} that the clocks' offsets leave open",
            quantity(*slack, unit)
        ),
        RowRemark::Drift { arm, ratio } => {
            format!(
                "{arm} drifted by {} from the first half of the rounds to the second",
                change(*ratio)
            )
        }
        RowRemark::TwoModes { arm, modes } => {
            let [low, high] = modes.map(|mode| quantity(mode, unit));
            format!("{arm} has two modes, near {low} and {high}")
        }
        RowRemark::Position { pair: Pair { arm, against, .. }, ratio } => format!(
            "the ratio depends on position: it moves by {} when {arm} runs after {against} and not before",
            change(*ratio)
        ),
        RowRemark::Dispatch { arm, against, device, host } => {
            let [device, host] = [device, host].map(|verdict| match verdict {
                Verdict::Better => "faster",
                Verdict::Worse => "slower",
                _ => "as fast",
            });
            format!(
                "against {against}, {arm} is {device} on the GPU, but {host} with its dispatch (`wall`)"
            )
        }
    }
}

fn of_host(excess: Excess) -> String {
    let share = |what: &str, size: f64, key: &str, limit: f64| {
        format!("{what} {size:.0}% of all CPU time (`{key}` is {})", percent(limit))
    };
    match excess {
        Excess::OtherCpu(size, limit) => {
            share("other processes used", size, "max_other_cpu", limit)
        }
        Excess::Steal(size, limit) => share("the hypervisor took", size, "max_steal", limit),
        Excess::Swap(pages, limit) => {
            format!("the host swapped {} (`max_swap_pages` is {limit})", count(pages, "page"))
        }
        Excess::Throttled(times, limit) => {
            format!(
                "the CPU was throttled {} (`max_throttle_events` is {limit})",
                count(times, "time")
            )
        }
        Excess::Battery => "the host ran on its battery".to_owned(),
    }
}

/// "wall of case small", with the benchmark if there is one.
fn subject(Row { case, benchmark, metric, .. }: &Row) -> String {
    let benchmark = benchmark.as_ref().map(|name| format!("{name} in ")).unwrap_or_default();
    format!("{metric} of {benchmark}case {case}")
}

/// What follows the one that is named of several.
fn and_more(all: usize) -> String {
    if all > 1 { format!(" and {} more", all - 1) } else { String::new() }
}

fn joined(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}
