"""Python functions and GPU kernels: how true the times are, how often a verdict is wrong, how soon."""

import json
import math
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench import HERE, Bench, Pairs, Row, arm_figure, ratio_row, seconds, taking_turns

FUNCTIONS = HERE / "functions"
ONE_VISIT = """
import json, os, sys, timeit
import tensors
inputs = tensors.inputs(int(sys.argv[2]), int(sys.argv[3]))
function = getattr(tensors, sys.argv[1])
times = timeit.repeat(lambda: function(*inputs), number=20, repeat=4)
with open(os.environ["ONEKNOB_READINGS"], "w") as readings:
    for took in times[1:]:
        print(json.dumps({"metric": "time", "value": took / 20 * 1e9}), file=readings)
"""


def interpreter(bench: Bench) -> str:
    """The python3 on PATH itself, so that neither side pays for a shim in front of it."""
    return bench.run("python3", "-c", "import sys; print(sys.executable)").strip()


def has(module: str, condition: str = "True") -> bool:
    probe = ["python3", "-c", f"import {module}; assert {condition}"]
    if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
        return True
    print(f"skipped, since this fails: {probe[-1]}", file=sys.stderr)
    return False


def study(bench: Bench, module: str, arms: tuple[str, str], more: str = "") -> tuple[float, Any]:
    """A study of two functions of a module. `more` goes on from [measure]."""
    second = "control = true" if arms[0] == arms[1] else f"set.f = '{arms[1]}'"
    manifest = bench.write(
        f"pass_env = ['LD_LIBRARY_PATH']\nsources.code.path = '{FUNCTIONS / module}.py'\n"
        f"knobs.f = '{arms[0]}'\narms.a = {{}}\narms.b.{second}\n"
        f"[measure]\nkind = 'python'\ninterpreter = '{interpreter(bench)}'\n"
        f"path = '{{{{source.code}}}}'\nentry = '{module}:{{{{knob.f}}}}'\n{more}"
    )
    return bench.study("run", manifest)


def in_python(bench: Bench, code: str, *arguments: str) -> str:
    start = f"import sys; sys.dont_write_bytecode = True; sys.path.insert(0, {str(FUNCTIONS)!r})\n"
    return bench.run(interpreter(bench), "-c", start + code, *arguments)


def near_row(work: str, peer: str, times: Pairs) -> Row:
    row = ratio_row(work, peer, times, 1.05)
    row.ratio, row.target = f"{times.ratio():.3f}", "within 5%"
    row.met = abs(times.ratio() - 1) <= 0.05
    return row


def accuracy(bench: Bench) -> Iterator[Row]:
    def ours(name: str) -> float:
        few = "[replay]\nreplicas = 2\nrounds = 4"
        _, results = study(bench, "loops", (name, name), few)
        return statistics.fmean(arm_figure(results, "wall")) / 1e9

    def theirs(name: str, calls: int) -> float:
        code = (
            "import statistics, timeit\n"
            f"times = timeit.repeat('f()', 'from loops import {name} as f', number={calls}, repeat=9)\n"
            f"print(statistics.median(times) / {calls})"
        )
        return statistics.median(float(in_python(bench, code)) for _ in range(4))

    for name, size, calls in [("microsecond", "1 µs", 5000), ("millisecond", "1 ms", 5)]:
        times = taking_turns(bench.repeats(15), partial(ours, name), partial(theirs, name, calls))
        yield near_row(f"A Python function of about {size}", "timeit", times)


def is_verdict(results: Any) -> bool:
    return any(row["verdict"] in ("better", "worse") for row in results["comparisons"])


def false_verdicts(bench: Bench) -> Iterator[Row]:
    studies = bench.repeats(200)
    # Short visits keep it affordable. They leave what matters, that interpreters differ.
    brief = "[replay]\nrounds = 32\nsamples = 1\nsample_time = '1ms'\nwarmup = '2ms'"
    arms = ("microsecond", "microsecond")
    wrong = sum(is_verdict(study(bench, "loops", arms, brief)[1]) for _ in range(studies))
    yield Row(
        "Identical Python functions called different",
        f"{wrong} of {studies}",
        "",
        "",
        "at most 5%, within two standard errors",
        wrong / studies <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / studies),
    )


def verdict_time(bench: Bench) -> Iterator[Row]:
    if not has("pyperf"):
        return
    shutil.copy(FUNCTIONS / "loops.py", bench.dir)
    python, names, verdicts = interpreter(bench), ("millisecond", "a_tenth_more"), []

    def ours() -> float:
        functions = [f"loops:{name}" for name in names]
        took, results = bench.study("compare", "--python", "--interpreter", python, *functions)
        verdicts.append(results["comparisons"][0]["verdict"])
        return took

    def theirs() -> float:
        timeit = [python, "-m", "pyperf", "timeit", "--quiet", "-s"]
        return sum(bench.timed(*timeit, f"from loops import {name} as f", "f()") for name in names)

    times = taking_turns(bench.repeats(5), ours, theirs)
    found = f"found in {verdicts.count('worse')} of {len(verdicts)}"
    row = ratio_row(f"A verdict on a 10% change in Python, {found}", "pyperf", times, 0.25)
    row.met &= set(verdicts) == {"worse"}
    yield row


def many_cases(bench: Bench) -> Iterator[Row]:
    if not has("torch"):
        return
    cases = "[[cases]]\nrows = [1, 4, 16, 64]\ncolumns = [32, 64, 128, 256, 512, 1024]\n"
    rule = "[[verify]]\noutput = 'result'\ncompare = 'numeric'\natol = 1e-6\n"
    # Visits as short as the peer's, so that the row shows what sharing interpreters saves.
    brief = "[replay]\nsample_time = '5ms'\nwarmup = '20ms'\n"
    took, results = study(
        bench, "tensors", ("by_parts", "fused"), f"setup = 'tensors:inputs'\n{cases}{rule}{brief}"
    )
    visits = sum(2 * row["rounds"] for row in results["comparisons"])

    # All of those processes would take most of an hour, so ten stand for them.
    script = bench.write(ONE_VISIT)
    manifest = bench.write(
        f"sources.code.path = '{FUNCTIONS}/tensors.py'\n"
        "knobs.f = 'by_parts'\narms.a = {}\narms.b.set.f = 'fused'\nreplay.rounds = 4\n"
        "[measure]\nkind = 'reported'\nboundary = 'calls'\nenv.PYTHONPATH = '{{source.code}}'\n"
        # This keeps the bytecode that PyTorch was installed with.
        f"command = ['{interpreter(bench)}', '-B', '{script}', '{{{{knob.f}}}}', '16', '256']"
    )
    each = bench.study("run", manifest)[0] / 10
    peer = f"a process for each of its {visits:,} timed visits, from ten:"
    yield ratio_row("A PyTorch study of 24 cases", peer, Pairs([took], [each * visits]), 0.1)


def kernels(bench: Bench) -> Iterator[Row]:
    if not has("torch", "torch.cuda.is_available()"):
        return
    device = "device = 'cuda'\nmetrics = 'device'\nsetup = 'kernels:inputs'\n"

    def ours(cycles: int) -> float:
        few = f"{device}[[cases]]\ncycles = {cycles}\n[replay]\nreplicas = 1\nrounds = 12"
        return arm_figure(study(bench, "kernels", ("spin", "spin"), few)[1], "device")[0] / 1e9

    def theirs(cycles: int) -> float:
        return float(json.loads(in_python(bench, f"import kernels; kernels.profile({cycles})")))

    for size, cycles in [("10 µs", 20_000), ("100 µs", 200_000), ("1 ms", 2_000_000)]:
        times = taking_turns(bench.repeats(3), partial(ours, cycles), partial(theirs, cycles))
        row = near_row(f"A GPU kernel of about {size}", "PyTorch's profiler", times)
        if cycles == 20_000:
            offset = statistics.median(times.ours) - statistics.median(times.theirs)
            row.ratio = f"{'+' if offset >= 0 else '-'}{seconds(abs(offset))}"
            row.target, row.met = "the offset is stated", True
        yield row

    studies = bench.repeats(20)
    brief = f"{device}idle_memory = '64GiB'\n[[cases]]\ncycles = 200000\n[replay]\nreplicas = 6"
    wrong = sum(
        is_verdict(study(bench, "kernels", ("spin", "spin"), brief)[1]) for _ in range(studies)
    )
    counted, met = f"{wrong} of {studies}", wrong <= 3 * studies / 20
    yield Row("Identical GPU kernels called different", counted, "", "", "at most 3 of 20", met)
