//! Making the parent's visit fit for a profile: one benchmark, and long enough to be sampled.

use oneknob_format::records::{Invocation, Kind, Plan, Setup, Skip, Subject, Text};
use oneknob_runner::measure::PURPOSE;

use super::{ProfileSpec, Profiler};

pub fn adjust(plan: &mut Plan, spec: &ProfileSpec) {
    let replay = &mut plan.replay;
    // The chosen benchmark runs whatever reaches it, so no list of skipped ones is written.
    replay.skip = Skip::Nothing;
    replay.slice_ns = None;
    if matches!(plan.measure.kind, Kind::Process | Kind::Reported) {
        replay.samples = 1;
    } else if spec.profiler == Profiler::Callgrind {
        // Then the worker makes the same calls every time.
        (replay.samples, replay.warmup_ns, replay.sample_time_ns) = (1, 0, 0);
        replay.min_calls = None;
    } else {
        (replay.samples, replay.sample_time_ns) = (7, 30_000_000);
    }
    plan.measure.benchmarks = spec.iteration.iter().filter_map(|it| it.benchmark.clone()).collect();
    for case in &mut plan.cases {
        let setups = case.setups.iter_mut().chain(case.replicas.iter_mut().flatten());
        setups.for_each(|setup| adjust_command(setup, spec));
    }
}

fn adjust_command(setup: &mut Setup, spec: &ProfileSpec) {
    let Subject::Program(program) = &mut setup.subject else { return };
    program.command.env.insert(PURPOSE.to_owned(), Some(Text::literal("profile")));
    // `oneknob harness run` narrows itself, by $ONEKNOB_OPEN.
    let is_harness =
        |words: &[Text]| words.windows(2).any(|it| it == ["harness", "run"].map(Text::literal));
    if let Invocation::Argv(words) = &mut program.command.run
        && !is_harness(words)
    {
        words.extend(spec.args.iter().map(|word| Text::literal(word)));
    }
}
