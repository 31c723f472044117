"""The worker's life: one line of JSON in, one out, through two pipes that are nobody else's."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import resource
import signal
import sys
from importlib.machinery import PathFinder
from typing import Any, Callable

from . import Fault, frameworks
from .cuda import Device
from .queues import Queues
from .task import Task


class Worker:
    def __init__(self, home: str) -> None:
        self.home = home
        self.task: Task | None = None
        self.queues = Queues()
        self.device: Device | None = None

    def load(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Takes up a case. Only its inputs are held, so memory does not grow with the cases."""
        self.task = None
        if spec["path"] and sys.path[0] != spec["path"]:
            sys.path.insert(0, spec["path"])
        if spec["cuda"] and self.device is None:
            self.device = Device()
        frameworks.forget_compiled()
        function = find(spec["entry"], spec["path"])
        setup = find(spec["setup"], spec["path"]) if spec["setup"] else None
        self.task = Task(spec, function, setup, self.queues, self.device, self.home)
        return {"compiles": frameworks.may_compile(), "executable": sys.executable}

    def visit(self, order: dict[str, Any]) -> dict[str, Any]:
        assert self.task is not None
        os.environ.update(order["env"])
        return self.task.visit(order)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            reply = (
                self.load(request["load"]) if "load" in request else self.visit(request["visit"])
            )
        except Fault as fault:
            reply = {"fault": {"status": fault.status, "message": str(fault), "help": fault.remedy}}
        except BaseException as error:  # noqa: BLE001 - `sys.exit` in a function is its failure too.
            reply = {"fault": raised(error)}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        memory = peak * (1 if sys.platform == "darwin" else 1024)
        memory += frameworks.device_memory()
        return {**reply, "group": os.getpgrp(), "memory": memory, "cpu_ns": cpu_ns()}


def cpu_ns() -> int:
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return round(1e9 * sum(it.ru_utime + it.ru_stime for it in used))


def find(name: str, path: str | None) -> Callable[..., Any]:
    """The function that `module:function` names."""
    module, _, attributes = name.partition(":")
    top = module.partition(".")[0]
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        where = f"in {path} or " if path else ""
        raise Fault(
            "missing_symbol",
            f"there is no module named `{error.name}` {where}among those of {sys.executable}",
            "`path` is the directory that holds it, and `interpreter` picks the environment",
        ) from None
    # Both arms would run the same code if it came from an installed copy.
    own = PathFinder.find_spec(top, [path]) if path else None
    origin = getattr(sys.modules[top], "__file__", None)
    if own and own.origin and not (origin and os.path.samefile(own.origin, origin)):
        raise Fault(
            "missing_symbol",
            f"`{top}` was imported from {origin or 'the interpreter itself'}, not from {path}",
            "rename the module, or remove the other one from the environment",
        )
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            from difflib import get_close_matches

            near = get_close_matches(attribute, dir(found), 1)
            remedy = f"did you mean `{near[0]}`?" if near else "write `module:function`"
            raise Fault("missing_symbol", f"`{module}` has no `{attributes}`", remedy)
        found = getattr(found, attribute)
    if not callable(found):
        message = f"`{name}` is of the type {type(found).__name__}, and cannot be called"
        raise Fault("missing_symbol", message, "name a function")
    function: Callable[..., Any] = found
    return function


def raised(error: BaseException) -> dict[str, str]:
    """An exception as a fault, whose traceback starts in the user's code."""
    import traceback

    frames = error.__traceback__
    ours = (os.path.dirname(__file__), os.path.dirname(importlib.__file__), "<frozen", "<oneknob")
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    said = str(error).strip().partition("\n")[0][:300]
    return {
        "status": "exited",
        "message": f"it raised {type(error).__name__}{': ' if said else ''}{said}",
        "help": frameworks.remedy(error),
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


def empty_logs() -> None:
    """The limit on output is one for each visit."""
    for log in (1, 2):
        try:
            if os.lseek(log, 0, os.SEEK_CUR):
                os.ftruncate(log, 0)
                os.lseek(log, 0, os.SEEK_SET)
        except OSError:
            pass  # The function has closed it, or put something else there.


def flush_logs() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        try:
            if stream:
                stream.flush()
        except (OSError, ValueError):
            pass  # Likewise.


def serve(home: str) -> None:
    del sys.path[0], sys.argv[1:]
    # A crash, and the signal that ends a hang, then say where they happened.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    worker, me = Worker(home), os.getpid()
    with open(f"{home}/requests", "rb") as requests, open(f"{home}/replies", "wb") as replies:
        for line in requests:
            reply = worker.answer(json.loads(line))
            if os.getpid() != me:
                os._exit(0)  # The function forked, and returned in its child as well.
            flush_logs()
            if "fault" not in reply and "calls" in reply:
                keep_log(home)
                empty_logs()
            replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
            replies.flush()


def keep_log(home: str) -> None:
    """Leaves the start of the visit's stderr in `log`. Its length depends on the calls made."""
    with open(f"{home}/stderr", "rb") as stderr:
        start = stderr.read(4096)
    if start:
        with open(f"{home}/log", "wb") as log:
            log.write(start)
