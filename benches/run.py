#!/usr/bin/env python3
"""Measures oneknob beside its peers, and prints a table. docs/benchmarks.md has the method."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import building
import histories
import layouts
import overhead
import python
import reach
import repositories
import reruns
import scale
import searches
import slices
import throughput
import verdicts
import vs
from bench import HERE, Bench, Row

import explain

SLICED = ["bzip2", "cc", "gcc", "gzip", "hyperfine", "sort", "xz", "zstd"]
# Each benchmark, with the programs that it needs.
BENCHMARKS: dict[str, tuple[Callable[[Bench], Iterator[Row]], list[str]]] = {
    "errors": (verdicts.false_verdicts, ["cc", "hyperfine"]),
    "power": (verdicts.true_changes, ["cc", "hyperfine"]),
    "slices-errors": (slices.identical, SLICED),
    "slices-power": (slices.true_change, SLICED),
    "slices-pairs": (slices.pairs, SLICED),
    "layouts-c": (layouts.in_c, ["cc", "cargo"]),
    "layouts-rust": (layouts.in_rust, ["cargo"]),
    "layouts-go": (layouts.in_go, ["go"]),
    "vs-gate": (vs.gates, ["cargo", "git"]),
    "mutations": (reach.mutations, ["cargo", "cc", "nm", "valgrind"]),
    "untouched": (reach.savings, ["cargo", "git"]),
    "histories": (histories.untouched_shares, ["git"]),
    "repositories": (repositories.verdicts, ["git"]),
    "disk": (vs.cohort_size, ["cargo", "git", "du"]),
    "explain": (explain.planted_and_identical, ["cc", "perf"]),
    "packed": (reruns.bare_machines, ["bwrap", "cargo", "clang", "gcc", "go", "make", "python3"]),
    "packed-times": (reruns.quickstart, ["bwrap", "cc", "go"]),
    "recording": (reruns.recording, ["cargo", "cc"]),
    "replication": (reruns.error_rates, ["cargo"]),
    "tune": (searches.tunings, ["cargo"]),
    "ablate": (searches.ablations, ["cargo"]),
    "visits": (overhead.trivial_visits, ["hyperfine"]),
    "memory": (overhead.peak_memory, ["cc", "/usr/bin/time"]),
    "native": (overhead.native_entries, ["cc", "c++"]),
    "python-times": (python.accuracy, ["python3"]),
    "python-errors": (python.false_verdicts, ["python3"]),
    "python-power": (python.verdict_time, ["python3"]),
    "pytorch": (python.many_cases, ["python3"]),
    "gpu": (python.kernels, ["python3"]),
    "steps": (throughput.trivial_steps, ["ninja"]),
    "audit": (throughput.audits, ["openssl", "xargs"]),
    "export": (throughput.git_export, ["git", "tar", "sha256sum"]),
    "scale": (scale.growth, ["/usr/bin/time"]),
    "cases": (scale.many_cases, ["/usr/bin/time"]),
    "build": (building.builds, ["cargo", "git", "tar"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all"
    )
    parser.add_argument(
        "--effort", type=float, default=1.0, help="scale the repeats, as by 0.1 for a first look"
    )
    parser.add_argument(
        "--oneknob", type=Path, help="the binary; default: a release build of this checkout"
    )
    parser.add_argument(
        "--project",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="for `histories` and `repositories`: a checkout with benchmarks; may be repeated",
    )
    arguments = parser.parse_args()
    names = arguments.names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if missing := sorted(
        {need for name in names for need in BENCHMARKS[name][1] if not shutil.which(need)}
    ):
        parser.error(f"install {', '.join(missing)}; see docs/benchmarks.md")
    target = HERE.parent / "target"
    if arguments.oneknob is None:
        subprocess.run(
            ["cargo", "build", "--release", "--target-dir", target], cwd=HERE, check=True
        )
    oneknob = (arguments.oneknob or target / "release" / "oneknob").resolve()

    print(
        "| Work | oneknob | Beside it | Ratio | Target | Met |\n|---|---|---|---|---|---|",
        flush=True,
    )
    all_met = True
    target.mkdir(exist_ok=True)
    # Under target/, since the system's temporary directory may lie in memory.
    with tempfile.TemporaryDirectory(dir=target, prefix="bench-") as directory:
        bench = Bench(oneknob, Path(directory), arguments.effort, arguments.project)
        for name in names:
            for row in BENCHMARKS[name][0](bench):
                cells = [
                    row.work,
                    row.ours,
                    row.peer,
                    row.ratio,
                    row.target,
                    "" if row.target == "none" else "yes" if row.met else "**no**",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
                all_met &= row.met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
