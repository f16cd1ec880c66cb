"""An interatomic potential: a network, the scales that give its output units, and forces as the energy's gradient."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from lmtools.catalyst.graph import Graph
from lmtools.catalyst.painn import PaiNN
from lmtools.catalyst.schnet import SchNet
from lmtools.devices import to_device

NETWORKS = {"schnet": SchNet, "painn": PaiNN}


class PotentialConfig(PreTrainedConfig):
    model_type = "lmtools_potential"

    architecture: str = "painn"
    hidden_channels: int = 32
    num_layers: int = 2
    num_rbf: int = 24
    num_filters: int = 128
    cutoff: float | int = 5.0
    max_neighbors: int = 0
    use_pbc: bool = True
    readout: str = "add"
    shared_layers: bool = False
    direct_forces: bool = False
    has_forces: bool = True

    # Here, not among the weights, since they need float64: float32 steps are 2 meV at 17,000 eV.
    element_energies: list[float] | None = None  # by atomic number
    energy_mean: float | int = 0.0
    energy_std: float | int = 1.0
    forces_std: float | int = 1.0
    elements: list[int] | None = None  # those seen in training, if that is known

    @property
    def distinct_layers(self) -> int:
        return 1 if self.shared_layers else self.num_layers


@dataclass
class PotentialOutput(ModelOutput):
    energy: Tensor | None = None  # eV, in float64
    forces: Tensor | None = None  # eV/Å
    last_hidden_state: Tensor | None = None  # (atoms, hidden_channels)


class PotentialModel(PreTrainedModel):
    config_class = PotentialConfig
    main_input_name = "numbers"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.network: Any = NETWORKS[config.architecture](config)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight)

    @property
    def shared_parameters(self) -> list[tuple[nn.Parameter, int]]:
        """Each with the number of layers that use it. Training divides its gradient by that."""
        shared = self.network.interactions.parameters() if self.config.shared_layers else ()
        return [(parameter, self.config.num_layers) for parameter in shared]

    def forward(self, numbers: Tensor, atom_counts: Tensor, pairs: Tensor, vectors: Tensor, mutual: int) -> Any:
        """The structures lie end to end: see `neighbours.collate`."""
        config, builds_graph = self.config, torch.is_grad_enabled()
        differentiates = config.has_forces and not config.direct_forces
        owners = torch.repeat_interleave(atom_counts, output_size=len(numbers))
        with torch.set_grad_enabled(builds_graph or differentiates):
            vectors = vectors.detach().requires_grad_(differentiates)
            graph = Graph(pairs[0], pairs[1], vectors, vectors.square().sum(1, True).sqrt() / config.cutoff, mutual)
            hidden, shares, forces = self.network(numbers, graph)
            shares = shares[:, 0].double() / (atom_counts[owners] if config.readout == "mean" else 1)
            if differentiates:
                (pulls,) = torch.autograd.grad(shares.sum(), vectors, create_graph=builds_graph)
                forces = pulls.new_zeros(len(numbers), 3).index_add_(0, pairs[0], pulls).index_add_(0, pairs[1], -pulls)
        shares = shares * config.energy_std
        if config.element_energies:
            references = torch.tensor(config.element_energies, dtype=torch.float64)
            shares = shares + to_device(references, shares.device)[numbers]
        energy = shares.new_full(atom_counts.shape, config.energy_mean).index_add_(0, owners, shares)
        forces = forces.to(vectors.dtype) * config.forces_std if config.has_forces else None
        return PotentialOutput(energy, forces, hidden.detach())
