"""GROVER's encoder (Rong et al. 2020): one stack on atoms and one on directed edges, which give two views of each."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from lmtools.devices import to_device
from lmtools.molecule.chemistry import ATOM_FEATURES, BOND_FEATURES
from lmtools.molecule.graph import Graph, Sum
from lmtools.molecule.prelu import prelu_dropout
from lmtools.nn import dropout

VIEWS = ("from_atom", "from_bond")
_WIDTHS = {"atom": ATOM_FEATURES, "bond": ATOM_FEATURES + BOND_FEATURES}
_FIRST_SLOPE = 0.25
_MOST_DEVIATION = 3
_ACTIVATIONS: dict[str, Any] = {
    "PReLU": nn.PReLU,
    "ReLU": nn.ReLU,
    "LeakyReLU": partial(nn.LeakyReLU, 0.1),
    "tanh": nn.Tanh,
    "SELU": nn.SELU,
    "ELU": nn.ELU,
}


def activation(config: Any) -> nn.Module:
    return _ACTIVATIONS[config.activation]()


def sides(config: Any) -> tuple[str, ...]:
    return ("atom", "bond") if config.embedding_output_type == "both" else (config.embedding_output_type,)


def draw_depths(depth: int, count: int) -> Tensor:
    """A normal draw cut at three deviations and rounded down, so its mean is `depth` - 0.5."""
    limits = depth - _MOST_DEVIATION, depth + _MOST_DEVIATION
    return nn.init.trunc_normal_(torch.empty(count), depth, 1, *limits).floor().long()


class _Hops(nn.Module):
    """The small networks that make each head's query, key and value, as one stack. Each stops at its own depth."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, count, width = config, 3 * config.num_attn_head, config.hidden_size
        self.weight = nn.Parameter(torch.empty(count, width, width))
        self.bias = nn.Parameter(torch.empty(count, width)) if config.bias else None
        self.slopes = nn.Parameter(torch.empty(count)) if config.activation == "PReLU" else None
        self.activation = None if config.activation == "PReLU" else activation(config)

    def forward(self, start: Tensor, messages: Sum) -> list[Tensor]:
        """Each network's result, as (rows, width)."""
        config, count = self.config, len(self.weight)
        depths = draw_depths(config.depth, count) if self.training else torch.full((count,), config.depth)
        depths, order = depths.sort(descending=True, stable=True)
        results, hidden, on_device = [start] * count, start[None], to_device(order, start.device)
        for hop in range(1, int(depths[0])):
            running, going_on = order[: len(depths[depths > hop])], len(depths[depths > hop + 1])
            gathered = messages(hidden).expand(len(running), -1, -1)  # at first, all get the same messages
            hidden = self._update(start, gathered, on_device[: len(running)])
            if going_on < len(running):
                hidden, *done = hidden.split([going_on, *[1] * (len(running) - going_on)])
                for index, result in zip(running[going_on:].tolist(), done, strict=True):
                    results[index] = result.squeeze(0)
        return results

    def _update(self, start: Tensor, gathered: Tensor, running: Tensor) -> Tensor:
        weights = self.weight[running].mT
        summed = gathered @ weights if self.config.dense else torch.baddbmm(start, gathered, weights)
        if self.bias is not None:
            summed = summed + self.bias[running, None]
        if self.activation:
            return dropout(self.activation(summed), self.config.dropout, self.training)
        assert self.slopes is not None
        return prelu_dropout(summed, self.slopes[running], self.config.dropout * self.training)


class _Block(nn.Module):
    def __init__(self, config: Any, features: int | None) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        # The original leaves this out when the features happen to be as wide as the state.
        self.enters = features not in (None, width)
        if features and self.enters:
            self.W_i, self.act_func, self.layernorm = (
                nn.Linear(features, width, config.bias),
                activation(config),
                nn.LayerNorm(width),
            )
        self.hops = _Hops(config)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.output_linear = nn.Linear(width, width, config.bias)
        self.W_o, self.norm = nn.Linear(config.num_attn_head * width, width, config.bias), nn.LayerNorm(width)

    def forward(self, hidden: Tensor, messages: Sum) -> Tensor:
        """Attention runs over the slots of one row, one for each head's networks, and never between rows."""
        heads, drop = self.config.num_attn_head, partial(dropout, rate=self.config.dropout, training=self.training)
        if self.enters:
            hidden = drop(self.layernorm(self.act_func(self.W_i(hidden))))
        slots = self.hops(hidden, messages)
        query, key, value = (
            project(torch.stack(slots[kind * heads : (kind + 1) * heads], 1)).unflatten(2, (heads, -1)).transpose(1, 2)
            for kind, project in enumerate(self.projections)
        )
        weights = drop((query @ key.mT * query.shape[-1] ** -0.5).softmax(-1))
        return drop(self.norm(self._merge((weights @ value).transpose(1, 2).flatten(1))))

    def _merge(self, attended: Tensor) -> Tensor:
        """`output_linear` on each slot and then `W_o` on all, as one matrix."""
        by_slot = self.W_o.weight.unflatten(1, (self.config.num_attn_head, -1))
        bias = self.W_o.bias + (by_slot @ self.output_linear.bias).sum(1) if self.config.bias else None
        return F.linear(attended, (by_slot @ self.output_linear.weight).flatten(1), bias)


class _Embedding(nn.Module):
    def __init__(self, config: Any, features: int) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.W_1, self.act_func = nn.Linear(features + width, 4 * width), activation(config)
        self.W_2, self.norm = nn.Linear(4 * width, width), nn.LayerNorm(width)

    def forward(self, features: Tensor, gathered: Tensor) -> Tensor:
        inner = self.W_1(torch.cat([features, gathered], 1))
        if isinstance(self.act_func, nn.PReLU):
            inner = prelu_dropout(inner[None], self.act_func.weight, self.config.dropout * self.training).squeeze(0)
        else:
            inner = dropout(self.act_func(inner), self.config.dropout, self.training)
        return dropout(self.norm(self.W_2(inner)), self.config.dropout, self.training)


class Encoder(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.node_blocks, self.edge_blocks = (
            nn.ModuleList(_Block(config, None if index else features) for index in range(config.num_mt_block))
            for features in _WIDTHS.values()
        )
        self.embeddings = nn.ModuleDict(
            {f"{side}_{view}": _Embedding(config, _WIDTHS[side]) for side in sides(config) for view in VIEWS}
        )

    def forward(self, graph: Graph) -> dict[str, Tensor]:
        """By name, such as `atom_from_bond`. Those of bonds have a row for each directed edge."""
        atoms, edges = graph.atoms, graph.edges
        for node_block, edge_block in zip(self.node_blocks, self.edge_blocks, strict=True):
            atoms, edges = node_block(atoms, graph.over_neighbours), edge_block(edges, graph.over_feeding)
        neighbours = graph.over_neighbours(atoms)
        gathered: dict[str, Tensor] = {}
        if "atom_from_atom" in self.embeddings:
            gathered |= {"atom_from_atom": neighbours, "atom_from_bond": graph.over_incoming(edges)}
        if "bond_from_atom" in self.embeddings:
            around = (atoms + neighbours).index_select(0, graph.sources) - atoms.index_select(0, graph.targets)
            gathered |= {"bond_from_atom": around, "bond_from_bond": graph.over_feeding(edges)}
        return {
            name: self.embeddings[name](graph.atoms if name.startswith("atom") else graph.edges, values)
            for name, values in gathered.items()
        }


def initialise(module: nn.Module) -> None:
    """As torch's layers initialise themselves."""
    if isinstance(module, nn.Linear | _Hops):
        bound = module.weight.shape[-1] ** -0.5
        for weight in (module.weight, module.bias):
            if weight is not None:
                init.uniform_(weight, -bound, bound)
    if isinstance(module, _Hops) and module.slopes is not None:
        init.constant_(module.slopes, _FIRST_SLOPE)
