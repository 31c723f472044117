"""How many calls a warm-up and a visit make. No clock is read here.

Calls are made in chunks, whose size follows their speed. A visit deals equal chunks to its batches
in turn until every batch is full. So all batches have the same calls, the mean of the samples is
the total time over the calls, and a rare slow call cannot end a visit early: it fills one batch.
"""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

# Long enough that waiting for a device at its end costs little.
CHUNK_NS = 20_000_000
# Calls that take longer than this need not be many.
SLOW_CALL_NS = 1_000_000_000


class Times(NamedTuple):
    """Of some calls."""

    host: int = 0
    device: int = 0
    # With the untimed work between the calls, such as making their inputs anew.
    elapsed: int = 0


class Pace:
    def __init__(self) -> None:
        self.chunk = 1
        # The time of a call in the latest chunks, and the least that it has ever been.
        self.call_ns = math.inf
        self.quickest_ns = math.inf

    def warm_up(self, order: dict[str, Any], run: Callable[[int], Times]) -> None:
        calls, left = 0, order["warmup_ns"]
        min_calls = order["min_calls"] if left else 1
        while left > 0 or not self.are_enough(calls, min_calls):
            chunk = self.chunk_for(left)
            took = run(chunk).elapsed
            self.learn(chunk, took)
            calls, left = calls + chunk, left - took

    def batches(
        self, order: dict[str, Any], run: Callable[[int], Times]
    ) -> tuple[int, list[Times]]:
        """The calls in each batch of a visit, and the batches."""
        calls, left = 0, order["sample_time_ns"]
        batches = [Times()] * order["samples"]
        while left > 0 or not self.are_enough(calls * len(batches), order["min_calls"]):
            chunk = self.chunk_for(left)
            chunks = [run(chunk) for _ in batches]
            self.learn(chunk, min(it.elapsed for it in chunks))
            batches = [Times(*map(sum, zip(*pair))) for pair in zip(batches, chunks)]
            calls += chunk
            left = order["sample_time_ns"] - min(it.elapsed for it in batches)
        return calls, batches

    def are_enough(self, calls: int, min_calls: int) -> bool:
        return calls >= (1 if self.quickest_ns > SLOW_CALL_NS else min_calls)

    def chunk_for(self, left_ns: int) -> int:
        return max(min(self.chunk, math.ceil(left_ns / self.call_ns)), 1)

    def learn(self, calls: int, took_ns: int) -> None:
        self.call_ns = max(took_ns, 1) / calls
        self.quickest_ns = min(self.quickest_ns, self.call_ns)
        # A few quick calls say little of many, which may include a slow one.
        self.chunk = min(max(self.chunk, 2 * calls), math.ceil(CHUNK_NS / self.call_ns))
