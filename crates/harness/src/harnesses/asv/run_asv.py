"""Times asv's benchmarks with asv's own runner, each in a process of its own and for a long run."""

from __future__ import annotations

import gc
import importlib
import itertools
import os
import pickle
import sys
import tempfile
import timeit
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import oneknob_visit as visit
from oneknob_visit import QUEUES

OWN = visit.import_from_tree()
ROOT = os.path.abspath(os.environ["ONEKNOB_PLACES"])


def asv(module: str) -> Any:
    return importlib.import_module(f"asv_runner.{module}")


def variants(benchmark: Any) -> list[str]:
    """A name for each combination of its parameters, in the order in which asv numbers them."""
    combinations = itertools.product(*benchmark.params)
    return [f"{benchmark.name}({', '.join(it)})" if it else benchmark.name for it in combinations]


def in_child(work: Callable[[], None]) -> None:
    sys.stdout.flush()
    if child := os.fork():
        if os.waitpid(child, 0)[1]:
            sys.exit(1)
        return
    try:
        work()
        visit.stop_helpers()
        visit.refuse_strangers(OWN)
    finally:
        # The child must not go on to its parent's work, or remove its parent's directory.
        if failure := sys.exc_info()[1]:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(1 if failure else 0)


def store_cache(benchmark: Any) -> None:
    Path("cache.pickle").write_bytes(pickle.dumps(benchmark.do_setup_cache()))


def measure(benchmark: Any, name: str, index: int) -> None:
    if benchmark.params:
        benchmark.set_param_idx(index)
    if benchmark.setup_cache_key is not None:
        cache = pickle.loads(Path("cache.pickle").read_bytes())
        if hasattr(benchmark, "set_cache"):
            benchmark.set_cache(cache)
        elif cache is not None:
            benchmark.insert_param(cache)
    # The runner reads its settings again after each setup, and the first source counts.
    seconds = visit.seconds_for(name)
    settings = SimpleNamespace(repeat=1, min_run_count=1, warmup_time=seconds / 4)
    settings.sample_time = seconds / visit.ROUNDS
    benchmark._attr_sources.insert(0, settings)
    try:
        if benchmark.do_setup():
            print(visit.left_out(name, "asv skips it"))
            return
        with visit.finished_work():
            calls = benchmark.do_run()["number"]
        settings.number, settings.warmup_time = calls, 0
        waits = QUEUES.in_use()
        if waits and getattr(benchmark, "timer", None) is timeit.default_timer:
            settings.timer = lambda: ([wait() for wait in waits], timeit.default_timer())[1]
        benchmark._load_vars()
        batches = visit.long_run(lambda _: benchmark.do_run()["samples"][0] * calls, calls, seconds)
        visit.report(name, batches, calls)
    except (asv("benchmarks.mark").SkipNotImplemented, visit.UnfinishedWork) as why:
        print(visit.left_out(name, str(why) or "asv skips it"))
    finally:
        benchmark.do_teardown()


def main() -> None:
    if unknown := [arg for arg in sys.argv[1:] if arg != "--list"]:
        sys.exit(f"asv's benchmarks take no argument, such as {unknown[0]}\nhelp: use --filter")
    asv("_aux").update_sys_path(ROOT)
    timed = [it for it in asv("discovery").disc_benchmarks(ROOT) if it.type == "time"]
    visit.refuse_strangers(OWN)
    if "--list" in sys.argv:
        sys.exit(0 if timed else "this revision has no benchmark whose name starts with `time_`")
    # A class that two modules import is found twice.
    listed = {name: (it, index) for it in timed for index, name in enumerate(variants(it))}
    if not (wanted := list(filter(visit.is_wanted, listed))):
        sys.exit("no benchmark was selected\nhelp: check the filter")

    keeps_collecting = SimpleNamespace(isenabled=gc.isenabled, enable=gc.enable, disable=bool)
    for module in (timeit, asv("benchmarks.time")):
        vars(module)["gc"] = keeps_collecting
    # As under asv, benchmarks that share a `setup_cache` share the directory that it wrote in.
    dirs: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as top:
        for name in wanted:
            benchmark, index = listed[name]
            key = benchmark.setup_cache_key or name
            is_new = key not in dirs
            os.chdir(dirs.setdefault(key, tempfile.mkdtemp(dir=top)))
            if is_new and benchmark.setup_cache_key is not None:
                in_child(partial(store_cache, benchmark))
            work = partial(measure, benchmark, name, index)
            # A profiler's timer does not follow a fork, and one benchmark needs none.
            work() if len(wanted) == 1 else in_child(work)
    visit.refuse_strangers(OWN)


if __name__ == "__main__":
    main()
