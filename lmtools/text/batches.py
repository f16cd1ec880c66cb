"""Batches of pairs: padded to their longest, grouped by length, and masked afresh in each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from lmtools.data.batches import Batch, Epoch, Examples
from lmtools.data.cache import Entry
from lmtools.data.splits import SPLITS
from lmtools.errors import UsageError, listed
from lmtools.text.args import ExampleArgs
from lmtools.text.data import Data, Split
from lmtools.text.generator import Generator
from lmtools.text.layout import Layout, lay_out_pairs
from lmtools.text.wordpieces import tokenised

_MASKING_FLAGS = ("mask_prob_eos", "mask_source_words", "mask_whole_word", "skipgram_prb")


def make_batches(data: Data, generator: Generator, args: ExampleArgs) -> dict[str, Examples]:
    """By split, and as "valid sample" what validates during training. Evaluation's example is a distinct source."""
    for name in ("mask_prob", "mask_prob_eos", "skipgram_prb"):
        if getattr(args, name) > 1:
            raise UsageError(f"--{name} is {getattr(args, name)}; it must be at most 1.")
    if args.skipgram_prb and args.skipgram_size < 2:
        raise UsageError("--skipgram_prb needs a --skipgram_size of 2 or more.")
    if generator.model.config.pos_shift and (given := [f"--{name}" for name in _MASKING_FLAGS if getattr(args, name)]):
        raise UsageError(f"--pos_shift masks nothing, so it cannot go with {listed(given)}.")
    batches = {}
    for name, split in data.splits.items():
        tokens = tokenised(split, generator.tokenizer, data.args.tokenized_input)
        pairs = _Pairs(split, SPLITS.index(name), tokens, generator.layout, args, data.args.has_sentence_oracle)
        if name == "train":
            lengths = (tokens.lengths("source") + tokens.lengths("target"))[split.rows]
            batches[name] = Examples(len(split), pairs.for_training, lengths=lengths)
        else:
            batches[name] = pairs.by_source()
        if name == "valid":
            batches["valid sample"] = replace(pairs, split=split.sample(data.args.valid_sources)).by_source()
    return batches


def _places(positions: Sequence[np.ndarray]) -> torch.Tensor:
    rows = np.repeat(np.arange(len(positions)), [len(some) for some in positions])
    return torch.from_numpy(np.stack([rows, np.concatenate(positions)], 1))


@dataclass(frozen=True)
class _Pairs:
    split: Split
    split_number: int
    tokens: Entry
    layout: Layout
    args: ExampleArgs
    has_oracle: bool

    def for_training(self, examples: np.ndarray, epoch: Epoch) -> Batch:
        return self._collate(self.split.rows[examples], epoch)

    def by_source(self) -> Examples:
        return Examples(len(self.split.by_source), self._for_evaluation)

    def _for_evaluation(self, sources: np.ndarray, epoch: Epoch) -> Batch:
        groups = [self.split.by_source[source] for source in sources]
        firsts = np.array([rows[0] for rows in groups])
        # The loss takes each source's first target, so that a batch stays the size that was asked for.
        batch = self._collate(firsts, epoch)
        batch["sources"] = [torch.from_numpy(ids.astype(np.int64)) for ids in self.tokens.ragged("source", firsts)]
        return batch | {"origins": torch.tensor([[self.split_number, row] for row in firsts.tolist()])}

    def _collate(self, rows: np.ndarray, epoch: Epoch) -> Batch:
        sources, targets = (self.tokens.ragged(side, rows) for side in ("source", "target"))
        laid = lay_out_pairs(sources, targets, self.layout, self.args, rows, epoch)
        inputs = {
            "input_ids": torch.from_numpy(laid.ids),
            "source_lengths": torch.from_numpy(laid.source_lengths),
            "lengths": torch.from_numpy(laid.lengths),
            "chosen": torch.from_numpy(laid.chosen),
            "token_count": int(laid.lengths.sum()),
        }
        labels = torch.from_numpy(laid.labels)
        batch: Batch = {"inputs": inputs, "labels": labels, "counts": {"targets": len(labels)}}
        if self.has_oracle and epoch.training:
            starts, marks = (
                self.tokens.ragged("sentence_starts", rows),
                self.split.entry.ragged("sentence_labels", rows),
            )
            positions, kept = zip(*map(laid.sentences, range(len(rows)), starts, marks), strict=True)
            inputs["sentences"], batch["sentence_labels"] = _places(positions), torch.from_numpy(np.concatenate(kept))
            batch["counts"]["sentences"] = len(batch["sentence_labels"])
        return batch
