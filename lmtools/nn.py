"""Tensor functions that no one domain owns."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lmtools.devices import has_queue

_LEVELS = 1 << 16


def parts(**modules: nn.Module) -> Any:
    """A module that only names others, so that weights get the keys that a checkpoint has."""
    return nn.ModuleDict(modules)


def true_places(mask: Tensor, count: int | None) -> tuple[Tensor, ...]:
    """The indices along each axis. Unless it is told their `count`, the host has to wait for a GPU to learn it."""
    if count is None or not has_queue(mask.device):
        return mask.nonzero(as_tuple=True)
    return mask.nonzero_static(size=count).unbind(1)


def wide_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` for few rows and many outputs. In inference on a CPU, oneDNN does that twice as fast as MKL."""
    kernel = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkl.is_available() else None
    is_plain = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if kernel and is_plain and len(rows) and not torch.is_grad_enabled():
        return kernel(rows.contiguous(), weight, bias, "none", [], "")
    return F.linear(rows, weight, bias)


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout. On a CPU, torch spends a whole random number on each element; this cuts four from one."""
    if not training or rate == 0:
        return values
    if values.device.type != "cpu" or rate == 1 or torch.compiler.is_compiling():
        return F.dropout(values, rate)
    return values * dropout_mask(values, rate)


def dropout_mask(like: Tensor, rate: float) -> Tensor:
    """Zeros at `rate`, rounded to a multiple of 1/65,536, and elsewhere the factor that keeps the mean."""
    # Seeded by torch, so that torch's seed decides the mask, also when activations are recomputed.
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-like.numel() // 4))
    kept = torch.from_numpy((bits.view(np.uint16)[: like.numel()] >= _dropped_levels(rate)).view(np.uint8))
    return kept.view(like.shape).to(like.dtype).mul_(dropout_scale(rate))


def dropout_scale(rate: float) -> float:
    return _LEVELS / (_LEVELS - _dropped_levels(rate))


def _dropped_levels(rate: float) -> int:
    return min(round(rate * _LEVELS), _LEVELS - 1)
