"""A softmax in two ways."""

import torch
from torch import Tensor

torch.set_num_threads(1)


def inputs(rows: int, columns: int) -> tuple[Tensor]:
    return (torch.randn(rows, columns),)


def by_parts(x: Tensor) -> Tensor:
    raised = (x - x.amax(1, keepdim=True)).exp()
    return raised / raised.sum(1, keepdim=True)


def fused(x: Tensor) -> Tensor:
    return torch.softmax(x, 1)
