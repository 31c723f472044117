//! What a visit says of itself: how it ended, the files that it names, and its samples.

use oneknob_format::cohort::visit_log_path;
use oneknob_format::records::{
    Kind, MetricOrigin, Outputs, Plan, Setup, Stage, Subject, Visit, VisitStatus,
};
use oneknob_format::text::nanoseconds_in;

use super::contents::Contents;
use super::evidence::Ledger;
use super::findings::{Checked, demand};

pub fn check_files(contents: &Contents, visit: &Visit) -> Checked {
    let outputs = [&visit.outputs].into_iter().chain(&visit.other_outputs).flatten();
    for blob in outputs.map(|(_, blob)| *blob).chain(visit.stored_outputs()) {
        contents.output(blob)?;
    }
    visit.logs.iter().try_for_each(|log| contents.stored(visit_log_path, *log).map(drop))
}

pub fn check_ending(setup: &Setup, visit: &Visit) -> Checked {
    if visit.status != VisitStatus::Ok {
        demand!(visit.series().next().is_none(), "it failed, yet it has samples");
        demand!(visit.error.is_some(), "it failed, and does not say why");
        return Ok(());
    }
    let code = visit.exit_code.unwrap_or(0);
    let allowed = match &setup.subject {
        Subject::Program(program) => {
            for name in program.outputs.iter().map(String::as_str).chain(["stdout"]) {
                demand!(visit.outputs.contains_key(name), "it lacks the output {name}");
            }
            demand!(visit.native.is_none(), "it ran a command, yet it saw buffers");
            program.exit_codes.contains(&code)
        }
        Subject::Entry(_) | Subject::Function(_) => code == 0,
    };
    let clean = allowed && visit.signal.is_none() && visit.error.is_none();
    demand!(clean, "it is called ok, yet it failed");
    Ok(())
}

/// Whether nothing can take 0 of this metric. `verified` are the visits that tell a harness's units.
pub fn is_time(plan: &Plan, metric: &str, visit: &Visit, verified: &[Visit]) -> bool {
    let declared = plan.metrics.get(metric);
    if matches!(metric, "user" | "sys")
        && declared.is_some_and(|it| it.from == MetricOrigin::BuiltIn)
    {
        return false;
    }
    let told = || [visit].into_iter().chain(verified).find_map(|visit| visit.units.get(metric));
    let unit = declared.map(|it| &it.unit).filter(|unit| !unit.is_empty());
    match unit.or_else(|| told().map(|told| &told.unit)).map_or("", String::as_str) {
        "" => matches!(metric, "time" | "wall"),
        unit => nanoseconds_in(unit).is_some(),
    }
}

pub fn check_times(plan: &Plan, visit: &Visit, verified: &[Visit]) -> Checked {
    for (_, metric, values) in visit.series() {
        let Some(value) = values.iter().find(|value| **value <= 0.0) else { continue };
        let is_time = is_time(plan, metric, visit, verified);
        demand!(!is_time, ZeroTime => "a sample of {metric} is {value}, and nothing takes no time");
    }
    Ok(())
}

/// The size of a step's file is what its receipt says.
pub fn check_sized_files(ledger: &Ledger, setup: &Setup, visit: &Visit) -> Checked {
    for (metric, path) in &setup.sized {
        let mut needs = setup.needs.iter().filter_map(|id| ledger.tasks.get(id));
        let size = needs.find_map(|(task, _)| task.size_of(path)).map(|bytes| vec![bytes as f64]);
        let follows = size.is_some() && visit.samples.get(metric) == size.as_ref();
        demand!(follows, Size => "its sample of {metric} is not the size of {path}");
    }
    Ok(())
}

/// What oneknob measures itself has one sample for each run or batch, so none can have been dropped.
/// The sizes of the `unpadded` outputs stand in for those of the visit's own.
pub fn check_measured(plan: &Plan, visit: &Visit, unpadded: Option<&Outputs>) -> Checked {
    for by in visit.gpus.iter().flat_map(|state| state.throttled_by()) {
        let is_told = visit.cautions.iter().any(|caution| caution.message.ends_with(by));
        demand!(is_told, "it does not say that its GPU was throttled by {by}");
    }
    let asked = plan.replay.samples as usize;
    for (name, metric) in &plan.metrics {
        let values = || visit.samples.get(name).map_or(&[][..], Vec::as_slice);
        match &metric.from {
            MetricOrigin::BuiltIn if visit.stage == Stage::Replay => {
                let found = values().len();
                demand!(found == asked, "it has {found} samples of {name}, and must have {asked}");
            }
            MetricOrigin::SizeOf(output) if plan.measure.kind != Kind::Native => {
                if let Some(built) = unpadded.and_then(|outputs| outputs.get(output)) {
                    let follows = values() == vec![built.bytes as f64; asked];
                    demand!(follows, Size => "its samples of {name} are not the size of {output} as built");
                    continue;
                }
                let runs = || [&visit.outputs].into_iter().chain(&visit.other_outputs);
                let sizes = || runs().filter_map(|run| run.get(output)).map(|it| it.bytes as f64);
                let follows = values().iter().all(|value| sizes().any(|size| size == *value))
                    && sizes().all(|size| values().contains(&size));
                demand!(follows, Size => "its samples of {name} are not the sizes of {output}");
            }
            _ => {}
        }
    }
    Ok(())
}

/// A visit that passed was in slices just where the plan says so, and has not shown that it must not be.
pub fn check_slices(plan: &Plan, visit: &Visit) -> Checked {
    let has_slices = plan.replay.slice_ns.is_some();
    let is_sliced = has_slices && matches!(visit.stage, Stage::AsBuilt | Stage::Replay);
    let due = if is_sliced { "in slices" } else { "whole" };
    demand!(visit.slices.is_some() == is_sliced, Slices => "it should have run {due}");
    demand!(!has_slices || visit.not_for_slices.is_none(), Slices => "it passed, though it cannot be sliced");
    Ok(())
}
