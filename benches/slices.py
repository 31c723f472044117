"""Slices beside whole runs and hyperfine, on real programs."""

import itertools
import json
import math
import random
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import HERE, Bench, Row
from verdicts import shifting_load, welch

COUNT_WORDS = """import collections, sys
with open(sys.argv[1]) as lines:
    pairs = collections.Counter(it for line in lines for it in zip(line.split(), line[::3]))
print(len(pairs))
"""
FUNCTION = """int f{0}(int *a, int n, int s) {{
    for (int i = 0; i < n; i++) s += a[i] * 1{0} / (a[n - i] | 1{0});
    return s;
}}
"""
# Each is a command, and the lines of input that keep it busy for some tenths of a second.
PROGRAMS = {
    "gzip": ("gzip -6 -c {}", 80_000),
    "xz": ("xz -T1 -6 -c {}", 14_000),
    "Python": (f"{sys.executable} -S count.py {{}}", 70_000),
    "sort, bound by memory": ("sort --parallel=1 -k3 {}", 250_000),
    "zstd in two threads": ("zstd -q -T2 -B512K -9 -c {}", 400_000),
    "gcc and its children": ("gcc -O2 -c -xc {}.c -o /dev/null", 100),
}
# Where there are hundreds of studies, each input is sized so that its program takes this long.
SHORT_SECONDS = 0.21
# The ratio of each pair, in slices and in many whole runs.
PAIRS = [
    ("gzip", "gzip -6 -c {}", "gzip -4 -c {}"),
    ("gzip", "gzip -6 -c {}", "bzip2 -c {}"),
    ("gzip", "gzip -6 -c {}", "zstd -q -12 -c {}"),
    ("xz", "xz -T1 -6 -c {}", "xz -T1 -4 -c {}"),
    ("xz", "xz -T1 -6 -c {}", "zstd -q -17 -c {}"),
    ("Python", f"{sys.executable} -S count.py {{}}", "sort --parallel=1 -f {}"),
    ("sort, bound by memory", "sort --parallel=1 -k3 {}", "sort --parallel=2 -k3 {}"),
    ("zstd in two threads", "zstd -q -T2 -B512K -9 -c {}", "zstd -q -T1 -B512K -9 -c {}"),
    (
        "gcc and its children",
        "gcc -O2 -c -xc {}.c -o /dev/null",
        "gcc -O1 -c -xc {}.c -o /dev/null",
    ),
    ("gzip", "./traverse columns", "./traverse"),
]
LENGTHS = ["1ms", "4ms", "16ms"]
# Of the studies in slices, about this many are also made by the peers, which take as long again.
MOST_WITH_PEERS = 30
HOSTS = [("idle", False), ("under shifting load", True)]


def input_of(bench: Bench, lines: int) -> str:
    """A file of seeded words, and beside it one of as many C functions. A larger one starts the same."""
    path, dice = bench.dir / f"input-{lines}", random.Random(1)
    (bench.dir / "count.py").write_text(COUNT_WORDS)
    if not path.exists():
        words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(2, 9))) for _ in range(5000)]
        path.write_text("".join(" ".join(dice.choices(words, k=8)) + "\n" for _ in range(lines)))
        path.with_suffix(".c").write_text("".join(map(FUNCTION.format, range(min(lines, 999)))))
    return path.name


def command(bench: Bench, program: str, lines: float) -> str:
    return PROGRAMS[program][0].format(input_of(bench, round(lines)))


def short_inputs(bench: Bench) -> dict[str, int]:
    """For each program, the lines that keep it busy for `SHORT_SECONDS` on this machine."""
    sizes = {}
    for program, (_, lines) in PROGRAMS.items():
        # No program's time is quite in proportion to its input, so the first guess is corrected.
        for _ in range(3):
            _, [times] = bench.hyperfine("--runs=5", command(bench, program, lines))
            lines = math.ceil(lines * SHORT_SECONDS / statistics.median(times))
        sizes[program] = lines
    return sizes


@dataclass
class Study:
    seconds: float
    row: Any
    # The logarithm of each round's ratio.
    logs: list[float]
    # The same for the whole rounds that check a study in slices.
    unsliced_logs: list[float]


def study(bench: Bench, pair: tuple[str, str], *flags: str) -> Study:
    out: Path = bench.fresh()
    words = ["compare", "--quiet", "--out", str(out), "-na", "-nb", *flags, *pair]
    took = bench.timed(bench.oneknob, *words, codes=(0, 3))
    visits = [json.loads(line) for line in (out / "visits.jsonl").read_text().splitlines()]
    if any(visit.get("status") == "not_for_slices" for visit in visits):
        return Study(took, {"verdict": "refused"}, [], [])
    logs = {stage: defaultdict[int, float](float) for stage in ("replay", "unsliced")}
    for visit in visits:
        if visit.get("stage") in logs and "samples" in visit:
            sign = 1 if visit["arm"] == "b" else -1
            logs[visit["stage"]][visit["round"]] += sign * math.log(visit["samples"]["wall"][0])
    row = json.loads((out / "results.json").read_text())["comparisons"][0]
    if row["verdict"] == "failed":
        raise SystemExit(f"{pair} failed")
    bench.run("rm", "-rf", out)
    return Study(took, row, list(logs["replay"].values()), list(logs["unsliced"].values()))


@dataclass
class Outcome:
    program: str
    sliced: Study
    # The same study in whole runs, and hyperfine's verdict.
    peers: tuple[Study, str] | None


def three_ways(
    bench: Bench, sizes: dict[str, int], studies: int, more: float, rounds: int
) -> Iterator[Outcome]:
    """The programs take turns. Each is timed in slices, and at even spaces also whole and by hyperfine."""
    every = math.ceil(studies / MOST_WITH_PEERS)
    for number, program in zip(range(studies), itertools.cycle(PROGRAMS)):
        lines = sizes[program]
        pair = command(bench, program, lines), command(bench, program, lines * (1 + more))
        sliced, peers = study(bench, pair, f"--rounds={rounds}", "--slice"), None
        if number // len(PROGRAMS) % every == 0:
            whole = study(bench, pair, f"--rounds={rounds}")
            _, samples = bench.hyperfine(f"--runs={rounds}", "--warmup=1", *pair)
            peers = whole, welch(*samples)
        yield Outcome(program, sliced, peers)


def tally(outcomes: list[Outcome]) -> list[Counter[str]]:
    """The verdicts in slices, in whole runs and of hyperfine."""
    peers = [it.peers for it in outcomes if it.peers]
    return [
        Counter(it.sliced.row["verdict"] for it in outcomes),
        Counter(whole.row["verdict"] for whole, _ in peers),
        Counter(theirs for _, theirs in peers),
    ]


def identical(bench: Bench) -> Iterator[Row]:
    studies, sizes = bench.repeats(200), short_inputs(bench)
    for host, is_loaded in HOSTS:
        with shifting_load(bench) if is_loaded else nullcontext():
            outcomes = list(three_ways(bench, sizes, studies, 0, 12))
        verdicts = tally(outcomes)
        ours, whole, theirs = (f"{it['better'] + it['worse']} of {it.total()}" for it in verdicts)
        share = (verdicts[0]["better"] + verdicts[0]["worse"]) / studies
        yield Row(
            f"Slices call identical commands different, {host}",
            f"{ours}; {verdicts[0]['refused']} refused",
            f"whole runs {whole}, hyperfine {theirs}",
            "",
            "at most 5%, within two standard errors",
            share <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / studies),
        )
        yield savings(host, outcomes)


def savings(host: str, outcomes: list[Outcome]) -> Row:
    scatters, costs = [], []
    for program in PROGRAMS:
        own = [it for it in outcomes if it.program == program and it.sliced.logs]
        both = [(it.sliced, it.peers[0]) for it in own if it.peers]
        if ways := list(zip(*both, strict=True)):
            scatter = [statistics.stdev(log for it in way for log in it.logs) for way in ways]
            took = [sum(it.seconds for it in way) for way in ways]
            scatters.append((program, scatter))
            # The rounds for one width of interval grow with the square of the scatter.
            if scatter[1] > 0.05:
                costs.append(took[0] / took[1] * (scatter[0] / scatter[1]) ** 2)
    return Row(
        f"The scatter of their rounds, {host}, and the time for one width of interval",
        "; ".join(f"{program} {it[0]:.1%}" for program, it in scatters),
        "whole runs " + "; ".join(f"{it[1]:.1%}" for _, it in scatters),
        f"{statistics.median(costs):.2f}" if costs else "none scatters by 5%",
        "at most 0.1" if costs else "none",
        not costs or statistics.median(costs) <= 0.1,
    )


def true_change(bench: Bench) -> Iterator[Row]:
    studies, sizes = bench.repeats(20), short_inputs(bench)
    for host, is_loaded in HOSTS:
        with shifting_load(bench) if is_loaded else nullcontext():
            outcomes = list(three_ways(bench, sizes, studies, 0.02, 16))
        ways = tally(outcomes)
        ours, whole, theirs = (
            f"{it['worse']} of {it.total()}, {it['better']} reversed" for it in ways
        )
        ends = ((it.program, it.sliced.row["verdict"]) for it in outcomes)
        missed = Counter(f"{end} in {program}" for program, end in ends if end != "worse")
        yield Row(
            f"Slices find 2% more input in 16 rounds, {host}",
            ours + "".join(f"; {count} {end}" for end, count in missed.items()),
            f"whole runs {whole}; hyperfine {theirs}",
            "",
            "at least 90%, none reversed",
            ways[0]["worse"] >= 0.9 * studies and not ways[0]["better"],
        )


def pairs(bench: Bench) -> Iterator[Row]:
    """The ratio of two different programs moves with the host's load, so all four ways take turns."""
    bench.run("cc", "-O2", "-Wall", "-Werror", HERE / "traverse.c", "-o", "traverse")
    for program, first, second in PAIRS:
        name = input_of(bench, PROGRAMS[program][1])
        pair = first.format(name), second.format(name)
        sliced, whole = defaultdict[str, list[float]](list), list[float]()
        for length in LENGTHS * bench.repeats(4):
            made = study(bench, pair, "--rounds=4", f"--slice={length}")
            sliced[length] += made.logs
            whole += made.unsliced_logs
        whole.sort()
        middle = statistics.median(whole)
        # The order statistics that hold a median with 95% confidence.
        rank = max(0, math.floor(len(whole) / 2 - math.sqrt(len(whole))))
        low, high = (math.expm1(end - middle) for end in (whole[rank], whole[-1 - rank]))
        gaps = (math.expm1(statistics.median(sliced[it]) - middle) for it in LENGTHS)
        short = [it.replace(sys.executable, "python3").split(" {}")[0] for it in (second, first)]
        yield Row(
            f"`{short[0]}` against `{short[1]}`: how far slices of {', '.join(LENGTHS)} are off",
            ", ".join(f"{gap:+.1%}" for gap in gaps),
            f"{len(whole)} whole rounds, good to {low:+.1%} and {high:+.1%}",
            f"{math.exp(middle):.3f}",
            "none",
            True,
        )
