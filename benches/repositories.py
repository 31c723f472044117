"""Whether `oneknob vs` gives a verdict on projects as they are."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bench import HERE, Bench, Row

LIMIT_SECONDS = 1800


@dataclass
class Project:
    name: str
    commit: str
    build: str = ""
    packages: str = ""


def verdicts(bench: Bench) -> Iterator[Row]:
    listed = tomllib.loads((HERE / "repositories.toml").read_text())
    projects = [Project(name, **settings) for name, settings in listed.items()]
    judged = 0
    for project in projects:
        row = row_of(bench, project)
        judged += row.met
        yield row
    work = "Projects in which `oneknob vs` gives each benchmark a verdict, be it inconclusive"
    yield Row(work, f"{judged} of {len(projects)}", "", "", "at least 26", judged >= 26)


def row_of(bench: Bench, project: Project) -> Row:
    # Under this checkout, cargo would take a crate for a member of oneknob's workspace.
    with tempfile.TemporaryDirectory() as outside:
        apart = replace(bench, dir=Path(outside))
        env = set_up(apart, project)
        start = time.perf_counter()
        outcome = judge(apart, project, env)
        took = f"{time.perf_counter() - start:.0f} s"
    if isinstance(outcome, str):
        return Row(project.name, outcome, took, "", "none", False)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in outcome.most_common())
    return Row(project.name, counts, took, "", "none", bool(outcome) and "failed" not in outcome)


def set_up(bench: Bench, project: Project) -> dict[str, str]:
    """Makes the project's checkout, and returns the environment of someone who works on it."""
    bench.run("git", "clone", "--quiet", f"https://github.com/{project.name}", "checkout")
    bench.run("git", "-C", "checkout", "checkout", "--quiet", project.commit)
    env = {**os.environ, "ONEKNOB_CACHE": str(bench.dir / "cache")}
    if project.packages:
        venv = bench.dir / "venv"
        bench.run(sys.executable, "-m", "venv", venv)
        bench.run(venv / "bin/pip", "install", *project.packages.split())
        env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{env['PATH']}"}
    return env


def judge(bench: Bench, project: Project, env: dict[str, str]) -> Counter[str] | str:
    """How many benchmarks get each verdict against the commit's parent, or why none does."""
    out, flags = bench.fresh(), ["--build", project.build] if project.build else []
    with subprocess.Popen(
        [str(bench.oneknob), "vs", "HEAD~", "--out", str(out), *flags],
        cwd=bench.dir / "checkout",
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
