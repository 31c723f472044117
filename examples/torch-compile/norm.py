"""An RMS norm with a gate, which is several passes over memory unless it is fused."""

import torch
from torch import Tensor


def inputs(rows: int) -> tuple[Tensor, Tensor]:
    return torch.randn(rows, 1024), torch.randn(rows, 1024)


def eager(x: Tensor, gate: Tensor) -> Tensor:
    return x * torch.rsqrt((x * x).mean(1, keepdim=True) + 1e-5) * torch.sigmoid(gate)


compiled = torch.compile(eager, fullgraph=True)
