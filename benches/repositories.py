"""Whether `oneknob vs` gives a verdict on projects as they are."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import Bench, Row

LIMIT_SECONDS = 1800


def verdicts(bench: Bench) -> Iterator[Row]:
    judged, projects = 0, len(bench.projects)
    for project in bench.projects:
        row = row_of(bench, project.resolve())
        judged += row.met
        yield row
    if projects:
        work = "Projects in which `oneknob vs` gives each benchmark a verdict, be it inconclusive"
        share = judged / projects
        yield Row(work, f"{judged} of {projects}", "", "", "at least 26 of 30", share >= 26 / 30)


def row_of(bench: Bench, project: Path) -> Row:
    work = f"{project.name} at {bench.run('git', '-C', project, 'rev-parse', 'HEAD'):.7}"
    # Under this checkout, cargo would take a crate for a member of oneknob's workspace.
    with tempfile.TemporaryDirectory() as outside:
        start = time.perf_counter()
        outcome = judge(replace(bench, dir=Path(outside)), project)
        took = f"{time.perf_counter() - start:.0f} s"
    if isinstance(outcome, str):
        return Row(work, outcome, took, "", "none", False)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in outcome.most_common())
    return Row(work, counts, took, "", "none", bool(outcome) and "failed" not in outcome)


def setting(bench: Bench, project: Path, key: str) -> str:
    return bench.run("git", "-C", project, "config", "--default=", f"bench.{key}").strip()


def judge(bench: Bench, project: Path) -> Counter[str] | str:
    """How many benchmarks get each verdict against the commit's parent, or why none does."""
    env = {**os.environ, "ONEKNOB_CACHE": str(bench.dir / "cache")}
    if venv := setting(bench, project, "venv"):
        env |= {"VIRTUAL_ENV": venv, "PATH": f"{venv}/bin:{env['PATH']}"}
    out, build = bench.fresh(), setting(bench, project, "build")
    flags = ["--build", build] if build else []
    with subprocess.Popen(
        [str(bench.oneknob), "vs", "HEAD~", "--out", str(out), *flags],
        cwd=project,
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as run:
        try:
            run.wait(LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            run.send_signal(signal.SIGINT)
            return "stopped"
    if run.returncode != 0:
        return f"exit {run.returncode}"
    rows = json.loads((out / "results.json").read_text())["comparisons"]
    return Counter(row["verdict"] for row in rows if row["metric"] == "time")
