"""How much of a project's suite its real commits leave `untouched`."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import Bench, Row


def untouched_shares(bench: Bench) -> Iterator[Row]:
    for project in bench.projects:
        clone = bench.fresh()
        bench.run("git", "clone", "--quiet", project.resolve(), clone)
        last = f"--max-count={bench.repeats(30)}"
        commits = bench.run("git", "-C", clone, "rev-list", "--first-parent", last, "HEAD").split()
        # Under this checkout, cargo would take a crate for a member of oneknob's workspace.
        with tempfile.TemporaryDirectory() as outside:
            apart = replace(bench, dir=Path(outside))
            suites = [touches_by(apart, clone, commit) for commit in reversed(commits)]
        largest, failed = max(1, *map(len, suites)), suites.count([])
        counts = Counter(touch for suite in suites for touch in suite)
        # A commit that cannot be judged counts against oneknob, with a whole suite.
        counts += Counter({"not judged": failed * largest})
        pairs, untouched = counts.total(), counts.pop("untouched", 0)
        share = untouched / max(pairs, 1)
        yield Row(
            f"Untouched in {len(commits)} commits of {project.name}, up to {commits[0]:.7}",
            f"{untouched} of {pairs} pairs of commit and benchmark",
            "timed for: " + ", ".join(f"{count} {why}" for why, count in counts.most_common()),
            f"{share:.2f}",
            "at least 0.6",
            share >= 0.6,
        )


def touches_by(bench: Bench, clone: Path, commit: str) -> list[str]:
    """For each benchmark of the commit's parent: `untouched`, or the kind of way to reach it."""
    bench.run("git", "-C", clone, "checkout", "--quiet", commit)
    env, out = {**os.environ, "ONEKNOB_CACHE": str(bench.dir / "cache")}, bench.fresh()
    # What a commit reaches is settled before any timing, and is the same in any number of layouts.
    vs = [str(bench.oneknob), "vs", "HEAD~", "--replicas=2", "--print-manifest"]
    printed = subprocess.run(vs, cwd=clone, env=env, capture_output=True, text=True, check=False)
    manifest = bench.write(printed.stdout)
    run = [str(it) for it in (bench.oneknob, "run", manifest, "-o", out)]
    run += ["--until=verify", "--cache"]
    if subprocess.run(run, env=env, capture_output=True, check=False).returncode:
        return []
    lines = map(json.loads, (out / "visits.jsonl").read_text().splitlines())
    # A commit that changes no file is timed as noise, and nothing is traced.
    reached = [it["reached"]["benchmarks"] for it in lines if "reached" in it]
    touches = [it["head"] for benchmarks in reached for it in benchmarks.values()]
    return [it if isinstance(it, str) else next(iter(it)) for it in touches]
