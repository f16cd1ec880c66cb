"""UniLM (Dong et al. 2019): one BERT, in which the source sees itself and the target sees what precedes it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import BertConfig, PreTrainedModel
from transformers import initialization as init
from transformers.activations import ACT2FN
from transformers.utils import ModelOutput

from lmtools.nn import dropout, parts, true_places, wide_linear
from lmtools.text.layers import Cache, Frame, Layer

TASKS = 4  # UniLM's wide tensors have a slice for each of its pretraining tasks; sequence to sequence is the last


class UniLmConfig(BertConfig):
    model_type = "lmtools_unilm"

    max_seq_length: int = 512
    new_segment_ids: bool = False
    s2s_add_segment: bool = False
    s2s_share_segment: bool = False
    s2s_special_token: bool = False
    left_to_right: bool = False
    pos_shift: bool = False
    relax_projection: bool = False
    num_qkv: int = 0
    seg_emb: bool = False
    ffn_type: int = 0
    sentence_oracle: bool = False


def segment_ids(config: Any) -> tuple[int, int, int]:
    """Of the first token, the rest of the source, and the target."""
    if not config.new_segment_ids:
        return 0, 0, 1
    if config.left_to_right:
        return 2, 2, 2
    return ((0, 1, 5) if config.s2s_share_segment else (4, 6, 5)) if config.s2s_add_segment else (4, 4, 5)


def lay_out(config: Any, source_lengths: Tensor, lengths: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Segments as (rows, width), and what each position may see, as (rows, width, width)."""
    at, (first, source, target) = torch.arange(width, device=lengths.device), segment_ids(config)
    in_source = at < source_lengths[:, None]
    visible = (at <= at[:, None]) & (at < lengths[:, None])[:, None]
    segments = torch.where(in_source, torch.where(at == 0, first, source), target)
    return segments, visible if config.left_to_right else visible | in_source[:, None]


@dataclass
class UniLmOutput(ModelOutput):
    logits: Tensor | None = None
    sentence_logits: Tensor | None = None


class _Head(nn.Module):
    def __init__(self, config: Any, outputs: int, slices: int) -> None:
        super().__init__()
        self.config, wide = config, config.hidden_size * slices
        self.transform = parts(
            dense=nn.Linear(config.hidden_size, wide), LayerNorm=nn.LayerNorm(wide, config.layer_norm_eps)
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, hidden: Tensor, weight: Tensor) -> Tensor:
        transformed = self.transform.LayerNorm(ACT2FN[self.config.hidden_act](self.transform.dense(hidden)))
        return wide_linear(transformed[:, -self.config.hidden_size :], weight, self.bias)


class UniLmForMaskedLM(PreTrainedModel):
    config_class = UniLmConfig
    base_model_prefix = "bert"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width, slices = config.hidden_size, TASKS if config.relax_projection else 1
        embeddings = parts(
            word_embeddings=nn.Embedding(config.vocab_size, width),
            position_embeddings=nn.Embedding(config.max_position_embeddings, width),
            token_type_embeddings=nn.Embedding(config.type_vocab_size, width),
            LayerNorm=nn.LayerNorm(width, config.layer_norm_eps),
        )
        layers = nn.ModuleList(Layer(config, index) for index in range(config.num_hidden_layers))
        self.bert = parts(embeddings=embeddings, encoder=parts(layer=layers))
        self.cls = parts(predictions=_Head(config, config.vocab_size, slices))
        if config.sentence_oracle:
            self.cls2, self.secondary_pred_proj = parts(predictions=_Head(config, 2, slices)), nn.Embedding(2, width)
        self.gradient_checkpointing = False
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, Layer):
            depth = module.attention.self.index + 1
            for projection in module.projections:
                init.normal_(projection.weight, std=self.config.initializer_range / (2 * depth) ** 0.5)

    def get_input_embeddings(self) -> nn.Module:
        return self.bert.embeddings.word_embeddings

    def forward(
        self,
        input_ids: Tensor,
        source_lengths: Tensor,
        lengths: Tensor,
        chosen: Tensor | None = None,
        sentences: Tensor | None = None,
        token_count: int | None = None,
    ) -> Any:
        """`input_ids` is padded on the right; `source_lengths` count the two tokens round the source.

        `logits` has a row for each (row, position) in `chosen`, by default for every real token.
        `sentence_logits` are the oracle's, for each (row, position) in `sentences`.
        `token_count`, the sum of `lengths`, saves waiting for a GPU.
        """
        starts = lengths.cumsum(0) - lengths
        places = None if chosen is None else chosen if sentences is None else torch.cat([chosen, sentences])
        wanted = None if places is None else starts[places[:, 0]] + places[:, 1]
        hidden = self.encode(input_ids, source_lengths, lengths, wanted, token_count=token_count)
        if chosen is None or sentences is None:
            return UniLmOutput(self.token_logits(hidden))
        sentence_logits = self.cls2.predictions(hidden[len(chosen) :], self.secondary_pred_proj.weight)
        return UniLmOutput(self.token_logits(hidden[: len(chosen)]), sentence_logits)

    def token_logits(self, hidden: Tensor) -> Tensor:
        return self.cls.predictions(hidden, self.bert.embeddings.word_embeddings.weight)

    def encode(
        self,
        ids: Tensor,
        source_lengths: Tensor,
        lengths: Tensor,
        wanted: Tensor | None,
        cache: Cache | None = None,
        token_count: int | None = None,
    ) -> Tensor:
        """The last layer's states of the real tokens, end to end; or of those `wanted` among them."""
        segments, visible = lay_out(self.config, source_lengths, lengths, ids.shape[1])
        rows, positions = true_places(torch.arange(ids.shape[1], device=ids.device) < lengths[:, None], token_count)
        is_target = (positions >= source_lengths[rows])[:, None]
        frame = Frame(visible[:, None], segments, is_target, rows * ids.shape[1] + positions, cache)
        return self.run_layers(ids[rows, positions], positions, segments[rows, positions], frame, wanted)

    def run_layers(
        self, ids: Tensor, positions: Tensor, segments: Tensor, frame: Frame, wanted: Tensor | None
    ) -> Tensor:
        tables, layers = self.bert.embeddings, self.bert.encoder.layer
        hidden = tables.word_embeddings(ids) + tables.position_embeddings(positions)
        hidden = tables.LayerNorm(hidden + tables.token_type_embeddings(segments))
        hidden = dropout(hidden, self.config.hidden_dropout_prob, self.training)
        for layer in layers:
            inputs = hidden, frame, wanted if layer is layers[-1] else None
            recompute = self.gradient_checkpointing and self.training
            hidden = checkpoint(layer, *inputs, use_reentrant=False) if recompute else layer(*inputs)
        return hidden
