//! A plan before it runs: for a terminal, and as a Graphviz graph.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use indicatif::HumanDuration;
use oneknob_format::records::{
    AS_BUILT_ROUNDS, Against, Arg, Arm, ArmRole, CallFrom, Case, Check, Invocation, Kind, Order,
    Origin, Plan, Rule, Setup, Stop, Subject, Target, Task, TaskId, UNSLICED_ROUNDS, Work,
};
use oneknob_format::text::{count, plain, quantity};
use oneknob_report::screen::{BOLD, DIM, PLAIN, Screen};
use oneknob_report::table::Tone;
use oneknob_report::words;
use oneknob_study::plan::{Intervals, order};

/// The items shown of a long list, unless all are asked for.
const MOST: usize = 12;

pub fn text(plan: &Plan, all: bool) -> String {
    let most = if all { usize::MAX } else { MOST };
    let mut screen = Screen::default();
    screen.heading(&plan.name, plan.question.as_deref().unwrap_or_default());
    screen.fact("Declared", &plan.qualification.to_string(), Tone::Plain);
    screen.fact("Timed", &format!("{}, {}", plan.measure.kind, plan.measure.boundary), Tone::Plain);
    let metrics = words::joined(&plan.measure.metrics);
    let metrics = if metrics.is_empty() { "the harness's main metric" } else { &metrics };
    screen.fact("Verdicts on", metrics, Tone::Plain);
    if !plan.analysis.holdout.is_empty() {
        let cases = words::some_of(&plan.analysis.holdout, most);
        screen.fact("Held out", &format!("{cases}, from searches only"), Tone::Plain);
    }
    screen.facts("Overrides", plan.overrides.iter().cloned(), most);

    screen.heading("Arms", &count(plan.pairs.len(), "pair"));
    list(&mut screen, &plan.arms, most, |screen, arm| screen.item(&difference(plan, arm)));
    screen.heading("Cases", &plan.cases.len().to_string());
    screen.line(2, &words::some_of(plan.cases.iter().map(|case| &case.id), most), PLAIN);
    tasks(&mut screen, plan, most);
    let cases = &plan.cases[..if all { plan.cases.len() } else { 1 }];
    for case in cases {
        screen.heading("Visits", &format!("on {}", case.id));
        list(&mut screen, &case.setups, most, visit);
    }
    replay(&mut screen, plan);
    cases.iter().for_each(|case| orders(&mut screen, plan, case, most));
    cost(&mut screen, plan);
    screen.finish()
}

fn list<T>(screen: &mut Screen, items: &[T], most: usize, mut show: impl FnMut(&mut Screen, &T)) {
    items.iter().take(most).for_each(|item| show(screen, item));
    if items.len() > most {
        screen.line(4, &format!("and {} more; --all lists them", items.len() - most), DIM);
    }
}

fn difference(plan: &Plan, arm: &Arm) -> String {
    let (name, base) = (&arm.name, arm.against.as_deref().unwrap_or_default());
    match (arm.role, &arm.change) {
        (_, Some(change)) => {
            let (from, to) = (&change.from, &change.to);
            format!("{name}: {} = {to}, against {base} with {from}", change.knob)
        }
        (ArmRole::Variant, _) => format!("{name}: {}, against {base}", words::changes(arm)),
        (ArmRole::Control, _) => format!("{name}: a control, which is {base} again"),
        (ArmRole::Reference, _) => format!("{name}: a reference for the baseline and each variant"),
        _ if plan.knobs.is_empty() => format!("{name}: the baseline"),
        _ => format!("{name}: the baseline, with {}", words::settings(&plan.knobs)),
    }
}

/// The tasks, under the source or step that each is an instance of.
fn tasks(screen: &mut Screen, plan: &Plan, most: usize) {
    if plan.tasks.is_empty() {
        return;
    }
    screen.heading("Tasks", &plan.tasks.len().to_string());
    let groups: Vec<&[Task]> = plan.tasks.chunk_by(|a, b| a.id.folder() == b.id.folder()).collect();
    list(screen, &groups, most.saturating_mul(2), |screen, group| {
        let needs = group.iter().flat_map(|task| &task.needs).map(|id| id.folder());
        let needs = words::some_of(BTreeSet::from_iter(needs), most);
        let after = if needs.is_empty() { needs } else { format!(", after {needs}") };
        let title = format!("{}{after}", group[0].id.folder());
        screen.line(2, &title, BOLD);
        list(screen, group, most / 2, |screen, task| {
            let key = task.id.key();
            let about = match &task.work {
                Work::Source(source) => origin(&source.origin, &source.patches),
                Work::Step(_) if task.bindings.is_empty() => "shared by all".to_owned(),
                Work::Step(_) | Work::Layout(_) => words::settings(&task.bindings),
            };
            screen.line(4, &format!("{key}: {about}"), PLAIN);
        });
    });
}

fn origin(origin: &Origin, patches: &[String]) -> String {
    let place = match origin {
        Origin::Path { path, .. } => format!("path {path}"),
        Origin::Git { repository, rev } => format!("git {repository} at {rev}"),
        Origin::Archive { location, .. } => format!("archive {location}"),
    };
    if patches.is_empty() { place } else { format!("{place}, with {}", words::joined(patches)) }
}

fn visit(screen: &mut Screen, setup: &Setup) {
    screen.line(2, &setup.arm, BOLD);
    match &setup.subject {
        Subject::Program(program) => match &program.command.run {
            Invocation::Argv(argv) => {
                screen.line(4, &Vec::from_iter(argv.iter().map(words::argument)).join(" "), PLAIN);
            }
            Invocation::Shell { script, values, .. } => {
                script.trim().lines().for_each(|line| screen.line(4, line, PLAIN));
                for (index, value) in values.iter().enumerate() {
                    let name = oneknob_format::records::shell_variable(index);
                    screen.line(4, &format!("with {name}={}", words::argument(value)), DIM);
                }
            }
        },
        Subject::Function(function) => {
            screen.line(4, &function.call(), PLAIN);
            let from = function.path.as_ref().map_or(String::new(), |it| format!(", from {it}"));
            screen.line(4, &format!("in {}{from}", function.interpreter), DIM);
        }
        Subject::Entry(entry) => {
            let argument = |arg: &Arg| match arg {
                Arg::Integer(number) => number.to_string(),
                Arg::Buffer(name) => name.clone(),
            };
            let call = match &entry.call {
                CallFrom::Manifest(call) => {
                    format!("{}({})", call.entry, words::joined(call.args.iter().map(argument)))
                }
                CallFrom::File(file) => format!("the call that {file} gives"),
            };
            screen.line(4, &format!("{call} in {}", entry.library), PLAIN);
        }
    }
    let env = match &setup.subject {
        Subject::Program(program) => {
            let places = [("stdin", &program.stdin), ("in", &program.command.cwd)];
            for (label, path) in places {
                path.iter().for_each(|path| screen.line(4, &format!("{label}: {path}"), DIM));
            }
            &program.command.env
        }
        Subject::Entry(entry) => &entry.env,
        Subject::Function(function) => &function.env,
    };
    for (name, value) in env {
        let set = |value| format!("with {name}={}", words::argument(value));
        screen.line(4, &value.as_ref().map_or_else(|| format!("without {name}"), set), DIM);
    }
    setup.rules.iter().for_each(|rule| screen.line(4, &format!("check: {}", demand(rule)), DIM));
}

fn demand(rule: &Rule) -> String {
    let (Target::Output(target) | Target::Artifact(target)) = &rule.target;
    let other = match &rule.against {
        Against::Baseline(_) => "the baseline's",
        Against::SameRound(_) => "the baseline's of the same round",
        Against::Own => "that of its own first visit",
        Against::File(path) => path,
    };
    let demand = match &rule.check {
        Check::Bytes => format!("equals {other}"),
        Check::Different => format!("differs from {other}"),
        Check::None => "may be anything".to_owned(),
        Check::Numeric { atol, rtol, .. } => format!("is within {atol} + {rtol} x {other}"),
        Check::Checker(_) => "passes a checker".to_owned(),
        Check::Patterns { contains, lacks } => {
            let contains = contains.iter().map(|pattern| format!("contains /{pattern}/"));
            words::joined(contains.chain(lacks.iter().map(|pattern| format!("lacks /{pattern}/"))))
        }
        Check::MaxChangedLines(lines) => {
            format!("differs from {other} in at most {}", count(*lines, "line"))
        }
    };
    format!("{target} {demand}{}", if rule.warn { ", or else a warning" } else { "" })
}

fn least_rounds(plan: &Plan) -> u32 {
    if plan.replay.replicas.is_some() {
        return order::pass_rounds(plan);
    }
    let (alpha, m) =
        (1.0 - plan.analysis.confidence, Intervals::planned(plan, plan.cases.len()).most);
    order::least_rounds(&plan.replay.order, plan.arms.len(), alpha, m)
}

fn replay(screen: &mut Screen, plan: &Plan) {
    let replay = &plan.replay;
    let time = |ns: u64| quantity(ns as f64, "ns");
    screen.heading("Replay", "");
    let mut rounds = match replay.rounds {
        Some(rounds) => format!("{rounds} for each case"),
        None => format!(
            "what fills {} for each arm and case, and at least {}",
            time(replay.budget_ns),
            least_rounds(plan)
        ),
    };
    if replay.stop != Stop::Fixed {
        rounds += "; fewer once decided";
    }
    screen.fact("  rounds", &rounds, Tone::Plain);
    if let Some(replicas) = replay.replicas {
        screen.fact(
            "  replicas",
            &format!("{replicas}, which the blocks go through in turn"),
            Tone::Plain,
        );
    }
    screen.fact("  each visit", &count(replay.samples, "sample"), Tone::Plain);
    let warmup = match plan.measure.kind {
        Kind::Native => format!("{} at the start of each visit", time(replay.warmup_ns)),
        Kind::Python => format!("{} for each interpreter and case", time(replay.warmup_ns)),
        _ => format!("{} of each arm", count(replay.warmup_visits, "visit")),
    };
    screen.fact("  warm-up", &warmup, Tone::Plain);
    let order = match (&replay.order, replay.seed) {
        (Order::Mirrored, 0) => "mirrored, shown for seed 0; a run with no `seed` draws one".into(),
        (Order::Mirrored, seed) => format!("mirrored, seed {seed}"),
        (Order::Random, 0) => "random, shown for seed 0; a run with no `seed` draws one".into(),
        (Order::Random, seed) => format!("random, seed {seed}"),
        (Order::All, _) => "all permutations, in turn".to_owned(),
        (Order::Listed(_), _) => "as listed".to_owned(),
    };
    screen.fact("  order", &order, Tone::Plain);
}

/// How many builds and visits the study takes, and about how long the visits do.
fn cost(screen: &mut Screen, plan: &Plan) {
    let (replay, cells) = (&plan.replay, (plan.arms.len() * plan.cases.len()) as u64);
    let tasks =
        |is_such: fn(&Work) -> bool| plan.tasks.iter().filter(|it| is_such(&it.work)).count();
    let (steps, layouts) =
        (tasks(|it| matches!(it, Work::Step(_))), tasks(|it| matches!(it, Work::Layout(_))));
    let relinked = (layouts > 0).then(|| count(layouts, "layout"));
    screen.heading("Cost", "");
    screen.fact(
        "  builds",
        &words::joined([count(steps, "step")].into_iter().chain(relinked)),
        Tone::Plain,
    );

    let as_built =
        if plan.cases.iter().any(|it| !it.as_built.is_empty()) { AS_BUILT_ROUNDS } else { 0 };
    let unsliced = replay.slice_ns.map_or(0, |_| UNSLICED_ROUNDS);
    let unscored = replay.replicas.unwrap_or(1) + replay.warmup_visits + as_built + unsliced;
    let visits = cells * u64::from(unscored + replay.rounds.unwrap_or_else(|| least_rounds(plan)));
    let bound = match (replay.rounds, replay.stop) {
        (None, _) => "at least ",
        (Some(_), Stop::Fixed) => "",
        (Some(_), _) => "at most ",
    };
    screen.fact("  visits", &format!("{bound}{visits}"), Tone::Plain);

    let span = |ns: u64| HumanDuration(Duration::from_nanos(ns.max(1_000_000_000))).to_string();
    let budget = if replay.rounds.is_some() { 0 } else { cells.saturating_mul(replay.budget_ns) };
    let of_calls = replay.sample_time_ns.saturating_mul(replay.samples.into());
    let runs = visits * u64::from(replay.samples);
    let time = match () {
        () if plan.measure.kind.calls_in_batches() => {
            format!(
                "about {}",
                span(budget.max(visits.saturating_mul(of_calls + replay.warmup_ns)))
            )
        }
        () if budget > 0 => {
            let each = quantity((budget / runs) as f64, "ns");
            format!("about {}, or longer if one run takes over {each}", span(budget))
        }
        () => format!(
            "about {} for each 100 ms that one run takes",
            span(runs.saturating_mul(100_000_000))
        ),
    };
    screen.fact("  time", &format!("{time}; builds come on top"), Tone::Plain);
}

fn orders(screen: &mut Screen, plan: &Plan, case: &Case, most: usize) {
    screen.heading("Orders", &format!("on {}", case.id));
    let rounds = Vec::from_iter(0..plan.replay.rounds.unwrap_or_else(|| least_rounds(plan)));
    list(screen, &rounds, most, |screen, round| {
        let arms = order::round(plan, &case.id, *round).into_iter().map(|arm| &plan.arms[arm].name);
        screen.fact(&format!("  round {round}"), &words::some_of(arms, most), Tone::Plain);
    });
}

/// The tasks, and the arms that use them. Nodes are numbered, so that names stand only in labels.
pub fn dot(plan: &Plan) -> String {
    let mut dot = format!("digraph plan {{\n  label={};\n  rankdir=LR;\n", label([&*plan.name]));
    let numbers: HashMap<&TaskId, usize> =
        plan.tasks.iter().map(|task| &task.id).zip(0..).collect();
    for (number, task) in plan.tasks.iter().enumerate() {
        let shape = if matches!(task.work, Work::Source(_)) { "folder" } else { "box" };
        let bindings = task.bindings.iter().map(|(key, of)| format!("{key} = {of}"));
        let label = label([task.name.to_string()].into_iter().chain(bindings));
        dot += &format!("  t{number} [shape={shape}, label={label}];\n");
        for need in task.needs.iter().filter_map(|id| numbers.get(id)) {
            dot += &format!("  t{need} -> t{number};\n");
        }
    }
    let mut edges = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (arm, setup) in
        plan.cases.iter().flat_map(|case| (0..plan.arms.len()).cycle().zip(case.all_setups()))
    {
        let needs = setup.needs.iter().chain(&setup.model).filter_map(|id| numbers.get(id));
        edges.entry(arm).or_default().extend(needs);
    }
    for (number, needs) in edges {
        dot += &format!("  a{number} [label={}];\n", label([difference(plan, &plan.arms[number])]));
        needs.iter().for_each(|need| dot += &format!("  t{need} -> a{number};\n"));
    }
    dot + "}\n"
}

fn label(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    // Graphviz reads both backslash escapes and HTML entities in a quoted label.
    let escape =
        |line: &str| plain(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let lines: Vec<String> = lines.into_iter().map(|line| escape(line.as_ref())).collect();
    format!("\"{}\"", lines.join("\\n"))
}

#[test]
fn the_plan_of_any_mutated_manifest_can_be_shown() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/plans/b709eb1.jsonl.zst");
    let lines = zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap();
    for line in serde_json::Deserializer::from_slice(&lines).into_iter::<serde_json::Value>() {
        let plan: Plan = serde_json::from_value(line.unwrap()["plan"].take()).unwrap();
        assert!(text(&plan, false).contains(&*plain(&plan.name)), "{}", plan.name);
    }
}
