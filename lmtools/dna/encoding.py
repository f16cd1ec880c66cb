"""From bases to a model's input. A sequence that is too long keeps its centre."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lmtools.data.tokenizers import end_tokens
from lmtools.dna.sequences import BASES
from lmtools.errors import UsageError
from lmtools.files import value_digest

_PROBE = "GATTACAGGCTTAACCGTCTAGCATGCAAT"


class Encoder:
    """Uses any Hugging Face tokenizer. `max_length` includes the tokens that it puts at the ends."""

    is_fixed = False
    counts_tokens = False  # for a model that drops the padding

    def __init__(self, tokenizer: Any, max_length: int | None) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        if tokenizer.unk_token_id in tokenizer(_PROBE, add_special_tokens=False)["input_ids"]:
            raise UsageError(
                f"the tokenizer reads {_PROBE} as unknown, so it is not for DNA. Name one with --tokenizer."
            )
        self._before, self._after = end_tokens(tokenizer, _PROBE)
        vocabulary = tokenizer.get_vocab()
        self._type = np.uint16 if max(vocabulary.values()) < 1 << 16 else np.int32
        self._bases_in = np.ones(max(vocabulary.values()) + 1, np.int64)
        for token, index in vocabulary.items():
            self._bases_in[index] = 1 if token.startswith(("[", "<")) else max(1, sum(map(str.isalpha, token)))
        self.fingerprint = value_digest([vocabulary, tokenizer(_PROBE + "N" * 12 + _PROBE)["input_ids"], max_length])

    def encode(self, sequences: Sequence[bytes]) -> tuple[list[np.ndarray], np.ndarray]:
        """Each sequence's ids, and how many of its bases were cut."""
        texts = [sequence.decode() for sequence in sequences]
        whole = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)["input_ids"]
        rows, cut = [], np.zeros(len(texts), np.int64)
        for index, ids in enumerate(whole):
            excess = len(self._before) + len(ids) + len(self._after) - self.max_length if self.max_length else 0
            if excess > 0:
                start, end = excess // 2, len(ids) - (excess - excess // 2)
                cut[index] = self._bases_in[ids[:start] + ids[end:]].sum()
                ids = ids[start:end]
            rows.append(np.array(self._before + ids + self._after, self._type))
        return rows, cut

    def pad(self, rows: Sequence[np.ndarray]) -> dict[str, Any]:
        """Pad on the right, as far as the longest row."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.tokenizer.pad_token_id, np.int64)
        ids[mask] = np.concatenate(rows)
        inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask.astype(np.int64))}
        return inputs | ({"token_count": int(lengths.sum())} if self.counts_tokens else {})


class BaseEncoder(Encoder):
    """One token a base, by table, for the CNNs. With `is_fixed`, a short sequence is padded with N on both sides."""

    def __init__(self, tokenizer: Any, max_length: int | None, *, is_fixed: bool) -> None:
        super().__init__(tokenizer, max_length)
        self.is_fixed = is_fixed
        table = np.full(256, tokenizer.unk_token_id, np.uint8)
        table[list(BASES.encode())] = tokenizer.convert_tokens_to_ids(list(BASES))
        self._table = table.tobytes()

    def encode(self, sequences: Sequence[bytes]) -> tuple[list[np.ndarray], np.ndarray]:
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        rows, cut = [], self.cut_bases(lengths)
        if len(set(lengths.tolist())) == 1 and not cut[0] and not self.is_fixed:  # the usual batch, in one call
            return list(np.frombuffer(b"".join(sequences).translate(self._table), np.uint8).reshape(len(cut), -1)), cut
        for sequence, excess in zip(sequences, cut.tolist(), strict=True):
            kept = sequence[excess // 2 :][: self.max_length]
            if self.is_fixed and self.max_length:
                kept = (b"N" * ((self.max_length - len(kept)) // 2) + kept).ljust(self.max_length, b"N")
            rows.append(np.frombuffer(kept.translate(self._table), np.uint8))
        return rows, cut

    def pad(self, rows: Sequence[np.ndarray]) -> dict[str, Any]:
        """Rows of one length get no mask."""
        if len(set(map(len, rows))) > 1:
            return super().pad(rows)
        return {"input_ids": torch.from_numpy(np.concatenate(rows, dtype=np.int64).reshape(len(rows), -1))}

    def cut_bases(self, lengths: np.ndarray) -> np.ndarray:
        return np.maximum(lengths - self.max_length, 0) if self.max_length else np.zeros_like(lengths)
