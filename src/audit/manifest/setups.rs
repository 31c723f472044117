//! What each arm runs on each case.

use std::collections::{BTreeMap, BTreeSet};

use super::arms::Arm;
use super::document::{Node, choose, parse, tidy};
use super::fill::{Owner, Scope};
use super::tasks::Tasks;
use super::{rules, same, within};
use crate::audit::findings::{Checked, demand, wrong};
use crate::cohort::format::{
    Arg, ArmRole, Buffer, Call, CallFrom, Case, Entry, Kind, Program, Ready, Service, Setup,
    Subject,
};

/// No host has a CPU with a higher number.
const LAST_CPU: u32 = 1 << 16;

pub fn check(tasks: &Tasks, arms: &[Arm]) -> Checked {
    for case in &tasks.plan.cases {
        let has_replicas = tasks.plan.replay.replicas.is_some();
        for (replica, setups) in (1..).zip([&case.setups].into_iter().chain(&case.replicas)) {
            check_round(tasks, arms, case, setups, has_replicas.then_some(replica))?;
        }
        check_round(tasks, arms, case, &case.as_built, None)?;
    }
    Ok(())
}

/// The setups of one replica, or of the steps' own binaries.
fn check_round(
    tasks: &Tasks,
    arms: &[Arm],
    case: &Case,
    setups: &[Setup],
    replica: Option<i64>,
) -> Checked {
    let mut baseline = None;
    for (arm, setup) in arms.iter().zip(setups) {
        let owner = Owner::Setup { arm: &arm.planned.name, knobs: &arm.knobs, case: &case.values };
        let scope = Scope { tasks, owner, replica: replica.unwrap_or(1), layout: replica };
        let side = rules::Side { scope, arm, setup };
        let baseline = *baseline.get_or_insert(side);
        let checked = check_setup(&scope, arm, setup).and_then(|()| rules::check(side, baseline));
        within(format_args!("arm {} on case {}", setup.arm, case.id), checked)?;
    }
    Ok(())
}

fn check_setup(scope: &Scope, arm: &Arm, setup: &Setup) -> Checked {
    let Tasks { root, plan, .. } = scope.tasks;
    let measure = &root["measure"];
    let own = (arm.planned.role == ArmRole::Reference).then_some(arm.written);
    let layers = Vec::from_iter([measure].into_iter().chain(own));
    match (&setup.subject, plan.measure.kind) {
        (Subject::Program(program), Kind::Process | Kind::Reported) => {
            check_program(scope, program, &layers)?
        }
        (Subject::Entry(entry), Kind::Native) => check_entry(scope, entry, &layers)?,
        (Subject::Function(function), Kind::Python) => {
            super::function::check(scope, function, &layers)?
        }
        _ => return Err(wrong!(Manifest => "what it runs is not of the study's kind")),
    }
    same("`cpus`", &setup.cpus, &cpus(scope, &measure["cpus"])?)?;
    let service = &measure["service"];
    same("having a `service`", &setup.service.is_some(), &service.is_given())?;
    if let Some(planned) = &setup.service {
        within("`service`", check_service(scope, planned, service))?;
    }
    let has_model = root["model"].is_given() && own.is_none();
    let model = has_model
        .then(|| scope.tasks.find(&Scope { replica: 1, layout: None, ..*scope }, "step", "model"));
    same("`model`", &setup.model, &model.transpose()?)
}

fn cpus(scope: &Scope, written: &Node) -> Checked<Vec<u32>> {
    let mut cpus = BTreeSet::new();
    for range in scope.strings(written)?.iter().flat_map(|set| set.split(',')) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(parse(first.trim())?..=parse::<u32>(last.trim())?.min(LAST_CPU));
    }
    Ok(cpus.into_iter().collect())
}

/// `layers` are `[measure]` and, for a reference, its own table.
fn check_program(scope: &Scope, program: &Program, layers: &[&Node]) -> Checked {
    let measure = layers[0];
    scope.check_command(&program.command, layers)?;
    same("`stdin`", &program.stdin, &scope.text(&measure["stdin"])?)?;
    same("`readings`", &program.readings, &scope.text(&measure["readings"])?)?;
    let (mut outputs, mut seen) = (scope.list(&measure["outputs"], tidy)?, BTreeSet::new());
    outputs.retain(|output| seen.insert(output.clone()));
    same("`outputs`", &program.outputs, &outputs)?;
    let mut codes = BTreeSet::new();
    for code in scope.strings(&measure["exit_codes"])? {
        codes.extend(if code == "any" { 0..=255 } else { parse(&code)?..=parse(&code)? });
    }
    let codes = if codes.is_empty() { vec![0] } else { codes.into_iter().collect() };
    same("`exit_codes`", &program.exit_codes, &codes)?;
    same("`discard_stdout`", &program.discard_stdout, &measure["discard_stdout"].flag()?)?;
    for (key, planned) in [("prepare", &program.prepare), ("conclude", &program.conclude)] {
        let written = &measure[key];
        same(format!("having a `{key}`"), &planned.is_some(), &written.is_given())?;
        let Some(planned) = planned else { continue };
        within(format!("`{key}`"), scope.check_command(planned, &[layers, &[written]].concat()))?;
    }
    Ok(())
}

fn check_service(scope: &Scope, service: &Service, written: &Node) -> Checked {
    scope.check_command(&service.command, &[written])?;
    same("`cpus`", &service.cpus, &cpus(scope, &written["cpus"])?)?;
    match (&service.ready, &written["ready"]) {
        (Ready::Port, Node::Absent) => Ok(()),
        (Ready::Pattern(pattern), ready @ Node::Single { .. }) => {
            same("`ready`", pattern, &scope.patterns(ready)?.join("|"))
        }
        (Ready::Command(command), ready @ (Node::List(_) | Node::Table(_))) => {
            within("`ready`", scope.check_command(command, &[written, ready]))
        }
        _ => Err(wrong!(Manifest => "it is not `ready` in the manifest's way")),
    }
}

fn check_entry(scope: &Scope, entry: &Entry, layers: &[&Node]) -> Checked {
    // Each key of a reference replaces that of `[measure]`.
    let giver = |keys: &[&str]| *layers.iter().rfind(|it| it.has_any(keys)).unwrap_or(&layers[0]);
    let library = scope.text(&giver(&["library"])["library"])?;
    same("`library`", &Some(&entry.library), &library.as_ref())?;
    same("`env`", &entry.env, &scope.env(layers)?)?;
    same("`timeout`", &entry.timeout_ns, &scope.timeout(layers)?)?;
    let call = match scope.frozen_path(&giver(&["call", "entry", "args"])["call"])? {
        Some(file) => CallFrom::File(file),
        None => {
            let args = scope.strings(&giver(&["args"])["args"])?.into_iter();
            CallFrom::Manifest(Call {
                entry: scope.string(&giver(&["entry"])["entry"])?.unwrap_or_default(),
                args: args.map(|arg| arg.parse().map_or(Arg::Buffer(arg), Arg::Integer)).collect(),
                buffers: BTreeMap::new(),
            })
        }
    };
    same("the call", &entry.call, &call)?;
    let mut passed = 0;
    for (name, written) in scope.tasks.root["buffers"].entries() {
        if matches!(&call, CallFrom::Manifest(it) if !it.args.contains(&Arg::Buffer(name.into()))) {
            continue;
        }
        let buffer = Buffer {
            role: scope.one(&written["role"], choose)?.unwrap_or_default(),
            file: scope.frozen_path(&written["file"])?,
            dtype: scope.one(&written["dtype"], choose)?,
            shape: written["shape"].given().map(|shape| scope.list(shape, parse)).transpose()?,
        };
        same(format_args!("the buffer {name}"), &entry.buffers.get(name), &Some(&buffer))?;
        passed += 1;
    }
    demand!(entry.buffers.len() == passed, Manifest => "it has a buffer that is not declared");
    Ok(())
}
