//! The Slurm executor, against the mock in `tests/slurm/mock`.

use std::process::Command;

use serde_json::Value;

use crate::support::{REPOSITORY, Ran, Space, TWO_ARMS};

pub const RUN: [&str; 6] = ["run", "study.toml", "--out", "out", "--executor", "slurm"];

/// Four rounds of a measured script, with further tables.
pub fn study(script: &str, rest: &str) -> String {
    format!(
        "{TWO_ARMS}[replay]\nrounds = 4\n[measure]\nshell = ''': {{{{knob.k}}}}\n{script}'''\n{rest}"
    )
}

/// A command that runs `action` in the first visit of round 2 that comes to it.
pub fn once_in_round_2(action: &str) -> String {
    format!("if [ $ONEKNOB_ROUND = 2 ] && mkdir @ROOT@/once 2>/dev/null; then {action}; fi")
}

pub fn abandons(space: &Space) -> Vec<Value> {
    let lines = space.json_lines("out/visits.jsonl");
    lines.iter().filter_map(|line| line.get("abandon").cloned()).collect()
}

/// Asserts that the one case was cut off in round 2 for this reason, and then timed from its start.
#[track_caller]
pub fn assert_restarted(space: &Space, reason: &str) {
    let visits = space.visits("replay");
    let rounds = |attempt: u64| -> Vec<u64> {
        let own = visits.iter().filter(|visit| visit["attempt"] == attempt);
        own.map(|visit| visit["round"].as_u64().unwrap()).collect()
    };
    assert_eq!((rounds(0), rounds(1)), (vec![0, 0, 1, 1], vec![0, 0, 1, 1, 2, 2, 3, 3]));
    let [abandon] = &abandons(space)[..] else { panic!("{:?}", abandons(space)) };
    assert_eq!(abandon["round"], 0);
    assert!(abandon["reason"].as_str().unwrap().contains(reason), "{abandon}");
    assert_eq!(space.json("out/results.json")["status"], "complete");
}

const END_JOB: &str = "kill $(cat @ROOT@/mock/job.pid); sleep 100";
const KILL_JOB: &str = "kill -KILL $(cat @ROOT@/mock/job.pid); sleep 100";
const TIME_LIMIT: &str = "[ $state = COMPLETED ] || state=TIMEOUT";

fn mocked(manifest: &str) -> Space {
    let space = Space::new();
    space.manifest(manifest);
    space.write("mock/arrays", "");
    space
}

fn command(space: &Space, args: &[&str]) -> Command {
    let mut command = space.command(args);
    let path = format!("{REPOSITORY}/tests/slurm/mock:{}", std::env::var("PATH").unwrap());
    command.env("PATH", path).env("MOCK", space.path("mock")).env("ONEKNOB_SLURM_PATIENCE", "0");
    command.env("SLURM_CONF", "/dev/null").env_remove("ONEKNOB_SBATCH_ARGS");
    command
}

fn oneknob(space: &Space, args: &[&str]) -> Ran {
    Ran::of(&mut command(space, args))
}

fn arrays(space: &Space) -> usize {
    space.read("mock/arrays").lines().count()
}

fn options(space: &Space, array: usize) -> Vec<String> {
    space.read(&format!("mock/sbatch.{array}")).lines().map(str::to_owned).collect()
}

fn has_option(space: &Space, array: usize, option: &str) -> bool {
    options(space, array).iter().any(|word| word == option)
}

#[test]
fn every_key_reaches_sbatch_as_text() {
    let space = mocked(&study(
        "",
        "[steps.shared]\ncommand = 'true'\n\
         [steps.alone]\ncommand = 'true'\nexclusive = true\nneeds = ['shared']\n\
         [slurm]\npartition = 'a b'\naccount = '$(id)'\nconstraint = 'x&(y|z)'\n\
         time_limit = '61s'\ngpus = 2\nargs = [\"--comment=it's; `id`\"]\n",
    ));
    let args = ["run", "study.toml", "--out", "it's $HOME %j", "--executor", "slurm"];
    Ran::of(command(&space, &args).env("ONEKNOB_SBATCH_ARGS", "'--qos=q r'")).exits(0);

    let expected = [
        "--partition=a b",
        "--account=$(id)",
        "--constraint=x&(y|z)",
        "--time=2",
        "--gpus=2",
        "--comment=it's; `id`",
        "--qos=q r",
    ];
    assert_eq!(options(&space, 4)[1..8], expected);
    let exclusive = [1, 2, 3, 4].map(|array| has_option(&space, array, "--exclusive"));
    assert_eq!(exclusive, [false, true, true, true]);
}

#[test]
fn what_cannot_be_submitted_is_refused_before_a_cohort_is_made() {
    let space = mocked(&study("", ""));
    Ran::of(command(&space, &RUN).env("PATH", space.root()))
        .exits(2)
        .says("`sbatch`, which is not");
    let ran = Ran::of(command(&space, &RUN).env("ONEKNOB_SBATCH_ARGS", "--array=1-4"));
    ran.exits(2).says("cannot be given `--array`");
    assert!(!space.path("out").exists());
}

#[test]
fn two_thousand_cases_make_one_small_array_and_a_refusal_is_told() {
    let (a, b) = (Vec::from_iter(0..40), Vec::from_iter(0..50));
    let space =
        mocked(&study(": {{case.a}} {{case.b}}", &format!("[cases]\na = {a:?}\nb = {b:?}\n")));
    space.write("mock/submit", "echo 'sbatch: error: Invalid account' >&2; exit 1");
    oneknob(&space, &RUN).exits(3).says("Invalid account").says("oneknob resume out");
    assert_eq!(arrays(&space), 1);
    assert!(has_option(&space, 1, "--array=0-99"));
}

#[test]
fn a_job_takes_several_cases_and_goes_on_after_a_time_limit_that_it_got_some_way_in() {
    let script = format!("[ {{{{case.n}}}} != 2 ] || {}", once_in_round_2(END_JOB));
    let space = mocked(&study(&script, "[cases]\nn = [1, 2, 3, 4, 5]\n"));
    space.write("mock/after", TIME_LIMIT);
    let args = [&RUN[..], &["--jobs", "2"]].concat();
    oneknob(&space, &args).exits(0).says("reached its time limit, so case 2 starts again");
    assert!((1..=3).all(|array| has_option(&space, array, "--array=0-1")));
    assert_eq!(space.visits("replay").len(), 5 * 8 + 4);
    assert_eq!(abandons(&space).len(), 1);
}

#[test]
fn a_case_that_passes_the_time_limit_is_an_error_and_can_resume() {
    let space = mocked(&study(&once_in_round_2(END_JOB), ""));
    space.write("mock/after", TIME_LIMIT);
    oneknob(&space, &RUN).exits(3).says("time limit before case default").says("`time_limit`");
    assert_eq!(arrays(&space), 2);
    oneknob(&space, &["resume", "out"]).exits(0);
    assert_restarted(&space, "time limit");
}

#[test]
fn a_job_that_slurm_forgets_has_reached_its_time_limit_only_if_that_was_due() {
    for (last_seen, code, reason) in [
        ("RUNNING|0|n0|None|0:00", 3, "time limit before case default"),
        ("COMPLETING|0|n0|TimeLimit|INVALID", 3, "time limit before case default"),
        ("RUNNING|0|n0|None|59:00", 0, "was lost"),
    ] {
        let space = mocked(&study(&once_in_round_2(END_JOB), ""));
        let row = format!("echo \"$name|$number|$id|{last_seen}|\" > $MOCK/fleeting");
        space.write("mock/after", format!("[ $state = COMPLETED ] || {{ {row}; exit 0; }}"));
        oneknob(&space, &RUN).exits(code).says(reason);
    }
}

#[test]
fn a_job_that_vanishes_restarts_its_case() {
    let space = mocked(&study(&once_in_round_2(KILL_JOB), ""));
    space.write("mock/after", "[ $state = COMPLETED ] || exit 0");
    oneknob(&space, &RUN).exits(0);
    assert_restarted(&space, "was lost");
}

#[test]
fn a_case_that_is_cut_off_before_its_first_round_also_gets_a_new_attempt() {
    for stage in ["verify", "warmup"] {
        let is_due = format!("[ $ONEKNOB_STAGE{{{{knob.k}}}} = {stage}b ] && mkdir @ROOT@/once");
        let space = mocked(&study(&format!("if {is_due}; then {END_JOB}; fi"), ""));
        oneknob(&space, &RUN).exits(0);
        let attempts = space.visits(stage).into_iter().map(|visit| visit["attempt"].clone());
        assert_eq!(Vec::from_iter(attempts), [0, 1, 1], "{stage}");
    }
}

#[test]
fn a_command_that_gets_the_signal_before_its_job_has_not_failed() {
    // Nothing that the command starts outlives it, so the mock must send the second signal.
    let space = mocked(&study(&once_in_round_2("echo > @ROOT@/mock/told; kill $$"), ""));
    space.sh("mkfifo mock/told");
    space.write(
        "mock/before",
        "[ $id != 2 ] || (read -r _ <$MOCK/told; sleep 0.05; kill $(cat $MOCK/job.pid)) >/dev/null 2>&1 &",
    );
    oneknob(&space, &RUN).exits(0);
    assert_restarted(&space, "FAILED");
}

#[test]
fn a_step_is_tried_three_times() {
    let space = mocked(&study("", &format!("[steps.build]\nshell = '{KILL_JOB}'\n")));
    oneknob(&space, &RUN).exits(3).says("step build was cut off 3 times");
    assert_eq!(arrays(&space), 3);
}

#[test]
fn a_failed_visit_stands_though_its_job_is_lost() {
    let space = mocked(&study(&once_in_round_2("echo broken >&2; exit 7"), ""));
    space.write("mock/after", "[ $id = 1 ] || { rm \"$batch/0/end.json\"; state=NODE_FAIL; }");
    oneknob(&space, &RUN).exits(3).says("in job 2_0 on node n0").says("| broken");
    assert_eq!((arrays(&space), abandons(&space).len()), (2, 0));
    assert_eq!(space.visits("replay").last().unwrap()["exit_code"], 7);
}

#[test]
fn a_submitter_that_is_killed_during_sbatch_submits_nothing_twice() {
    let space = mocked(&study("echo same", ""));
    space.write("mock/submit", "[ $id != 2 ] || { kill -KILL $PPID; sleep 1; }");
    assert_eq!(oneknob(&space, &RUN).code, None);
    oneknob(&space, &["resume", "out"]).exits(0);
    assert_eq!((arrays(&space), space.visits("replay").len()), (2, 8));
}

#[test]
fn a_merge_that_was_cut_short_adds_nothing_twice() {
    let space = mocked(&study("", ""));
    oneknob(&space, &[&RUN[..], &["--until", "replay"]].concat()).exits(0);
    let (visits, tasks) = (space.read("out/visits.jsonl"), space.read("out/tasks.jsonl"));
    space.write("out/visits.jsonl", &visits[..visits.len() * 2 / 3]);
    space.sh("rm out/work/slurm/*/0.merged");
    oneknob(&space, &["resume", "out"]).exits(0);
    assert_eq!((space.read("out/visits.jsonl"), space.read("out/tasks.jsonl")), (visits, tasks));
    assert_eq!(arrays(&space), 2);
}

#[test]
fn files_may_show_up_late_in_both_directions() {
    let space = mocked(&study("cat {{step.make}}/made", "[steps.make]\nshell = 'echo 1 > made'\n"));
    let hide = "hide() { mv \"$1\" $MOCK/$2; (sleep $2; mv $MOCK/$2 \"$1\") >/dev/null 2>&1 & }\n";
    let before = "case $id in 1) hide $batch/order.json 1 ;; 2) hide $cohort/steps/make 1 ;; esac";
    space.write("mock/before", format!("{hide}{before}"));
    space.write("mock/after", "[ $id != 2 ] || { hide $batch/0 1; hide $cohort/outputs 2; }");
    Ran::of(command(&space, &RUN).env("ONEKNOB_SLURM_PATIENCE", "100")).exits(0);
    assert_eq!(arrays(&space), 3);
}

#[test]
fn granted_devices_reach_the_commands_and_nothing_else_does() {
    let script =
        "echo ${CUDA_VISIBLE_DEVICES-none} ${ZE_AFFINITY_MASK-none} ${MOCK-none} > @ROOT@/seen";
    let space = mocked(&study(script, ""));
    space.write("mock/before", "export CUDA_VISIBLE_DEVICES=2,3");
    Ran::of(command(&space, &RUN).env("ZE_AFFINITY_MASK", "of the login node")).exits(0);
    assert_eq!(space.read("seen"), "2,3 none none\n");
}

#[test]
fn a_tool_that_changes_on_a_node_voids_the_run() {
    let tool = "[tools.table]\npath = 'table'\n";
    let during = mocked(&study(&once_in_round_2("echo 2 > {{tool.table}}"), tool));
    let between = mocked(&study(": {{tool.table}}", tool));
    between.write("mock/after", "echo $id >> $MOCK/../table");
    for space in [during, between] {
        space.write("table", "1");
        oneknob(&space, &RUN).exits(3).says("table changed under the run");
        assert_eq!(space.json("out/results.json")["status"], "failed");
    }
}

#[test]
fn arms_that_are_built_with_unlike_tools_void_the_run() {
    let steps =
        "[tools.cc]\npath = 'cc.txt'\n[steps.build]\ncommand = 'echo {{tool.cc}} {{knob.k}}'\n";
    let space = mocked(&study(": {{step.build}}", steps));
    space.write("mock/before", "echo $node > $MOCK/../cc.txt");
    oneknob(&space, &RUN).exits(3).says("ran with two different");
    assert_eq!(arrays(&space), 1);
}

#[test]
fn the_report_tells_of_unlike_nodes() {
    let space = mocked(&study(": {{case.n}}", "[cases]\nn = [1, 2]\n"));
    let other_cpu = r#"sed 's/"cpu":"/&other /' $batch/$number/tasks.jsonl > $MOCK/edited"#;
    let after =
        format!("[ $node = n0 ] || {{ {other_cpu}; cp $MOCK/edited $batch/$number/tasks.jsonl; }}");
    space.write("mock/after", after);
    oneknob(&space, &RUN).exits(0).says("unlike nodes");
}

#[test]
fn reused_steps_need_no_job() {
    let steps = "[steps.one]\nshell = 'echo 1 > n'\n[steps.two]\ncommand = 'cp {{step.one}}/n .'\n";
    let space = mocked(&study("cat {{step.two}}/n", steps));
    oneknob(&space, &["run", "study.toml", "--out", "first"]).exits(0);
    oneknob(&space, &[&RUN[..], &["--reuse", "first"]].concat()).exits(0);
    assert_eq!(arrays(&space), 2);
}

#[test]
fn jobs_make_layouts_from_the_links_that_another_job_recorded() {
    let space = mocked(&format!(
        "{TWO_ARMS}[replay]\nreplicas = 2\nrounds = 4\n\
         [measure]\ncommand = '{{{{step.build}}}}/app {{{{knob.k}}}}'\n\
         [steps.build]\nrelink = true\nshell = 'echo \"int main(void) {{ }}\" | cc -xc - -o app'"
    ));
    oneknob(&space, &RUN).exits(0);
    let lines = space.json_lines("out/tasks.jsonl");
    let receipts = lines.iter().map(|line| &line["task"]["receipt"]);
    let varied = receipts.filter(|it| it["layout"]["varied"][0]["path"] == "app");
    assert_eq!(varied.filter(|it| it["placement"].is_object()).count(), 2);
}
