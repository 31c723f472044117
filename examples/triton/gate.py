"""SiLU of one vector times another, as a Triton kernel and in PyTorch."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def inputs(n: int) -> tuple[Tensor, Tensor]:
    return torch.randn(n, device="cuda"), torch.randn(n, device="cuda")


@triton.jit
def kernel(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.int32, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    value = tl.load(x + at, mask=inside)
    tl.store(out + at, value * tl.sigmoid(value) * tl.load(y + at, mask=inside), mask=inside)


def in_triton(x: Tensor, y: Tensor, block: int) -> Tensor:
    out = torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), block),)](x, y, out, x.numel(), BLOCK=block)
    return out


def in_pytorch(x: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.silu(x) * y
