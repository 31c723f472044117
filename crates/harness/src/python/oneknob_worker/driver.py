"""CUDA's driver, and waiting for all that this process has launched through it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any

from . import Fault

LIBRARY = "libcuda.so.1"
# What the driver answers before it is initialised, if it is the toolkit's stub, or with no GPU.
NOT_IN_USE = (3, 34, 100)


class Driver:
    def __init__(self, mode: int = ctypes.DEFAULT_MODE) -> None:
        self.library = ctypes.CDLL(LIBRARY, mode)
        self.lists_contexts = hasattr(self.library, "cuDevicePrimaryCtxGetState")
        # Since CUDA 12.5.
        self.can_hold_all = hasattr(self.library, "cuCtxWaitEvent")
        # By device, the context that it shares with CUDA's runtime, and so with every framework.
        self.primary: dict[int, int | None] = {}

    @staticmethod
    def if_loaded() -> Driver | None:
        """The driver, if something in this process has loaded it."""
        try:
            return Driver(os.RTLD_NOLOAD)
        except OSError:
            return None

    def do(self, name: str, *args: Any) -> None:
        code = getattr(self.library, name)(*args)
        if code != 0:
            said = c_char_p()
            self.library.cuGetErrorName(code, byref(said))
            raise Fault("crashed", f"{name} gave {(said.value or b'error').decode()} ({code})")

    def is_in_use(self) -> bool:
        return self.library.cuCtxGetCurrent(byref(c_void_p())) not in NOT_IN_USE

    def current(self) -> c_void_p:
        context = c_void_p()
        self.do("cuCtxGetCurrent", byref(context))
        return context

    def other_contexts(self, current: c_void_p) -> Iterator[c_void_p]:
        """The primary context of each other GPU that is in use. None is created."""
        count, flags, is_active = c_int(), c_uint(), c_int()
        if self.lists_contexts:
            self.do("cuDeviceGetCount", byref(count))
        for ordinal in range(count.value):
            if current and self.primary.get(ordinal) == current.value:
                continue
            device, context = c_int(), c_void_p()
            self.do("cuDeviceGet", byref(device), ordinal)
            self.do("cuDevicePrimaryCtxGetState", device, byref(flags), byref(is_active))
            if not is_active:
                continue
            self.do("cuDevicePrimaryCtxRetain", byref(context), device)
            self.primary[ordinal] = context.value
            if context.value != current.value:
                yield context
            self.do("cuDevicePrimaryCtxRelease", device)

    def wait(self) -> None:
        """Waits for every stream of every GPU."""
        current = self.current()
        if current:
            self.do("cuCtxSynchronize")
        for context in self.other_contexts(current):
            self.do("cuCtxSetCurrent", context)
            self.do("cuCtxSynchronize")
            self.do("cuCtxSetCurrent", current)
