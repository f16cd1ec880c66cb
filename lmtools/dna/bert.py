"""BERT and GENA-LM classifiers on the fast path: the stock mathematics and weight names, without the wasted work.

Pad tokens are dropped, and the last layer computes only the row that the classifier reads.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import BertConfig, PreTrainedModel
from transformers.activations import ACT2FN
from transformers.modeling_outputs import SequenceClassifierOutput

from lmtools.dna.packing import Packing
from lmtools.nn import dropout, parts


class GenaConfig(BertConfig):
    """GENA-LM's configs call themselves "bert", which makes transformers build the wrong network. Ours do not."""

    model_type = "lmtools_gena"

    pre_layer_norm: bool = True
    last_layer_norm: bool = True


def _norm(config: Any) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)


def _matrix(linear: Any) -> Tensor:
    """A linear layer's weight, with its LoRA adapter if it has one."""
    return linear.weight + linear.get_delta_weight("default") if hasattr(linear, "lora_A") else linear.weight


class _Layer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.config = config
        self.norms_first = getattr(config, "pre_layer_norm", False)
        projections = parts(**{name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = parts(self=projections, output=parts(dense=nn.Linear(width, width)))
        self.intermediate = parts(dense=nn.Linear(width, inner))
        self.output = parts(dense=nn.Linear(inner, width))
        self.activation = ACT2FN[config.hidden_act]
        if self.norms_first:
            self.pre_attention_ln, self.post_attention_ln = _norm(config), _norm(config)
        else:
            self.attention.output["LayerNorm"], self.output["LayerNorm"] = _norm(config), _norm(config)

    def forward(self, hidden: Tensor, packing: Packing, first_only: bool) -> Tensor:
        """(tokens, width) to the same, or to (sequences, width) with `first_only`."""
        config = self.config
        rate = config.attention_probs_dropout_prob if self.training else 0.0
        source = self.pre_attention_ln(hidden) if self.norms_first else hidden
        if first_only:
            hidden, context = hidden[packing.firsts], self._attend_from_first(source, packing, rate)
        else:
            context = packing.attend(self._project(source), config.num_attention_heads, rate)
        hidden = self._add(hidden, context, self.attention.output)
        source = self.post_attention_ln(hidden) if self.norms_first else hidden
        return self._add(hidden, self.activation(self.intermediate.dense(source)), self.output)

    def _project(self, source: Tensor) -> Tensor:
        """Queries, keys and values side by side. As one product, they share the cast and the sum of their gradients."""
        linears = list(self.attention.self.values())
        if any(type(linear) is not nn.Linear for linear in linears):  # adapters
            return torch.cat([linear(source) for linear in linears], 1)
        return F.linear(source, torch.cat([one.weight for one in linears]), torch.cat([one.bias for one in linears]))

    def _add(self, hidden: Tensor, branch: Tensor, output: Any) -> Tensor:
        hidden = hidden + dropout(output.dense(branch), self.config.hidden_dropout_prob, self.training)
        return hidden if self.norms_first else output.LayerNorm(hidden)

    def _attend_from_first(self, source: Tensor, packing: Packing, rate: float) -> Tensor:
        """With one query a sequence, it is cheaper to project that query back than to project every key and value."""
        project, heads = self.attention.self, self.config.num_attention_heads
        key_matrix, value_matrix = (_matrix(part).unflatten(0, (heads, -1)) for part in (project.key, project.value))
        tokens = packing.pad(source)  # (sequences, positions, width)
        query = project.query(tokens[:, 0]).unflatten(1, (heads, -1))  # (sequences, heads, head width)
        query = query * query.shape[-1] ** -0.5
        scores = torch.einsum("shd,hdw->shw", query, key_matrix) @ tokens.mT
        scores = scores + (query * project.key.bias.view(heads, -1)).sum(-1, keepdim=True)
        weights = dropout(scores.masked_fill(~packing.mask[:, None], -torch.inf).softmax(-1), rate, self.training)
        context = torch.einsum("shw,hdw->shd", weights @ tokens, value_matrix)
        return (context + weights.sum(-1, keepdim=True) * project.value.bias.view(heads, -1)).flatten(1)


class FastBertForSequenceClassification(PreTrainedModel):
    """What it saves is a stock BERT, which loads without lmtools."""

    config_class = BertConfig
    base_model_prefix = "bert"
    supports_gradient_checkpointing = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width = config.hidden_size
        embeddings = parts(
            word_embeddings=nn.Embedding(config.vocab_size, width, padding_idx=config.pad_token_id),
            position_embeddings=nn.Embedding(config.max_position_embeddings, width),
            token_type_embeddings=nn.Embedding(config.type_vocab_size, width),
            LayerNorm=_norm(config),
        )
        encoder = parts(layer=nn.ModuleList(_Layer(config) for _ in range(config.num_hidden_layers)))
        if getattr(config, "last_layer_norm", False):
            encoder["last_layer_ln"] = _norm(config)
        self.bert = parts(embeddings=embeddings, encoder=encoder, pooler=parts(dense=nn.Linear(width, width)))
        self.classifier = nn.Linear(width, config.num_labels)
        self.gradient_checkpointing = False
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.bert.embeddings.word_embeddings

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool = False,
        token_count: int | None = None,
    ) -> Any:
        """With `output_hidden_states`, `hidden_states` has the last layer's state of every token.

        `token_count`, the sum of the mask, saves waiting for a GPU.
        """
        config, encoder = self.config, self.bert.encoder
        packing = Packing(torch.ones_like(input_ids) if attention_mask is None else attention_mask, token_count)
        hidden = self._embed(input_ids, token_type_ids, packing)
        for layer in encoder.layer:
            inputs = hidden, packing, layer is encoder.layer[-1] and not output_hidden_states
            recompute = self.gradient_checkpointing and self.training
            hidden = checkpoint(layer, *inputs, use_reentrant=False) if recompute else layer(*inputs)
        if "last_layer_ln" in encoder:
            hidden = encoder.last_layer_ln(hidden)

        first = packing.unsort(hidden[packing.firsts] if output_hidden_states else hidden)
        rate = config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout
        logits = self.classifier(dropout(self.bert.pooler.dense(first).tanh(), rate, self.training))
        states = (packing.unsort(packing.pad(hidden)),) if output_hidden_states else None
        return SequenceClassifierOutput(logits=logits, hidden_states=states)

    def _embed(self, input_ids: Tensor, token_type_ids: Tensor | None, packing: Packing) -> Tensor:
        tables = self.bert.embeddings
        types = tables.token_type_embeddings
        hidden = tables.word_embeddings(packing.pack(input_ids))
        hidden = hidden + (types.weight[0] if token_type_ids is None else types(packing.pack(token_type_ids)))
        hidden = tables.LayerNorm(hidden + tables.position_embeddings(packing.positions))
        return dropout(hidden, self.config.hidden_dropout_prob, self.training)


class GenaForSequenceClassification(FastBertForSequenceClassification):
    config_class = GenaConfig
