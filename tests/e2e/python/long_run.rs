//! A function's time under the default settings is that of a long, warm run.

use super::{run, write};
use crate::support::Space;

/// The worker's clock moves only by what the functions `spend`.
const SCRIPTED_CLOCK: &str = "now = calls = 0\n\
    sys.modules['oneknob_worker.task'].perf_counter_ns = lambda: now\n\
    def spend(cost):\n global now, calls\n now += cost(calls)\n calls += 1\n return 1\n\
    MS = 1_000_000\n";

/// The mean sample and the fewest calls of the timed visits of `a` and `b`, by what their nth call
/// costs.
fn timed(a: &str, b: &str) -> [(f64, u64); 2] {
    let space = Space::new();
    let functions =
        format!("def a(): return spend(lambda n: {a})\ndef b(): return spend(lambda n: {b})");
    write(&space, &format!("{SCRIPTED_CLOCK}{functions}"), "");
    let study = space.read("study.toml").replace("sample_time = '100us'\nwarmup = 0\n", "");
    space.run(&study.replace("rounds = 2", "rounds = 40")).exits(0);
    ["off", "on"].map(|arm| {
        let visits =
            Vec::from_iter(space.visits("replay").into_iter().filter(|it| it["arm"] == arm));
        let samples = visits.iter().flat_map(|it| it["samples"]["wall"].as_array().unwrap());
        let samples = Vec::from_iter(samples.map(|ns| ns.as_f64().unwrap()));
        let calls = visits.iter().map(|it| 3 * it["python"]["calls"].as_u64().unwrap());
        (samples.iter().sum::<f64>() / samples.len() as f64, calls.min().unwrap())
    })
}

#[test]
#[ignore = "needs python3"]
fn rare_and_first_calls_weigh_what_they_do_in_a_long_run() {
    let close = |(read, _): (f64, u64), long_run: f64| {
        assert!((read / long_run - 1.0).abs() < 0.1, "{read} for {long_run}");
    };
    // The first is in every batch, and the second in fewer than half of the visits.
    let [often, seldom] =
        timed("20 * MS if n % 500 == 499 else 1000", "500 * MS if n % 601 == 600 else MS");
    close(often, (20e6 + 499e3) / 500.0);
    close(seldom, (500e6 + 600e6) / 601.0);
    let [cold, slowing] = timed("400 * MS if n < 9 else MS", "MS if now > 150 * MS else 10_000");
    assert_eq!((cold, slowing.1), ((1e6, 252), 252));
    close(slowing, 1e6);
}

#[test]
#[ignore = "needs python3"]
fn a_visit_makes_ten_calls_unless_one_takes_over_a_second() {
    assert_eq!(timed("900 * MS", "2000 * MS"), [(9e8, 12), (2e9, 3)]);
}

#[test]
#[ignore = "needs python3"]
fn the_collector_stays_on_unless_it_is_turned_off() {
    let space = Space::new();
    let code =
        "import gc\ndef a():\n if not gc.isenabled(): open(ROOT + '/off', 'w')\n return 1\nb = a";
    for (key, is_off) in [("", false), ("gc = true", false), ("gc = false", true)] {
        run(&space, code, key).exits(0);
        assert_eq!(space.path("off").exists(), is_off, "{key}");
    }
}
