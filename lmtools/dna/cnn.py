"""Convolutional classifiers over single bases: a small one that learns in minutes, and DeepSEA's and Beluga's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import SequenceClassifierOutput

from lmtools.nn import dropout

ALPHABET = "AGCT"  # DeepSEA's order, in which reversing the channels gives the complement
_FIRST_BASE_ID = 5  # the special tokens come first
_PLACES = 20  # on each side of the centre


def _one_hot(input_ids: Tensor, dtype: torch.dtype) -> Tensor:
    """(sequences, positions, 4); N and padding are zeros."""
    return (input_ids[..., None] == torch.arange(4, device=input_ids.device) + _FIRST_BASE_ID).to(dtype)


class _Cnn(PreTrainedModel):
    base_model_prefix = "cnn"

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Conv1d):
            bound = module.weight[0].numel() ** -0.5
            init.uniform_(module.weight, -bound, bound)
            init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.zeros_(module.weight)


class MotifCnnConfig(PreTrainedConfig):
    model_type = "lmtools_motif_cnn"

    motif_widths: list[int] | tuple[int, ...] = (9,)
    motifs_per_width: int = 96
    pool: int = 5
    patterns: int = 64
    pattern_width: int = 3  # in pooled positions
    motif_dropout: float = 0.4
    head_dropout: float = 0.1


SMALL = {"model_type": MotifCnnConfig.model_type}
# With few examples the second layer cannot learn to piece a long motif together from short ones.
SMALL_WIDE = SMALL | {"motif_widths": [9, 15], "motifs_per_width": 48}


class MotifCnnForSequenceClassification(_Cnn):
    """Finds motifs on both strands, then patterns of nearby motifs, and weighs both by where they lie.

    The head reads the best and the mean match of each, so sequences may have any length.
    """

    config_class = MotifCnnConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        if not all(width % 2 for width in (*config.motif_widths, config.pattern_width)):
            raise ValueError("motif_widths and pattern_width must be odd")
        motifs = config.motifs_per_width * len(config.motif_widths)
        self.cnn: Any = nn.ModuleDict(
            {
                "motifs": nn.ModuleList(nn.Linear(4 * width, config.motifs_per_width) for width in config.motif_widths),
                "motif_places": nn.Embedding(2 * _PLACES + 1, motifs),
                "patterns": nn.Linear(config.pattern_width * 2 * motifs, config.patterns),
                "pattern_places": nn.Embedding(2 * _PLACES + 1, config.patterns),
            }
        )
        self.classifier = nn.Linear(2 * (motifs + config.patterns), config.num_labels)
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Any:
        config, cnn = self.config, self.cnn
        is_padded = attention_mask is not None
        mask = torch.ones_like(input_ids[:1]) if attention_mask is None else attention_mask
        lengths = -(-mask.sum(1, keepdim=True) // config.pool)  # in pooled positions

        widest = max(config.motif_widths)
        filters = torch.cat([F.pad(part.weight, [2 * widest - part.in_features // 2] * 2) for part in cnn.motifs])
        filters = torch.cat([filters, filters.flip(1)])  # reversed, a filter is the same motif on the other strand
        matches = F.linear(_windows(_one_hot(input_ids, self.dtype), widest), filters)
        matches = _max_pool(
            matches.masked_fill(mask[..., None] == 0, -torch.inf) if is_padded else matches, config.pool
        )
        positions = torch.arange(matches.shape[1], device=input_ids.device)
        places = _places(positions - (lengths - 1) / 2)
        biases = cnn.motif_places(places) + torch.cat([part.bias for part in cnn.motifs])
        # Squaring lets one good match outweigh many poor ones, which helps to find motifs in few examples.
        motifs = (matches + biases.repeat(1, 1, 2)).relu().square()

        nearby = _windows(dropout(motifs, config.motif_dropout, self.training), config.pattern_width)
        patterns = (cnn.patterns(nearby) + cnn.pattern_places(places)).relu() * (positions < lengths)[..., None]

        best_motifs, best_patterns = (_max_pool(found, len(positions))[:, 0] for found in (motifs, patterns))
        features = [
            best_motifs.unflatten(1, (2, -1)).amax(1),
            motifs.sum(1).unflatten(1, (2, -1)).sum(1) / lengths,
            best_patterns,
            patterns.sum(1) / lengths,
        ]
        logits = self.classifier(dropout(torch.cat(features, 1), config.head_dropout, self.training))
        return SequenceClassifierOutput(logits=logits)


def _windows(values: Tensor, width: int) -> Tensor:
    """(sequences, positions, channels) to the same with each position's neighbours beside it. A matrix product
    over these is a convolution, and on a CPU a quicker one than torch's."""
    channels = values.shape[2]
    return F.pad(values, (0, 0, width // 2, width // 2)).flatten(1).unfold(1, width * channels, channels).contiguous()


def _max_pool(values: Tensor, size: int) -> Tensor:
    """Over the positions of (sequences, positions, channels). Only the 2-d pooling is vectorised in this layout."""
    return F.max_pool2d(values[:, None].permute(0, 3, 1, 2), (1, size), ceil_mode=True).permute(0, 2, 3, 1)[:, 0]


def _places(offsets: Tensor) -> Tensor:
    """Distances from the centre as table rows: fine near the centre, and ever coarser away from it."""
    return (2 * offsets.sign() * offsets.abs().add(1).log2()).round().long().clamp(-_PLACES, _PLACES) + _PLACES


class DeepSeaCnnConfig(PreTrainedConfig):
    """The defaults are DeepSEA's (Zhou and Troyanskaya 2015). Pooling follows each stage but the last."""

    model_type = "lmtools_deepsea_cnn"

    window: int = 1000
    channels: list[int] | tuple[int, ...] = (320, 480, 960)
    dropouts: list[float] | tuple[float, ...] = (0.2, 0.2, 0.5)
    convolutions_per_stage: int = 1
    dropout_before_pooling: bool = False
    kernel_width: int = 8
    pool: int = 4
    hidden_size: int = 925


DEEPSEA = {"model_type": DeepSeaCnnConfig.model_type}
# Zhou et al. 2018.
BELUGA = DEEPSEA | {
    "window": 2000,
    "channels": [320, 480, 640],
    "convolutions_per_stage": 2,
    "dropout_before_pooling": True,
    "hidden_size": 2003,
}


class DeepSeaCnnForSequenceClassification(_Cnn):
    config_class = DeepSeaCnnConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        layers: list[nn.Module] = []
        width, length = 4, config.window
        for stage, (channels, rate) in enumerate(zip(config.channels, config.dropouts, strict=True), 1):
            for _ in range(config.convolutions_per_stage):
                layers += [nn.Conv1d(width, channels, config.kernel_width), nn.ReLU()]
                width, length = channels, length - config.kernel_width + 1
            ending: list[nn.Module] = [nn.Dropout(rate)]
            if stage < len(config.channels):
                ending.insert(config.dropout_before_pooling, nn.MaxPool1d(config.pool))
                length //= config.pool
            layers += ending
        if length < 1:
            raise ValueError(f"a window of {config.window} bases is too short for these convolutions")
        self.cnn = nn.Sequential(*layers, nn.Flatten(), nn.Linear(width * length, config.hidden_size), nn.ReLU())
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Any:
        if input_ids.shape[1] != self.config.window:
            raise ValueError(f"this network reads exactly {self.config.window} bases, not {input_ids.shape[1]}")
        return SequenceClassifierOutput(logits=self.classifier(self.cnn(_one_hot(input_ids, self.dtype).mT)))
