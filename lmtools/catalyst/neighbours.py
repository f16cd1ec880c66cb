"""Neighbour lists as pairs, so that what depends only on a distance is computed once for both directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lmtools.errors import UsageError, first_line
from lmtools.lazy import import_extra

_SAME_PLACE = 1e-4  # Å
_TIE_DIGITS = 5  # distances that agree to so many decimals are equal, and the order of the atoms decides


@dataclass(frozen=True)
class Pairs:
    """The first atom of each pair hears the second. In the first `mutual` pairs the second also hears the first."""

    atoms: np.ndarray  # (pairs, 2)
    vectors: np.ndarray  # from the first to the image of the second
    mutual: int


def find_pairs(positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, config: Any, place: str) -> Pairs:
    vesin = import_extra("vesin", extra="catalyst", needed_for="finding neighbours")
    periodic = pbc & config.use_pbc
    try:
        # Vectors are taken in float64, so that an atom far outside its cell costs no precision.
        search = vesin.NeighborList(cutoff=config.cutoff, full_list=False, n_threads=1)
        atoms, shifts, vectors, distances = search.compute(positions, cell * periodic[:, None], periodic, "PSDd")
    except RuntimeError as error:
        raise UsageError(f"{place}: cannot find the neighbours: {first_line(error)}. Are its lengths in Å?") from None
    order = np.lexsort((*shifts.T, atoms[:, 1], atoms[:, 0]))
    order = order[distances[order] > _SAME_PLACE]
    atoms, vectors, distances = atoms[order].astype(np.int64), vectors[order], distances[order]
    if not config.max_neighbors:
        return Pairs(atoms, vectors, len(atoms))

    forward, backward = _is_among_nearest(atoms, distances, config.max_neighbors)
    if config.architecture == "painn":  # as in the original, its graph has both directions or neither
        forward = backward = forward | backward
    both, only_forward, only_backward = forward & backward, forward & ~backward, backward & ~forward
    return Pairs(
        np.concatenate([atoms[both], atoms[only_forward], atoms[only_backward, ::-1]]),
        np.concatenate([vectors[both], vectors[only_forward], -vectors[only_backward]]),
        int(both.sum()),
    )


def _is_among_nearest(atoms: np.ndarray, distances: np.ndarray, count: int) -> np.ndarray:
    """For each pair's first atom, and then for its second: whether the other is among its nearest."""
    centres = atoms.T.ravel()
    order = np.lexsort((atoms[:, ::-1].T.ravel(), np.tile(distances.round(_TIE_DIGITS), 2), centres))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(centres[order], centres[order])
    return (ranks < count).reshape(2, -1)


def collate(numbers: Sequence[np.ndarray], pairs: Sequence[Pairs], dtype: Any = torch.float32) -> dict[str, Any]:
    """A model's inputs for structures laid end to end. All mutual pairs come first."""
    counts, sizes = np.array([len(some) for some in numbers]), [len(one.atoms) for one in pairs]
    atoms = np.add(np.concatenate([one.atoms for one in pairs]).T, (counts.cumsum() - counts).repeat(sizes), order="C")
    vectors, mutual = np.concatenate([one.vectors for one in pairs]), sum(one.mutual for one in pairs)
    if mutual < len(vectors):
        order = np.concatenate([np.arange(len(one.atoms)) >= one.mutual for one in pairs]).argsort(stable=True)
        atoms, vectors = atoms.take(order, 1), vectors[order]
    return {
        "numbers": torch.from_numpy(np.concatenate(numbers, dtype=np.int64)),
        "atom_counts": torch.from_numpy(counts),
        "pairs": torch.from_numpy(atoms),
        "vectors": torch.from_numpy(vectors).to(dtype),
        "mutual": mutual,
    }
