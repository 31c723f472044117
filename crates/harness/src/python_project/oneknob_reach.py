"""Hashes the functions of the tree's modules, and tells oneknob's tracer which ones are entered.

A module is split into its functions and methods, and the rest, which is called `<module>`. What is
nested in a function belongs to it. The tracer sees each file that is opened, so a module that was
loaded twice, in any other way than through `report_entries`, or was also read as text, counts as
a whole.

A file such as `pyproject.toml` is treated like a module whose one function is what pytest finds in it.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import hashlib
import importlib
import json
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from weakref import WeakSet

from oneknob_tree import TREE, names_in

MODULE = "<module>"
# No process has this descriptor, and the tracer reads what is written to it.
TRACER = -7453
SETTINGS = "pytest's settings"
PYTEST_READER = "_pytest.config.findpaths"
# Those in which other tools keep their settings too.
SETTINGS_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def functions(
    node: ast.AST, prefix: str = ""
) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, FUNCTIONS):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions(child, prefix)


def yields(node: ast.AST) -> bool:
    """Whether this makes a generator of the function that it stands in. A nested one's body cannot."""
    if isinstance(node, (ast.Yield, ast.YieldFrom)):
        return True
    if isinstance(node, (*FUNCTIONS, ast.Lambda)):
        return any(map(yields, [node.args, *getattr(node, "decorator_list", [])]))
    return any(map(yields, ast.iter_child_nodes(node)))


def outline(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
    """What a body does without being run, and what can be told of it."""
    nodes = list(ast.walk(function))
    names = [it for it in nodes if isinstance(it, ast.Name)]
    is_generator = any(map(yields, function.body))
    has_class_cell = any(it.id in ("super", "__class__") for it in names)
    # A call makes the frame of a generator or a coroutine, whether or not that is started.
    variables = {it.id for it in names if isinstance(it.ctx, ast.Store)}
    frame = (
        len(variables) // 32 if is_generator or isinstance(function, ast.AsyncFunctionDef) else 0
    )
    # From 3.13 on, a class lists the attributes that its methods assign, and sizes its objects by them.
    assigned = {
        it.attr
        for it in nodes
        if isinstance(it, ast.Attribute) and isinstance(it.ctx, ast.Store)
        if getattr(it.value, "id", None) == "self" and sys.version_info >= (3, 13)
    }
    docstring = ast.get_docstring(function, clean=False)
    facts = docstring, is_generator, has_class_cell, frame, sorted(assigned)
    return [ast.Expr(ast.Constant(repr(facts)))]


def hashes(source: bytes) -> dict[str, str]:
    # A body that parses may still keep its module from loading, and so may a warning under `-W error`.
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        module = ast.parse(source)
        compile(module, "", "exec", dont_inherit=True)
    texts: dict[str, str] = {}
    for name, function in list(functions(module)):
        texts[name] = texts.get(name, "") + ast.dump(function)
        function.body = outline(function)
    texts[MODULE] = ast.dump(module) + repr(sorted({str(it.message) for it in seen}))
    return {name: digest(text) for name, text in texts.items()}


def settings_hashes(path: Path) -> dict[str, str]:
    """What pytest finds in a file, and the project's name, by which its modules are known."""
    try:
        found = importlib.import_module(PYTEST_READER).load_config_dict_from_file(path)
    # pytest may be missing, and some of its errors are no `Exception`.
    except BaseException:  # noqa: BLE001
        found = path.read_bytes()
    return {SETTINGS: digest(repr((found, names_in(path.read_text(errors="replace")))))}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def is_own(path: Path) -> bool:
    """Whether a module is the project's. An environment or a helper in the tree is not."""
    parts = path.relative_to(TREE).parts if TREE in path.parents else (".",)
    return not any(part.startswith(".") or part == "site-packages" for part in parts)


def write_hashes(out: Path) -> None:
    warnings.simplefilter("ignore")
    modules = {}
    for path in filter(is_own, TREE.rglob("*.py")):
        # A file that is left out is compared as a whole.
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, OSError):
            if not path.is_symlink():
                modules[str(path.relative_to(TREE))] = hashes(path.read_bytes())
    for path in filter(is_own, (it for name in SETTINGS_FILES for it in TREE.rglob(name))):
        if path.is_file() and not path.is_symlink():
            modules[str(path.relative_to(TREE))] = settings_hashes(path)
    out.write_text(json.dumps(modules, sort_keys=True), encoding="utf-8")


def teller() -> Callable[[str], None]:
    # A benchmark may replace `os.write`, and pyfakefs replaces every global that holds it too.
    write, encoding = os.write, sys.getfilesystemencoding()

    def tell(message: str) -> None:
        with contextlib.suppress(OSError):
            write(TRACER, message.encode(encoding, "surrogateescape"))

    return tell


tell = teller()
# Not empty while calls are being timed.
TIMING: list[None] = []


@contextlib.contextmanager
def timing() -> Iterator[None]:
    """To load a module takes longer for all that is in it, so one that is loaded in here counts whole."""
    TIMING.append(None)
    try:
        yield
    finally:
        TIMING.pop()


class Entered(dict):  # type: ignore[type-arg]
    """Looking a function up tells the tracer of it the first time, and then costs next to nothing."""

    def __missing__(self, function: str) -> None:
        self[function] = None
        tell(function)


def is_read_for_settings(path: object, mode: object) -> bool:
    # An event with no mode is that of `os.open`, which may follow one of `open` for the same file.
    if (
        mode is None
        or os.path.basename(str(path)) not in SETTINGS_FILES
        or os.path.islink(str(path))
    ):
        return False
    callers = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return not {PYTEST_READER, names_in.__module__}.isdisjoint(callers) and is_own(Path(str(path)))


def report_entries() -> None:
    """Makes each module of the tree that is imported from now on report the functions that it enters."""
    own_get_code = SourceFileLoader.get_code
    entered = builtins.__oneknob_entered__ = Entered()  # type: ignore[attr-defined]
    loaded: set[str] = set()
    first_process = os.getpid()
    inspected: WeakSet[FunctionType] = WeakSet()

    def on_event(event: str, args: tuple[object, ...]) -> None:
        if event == "open" and is_read_for_settings(*args[:2]):
            tell(f"{args[0]}\0")
            tell(f"{args[0]}\0{SETTINGS}")
        # To take a function's code, as a JIT compiler does, counts as entering it.
        if event != "object.__getattr__" or args[1] != "__code__":
            return
        if isinstance(function := args[0], FunctionType) and function not in inspected:
            inspected.add(function)
            code = function.__code__
            for constant in code.co_consts:
                if isinstance(constant, str) and constant.startswith(f"{code.co_filename}\0"):
                    entered[constant]

    sys.addaudithook(on_event)

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        # To load a module again and again takes longer for all that is in it, run or not.
        if (
            path in loaded
            or TIMING
            or os.getpid() != first_process
            or not is_own(Path(path).resolve())
            or type(loader) is not SourceFileLoader
        ):
            return own_get_code(loader, name)
        loaded.add(path)
        module = ast.parse(loader.get_data(path), path)
        for function_name, function in functions(module):
            mark = ast.parse(f"__oneknob_entered__[{path + chr(0) + function_name!r}]").body[0]
            place = 0 if ast.get_docstring(function, clean=False) is None else 1
            for node in ast.walk(mark):
                ast.copy_location(node, function.body[0])
            function.body.insert(place, mark)
        tell(f"{path}\0")
        tell(f"{path}\0{MODULE}")
        return compile(module, path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


if __name__ == "__main__":
    write_hashes(Path(sys.argv[1]))
