"""A call's time on a GPU, through CUDA's driver, so that it serves every framework alike.

One sample is taken as NVIDIA's nvbench takes a cold one: the L2 cache is overwritten, a kernel
holds the stream, and the two events and the call's launches queue up behind it. The device then
runs them with no gap, however long the host took to dispatch them.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from time import perf_counter_ns
from typing import Any, Callable

from . import Fault, frameworks
from .driver import Driver
from .queues import Wait

L2_CACHE_SIZE = 38
DEVICE_MAP = 2
# The least time for which the stream is held before a call counts as waiting for it.
LEAST_HOLD_NS = 250_000_000
# By how much the wait for the whole device may outlast one for an idle device.
STRAY_NS = 30_000
# By how much of it a call's time on the device may change when the other streams are held too.
STRAY_SHARE = 0.05
# The least that a kernel adds to the time between two events.
LEAST_KERNEL_NS = 1000
PROBES = 7


class Device:
    def __init__(self) -> None:
        try:
            self.driver = Driver()
        except OSError as error:
            remedy = "run it on a machine with NVIDIA's driver, or take `device` out of [measure]"
            raise Fault("not_started", f"CUDA's driver cannot be loaded: {error}", remedy) from None
        self.do = self.driver.do
        self.versions: dict[str, str] = {}
        self.context = c_void_p()
        self.stream = c_void_p()
        self.hold_ns = LEAST_HOLD_NS

    def open(self) -> None:
        """Joins the context that the first call left current, and so the device that it chose."""
        device, number = c_int(), c_int()
        self.do("cuInit", 0)
        self.do("cuCtxGetCurrent", byref(self.context))
        if not self.context:
            self.do("cuDeviceGet", byref(device), 0)
            self.do("cuDevicePrimaryCtxRetain", byref(self.context), device)
            self.do("cuCtxSetCurrent", self.context)
        self.do("cuCtxGetDevice", byref(device))
        name = ctypes.create_string_buffer(256)
        self.do("cuDeviceGetName", name, len(name), device)
        self.do("cuDriverGetVersion", byref(number))
        cuda = f"{number.value // 1000}.{number.value % 1000 // 10}"
        self.versions = {"device": name.value.decode(errors="replace"), "cuda driver": cuda}

        self.do("cuDeviceGetAttribute", byref(number), L2_CACHE_SIZE, device)
        self.cache, self.cache_bytes = c_uint64(), c_size_t(max(number.value, 1))
        self.do("cuMemAlloc_v2", byref(self.cache), self.cache_bytes)
        self.start, self.end = c_void_p(), c_void_p()
        self.do("cuEventCreate", byref(self.start), 0)
        self.do("cuEventCreate", byref(self.end), 0)

        shared, self.flags_on_device = c_void_p(), c_uint64()
        self.do("cuMemHostAlloc", byref(shared), c_size_t(8), DEVICE_MAP)
        self.do("cuMemHostGetDevicePointer_v2", byref(self.flags_on_device), shared, 0)
        self.flags = ctypes.cast(shared, ctypes.POINTER(c_uint32))
        module, self.holder = c_void_p(), c_void_p()
        with open(os.path.join(os.path.dirname(__file__), "hold.ptx"), "rb") as source:
            self.do("cuModuleLoadData", byref(module), source.read())
        self.do("cuModuleGetFunction", byref(self.holder), module, b"hold")

    def settle(self) -> None:
        """Waits for all that any GPU has to do."""
        if not self.versions:
            self.open()
        self.driver.wait()

    def probe(self, inputs: Callable[[], Any], call: Callable[[Any], Any]) -> bool:
        """Whether a call waits for the device. It fails if one leaves work on another stream."""
        self.stream = c_void_p(frameworks.current_stream())
        # Modules load at their first launch, which waits for the device.
        slowest = max(self.on_host(inputs(), call, [self.settle]) for _ in range(2))
        self.hold_ns = max(LEAST_HOLD_NS, 10 * slowest)
        idle = min(self.left_over(None, lambda _: None) for _ in range(PROBES))
        # The host may be interrupted in any try, so one that leaves nothing clears the call.
        if all(self.left_over(inputs(), call) > idle + STRAY_NS for _ in range(3 * PROBES)):
            raise Fault(
                "leftover",
                "it left work on another stream or GPU, which its time would not include",
                "join that stream before returning, as with `current_stream().wait_stream(other)`",
            )
        # Where the driver can hold every stream, a wait for any of them shows.
        holds_all = self.driver.can_hold_all
        return all(self.on_device(inputs(), call, True, holds_all) is None for _ in range(2))

    def misses_work(self, inputs: Callable[[], Any], call: Callable[[Any], Any]) -> bool:
        """Whether some of a call's work seems to run while its stream is held, and so untimed.

        Such work shows in the time when every stream is held, or none. An older driver allows only
        the second, where a slow dispatch looks the same.
        """

        def least(timed: Callable[[Any], Any], blocked: bool, holds_all: bool = False) -> int:
            times = [self.on_device(inputs(), timed, blocked, holds_all) for _ in range(PROBES)]
            return min((took for took in times if took is not None), default=0)

        held, nothing = least(call, True), least(lambda _: None, True)
        whole = (
            least(call, True, holds_all=True) if self.driver.can_hold_all else least(call, False)
        )
        return held < nothing + LEAST_KERNEL_NS or whole > held * (1 + STRAY_SHARE) + STRAY_NS

    def left_over(self, inputs: Any, call: Callable[[Any], Any]) -> int:
        """How long the device stays busy after the call's own stream has finished."""
        self.settle()
        _held = call(inputs)
        self.do("cuStreamSynchronize", self.stream)
        # A long call leaves the host's caches cold, which would look like a wait.
        list(self.driver.other_contexts(self.driver.current()))
        started = perf_counter_ns()
        self.settle()
        return perf_counter_ns() - started

    def time(
        self,
        inputs: Callable[[], Any],
        call: Callable[[Any], Any],
        calls: int,
        blocked: bool,
        queues: list[Wait],
    ) -> tuple[int, int]:
        """The time of so many calls as the host sees it, and of as many on the device."""
        host, device = 0, 0
        for _ in range(calls):
            host += self.on_host(inputs(), call, queues)
            # A host that was held up for once looks like a call that waits.
            took = self.on_device(inputs(), call, blocked)
            took = self.on_device(inputs(), call, blocked) if took is None else took
            if took is None:
                message = "it waited for the device, which it had not done in its warm-up"
                raise Fault("bad_reading", message, "make it wait in every call, or in none")
            device += took
        return host, device

    def overwrite_cache(self) -> None:
        self.settle()
        self.do("cuMemsetD8Async", self.cache, 0, self.cache_bytes, self.stream)
        self.settle()

    def on_host(self, inputs: Any, call: Callable[[Any], Any], queues: list[Wait]) -> int:
        """From the call to the end of its work, with the dispatch."""
        self.overwrite_cache()
        # What an untimed call has left in another queue than the driver's is not this one's work.
        for wait in queues:
            wait()
        started = perf_counter_ns()
        _held = call(inputs)
        for wait in queues:
            wait()
        return perf_counter_ns() - started

    def on_device(
        self, inputs: Any, call: Callable[[Any], Any], blocked: bool, holds_all: bool = False
    ) -> int | None:
        """Between the events. None if the call did not return while the stream was held."""
        self.overwrite_cache()
        self.flags[0] = self.flags[1] = 0
        try:
            if blocked:
                self.hold()
            self.do("cuEventRecord", self.start, self.stream)
            if holds_all:
                self.hold_other_streams()
            _held = call(inputs)
            self.do("cuEventRecord", self.end, self.stream)
        finally:
            self.flags[0] = 1
        self.settle()
        if self.flags[1]:
            return None
        milliseconds = c_float()
        self.do("cuEventElapsedTime", byref(milliseconds), self.start, self.end)
        return round(milliseconds.value * 1e6)

    def hold_other_streams(self) -> None:
        """Makes all further work, on any GPU, wait for the first event."""
        self.do("cuCtxWaitEvent", self.context, self.start)
        for context in self.driver.other_contexts(self.context):
            self.do("cuCtxWaitEvent", context, self.start)

    def hold(self) -> None:
        values = self.flags_on_device, c_uint64(self.hold_ns)
        parameters = (c_void_p * 2)(*(ctypes.addressof(value) for value in values))
        self.do("cuLaunchKernel", self.holder, 1, 1, 1, 1, 1, 1, 0, self.stream, parameters, None)
