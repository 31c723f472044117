//! The checks of one arm and case: those that are written, and those that go without saying.

use super::arms::Arm;
use super::document::{Node, choose, parse, tidy};
use super::fill::Scope;
use super::same;
use crate::audit::findings::{Checked, demand, wrong};
use crate::cohort::format::{
    Against, ArmRole, BufferRole, CallFrom, Check, Command, Encoding, Invocation, Kind, Late,
    Piece, Rule, Setup, Subject, Target,
};

/// An arm on the case at hand. All of its setup but the rules is known to be the manifest's.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub scope: Scope<'a>,
    pub arm: &'a Arm<'a>,
    pub setup: &'a Setup,
}

impl Side<'_> {
    /// The declared files, or the buffers that the entry writes.
    fn declared(&self) -> Vec<&str> {
        match &self.setup.subject {
            Subject::Program(program) => program.outputs.iter().map(String::as_str).collect(),
            Subject::Function(_) => vec!["result"],
            Subject::Entry(entry) => {
                let written = |role| matches!(role, BufferRole::Output | BufferRole::Inout);
                let buffers = entry.buffers.iter().filter(|(_, buffer)| written(buffer.role));
                buffers.map(|(name, _)| name.as_str()).collect()
            }
        }
    }

    fn has_output(&self, name: &str) -> bool {
        self.declared().contains(&name)
            || match &self.setup.subject {
                Subject::Program(_) => ["stdout", "printed", "scratch"].contains(&name),
                Subject::Function(_) => false,
                Subject::Entry(entry) => {
                    matches!(entry.call, CallFrom::File(_)) && !entry.buffers.contains_key(name)
                }
            }
    }

    /// The baseline's output of this name, or else in this position.
    fn counterpart(&self, name: &str, varies: bool, baseline: &Side) -> Option<Against> {
        let theirs = match baseline.has_output(name) {
            true => name,
            false => {
                *baseline.declared().get(self.declared().iter().position(|it| *it == name)?)?
            }
        };
        Some(if varies { Against::SameRound } else { Against::Baseline }(theirs.to_owned()))
    }

    fn applies(&self, rule: &Node) -> bool {
        let Arm { planned, table, .. } = self.arm;
        match rule["arms"].given() {
            Some(arms) => arms.lists(&planned.name) || arms.lists(table),
            None => !(planned.role == ArmRole::Reference && rule["artifact"].is_given()),
        }
    }
}

pub fn check(side: Side, baseline: Side) -> Checked {
    let (root, kind) = (side.scope.tasks.root, side.scope.tasks.plan.measure.kind);
    let mut unmatched: Vec<&Rule> = side.setup.rules.iter().collect();
    let mut named = Vec::new();
    for (index, written) in root["verify"].items().iter().enumerate() {
        let output = side.scope.one(&written["output"], tidy)?;
        named.extend(output.clone().map(|output| (output, written)));
        // A rule about a buffer is not for an arm that does not pass it.
        let is_passed = |name: &str| side.has_output(name) || !root["buffers"][name].is_given();
        if !side.applies(written) || !output.as_deref().is_none_or(is_passed) {
            continue;
        }
        let target = match output {
            Some(output) => Target::Output(output),
            None => {
                Target::Artifact(side.scope.frozen_path(&written["artifact"])?.unwrap_or_default())
            }
        };
        let mut misfit = wrong!(Manifest => "the plan lacks it");
        let mut candidates = unmatched.iter().enumerate().filter(|(_, it)| it.target == target);
        let found = candidates.find(|(_, rule)| {
            check_rule(side, baseline, rule, written).map_err(|why| misfit = why).is_ok()
        });
        let at = super::within(format_args!("`verify.{index}`"), found.ok_or(misfit))?.0;
        unmatched.remove(at);
    }

    let mut implicit = Vec::new();
    for name in (kind == Kind::Process).then_some("stdout").into_iter().chain(side.declared()) {
        let rules = || named.iter().filter(|(output, _)| output == name).map(|(_, rule)| *rule);
        let own = || rules().filter(|rule| side.applies(rule));
        let varies = rules().any(|rule| rule["varies"].flag() == Ok(true));
        let is_waived = own().any(|rule| rule["compare"].lists("none"));
        let across = side.counterpart(name, varies, &baseline).filter(|_| own().next().is_none());
        let repeats = (kind == Kind::Native && !varies && !is_waived).then_some(Against::Own);
        implicit.extend(across.into_iter().chain(repeats).map(|against| {
            let target = Target::Output(name.to_owned());
            Rule { target, check: Check::Bytes, against, warn: false }
        }));
    }
    same("what is checked unasked", &unmatched, &implicit.iter().collect())
}

fn check_rule(side: Side, baseline: Side, rule: &Rule, written: &Node) -> Checked {
    let scope = &side.scope;
    same("`warn`", &rule.warn, &written["warn"].flag()?)?;
    let expected = scope.frozen_path(&written["expected"])?;
    let against = match (&rule.target, expected) {
        (_, Some(file)) => Some(Against::File(file)),
        (Target::Artifact(_), None) => {
            baseline.scope.frozen_path(&written["artifact"])?.map(Against::File)
        }
        (Target::Output(name), None) => {
            let theirs = side.counterpart(name, written["varies"].flag()?, &baseline);
            theirs.or_else(|| (!needs_two(&rule.check)).then_some(Against::Own))
        }
    };
    same("what it is held against", &Some(&rule.against), &against.as_ref())?;
    if written.has_any(&["command", "shell"]) {
        let Check::Checker(command) = &rule.check else {
            return Err(wrong!(Manifest => "the plan has no checker for it"));
        };
        return scope.check_command(command, &[written]);
    }
    let check = match scope.one(&written["max_changed_lines"], parse)? {
        Some(lines) => Check::MaxChangedLines(lines),
        None if written.has_any(&["contains", "lacks"]) => Check::Patterns {
            contains: scope.patterns(&written["contains"])?,
            lacks: scope.patterns(&written["lacks"])?,
        },
        None => comparison(side, baseline, rule, written)?,
    };
    same("its check", &rule.check, &check)
}

fn needs_two(check: &Check) -> bool {
    let names_baseline = |Command { run, .. }: &Command| {
        let (Invocation::Argv(texts) | Invocation::Shell { values: texts, .. }) = run;
        texts.iter().any(|text| text.pieces().any(|piece| piece == Piece::Late(Late::Baseline)))
    };
    match check {
        Check::None | Check::Patterns { .. } => false,
        Check::Checker(command) => names_baseline(command),
        _ => true,
    }
}

fn comparison(side: Side, baseline: Side, rule: &Rule, written: &Node) -> Checked<Check> {
    let (arm, first) = (side.arm.planned, &baseline.arm.planned.name);
    let is_baseline = arm.role == ArmRole::Baseline
        || arm.role == ArmRole::Control
            && arm.against.as_ref() == Some(first)
            && !written["arms"].is_given();
    let of_file = |path: &str| match path.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "npy" => Encoding::Npy,
        extension => choose(extension).map_or(Encoding::Text, Encoding::Raw),
    };
    let of_output = |name: &str| match side.setup.subject {
        Subject::Entry(_) => Encoding::Buffer,
        Subject::Function(_) => Encoding::Returned,
        Subject::Program(_) => of_file(name),
    };
    Ok(match written["compare"].text()?.unwrap_or("bytes") {
        "bytes" => Check::Bytes,
        "none" => Check::None,
        "different" if is_baseline && !written["expected"].is_given() => Check::None,
        "different" => Check::Different,
        other => {
            demand!(other == "numeric", "`{other}` is no way to compare");
            let actual = match &rule.target {
                Target::Output(name) => of_output(name),
                Target::Artifact(path) => of_file(path),
            };
            let expected = match &rule.against {
                Against::File(path) => of_file(path),
                Against::Baseline(name) | Against::SameRound(name) => of_output(name),
                Against::Own => actual,
            };
            let tolerance = |key| Ok(side.scope.one(&written[key], parse)?.unwrap_or(0.0));
            let [atol, rtol]: [Checked<f64>; 2] = ["atol", "rtol"].map(tolerance);
            Check::Numeric { atol: atol?, rtol: rtol?, actual, expected }
        }
    })
}
