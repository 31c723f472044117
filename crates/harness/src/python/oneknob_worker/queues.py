"""Work that a call only queues, on a GPU or in JAX, and that its time must include."""

from __future__ import annotations

import contextlib
import sys
from functools import partial
from typing import Any, Callable

from .driver import Driver

Wait = Callable[[], Any]

# JAX runs a much smaller computation at once, ahead of those that are queued.
MARKER_ELEMENTS = 4096


class Queues:
    def __init__(self) -> None:
        self.driver: Driver | None = None
        self.jax: Wait | None = None

    def in_use(self) -> list[Wait]:
        """A wait for each queue that the process has begun to use. Finding them takes time."""
        self.driver = self.driver or Driver.if_loaded()
        cuda = [self.driver.wait] if self.driver and self.driver.is_in_use() else []
        if self.jax is None and has_started_jax():
            self.jax = jax_wait(with_gpus=not cuda)
        others = torch_waits("xpu") + apple_waits()
        # On AMD's GPUs, PyTorch and CuPy keep the name "cuda".
        others += [] if cuda else torch_waits("cuda") + cupy_waits()
        return ([self.jax] if self.jax else []) + cuda + others

    def wait(self) -> None:
        for wait in self.in_use():
            wait()


def has_started_jax() -> bool:
    """Asking JAX for its devices would start it, in a process that has only imported it."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return "jax" in sys.modules and getattr(bridge, "backends_are_initialized", lambda: True)()


def jax_wait(with_gpus: bool) -> Wait:
    """JAX cannot wait for arrays that were dropped. But a device runs its computations in order,
    so it is idle once one more has ended."""
    jax = sys.modules["jax"]
    devices = set(jax.local_devices())
    with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out.
        devices.update(jax.local_devices(backend="cpu"))
    zeros = sys.modules["numpy"].zeros(MARKER_ELEMENTS, "f4")
    markers = [jax.device_put(zeros, it) for it in devices if with_gpus or it.platform != "gpu"]
    add_one = jax.jit(lambda array: array + 1)

    def wait() -> None:
        for marker in [add_one(it) for it in markers]:
            marker.block_until_ready()
        jax.effects_barrier()

    wait()  # That compiles it.
    return wait


def torch_waits(backend: str) -> list[Wait]:
    module = sys.modules.get(f"torch.{backend}")
    if not (module and module.is_initialized()):
        return []
    # Waiting for a GPU that has never been used would set it up.
    used = [it for it in range(module.device_count()) if module.max_memory_reserved(it)]
    return [module.synchronize, *(partial(module.synchronize, it) for it in used)]


def apple_waits() -> list[Wait]:
    mps = sys.modules.get("torch.mps") if sys.platform == "darwin" else None
    return [mps.synchronize] if mps and sys.modules["torch"].backends.mps.is_available() else []


def cupy_waits() -> list[Wait]:
    cupy = sys.modules.get("cupy")
    if not (cupy and getattr(sys.modules.get("cupy.cuda.runtime"), "is_hip", False)):
        return []
    return [cupy.cuda.Device(it).synchronize for it in range(cupy.cuda.runtime.getDeviceCount())]
