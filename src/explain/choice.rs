//! Which comparison is explained, and with which profiler.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::privacy;
use oneknob_format::records::{
    ArmRole, Comparison, Format, Invocation, Kind, Setup, Subject, Text, Verdict,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::nanoseconds_in;
use oneknob_harness::harnesses::{ALL, of_format, parser};
use oneknob_harness::{Harness, Toolchain};
use oneknob_report::functions::is_work;

use super::{Iteration, ProfileSpec, Profiler};

/// What the user has asked for.
#[derive(clap::Args, Default, PartialEq)]
pub struct Flags {
    /// The case of the comparison [default: that of the worst one]
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    case: Option<String>,
    /// Its arm
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    arm: Option<String>,
    /// The arm that it is held against, where there are several
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    against: Option<String>,
    /// Its benchmark, where a harness reports several
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    benchmark: Option<String>,
    /// Count instructions with Callgrind, which is exact and needs no privilege
    #[arg(long, conflicts_with = "profiler")]
    count: bool,
    /// What to profile with [default: python for Python, else perf]
    #[arg(long, value_enum)]
    profiler: Option<Profiler>,
    /// Added to the measured command, as to make a harness run one benchmark alone
    #[arg(last = true)]
    args: Vec<String>,
}

/// The specification has no functions yet.
pub fn choose<'a>(parent: &'a Sealed, flags: &Flags) -> Result<(&'a Comparison, ProfileSpec)> {
    let (plan, row) = (&parent.plan, comparison(parent, flags)?);
    let setups = [&row.against, &row.arm].map(|arm| parent.setup(&row.case, arm));
    let setups: Vec<&Setup> = setups.into_iter().flatten().collect();
    let profiler = match flags.profiler {
        _ if flags.count => Profiler::Callgrind,
        Some(profiler) => profiler,
        None if setups.iter().all(|setup| is_python(parent, setup)) => Profiler::Python,
        None => Profiler::Perf,
    };
    let is_paced = match plan.measure.kind {
        Kind::Process => false,
        Kind::Reported => parser(plan.measure.format).is_of_harness(),
        _ => true,
    };
    if is_paced && profiler == Profiler::Callgrind && plan.measure.kind != Kind::Native {
        refuse!(
            "a harness does not tell how often it ran the code, so counts of its two arms cannot be compared";
            help: "leave out --count, or count a command that does a fixed amount of work"
        );
    }
    let is_resident = !matches!(plan.measure.kind, Kind::Process | Kind::Reported | Kind::Native);
    if is_resident && profiler != Profiler::Python {
        refuse!("a Python function is profiled in its interpreter"; help: "leave out --profiler");
    }
    if !flags.args.is_empty() && setups.iter().any(|setup| words(setup).is_none()) {
        refuse!("only a `command` takes further arguments"; help: "leave out those after `--`");
    }

    let of_case = || parent.results.arms.iter().filter(|value| value.case == row.case);
    let times = of_case().filter(|it| it.benchmark == row.benchmark && it.arm == row.against);
    let times = times.filter_map(|value| Some((value, nanoseconds_in(&value.unit)?)));
    let time = times.min_by_key(|(it, _)| (it.metric != row.metric, it.metric != "wall"));
    let iteration = match time {
        _ if !is_paced => None,
        Some((value, unit_ns)) => {
            let (benchmark, metric) = (row.benchmark.clone(), value.metric.clone());
            Some(Iteration { benchmark, metric, unit_ns })
        }
        None => refuse!(
            "the harness reports no time for an iteration, so its profiles cannot be compared";
            help: "have it report one"
        ),
    };
    let has_others = of_case().any(|value| value.benchmark != row.benchmark);
    let args = match &row.benchmark {
        Some(name) if flags.args.is_empty() && has_others => {
            of_format(plan.measure.format).map(|it| it.arguments_for(name)).unwrap_or_default()
        }
        _ => flags.args.clone(),
    };
    // About 2000 samples of a visit, as far as that does not slow it much.
    let visit_ns =
        time.filter(|_| plan.measure.kind == Kind::Process).map(|(it, ns)| it.median * ns);
    let frequency = visit_ns.map_or(5000.0, |ns| (2e12 / ns).clamp(250.0, 20_000.0)) as u32;
    let is_relinked = plan.cases.iter().any(|case| !case.as_built.is_empty());
    // Linking again needs the whole step, and a step that names its own path would name the old layouts.
    let cannot_link =
        !parent.dropped.files.is_empty() || parent.receipts().any(|it| it.embeds_path);
    let as_built = is_relinked && !parent.dropped.layouts.is_empty() && cannot_link;
    let spec = ProfileSpec {
        as_built,
        parent: privacy::mask(&parent.cohort.root().to_string_lossy()),
        id: parent.id,
        case: row.case.to_string(),
        arms: [row.against.to_string(), row.arm.to_string()],
        // A layout changes no count.
        replicas: plan
            .replay
            .replicas
            .filter(|_| !(as_built || is_relinked && profiler == Profiler::Callgrind)),
        profiler,
        frequency,
        unwinds: false,
        names_inlined: true,
        iteration,
        args,
        functions: Vec::new(),
        inclusive: Vec::new(),
    };
    Ok((row, spec))
}

fn comparison<'a>(parent: &'a Sealed, flags: &Flags) -> Result<&'a Comparison> {
    type Field = fn(&Comparison) -> Option<&str>;
    let timed = parent.results.comparisons.iter().filter(|row| row.rounds > 0);
    let mut rows = Vec::from_iter(timed);
    let filters: [(&str, &Option<String>, Field); 4] = [
        ("case", &flags.case, |row| Some(&row.case)),
        ("arm", &flags.arm, |row| Some(&row.arm)),
        ("against", &flags.against, |row| Some(&row.against)),
        ("benchmark", &flags.benchmark, |row| row.benchmark.as_deref()),
    ];
    for (flag, wanted, field) in filters {
        let Some(wanted) = wanted.as_deref().filter(|_| !rows.is_empty()) else { continue };
        let known: BTreeSet<&str> = rows.iter().filter_map(|row| field(row)).collect();
        rows.retain(|row| field(row) == Some(wanted));
        if rows.is_empty() {
            let help = match Vec::from_iter(known.iter().copied().take(12)).join(", ") {
                _ if known.is_empty() => format!("leave out --{flag}"),
                some if known.len() > 12 => {
                    format!("choose from {some} and {} more", known.len() - 12)
                }
                all => format!("choose from {all}"),
            };
            refuse!("no comparison with results fits --{flag} {wanted}"; help: "{help}");
        }
    }
    let is_control = |row: &Comparison| {
        parent.plan.arms.iter().any(|arm| arm.name == row.arm && arm.role == ArmRole::Control)
    };
    // Where nothing is worse, a proven gain is more worth explaining than no change.
    let is_unproven = |row: &Comparison| !matches!(row.verdict, Verdict::Worse | Verdict::Better);
    let rank =
        |row| (is_control(row), !is_work(row), is_unproven(row), row.verdict == Verdict::Better);
    let first = rows.into_iter().min_by(|a, b| {
        let (a_rank, b_rank) = (rank(a), rank(b));
        a_rank.cmp(&b_rank).then(if a_rank.3 { b.worst_first(a) } else { a.worst_first(b) })
    });
    match first {
        Some(row) => Ok(row),
        None => refuse!(
            "this cohort has no comparison with results";
            help: "`explain` needs two arms that were timed to the end"
        ),
    }
}

fn words(setup: &Setup) -> Option<&[Text]> {
    let Subject::Program(program) = &setup.subject else { return None };
    let Invocation::Argv(words) = &program.command.run else { return None };
    Some(words)
}

fn is_python(parent: &Sealed, setup: &Setup) -> bool {
    let Subject::Program(program) = &setup.subject else {
        return parent.plan.measure.kind != Kind::Native;
    };
    let (Invocation::Argv(programs) | Invocation::Shell { programs, .. }) = &program.command.run;
    let first = programs.first().map(|word| word.fill(|late| parent.resolve(late)));
    let name = first.as_deref().and_then(|path| Path::new(path).file_name()?.to_str());
    let is_run = |harness: &&&dyn Harness| {
        harness.parser().format() == parent.plan.measure.format
            && (parent.plan.measure.format != Format::Harness
                || programs.contains(&Text::literal(harness.name())))
    };
    ALL.iter().find(is_run).is_some_and(|it| it.toolchain() == Toolchain::Python)
        || name.is_some_and(|name| name.starts_with("python") || name.ends_with(".py"))
}
