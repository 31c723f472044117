"""One function on one case: its inputs, its batches and its checked calls."""

from __future__ import annotations

import copy
import gc
import itertools
import keyword
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator
from time import perf_counter_ns
from typing import Any, Callable, Dict, Tuple

from . import Fault, frameworks, values

Inputs = Tuple[Tuple[Any, ...], Dict[str, Any]]

MOST_ITEMS = 20_000_000
# How often a visit starts over because something was compiled during it.
ATTEMPTS = 3

# What follows a call on the clock, by what the call returns.
STATEMENTS = {
    "value": "{call}",
    "jax": "wait({call})",
    "iterator": "drain({call})",
    "awaitable": "await {call}",
    "async iterator": "async for _ in {call}: pass",
}
# The loop of `timeit`: all names are local, and nothing lies between two calls.
LOOP = """
{define} loop(function, args, kwargs, calls, clock, drain, wait):
    [{names}] = [*args, *kwargs.values()]
    started = clock()
    for _ in calls:
        {statement}
    return clock() - started
"""


class Task:
    def __init__(
        self,
        spec: dict[str, Any],
        function: Callable[..., Any],
        setup: Callable[..., Any] | None,
        device: Any,
        home: str,
    ) -> None:
        self.spec, self.function, self.setup = spec, function, setup
        self.device, self.home = device, home
        self.inputs: Inputs = ((), {})
        self.fingerprint = b""
        self.returns = "value"
        self.loop: Callable[..., Any] | None = None
        self.calls = 0
        self.waits = False
        # Of the latest result: its fingerprint, and the sizes and places of its arrays.
        self.latest = b""
        self.blocks: list[tuple[int, Any]] = []

    def visit(self, order: dict[str, Any]) -> dict[str, Any]:
        results = [] if self.calls else [self.prepare(order)]
        started = perf_counter_ns()
        blocked = bool(self.device) and not (order["unblocked"] or self.waits)
        for _ in range(ATTEMPTS):
            compiled = frameworks.compilations()
            batches = self.batches(order["samples"], blocked)
            if frameworks.compilations() == compiled:
                break
        else:
            raise Fault(
                "bad_reading",
                "it was still compiling or tuning after its warm-up, which must not be timed",
                "compile once, outside the function; TORCH_LOGS=recompiles tells why it happens",
            )
        results.append(self.checked_call("last"))
        return {
            "calls": self.calls,
            "batch_ns": [host for host, _ in batches],
            "device_ns": [device for _, device in batches if self.device],
            "blocked": blocked,
            "waits": self.waits,
            "results": results,
            "elapsed_ns": perf_counter_ns() - started,
            "software": {**frameworks.versions(), **(self.device.versions if self.device else {})},
        }

    def prepare(self, order: dict[str, Any]) -> str | None:
        """All that is paid once: inputs, compilation, warm-up and the size of a batch."""
        frameworks.keep_apart(self.spec["case"])
        self.inputs = self.make_inputs()
        self.fingerprint = values.fingerprint(self.inputs)
        frameworks.keep_apart(self.spec["case"])
        first = self.checked_call("first")
        frameworks.keep_apart(self.spec["case"])
        if self.device:
            self.waits = self.returns == "jax" or self.device.probe(self.next_inputs, self.call)
        self.calls = calibrate(order["warmup_ns"], order["sample_time_ns"], self.pace)
        return first

    def make_inputs(self) -> Inputs:
        kwargs = copy.deepcopy(self.spec["kwargs"])
        if self.setup is None:
            return (), kwargs
        frameworks.seed()
        made = self.setup(**copy.deepcopy(self.spec["setup_kwargs"]))
        made = run(made) if isinstance(made, Awaitable) else made
        frameworks.wait(made)
        return (made if isinstance(made, tuple) else () if made is None else (made,)), kwargs

    def next_inputs(self) -> Inputs:
        return self.make_inputs() if self.spec["mutates"] else self.inputs

    def call(self, inputs: Inputs) -> Any:
        """Calls the function, and sees its work through."""
        result = self.function(*inputs[0], **inputs[1])
        if isinstance(result, Awaitable):
            self.returns, result = "awaitable", run(result)
        elif isinstance(result, AsyncIterator):
            self.returns, result = "async iterator", run(gather(result))
        elif isinstance(result, Iterator):
            self.returns, result = "iterator", bounded(list(itertools.islice(result, MOST_ITEMS)))
        elif frameworks.wait(result):
            self.returns = "jax"
        return result

    def checked_call(self, name: str) -> str | None:
        """The file that holds a call's result, or None if that is the same as the one before."""
        inputs = self.next_inputs()
        if self.spec["mutates"] and values.fingerprint(inputs) != self.fingerprint:
            raise Fault(
                "changed_input",
                "`setup` gave other inputs than at first, so the calls would do other work",
                "make them anew in it, and seed any generator of your own",
            )
        with frameworks.poisoned(self.blocks):
            result = self.call(inputs)
        if self.device:
            self.device.settle()
        if not self.spec["mutates"] and values.fingerprint(inputs) != self.fingerprint:
            raise Fault(
                "changed_input",
                "it changed its inputs, so later calls would do other work",
                "if that is meant, write `mutates = true` in [measure], or give `compare` "
                "--mutates; `setup` then makes them anew, untimed, for each call",
            )
        if result is None and self.spec["mutates"] and inputs[0]:
            result = inputs[0][0] if len(inputs[0]) == 1 else inputs[0]
        self.blocks = []
        latest, self.latest = self.latest, values.fingerprint(result, self.blocks)
        if latest == self.latest:
            return None
        with open(f"{self.home}/{name}", "wb") as file:
            file.writelines(values.encode(result))
        return name

    def batches(self, count: int, blocked: bool) -> list[tuple[int, int]]:
        return [self.batch(self.calls, blocked) for _ in range(count)]

    def pace(self, calls: int) -> int:
        """How long a batch takes, with the untimed work inside it."""
        started = perf_counter_ns()
        took, _ = self.batch(calls, not self.waits)
        return perf_counter_ns() - started if self.device or self.spec["mutates"] else took

    def batch(self, calls: int, blocked: bool) -> tuple[int, int]:
        """The time of so many calls on the host, and on the device."""
        collects = gc.isenabled()
        gc.disable()
        try:
            if self.device:
                times: tuple[int, int] = self.device.batch(
                    self.next_inputs, self.call, calls, blocked
                )
                return times
            if self.spec["mutates"]:
                return sum(self.time(self.make_inputs(), 1) for _ in range(calls)), 0
            return self.time(self.inputs, calls), 0
        finally:
            if collects:
                gc.enable()

    def time(self, inputs: Inputs, calls: int) -> int:
        self.loop = self.loop or compile_loop(inputs, self.returns)
        helpers: Any = perf_counter_ns, deque(maxlen=0).extend, frameworks.jax_wait()
        took = self.loop(self.function, *inputs, itertools.repeat(None, calls), *helpers)
        return int(run(took) if isinstance(took, Awaitable) else took)


def compile_loop(inputs: Inputs, returns: str) -> Callable[..., Any]:
    args, kwargs = inputs
    names = [f"a{at}" for at in range(len(args) + len(kwargs))]
    passed = names[: len(args)]
    if all(key.isidentifier() and not keyword.iskeyword(key) for key in kwargs):
        passed += [f"{key}={name}" for key, name in zip(kwargs, names[len(args) :])]
    else:
        passed.append("**kwargs")
    statement = STATEMENTS[returns].format(call=f"function({', '.join(passed)})")
    define = "async def" if returns in ("awaitable", "async iterator") else "def"
    scope: dict[str, Callable[..., Any]] = {}
    source = LOOP.format(define=define, names=", ".join(names), statement=statement)
    exec(compile(source, "<oneknob>", "exec"), scope)  # noqa: S102 - only names are filled in.
    return scope["loop"]


def calibrate(warmup_ns: int, sample_time_ns: int, pace: Callable[[int], int]) -> int:
    """Warms up, and returns the calls that fill a batch."""
    calls, spent, quickest = 1, 0, math.inf
    while True:
        took = max(pace(calls), 1)
        spent += took
        # The quickest, since an interruption makes a call seem longer, and so a batch too short.
        quickest = min(quickest, took / calls)
        fitting = max(math.ceil(sample_time_ns / quickest), 1)
        if spent >= warmup_ns and calls * 4 >= fitting:
            return fitting
        calls = min(calls * 4, fitting)


def bounded(items: list[Any]) -> list[Any]:
    if len(items) >= MOST_ITEMS:
        message = f"it returned an iterator that had not ended after {MOST_ITEMS:,} items"
        raise Fault("too_much_output", message, "consume it in the function, and return a summary")
    return items


async def gather(iterator: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in iterator:
        items.append(item)
        bounded(items)
    return items


_event_loops: list[Any] = []


def run(awaitable: Awaitable[Any]) -> Any:
    """Awaits on one event loop, so that what `setup` makes belongs to that of the calls."""
    if not _event_loops:
        import asyncio

        _event_loops.append(asyncio.new_event_loop())
        asyncio.set_event_loop(_event_loops[0])
    return _event_loops[0].run_until_complete(awaitable)
