"""Functions whose time is in proportion to their steps, and which all return the same."""

from itertools import repeat


def spin(steps: int) -> int:
    state = 1
    for _ in repeat(None, steps):
        state ^= 3
    return state


def microsecond() -> int:
    return spin(40)


def millisecond() -> int:
    return spin(50_000)


def a_tenth_more() -> int:
    return spin(55_000)
