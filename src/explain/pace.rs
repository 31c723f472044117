//! Making the parent's visit fit for a profile: one benchmark, and long enough to be sampled.

use oneknob_format::records::{Format, Invocation, Kind, Plan, Setup, Stop, Subject, Text};
use oneknob_runner::measure::PURPOSE;

use super::{Brief, Profiler};

/// The arguments that make a harness run one benchmark alone.
pub fn only(format: Format, benchmark: &str) -> Vec<String> {
    let exactly = |name: &str| format!("^{}$", oneknob_harness::drive::escaped(name));
    match format {
        Format::GoogleBenchmark => vec![format!("--benchmark_filter={}", exactly(benchmark))],
        Format::Criterion => vec![exactly(benchmark)],
        Format::Libtest => vec![benchmark.to_owned()],
        Format::Go => {
            let name = benchmark.find(".Benchmark").map_or(benchmark, |dot| &benchmark[dot + 1..]);
            // The last number is GOMAXPROCS.
            let bare = name.rsplit_once('-').filter(|(_, last)| last.parse::<u32>().is_ok());
            let levels = bare.map_or(name, |(name, _)| name).split('/').map(exactly);
            vec![format!("-test.bench={}", Vec::from_iter(levels).join("/"))]
        }
        Format::PytestBenchmark => {
            vec!["-k".to_owned(), benchmark.rsplit("::").next().unwrap_or(benchmark).to_owned()]
        }
        _ => Vec::new(),
    }
}

pub fn adjust(plan: &mut Plan, brief: &Brief) {
    let replay = &mut plan.replay;
    if matches!(plan.measure.kind, Kind::Process | Kind::Reported) {
        replay.samples = 1;
    } else if brief.profiler == Profiler::Callgrind {
        // Then the worker makes the same calls every time.
        (replay.samples, replay.warmup_ns, replay.sample_time_ns) = (1, 0, 0);
        replay.min_calls = None;
    } else {
        (replay.samples, replay.sample_time_ns) = (7, 30_000_000);
    }
    // That gives the command its $ONEKNOB_OPEN.
    replay.stop = if brief.iteration.is_some() { Stop::Each } else { Stop::Fixed };
    for case in &mut plan.cases {
        let setups = case.setups.iter_mut().chain(case.replicas.iter_mut().flatten());
        setups.for_each(|setup| adjust_command(setup, brief));
    }
}

fn adjust_command(setup: &mut Setup, brief: &Brief) {
    let Subject::Program(program) = &mut setup.subject else { return };
    program.command.env.insert(PURPOSE.to_owned(), Some(Text::literal("profile")));
    // `oneknob harness run` narrows itself, by $ONEKNOB_OPEN.
    let is_harness =
        |words: &[Text]| words.windows(2).any(|it| it == ["harness", "run"].map(Text::literal));
    if let Invocation::Argv(words) = &mut program.command.run
        && !is_harness(words)
    {
        words.extend(brief.args.iter().map(|word| Text::literal(word)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_benchmark_is_picked_in_its_harness_s_own_way() {
        assert_eq!(
            only(Format::Go, "x.org/m.BenchmarkA/n=1.5-8"),
            [r"-test.bench=^BenchmarkA$/^n=1\.5$"]
        );
        assert_eq!(only(Format::GoogleBenchmark, "f/8"), ["--benchmark_filter=^f/8$"]);
        assert_eq!(only(Format::PytestBenchmark, "a.py::test_b[2]"), ["-k", "test_b[2]"]);
    }
}
