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
# The file of each such function: pytest-benchmark's, and oneknob's for pytest-codspeed.
LOOPS = {"runner": "pytest_benchmark/fixture.py", "batch": ".oneknob/run_benchmarks.py"}
# Each line is written at once, since a worker may be ended without notice.
OUT = os.open(f"{HERE}/out.{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def is_loop(frame: FrameType) -> bool:
    """Whether this is the loop in which oneknob or a harness makes its calls."""
    code = frame.f_code
    return code.co_filename in ("<oneknob>", "<timeit-src>") or (
        code.co_name in LOOPS and code.co_filename.endswith(LOOPS[code.co_name])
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


def start() -> None:
    signal.signal(signal.SIGPROF, Sampler())
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)


def stop() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)


class Children:
    """A fork loses the timer. A new program would keep it without its handler, and be ended by it."""

    is_plain_fork = False

    def on_event(self, event: str, _: object) -> None:
        if event == "os.exec":
            stop()
        elif event in ("os.fork", "subprocess.Popen"):
            self.is_plain_fork = event == "os.fork"

    def after_fork(self) -> None:
        if self.is_plain_fork:
            start()


def load_the_real_one() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


load_the_real_one()
atexit.register(stop)
CHILDREN = Children()
sys.addaudithook(CHILDREN.on_event)
os.register_at_fork(after_in_child=CHILDREN.after_fork)
start()
