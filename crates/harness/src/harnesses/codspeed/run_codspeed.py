"""Runs the benchmarks of pytest-codspeed, and gives each a long, warm run by the clock.

The plugin's own measuring stays off, since it stops the collector and writes into the project.
"""

from __future__ import annotations

import inspect
import random
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any

import oneknob_visit as visit
from oneknob_pytest import Visit, fixtures_of, is_marked, main
from oneknob_reach import timing
from oneknob_visit import QUEUES

# isort: split
# Only `oneknob_pytest` may be the first to import it.
import pytest

TIMED: set[str] = set()
# The tests that are timed as a whole, and whose calls all get the same fixtures.
WITH_FIXTURES: set[str] = set()
# In seconds. A call that is this brief does next to nothing.
IDLE = 1e-6


def batch(function: Callable[..., object], args: Any, kwargs: Any, calls: int) -> float:
    """The seconds for so many calls, and for what they queued on a GPU or in JAX."""
    loop = range(calls)
    QUEUES.wait()
    started = time.perf_counter()
    for _ in loop:
        function(*args, **kwargs)
    ended = time.perf_counter()
    waits = QUEUES.in_use()
    waiting = time.perf_counter()
    for wait in waits:
        wait()
    return ended - started + (time.perf_counter() - waiting if waits else 0)


def first_call(name: str, call: Callable[[], object]) -> object:
    if name in TIMED:
        raise RuntimeError("a test may use its benchmark fixture only once")
    # As the plugin does.
    random.seed(0)
    try:
        with visit.finished_work() as results:
            results.append(call())
    except visit.UnfinishedWork as why:
        pytest.skip(str(why))
    TIMED.add(name)
    return results[0]


def measure(name: str, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    started = time.perf_counter()
    result = first_call(name, partial(function, *args, **kwargs))
    first = time.perf_counter() - started
    run, seconds = partial(batch, function, args, kwargs), visit.seconds_for(name)
    calls = visit.warm_up(run, seconds)
    batches = visit.long_run(run, calls, seconds)
    if name in WITH_FIXTURES and sum(batches) / (len(batches) * calls) < min(IDLE, first / 500):
        TIMED.remove(name)
        pytest.skip("only its first call does any work, as if that used up a fixture")
    visit.report(name, batches, calls)
    return result


def call(fixture: Any, /, target: Callable[..., object], *args: Any, **kwargs: Any) -> object:
    return measure(fixture._request.node.nodeid, target, *args, **kwargs)


def pedantic(
    fixture: Any,
    target: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    setup: Callable[[], Any] | None = None,
    teardown: Callable[..., object] | None = None,
    rounds: int = 1,
    warmup_rounds: int = 0,
    iterations: int = 1,
) -> object:
    """A pedantic benchmark says itself how often it may be called."""
    name = fixture._request.node.nodeid

    def in_round(run: Callable[[Any, Any], Any]) -> Any:
        these_args, these_kwargs = (setup and setup()) or (args, kwargs or {})
        outcome = run(these_args, these_kwargs)
        if teardown:
            teardown(*these_args, **these_kwargs)
        return outcome

    # The plugin, too, makes one call more for the result.
    result = first_call(name, lambda: in_round(lambda args, kwargs: target(*args, **kwargs)))
    run = partial(batch, target, calls=iterations)
    with timing():
        batches = [in_round(run) for _ in range(warmup_rounds + rounds)]
    visit.report(name, batches[warmup_rounds:], iterations)
    return result


class SameFixture:
    """Where pytest-benchmark is installed too, `benchmark` would be its fixture."""

    @pytest.fixture
    def benchmark(self, codspeed_benchmark: object) -> object:
        return codspeed_benchmark


class Pacing:
    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        config.option.codspeed = False
        if hasattr(config.option, "benchmark_skip"):
            config.option.benchmark_skip = config.option.benchmark_only = False
            config.option.benchmark_autosave = None
            config.option.benchmark_compare, config.option.benchmark_compare_fail = [], None

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        fixture = sys.modules["pytest_codspeed.plugin"].BenchmarkFixture
        fixture.__call__, fixture.pedantic = call, pedantic
        config.pluginmanager.register(SameFixture())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        """A test with only the mark is timed as a whole."""
        if not fixtures_of(item):
            # Only pytest and its plugins can run a coroutine or a method of unittest's.
            is_plain = type(item) is pytest.Function and not inspect.iscoroutinefunction(item.obj)
            if is_plain and inspect.signature(item.obj).parameters:
                WITH_FIXTURES.add(item.nodeid)
            attribute = "obj" if is_plain else "runtest"
            setattr(item, attribute, partial(measure, item.nodeid, getattr(item, attribute)))
        yield


if __name__ == "__main__":
    selection = Visit(lambda test: bool(fixtures_of(test)) or is_marked(test), lambda _: TIMED)
    sys.exit(main([], [selection, Pacing()]))
