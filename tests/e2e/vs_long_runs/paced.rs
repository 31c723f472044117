//! The same for the harnesses that `oneknob harness run` paces one benchmark at a time.

use serde_json::Value;

use super::{INSTALLED_BYTECODE, assert_long_and_warm};
use crate::support::Ran;
use crate::vs::App;
use crate::vs_harnesses::{BRIEFLY, names};

fn vs(app: &App, flags: &[&str]) -> Ran {
    app.vs(&[&BRIEFLY[..], flags].concat())
}

/// The median of a metric other than time, on the base and on the head.
fn counted(app: &App, benchmark: &str, metric: &str) -> Vec<f64> {
    let is_it = |row: &&Value| row["benchmark"] == benchmark && row["metric"] == metric;
    let results = app.0.json("out/results.json");
    results["arms"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_it)
        .map(|row| row["median"].as_f64().unwrap())
        .collect()
}

const CLOCK: &str = "
now, calls = [0.0], [0]
def clock():
    now[0] += 1e-12
    return now[0]
def work():
    import gc
    assert gc.isenabled()
    calls[0] += 1
    now[0] += 20e-6 + 0.3 * (calls[0] == 1) + 0.01 * (calls[0] % 500 == 0)
    return 7
def other(): pass
";

const CODSPEED: &str = "
import pytest, time
from lib import calls, clock, other, work
@pytest.fixture
def scripted(monkeypatch):
    calls[0] = 0
    monkeypatch.setattr(time, 'perf_counter', clock)
def test_fixture(benchmark, scripted):
    assert benchmark(work) == 7
@pytest.mark.benchmark
def test_mark(scripted):
    work()
def test_pedantic(codspeed_benchmark):
    codspeed_benchmark.pedantic(list.pop, setup=lambda: (([1],), {}), rounds=3)
def test_generator(benchmark):
    benchmark(lambda: (yield))
@pytest.fixture
def queue(): return [0] * 100000
@pytest.mark.benchmark
def test_drain(queue):
    while queue: queue.pop()
def test_plain():
    assert False
";

#[test]
#[ignore = "needs pytest-codspeed"]
fn pytest_codspeed_times_its_fixtures_and_its_marks() {
    let settings = "[dependency-groups]\ndev = ['pytest-codspeed']\n[tool.pytest.ini_options]\naddopts = '--codspeed'\n";
    let app =
        App::new(&[("pyproject.toml", settings), ("lib.py", CLOCK), ("test_it.py", CODSPEED)]);
    vs(&app, &[INSTALLED_BYTECODE])
        .exits(0)
        .says("Found pytest-codspeed")
        .says("test_generator")
        .says("test_drain")
        .never_says("Leaving out");
    assert_eq!(
        names(&app),
        ["fixture", "mark", "pedantic"].map(|it| format!("test_it.py::test_{it}"))
    );
    ["test_fixture", "test_mark"].iter().for_each(|name| assert_long_and_warm(&app, name));
}

const ASV: &str = "
import lib
def time_flush(): lib.work()
time_flush.timer = lib.clock
class Suite:
    params = [1, 'b']
    def setup_cache(self): return 5
    def setup(self, cache, n):
        if n == 'b': raise NotImplementedError
        self.items = [cache]
    number = 1
    def time_pop(self, cache, n):
        assert self.items.pop() == 5
        lib.other()
    def track_size(self, cache, n): assert False
";

#[test]
#[ignore = "needs asv's runner"]
fn asv_keeps_its_setups_and_parameters_and_times_only_what_is_reached() {
    let app = App::new(&[
        ("pyproject.toml", ""),
        ("lib.py", CLOCK),
        (
            "asv_bench/asv.conf.json",
            "{\"version\": 1, // a comment\n\"benchmark_dir\": \"timings\"}",
        ),
        ("asv_bench/timings/__init__.py", ""),
        ("asv_bench/timings/b.py", ASV),
    ]);
    app.write("lib.py", &CLOCK.replace("return 7", "return 8"));
    vs(&app, &["--time=100ms"])
        .exits(0)
        .says("b.Suite.time_pop('b')")
        .says("time_pop(1) is untouched");
    assert_eq!(names(&app), ["b.time_flush"]);
    assert_long_and_warm(&app, "flush");
}

const CATCH2: &str = r#"#include <time.h>
#include <catch2/benchmark/catch_benchmark.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
static long long now, calls;
extern "C" int clock_gettime(clockid_t, timespec* time) noexcept {
    *time = {now / 1000000000, now % 1000000000};
    return 0;
}
TEST_CASE("sums, [fast]", "[.]") {
    BENCHMARK("flush") { ++calls; now += 20000 + 300000000 * (calls == 1) + 10000000 * (calls % 500 == 0); };
    for (int size : {1000, 5000}) DYNAMIC_SECTION("<" << size << ">") {
        BENCHMARK_ADVANCED("sized")(Catch::Benchmark::Chronometer meter) {
            now += 999;
            meter.measure([&] { now += size; });
        };
    }
    REQUIRE(calls > 0);
}
#define TIMED(name) BENCHMARK(name)
TEST_CASE("generated") { const int n = GENERATE(1, 2); TIMED("twice") { now += n; }; }
TEST_CASE("skipped") { if (calls >= 0) SKIP(); BENCHMARK("never") {}; }
"#;

#[test]
#[ignore = "needs Catch2 3, in the directory $CATCH2"]
fn catch2_gives_each_benchmark_of_a_test_its_own_run() {
    let app = App::new(&[("test/b.cpp", CATCH2)]);
    let dir = std::env::var("CATCH2").unwrap();
    let build = format!(
        "c++ -Wall -Wextra -Werror -I{dir}/include test/b.cpp -L{dir}/lib -Wl,-rpath,{dir}/lib -lCatch2Main -lCatch2 -o b"
    );
    app.vs(&[]).exits(2).says("found Catch2 in test/b.cpp, but not how to build it");
    vs(&app, &["--build", &build]).exits(0).says("generated/twice").says("b.cpp:22");
    let expected = ["<1000>/sized", "<5000>/sized", "flush"];
    assert_eq!(names(&app), expected.map(|name| format!("sums, [fast]/{name}")));
    let times = app.medians().into_iter().filter(|(name, _)| name.contains("sized"));
    assert_eq!(Vec::from_iter(times.map(|(_, ns)| ns)), [1000.0, 1000.0, 5000.0, 5000.0]);
    assert_long_and_warm(&app, "sums, [fast]/flush");
}

const DIVAN: &str = r#"
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
#[global_allocator]
static ALLOCATOR: divan::AllocProfiler = divan::AllocProfiler::system();
static NOW: AtomicI64 = AtomicI64::new(0);
static CALLS: AtomicI64 = AtomicI64::new(0);
#[no_mangle]
extern "C" fn clock_gettime(_: i32, time: &mut [i64; 2]) -> i32 {
    let now = NOW.fetch_add(20, Relaxed);
    *time = [now / 1_000_000_000, now % 1_000_000_000];
    0
}
#[divan::bench(max_time = 0.001)]
fn flush() {
    let call = CALLS.fetch_add(1, Relaxed) + 1;
    NOW.fetch_add(20_000 + 300_000_000 * i64::from(call == 1) + 10_000_000 * i64::from(call % 500 == 0), Relaxed);
}
#[divan::bench(args = [1], threads = [1, 2])]
fn boxes(n: usize) {
    NOW.fetch_add(1_000_000, Relaxed);
    (0..n * lib::BOXES).for_each(|_| drop(divan::black_box(Box::new(0u64))));
}
#[divan::bench(sample_size = 100_000)]
fn nothing(bencher: divan::Bencher) {
    bencher.with_inputs(|| NOW.fetch_add(2000, Relaxed)).bench_values(|_| ());
}
#[divan::bench(ignore)]
fn corpus() {}
fn main() { divan::Divan::from_args().min_time(std::time::Duration::ZERO).main() }
"#;

#[test]
#[ignore = "needs divan from cargo's registry"]
fn divan_leaves_out_the_first_call_and_counts_allocations() {
    let package = "[package]\nname = 'lib'\nversion = '1.0.0'\nedition = '2021'\n[dev-dependencies]\n\
                   divan = { version = '0.1.21', default-features = false }\n\
                   [[bench]]\nname = 'b'\nharness = false\n[profile.bench]\nopt-level = 0\n";
    let app = App::new(&[
        ("Cargo.toml", package),
        ("src/lib.rs", "pub const BOXES: usize = 0;"),
        ("benches/b.rs", DIVAN),
    ]);
    app.write("src/lib.rs", "pub const BOXES: usize = 3;");
    vs(&app, &["--all"]).exits(0).says("b::corpus").says("0 to 3 allocs/op").says("program size");
    assert_eq!(names(&app), ["b::boxes::1::t=1", "b::boxes::1::t=2", "b::flush", "b::nothing"]);
    assert_eq!(counted(&app, "b::nothing", "time"), [0.001; 2]);
    assert_eq!(counted(&app, "b::boxes::1::t=1", "B/op"), [0.0, 24.0]);
    assert_long_and_warm(&app, "flush");
}

const VITEST: &str = "
import { bench, describe } from 'vitest'
import { cost } from '@lib'
let now = 0, calls = 0, ready = 2
const flush = () => { calls++; now += cost * ready + 300 * +(calls == 1) + 10 * +(calls % 500 == 0) }
describe('a (1)', () => {
  bench('first', () => { ready = 1 })
  bench.skipIf(!process.env.CORPUS)('corpus', () => {})
  bench('flush', flush, { now: () => now, time: 0, iterations: 1, warmupTime: 0, warmupIterations: 0 })
})
";

#[test]
#[ignore = "needs Node.js, and vitest from npm's registry"]
fn vitest_is_installed_for_each_side_and_keeps_its_configuration() {
    let app = App::new(&[
        (
            "package.json",
            r#"{"type": "module", "scripts": {"b": "vitest bench -c b.config.ts"}, "devDependencies": {"vitest": "3", "vite": "6"}}"#,
        ),
        ("b.config.ts", "export default { resolve: { alias: { '@lib': __dirname + '/lib.ts' } } }"),
        ("lib.ts", "export const cost: number = 0.02"),
        ("a.bench.ts", VITEST),
    ]);
    app.write("lib.ts", "export const cost: number = 0.020");
    vs(&app, &["--all", "--exclude", "first"])
        .exits(0)
        .never_says("identical")
        .says("a (1) > corpus")
        .says("Found vitest benchmarks in a.bench.ts");
    assert_eq!(names(&app), ["a.bench.ts > a (1) > flush"]);
    assert_long_and_warm(&app, "flush");
    assert_eq!(app.sh("git status --short --ignored"), " M lib.ts\n");
}

const JMH: &str = r#"package b;
import org.openjdk.jmh.annotations.*;
@State(Scope.Thread) @BenchmarkMode(Mode.AverageTime) @Fork(50) @Warmup(iterations = 50)
public class B {
    @Param({"1", "2"}) int n;
    @Benchmark public long[] array() { return new long[n * a.A.size()]; }
}"#;

#[test]
#[ignore = "needs Maven, with JMH 1.37 and these plugins in its local repository"]
fn jmh_runs_each_sides_own_modules_and_counts_allocations() {
    let named = |group: &str, name: &str, version: &str| {
        format!(
            "<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"
        )
    };
    let pom = |name: &str, rest: &str| {
        let parent = if name == "all" {
            String::new()
        } else {
            format!("<parent>{}</parent>", named("t", "all", "1"))
        };
        format!(
            "<project><modelVersion>4.0.0</modelVersion>{parent}{}{rest}</project>",
            named("t", name, "1")
        )
    };
    let plugins = [
        ("compiler", "3.10.1"),
        ("dependency", "3.5.0"),
        ("jar", "3.3.0"),
        ("resources", "3.3.0"),
        ("surefire", "2.22.3"),
    ]
    .map(|(name, version)| {
        format!(
            "<plugin>{}</plugin>",
            named("org.apache.maven.plugins", &format!("maven-{name}-plugin"), version)
        )
    });
    let all = format!(
        "<packaging>pom</packaging><modules><module>a</module><module>b</module></modules><build><plugins>{}</plugins></build>",
        plugins.concat()
    );
    let needs = [
        ("t", "a", "1"),
        ("org.openjdk.jmh", "jmh-core", "1.37"),
        ("org.openjdk.jmh", "jmh-generator-annprocess", "1.37"),
    ]
    .map(|(group, name, version)| {
        format!("<dependency>{}</dependency>", named(group, name, version))
    });
    let library = |size| {
        format!("package a; public class A {{ public static int size() {{ return {size}; }} }}")
    };
    let app = App::new(&[
        ("pom.xml", &pom("all", &all)),
        ("a/pom.xml", &pom("a", "")),
        ("a/src/main/java/a/A.java", &library(10)),
        ("b/pom.xml", &pom("b", &format!("<dependencies>{}</dependencies>", needs.concat()))),
        ("b/src/test/java/b/B.java", JMH),
    ]);
    app.write("a/src/main/java/a/A.java", &library(20));
    vs(&app, &["--arg=--offline", "--time=50ms", "--exclude", "n=2"])
        .exits(0)
        .says("96 to 176 B/op");
    assert_eq!(names(&app), ["b.B.array avgt n=1 threads=1"]);
}
