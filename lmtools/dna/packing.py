"""A batch's real tokens in one matrix, with no padding, and attention over them."""

from functools import cached_property
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from lmtools.nn import dropout, true_places


class Packing:
    """Sequences lie end to end, shortest first, so that those of one length form a block that needs no mask."""

    def __init__(self, attention_mask: Tensor, token_count: int | None = None) -> None:
        mask = attention_mask.bool()
        self._lengths, self.order = mask.sum(1).sort(stable=True)
        self.mask = mask[self.order]
        if token_count is None and not self.mask[:, 0].all():
            raise ValueError("the first token of each sequence must be a real one: pad on the right")
        self.rows, self.positions = true_places(self.mask, token_count)
        self.firsts = self._lengths.cumsum(0) - self._lengths

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        """How many sequences there are of each length, and that length."""
        return [(len(list(same)), length) for length, same in groupby(self._lengths.tolist())]

    def pack(self, padded: Tensor) -> Tensor:
        """(sequences, positions, ...) in the batch's order, to (tokens, ...)."""
        return padded[self.order[self.rows], self.positions]

    def pad(self, packed: Tensor) -> Tensor:
        """(tokens, width) to (sequences, positions, width), shortest first."""
        padded = packed.new_zeros(self.mask.numel(), packed.shape[1])
        return padded.index_copy_(0, self.rows * self.mask.shape[1] + self.positions, packed).unflatten(
            0, self.mask.shape
        )

    def unsort(self, by_length: Tensor) -> Tensor:
        return by_length[self.order.argsort()]

    def attend(self, projected: Tensor, heads: int, rate: float) -> Tensor:
        """Self-attention within each sequence, from queries, keys and values side by side to (tokens, width).

        `rate` is the dropout on the weights.
        """
        if not projected.is_cpu:
            return self.attend_padded(projected, heads, rate)
        contexts, sizes = [], [count * length for count, length in self.blocks]
        for (count, length), block in zip(self.blocks, projected.split(sizes), strict=True):
            query, key, value = (part.transpose(1, 2) for part in block.view(count, length, 3, heads, -1).unbind(2))
            if rate:  # the CPU's fused kernel has no dropout
                context = dropout(((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1), rate, True) @ value
            else:
                context = F.scaled_dot_product_attention(query, key, value)
            contexts.append(context.transpose(1, 2).reshape(count * length, -1))
        return torch.cat(contexts)

    def attend_padded(self, projected: Tensor, heads: int, rate: float) -> Tensor:
        """The same in one fused call, which suits a GPU better than a call for each block."""
        query, key, value = self.pad(projected).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        context = F.scaled_dot_product_attention(query, key, value, self.mask[:, None, None], dropout_p=rate)
        return context.transpose(1, 2)[self.rows, self.positions].flatten(1)
