"""One function on one case: its inputs, its batches and its checked calls."""

from __future__ import annotations

import copy
import gc
import itertools
import keyword
from collections import deque
from collections.abc import Awaitable
from time import perf_counter_ns
from typing import Any, Callable, Dict, Tuple

from . import Fault, frameworks, lazy, values
from .arrays import Block
from .cuda import Device
from .pace import Pace, Times
from .queues import Queues, Wait

Inputs = Tuple[Tuple[Any, ...], Dict[str, Any]]

# How many of a case's first runs may count as warm-up, because something was compiled in them.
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
{define} loop(function, args, kwargs, calls, clock, drain, wait, queues):
    [{names}] = [*args, *kwargs.values()]
    started = clock()
    for _ in calls:
        {statement}
    for wait_for_queue in queues:
        wait_for_queue()
    return clock() - started
"""


class Task:
    def __init__(
        self,
        spec: dict[str, Any],
        function: Callable[..., Any],
        setup: Callable[..., Any] | None,
        queues: Queues,
        device: Device | None,
        home: str,
    ) -> None:
        self.spec, self.function, self.setup = spec, function, setup
        self.queues, self.device, self.home = queues, device, home
        self.inputs: Inputs = ((), {})
        self.fingerprint = b""
        # Which of `STATEMENTS` suits the function. Its first call decides.
        self.returns = ""
        self.loop: Callable[..., Any] | None = None
        self.pace = Pace()
        # Whether a call waits for the GPU, and whether it seems to use another stream of it.
        self.waits = self.strays = False
        # Of the latest result: its fingerprint, and the memory of its arrays.
        self.latest = b""
        self.blocks: list[Block] = []

    def visit(self, order: dict[str, Any]) -> dict[str, Any]:
        is_first = not self.returns
        results = [self.prepare(order)] if is_first else []
        # The verify visits settle that for all arms, so a later guess cannot set one apart.
        waits = (self.waits or self.strays) and order["env"]["ONEKNOB_STAGE"] == "verify"
        blocked = bool(self.device) and not (order["unblocked"] or waits)
        for _ in range(ATTEMPTS):
            started, compiled = perf_counter_ns(), frameworks.compilations()
            calls, batches = self.pace.batches(order, lambda calls: self.chunk(calls, blocked))
            # What is compiled in a later visit is a cost of a long run.
            if not is_first or frameworks.compilations() == compiled:
                break
        else:
            raise Fault(
                "bad_reading",
                "it was still compiling or tuning after its warm-up, which must not be timed",
                "compile once, outside the function; TORCH_LOGS=recompiles tells why it happens",
            )
        results.append(self.checked_call("last"))
        return {
            "calls": calls,
            "batch_ns": [batch.host for batch in batches],
            "device_ns": [batch.device for batch in batches if self.device],
            "blocked": blocked,
            "waits": waits,
            "results": results,
            "elapsed_ns": perf_counter_ns() - started,
            "software": {**frameworks.versions(), **(self.device.versions if self.device else {})},
        }

    def prepare(self, order: dict[str, Any]) -> str | None:
        """All that is paid once: inputs, compilation and warm-up."""
        frameworks.keep_apart(self.spec["case"])
        self.inputs = self.make_inputs()
        self.fingerprint = values.fingerprint(self.inputs)
        frameworks.keep_apart(self.spec["case"])
        lazy.watch_coroutines()
        first = self.checked_call("first")
        frameworks.keep_apart(self.spec["case"])
        if self.device:
            self.waits = self.device.probe(self.next_inputs, self.call) or self.returns == "jax"
            self.strays = not self.waits and self.device.misses_work(self.next_inputs, self.call)
        self.pace.warm_up(order, lambda calls: self.chunk(calls, not self.waits))
        return first

    def make_inputs(self, queues: list[Wait] | None = None) -> Inputs:
        kwargs = copy.deepcopy(self.spec["kwargs"])
        if self.setup is None:
            return (), kwargs
        frameworks.seed()
        made = self.setup(**copy.deepcopy(self.spec["setup_kwargs"]))
        made = lazy.run(made) if isinstance(made, Awaitable) else made
        for wait in self.queues.in_use() if queues is None else queues:
            wait()
        return (made if isinstance(made, tuple) else () if made is None else (made,)), kwargs

    def next_inputs(self) -> Inputs:
        return self.make_inputs() if self.spec["mutates"] else self.inputs

    def call(self, inputs: Inputs, is_checked: bool = False) -> Any:
        """Calls the function, and sees its result through."""
        result = self.function(*inputs[0], **inputs[1])
        kind = lazy.kind_of(result)
        if kind is None:
            is_jax = frameworks.wait(result)
            self.returns = self.returns or ("jax" if is_jax else "value")
            return result
        if self.returns not in ("", kind):
            message = f"it returned an {kind}, unlike its first call, so that work was never done"
            raise Fault("bad_reading", message, "return the same kind of thing from every call")
        # A first call may start a task that serves all the others.
        if kind == "awaitable" and is_checked and self.returns:
            result = lazy.without_new_tasks(result)
        self.returns = kind
        return lazy.finish(result)

    def checked_call(self, name: str) -> str | None:
        """The file that holds a call's result, or None if that is the same as the one before."""
        inputs = self.next_inputs()
        if self.spec["mutates"] and values.fingerprint(inputs) != self.fingerprint:
            raise Fault(
                "changed_input",
                "`setup` gave other inputs than at first, so the calls would do other work",
                "make them anew in it, and seed any generator of your own",
            )
        with frameworks.poisoned(self.blocks, self.queues.wait):
            result = self.call(inputs, is_checked=True)
        self.queues.wait()
        lazy.check_coroutines()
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

    def chunk(self, calls: int, blocked: bool) -> Times:
        """Times so many calls."""
        queues = self.queues.in_use()
        pauses_collector = gc.isenabled() and not self.spec["gc"]
        if pauses_collector:
            gc.disable()
        try:
            started, device = perf_counter_ns(), 0
            if self.device:
                host, device = self.device.time(self.next_inputs, self.call, calls, blocked, queues)
            elif self.spec["mutates"]:
                host = sum(self.time(self.make_inputs(queues), 1, queues) for _ in range(calls))
            else:
                host = self.time(self.inputs, calls, queues)
                return Times(host, device, elapsed=host)
            return Times(host, device, elapsed=perf_counter_ns() - started)
        finally:
            if pauses_collector:
                gc.enable()

    def time(self, inputs: Inputs, calls: int, queues: list[Wait]) -> int:
        self.loop = self.loop or compile_loop(inputs, self.returns)
        helpers: Any = perf_counter_ns, deque(maxlen=0).extend, frameworks.jax_wait(), queues
        took = self.loop(self.function, *inputs, itertools.repeat(None, calls), *helpers)
        return int(lazy.run(took) if isinstance(took, Awaitable) else took)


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
