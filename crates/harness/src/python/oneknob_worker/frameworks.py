"""What NumPy, PyTorch, Triton and JAX need to be timed fairly, if the user's code imports them."""

from __future__ import annotations

import contextlib
import ctypes
import random
import sys
from collections.abc import Iterator
from typing import Any, Callable

from .arrays import Block

FRAMEWORKS = ("numpy", "torch", "triton", "jax", "jaxlib", "cupy", "numba")
# glibc's `mallopt` parameter, and a value with which `malloc` fills what it returns with 0xFF.
M_PERTURB, FILL_WITH_ONES = -6, 0x100


def versions() -> dict[str, str]:
    found = {"python": f"{sys.version.split()[0]} ({sys.implementation.name})"}
    for name in FRAMEWORKS:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            found[name] = str(version)
    runtime = getattr(sys.modules.get("torch.version"), "cuda", None)
    return {**found, "cuda runtime": str(runtime)} if runtime else found


def may_compile() -> bool:
    return any(name in sys.modules for name in FRAMEWORKS if name != "numpy")


def seed() -> None:
    """Gives every arm the same inputs, though `setup` draws them with no seed of its own."""
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


def forget_compiled() -> None:
    """`torch.compile` would serve a new case with a kernel that it tuned for the one before."""
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].reset()


def keep_apart(case: str) -> None:
    """Keeps the cases apart in the cache on the disk too, and makes a fallback raise."""
    if "torch._dynamo" not in sys.modules:
        return
    config = sys.modules["torch._dynamo"].config
    config.suppress_errors = False
    # The second is its name before PyTorch 2.7.
    for name in ("fail_on_recompile_limit_hit", "fail_on_cache_limit_hit"):
        if hasattr(config, name):
            setattr(config, name, True)
    shared: Any = sys.modules.get("torch.compiler.config")
    if hasattr(shared, "cache_key_tag"):
        shared.cache_key_tag = case


def remedy(error: BaseException) -> str:
    if "LimitHit" in type(error).__name__:
        return (
            "past its limit of recompilations `torch.compile` would run eagerly; "
            "TORCH_LOGS=recompiles tells why it compiles again"
        )
    if isinstance(error, ModuleNotFoundError):
        return f"install it for {sys.executable}, or name another `interpreter`"
    return ""


_jax_compilations: list[int] = []


def compilations() -> int:
    """A count that rises whenever something is compiled or tuned."""
    count = 0
    if "torch._dynamo.utils" in sys.modules:
        count += sys.modules["torch._dynamo.utils"].counters["frames"]["total"]
    if "jax.monitoring" in sys.modules and not _jax_compilations:
        _jax_compilations.append(0)
        sys.modules["jax.monitoring"].register_event_duration_secs_listener(_note_jax_event)
    return count + sum(_jax_compilations)


def _note_jax_event(event: str, duration: float, **_: Any) -> None:
    _jax_compilations[0] += event.endswith("backend_compile_duration")


def jax_wait() -> Any:
    return getattr(sys.modules.get("jax"), "block_until_ready", None)


def wait(result: Any) -> bool:
    """Waits for the JAX arrays in a result, which return before their work is done."""
    jax = sys.modules.get("jax")
    if jax is None or not any(
        isinstance(it, jax.Array) for it in jax.tree_util.tree_leaves(result)
    ):
        return False
    jax.block_until_ready(result)
    return True


def torch_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def current_stream() -> int:
    """The stream that launches go to; 0 is CUDA's default one."""
    if torch_cuda():
        return int(torch_cuda().current_stream().cuda_stream)
    if "cupy" in sys.modules:
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return 0


def device_memory() -> int:
    return int(torch_cuda().max_memory_reserved()) if torch_cuda() else 0


def filled(block: Block) -> Any:
    """An array of 0xFF from the allocator that the block came from."""
    library = sys.modules[block.library]
    if block.library == "torch":
        return library.full((block.size,), 0xFF, dtype=library.uint8, device=block.device)
    with block.device if block.library == "cupy" else contextlib.nullcontext():
        return library.full(block.size, 0xFF, dtype=library.uint8)


@contextlib.contextmanager
def poisoned(blocks: list[Block], wait: Callable[[], None]) -> Iterator[None]:
    """Fills the memory that a result may be given with 0xFF, which is NaN in every float.

    It may still hold a right answer, where a faulty kernel never writes. An allocator hands out
    first what it got back last, so blocks of the last result's sizes are taken, filled and freed.
    """
    if "numpy" not in sys.modules and "torch" not in sys.modules:
        yield
        return
    taken = [filled(block) for block in blocks for _ in range(8 if block.size < 1 << 20 else 2)]
    wait()
    del taken
    # That covers the rest of the host's memory, where the C library is glibc.
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(M_PERTURB, FILL_WITH_ONES)
    try:
        yield
    finally:
        mallopt(M_PERTURB, 0)
