"""Batches as a pure function of seed, epoch and position, so that a run can resume anywhere, on any process count."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

from lmtools.errors import UsageError

T = TypeVar("T")
Batch = dict[str, Any]  # tensors, nested as you like, and "counts": {"examples": n, ...}

DEFAULT_BATCH_SIZE = 64  # of the commands that use a trained model
_LEAP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # numpy's own between PCG64 streams
_UPDATES_SORTED_TOGETHER = 8  # with more, an update would hold too few kinds of example


def in_blocks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    if size < 1:
        raise UsageError("--batch_size must be at least 1.")
    remaining = iter(items)
    while block := list(islice(remaining, size)):
        yield block


class Rows:
    """An array that grows a batch at a time. Concatenating at the end would hold all the rows twice."""

    def __init__(self) -> None:
        self._bytes, self._like = bytearray(), np.empty(0)
        self.sizes: list[int] = []

    def append(self, rows: np.ndarray) -> None:
        if not any(self.sizes):
            self._like = rows[:0].copy()
        self._bytes += np.concatenate([self._like, rows], dtype=self._like.dtype).tobytes()  # which checks the shape
        self.sizes.append(len(rows))

    def array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._like.dtype).reshape(sum(self.sizes), *self._like.shape[1:])


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """One pass over a split, as one process sees it."""

    number: int
    seed: int
    training: bool
    batch_size: int
    passes: int = 1  # in an update: so many keys of the plan in a row are accumulated
    rank: int = 0
    world_size: int = 1

    def rng(self, *key: int) -> np.random.Generator:
        """Random numbers for this epoch and `key`, such as an example's index. They never depend on the rank."""
        return np.random.default_rng([self.seed, self.number, len(key), *key])

    def uniform(self, examples: np.ndarray) -> np.ndarray:
        """One number in [0, 1) for each example, whatever batch it is in."""
        # The SplitMix64 hash: far cheaper than a generator per example.
        mixed = examples.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + self.rng().bit_generator.random_raw(1)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return (mixed >> np.uint64(11)) / 2.0**53

    def uniform_rows(self, examples: np.ndarray, count: int) -> np.ndarray:
        """`count` such numbers for each example. A larger count only adds columns."""
        # Each example has its own stretch of one stream, and leaping there is ten times cheaper than seeding.
        rng, rows, position = self.rng(0, 0, 0), np.empty((len(examples), count)), 0
        stream: Any = rng.bit_generator
        for row, example in zip(rows, examples.tolist(), strict=True):
            stream.advance((example * _LEAP - position) % (1 << 128))
            rng.random(out=row)
            position = example * _LEAP + count
        return rows


@dataclass(frozen=True)
class Filler:
    """A batch that counts for nothing. It keeps a process in step when an epoch does not divide evenly."""

    key: Any


class Batches(Protocol):
    def plan(self, epoch: Epoch) -> Sequence[Any]:
        """This process's keys, one for each batch. All processes get equally many: see `Filler`."""

    def load(self, key: Any, epoch: Epoch) -> Batch: ...


@dataclass(frozen=True)
class Examples:
    """`count` independent examples, shuffled for training. `collate(indices, epoch)` makes a batch of them.

    With `lengths`, each update gets examples of about the same length, so that little is padding.
    """

    count: int
    collate: Callable[[np.ndarray, Epoch], Batch]
    lengths: np.ndarray | None = None

    def plan(self, epoch: Epoch) -> Sequence[Any]:
        order = epoch.rng().permutation(self.count) if epoch.training else np.arange(self.count)
        if epoch.training and self.lengths is not None:
            order = _grouped(order, self.lengths, epoch)
        starts = range(epoch.rank * epoch.batch_size, self.count, epoch.world_size * epoch.batch_size)
        keys: list[Any] = [order[start : start + epoch.batch_size] for start in starts]
        if len(keys) * epoch.world_size * epoch.batch_size < self.count:
            keys.append(Filler(order[:1]))
        return keys

    def load(self, key: np.ndarray, epoch: Epoch) -> Batch:
        batch = self.collate(key, epoch)
        batch["counts"] = {"examples": len(key), **batch.get("counts", {})}
        return batch


def _grouped(order: np.ndarray, lengths: np.ndarray, epoch: Epoch) -> np.ndarray:
    """Whole updates are grouped, not passes, so the result does not depend on how an update is divided."""
    size = epoch.batch_size * epoch.passes * epoch.world_size
    whole, rest = np.split(order, [len(order) // size * size])
    updates = whole[np.lexsort((lengths[whole], np.arange(len(whole)) // (size * _UPDATES_SORTED_TOGETHER)))]
    return np.concatenate([epoch.rng(0, 0).permutation(updates.reshape(-1, size)).ravel(), rest])


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """What the data check found. It is printed before training, and kept for the report and the model card."""

    name: str  # like the rest, this is published: never a path
    task: str  # one sentence on what the model predicts
    lines: Sequence[str]
    fingerprints: Mapping[str, Any]  # a run does not resume if one of these has changed
    warnings: Sequence[str] = field(default_factory=list)
    simulated: bool = False
