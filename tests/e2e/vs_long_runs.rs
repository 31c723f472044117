//! Under each real harness, `vs` reports the time of a long, warm run, and names what it did not time.
//!
//! Each benchmark here has a scripted clock. Its first call costs about 300 ms, every 500th call 10 ms, and
//! every call 20 µs. So a long run, which is the plain way to time it, gives 40 µs a call.

mod paced;

use crate::support::REPOSITORY;
use crate::vs::App;
use crate::vs_harnesses::{BRIEFLY, names};

const GATE: [&str; 6] = ["--replicas", "1", "--set", "replay.rounds=12", "--fail-beyond", "5%"];

/// Python then takes the bytecode that its packages came with, where each cohort would compile them anew.
pub const INSTALLED_BYTECODE: &str = "--pass-env=PYTHONDONTWRITEBYTECODE";

#[track_caller]
fn assert_long_and_warm(app: &App, benchmark: &str) {
    let medians = app.medians();
    let times = Vec::from_iter(medians.iter().filter(|(name, _)| name.contains(benchmark)));
    assert_eq!(times.len(), 2, "{medians:?}");
    assert!(times.iter().all(|(_, ns)| (37_000.0..43_000.0).contains(ns)), "{medians:?}");
}

/// Go's clock cannot be scripted, so this waits as long as it says.
const GO: &str = r#"package m
import ("testing"; "time")
var calls int
func BenchmarkFlush(b *testing.B) {
    var total time.Duration
    for i := 0; i < b.N; i++ {
        total += 20 * time.Microsecond
        if calls++; calls == 1 { total += 260 * time.Millisecond }
        if calls%500 == 0 { total += 10 * time.Millisecond }
    }
    time.Sleep(total)
    b.ReportMetric(float64(total)/float64(b.N), "ns/op")
}
func BenchmarkQuick(b *testing.B) { b.ReportMetric(5, "ns/op") }
func BenchmarkCorpus(b *testing.B) { b.Run("big", func(b *testing.B) { b.Skip("no corpus") }) }
"#;

#[test]
#[ignore = "needs Go"]
fn go_needs_no_module_and_names_a_file_of_benchmarks_behind_a_build_tag() {
    let tagged = r#"//go:build slow

package m
import "testing"
func BenchmarkQuickToo(b *testing.B) { b.ReportMetric(5, "ns/op") }
"#;
    let app = App::in_go(&[("m_test.go", GO), ("slow_test.go", tagged)]);
    let flags = [&BRIEFLY[..], &["--filter", "Quick", "--time", "1ms"]].concat();
    app.vs(&flags).exits(0).says("slow_test.go, which needs --arg=-tags=slow");
    app.sh("chmod -R u+w ../out; rm -r ../out");
    let tagged = app.vs(&[&flags[..], &["--arg=-tags=slow"]].concat());
    tagged.exits(0).says("BenchmarkQuickToo").never_says("which needs");
}

#[test]
#[ignore = "needs Go"]
fn go_outlasts_a_slow_first_call_and_names_a_skipped_benchmark() {
    let app = App::in_go(&[("go.mod", "module m\n"), ("m_test.go", GO)]);
    app.vs(&BRIEFLY).exits(0);
    assert_long_and_warm(&app, "Flush");

    let gate = |excluded| app.vs(&[&GATE[..], &["--time", "1ms", "--exclude", excluded]].concat());
    gate("Flush").exits(5).says("m.BenchmarkCorpus/big").says("no corpus");
    gate("Flush|Corpus").exits(0).says("BenchmarkQuick").never_says("no corpus");
}

#[test]
#[ignore = "needs Go"]
fn a_slow_benchmark_gets_its_ten_calls_when_it_is_timed_and_one_when_a_layout_is_checked() {
    let slow = r#"package m
import ("testing"; "time")
func BenchmarkSlow(b *testing.B) {
    time.Sleep(time.Duration(b.N) * 2 * time.Millisecond)
    b.ReportMetric(float64(b.N), "calls")
    if b.N > 1 { b.ReportMetric(1, "spread") }
}
"#;
    let app = App::in_go(&[("go.mod", "module m\n"), ("m_test.go", slow)]);
    let flags = ["--replicas=2", "--set=replay.rounds=4", "--time=200ms", "--out=../out"];
    app.vs(&[&flags[..], &["--set=measure.metrics=['time', 'spread']"]].concat()).exits(0);
    let calls = |stage| {
        Vec::from_iter(app.0.visits(stage).into_iter().map(|visit| {
            let all = visit["benchmarks"].as_object().unwrap();
            all.values().next().unwrap()["calls"][0].as_f64().unwrap()
        }))
    };
    assert_eq!(calls("verify")[2..], [1.0, 1.0]);
    assert!(calls("replay").iter().sum::<f64>() >= 80.0, "{:?}", calls("replay"));
}

const PYTEST: &str = "
import pytest
now, calls = [0.0], [0]
def clock():
    now[0] += 1e-12
    return now[0]
def work():
    calls[0] += 1
    now[0] += 20e-6 + 0.3 * (calls[0] == 1) + 0.01 * (calls[0] % 500 == 0)
    return 7
async def fetch(): pass
def rows(): yield 1
@pytest.mark.benchmark(timer=clock, max_time=0.001)
def test_flush(benchmark):
    assert benchmark(work) == 7
def test_coroutine(benchmark):
    benchmark(fetch)
def test_dropped(benchmark):
    benchmark.pedantic(lambda: fetch() and None, rounds=2)
def test_generator(benchmark):
    benchmark(rows)
@pytest.mark.skip(reason='no corpus')
def test_corpus(benchmark):
    pass
";

#[test]
#[ignore = "needs pytest-benchmark"]
fn pytest_warms_up_keeps_rare_costs_and_gives_unfinished_work_no_time() {
    let lacking = "import pytest\npytest.importorskip('absent')\ndef test_a(benchmark): pass\n";
    let app = App::new(&[("pytest.ini", ""), ("test_it.py", PYTEST), ("test_lacking.py", lacking)]);
    let ran = app.vs(&[&GATE[..], &["-o", "../out", INSTALLED_BYTECODE]].concat()).exits(5);
    let ran =
        ["test_coroutine", "test_dropped", "test_generator", "test_corpus", "test_lacking.py"]
            .into_iter()
            .fold(ran, |ran, name| ran.says(name));
    ran.says("never awaited").says("no corpus");
    assert_eq!(names(&app), ["test_it.py::test_flush"]);
    assert_long_and_warm(&app, "flush");
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn pytest_finds_an_inherited_benchmark_and_names_one_that_times_nothing() {
    let app = App::new(&[
        ("pytest.ini", ""),
        ("mixins.py", "class Timed:\n    def test_it(self, benchmark): benchmark(int)\n"),
        ("test_heir.py", "from mixins import Timed\nclass TestHeir(Timed): pass\n"),
        ("test_idle.py", "def test_idle(benchmark): pass\n"),
    ]);
    app.vs(&[&BRIEFLY[..], &[INSTALLED_BYTECODE]].concat())
        .exits(0)
        .says("test_idle")
        .says("it never called");
    assert_eq!(names(&app), ["test_heir.py::TestHeir::test_it"]);
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn pytest_names_a_benchmark_that_its_settings_deselect() {
    let tests = "import pytest\ndef test_small(benchmark): benchmark(int)\n\
                 @pytest.mark.slow\ndef test_big(benchmark): benchmark(int)\n";
    let settings = "[pytest]\naddopts = -m 'not slow'\nmarkers = slow\n";
    let app = App::new(&[("pytest.ini", settings), ("test_it.py", tests)]);
    let flags = ["--set=replay.rounds=2", "--replicas=1", "--time=1ms", INSTALLED_BYTECODE];
    let vs = |more: &[&str]| app.vs(&[&flags[..], more].concat());
    vs(&[]).exits(0).says("did not time `test_it.py::test_big`");
    vs(&["--arg=-k", "--arg=small"]).exits(0).never_says("test_big");
}

const JAX: &str = "
import jax, time
def slowly(x):
    time.sleep(0.01)
    return x
@jax.jit
def step(x):
    x = x @ x
    return jax.pure_callback(slowly, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
def test_step(benchmark):
    x = jax.numpy.ones((256, 256))
    benchmark.pedantic(step, (x,), rounds=3, warmup_rounds=1)
";

#[test]
#[ignore = "needs pytest-benchmark and JAX"]
fn pytest_waits_for_what_jax_has_queued() {
    let app = App::new(&[("pytest.ini", ""), ("test_it.py", JAX)]);
    app.vs(&[&BRIEFLY[..], &[INSTALLED_BYTECODE]].concat()).exits(0);
    let medians = app.medians();
    assert!(medians.len() == 2 && medians.iter().all(|(_, ns)| *ns >= 1e7), "{medians:?}");
}

const GOOGLE: &str = "#include <benchmark/benchmark.h>
static long calls;
static void flush(benchmark::State& state) {
    for (auto _ : state) {
        ++calls;
        state.SetIterationTime(20e-6 + 0.3 * (calls == 1) + 0.01 * (calls % 500 == 0));
    }
}
static void quick(benchmark::State& state) { for (auto _ : state) state.SetIterationTime(1e-4); }
BENCHMARK(flush)->UseManualTime()->Name(\"flush[1]\");
BENCHMARK(quick)->UseManualTime();
BENCHMARK_MAIN();";

#[test]
#[ignore = "needs Google Benchmark"]
fn google_benchmark_outlasts_a_slow_first_call() {
    let app = App::new(&[("b.cc", GOOGLE)]);
    app.vs(&[&BRIEFLY[..], &["--build", "c++ b.cc -lbenchmark -o b"]].concat()).exits(0);
    assert_eq!(names(&app), ["flush[1]/manual_time", "quick/manual_time"]);
    assert_long_and_warm(&app, "flush");
}

/// Criterion plans its calls by the real clock, so this waits as long as it says. The group's own
/// times would take hours.
const CRITERION: &str = r#"
use criterion::{Criterion, criterion_group, criterion_main};
use std::time::Duration;
fn all(c: &mut Criterion) {
    let mut calls = 0;
    let mut group = c.benchmark_group("own");
    group.warm_up_time(Duration::from_secs(3600)).measurement_time(Duration::from_secs(3600),);
    group.bench_function("flush", |b| b.iter_custom(|count| {
        let cost = |call| 20 + 300_000 * u64::from(call == 1) + 10_000 * u64::from(call % 500 == 0);
        let total = Duration::from_micros((calls + 1..=calls + count).map(cost).sum());
        calls += count;
        std::thread::sleep(total);
        total
    }));
    group.finish();
    c.bench_function("quick", |b| b.iter(|| std::hint::black_box(1)));
}
criterion_group!(benches, all);
criterion_main!(benches);
"#;

#[test]
#[ignore = "needs Criterion from cargo's registry"]
fn criterion_outlasts_a_slow_first_call_whatever_its_group_says() {
    let example = |name| {
        std::fs::read_to_string(format!("{REPOSITORY}/examples/criterion/crate/{name}")).unwrap()
    };
    let gated = "\n[features]\nsimd = []\n[[bench]]\nname = 'wide'\nharness = false\nrequired-features = ['simd']\n\
                 [[bench]]\nname = 'homemade'\nharness = false\n[profile.bench]\nopt-level = 0\n";
    let app = App::new(&[
        ("Cargo.toml", &(example("Cargo.toml") + gated)),
        ("Cargo.lock", &example("Cargo.lock")),
        ("src/lib.rs", ""),
        ("benches/count.rs", CRITERION),
        ("benches/wide.rs", CRITERION),
        ("benches/homemade.rs", "fn main() {}"),
    ]);
    let ran = app.vs(&BRIEFLY).exits(0).says("not timed: the target wide");
    ran.says("--arg=--features=simd").says("homemade").says("divan or libtest");
    assert_eq!(names(&app), ["own/flush", "quick"]);
    assert_long_and_warm(&app, "flush");
}
