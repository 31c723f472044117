"""Samples the main thread's stack by CPU time. Python loads this as `sitecustomize`.

cProfile would charge each call for its own hooks, and pytest-benchmark turns it off while it times.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
from time import process_time_ns
from types import FrameType

HERE = os.path.dirname(__file__)
# Before Python 3.9, the path of a script may be relative to this.
START = os.getcwd()
LOOP_ONLY = "ONEKNOB_LOOP_ONLY" in os.environ
# Each line is written at once, since a worker may be ended without notice.
OUT = os.open(f"{HERE}/out.{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def is_loop(frame: FrameType) -> bool:
    """Whether this is the loop in which oneknob's worker or pytest-benchmark makes its calls."""
    code = frame.f_code
    return code.co_filename == "<oneknob>" or (
        code.co_name == "runner" and code.co_filename.endswith("pytest_benchmark/fixture.py")
    )


def name(frame: FrameType) -> str:
    function = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
    return f"{frame.f_globals.get('__name__', '')}:{function}"


class Sampler:
    def __init__(self) -> None:
        self.last = process_time_ns()
        self.is_busy = False
        self.located: set[str] = set()

    def __call__(self, _: int, frame: FrameType | None) -> None:
        if self.is_busy:
            return
        self.is_busy = True
        # Signals wait while compiled code runs, so a sample stands for all the time since the last.
        took = process_time_ns() - self.last
        names = []
        while frame is not None and not (LOOP_ONLY and is_loop(frame)):
            names.append(name(frame))
            if names[-1] not in self.located:
                self.located.add(names[-1])
                file = os.path.join(START, frame.f_code.co_filename)
                os.write(OUT, f"file\t{names[-1]}\t{file}\n".encode(errors="replace"))
            frame = frame.f_back
        if frame is not None or not LOOP_ONLY:
            stack = "\t".join(names) or "[the calling loop]"
            os.write(OUT, f"{took}\t{stack}\n".encode(errors="replace"))
        self.last = process_time_ns()
        self.is_busy = False


def stop() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)


def stop_before_exec(event: str, _: object) -> None:
    # The timer would outlive its handler, and end the new program.
    if event == "os.exec":
        stop()


def load_the_real_one() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


load_the_real_one()
signal.signal(signal.SIGPROF, Sampler())
signal.siginterrupt(signal.SIGPROF, False)
atexit.register(stop)
sys.addaudithook(stop_before_exec)
signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
