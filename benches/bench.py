"""What all benchmarks share: running oneknob and its peers, and the rows of the table."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent

# The start of a manifest with two arms, for studies in which the arms do not matter.
TWO_ARMS = "[knobs]\nk = 'a'\n[arms.a]\n[arms.b]\nset.k = 'b'\n"


@dataclass
class Row:
    work: str
    ours: str
    peer: str
    ratio: str
    target: str
    met: bool


@dataclass
class Pairs:
    """Our figures and a peer's, each taken right beside its counterpart."""

    ours: list[float]
    theirs: list[float]

    def ratio(self) -> float:
        return statistics.median(a / b for a, b in zip(self.ours, self.theirs, strict=True))


def ratio_row(work: str, peer: str, times: Pairs, limit: float) -> Row:
    """A row for times in seconds, of which ours may be `limit` times the peer's."""
    return Row(
        work,
        seconds(statistics.median(times.ours)),
        f"{peer} {seconds(statistics.median(times.theirs))}",
        f"{times.ratio():.2f}",
        f"at most {limit:g}",
        times.ratio() <= limit,
    )


def seconds(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f} s"
    for unit, scale in [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]:
        if value >= scale:
            return f"{value / scale:.3g} {unit}"
    return f"{value * 1e9:.3g} ns"


def taking_turns(repeats: int, ours: Callable[[], float], theirs: Callable[[], float]) -> Pairs:
    """Each goes first in turn, so that a machine which drifts favours neither."""
    pairs = Pairs([], [])
    turns = [(ours, pairs.ours), (theirs, pairs.theirs)]
    for _ in range(repeats):
        for measure, figures in turns:
            figures.append(measure())
        turns.reverse()
    return pairs


@dataclass
class Bench:
    oneknob: Path
    # An empty directory, in which every command runs.
    dir: Path
    # Scales the number of repeats and studies, but never the size of the work.
    effort: float
    # Checkouts of other projects.
    projects: list[Path]
    made: int = 0

    def repeats(self, full: int) -> int:
        return max(1, round(full * self.effort))

    def fresh(self) -> Path:
        """A new path. Nothing is removed between timings, since freeing blocks disturbs them."""
        self.made += 1
        return self.dir / f"made-{self.made}"

    def run(self, *command: str | Path, codes: Sequence[int] = (0,)) -> str:
        done = subprocess.run(command, cwd=self.dir, capture_output=True, text=True, check=False)
        if done.returncode not in codes:
            raise SystemExit(
                f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
            )
        return done.stdout

    def timed(self, *command: str | Path, codes: Sequence[int] = (0,)) -> float:
        """The wall time of a command, with nothing older waiting to be written to the disk."""
        os.sync()
        start = time.perf_counter()
        self.run(*command, codes=codes)
        return time.perf_counter() - start

    def write(self, text: str) -> Path:
        path = self.fresh()
        path.write_text(text)
        return path

    def spin(self) -> Path:
        """The static program whose time is in proportion to its argument."""
        program = self.dir / "spin"
        if not program.exists():
            self.run("cc", "-O2", "-static", "-Wall", "-Werror", HERE / "spin.c", "-o", program)
        return program

    def study(self, *arguments: str | Path) -> tuple[float, Any]:
        """Runs `oneknob run` or `compare`, and returns its wall time and its results."""
        out = self.fresh()
        took = self.timed(self.oneknob, *arguments, "--quiet", "--out", out)
        return took, json.loads((out / "results.json").read_text())

    def hyperfine(self, *arguments: str) -> tuple[float, list[list[float]]]:
        """Runs hyperfine with no shell, and returns its wall time and each command's samples."""
        out = self.fresh()
        took = self.timed("hyperfine", "-N", "--style=none", "--export-json", out, *arguments)
        results = json.loads(out.read_text())["results"]
        return took, [samples(result) for result in results]

    def peak_bytes(self, *command: str | Path) -> int:
        """The peak resident memory of a command, as GNU time reports it."""
        report = self.fresh()
        self.run("/usr/bin/time", "-f", "%M", "-o", report, *command)
        return int(report.read_text()) * 1024


def samples(result: Any) -> list[float]:
    if "times" in result:  # Before hyperfine 2.
        return list(result["times"])
    return [run["time_wall_clock"]["value"] for run in result["measurements"]]


def fill(directory: Path, files: int, size: int) -> None:
    """Makes files of random bytes, at most 100 in a directory."""
    for index in range(files):
        path = directory / str(index // 100) / f"{index}.dat"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for start in range(0, size, 1 << 24):
                file.write(os.urandom(min(1 << 24, size - start)))


def arm_figure(results: Any, metric: str, field: str = "median") -> list[float]:
    rows: Sequence[Any] = results["arms"]
    return [row[field] for row in rows if row["metric"] == metric]
