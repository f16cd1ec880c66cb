"""Copies between the host and an accelerator. An ordinary one makes the host wait for all the work it has queued."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def has_queue(device: torch.device) -> bool:
    """Whether the host runs ahead of it. Apple's GPU does not count, since torch has no pinned memory for it."""
    return device.type not in ("cpu", "mps")


def to_device(values: Tensor, device: torch.device) -> Tensor:
    if values.is_cpu and has_queue(device):
        return (values if values.is_pinned() else values.pin_memory()).to(device, non_blocking=True)
    return values.to(device)


def all_to_device(inputs: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    return {name: to_device(value, device) if isinstance(value, Tensor) else value for name, value in inputs.items()}


class Readback:
    """Values on their way to the host. `result` waits for them, but not for work that was queued later."""

    def __init__(self, values: Mapping[str, Any], device: torch.device) -> None:
        self._copies, self._event = dict(values), None
        for name, value in values.items():
            if isinstance(value, Tensor) and not value.is_cpu:
                self._copies[name] = value.detach().to("cpu", non_blocking=has_queue(device))
        if has_queue(device):
            self._event = torch.get_device_module(device).Event()
            self._event.record()

    def result(self) -> dict[str, Any]:
        if self._event is not None:
            self._event.synchronize()
        return self._copies
