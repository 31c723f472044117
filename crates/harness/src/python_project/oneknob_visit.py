"""What one visit asks of a project's benchmarks, and the long, warm run that each of them gets."""

from __future__ import annotations

import atexit
import inspect
import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import oneknob_reach
from oneknob_tree import OwnTree
from oneknob_worker.queues import Queues

SECONDS = float(os.environ.get("ONEKNOB_SECONDS", "0"))
# The seconds for a benchmark that need only be seen to run.
BRIEF = float(os.environ["ONEKNOB_BRIEF"])
WANTED = re.compile(os.environ.get("ONEKNOB_FILTER", ""))
EXCLUDED = re.compile(os.environ.get("ONEKNOB_EXCLUDE", "(?!)"))
SKIPPED = set(Path(os.environ.get("ONEKNOB_SKIPPED", os.devnull)).read_text("utf-8").splitlines())
# What a call may leave running on a GPU or in JAX.
QUEUES = Queues()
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


def is_wanted(name: str) -> bool:
    return bool(WANTED.search(name)) and not EXCLUDED.search(name)


def seconds_for(name: str) -> float:
    return BRIEF if name in SKIPPED else SECONDS


def timed(run: Callable[[int], float], calls: int) -> tuple[float, float]:
    """The seconds that `run` reports for so many calls, and those that it took."""
    started = time.perf_counter()
    return run(calls), time.perf_counter() - started


def warm_up(run: Callable[[int], float], seconds: float) -> int:
    """Returns how many calls to time together."""

    def wall_or_own(calls: int) -> float:
        took, wall = timed(run, calls)
        return max(took, wall / WALL_FACTOR)

    def is_brief(calls: int) -> bool:
        # One slow batch may be a collection or a busy host, so it takes two, unless it is very slow.
        took, least = wall_or_own(calls), seconds / ROUNDS
        return took < least or took < LONG_CALL and wall_or_own(calls) < least

    calls = 1
    while seconds > BRIEF and is_brief(calls):
        calls *= 2
    return calls


def long_run(run: Callable[[int], float], calls: int, seconds: float) -> list[float]:
    """The seconds of each batch of `calls`."""
    batches: list[float] = []
    made, total, total_wall = 0, 0.0, 0.0
    least_calls = LEAST_CALLS if seconds > BRIEF else 1
    while (made < least_calls and total <= made * LONG_CALL) or (
        total < seconds and total_wall < WALL_FACTOR * seconds
    ):
        with oneknob_reach.timing():
            took, wall = timed(run, calls)
        batches.append(took)
        made, total, total_wall = made + calls, total + took, total_wall + wall
    return batches


def report(name: str, batches: list[float], calls: int) -> None:
    """For a harness whose own results oneknob does not read."""
    mean = sum(batches) / (len(batches) * calls)
    line = json.dumps({"benchmark": name, "metric": "time", "value": mean, "unit": "s"})
    with open(os.environ.get("ONEKNOB_READINGS", "/dev/stdout"), "a", encoding="utf-8") as file:
        print(line, file=file)


def left_out(name: str, why: str) -> str:
    """The line that tells oneknob of a benchmark that is wanted, and that gets no time."""
    return " ".join(f"{os.environ['ONEKNOB_LEFT_OUT']}`{name}`: {why}".split())


def stop_helpers() -> None:
    """Waits for the processes that multiprocessing keeps, which would end only just after this one."""
    for module, name in (("forkserver", "_forkserver"), ("resource_tracker", "_resource_tracker")):
        helper = getattr(sys.modules.get(f"multiprocessing.{module}"), name, None)
        # A forked process cannot wait for those of its parent.
        with suppress(ChildProcessError):
            getattr(helper, "_stop", bool)()


def import_from_tree() -> OwnTree:
    # A child that multiprocessing spawns would run this script again, if it knew of it.
    vars(sys.modules["__main__"]).pop("__file__", None)
    atexit.register(stop_helpers)
    if os.environ.get("ONEKNOB_TRACED"):
        oneknob_reach.report_entries()
    own = OwnTree()
    sys.meta_path.insert(0, own)
    return own


def refuse_strangers(own: OwnTree) -> None:
    if strangers := own.strangers():
        sys.exit(
            f"{strangers[0]}, and not from this revision's tree\n"
            "help: uninstall that copy, or have `--build` put the package in the tree"
        )
