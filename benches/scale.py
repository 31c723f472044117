"""Whether time and memory grow in step with the size of a study."""

import os
import time
from collections.abc import Callable, Iterator

from bench import TWO_ARMS, Bench, Row, fill, seconds
from throughput import files_manifest, steps_manifest

# At four times the size, linear growth gives 4 and quadratic growth 16.
MOST_GROWTH = 5
MOST_BYTES = 1000e6


def growth(bench: Bench) -> Iterator[Row]:
    def files(count: int) -> str:
        source = bench.fresh()
        fill(source, count, 100)
        return files_manifest(source)

    def samples(count: int) -> str:
        each = 100
        lines = bench.write(
            "".join(f'{{"metric": "time", "value": {1000 + i / 7}}}\n' for i in range(each))
        )
        return (
            f"{TWO_ARMS}[measure]\nkind = 'reported'\nboundary = 'scripted'\n"
            f"shell = ': {{{{knob.k}}}}; cat {lines} > \"$ONEKNOB_READINGS\"'\n"
            f"[metrics.time]\nunit = 'ns'\n[replay]\nrounds = {count // each // 2}\n"
        )

    def cost(manifest: str) -> tuple[float, int]:
        """Of the whole run, with its audit and its summary."""
        path = bench.write(manifest)
        os.sync()
        start = time.perf_counter()
        peak = bench.peak_bytes(bench.oneknob, "run", path, "--quiet", "--out", bench.fresh())
        return time.perf_counter() - start, peak

    kinds: list[tuple[str, int, Callable[[int], str]]] = [
        ("tasks", 100_000, steps_manifest),
        ("files", 200_000, files),
        ("samples", 1_000_000, samples),
    ]
    for noun, size, manifest in kinds:
        small = manifest(size // 4)
        before, (took, peak), after = cost(small), cost(manifest(size)), cost(small)
        small_time, small_peak = (before[0] + after[0]) / 2, (before[1] + after[1]) / 2
        yield Row(
            f"Whole run with {size:,} {noun}",
            f"{seconds(took)}, {peak / 1e6:.0f} MB",
            f"a quarter of the size {seconds(small_time)}, {small_peak / 1e6:.0f} MB",
            f"{took / small_time:.1f}, {peak / small_peak:.1f}",
            f"at most {MOST_GROWTH}, under {MOST_BYTES / 1e6:.0f} MB",
            max(took / small_time, peak / small_peak) <= MOST_GROWTH and peak < MOST_BYTES,
        )


def many_cases(bench: Bench) -> Iterator[Row]:
    count, cohort = 50_000, bench.fresh()
    manifest = bench.write(
        f"{TWO_ARMS}[[cases]]\nn = {list(range(count))}\n[replay]\nrounds = 2\nwarmup = 0\n"
        "[steps.make]\ncommand = 'true {{knob.k}} {{case.n}}'\n"
        "[measure]\ncommand = 'true {{step.make}}'\n"
    )
    run = bench.peak_bytes(bench.oneknob, "run", manifest, "--quiet", "--out", cohort)
    audit = bench.peak_bytes(bench.oneknob, "audit", cohort)
    yield Row(
        f"Memory for {count:,} cases of two arms and two tasks",
        f"{run / 1e6:.0f} MB to run, {audit / 1e6:.0f} MB to audit",
        "",
        "",
        f"under {MOST_BYTES / 1e6:.0f} MB",
        max(run, audit) < MOST_BYTES,
    )
