//! What the second release stored opens whole in every later one.

use std::process::Command;

use serde_json::Value;

use crate::format_1::{assert_holds, read, rerun, rerun_with};
use crate::scripted::assert_near;
use crate::support::{REPOSITORY, Ran, Space};

const DIRECTORY: &str = "format-1-rules-2";

/// A pack of one cohort.
struct Fixture {
    name: &'static str,
    id: &'static str,
    /// What its text report must still say.
    figures: &'static [&'static str],
}

const LAYOUTS: Fixture = Fixture {
    name: "layouts",
    id: "6be99928687eb2548ce0e2847bafbd5e5908c95925e6ba1177ba60fe4c9e227f",
    figures: &["3.80× to 6.35×", "5.81×", "23.75 KiB"],
};
const GRID: Fixture = Fixture {
    name: "grid",
    id: "17817b1d939a13719ac62a621269bbbbf53524509449582c357987e0e96ddefa",
    figures: &["÷3.50 to ÷3.42", "+16.3% to +17.5%", "g:width=2,depth=3 is the best"],
};
const RARE_COSTS: Fixture = Fixture {
    name: "rare-costs",
    id: "daf04ca553685cd94d195905f533982c627f2d23ab4172e9fc3efe483c276b92",
    figures: &["-0.02% to -0.02%", "-0.02% to +0.1%", "passed (fail beyond a loss of 5%)"],
};
const PYTHON: Fixture = Fixture {
    name: "python",
    id: "603886bdbcff42f75184846beabdcb8d03c65b54590a34ffcc651251d5370cb9",
    figures: &["2.543 µs", "16.0× to 20.7×"],
};
const VS_COMMAND: Fixture = Fixture {
    name: "vs-command",
    id: "9c423bcd9f71c7086e78d4126bca18bf48b7d24a7181e849fe30023550752041",
    figures: &["÷17.7 to ÷5.96", "its stdout differs", "passed (fail beyond a loss of 5%)"],
};
const VS_CRITERION: Fixture = Fixture {
    name: "vs-criterion",
    id: "6f1f17a4915d5daf4e719d240354f3f723c2f8b32405a7516f320056221fcd5d",
    figures: &["884.3 ns", "3.93× to 4.74×"],
};
const VS_LIBTEST: Fixture = Fixture {
    name: "vs-libtest",
    id: "b4a99814a245c153edf1e3f9e48495bec0671a35bd3a8a337663aa066846ee5a",
    figures: &["1.921 µs", "+105.8% to +283.2%"],
};
const VS_GO: Fixture = Fixture {
    name: "vs-go",
    id: "29118fd32a05b28d51cde8b916b826312742822d32d1ac01231f7b004b5a8a9a",
    figures: &["30.28 µs", "2.30× to 17.7×"],
};
const VS_PYTEST: Fixture = Fixture {
    name: "vs-pytest",
    id: "84913c03483b04d48c6427b07ae14a4899b296e7f9d82d624139d5f46d7dd605",
    figures: &["15.08 µs", "4.45× to 4.50×"],
};
const VS_GOOGLE_BENCHMARK: Fixture = Fixture {
    name: "vs-google-benchmark",
    id: "eae1ba5fb09fd67fb7979f992bfebc8f899825683c77150d06b0d0f94d99bfeb",
    figures: &["4.52× to 15.8×", "11.0×"],
};
const EXPLAIN: Fixture = Fixture {
    name: "explain",
    id: "958183989c439d54bb8970394a2fff12bc4109938be90ac10cf3929d3624a9b9",
    figures: &["-21.52 ms to -21.32 ms", "-3.507 ms"],
};
const EXPLAIN_COUNT: Fixture = Fixture {
    name: "explain-count",
    id: "e4ce7dd1bd05c2354b0abb9b6f9b2f962560818d2214dc2af20d6dd763036e44",
    figures: &["-48000003", "-47399980"],
};
const EXPLAIN_HARNESS: Fixture = Fixture {
    name: "explain-harness",
    id: "3cff57f0cc7e9922d7639928ecfac824ce6e4774fbcff360d5786b57bb75889a",
    figures: &["+70.59 µs", "+23.49 µs"],
};
const HISTORY: Fixture = Fixture {
    name: "history",
    id: "352ce59ae0696d300978441fe704234231a2c278d0028857b4e5160f1ee677ce",
    figures: &["+49.5% to +50.2%", "Step at d04de735ee Take 1503 ns"],
};

fn path_of(file: &str) -> String {
    format!("{REPOSITORY}/tests/fixtures/{DIRECTORY}/{file}")
}

fn unpack(space: &Space, name: &str, out: &str) {
    space.oneknob(&["unpack", &path_of(&format!("{name}.tar.zst")), "--out", out]).exits(0);
}

fn comparisons(space: &Space, cohort: &str) -> Vec<Value> {
    space.json(&format!("{cohort}/results.json"))["comparisons"].as_array().unwrap().clone()
}

impl Fixture {
    /// Unpacks it as `old`, and reads it in every way.
    fn read(&self) -> Space {
        let space = read(&format!("{DIRECTORY}/{}", self.name), self.id);
        self.figures.iter().fold(space.oneknob(&["report", "old"]), |ran, it| ran.says(it));
        space
    }

    /// Also reruns it as `new`, which by the present rules exits with `code`.
    fn rerun(&self, code: i32) -> Space {
        let space = self.read();
        rerun(&space, self.id, code);
        space
    }

    /// Reruns a study of real times, which must compare the same things over as many rounds.
    fn time_again(&self) {
        self.time_again_with(|command| command);
    }

    fn time_again_with(&self, more: fn(&mut Command) -> &mut Command) {
        let space = self.read();
        rerun_with(&space, self.id, 0, more);
        let rows = |cohort| {
            let keys = ["case", "benchmark", "metric", "arm", "against", "rounds"];
            Vec::from_iter(
                comparisons(&space, cohort).iter().map(|row| keys.map(|k| row[k].clone())),
            )
        };
        assert_eq!(rows("new"), rows("old"));
    }

    /// Reruns an explanation of `parent`, and returns the row of `function`.
    fn profile_again(&self, parent: &Fixture, function: &str) -> Value {
        let space = self.read();
        // That is where the explanation looks for it.
        unpack(&space, parent.name, &format!("home/{}", parent.name));
        let mut command = space.command(&["rerun", "old", "--out", "new"]);
        Ran::of(command.env("HOME", space.path("home"))).exits(0);
        space.oneknob(&["audit", "new"]).exits(0);
        assert_eq!(space.json("new/provenance.json")["parent"], self.id);
        comparisons(&space, "new").into_iter().find(|row| row["benchmark"] == function).unwrap()
    }
}

#[test]
fn cohorts_whose_rerun_needs_tools_are_read_without_them() {
    for fixture in [PYTHON, VS_CRITERION, VS_GO, VS_PYTEST, VS_GOOGLE_BENCHMARK] {
        fixture.read();
    }
}

#[test]
fn explanations_are_read_without_their_parents() {
    for fixture in [EXPLAIN, EXPLAIN_COUNT, EXPLAIN_HARNESS] {
        fixture.read().oneknob(&["explain", "old"]).exits(0).says(fixture.figures[0]);
    }
}

#[test]
fn layouts_are_linked_and_timed_again() {
    LAYOUTS.time_again();
}

#[test]
fn a_grid_gives_the_same_figures_again() {
    let space = GRID.rerun(0);
    let (new, old) = (space.json("new/results.json"), space.json("old/results.json"));
    for rows in ["comparisons", "interactions", "rankings"] {
        assert_holds(&new[rows], &old[rows]);
    }
}

#[test]
#[ignore = "needs ssh-keygen"]
fn a_signature_still_names_its_signer() {
    let signers = path_of("allowed_signers");
    GRID.read()
        .oneknob(&["audit", "old", "--signers", &signers])
        .exits(0)
        .says("Signed by fixture");
}

#[test]
fn a_gate_that_passed_over_rare_costs_stands_and_its_rerun_trips() {
    let space = RARE_COSTS.rerun(1);
    assert_eq!(space.json("new/results.json")["gate"], "tripped");
}

#[test]
fn a_gate_that_passed_over_another_output_stands() {
    let space = VS_COMMAND.read();
    // Its times are real, so a busy host may leave the gate undecided. The output must not.
    let ran = space.oneknob(&["rerun", "old", "--out", "new"]);
    assert!(matches!(ran.code, Some(0 | 5)), "{}", ran.stderr);
    ran.never_says("output is not its base's");
    space.oneknob(&["audit", "new"]).exits(0);
    space.oneknob(&["report", "new"]).says("its stdout differs");
}

#[test]
#[ignore = "needs python3"]
fn python_functions_are_timed_again() {
    PYTHON.time_again();
}

#[test]
#[ignore = "needs crates.io"]
fn vs_under_criterion_is_timed_again() {
    // Optimising Criterion would take most of the time.
    VS_CRITERION.time_again_with(|it| it.env("RUSTFLAGS", "-Copt-level=0"));
}

#[test]
fn vs_under_libtest_is_timed_again() {
    VS_LIBTEST.time_again();
}

#[test]
#[ignore = "needs Go 1.23"]
fn vs_under_go_is_timed_again() {
    VS_GO.time_again();
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn vs_under_pytest_is_timed_again() {
    VS_PYTEST.time_again();
}

#[test]
#[ignore = "needs Google Benchmark"]
fn vs_under_google_benchmark_is_timed_again() {
    VS_GOOGLE_BENCHMARK.time_again();
}

#[test]
#[ignore = "needs x86-64 Linux and perf"]
fn a_command_is_profiled_again() {
    let row = EXPLAIN.profile_again(&VS_COMMAND, "varied");
    assert!(row["difference"].as_f64().unwrap() < 0.0, "{row}");
}

#[test]
#[ignore = "needs x86-64 Linux and valgrind"]
fn instructions_are_counted_again_to_the_same_figure() {
    assert_eq!(EXPLAIN_COUNT.profile_again(&VS_COMMAND, "varied")["difference"], -48_000_003.0);
}

#[test]
#[ignore = "needs x86-64 Linux, perf and Google Benchmark 1.7"]
fn a_harness_is_profiled_again_in_its_layouts() {
    let row = EXPLAIN_HARNESS.profile_again(&VS_GOOGLE_BENCHMARK, "sum");
    assert_eq!(row["replicas"], 6);
}

#[test]
fn a_history_gives_the_same_steps_again() {
    let space = HISTORY.rerun(0);
    assert_holds(&comparisons(&space, "new").into(), &comparisons(&space, "old").into());
}

#[test]
fn a_search_still_names_its_culprit_and_confirms_it_again() {
    let id = "e80d2f12d2328186c775ed85d0d070973d5f06d038753d4d38549dba8b981fbb";
    let space = Space::new();
    unpack(&space, "bisect", "old");
    space.oneknob(&["audit", "old", "--expect", id]).exits(0);
    for format in ["text", "markdown", "html", "json"] {
        let ran = space.oneknob(&["report", "old", "--format", format]).exits(0);
        ran.says("d04de735ee").says("Take 1503 ns");
    }
    space.oneknob(&["report", "old"]).says("Found 1 culprit").says("+49.7% to +50.2%");

    let confirmation = "old/probes/04-confirm-5ea2faf207-d04de735ee";
    space.oneknob(&["rerun", confirmation, "--out", "new"]).exits(0);
    space.oneknob(&["audit", "new"]).exits(0);
    let row = &comparisons(&space, "new")[0];
    assert_eq!(row["verdict"], "worse");
    assert_near(&row["estimate"], 1.498261, 1e-6);
}
