"""Batches of structures, dealt to the processes so that each gets about as many atoms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lmtools.catalyst.args import AtomArgs
from lmtools.catalyst.data import Data, Split
from lmtools.catalyst.neighbours import Pairs, collate, find_pairs
from lmtools.data.batches import Batch, Epoch, Examples, Filler
from lmtools.errors import UsageError

_MOST_PAIRS_KEPT = 5_000_000  # 200 MB


def deal(sizes: np.ndarray, hands: int) -> np.ndarray:
    """The hand that gets each item: from the largest down, each goes to the lightest so far."""
    loads, owners = np.zeros(hands), np.empty(len(sizes), int)
    for item in np.argsort(-sizes, kind="stable"):
        owners[item] = loads.argmin()
        loads[owners[item]] += sizes[item]
    return owners


def labels(split: Split, args: AtomArgs) -> Batch:
    batch: Batch = {"energy": torch.from_numpy(split["energy"]), "counts": {"examples": len(split)}}
    if "forces" in split.entry:
        entry, atoms = split.entry, split.atom_rows()
        is_free = ~entry["fixed"][atoms]
        weights = is_free | (not args.train_on_free_atoms)
        if args.tag_specific_weights:
            weights = np.array(args.tag_specific_weights)[entry["tags"][atoms]]
        batch["counts"]["weighted atoms"] = float(weights.sum())
        arrays = {"forces": entry["forces"].take(atoms, 0), "weights": weights.astype(np.float32)}
        arrays["is_scored"] = is_free | (not args.eval_on_free_atoms)
        batch |= {name: torch.from_numpy(values) for name, values in arrays.items()}
    return batch


@dataclass
class Structures:
    split: Split
    config: Any
    args: AtomArgs
    _kept: dict[int, Pairs] = field(default_factory=dict)
    _pairs_kept: int = 0

    def _balances(self, epoch: Epoch) -> bool:
        return self.args.load_balancing and epoch.training and epoch.world_size > 1

    def plan(self, epoch: Epoch) -> Sequence[Any]:
        """When balancing, a key holds the structures of all processes, and each derives its own share."""
        if not self._balances(epoch):
            return Examples(len(self.split), self.load).plan(epoch)
        order, size = epoch.rng().permutation(len(self.split)), epoch.batch_size * epoch.world_size
        keys = (order[start : start + size] for start in range(0, len(order), size))
        return [key if len(key) > epoch.rank else Filler(key) for key in keys]

    def load(self, key: np.ndarray, epoch: Epoch) -> Batch:
        if self._balances(epoch) and len(key) > epoch.rank:
            key = key[deal(self.split.atom_counts[key], epoch.world_size) == epoch.rank]
        some = self.split.select(key)
        inputs = collate(some.entry.ragged("numbers", some.rows), list(map(self._pairs, key.tolist())))
        return labels(some, self.args) | {"inputs": inputs}

    def _pairs(self, index: int) -> Pairs:
        if index in self._kept:
            return self._kept[index]
        one = self.split.select([index])
        place = f"{one.source}, structure {one.rows[0] + 1}"
        pairs = find_pairs(one.by_atom("positions"), one["cell"][0], one["pbc"][0], self.config, place)
        if self._pairs_kept < _MOST_PAIRS_KEPT:
            self._kept[index] = pairs
            self._pairs_kept += len(pairs.atoms) + 20  # an entry costs about as much as so many
        return pairs


def make_batches(data: Data, config: Any, args: AtomArgs) -> dict[str, Structures]:
    if weights := args.tag_specific_weights:
        if len(weights) != 3 or min(weights) < 0 or not any(weights) or not data.has_forces:
            raise UsageError("--tag_specific_weights weighs forces, with three numbers of 0 or more: for tags 0, 1, 2.")
        for split in data.splits.values():
            if split.entry["tags"].min() < 0 or split.entry["tags"].max() > 2:
                raise UsageError(
                    f"--tag_specific_weights needs tags of 0, 1 or 2, and {split.source} has none or others."
                )
    return {name: Structures(split, config, args) for name, split in data.splits.items()}
