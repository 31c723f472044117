"""Runs pytest-benchmark, and gives each benchmark a long, warm run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import oneknob_visit as visit
from oneknob_pytest import IS_COLLECTING, TEMPORARY, Visit, fixtures_of, main
from oneknob_reach import timing
from oneknob_visit import QUEUES, UnfinishedWork, finished_work

# isort: split
# Only `oneknob_pytest` may be the first to import it.
import pytest


def with_waits(make_runner: Callable[..., Any]) -> Callable[..., Any]:
    """Adds to the time of pytest-benchmark's loop the wait for what it queued on a GPU or in JAX."""

    def make_waiting_runner(fixture: Any, /, *args: Any) -> Callable[[range | None], Any]:
        runner = make_runner(fixture, *args)

        def run(loops: range | None) -> Any:
            QUEUES.wait()
            outcome = runner(loops)
            ended, waits = fixture._timer(), QUEUES.in_use()
            for wait in waits:
                wait()
            waited = fixture._timer() - ended if waits else 0
            return outcome + waited if loops else (outcome[0] + waited, outcome[1])

        return run

    return make_waiting_runner


def long_run(fixture: Any, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    """Takes the place of pytest-benchmark's calibration, which plans all rounds from the first call."""
    runner = fixture._make_runner(function, args, kwargs)
    with finished_work() as results:
        results.append(runner(None)[1])

    def run(calls: int) -> float:
        return float(runner(range(calls)))

    seconds = visit.seconds_for(fixture.fullname)
    calls = visit.warm_up(run, seconds)
    stats = fixture._make_stats(calls)
    for took in visit.long_run(run, calls, seconds):
        stats.update(took)
    return results[0]


def or_skip(method: Callable[..., object]) -> Callable[..., object]:
    def checked(fixture: Any, /, *args: Any, **kwargs: Any) -> object:
        try:
            return method(fixture, *args, **kwargs)
        except UnfinishedWork as why:
            fixture.has_error = True
            pytest.skip(str(why))

    return checked


class Pacing:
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
            with finished_work() as results, timing():
                results.append(own_pedantic(*args, **kwargs))
            return results[0]

        fixture._raw, fixture._raw_pedantic = or_skip(long_run), or_skip(pedantic)
        fixture._make_runner = with_waits(fixture._make_runner)

    # Describing the CPU takes a second, and the cohort does it already.
    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
        return {}

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_benchmark_generate_commit_info(self) -> dict[str, str]:
        return {}


def timed(config: Any) -> set[str]:
    return {it.fullname for it in config._benchmarksession.benchmarks if not it.has_error}


if __name__ == "__main__":
    options = ["--benchmark-columns=mean"]
    if IS_COLLECTING:
        options.append(f"--benchmark-storage=file://{TEMPORARY}")
    sys.exit(main(options, [Visit(lambda test: "benchmark" in fixtures_of(test), timed), Pacing()]))
