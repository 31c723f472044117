"""Runs pytest-benchmark on the tree that holds this file, and on no other copy of the project."""

from __future__ import annotations

import json
import os
import re
import sys
import sysconfig
from collections.abc import Generator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

TREE = Path(__file__).resolve().parent.parent
PROJECT = Path.cwd().resolve()
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
SECONDS = float(os.environ.get("ONEKNOB_SECONDS", "0.002"))
# Rounds are made this much shorter than the measuring time, which bounds their number.
MOST_ROUNDS = 10
# pytest's start is long, and a busy host is slow for a while at a time. So a visit goes through the
# brief benchmarks this many times, and reports the fastest pass of each.
PASSES = 4
# What a brief test may take beyond its measuring time.
BRIEF_SECONDS = 0.05


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def is_standard(path: Path) -> bool:
    return STANDARD_LIBRARY in path.parents and not is_installed(path)


class OwnTree:
    """An editable install points at the user's checkout. This finds the same place in the tree."""

    def __init__(self) -> None:
        roots = [PROJECT / name for name in ("src", "lib", "python", ".")]
        roots = [root for root in roots if root == PROJECT or not (root / "__init__.py").exists()]
        roots = [root for root in roots if root.is_dir()]
        self.names = {init.parent.name for root in roots for init in root.glob("*/__init__.py")}
        self.names.update(declared_name())
        sys.path[:1] = map(str, roots)
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join([*map(str, roots), *inherited])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:
            return None
        if name in self.names and (own := PathFinder.find_spec(name)) and own.origin:
            return self.redirected(name, own)
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        found = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        return found and self.redirected(name, found)

    def redirected(self, name: str, found: ModuleSpec) -> ModuleSpec:
        if not found.has_location or not found.origin:
            return found
        origin = Path(found.origin).resolve()
        if TREE in origin.parents or is_installed(origin) or is_standard(origin):
            return found
        for checkout in (above for above in origin.parents if (above / ".git").exists()):
            own = TREE / origin.relative_to(checkout)
            if own.exists():
                self.names.add(name)
                return spec_from_file_location(name, own) or found
        return found

    def strangers(self) -> list[str]:
        """The project's modules that came from anywhere but the tree."""
        own = [it for it in list(sys.modules.items()) if it[0].partition(".")[0] in self.names]
        files = ((name, getattr(module, "__file__", None)) for name, module in own)
        paths = ((name, Path(file).resolve()) for name, file in files if isinstance(file, str))
        return [
            f"`{name}` was imported from {path}"
            for name, path in paths
            if TREE not in path.parents and not is_standard(path)
        ]


def declared_name() -> list[str]:
    """The project's name as a module's, which finds an installed copy of a package laid out oddly."""
    table = r"^\[(?:project|tool\.poetry|metadata)\]\s*(?:^(?!\[).*\n)*?name\s*=\s*['\"]?([\w.-]+)"
    files = (PROJECT / name for name in ("pyproject.toml", "setup.cfg"))
    texts = (file.read_text(errors="replace") for file in files if file.is_file())
    found = (name for text in texts for name in re.findall(table, text, re.MULTILINE))
    return [name.replace("-", "_").lower() for name in found]


class SinglePass:
    """The tests that get one pass. The best of several is less than a single one, so both sides
    must agree: their verify visits write one list, which later visits only read. Where there is
    none, as after a resume, it stands for all tests."""

    def __init__(self) -> None:
        beside = os.environ.get("ONEKNOB_OPEN")
        self.file = Path(f"{beside}.single-pass")
        self.is_written = bool(beside) and os.environ.get("ONEKNOB_STAGE") == "verify"
        if self.is_written:
            self.file.touch()
        self.exists = bool(beside) and self.file.exists()
        listed = self.file.read_text() if self.exists else ""
        self.tests = {json.loads(line) for line in listed.splitlines()}

    def __contains__(self, test: str) -> bool:
        return not self.exists or test in self.tests

    def add(self, test: str) -> None:
        if self.is_written and test not in self.tests:
            self.tests.add(test)
            with self.file.open("a") as file:
                print(json.dumps(test), file=file)


def move_to_cpu(turn: int) -> None:
    """Each CPU of a virtual machine has neighbours of its own. The process stays free to move."""
    with suppress(AttributeError, OSError):
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [allowed[turn % len(allowed)]])
        os.sched_setaffinity(0, allowed)


def keep_fastest(timed: list[Any]) -> None:
    fastest: dict[str, Any] = {}
    for one in (it for it in timed if it and not it.has_error):
        best = fastest.setdefault(one.fullname, one)
        if one.stats.median < best.stats.median:
            fastest[one.fullname] = one
    timed[:] = fastest.values()


def plugins() -> list[object]:
    """pytest is imported only now, in case that it or one of its needs is the project."""
    import pytest
    from _pytest.runner import runtestprotocol

    class Passes:
        def __init__(self) -> None:
            self.looped: list[Any] = []
            self.single = SinglePass()
            self.fixture_seconds = 0.0
            self.is_trying = False

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool | None:
            """Finds the tests that cannot run twice, which is no failure."""
            if not self.is_trying:
                return None
            timed = item.config._benchmarksession.benchmarks
            before = len(timed)
            if not all(report.passed for report in runtestprotocol(item, False, nextitem)):
                del timed[before:]
                self.single.add(item.nodeid)
            return True

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, None, None]:
            yield
            if call.when != "call":
                self.fixture_seconds += call.duration
                return
            # A pedantic benchmark says itself how often it runs.
            is_looped = getattr(item.funcargs.get("benchmark"), "_mode", "") == "benchmark(...)"
            self.looped += [item] * is_looped
            if not is_looped or call.duration > 3 * SECONDS + BRIEF_SECONDS:
                self.single.add(item.nodeid)

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(self, session: Any) -> Generator[None, None, None]:
            yield
            looped, timed = self.looped[:], session.config._benchmarksession.benchmarks
            if self.fixture_seconds > BRIEF_SECONDS * (2 + len(looped) / 10):
                for item in looped:
                    self.single.add(item.nodeid)
            self.is_trying = self.single.is_written
            for turn in range(1, 1 if session.testsfailed else PASSES):
                again = [item for item in looped if item.nodeid not in self.single]
                if again:
                    move_to_cpu(os.getpid() + turn)
                for item, following in zip(again, [*again[1:], None]):
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            keep_fastest(timed)

    class Brief:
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
            settings = {
                "only": True,
                "enable": True,
                "max_time": f"{SECONDS:.9f}",
                "min_time": f"{SECONDS / MOST_ROUNDS:.9f}",
                "min_rounds": 3,
                "calibration_precision": 1,
                "warmup": False,
                "autosave": None,
                "save": None,
                "compare": [],
                "compare_fail": None,
                "histogram": [],
                "cprofile": None,
            }
            for name, value in settings.items():
                setattr(config.option, f"benchmark_{name}", value)

        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(self, items: list[Any]) -> None:
            wanted = re.compile(os.environ.get("ONEKNOB_FILTER", ""))
            timed = (it for it in items if "benchmark" in getattr(it, "fixturenames", ()))
            items[:] = [item for item in timed if wanted.search(item.nodeid)]
            for mark in (mark for item in items for mark in item.iter_markers("benchmark")):
                for name in ("max_time", "min_time", "min_rounds", "warmup"):
                    mark.kwargs.pop(name, None)

        # Describing the CPU takes a second, and the cohort does it already.
        @pytest.hookimpl(tryfirst=True, optionalhook=True)
        def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
            return {}

        @pytest.hookimpl(tryfirst=True, optionalhook=True)
        def pytest_benchmark_generate_commit_info(self) -> dict[str, str]:
            return {}

    return [Brief(), Passes()]


def main() -> int:
    own = OwnTree()
    sys.meta_path.insert(0, own)
    ours = plugins()
    import pytest

    temporary = Path(os.environ.get("TMPDIR", "/tmp"))
    options = [f"--rootdir={PROJECT}", f"--confcutdir={TREE}", "--benchmark-columns=median"]
    if "--collect-only" in sys.argv:
        options += [f"--benchmark-storage=file://{temporary}", "-o", f"cache_dir={temporary}"]
        options += ["-o", "strict_config=false", "-W", "ignore:Unknown config option"]
    places = os.environ["ONEKNOB_PLACES"].splitlines()
    code = pytest.main([*options, *sys.argv[1:], *places], plugins=ours)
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
