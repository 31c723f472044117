"""The arrays of NumPy, PyTorch, JAX and CuPy in one form. None of them is imported here."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
from typing import Any, NamedTuple

# NumPy's name for each type of element, and that of `struct`.
CODES = ("b1", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
FORMATS = dict(zip(CODES, "?efdbhiqBHIQ"))


class Block(NamedTuple):
    """The memory that an array takes."""

    size: int
    # The library that allocated it, and on which of that library's devices.
    library: str = "numpy"
    device: Any = None


class Array:
    """Little-endian elements, row after row."""

    def __init__(self, code: str, shape: tuple[int, ...], data: bytes) -> None:
        self.code, self.shape, self.data = code, shape, data
        # Of the original.
        self.block = Block(len(data))

    def header(self) -> bytes:
        """That of a `.npy` file."""
        fields = f"{{'descr': '<{self.code}', 'fortran_order': False, 'shape': {self.shape}, }}"
        fields += " " * (-(len(fields) + 11) % 64) + "\n"
        return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(fields)) + fields.encode()

    def elements(self) -> tuple[Any, ...]:
        return struct.unpack(f"<{math.prod(self.shape)}{FORMATS[self.code]}", self.data)


def as_array(value: Any) -> Array | list[Any] | None:
    """None for what is no array, and a list for one that holds no numbers."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        return of_torch(torch, value)
    if numpy is None:
        return None
    jax, cupy = sys.modules.get("jax"), sys.modules.get("cupy")
    if cupy and isinstance(value, cupy.ndarray):
        return of_numpy(numpy, value.get(), Block(value.nbytes, "cupy", value.device))
    if jax and isinstance(value, jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        value = jax.random.key_data(value) if is_key else value
    elif not isinstance(value, (numpy.ndarray, numpy.generic)):
        return None
    masked = sys.modules.get("numpy.ma")
    if masked and masked.is_masked(value):
        return [value.filled(0), masked.getmaskarray(value)]
    value = numpy.asarray(value)
    return of_numpy(numpy, value, Block(value.nbytes))


def of_numpy(numpy: Any, value: Any, block: Block) -> Array | list[Any]:
    if value.dtype.kind == "c":
        value = numpy.stack([value.real, value.imag], axis=-1)
    # bfloat16 and the floats of 8 bits are no part of NumPy, and fit into a float32 exactly.
    if value.dtype.name.startswith(("bfloat", "float8")):
        value = value.astype("f4")
    elif value.dtype.kind == "f" and value.dtype.itemsize > 8:
        value = value.astype("f8")
    code = f"{value.dtype.kind}{value.dtype.itemsize}"
    if code not in FORMATS:
        return list(value.tolist()) if value.shape else [value.item()]
    found = Array(code, value.shape, value.astype(f"<{code}", copy=False).tobytes())
    found.block = block
    return found


def of_torch(torch: Any, value: Any) -> Array:
    block = Block(value.numel() * value.element_size(), "torch", value.device)
    value = value.detach().cpu()
    value = value.dequantize() if value.is_quantized else value.to_dense()
    value = value.resolve_conj().resolve_neg()
    if value.is_complex():
        value = torch.view_as_real(value)
    if value.is_floating_point() and value.element_size() < 4 and value.dtype != torch.float16:
        value = value.float()
    value = value.contiguous()
    signed = "i" if value.dtype != torch.bool and value.dtype.is_signed else "u"
    kind = "f" if value.is_floating_point() else "b" if value.dtype == torch.bool else signed
    size = value.numel() * value.element_size()
    data = bytes((ctypes.c_char * size).from_address(value.data_ptr())) if size else b""
    found = Array(f"{kind}{value.element_size()}", tuple(value.shape), data)
    found.block = block
    return found
