//! How the cautions of visits and tasks become warnings.

use oneknob_format::records::{Caution, Receipt, TaskId, Visit, Warning, WarningKind};
use oneknob_format::remarks::{Cautions, of_tasks, of_visits};

use crate::plan::tests::plan as plan_of;

const STUDY: &str = "knobs.k = 1\narms.off = {}\narms.on.set.k = 2\ncases.n = [1, 2, 3]\n\
                         steps.make.command = 'make {{knob.k}}'\n\
                         measure.command = '{{step.make}}/x {{case.n}}'";

fn caution(message: impl ToString) -> Caution {
    Caution::new(WarningKind::Output, message.to_string())
}

fn met(visits: impl IntoIterator<Item = (usize, String)>) -> Cautions {
    let mut cautions = Cautions::default();
    for (arm, message) in visits {
        cautions.note(arm, &Visit { cautions: vec![caution(message)], ..Visit::default() });
    }
    cautions
}

fn messages(warnings: Vec<Warning>) -> Vec<String> {
    warnings.into_iter().map(|warning| warning.message).collect()
}

#[test]
fn a_caution_is_said_once_with_its_arms_and_cases() {
    let both = || met([0, 1, 1, 0].map(|arm| (arm, "stalled".to_owned())));
    let cases = [both(), met([(1, "stalled".to_owned())]), both()];
    assert_eq!(
        messages(of_visits(&plan_of(STUDY), cases.iter())),
        ["arms off, on on case 1 and 1 more: stalled", "arm on on case 2: stalled"]
    );
}

#[test]
fn cautions_that_always_differ_are_cut_short() {
    let cases = [met((0..500).map(|n| (1, format!("lost {n} ms"))))];
    let said = messages(of_visits(&plan_of(STUDY), cases.iter()));
    assert_eq!(said.len(), 4);
    assert_eq!(said[3], "visits.jsonl has more `cautions` of the kind \"output\"");

    let noisy = Receipt { cautions: (0..99).map(caution).collect(), ..Receipt::default() };
    assert_eq!(of_tasks(&plan_of(STUDY), |_| Some(&noisy)).len(), 21);
}

#[test]
fn each_benchmark_that_was_not_timed_is_named() {
    let skipped = |n| Caution::new(WarningKind::LeftOut, format!("skipped {n}"));
    let mut cautions = Cautions::default();
    cautions.note(0, &Visit { cautions: (0..50).map(skipped).collect(), ..Visit::default() });
    assert_eq!(of_visits(&plan_of(STUDY), [cautions].iter()).len(), 50);
}

#[test]
fn a_task_is_told_from_the_others_of_its_step_only_where_they_differ() {
    let plan = plan_of(STUDY);
    let receipt = Receipt { cautions: vec![caution("stalled")], ..Receipt::default() };
    assert_eq!(messages(of_tasks(&plan, |_| Some(&receipt))), ["step make: stalled"]);
    let last = |id: &TaskId| (*id == plan.tasks[1].id).then_some(&receipt);
    assert_eq!(messages(of_tasks(&plan, last)), ["step make (knob.k = 2): stalled"]);
}
