"""Runs pytest on one side's tree, narrowed to the benchmarks of one plugin that a visit wants."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import oneknob_visit as visit
from oneknob_tree import PROJECT, TREE

# pytest is imported only now, in case that it or one of its needs is the project.
OWN = visit.import_from_tree()

import pytest

PLACES = os.environ["ONEKNOB_PLACES"].splitlines()
# pytest's own ways to choose tests. Where the user gave one, what it leaves out is accepted.
CHOOSES = re.compile(r"-k|-m|--deselect")
IS_COLLECTING = "--collect-only" in sys.argv
TEMPORARY = Path(os.environ.get("TMPDIR", "/tmp"))


def is_marked(test: Any) -> bool:
    return any(map(test.get_closest_marker, ("benchmark", "codspeed_benchmark")))


def fixtures_of(test: Any) -> set[str]:
    return {"benchmark", "codspeed_benchmark"}.intersection(getattr(test, "fixturenames", ()))


class Visit:
    """`timed` gives the names of the benchmarks that got a time."""

    def __init__(self, is_benchmark: Callable[[Any], bool], timed: Callable[[Any], set[str]]):
        self.is_benchmark, self.timed = is_benchmark, timed
        self.collected: list[Any] = []
        self.untimed: dict[str, str] = {}

    def is_wanted(self, test: Any) -> bool:
        return self.is_benchmark(test) and visit.is_wanted(test.nodeid)

    # A parameter may be a path in the tree, which lies elsewhere for each side.
    def pytest_make_parametrize_id(self, val: object) -> str | None:
        is_inside = isinstance(val, str) and f"{TREE}/" in val
        return str(val).replace(f"{TREE}/", "") if is_inside else None

    def pytest_itemcollected(self, item: Any) -> None:
        if self.is_wanted(item):
            self.collected.append(item)
        elif (fixtures_of(item) or is_marked(item)) and visit.is_wanted(item.nodeid):
            self.untimed[item.nodeid] = "it needs pytest-codspeed"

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

    def pytest_collectreport(self, report: Any) -> None:
        # What the module's benchmarks are called is not known, so no filter rules it out.
        if report.skipped:
            self.untimed[report.nodeid] = report.longrepr[2]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = filter(self.is_wanted, items)
        if not any(map(CHOOSES.match, sys.argv[1:])):
            deselected = {it.nodeid for it in self.collected} - {it.nodeid for it in items}
            self.untimed.update(dict.fromkeys(sorted(deselected), "pytest's settings deselect it"))
        if listing := os.environ.get("ONEKNOB_COLLECTED"):
            files = {os.path.relpath(str(it.fspath), PROJECT) for it in self.collected}
            Path(listing).write_text("\n".join(sorted(files)), encoding="utf-8")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped:
            is_skip = isinstance(report.longrepr, tuple)
            self.untimed[report.nodeid] = report.longrepr[2] if is_skip else "it failed as expected"
        elif report.when == "call" and report.passed:
            self.untimed[report.nodeid] = "it never called the `benchmark` fixture"

    def pytest_terminal_summary(self, terminalreporter: Any, config: Any) -> None:
        timed = self.timed(config)
        for name, why in self.untimed.items():
            if name not in timed and not visit.EXCLUDED.search(name):
                terminalreporter.write_line(visit.left_out(name, why))


class OnlyGivenFiles:
    """Keeps pytest from asking about other files, whose sizes would then count as used."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self) -> bool:
        return True


def main(options: list[str], plugins: list[object]) -> int:
    # From version 8, pytest ignores no path that it was given, and no directory above one.
    takes_files = all(place.endswith(".py") for place in PLACES) and not IS_COLLECTING
    if PLACES and takes_files and getattr(pytest, "version_tuple", (0,))[0] >= 8:
        plugins = [*plugins, OnlyGivenFiles()]
    # A cache would otherwise appear in the frozen tree. With the cache turned off, `cache_dir` is
    # unknown, which strict settings make an error.
    options = [*options, f"--rootdir={PROJECT}", f"--confcutdir={TREE}"]
    options += ["-o", f"cache_dir={TEMPORARY / 'pytest-cache'}", "-o", "strict_config=false"]
    options += ["-W", "ignore:Unknown config option"]
    code = pytest.main([*options, *sys.argv[1:], *PLACES], plugins=plugins)
    visit.refuse_strangers(OWN)
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        sys.exit("no benchmark was selected\nhelp: check the filter, and pytest's own -k and -m")
    return int(code)
