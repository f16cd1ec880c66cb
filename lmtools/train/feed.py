"""From a plan to batches on the device, and the random state of each pass."""

import signal
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
import xxhash
from accelerate.utils import recursively_apply
from torch.utils.data import DataLoader, Dataset

from lmtools.data.batches import Batch, Batches, Epoch, Filler, in_blocks
from lmtools.devices import has_queue, to_device
from lmtools.errors import UsageError
from lmtools.train.stopping import SIGNALS

_LOADED_TOGETHER = 16


@dataclass(frozen=True)
class Pass:
    batch: Batch
    is_filler: bool


@dataclass
class _Planned(Dataset):
    batches: Batches
    keys: Sequence[Any]
    epoch: Epoch

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Batch | UsageError:
        key = self.keys[index]
        try:
            return self.batches.load(key.key if isinstance(key, Filler) else key, self.epoch)
        except UsageError as error:
            return error  # raised in a worker, its message would be buried in a traceback


def _unchanged(batch: Any) -> Any:
    return batch


def _ignore_signals(worker: int) -> None:
    """A scheduler signals every process of a job, and a worker's death would end training before it saves."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def feed(
    batches: Batches, keys: Sequence[Any], epoch: Epoch, device: torch.device, workers: int
) -> Generator[Pass, None, None]:
    """A GPU is still at work on one batch while the host loads and pins the next."""
    planned = _Planned(batches, keys, epoch)
    loaded: Iterator[Any] = map(planned.__getitem__, range(len(keys)))
    if workers:
        loaded = iter(
            DataLoader(
                planned,
                batch_size=None,
                collate_fn=_unchanged,
                num_workers=workers,
                worker_init_fn=_ignore_signals,
                pin_memory=has_queue(device),
                generator=torch.Generator(),
            )
        )
    elif device.type == "cpu":  # there each update pushes the loader's code and data out of the processor's caches
        loaded = chain.from_iterable(in_blocks(loaded, _LOADED_TOGETHER))
    try:
        for key in keys:
            batch = next(loaded)
            if isinstance(batch, UsageError):
                raise batch
            on_device = batch if device.type == "cpu" else recursively_apply(to_device, batch, device)
            yield Pass(on_device, isinstance(key, Filler))
    finally:
        del loaded  # ends the workers now, though a traceback may keep this frame


def seed_pass(device: torch.device, *key: int) -> None:
    """Set torch's random state from `key` alone, so that it needs no saving and ignores the process count."""
    seed = xxhash.xxh3_64_intdigest(repr(key).encode()) >> 1
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
