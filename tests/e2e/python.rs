//! `kind = "python"` on the CPU.

mod long_run;

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, Space, TWO_ARMS, is_alive, signal, wait_until};

/// Writes a study of the functions `a` and `b` in `code`. `more` goes on from [measure].
pub fn write(space: &Space, code: &str, more: &str) {
    let root = space.root().display();
    space.write("app/m.py", format!("import os, sys, time\nROOT = '{root}'\n{code}\n"));
    space.manifest(&format!(
        "{TWO_ARMS}[sources.app]\npath = 'app'\n\
         [replay]\nreplicas = 1\nrounds = 2\nsample_time = '100us'\nwarmup = 0\n\
         [measure]\nkind = 'python'\npath = '{{{{source.app}}}}'\nentry = 'm:{{{{knob.k}}}}'\n{more}"
    ));
}

pub fn run_with(space: &Space, code: &str, more: &str, settings: &[&str]) -> Ran {
    write(space, code, more);
    space.sh("rm -rf out");
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    space.oneknob(
        &["run", "study.toml", "--out", "out"].into_iter().chain(settings).collect::<Vec<_>>(),
    )
}

pub fn run(space: &Space, code: &str, more: &str) -> Ran {
    run_with(space, code, more, &[])
}

fn result(space: &Space, visit: usize) -> String {
    let hash = space.visits("verify")[visit]["outputs"]["result"]["sha256"].clone();
    space.read(&format!("out/outputs/{}", hash.as_str().unwrap()))
}

/// Of all timed visits, in nanoseconds.
pub fn quickest_sample(space: &Space) -> f64 {
    let visits = space.visits("replay");
    let samples = visits.iter().flat_map(|visit| visit["samples"]["wall"].as_array().unwrap());
    samples.map(|ns| ns.as_f64().unwrap()).reduce(f64::min).unwrap()
}

const SETUP: &str = "setup = 'm:inputs'\n";
const LOGS_ITS_START: &str = "open(ROOT + '/pids', 'a').write(f'{os.getpid()}\\n')\n";

#[test]
#[ignore = "needs python3"]
fn each_arm_and_replica_has_one_interpreter_for_all_cases() {
    let space = Space::new();
    let code = "import random\n\
        def inputs(n, seed): return n, random.random(), seed\n\
        def a(n, drawn, seed, step, name):\n print('{\"fault\": 1}'); sys.stdin.read()\n \
        return {'n': n + step, 'rest': ({'y', 'x'}, name, seed, drawn < 1)}, drawn\n\
        def b(n, drawn, seed, name, step):\n \
        return [dict(rest=[{'x', 'y'}, name, seed, True], n=n + step), drawn]";
    let more = "kwargs = { step = '{{case.n}}', name = 'n{{case.n}}' }\n\
                setup_kwargs.seed = '{{replica}}'\n[[cases]]\nn = [1, 20]";
    let (code, more) = (format!("{LOGS_ITS_START}{code}"), format!("{SETUP}{more}"));
    run_with(&space, &code, &more, &["replay.replicas=2", "replay.rounds=8"]).exits(0);
    // The first of each arm is watched, and so is not timed.
    assert_eq!(space.read("pids").lines().count(), if cfg!(target_os = "linux") { 6 } else { 4 });
    assert!(!space.read("pids").lines().any(is_alive));
    assert_eq!(
        result(&space, 2),
        "[{'n': 40, 'rest': [{'x', 'y'}, 'n20', 1, True]}, 0.8444218515250481]\n"
    );
    let visit = &space.visits("replay")[0];
    let [batch, calls] = [&visit["python"]["batch_ns"][2], &visit["python"]["calls"]];
    assert_eq!(visit["samples"]["wall"][2], batch.as_f64().unwrap() / calls.as_f64().unwrap());
    assert!(space.json("out/provenance.json")["software"]["on"]["python"].is_string());
    let drills = space.json("out/audit.json")["drills"].clone();
    let drill = drills.as_array().unwrap().iter().find(|it| it["name"] == "wrong batch").unwrap();
    assert_eq!(drill["outcome"], "rejected");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
#[ignore = "needs python3"]
fn replicas_that_do_not_fit_take_turns_and_each_does_all_cases_in_its_turn() {
    let space = Space::new();
    let code = "pids = open(ROOT + '/pids').read().split()\n\
        open(ROOT + '/alive', 'a').write(f\"{sum(os.path.exists('/proc/' + p) for p in pids)}\\n\")\n\
        def a(): return 1\nb = a";
    let more = "idle_memory = '1MiB'\n[[cases]]\nn = [1, 2, 3]";
    let code = format!("{LOGS_ITS_START}{code}");
    run_with(&space, &code, more, &["replay.replicas=2", "replay.rounds=4"]).exits(0);
    // Once to be verified, and once to be timed.
    assert_eq!(space.read("pids").lines().count(), 8);
    if cfg!(target_os = "linux") {
        assert_eq!(space.read("alive"), "1\n2\n".repeat(4));
    }
    assert_eq!(space.visits("replay").len(), 24);
}

#[test]
#[ignore = "needs python3"]
#[cfg(target_os = "linux")]
fn an_idle_interpreter_is_stopped_with_all_that_it_started() {
    let space = Space::new();
    let code = "import subprocess\n\
        child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n\
        open(ROOT + '/pids', 'a').write(f'{child.pid}\\n')\n\
        def a():\n \
        for pid in set(map(int, open(ROOT + '/pids'))) - {os.getpid(), child.pid}:\n  \
        while os.path.exists(f'/proc/{pid}') and open(f'/proc/{pid}/stat').read().rpartition(') ')[2][0] != 'T': time.sleep(0.01)\n \
        return 1\nb = a";
    run(&space, &format!("{LOGS_ITS_START}{code}"), "").exits(0);
    assert_eq!(space.read("pids").lines().filter(|pid| !is_alive(pid)).count(), 8);
}

#[test]
#[ignore = "needs python3"]
fn a_result_is_checked_on_every_visit_and_within_a_tolerance() {
    let space = Space::new();
    let late = "def a(): return 1\ndef b(): return 1 + (os.environ['ONEKNOB_ROUND'] == '1')";
    run(&space, late, "").exits(3).says("(round 1) failed a check: its result differs");
    let rounded = "def a(): return [0.3, 2]\ndef b(): return 0.1 + 0.2, 2.0";
    let rule = "[[verify]]\noutput = 'result'\ncompare = 'numeric'\n";
    run(&space, rounded, rule).exits(3).says("does not match");
    run(&space, rounded, &format!("{rule}rtol = 1e-12")).exits(0);
    run(&space, "def a(): pass\nb = a", "").exits(0);
    assert!(space.read("out/results.json").contains("\"unverified\""));
}

#[test]
#[ignore = "needs python3"]
fn changed_inputs_fail_the_visit_unless_they_are_made_anew() {
    let space = Space::new();
    let code = "class Box:\n def __init__(self): self.items = [3, 1, 2]\n\
        def inputs(): return Box()\nKEPT = Box()\ndef same(): return KEPT\n\
        def a(box):\n assert box.items == [3, 1, 2]\n box.items.sort()\nb = a";
    run(&space, code, SETUP).exits(3).says("changed its inputs").says("mutates = true");
    assert_eq!(space.visits("verify")[0]["status"], "changed_input");
    run(&space, code, &format!("{SETUP}mutates = true")).exits(0);
    assert_eq!(result(&space, 0), "Box({'items': [1, 2, 3]})\n");
    let lax = format!("{code}\ndef a(box): box.items.sort()");
    run(&space, &lax, "setup = 'm:same'\nmutates = true")
        .exits(3)
        .says("`setup` gave other inputs");
    let drains = "def inputs(): return (n for n in [1, 2])\ndef a(it): return sum(it)\nb = a";
    run(&space, drains, SETUP).exits(3).says("changed its inputs");
}

#[test]
#[ignore = "needs python3"]
fn lazy_work_is_done_on_the_clock() {
    let space = Space::new();
    let generators =
        "def a(): time.sleep(0.002); yield 7\nasync def b(): time.sleep(0.002); yield 7";
    let others = "async def a(): time.sleep(0.002); return [7]\n\
                  def b(): return map(lambda n: time.sleep(0.002) or n, [7])";
    for code in [generators, others] {
        run(&space, code, "").exits(0);
        assert_eq!(result(&space, 1), "[7]\n");
        assert!(quickest_sample(&space) >= 2e6);
    }
}

#[test]
#[ignore = "needs python3"]
fn work_that_is_only_promised_fails_the_visit() {
    let space = Space::new();
    let run = |a: &str| {
        let code = "import asyncio, concurrent.futures, itertools, warnings\n\
                    warnings.simplefilter('ignore')\ncalls = itertools.count()\n\
                    async def fetch(): return 1\nasync def stream(): yield 1\n\
                    class Promise:\n def __await__(self): yield\n";
        run(&space, &format!("{code}{a}\nb = a"), "")
    };
    for (a, cause) in [
        ("def a(): fetch(); return 1", "the coroutine `fetch` was never awaited"),
        ("def a(): next(calls) == 3 and fetch(); return 1", "`fetch` was never awaited"),
        ("async def a(): return fetch()", "holds a coroutine whose work was never done"),
        ("def a(): yield stream()", "holds a async_generator"),
        ("def a(): return 1, (n for n in [1])", "holds a generator"),
        ("def a(): return {1: itertools.starmap(pow, [(2, 3)])}", "holds a starmap"),
        ("def a(): return [Promise()]", "holds a Promise"),
        ("def a(): return concurrent.futures.Future()", "holds a Future"),
        ("def a(): return map(abs, [1]) if next(calls) else [1]", "unlike its first call"),
        ("async def a(): asyncio.create_task(fetch()); return 1", "a task that was never awaited"),
    ] {
        run(a).exits(3).says(cause);
    }
    let done = "async def a():\n asyncio.create_task(asyncio.sleep(9)).cancel()\n \
                await asyncio.gather(fetch(), fetch())\n lazy = (n for n in [1])\n \
                return list(lazy), lazy, iter([1]), itertools.count()";
    run(done).exits(0);
}

#[test]
#[ignore = "needs python3"]
fn a_failure_gives_its_cause_and_leaves_no_process() {
    let space = Space::new();
    for (code, status, cause) in [
        ("def a(): return 1 / 0", "exited", "line 4, in a"),
        ("def a(): os.abort()", "crashed", "was killed by SIGABRT"),
        ("def a(): os._exit(0)", "exited", "the interpreter exited with code 0"),
        ("import absent", "exited", "No module named 'absent'"),
        ("def aa(): pass", "missing_symbol", "did you mean `aa`?"),
    ] {
        run(&space, &format!("{LOGS_ITS_START}{code}"), "").exits(3).says(cause);
        assert_eq!(space.visits("verify")[0]["status"], status);
        space.oneknob(&["audit", "out"]).exits(0);
    }
    assert!(!space.read("pids").lines().any(is_alive));
    run_with(&space, "", "", &["measure.entry=n:{{knob.k}}"]).exits(3).says("no module named `n`");
    run(&space, "", "interpreter = 'python0'").exits(3).says("`python0` is not on PATH");
    run(&space, "def a(): time.sleep(600)", "timeout = '1s'").exits(3).says("its timeout of 1");
    space.write("app/json.py", "def a(): pass");
    run_with(&space, "", "", &["measure.entry=json:{{knob.k}}"]).exits(3).says("was imported from");
}

#[test]
#[ignore = "needs python3"]
fn an_interrupted_study_leaves_no_process_and_resumes() {
    let space = Space::new();
    let code = "def a():\n \
        if os.environ['ONEKNOB_ROUND'] == '3' and not os.path.exists(ROOT + '/hung'):\n  \
        open(ROOT + '/hung', 'w').close(); time.sleep(600)\n return 1\nb = a";
    write(&space, &format!("{LOGS_ITS_START}{code}"), "");
    let sets = ["--set", "replay.replicas=2", "--set", "replay.rounds=4"];
    let runner = space.spawn(&[&["run", "study.toml", "--out", "out"], &sets[..]].concat());
    wait_until("it hangs", || space.path("hung").exists());
    signal(&runner, Signal::INT);
    Ran::from(runner.wait_with_output().unwrap()).exits(130);
    assert!(!space.read("pids").lines().any(is_alive));
    space.oneknob(&["resume", "out"]).exits(0);
    let replicas = space.visits("replay").into_iter().map(|it| it["replica"].as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(replicas), [1, 2].into());
}

#[test]
#[ignore = "needs NumPy"]
fn arrays_are_compared_as_arrays_and_memory_is_poisoned() {
    let space = Space::new();
    let rule = "[[verify]]\noutput = 'result'\ncompare = 'numeric'\nrtol = 1e-6";
    let with = |code: &str| run(&space, &format!("import numpy as np\n{code}"), rule);
    let pair = "def a(): return np.arange(6.0).reshape(2, 3), np.ones(2, 'f4')\n";
    with(&format!("{pair}def b(): return np.asfortranarray(a()[0]), a()[1] + 1e-7")).exits(0);
    assert_eq!(space.visits("verify")[1]["checks"][0]["found"]["numeric"]["mismatches"], json!(0));
    with(&format!("{pair}def b(): return a()[0].reshape(3, 2), a()[1]")).exits(3);
    with("def a(): return np.ones((2, 3))\ndef b(): return np.ones(6)")
        .exits(3)
        .says("the shape is [6]");
    let masked = |mask| format!("return np.ma.array([1.0, 2.0], mask={mask})");
    with(&format!("def a(): {}\ndef b(): {}", masked("[0, 1]"), masked("[1, 0]"))).exits(3);
    // It frees the right answer, and the allocator hands that memory back.
    let lazy = "def a(): return np.full(5000, 2.0)\nfresh = [1]\n\
                def b():\n out = np.empty(5000)\n if fresh and fresh.pop(): out[:] = 2\n return out";
    with(lazy).exits(3).says("NaN");
}

#[test]
#[ignore = "needs NumPy"]
fn the_pool_of_cupy_is_poisoned() {
    let space = Space::new();
    // Like the real one, it hands out the block that it got back last, as that was left.
    let cupy = "import collections, contextlib, numpy\nuint8 = numpy.uint8\n\
        pool = collections.defaultdict(list)\n\
        class ndarray:\n device = contextlib.nullcontext()\n \
        def __init__(self, size, dtype):\n  \
        self.nbytes = size * numpy.dtype(dtype).itemsize\n  \
        self.block = (pool[self.nbytes] or [bytearray(self.nbytes)]).pop()\n  \
        self.view = numpy.frombuffer(self.block, dtype)\n \
        def __del__(self): pool[self.nbytes].append(self.block)\n \
        def get(self): return self.view.copy()\n\
        def full(size, value, dtype):\n out = ndarray(size, dtype); out.view[:] = value; return out";
    space.write("app/cupy.py", cupy);
    let code = "import cupy\ndef a(): return cupy.full(50, 2, 'f4')\nfresh = [1]\n\
                def b(): return a() if fresh and fresh.pop() else cupy.ndarray(50, 'f4')";
    run(&space, code, "[[verify]]\noutput = 'result'\ncompare = 'numeric'").exits(3).says("NaN");
}

#[test]
#[ignore = "needs JAX"]
fn what_jax_computes_is_waited_for_though_it_is_dropped() {
    let space = Space::new();
    let code = "import jax, numpy\n\
        def slow(x): time.sleep(0.05); return x\n\
        work = jax.jit(lambda x: jax.pure_callback(slow, jax.ShapeDtypeStruct(x.shape, x.dtype), x @ x))\n\
        x = jax.numpy.ones((64, 64))\nkept = {}\n\
        def a(): work(x); return 1\ndef b(): kept[1] = work(x); return 1";
    run(&space, code, "").exits(0);
    assert!(quickest_sample(&space) >= 5e7);
}

#[test]
fn mistakes_in_its_keys_are_found_before_anything_runs() {
    let space = Space::new();
    run_with(&space, "", "", &["measure.entry=m.py:{{knob.k}}"]).exits(2).says("as in `m:a`");
    run(&space, "", "command = 'true'").exits(2).says("`command` does not apply");
    run(&space, "", "setup_kwargs.n = 1").exits(2).says("an entry with no `setup`");
    run(&space, "", "[[verify]]\noutput = 'stdout'").exits(2).says("the output `result`");
    run_with(&space, "", "", &["measure.kind=process"]).exits(2).says("write `kind = \"python\"`");
}

#[test]
#[ignore = "needs python3"]
fn compare_takes_functions_from_the_current_directory() {
    let space = Space::new();
    space.write("m.py", "def f(n): return n * 2\ndef g(n): return n + n\ndef h(n): return n");
    let few = ["-L", "n", "3,0.5", "--rounds=2", "--set", "replay.replicas=1", "--out", "out"];
    let few =
        [&few[..], &["--set", "replay.sample_time=100us", "--set", "replay.warmup=0"]].concat();
    let compare = |other| {
        space.sh("rm -rf out");
        space.oneknob(&[&["compare", "--python", "--check", "m:f", other], &few[..]].concat())
    };
    compare("m:g").exits(0);
    assert_eq!([result(&space, 1), result(&space, 3)], ["6\n", "1.0\n"]);
    compare("m:h").exits(3).says("its result differs");
    compare("m.g").exits(2).says("write `module:function`");
}
