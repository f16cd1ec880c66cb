"""The encoder under GROVER's heads, for pretraining or for properties; and an ensemble of such models."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from lmtools.molecule import encoder
from lmtools.molecule.chemistry import DESCRIPTORS, MOTIFS
from lmtools.molecule.encoder import VIEWS, sides
from lmtools.molecule.graph import make_graph, mean_by_molecule
from lmtools.nn import dropout, true_places

_MOST_DEVIATIONS = 5  # a feature is cut off here: one giant molecule should not give a giant prediction


class GroverConfig(PreTrainedConfig):
    model_type = "lmtools_grover"

    kind: str = "pretrain"  # or classification, or regression
    hidden_size: int = 64
    depth: int = 4
    num_attn_head: int = 2
    num_mt_block: int = 1
    activation: str = "PReLU"
    bias: bool = False
    dense: bool = False
    dropout: float | int = 0.0
    embedding_output_type: str = "both"
    padding_width: int = 0  # 4 for weights that the original trained: see `make_graph`

    atom_contexts: int = 2
    bond_contexts: int = 2

    outputs: int = 1
    ffn_num_layers: int = 2
    ffn_hidden_size: int | None = None
    self_attention: bool = False
    attn_hidden: int = 4
    attn_out: int = 128
    extra_features: int = 0  # with the descriptors, which come last
    descriptors: bool = False


@dataclass
class GroverOutput(ModelOutput):
    """The first axis of each is the two views."""

    logits: Tensor | None = None  # (2, molecules, outputs); measurements are standardised
    context_logits: dict[str, Tensor] | None = None  # by side: (2, atoms or bonds, contexts)
    motif_logits: dict[str, Tensor] | None = None  # by side: (2, molecules, motifs)


class _PropertyHead(nn.Module):
    def __init__(self, config: Any, inputs: int) -> None:
        super().__init__()
        sizes = [inputs, *[config.ffn_hidden_size or config.hidden_size] * (config.ffn_num_layers - 1), config.outputs]
        self.config, self.layers = config, nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.act_func = encoder.activation(config) if config.ffn_num_layers > 1 else nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            hidden = layer(dropout(self.act_func(hidden) if index else hidden, self.config.dropout, self.training))
        return hidden


class GroverModel(PreTrainedModel):
    config_class = GroverConfig
    main_input_name = "atoms"
    feature_scale: Tensor  # the training set's means, then its deviations
    label_scale: Tensor

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.encoder = encoder.Encoder(config)
        if config.kind == "pretrain":
            # A bond's head reads its two edges side by side.
            sizes = {"atom": (width, config.atom_contexts), "bond": (2 * width, config.bond_contexts)}
            names = {f"{side}_{view}": side for side in sides(config) for view in VIEWS}
            self.context_heads = nn.ModuleDict({name: nn.Linear(*sizes[side]) for name, side in names.items()})
            self.motif_heads = nn.ModuleDict({name: nn.Linear(width, len(MOTIFS)) for name in names})
        else:
            if config.self_attention:
                inner = config.attn_hidden
                self.readout = nn.Sequential(
                    nn.Linear(width, inner, False), nn.Tanh(), nn.Linear(inner, config.attn_out, False)
                )
            pooled = width * (config.attn_out if config.self_attention else 1)
            self.heads = nn.ModuleList(_PropertyHead(config, pooled + config.extra_features) for _ in VIEWS)
            for name, size in (("feature_scale", config.extra_features), ("label_scale", config.outputs)):
                self.register_buffer(name, torch.stack([torch.zeros(size), torch.ones(size)]))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        encoder.initialise(module)

    def encode(
        self, atoms: Tensor, bonds: Tensor, ends: Tensor, atom_counts: Tensor, edge_pairs: int | None = None, **_: Any
    ) -> dict[str, Tensor]:
        embeddings = self.encoder(make_graph(atoms, bonds, ends, atom_counts, self.config.padding_width, edge_pairs))
        return {
            name: rows[: len(atoms) if name.startswith("atom") else 2 * len(bonds)] for name, rows in embeddings.items()
        }

    def forward(
        self,
        atoms: Tensor,
        bonds: Tensor,
        ends: Tensor,
        atom_counts: Tensor,
        bond_counts: Tensor,
        features: Tensor | None = None,
        edge_pairs: int | None = None,
        most_atoms: int | None = None,
    ) -> Any:
        """The molecules lie end to end. `ends` has each bond's two atoms, and `features` a row for each molecule.

        The last two save waiting for a GPU: the sum of the atoms' squared degrees, and the largest of `atom_counts`.
        """
        embeddings = self.encode(atoms, bonds, ends, atom_counts, edge_pairs)
        if self.config.kind == "pretrain":
            return self.pretraining_heads(embeddings, atom_counts, bond_counts)
        extra = [] if features is None else [self.scale_features(features)]
        pooled = (self._read_out(embeddings[f"atom_{view}"], atom_counts, most_atoms) for view in VIEWS)
        return GroverOutput(
            torch.stack([head(torch.cat([rows, *extra], 1)) for head, rows in zip(self.heads, pooled, strict=True)])
        )

    def pretraining_heads(self, embeddings: dict[str, Tensor], atom_counts: Tensor, bond_counts: Tensor) -> Any:
        pooled, contexts, motifs = mean_pooled(embeddings, atom_counts, bond_counts), {}, {}
        for side in sides(self.config):
            heads: Any = {name: head for name, head in self.context_heads.items() if name.startswith(side)}
            contexts[side] = torch.stack(
                [head(embeddings[name].reshape(-1, head.weight.shape[1])) for name, head in heads.items()]
            )
            motifs[side] = torch.stack([self.motif_heads[name](pooled[name]) for name in heads])
        return GroverOutput(context_logits=contexts, motif_logits=motifs)

    def _read_out(self, atoms: Tensor, counts: Tensor, most: int | None) -> Tensor:
        if not self.config.self_attention:
            return mean_by_molecule(counts, len(atoms))(atoms)
        is_real = torch.arange(most or int(counts.max()), device=counts.device) < counts[:, None]
        padded = atoms.new_zeros(*is_real.shape, atoms.shape[1]).index_put(true_places(is_real, len(atoms)), atoms)
        return (self.readout(padded).masked_fill(~is_real[..., None], -torch.inf).softmax(1).mT @ padded).flatten(1)

    def scale_features(self, features: Tensor) -> Tensor:
        """A missing feature becomes the training mean."""
        scaled = ((features - self.feature_scale[0]) / self.feature_scale[1]).nan_to_num()
        if self.config.descriptors:
            own = torch.arange(scaled.shape[1], device=scaled.device) >= scaled.shape[1] - len(DESCRIPTORS)
            scaled = torch.where(own, scaled.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), scaled)
        return scaled

    def standardised(self, labels: Tensor) -> Tensor:
        return (labels - self.label_scale[0]) / self.label_scale[1]

    def predictions(self, logits: Tensor) -> Tensor:
        """The mean of the two views: probabilities, or measurements in their own units."""
        if self.config.kind == "classification":
            return logits.float().sigmoid().mean(0)
        return logits.float().mean(0) * self.label_scale[1] + self.label_scale[0]


def mean_pooled(embeddings: dict[str, Tensor], atom_counts: Tensor, bond_counts: Tensor) -> dict[str, Tensor]:
    counts = {"atom": atom_counts, "bond": 2 * bond_counts}
    totals = {name.partition("_")[0]: len(rows) for name, rows in embeddings.items()}
    means = {side: mean_by_molecule(counts[side], total) for side, total in totals.items()}
    return {name: means[name.partition("_")[0]](rows) for name, rows in embeddings.items()}


class GroverEnsembleConfig(PreTrainedConfig):
    model_type = "lmtools_grover_ensemble"

    members: int = 1


class GroverEnsemble(PreTrainedModel):
    """Models that train side by side, each with weights of its own. It is saved as their folders, member-N."""

    config_class = GroverEnsembleConfig

    def __init__(self, config: Any, members: Any = ()) -> None:
        super().__init__(config)
        self.members: Any = nn.ModuleList(members)

    def forward(self, shares: list[tuple[int, dict[str, Tensor]]]) -> list[Any]:
        """The output of each (member's index, its inputs)."""
        return [self.members[index](**inputs) for index, inputs in shares]

    def save_pretrained(self, folder: str | Path, **options: Any) -> None:
        self.config.save_pretrained(folder)
        for index, member in enumerate(self.members):
            member.save_pretrained(Path(folder, f"member-{index}"), **options)

    @classmethod
    def from_pretrained(cls, name: str | Path, *_: Any, output_loading_info: bool = False, **options: Any) -> Any:
        config = options.pop("config", None) or cls.config_class.from_pretrained(name, revision=options.get("revision"))
        folders = [
            Path(options.get("subfolder") or "", f"member-{index}").as_posix() for index in range(config.members)
        ]
        options["output_loading_info"] = True
        loaded = [GroverModel.from_pretrained(name, **options | {"subfolder": folder}) for folder in folders]
        ensemble = cls(config, [member for member, _ in loaded]).eval()
        faults = {kind: [key for _, report in loaded for key in report[kind]] for kind in loaded[0][1]}
        return (ensemble, faults) if output_loading_info else ensemble
