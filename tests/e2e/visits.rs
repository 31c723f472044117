//! Each run of a command belongs to one visit: its variables, what it leaves behind, and its failure.

use crate::processes::run_and_suspend;
use crate::support::{Space, TWO_ARMS};

/// Eighty rounds of a script that notes each of its scored runs in `log`.
fn study(script: &str) -> String {
    format!(
        "{TWO_ARMS}[replay]\nrounds = 80\n[measure]\nshell = '''\n\
         [ $ONEKNOB_STAGE = replay ] || exit 0\n\
         echo $ONEKNOB_ROUND {{{{knob.k}}}} ${{#ONEKNOB_PAD}} >> @ROOT@/log\n{script}\n'''"
    )
}

#[test]
fn each_run_gets_the_arm_round_and_padding_of_its_visit() {
    let space = Space::new();
    space.run(&study("")).exits(0);
    let padding = &space.json("out/schedule.json")["cases"][0]["padding"];
    let line = |visit: &serde_json::Value| {
        let (round, knob) = (&visit["round"], if visit["arm"] == "off" { "a" } else { "b" });
        format!("{round} {knob} {}\n", padding[round.as_u64().unwrap() as usize / 2])
    };
    assert_eq!(space.read("log"), String::from_iter(space.visits("replay").iter().map(line)));
}

#[test]
fn what_one_run_leaves_is_its_own_and_no_later_run_meets_it() {
    for deed in [": > left", ": > $TMPDIR/left", "rmdir $TMPDIR", "echo note >&2"] {
        let space = Space::new();
        let script = format!(
            "[ ! -e left ]; [ ! -e $TMPDIR/left ]; [ -d $TMPDIR ]\n\
             if [ $ONEKNOB_ROUND{{{{knob.k}}}} = 45a ]; then {deed}; fi"
        );
        space.run(&study(&script)).exits(0);
        let logged = space.visits("replay").into_iter().filter(|visit| visit.get("logs").is_some());
        let logged = Vec::from_iter(logged.map(|it| format!("{} {}", it["round"], it["arm"])));
        assert_eq!(logged, Vec::from_iter(deed.contains("note").then_some("45 \"off\"")));
        assert_eq!(space.read("log").lines().count(), 160);
    }
}

#[test]
fn a_failure_is_charged_to_its_own_visit_and_nothing_runs_after_it() {
    for (fault, status) in [("exit 7", "exited"), ("sleep 5 &", "leftover")] {
        let space = Space::new();
        let script = format!("if [ $ONEKNOB_ROUND{{{{knob.k}}}} = 45b ]; then {fault}\nfi");
        space.run(&study(&script)).exits(3).says("arm on on case default (round 45)");
        let visits = space.visits("replay");
        assert_eq!(visits.last().unwrap()["status"], status);
        assert_eq!(space.read("log").lines().count(), visits.len());
    }
}

#[test]
fn runs_during_which_the_runner_was_suspended_are_made_again() {
    let space = Space::new();
    let pause = "if [ $ONEKNOB_ROUND = 45 ] && [ ! -e @ROOT@/paused ]; then\n\
                 : > @ROOT@/paused; until [ -e @ROOT@/continued ]; do sleep 0.01; done\n\
                 echo stale >&2\nfi";
    space.manifest(&study(pause));
    run_and_suspend(&space);
    assert!(space.visits("replay").iter().all(|visit| visit.get("logs").is_none()));
    assert_eq!(space.comparison()["rounds"], 80);
}
