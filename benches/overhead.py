"""What oneknob adds to the times and the memory that it reports, and to a whole run."""

import json
import statistics
from collections.abc import Iterator

from bench import HERE, Bench, Pairs, Row, arm_figure, ratio_row, seconds, taking_turns

VISITS = 5000
MIB = 1 << 20


def trivial_visits(bench: Bench) -> Iterator[Row]:
    ours: list[float] = []
    theirs: list[float] = []

    def with_oneknob() -> float:
        took, results = bench.study("compare", f"--rounds={VISITS // 2}", "/bin/true", "/bin/true")
        ours.append(statistics.fmean(arm_figure(results, "wall")) / 1e9)
        return took

    def with_hyperfine() -> float:
        took, samples = bench.hyperfine(f"--runs={VISITS // 2}", "/bin/true", "/bin/true")
        theirs.append(statistics.fmean(map(statistics.median, samples)))
        return took

    whole = taking_turns(bench.repeats(7), with_oneknob, with_hyperfine)
    yield ratio_row("Time reported for `/bin/true`", "hyperfine", Pairs(ours, theirs), 1.05)
    yield ratio_row(f"Whole run of {VISITS:,} such visits", "hyperfine", whole, 1.3)


def peak_memory(bench: Bench) -> Iterator[Row]:
    spin = str(bench.spin())
    _, results = bench.study("compare", f"--rounds={2 * VISITS}", spin, spin)
    ours = max(arm_figure(results, "max_rss", "max"))
    theirs = statistics.median(bench.peak_bytes(spin) for _ in range(21))
    yield Row(
        f"`max_rss` of a tiny static program, largest of {4 * VISITS:,} visits",
        f"{ours / MIB:.2f} MiB",
        f"GNU time {theirs / MIB:.2f} MiB",
        f"{(ours - theirs) / MIB:+.2f} MiB",
        "under 3 MiB",
        ours < 3 * MIB,
    )


def native_entries(bench: Bench) -> Iterator[Row]:
    code = HERE / "native"
    out = bench.fresh()
    bench.run(bench.oneknob, "run", code / "study.toml", "--out", out, "--until=capture")
    # Both call the very same machine code.
    library, peer = next(out.glob("steps/*/*/*.so")), bench.fresh()
    bench.run(
        "c++", "-O2", "-Wall", "-Werror", code / "google.cc", library, "-lbenchmark", "-o", peer
    )
    empty: list[float] = []

    def with_oneknob() -> float:
        _, results = bench.study("run", code / "study.toml")
        medians = {
            row["case"]: row["median"] / 1e9 for row in results["arms"] if row["arm"] == "entry"
        }
        empty.append(medians["empty"])
        return float(medians["chain"])

    def with_google() -> float:
        report = json.loads(
            bench.run(
                peer,
                "--benchmark_format=json",
                "--benchmark_repetitions=3",
                "--benchmark_filter=chain",
            )
        )
        runs = [run for run in report["benchmarks"] if run["run_type"] == "iteration"]
        return statistics.median(float(run["real_time"]) for run in runs) / 1e9

    times = taking_turns(bench.repeats(15), with_oneknob, with_google)
    nothing = statistics.median(empty)
    yield Row("An empty native entry", seconds(nothing), "", "", "at most 2 ns", nothing <= 2e-9)
    yield Row(
        "A native entry of about 1 µs",
        f"{statistics.median(times.ours) * 1e9:.0f} ns",
        f"Google Benchmark {statistics.median(times.theirs) * 1e9:.0f} ns",
        f"{times.ratio():.3f}",
        "within 2%",
        abs(times.ratio() - 1) <= 0.02,
    )
