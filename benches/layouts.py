"""What `relink` costs, and what it does for verdicts, on real projects in C, Rust and Go."""

import itertools
import json
import math
import os
import random
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import HERE, Bench, Row, ratio_row, taking_turns

LAYOUTS = 16
# Three blocks for each layout.
ROUNDS = 96
# A driver does its work this often. Once more is a true change of 5%.
RUNS = 20
GOLDMARK = Path(os.environ.get("GOLDMARK", "/usr/share/gocode/src/github.com/yuin/goldmark"))

# Each edit is a function that never runs, with this many statements.
STATEMENTS = 'seq {{knob.edit}} | sed "s/.*/%s/"'


@dataclass
class Project:
    name: str
    source: Path
    # Writes the edit and links `app`. Libraries are compiled only if $WARM lacks them.
    script: str
    most_cost: float


def crate(bench: Bench, dependency: str) -> Path:
    """A package with the Rust driver, whose one dependency has been downloaded."""
    root = bench.fresh()
    (root / "src").mkdir(parents=True)
    shutil.copy(HERE / "projects/driver.rs", root / "src/main.rs")
    (root / "Cargo.toml").write_text(
        f"[workspace]\n[package]\nname = 'app'\nedition = '2021'\n[dependencies]\n{dependency}\n"
    )
    bench.run("cargo", "fetch", "--manifest-path", root / "Cargo.toml")
    return root


def lua(bench: Bench) -> Project:
    manifest = crate(bench, "lua-src = '=551.1.1'") / "Cargo.toml"
    listing = bench.run("cargo", "metadata", "--format-version=1", "--manifest-path", manifest)
    [found] = [it for it in json.loads(listing)["packages"] if it["name"] == "lua-src"]
    root = bench.fresh()
    shutil.copytree(Path(found["manifest_path"]).parent / "lua-5.4.9", root / "lua")
    shutil.copy(HERE / "projects/driver.c", root)
    script = f"""
        [ -e "$WARM/lvm.o" ] || (cd "$WARM" && cc -O2 -c "$OLDPWD"/lua/*.c)
        (echo 'void unused(volatile int *p) {{'; {STATEMENTS % "*p = &;"}; echo '}}') > edit.c
        cc -O2 edit.c driver.c "$WARM"/*.o -lm -o app"""
    return Project("Lua (C)", root, script, 1.25)


def pulldown(bench: Bench) -> Project:
    wanted = (
        "pulldown-cmark = { version = '=0.13.6', default-features = false, features = ['html'] }"
    )
    script = f"""
        (echo '#[inline(never)] pub fn unused() {{'; {STATEMENTS % "std::hint::black_box(&);"}
         echo '}}') > src/edit.rs
        cargo build --release --offline --target-dir "$WARM"
        cp "$WARM/release/app" app"""
    return Project("pulldown-cmark (Rust)", crate(bench, wanted), script, 1.25)


def goldmark(bench: Bench) -> Project:
    if not (GOLDMARK / "go.mod").exists():
        raise SystemExit("set GOLDMARK to a checkout of goldmark; see docs/benchmarks.md")
    root = bench.fresh()
    (root / "edit").mkdir(parents=True)
    shutil.copy(HERE / "projects/driver.go", root)
    module = "github.com/yuin/goldmark"
    # Packages are linked in the order of their names, so the edit lies before the library.
    (root / "go.mod").write_text(
        f"module a\ngo 1.23\nrequire {module} v1.0.0\n"
        f"replace {module} => {json.dumps(str(GOLDMARK.resolve()))}\n"
    )
    script = f"""
        (printf 'package edit\\n//go:noinline\\nfunc Unused() {{\\n'; {STATEMENTS % "print(&)"}
         echo '}}') > edit/edit.go
        GOCACHE="$WARM" go build -buildvcs=false -o app ."""
    return Project("goldmark (Go)", root, script, 1.4)


def capture(bench: Bench, project: Project, edits: list[int], relink: bool) -> tuple[float, Path]:
    """Builds each edit from a cold start, and returns how long that took and the cohort."""
    warm, out = bench.fresh(), bench.fresh()
    warm.mkdir()
    arms = "".join(f"[arms.e{edit}]\nset.edit = {edit}\n" for edit in edits[1:])
    manifest = bench.write(
        f"pass_env = ['CARGO_HOME', 'RUSTUP_HOME', 'GOROOT']\n"
        f"[sources.app]\npath = {json.dumps(str(project.source))}\n"
        f"[knobs]\nedit = {edits[0]}\n[arms.first]\n{arms}"
        f"[steps.build]\nsource = 'app'\nshell = {json.dumps(project.script)}\n"
        f"env.WARM = {json.dumps(str(warm))}\noutputs = ['app']\nexclusive = true\n"
        f"relink = {str(relink).lower()}\n[measure]\ncommand = '{{{{step.build}}}}/app 1'\n"
        + (f"[replay]\nreplicas = {LAYOUTS}\n" if relink else "")
    )
    took = bench.timed(bench.oneknob, "run", manifest, "--until=capture", "--quiet", "--out", out)
    return took, out


def builds(bench: Bench, cohort: Path) -> list[Path]:
    """For each edit, a directory in which `0` is the step's own result and `N` its Nth layout."""
    lines = map(json.loads, (cohort / "tasks.jsonl").read_text().splitlines())
    receipts = [line["task"]["receipt"] for line in lines if "task" in line]
    if any(it.get("cautions") or "layout" in it and not it["layout"]["varied"] for it in receipts):
        raise SystemExit(f"a layout was not varied: {receipts}")
    results: dict[str, list[str]] = {}
    for task in json.loads((cohort / "plan.json").read_text())["tasks"]:
        if layout := task["work"].get("layout"):
            results.setdefault(layout["of"], [layout["of"]]).append(task["id"])
    directories = [bench.fresh() for _ in results]
    for directory, ids in zip(directories, results.values(), strict=True):
        directory.mkdir()
        for number, task_id in enumerate(ids):
            (directory / str(number)).symlink_to(cohort / task_id)
    return directories


def verdict(bench: Bench, pair: tuple[Path, Path], more_runs: int, relinked: bool) -> str:
    which = "{{replica}}" if relinked else "0"
    base, head = (
        json.dumps(f"{shlex.quote(str(directory))}/$1/app {RUNS + more}")
        for directory, more in zip(pair, (0, more_runs), strict=True)
    )
    manifest = bench.write(
        f"[knobs]\nside = {base}\n[arms.base]\n[arms.head]\nset.side = {head}\n"
        f"[measure]\nkind = 'reported'\nformat = 'regex'\nboundary = 'the loop of the driver'\n"
        f"command = ['sh', '-c', 'exec {{{{knob.side}}}}', 'sh', '{which}']\n"
        f"[metrics.time]\nunit = 'ns'\npattern = '(\\d+) ns'\n[replay]\nrounds = {ROUNDS}\n"
        + (f"replicas = {LAYOUTS}\n" if relinked else "")
    )
    _, results = bench.study("run", manifest)
    return str(results["comparisons"][0]["verdict"])


def rows(bench: Bench, project: Project) -> Iterator[Row]:
    def cost(relink: bool) -> float:
        return capture(bench, project, [1], relink)[0]

    times = taking_turns(bench.repeats(2), partial(cost, True), partial(cost, False))
    work = f"Build of {project.name} with {LAYOUTS} layouts"
    yield ratio_row(work, "without `relink`", times, project.most_cost)

    studies, dice = bench.repeats(36), random.Random(1)
    count = next(n for n in itertools.count(2) if math.comb(n, 2) >= studies)
    _, cohort = capture(bench, project, dice.sample(range(1, 40), count), relink=True)
    pairs = list(itertools.combinations(builds(bench, cohort), 2))[:studies]
    ours, theirs = (
        sum(verdict(bench, pair, 0, relinked) in ("better", "worse") for pair in pairs)
        for relinked in (True, False)
    )
    yield Row(
        f"Harmless edits of {project.name} called different",
        f"{ours} of {studies}",
        f"without `relink` {theirs} of {studies}",
        "",
        "at most 5%, within two standard errors",
        ours / studies <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / studies),
    )

    pairs = dice.sample(pairs, bench.repeats(20))
    found = Counter(verdict(bench, pair, 1, relinked=True) for pair in pairs)
    yield Row(
        f"A true 5% change of {project.name} found",
        f"{found['worse']} of {len(pairs)}, {found['better']} reversed",
        "",
        "",
        "at least 90%, none reversed",
        found["worse"] >= 0.9 * len(pairs) and not found["better"],
    )


def in_c(bench: Bench) -> Iterator[Row]:
    return rows(bench, lua(bench))


def in_rust(bench: Bench) -> Iterator[Row]:
    return rows(bench, pulldown(bench))


def in_go(bench: Bench) -> Iterator[Row]:
    return rows(bench, goldmark(bench))
