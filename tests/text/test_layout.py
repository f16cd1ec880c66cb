from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lmtools import Epoch
from lmtools.text import ExampleArgs
from lmtools.text.layout import lay_out_pairs
from lmtools.text.model import UniLmConfig, lay_out
from tests.support.text import VOCABULARY, ids_of, layout_of, reference

LAYOUT = layout_of(UniLmConfig())
EPOCH = Epoch(number=0, seed=0, training=True, batch_size=1)


def draw(source, target, seed=0, layout=LAYOUT, **flags):
    laid = lay_out_pairs([source], [target], layout, ExampleArgs(**flags), np.array([seed]), EPOCH)
    one = {"ids": laid.ids[0], "source_length": laid.source_lengths[0], "chosen": laid.chosen[:, 1]}
    return SimpleNamespace(**one, labels=laid.labels, sentences=partial(laid.sentences, 0))


def unmasked(example):
    ids = example.ids.copy()
    ids[example.chosen] = example.labels
    return ids.tolist()


@pytest.mark.parametrize("case", reference("layout")["train"])
def test_training_layouts_match_unilms(case):
    flags = dict(case["flags"])
    config = UniLmConfig(max_seq_length=12, left_to_right=flags.pop("mode", "") == "l2r", **flags)
    example = draw(ids_of(case["source"]), ids_of(case["target"]), layout=layout_of(config), max_pred=8)
    length = np.count_nonzero(case["input_ids"])
    if config.pos_shift:
        assert (example.chosen.tolist(), example.labels.tolist()) == (case["predict_positions"], case["labels"])
        assert example.ids.tolist() == case["input_ids"][:length]
    else:
        assert len(example.chosen) == case["n_predictions"] and unmasked(example) == case["input_ids"][:length]
    segments, visible = lay_out(config, torch.tensor([example.source_length]), torch.tensor([length]), 12)
    assert segments[0, :length].tolist() == case["segment_ids"][:length]
    assert ["".join(map(str, row)) for row in visible[0, :length].int().tolist()] == case["attention_mask"][:length]


@pytest.mark.parametrize("case", reference("truncation")["cases"])
def test_truncation_matches_unilms_and_never_empties_a_side(case):
    args = ExampleArgs(**{name: case[name] for name in ("max_len_a", "max_len_b", "trunc_seg")})
    kept = layout_of(UniLmConfig(max_seq_length=12)).kept_lengths(case["len_a"], case["len_b"], args)
    assert kept == (
        {"a": (1, 8), "b": (8, 1)}[args.trunc_seg] if "upstream_error" in case else (case["kept_a"], case["kept_b"])
    )


@given(
    st.lists(st.integers(1, 25), min_size=2, max_size=2),
    st.lists(st.integers(0, 9), min_size=2, max_size=2),
    st.sampled_from(["", "a", "b"]),
    st.integers(3, 20),
)
def test_truncation_equals_dropping_one_token_at_a_time(lengths, maxima, side, budget):
    args = ExampleArgs(max_len_a=maxima[0], max_len_b=maxima[1], trunc_seg=side)
    kept = layout_of(UniLmConfig(max_seq_length=budget + 3)).kept_lengths(*lengths, args)
    while sum(lengths) > budget:
        order = [index for index in (0, 1) if 0 < maxima[index] < lengths[index]]
        order += [index for index in (0, 1) if "ab"[index] == side and lengths[index] > 1]
        lengths[[*order, int(lengths[1] >= lengths[0])][0]] -= 1
    assert list(kept) == lengths


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=2, max_size=5),
    st.sampled_from(["mask_source_words", "mask_whole_word", "mask_prob_eos", "always_truncate_tail"]),
    st.booleans(),
)
def test_a_pair_is_cut_and_masked_the_same_in_any_batch(lengths, flag, is_set):
    layout, flags = layout_of(UniLmConfig(max_seq_length=24)), {flag: is_set, "mask_prob": 0.4}
    sources, targets = ([8 + np.arange(pair[side]) for pair in lengths] for side in (0, 1))
    laid = lay_out_pairs(sources, targets, layout, ExampleArgs(**flags), np.arange(len(lengths)), EPOCH)
    for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
        alone, is_own = draw(source, target, row, layout, **flags), laid.chosen[:, 0] == row
        assert np.trim_zeros(laid.ids[row], "b").tolist() == np.trim_zeros(alone.ids, "b").tolist()
        assert laid.chosen[is_own, 1].tolist() == alone.chosen.tolist()
        assert laid.labels[is_own].tolist() == alone.labels.tolist()


def test_a_source_is_cut_at_both_ends_afresh_and_a_target_only_at_its_end():
    short = layout_of(UniLmConfig(max_seq_length=11))
    drawn = [unmasked(draw(range(8, 16), range(24, 32), seed, short, always_truncate_tail=False)) for seed in range(99)]
    assert {tuple(ids[1:5]) for ids in drawn} == {tuple(range(first, first + 4)) for first in range(8, 13)}
    assert {tuple(ids[6:]) for ids in drawn} == {(24, 25, 26, 27, 3)}


@pytest.mark.parametrize("case", reference("masking")["cases"])
def test_masking_matches_unilms(case):
    flags = {name: case[name] for name in ("mask_prob", "max_pred", "mask_source_words")}
    drawn = [draw([8] * case["len_a"], [24] * case["len_b"], seed, **flags).chosen for seed in range(150)]
    assert {len(set(chosen)) for chosen in drawn} == {case["n_predictions"]}
    assert np.unique(drawn).tolist() == case["positions_ever_chosen"]


def test_chosen_tokens_are_masked_replaced_or_kept_at_berts_rates():
    drawn = [draw([8], [24] * 100, seed) for seed in range(100)]
    counts = Counter(np.concatenate([example.ids[example.chosen][example.labels == 24] for example in drawn]))
    rates = [counts[token] / counts.total() for token in (LAYOUT.mask, 24)]
    assert rates == pytest.approx([0.8 + 0.1 / 36, 0.1 + 0.1 / 36], abs=0.015) and len(counts) == 36


def test_spans_whole_words_and_the_end():
    layout = layout_of(UniLmConfig(), [*VOCABULARY, "##x"])

    def chosen(target, **flags):
        return {tuple(sorted(draw([8], target, seed, layout, **flags).chosen - 3)) for seed in range(200)}

    assert {(0, 1, 2), (3, 4, 5)} <= (words := chosen([24, 36, 36, 25, 36, 36], mask_prob=0.5, mask_whole_word=True))
    assert not any(min(positions) < 3 and {3, 4, 5} & set(positions) for positions in words)
    spans = chosen([24] * 4, mask_prob=0.5, skipgram_prb=1, skipgram_size=2)
    assert {span for span in spans if 4 not in span} >= {(0, 1), (1, 2), (2, 3)} and (0, 3) not in spans
    assert chosen([24] * 4, mask_prob=0.1, mask_prob_eos=1) == {(4,)}


@pytest.mark.parametrize("case", reference("masking")["oracle"])
def test_the_oracle_has_unilms_sentences_after_cls_and_the_first_too(case):
    positions, labels = draw([8] * case["len_a"], [24] * case["len_b"]).sentences(
        np.array(case["starts"]), np.array(case["labels"])
    )
    first = int(case["starts"][0] == 0)
    assert (positions - 1).tolist() == [0] * first + case["oracle_positions"]
    assert labels.tolist() == case["labels"][:first] + case["oracle_labels"]
