"""Work that a call only promises: coroutines, generators and their like.

What the function itself returns is awaited or drained on the clock. Any other promise fails the
visit, since its time would be missing.
"""

from __future__ import annotations

import io
import itertools
import sys
import types
import warnings
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

from . import Fault

MOST_ITEMS = 20_000_000

_event_loops: list[Any] = []
# The name of a coroutine that was dropped before it had started.
_dropped: set[str] = set()


def kind_of(result: Any) -> str | None:
    """How a result's work gets done, if it is lazy."""
    if isinstance(result, Awaitable):
        return "awaitable"
    if isinstance(result, AsyncIterator):
        return "async iterator"
    return "iterator" if isinstance(result, Iterator) else None


def finish(result: Any) -> Any:
    """What a lazy result gives."""
    if isinstance(result, Awaitable):
        return run(result)
    if isinstance(result, AsyncIterator):
        return run(gather(result))
    return bounded(list(itertools.islice(result, MOST_ITEMS)))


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


def run(awaitable: Awaitable[Any]) -> Any:
    """Awaits on one event loop, so that what `setup` makes belongs to that of the calls."""
    if not _event_loops:
        import asyncio

        _event_loops.append(asyncio.new_event_loop())
        asyncio.set_event_loop(_event_loops[0])
    return _event_loops[0].run_until_complete(awaitable)


def is_undone(value: Any) -> bool:
    """Whether a part of a result stands for work that was not done. It may advance an iterator."""
    futures = sys.modules.get("concurrent.futures")
    if futures and isinstance(value, futures.Future):
        return True  # Its thread may have finished since, off the clock.
    if isinstance(value, types.CoroutineType):
        return value.cr_frame is not None
    if isinstance(value, types.AsyncGeneratorType):
        return value.ag_frame is not None
    if isinstance(value, (Awaitable, AsyncIterator)):
        asyncio = sys.modules.get("asyncio")
        return not (asyncio and isinstance(value, asyncio.Future) and value.done())
    # Files, counters and the iterators of built-in containers compute nothing.
    is_plain = type(value).__module__ == "builtins" and hasattr(value, "__length_hint__")
    if is_plain or isinstance(value, (io.IOBase, itertools.count, itertools.repeat)):
        return False
    return isinstance(value, Iterator) and any(True for _ in value)


def watch_coroutines() -> None:
    """The interpreter calls this hook to warn of a coroutine, whatever the filters of warnings."""
    vars(warnings)["_warn_unawaited_coroutine"] = lambda it: _dropped.add(it.__qualname__)
    _dropped.clear()


def check_coroutines() -> None:
    if _dropped:
        raise Fault(
            "bad_reading",
            f"the coroutine `{min(_dropped)}` was never awaited, so its work was never done",
            "await it, or return it, and it is awaited on the clock",
        )


async def without_new_tasks(awaitable: Awaitable[Any]) -> Any:
    """Awaits it, and fails if it has started a task that it neither awaited nor cancelled."""
    import asyncio

    before = asyncio.all_tasks()
    result = await awaitable
    started = asyncio.all_tasks() - before
    await asyncio.sleep(0)  # A task counts as cancelled only after its next step.
    if not all(task.cancelled() for task in started):
        raise Fault(
            "leftover",
            "it started a task that was never awaited, and that its time would not include",
            "await the task in the function; start one that is meant to go on in `setup`",
        )
    return result
