"""Training examples: how pairs are cut to length, framed, and masked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lmtools.data.batches import Epoch
from lmtools.text.args import ExampleArgs
from lmtools.text.wordpieces import token_id

FRAME_TOKENS = 3
_MOST_SENTENCES = 20


@dataclass(frozen=True)
class Layout:
    """The ids that frame and mask an example."""

    opening: int
    source_end: int
    end: int
    mask: int
    target_start: int | None  # with pos_shift
    continues_word: np.ndarray  # for each id
    budget: int  # for a source and its target

    @classmethod
    def of(cls, config: Any, tokenizer: Any) -> "Layout":
        frame = ("[S2S_CLS]", "[S2S_SEP]") if config.s2s_special_token else ("[CLS]", "[SEP]")
        opening, source_end, end, mask = (
            token_id(tokenizer, name, "the layout") for name in (*frame, "[SEP]", "[MASK]")
        )
        start = token_id(tokenizer, "[S2S_SOS]", "--pos_shift") if config.pos_shift else None
        pieces = [tokenizer.id_to_token(index) or "" for index in range(tokenizer.get_vocab_size())]
        continues = np.array([piece.startswith("##") for piece in pieces])
        return cls(opening, source_end, end, mask, start, continues, config.max_seq_length - FRAME_TOKENS)

    def kept_lengths(self, source: Any, target: Any, args: ExampleArgs) -> tuple[Any, Any]:
        """For lengths or arrays of them. Neither side is ever emptied."""
        extra = int(self.target_start is not None)
        lengths = [source, target + extra]
        floors = [(0, args.max_len_a), (1, args.max_len_b and max(args.max_len_b, 1 + extra))]
        floors += {"": [], "a": [(0, 1)], "b": [(1, 1 + extra)]}[args.trunc_seg]
        for side, floor in floors:
            if floor:
                lengths[side] = np.minimum(lengths[side], np.maximum(floor, self.budget - lengths[1 - side]))
        target = np.minimum(lengths[1], np.maximum(self.budget - lengths[0], max(self.budget // 2, 1 + extra)))
        return np.minimum(lengths[0], self.budget - target), target - extra


class Laid(NamedTuple):
    """Examples as the model gets them."""

    ids: np.ndarray  # padded on the right with 0
    source_lengths: np.ndarray  # with the two frame tokens
    lengths: np.ndarray
    chosen: np.ndarray  # rows of (example, position)
    labels: np.ndarray
    cut_in_front: np.ndarray

    def sentences(self, row: int, starts: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions and labels of the oracle's sentences that begin within what is left of a source."""
        offsets = starts - self.cut_in_front[row]
        kept = np.flatnonzero((offsets >= 0) & (offsets < self.source_lengths[row] - 2))[:_MOST_SENTENCES]
        return offsets[kept] + 1, labels[kept]


def lay_out_pairs(
    sources: Sequence[Any], targets: Sequence[Any], layout: Layout, args: ExampleArgs, keys: np.ndarray, epoch: Epoch
) -> Laid:
    """What is random about a pair depends on the epoch and its key, and not on the other pairs."""
    whole_sources, whole_targets = (np.array(list(map(len, side))) for side in (sources, targets))
    kept_sources, kept_targets = layout.kept_lengths(whole_sources, whole_targets, args)
    fronts = np.zeros(len(keys), int)
    for row in () if args.always_truncate_tail else np.flatnonzero(whole_sources > kept_sources):
        fronts[row] = epoch.rng(keys[row]).binomial(whole_sources[row] - kept_sources[row], 0.5)

    between = [layout.source_end] if layout.target_start is None else [layout.source_end, layout.target_start]
    source_lengths, lengths = kept_sources + 2, kept_sources + len(between) + kept_targets + 2
    ids = np.zeros((len(keys), lengths.max()), np.int64)
    sizes = (values.tolist() for values in (fronts, kept_sources, kept_targets))
    for tokens, source, target, front, in_source, in_target in zip(ids, sources, targets, *sizes, strict=True):
        tokens[1 : 1 + in_source] = source[front : front + in_source]
        tokens[1 + in_source + len(between) :][:in_target] = target[:in_target]
    rows, at = np.arange(len(keys)), np.arange(ids.shape[1])
    ids[:, 0], ids[rows, lengths - 1] = layout.opening, layout.end
    ids[rows[:, None], source_lengths[:, None] + np.arange(len(between)) - 1] = between

    is_candidate = (at >= source_lengths[:, None]) & (at < lengths[:, None])
    if layout.target_start is not None:  # each position predicts the next
        chosen = np.argwhere(is_candidate[:, :-1] & is_candidate[:, 1:])
        return Laid(ids, source_lengths, lengths, chosen, ids[chosen[:, 0], chosen[:, 1] + 1], fronts)
    if args.mask_source_words:
        is_candidate |= (at > 0) & (at < source_lengths[:, None] - 1)
    return Laid(ids, source_lengths, lengths, *_mask(ids, lengths, is_candidate, layout, args, keys, epoch), fronts)


def _mask(
    ids: np.ndarray,
    lengths: np.ndarray,
    is_candidate: np.ndarray,
    layout: Layout,
    args: ExampleArgs,
    keys: np.ndarray,
    epoch: Epoch,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the candidates whose random turns come first, and alter `ids` there. Returns the places and labels."""
    turns, fates, strangers = epoch.uniform_rows(keys, 3 * ids.shape[1]).reshape(*ids.shape, 3).transpose(2, 0, 1)
    wanted = (args.mask_prob * (is_candidate.sum(1) - 1)).round().astype(int)
    counts = np.minimum(np.maximum(wanted, 1), args.max_pred or ids.shape[1])
    if args.mask_whole_word or args.skipgram_prb:
        for row, key in enumerate(keys):
            continues = layout.continues_word[ids[row]]
            is_candidate[row] = _spans(is_candidate[row], continues, counts[row], args, epoch.rng(key, 1))
    must_end = turns[:, 0] < args.mask_prob_eos  # the opening token has no use for its turn
    turns = np.where(is_candidate, turns, np.inf)
    turns[must_end, lengths[must_end] - 1] = -1
    chosen = (turns <= np.sort(turns)[np.arange(len(ids)), counts - 1, None]).nonzero()

    labels, fate, any_token = ids[chosen], fates[chosen], (strangers[chosen] * len(layout.continues_word)).astype(int)
    ids[chosen] = np.where(fate < 0.8, layout.mask, np.where(fate < 0.9, any_token, labels))
    return np.stack(chosen, 1), labels


def _spans(
    is_candidate: np.ndarray, continues: np.ndarray, count: int, args: ExampleArgs, rng: np.random.Generator
) -> np.ndarray:
    """Which of one example's candidates are covered by random spans, drawn until they cover `count`."""
    is_covered, is_candidate = np.zeros_like(is_candidate), np.append(is_candidate, False)  # a stop beyond the end
    for start in rng.permutation(np.flatnonzero(is_candidate)).tolist():
        if is_covered.sum() >= count:
            break
        if not is_covered[start]:
            is_covered[_span(start, is_candidate, continues, args, rng)] = True
    return is_covered


def _span(
    start: int, is_candidate: np.ndarray, continues: np.ndarray, args: ExampleArgs, rng: np.random.Generator
) -> slice:
    size = rng.integers(2, args.skipgram_size + 1) if rng.random() < args.skipgram_prb else 1
    end = start + 1
    while is_candidate[end] and (end < start + size or (args.mask_whole_word and continues[end])):
        end += 1
    while args.mask_whole_word and continues[start] and is_candidate[start - 1]:
        start -= 1
    return slice(start, end)
