"""How long oneknob takes to compile, beside its first release."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench import HERE, Bench, Row, ratio_row, taking_turns

FIRST_RELEASE = "72d5508"


def cold_builds(bench: Bench) -> Iterator[Row]:
    old = bench.fresh()
    old.mkdir()
    tar = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=HERE.parent)
    subprocess.run(["tar", "x"], cwd=old, input=tar, check=True)

    def build(tree: Path) -> float:
        manifest = ["--locked", "--manifest-path", str(tree / "Cargo.toml")]
        bench.run("cargo", "fetch", *manifest)
        return bench.timed("cargo", "build", "--release", *manifest, "--target-dir", bench.fresh())

    times = taking_turns(bench.repeats(3), lambda: build(HERE.parent), lambda: build(old))
    yield ratio_row("A cold release build", f"commit {FIRST_RELEASE}", times, 0.75)
