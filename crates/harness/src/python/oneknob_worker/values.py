"""Python's values as bytes: a result as a file that rules can judge, and inputs as a hash."""

from __future__ import annotations

import array
import hashlib
import marshal
import math
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Any

from . import Fault, lazy
from .arrays import Array, Block, as_array

SCALARS = {type(None), bool, int, float, complex, str, bytes}
NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


class Mark(str):
    """Text that stands for itself."""

    __slots__ = ()


def fingerprint(value: Any, blocks: list[Block] | None = None) -> bytes:
    """Changes when the value does. `blocks` gets the memory of each array in it."""
    digest = hashlib.sha256()
    for part in walk(value, exact=True):
        if isinstance(part, Array):
            digest.update(f"{part.code}{part.shape}".encode())
            digest.update(part.data)
            if blocks is not None:
                blocks.append(part.block)
        else:
            digest.update(part if isinstance(part, bytes) else part.encode(errors="replace"))
    return digest.digest()


def encode(value: Any) -> list[Any]:
    """The contents of the output `result`, in pieces."""
    if value is None:
        return []
    if isinstance(value, (bytes, bytearray)):
        return [value]
    if isinstance(value, str):
        return [value.encode(errors="backslashreplace")]
    joined = join(value) if isinstance(value, (tuple, list)) else as_array(value)
    if isinstance(joined, Array) and joined.shape:
        return [joined.header(), joined.data]
    # Python refuses to print an integer of more than some thousands of digits.
    limit = getattr(sys, "get_int_max_str_digits", int)()
    set_limit = getattr(sys, "set_int_max_str_digits", int)
    set_limit(0)
    try:
        return [(text(value) + "\n").encode(errors="backslashreplace")]
    finally:
        set_limit(limit)


def join(items: tuple[Any, ...] | list[Any]) -> Array | None:
    """Arrays as one: stacked if they are alike, or else end to end, each led by its shape."""
    arrays = []
    for item in items:
        found = as_array(item)
        if not isinstance(found, Array):
            return None
        arrays.append(found)
    if not any(it.shape for it in arrays):
        return None
    first = arrays[0]
    if all((it.code, it.shape) == (first.code, first.shape) for it in arrays):
        return Array(first.code, (len(arrays), *first.shape), b"".join(it.data for it in arrays))
    joined = array.array("d")
    for it in arrays:
        elements = it.elements()
        if it.code in ("i8", "u8") and any(abs(element) > 2**53 for element in elements):
            return None
        joined.extend(array.array("d", (len(it.shape), *it.shape, *elements)))
    return Array("f8", (len(joined),), joined.tobytes())


def text(value: Any) -> str:
    parts = walk(value, exact=False)
    return "".join(nested(part) if isinstance(part, Array) else str(part) for part in parts)


def nested(it: Array) -> str:
    """As a list of lists prints, so that the two compare as equal."""
    items: Any = list(it.elements())
    for depth in range(len(it.shape) - 1, 0, -1):
        extent, count = it.shape[depth], math.prod(it.shape[:depth])
        items = [items[at * extent : (at + 1) * extent] for at in range(count)]
    return repr(items if it.shape else items[0])


def walk(root: Any, exact: bool) -> Iterator[str | bytes | Array]:
    """A value's parts, without recursion, since a linked list may be deep.

    Unless `exact`, equal values give equal parts: sequences of all types look alike, and
    mappings and sets are sorted.
    """
    stack: list[tuple[Iterator[Any], Any]] = [(iter([root]), None)]
    # The values are held, so that no other takes their ids.
    seen: dict[int, tuple[int, Any]] = {}
    while stack:
        for value in stack[-1][0]:
            kind = type(value)
            if kind is Mark:
                yield value
            elif kind in SCALARS:
                yield marshal.dumps(value, 2) if exact else repr(value)
            elif id(value) in seen:
                yield f"<again {seen[id(value)][0]}>"
            elif kind in (list, tuple) and SCALARS.issuperset(map(type, value)):
                yield marshal.dumps(value, 2) if exact else repr(list(value))
            else:
                found = as_array(value)
                if isinstance(found, Array):
                    yield found
                    continue
                seen[id(value)] = len(seen), value
                stack.append((parts_of(value, exact) if found is None else iter([found]), value))
                break
        else:
            _, value = stack.pop()
            if not exact:
                seen.pop(id(value), None)


def parts_of(value: Any, exact: bool) -> Iterator[Any]:
    if isinstance(value, Mapping):
        keys = list(value) if exact else sorted(value, key=text)
        yield Mark("{")
        for at, key in enumerate(keys):
            yield from (Mark(", " if at else ""), key, Mark(": "), value[key])
        yield Mark("}")
    elif isinstance(value, AbstractSet):
        yield from listed("{}", value if exact else sorted(value, key=text))
    elif isinstance(value, (list, tuple, deque, range, array.array)):
        whole = exact and isinstance(value, (range, array.array))
        yield from [Mark(repr(value))] if whole else listed("[]", value)
    elif isinstance(value, (bytearray, memoryview)):
        yield bytes(value)
    elif not exact and lazy.is_undone(value):
        raise Fault(
            "bad_reading",
            f"its result holds a {type(value).__name__} whose work was never done",
            "await or consume it in the function; a coroutine or iterator may be returned alone",
        )
    elif isinstance(value, types.GeneratorType):
        frame = value.gi_frame
        yield Mark(f"<generator at {frame and frame.f_lasti}>")
    elif isinstance(value, NAMED):
        yield Mark(getattr(value, "__qualname__", value.__name__))
    else:
        yield Mark(type(value).__name__)
        yield from listed("()", state_of(value))


def listed(brackets: str, items: Any) -> Iterator[Any]:
    yield Mark(brackets[0])
    for at, item in enumerate(items):
        yield from (Mark(", "), item) if at else (item,)
    yield Mark(brackets[1])


def state_of(value: Any) -> list[Any]:
    """What `pickle` would keep of an object, which leaves out its address and its caches."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.nn.Module):
        return [value.state_dict()]
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:  # noqa: BLE001 - each class refuses in its own way.
        return [getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return [reduced]
    args = [arg for arg in reduced[1] if arg is not type(value)]
    state = [list(it) if isinstance(it, Iterator) else it for it in reduced[2:] if it is not None]
    return args + state
