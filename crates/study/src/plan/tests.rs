//! From a manifest's text to its plan or its problems.

mod commands;
mod design;
mod fuzz;
mod mistakes;

use oneknob_format::records::{Command, Invocation, Plan, Setup, Subject};

use super::{Request, build};
use crate::manifest::{self, Problems};

/// The arms `off` and `on`, which set the knob `k` to `a` and `b`.
pub const ARMS: &str = "[knobs]\nk = 'a'\n[arms.off]\n[arms.on]\nset = { k = 'b' }\n";
pub const ECHO: &str = "[measure]\ncommand = 'echo {{knob.k}}'\n";

/// A manifest that is written out again must give the same plan, unless it may hold a secret, whose
/// mark names its place in the text.
pub fn attempt(text: &str, overrides: &[&str]) -> (Option<Plan>, Problems) {
    let overrides: Vec<String> = overrides.iter().map(|text| (*text).to_owned()).collect();
    let request = Request {
        stem: "study",
        overrides: &overrides,
        case_filters: &[],
        drawn_seed: 7,
        allow_unpinned: false,
        stored_replicas: None,
    };
    let mut problems = Problems::default();
    let manifest = manifest::parse(text.as_bytes(), &overrides, &mut problems);
    let plan = manifest.and_then(|manifest| build(&manifest, &request, &mut problems));
    if let Some(plan) = plan.as_ref().filter(|_| !text.contains("://")) {
        let written = manifest::parse_again(text.as_bytes(), &overrides).to_toml();
        let again = manifest::parse(written.as_bytes(), &[], &mut Problems::default());
        let again = again.and_then(|it| build(&it, &request, &mut Problems::default()));
        assert_eq!(again.as_ref(), Some(plan), "{written}");
    }
    (plan, problems)
}

fn said(problems: &Problems) -> String {
    anstream::adapter::strip_str(&manifest::render(problems, "study.toml")).to_string()
}

#[track_caller]
pub fn plan(text: &str) -> Plan {
    let (plan, problems) = attempt(text, &[]);
    let Some(plan) = plan else { panic!("{}", said(&problems)) };
    plan
}

pub fn plan_for_cases(text: &str, case_filters: &[String]) -> Plan {
    let request = Request {
        stem: "study",
        overrides: &[],
        case_filters,
        drawn_seed: 7,
        allow_unpinned: false,
        stored_replicas: None,
    };
    let mut problems = Problems::default();
    let manifest = crate::manifest::parse(text.as_bytes(), &[], &mut problems);
    let plan = manifest.and_then(|it| super::build(&it, &request, &mut problems));
    plan.unwrap_or_else(|| panic!("{}", said(&problems)))
}

/// Asserts that a manifest has exactly one error, and that it says all of `expected`.
#[track_caller]
fn refused(text: &str, expected: &[&str]) {
    let (plan, problems) = attempt(text, &[]);
    let said = said(&problems);
    assert!(plan.is_none() && problems.errors() == 1, "{text}\n{said}");
    assert!(expected.iter().all(|words| said.contains(words)), "no {expected:?} in\n{said}");
}

fn command(setup: &Setup) -> &Command {
    let Subject::Program(program) = &setup.subject else { panic!("not a program") };
    &program.command
}

fn argv(setup: &Setup) -> Vec<String> {
    let Invocation::Argv(argv) = &command(setup).run else { panic!("not an argv") };
    argv.iter().map(ToString::to_string).collect()
}
