"""Molecules as sparse sums over neighbours. Edge 2i is bond i from its lower atom, and 2i + 1 its reverse."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lmtools.nn import true_places


class Sum:
    """A sparse matrix, given by its entries. It is applied, and differentiated, by one gathering kernel."""

    def __init__(self, rows: Tensor, columns: Tensor, weights: Tensor, shape: tuple[int, int]) -> None:
        self.rows, order = rows.sort(stable=True)
        self.columns, self.weights, self.shape = columns[order], weights[order], shape
        self.starts = torch.searchsorted(self.rows, torch.arange(shape[0] + 1, device=rows.device))

    @cached_property
    def transposed(self) -> "Sum":
        return Sum(self.columns, self.rows, self.weights, (self.shape[1], self.shape[0]))

    def __call__(self, values: Tensor) -> Tensor:
        """For (columns, width), or for a stack of such."""
        return _Summed.apply(values, self)

    def multiply(self, values: Tensor) -> Tensor:
        copies = torch.arange(values.shape[:-2].numel(), device=values.device)[:, None]
        columns, starts = self.columns + copies * self.shape[1], self.starts[:-1] + copies * len(self.columns)
        if not len(self.columns):
            return values.new_zeros(*values.shape[:-2], self.shape[0], values.shape[-1])
        weights = self.weights.to(values.dtype).repeat(len(copies))
        sums = F.embedding_bag(
            columns.flatten(),
            values.flatten(0, -2).contiguous(),
            starts.flatten(),
            mode="sum",
            per_sample_weights=weights,
        )
        return sums.view(*values.shape[:-2], self.shape[0], values.shape[-1])


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, matrix: Sum) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply(values.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transposed.multiply(gradient), None


def owners(counts: Tensor, total: int | None) -> Tensor:
    """For each of the `total` rows that `counts` counts, the index of its count."""
    return torch.repeat_interleave(counts, output_size=total)


def mean_by_molecule(counts: Tensor, total: int) -> Sum:
    """Over each molecule's rows; zeros for one that has none."""
    molecules, rows = owners(counts, total), torch.arange(total, device=counts.device)
    return Sum(molecules, rows, 1 / counts[molecules], (len(counts), total))


@dataclass(frozen=True)
class Graph:
    atoms: Tensor  # features
    edges: Tensor  # those of the source atom, then of the bond
    sources: Tensor
    targets: Tensor
    over_neighbours: Sum  # atoms from atoms
    over_incoming: Sum  # atoms from edges
    over_feeding: Sum  # edges from the edges into their source, less their own reverse


def make_graph(
    atoms: Tensor, bonds: Tensor, ends: Tensor, atom_counts: Tensor, padding_width: int, edge_pairs: int | None = None
) -> Graph:
    """The original pads each atom's neighbours to a common width with a row that does not stay zero, and its weights
    rely on that. A `padding_width` gives each molecule such an atom and edge of its own, after all real ones.

    `edge_pairs` is the sum of the atoms' squared degrees. Without it, the host waits for a GPU to count them.
    """
    sources, targets = ends.flatten(), ends.flip(1).flatten()
    edges = torch.cat([atoms[sources], bonds.repeat_interleave(2, 0)], 1)
    numbers = torch.arange(len(edges), device=ends.device)
    rows, incoming, weights, reverses = targets, numbers, torch.ones_like(numbers, dtype=atoms.dtype), numbers ^ 1
    if padding_width:
        pads = torch.arange(len(atom_counts), device=ends.device)
        molecules = torch.cat([owners(atom_counts, len(atoms)), pads])
        degrees = torch.zeros_like(molecules).index_add_(0, targets, torch.ones_like(targets))
        widths = torch.full_like(pads, padding_width).scatter_reduce(0, molecules, degrees, "amax")
        rows = torch.cat([rows, torch.arange(len(molecules), device=ends.device)])
        incoming, weights = (
            torch.cat([incoming, len(edges) + molecules]),
            torch.cat([weights, widths[molecules] - degrees]),
        )
        sources, targets = (torch.cat([atom, len(atoms) + pads]) for atom in (sources, targets))
        reverses = torch.cat([reverses, len(edges) + pads])
        atoms, edges = (F.pad(features, (0, 0, 0, len(pads))) for features in (atoms, edges))

    into = Sum(rows, incoming, weights, (len(atoms), len(edges)))
    counts = into.starts.diff()[sources]
    fed = owners(counts, None if edge_pairs is None else edge_pairs + len(edges) * bool(padding_width))
    entries = torch.arange(len(fed), device=ends.device) + (into.starts[sources] - counts.cumsum(0) + counts)[fed]
    is_reverse = into.columns[entries] == reverses[fed]
    feeding = into.weights[entries] - is_reverse.to(weights.dtype)
    (kept,) = true_places(~is_reverse | (fed >= len(numbers)), len(fed) - len(numbers))
    return Graph(
        atoms,
        edges,
        sources,
        targets,
        over_neighbours=Sum(rows, sources[incoming], weights, (len(atoms), len(atoms))),
        over_incoming=into,
        over_feeding=Sum(fed[kept], into.columns[entries[kept]], feeding[kept], (len(edges), len(edges))),
    )
