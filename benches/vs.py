"""The gate of `oneknob vs`, on a generated crate of 30 Criterion benchmarks."""

import json
import os
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench import Bench, Row, seconds

KERNELS = {
    "hash": "data.iter().fold(0, |h: u64, b| (h ^ u64::from(*b)).wrapping_mul(0x100000001b3))",
    "sum": "data.iter().map(|b| u64::from(*b) * u64::from(*b)).sum()",
    "words": "data.split(|b| *b == 0).filter(|word| word.len() > 2).count() as u64",
}
SIZES = [1000 * step for step in range(1, 11)]
COUNT = len(KERNELS) * len(SIZES)

MANIFEST = """[package]
name = "kernels"
version = "0.1.0"
edition = "2021"

[dev-dependencies]
criterion = { version = "0.8", default-features = false }

[[bench]]
name = "kernels"
harness = false

[workspace]
"""

BENCHMARKS = """use criterion::{Criterion, criterion_group, criterion_main};

fn all(c: &mut Criterion) {
    let data: Vec<u8> = (0..20_000).map(|i| (i % 7) as u8).collect();
    for (name, kernel) in std::hint::black_box(kernels::ALL) {
        c.bench_function(name, |b| b.iter(|| kernel(std::hint::black_box(&data))));
    }
}

criterion_group!(benches, all);
criterion_main!(benches);
"""


def library(slower: int | None = None, edited: int | None = None) -> str:
    """The kernel `slower` does 10% more work, and the kernel `edited` one more instruction."""
    work = [(name, size) for name in KERNELS for size in SIZES]
    lines = []
    for index, (name, size) in enumerate(work):
        length = size * 11 // 10 if index == slower else size
        body = f"let data = &data[..std::hint::black_box({length})]; {KERNELS[name]}"
        if index == edited:
            body = f"let result: u64 = {{ {body} }}; result ^ 1"
        lines.append(f"fn {name}_{size}(data: &[u8]) -> u64 {{ {body} }}")
    entries = ", ".join(f'("{name}/{size}", {name}_{size})' for name, size in work)
    lines.append(f"pub const ALL: [(&str, fn(&[u8]) -> u64); {COUNT}] = [{entries}];")
    return "\n".join(lines) + "\n"


class Crate:
    def __init__(self, bench: Bench, name: str = "kernels", text: str = "") -> None:
        self.bench, self.dir = bench, bench.dir / name
        self.env = {**os.environ, "ONEKNOB_CACHE": str(bench.dir / "cache")}
        self.env.pop("CARGO_TARGET_DIR", None)
        if self.dir.exists():
            return
        files = {
            ".gitignore": "target/\n",
            "Cargo.toml": MANIFEST,
            "benches/kernels.rs": BENCHMARKS,
            "src/lib.rs": text or library(),
        }
        for path, contents in files.items():
            (self.dir / path).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / path).write_text(contents)
        self.run("cargo", "generate-lockfile")
        self.run("git", "init", "-b", "main")
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=bench", "-c", "user.email=", "commit", "-m", "Start")

    def run(self, *command: str) -> None:
        subprocess.run(command, cwd=self.dir, env=self.env, capture_output=True, check=True)

    def edit(self, text: str) -> None:
        (self.dir / "src/lib.rs").write_text(text)

    def vs(self, out: Path, *flags: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.bench.oneknob, "vs", "--out", out, *flags],
            cwd=self.dir,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )


def gates(bench: Bench) -> Iterator[Row]:
    crate, studies = Crate(bench), bench.repeats(20)

    def outcomes(texts: list[str]) -> tuple[Counter[str], str]:
        """How the gate ended for each text, and the median time from the first visit to the end."""
        ends, times = Counter[str](), []
        for text in texts:
            crate.edit(text)
            out = bench.fresh()
            with crate.vs(out, "--fail-beyond", "5%") as run:
                assert run.stderr
                lines = [(time.perf_counter(), line) for line in run.stderr]
            if run.returncode not in (0, 1, 5):
                raise SystemExit("".join(line for _, line in lines))
            first = next(at for at, line in lines if line.startswith("verify"))
            times.append(time.perf_counter() - first)
            ends[json.loads((out / "results.json").read_text())["gate"]] += 1
        return ends, f"{seconds(statistics.median(times))} a study"

    def row(work: str, count: int, took: str, target: str, met: bool) -> Row:
        return Row(f"`vs --fail-beyond 5%`: {work}", f"{count} of {studies}", took, "", target, met)

    ends, took = outcomes([library(slower=7 * study % COUNT) for study in range(studies)])
    work = f"a 10% loss in one of {COUNT} benchmarks trips it"
    yield row(work, ends["tripped"], took, "at least 18 of 20", ends["tripped"] >= 0.9 * studies)
    ends, took = outcomes([library(edited=7 * study % COUNT) for study in range(studies)])
    tripped, passed = ends["tripped"], ends["passed"]
    yield row(
        "a harmless edit to one of them trips it",
        tripped,
        "",
        "at most 1 of 20",
        tripped <= 0.05 * studies,
    )
    yield row("that edit passes", passed, took, "at least 16 of 20", passed >= 0.8 * studies)


def cohort_size(bench: Bench) -> Iterator[Row]:
    crate, out = Crate(bench), bench.fresh()
    crate.edit(library(slower=0))
    with crate.vs(out, "--quiet", "--budget", "1s", "--time", "10ms") as run:
        _, said = run.communicate()
    if run.returncode != 0:
        raise SystemExit(said)

    def room(*paths: Path) -> int:
        return int(bench.run("du", "-sck", *paths).splitlines()[-1].split()[0]) * 1024

    trees = sum(room(tree) for tree in out.glob("sources/*/*"))
    built = [path for path in out.glob("steps/**/*") if path.is_file()]
    given = trees + sum(room(path) for path in built if os.access(path, os.X_OK))
    yield Row(
        f"A cohort of `vs` with {COUNT} benchmarks and 16 layouts",
        f"{room(out) / 1e6:.1f} MB",
        f"the two trees and programs {given / 1e6:.1f} MB",
        f"{room(out) / given:.2f}",
        "at most 1.5, plus 10 MB",
        room(out) <= 1.5 * given + 10e6,
    )
