//! The tasks that find out which benchmarks a change cannot reach.
//!
//! Each arm gets one, which hashes its functions. That of a base also traces the measured command,
//! so the trace is of exactly what would be timed, and is cached like any step.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oneknob_format::records::{
    ArmRole, Case, Command, Digest, Invocation, Kind, Late, Piece, Plan, Program, REACH_FILE,
    REACH_TASK, SELF, Setup, Skip, Step, Subject, Task, TaskId, Text, Tool, Value, Work,
    shell_variable,
};

use super::tasks::plain_step;
use crate::manifest::{Manifest, Placeholder, Problems, Read};

pub fn add_tasks(manifest: &Manifest, plan: &mut Plan, problems: &mut Problems) {
    if plan.replay.skip == Skip::Nothing {
        return;
    }
    if let Some(why) = obstacle(manifest, plan) {
        let span = manifest.replay.keys.span_of("skip");
        return problems.warn(span, format!("nothing is skipped, since {why}"), "remove `skip`");
    }
    let own = plan.tools.iter().find(|(_, tool)| tool.path == SELF).map(|(name, _)| name.clone());
    let tool = own.unwrap_or_else(|| SELF.to_owned());
    let tasks = HashMap::from_iter(plan.tasks.iter().map(|task| (&task.id, task)));
    let of_case = |case: &Case| {
        let task = |setup| Planner { plan, tasks: &tasks, tool: &tool }.task(case, setup);
        case.setups.iter().map(task).collect::<Option<Vec<Task>>>().unwrap_or_default()
    };
    for (case, tasks) in Vec::from_iter(plan.cases.iter().map(of_case)).into_iter().enumerate() {
        plan.cases[case].reach = tasks.iter().map(|task| task.id.clone()).collect();
        plan.tasks.extend(tasks);
    }
    plan.tools.entry(tool).or_insert(Tool { path: SELF.to_owned(), sha256: None, version: None });
}

/// Why one trace of a base could not speak for every visit of its variants.
fn obstacle(manifest: &Manifest, plan: &Plan) -> Option<&'static str> {
    let setups = || plan.cases.iter().flat_map(|case| &case.setups);
    let is_plain = |setup: &Setup| {
        let is_alone = |it: &Program| it.prepare.is_none() && it.conclude.is_none();
        program(setup).is_some_and(|it| is_alone(it) && it.stdin.is_none())
            && setup.service.is_none()
    };
    let are_alike = |case: &Case| {
        let commands = case.setups.iter().map(|it| Some(with_folders(&program(it)?.command, it)));
        BTreeSet::from_iter(commands).len() == 1
    };
    let replicas = manifest.uses().iter().filter(|it| it.value == Placeholder::Replica).count();
    let hash_seeds = manifest.measure.run.env.get("PYTHONHASHSEED").map_or(0, |it| it.uses().len());
    let is_variant = |pair: &oneknob_format::records::Pair| pair.role == ArmRole::Variant;
    let obstacles = [
        (
            plan.pairs.is_empty() || !plan.pairs.iter().all(is_variant) || !plan.groups.is_empty(),
            "the study is not one of plain variants against their bases",
        ),
        (
            !setups().all(is_plain),
            "only a command with no `prepare`, `conclude`, `stdin` or service can be traced",
        ),
        (
            setups().any(|it| !it.cpus.is_empty()),
            "the command is pinned to CPUs, and a trace is not",
        ),
        (setups().any(|it| !it.sized.is_empty()), "the size of a step's file is measured"),
        (!plan.cases.iter().all(are_alike), "the arms differ in their commands"),
        (replicas > hash_seeds, "the replicas differ in more than their layouts"),
    ];
    obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
}

fn program(setup: &Setup) -> Option<&Program> {
    match &setup.subject {
        Subject::Program(program) => Some(program),
        Subject::Entry(_) | Subject::Function(_) => None,
    }
}

/// A command as text in which each task stands for all that have its name.
fn with_folders(command: &Command, setup: &Setup) -> String {
    let text = format!("{command:?}");
    setup.needs.iter().fold(text, |text, id| text.replace(id.as_str(), id.folder()))
}

struct Planner<'a> {
    plan: &'a Plan,
    tasks: &'a HashMap<&'a TaskId, &'a Task>,
    /// The name of the tool that is oneknob itself.
    tool: &'a str,
}

impl Planner<'_> {
    fn task(&self, case: &Case, setup: &Setup) -> Option<Task> {
        let (mut needs, mut next) = (BTreeSet::new(), Vec::from_iter(&setup.needs));
        while let Some(id) = next.pop() {
            if needs.insert(id.clone()) {
                next.extend(&self.tasks.get(id)?.needs);
            }
        }
        // A path in a trace names a task by its folder alone.
        let is_layout = |id: &TaskId| matches!(self.tasks[id].work, Work::Layout(_));
        let folders = BTreeSet::from_iter(needs.iter().map(|id| (id.folder(), is_layout(id))));
        (folders.len() == needs.len()).then_some(())?;
        let mut words = vec![late(Late::Tool(self.tool), "")];
        words.extend(["harness", "reach"].map(Text::literal));
        for id in &needs {
            words.push(Text::literal(if is_layout(id) { "--layout" } else { "--tree" }));
            words.push(late(Late::Cohort, &format!("/{id}")));
        }
        let is_base = self.plan.pairs.iter().any(|pair| pair.against == setup.arm);
        let command = match is_base {
            true => self.tracing(words, program(setup)?),
            false => Command {
                run: Invocation::Argv(words),
                cwd: None,
                env: BTreeMap::new(),
                timeout_ns: None,
            },
        };
        let bindings = BTreeMap::from([
            ("arm".to_owned(), Value::from(&*setup.arm)),
            ("case".to_owned(), Value::from(&*case.id)),
        ]);
        let key = Digest::of(format!("{}\0{}", setup.arm, case.id)).short();
        Some(Task {
            id: TaskId::new("steps", REACH_TASK, &key),
            name: REACH_TASK.to_owned(),
            bindings,
            needs: needs.into_iter().collect(),
            work: Work::Step(Step {
                outputs: Some(vec![REACH_FILE.into()]),
                ..plain_step(command)
            }),
        })
    }

    /// The measured command behind `words`, with its own directory and variables.
    fn tracing(&self, mut words: Vec<Text>, program: &Program) -> Command {
        let (measure, Command { run, cwd, mut env, timeout_ns }) =
            (&self.plan.measure, program.command.clone());
        let measured = match run {
            Invocation::Argv(words) => words,
            Invocation::Shell { script, values, .. } => {
                let values = values.into_iter().enumerate();
                env.extend(values.map(|(index, value)| (shell_variable(index), Some(value))));
                ["/bin/sh", "-e", "-c", "--", &script].map(Text::literal).into()
            }
        };
        let is_harness = measure.kind == Kind::Reported
            && program.readings.is_none()
            && measured[0].pieces().eq([Piece::Late(Late::Tool(self.tool))])
            && program.command.is_harness_run();
        let mut options = vec![format!("--format={}", measure.format)];
        options.extend(is_harness.then(|| "--each".to_owned()));
        options.extend(measure.benchmarks.iter().map(|name| format!("--benchmark={name}")));
        options.extend(program.exit_codes.iter().map(|code| format!("--exit-code={code}")));
        options.extend(timeout_ns.map(|nanoseconds| format!("--timeout={nanoseconds}ns")));
        words.extend(options.iter().map(|option| Text::literal(option)));
        words.extend([Text::literal("--")].into_iter().chain(measured));
        Command { run: Invocation::Argv(words), cwd, env, timeout_ns: None }
    }
}

fn late(start: Late, rest: &str) -> Text {
    let mut text = Text::default();
    text.push_late(start);
    text.push_literal(rest);
    text
}
