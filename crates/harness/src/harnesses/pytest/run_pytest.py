"""Runs pytest-benchmark on one side's tree, and gives each benchmark a long, warm run."""

from __future__ import annotations

import inspect
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import oneknob_reach
from oneknob_tree import PROJECT, TREE, OwnTree
from oneknob_worker.queues import Queues

SECONDS = float(os.environ.get("ONEKNOB_SECONDS", "0"))
WANTED = re.compile(os.environ.get("ONEKNOB_FILTER", ""))
EXCLUDED = re.compile(os.environ.get("ONEKNOB_EXCLUDE", "(?!)"))
SKIPPED = set(Path(os.environ.get("ONEKNOB_SKIPPED", os.devnull)).read_text("utf-8").splitlines())
PLACES = os.environ["ONEKNOB_PLACES"].splitlines()
# The seconds for a benchmark that need only be seen to run.
BRIEF = 0.001
# pytest's own ways to choose tests. Where the user gave one, what it leaves out is accepted.
CHOOSES = re.compile(r"-k|-m|--deselect")
LEAST_CALLS = 10
# A call that takes more seconds than this need not be timed so often.
LONG_CALL = 1.0
# At most about this many rounds make up a run. The warm-up ends once it has found their size.
ROUNDS = 25
# A benchmark's own timer may leave out waiting, so a run also ends after so many times its length.
WALL_FACTOR = 5


class UnfinishedWork(Exception):
    """The call left its work for later, so its time would say nothing."""


@contextmanager
def finished_work() -> Iterator[list[object]]:
    """Raises if a coroutine is dropped inside, or if a result that is put in the list is lazy."""
    results: list[object] = []
    with warnings.catch_warnings(record=True) as seen:
        warnings.filterwarnings("always", "coroutine .* was never awaited")
        yield results
    if dropped := [str(it.message) for it in seen if "was never awaited" in str(it.message)]:
        raise UnfinishedWork(dropped[0])
    for result in results:
        for item in result[:100] if type(result) in (list, tuple) else [result]:  # type: ignore[index]
            if inspect.iscoroutine(item) or inspect.isasyncgen(item):
                raise UnfinishedWork("it returns a coroutine, which is never awaited")
            if inspect.isgenerator(item) and inspect.getgeneratorstate(item) == "GEN_CREATED":
                raise UnfinishedWork("it returns a generator that nothing runs; put it in list()")


def with_waits(make_runner: Callable[..., Any]) -> Callable[..., Any]:
    """Adds to the time of pytest-benchmark's loop the wait for what it queued on a GPU or in JAX."""
    queues = Queues()

    def make_waiting_runner(fixture: Any, /, *args: Any) -> Callable[[range | None], Any]:
        runner = make_runner(fixture, *args)

        def run(loops: range | None) -> Any:
            queues.wait()
            outcome = runner(loops)
            ended, waits = fixture._timer(), queues.in_use()
            for wait in waits:
                wait()
            waited = fixture._timer() - ended if waits else 0
            return outcome + waited if loops else (outcome[0] + waited, outcome[1])

        return run

    return make_waiting_runner


def long_run(fixture: Any, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    """Takes the place of pytest-benchmark's calibration, which plans all rounds from the first call."""
    seconds = BRIEF if fixture.fullname in SKIPPED else SECONDS
    runner = fixture._make_runner(function, args, kwargs)
    with finished_work() as results:
        results.append(runner(None)[1])

    def timed(calls: int) -> tuple[float, float]:
        started = time.perf_counter()
        return runner(range(calls)), time.perf_counter() - started

    def is_brief(calls: int) -> bool:
        took, wall = timed(calls)
        return max(took, wall / WALL_FACTOR) < seconds / ROUNDS

    # One slow batch may be a collection or a busy host, so it takes two.
    calls = 1
    while is_brief(calls) or is_brief(calls):
        calls *= 2
    stats, made, total, total_wall = fixture._make_stats(calls), 0, 0.0, 0.0
    while (made < LEAST_CALLS and total <= made * LONG_CALL) or (
        total < seconds and total_wall < WALL_FACTOR * seconds
    ):
        took, wall = timed(calls)
        stats.update(took)
        made, total, total_wall = made + calls, total + took, total_wall + wall
    return results[0]


def is_wanted(test: Any) -> bool:
    is_benchmark = "benchmark" in getattr(test, "fixturenames", ())
    return is_benchmark and bool(WANTED.search(test.nodeid)) and not EXCLUDED.search(test.nodeid)


def plugin() -> object:
    """pytest is imported only now, in case that it or one of its needs is the project."""
    import pytest

    def or_skip(method: Callable[..., object]) -> Callable[..., object]:
        def checked(fixture: Any, /, *args: Any, **kwargs: Any) -> object:
            try:
                return method(fixture, *args, **kwargs)
            except UnfinishedWork as why:
                fixture.has_error = True
                pytest.skip(str(why))

        return checked

    class Visit:
        def __init__(self) -> None:
            self.collected: list[Any] = []
            self.untimed: dict[str, str] = {}

        # A parameter may be a path in the tree, which lies elsewhere for each side.
        def pytest_make_parametrize_id(self, val: object) -> str | None:
            is_inside = isinstance(val, str) and f"{TREE}/" in val
            return str(val).replace(f"{TREE}/", "") if is_inside else None

        def pytest_itemcollected(self, item: Any) -> None:
            if is_wanted(item):
                self.collected.append(item)

        @pytest.hookimpl(hookwrapper=True)
        def pytest_load_initial_conftests(
            self, early_config: Any, args: list[str]
        ) -> Generator[None, None, None]:
            known = early_config.known_args_namespace
            if hasattr(known, "no_cov"):
                known.no_cov = True
                args.append("--no-cov")
            if hasattr(known, "numprocesses"):
                args.extend(["-n0", "--dist=no"])
            yield

        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(self, config: Any) -> None:
            settings: dict[str, object] = {
                "only": True,
                "enable": True,
                "autosave": None,
                "save": None,
                "compare": [],
                "compare_fail": None,
                "histogram": [],
                "cprofile": None,
            }
            for name, value in settings.items():
                setattr(config.option, f"benchmark_{name}", value)
            fixture = sys.modules["pytest_benchmark.fixture"].BenchmarkFixture
            own_pedantic = fixture._raw_pedantic

            # A pedantic benchmark says itself how often it may be called.
            def pedantic(*args: Any, **kwargs: Any) -> object:
                with finished_work() as results:
                    results.append(own_pedantic(*args, **kwargs))
                return results[0]

            fixture._raw, fixture._raw_pedantic = or_skip(long_run), or_skip(pedantic)
            fixture._make_runner = with_waits(fixture._make_runner)

        def pytest_collectreport(self, report: Any) -> None:
            # What the module's benchmarks are called is not known, so no filter rules it out.
            if report.skipped:
                self.untimed[report.nodeid] = report.longrepr[2]

        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(self, items: list[Any]) -> None:
            items[:] = filter(is_wanted, items)
            if not any(map(CHOOSES.match, sys.argv[1:])):
                deselected = {it.nodeid for it in self.collected} - {it.nodeid for it in items}
                self.untimed.update(
                    dict.fromkeys(sorted(deselected), "pytest's settings deselect it")
                )
            if listing := os.environ.get("ONEKNOB_COLLECTED"):
                files = {os.path.relpath(str(it.fspath), PROJECT) for it in self.collected}
                Path(listing).write_text("\n".join(sorted(files)), encoding="utf-8")

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.skipped:
                is_skip = isinstance(report.longrepr, tuple)
                self.untimed[report.nodeid] = (
                    report.longrepr[2] if is_skip else "it failed as expected"
                )
            elif report.when == "call" and report.passed:
                self.untimed[report.nodeid] = "it never called the `benchmark` fixture"

        def pytest_terminal_summary(self, terminalreporter: Any, config: Any) -> None:
            timed = {it.fullname for it in config._benchmarksession.benchmarks if not it.has_error}
            for name, why in self.untimed.items():
                if name not in timed and not EXCLUDED.search(name):
                    line = f"{os.environ.get('ONEKNOB_LEFT_OUT', '')}`{name}`: {why}"
                    terminalreporter.write_line(" ".join(line.split()))

        # Describing the CPU takes a second, and the cohort does it already.
        @pytest.hookimpl(tryfirst=True, optionalhook=True)
        def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
            return {}

        @pytest.hookimpl(tryfirst=True, optionalhook=True)
        def pytest_benchmark_generate_commit_info(self) -> dict[str, str]:
            return {}

    class VisitOfFiles(Visit):
        """Keeps pytest from asking about other files, whose sizes would then count as used."""

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self) -> bool:
            return True

    # From version 8, pytest ignores no path that it was given, and no directory above one.
    takes_files = (
        all(place.endswith(".py") for place in PLACES) and "--collect-only" not in sys.argv
    )
    is_recent = getattr(pytest, "version_tuple", (0,))[0] >= 8
    return VisitOfFiles() if PLACES and takes_files and is_recent else Visit()


def main() -> int:
    if os.environ.get("ONEKNOB_TRACED"):
        oneknob_reach.report_entries()
    own = OwnTree()
    sys.meta_path.insert(0, own)
    ours = plugin()
    import pytest

    temporary = Path(os.environ.get("TMPDIR", "/tmp"))
    options = [f"--rootdir={PROJECT}", f"--confcutdir={TREE}", "--benchmark-columns=mean"]
    if "--collect-only" in sys.argv:
        options += [f"--benchmark-storage=file://{temporary}", "-o", f"cache_dir={temporary}"]
        options += ["-o", "strict_config=false", "-W", "ignore:Unknown config option"]
    code = pytest.main([*options, *sys.argv[1:], *PLACES], plugins=[ours])
    if strangers := own.strangers():
        sys.exit(
            f"{strangers[0]}, and not from this revision's tree\n"
            "help: uninstall that copy, or have `--build` put the package in the tree"
        )
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        sys.exit("no benchmark was selected\nhelp: check the filter, and pytest's own -k and -m")
    return int(code)


if __name__ == "__main__":
    sys.exit(main())
