//! From a manifest to a plan. Pure: it reads no file and starts no process.
//!
//! Every stage goes on after a problem, with what is left, so that all are reported together.

mod arms;
mod cases;
mod fan_out;
mod fill;
mod function;
mod graph;
mod intervals;
mod keys;
mod metrics;
mod names;
pub mod order;
mod reach;
mod replicas;
mod rules;
mod settings;
mod setup;
mod tasks;
#[cfg(test)]
pub mod tests;
mod untouched;
mod values;
mod variants;

pub use intervals::Intervals;
pub use settings::reserved_by_us;
pub use variants::fraction;

use oneknob_format::privacy::mask;
use oneknob_format::records::{Case, Explains, Origin, Plan, Task, Version, Work};

use crate::manifest::{Manifest, Problems, Span, limits};

/// What a plan needs beyond its manifest.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The name of a study that gives none.
    pub stem: &'a str,
    pub overrides: &'a [String],
    pub case_filters: &'a [String],
    /// The seed of a study that gives none.
    pub drawn_seed: u64,
    /// For `pin`, which is there to add the hashes and commits that are otherwise demanded.
    pub allow_unpinned: bool,
    /// Those of a stored plan that is being made again. It may come from a release whose default
    /// left rankings out of account.
    pub stored_replicas: Option<u32>,
}

/// The plan, unless `problems` holds an error by the end.
pub fn build(manifest: &Manifest, request: &Request, problems: &mut Problems) -> Option<Plan> {
    keys::check(manifest, problems);
    let arms = arms::resolve(manifest, problems);
    let cases = cases::expand(manifest, problems);
    let holdout = cases::held_out(manifest, &cases, problems);
    let cases = cases::select(cases, request.case_filters, problems);
    let slips = names::check(manifest, &arms, problems);
    let (mut measure, metrics) = metrics::resolve(manifest, problems);
    let model = metrics::model(manifest, &measure, &metrics, problems);
    let replay = settings::replay(manifest, &arms, request.drawn_seed, problems);
    measure.boundary.extend(replay.slice_ns.map(|length| {
        let milliseconds = length as f64 / 1e6;
        format!(
            ", in slices of {milliseconds} ms that the arms take in turn, less any wait for a CPU"
        )
    }));
    let graph = graph::Graph::of(manifest, &arms, problems);
    reach::check(manifest, &arms, &graph, &slips, problems);
    let mut plan = Plan {
        schema: Version,
        name: manifest.name.clone().unwrap_or_else(|| request.stem.to_owned()),
        question: manifest.question.clone(),
        caveats: manifest.caveats.clone(),
        left_out: manifest.left_out.clone(),
        explains: manifest.explains.as_ref().and_then(|it| {
            let lacks =
                || problems.error(Span::Whole, "[explains] names no `cohort`", "give its id");
            let cohort = it.cohort.ok_or_else(lacks).ok()?;
            let (difference, changed) = (it.difference, it.changed.clone());
            Some(Explains { cohort, difference, changed, layouts: it.layouts })
        }),
        qualification: manifest.qualification,
        overrides: request.overrides.to_vec(),
        case_filters: request.case_filters.to_vec(),
        knobs: manifest.knobs.iter().map(|(name, at)| (name.clone(), at.value.clone())).collect(),
        arms: arms.all.iter().map(|arm| arm.planned.clone()).collect(),
        pairs: arms.pairs(),
        groups: arms.groups.clone(),
        measure,
        metrics,
        replay,
        analysis: settings::analysis(&manifest.analysis, &arms, holdout, problems),
        host: settings::host(&manifest.host, problems),
        slurm: settings::slurm(&manifest.slurm, problems),
        model,
        pass_env: manifest.pass_env.iter().map(|name| name.value.clone()).collect(),
        max_output_bytes: Some(manifest.max_output.map_or(limits::OUTPUT_BYTES, |size| size.0)),
        keep: manifest.keep,
        tools: Default::default(),
        cases: Vec::new(),
        tasks: Vec::new(),
    };
    let intervals = Intervals::planned(&plan, cases.len());
    let usual = replicas::usual(&plan, intervals, request.stored_replicas);
    plan.replay.replicas =
        replicas::count_of(manifest, (&arms, &graph), &plan, (usual, intervals), problems);
    settings::check_rounds(manifest, &plan, (cases.len(), intervals), problems);
    let replicas = plan.replay.replicas;
    if arms.all.is_empty()
        || cases.is_empty()
        || !fits(arms.all.len(), cases.len(), replicas, problems)
    {
        return None;
    }
    let fan_out = fan_out::FanOut::new(&graph, &arms, &cases, replicas, problems)?;
    let mut filler = fill::Filler::new(manifest, &arms, &cases, fan_out, problems);
    plan.tools = filler.tools();
    let setups: Vec<_> = (0..cases.len()).map(|case| filler.cells(case)).collect::<Option<_>>()?;
    plan.tasks = filler.tasks(request.allow_unpinned)?;
    let whole = |(case, (setups, replicas, as_built)): (Case, _)| Case {
        setups,
        replicas,
        as_built,
        ..case
    };
    plan.cases = cases.into_iter().zip(setups).map(whole).collect();
    untouched::add_tasks(manifest, &mut plan, problems);
    (problems.errors() == 0).then_some(plan)
}

fn fits(arms: usize, cases: usize, replicas: Option<u32>, problems: &mut Problems) -> bool {
    let fits = arms * cases * replicas.unwrap_or(1) as usize <= limits::SETUPS;
    if !fits {
        let limit = limits::SETUPS;
        let times = replicas.map(|count| format!(" in {count} replicas")).unwrap_or_default();
        let message =
            format!("{arms} arms on {cases} cases{times} are over the limit of {limit} in all");
        problems.error(Span::Whole, message, "pick cases with `--case`, or split the study");
    }
    fits
}

/// Makes a plan what a cohort holds: with no home directory, user name or password in its paths.
/// Returns the tasks of its sources as they were.
pub fn make_storable(plan: &mut Plan) -> Vec<Task> {
    let sources = plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_)));
    let typed = sources.cloned().collect();
    let mut private: Vec<&mut String> = plan.overrides.iter_mut().collect();
    private.extend(plan.tools.values_mut().map(|tool| &mut tool.path));
    for task in &mut plan.tasks {
        if let Work::Source(source) = &mut task.work {
            private.extend(&mut source.patches);
            private.push(match &mut source.origin {
                Origin::Path { path, .. } => path,
                Origin::Git { repository, .. } => repository,
                Origin::Archive { location, .. } => location,
            });
        }
    }
    private.into_iter().for_each(|text| *text = mask(text));
    typed
}
