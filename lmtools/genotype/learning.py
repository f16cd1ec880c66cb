"""How the tables learn. It depends on the seed, the step and the training people alone, so all processes agree."""

import copy
import math
from typing import Any

import numpy as np
import torch

from lmtools.devices import to_device
from lmtools.genotype.args import ContextArgs
from lmtools.genotype.calls import UNKNOWN
from lmtools.genotype.cohort import Genotypes
from lmtools.genotype.context import Context, preferences

_MOST_PEOPLE = 16_384  # kept in memory, at three bits a call
_WORDS_AT_ONCE = 32  # of 64 people
_CANDIDATES_AT_ONCE = 4096
_DRAWS_PER_NEWCOMER = 2  # of each kind
_POWERS = np.array([[1.0, 0, 0], [0, 1, 1], [0, 1, 3]])  # 1, the dosage and its square, from the three bits


class ContextLearner:
    """A `Task.after_update`. In each cycle every table has one turn, in which it is renewed and then scored."""

    def __init__(self, train: Genotypes, args: ContextArgs, seed: int) -> None:
        self._args, self._seed = args, seed
        self._panel = np.concatenate(list(map(as_bits, train.sample(_MOST_PEOPLE).site_blocks())))
        self._on_host: Context | None = None  # a copy of tables that are on a GPU, which it would be slow to ask

    def __call__(self, model: Any, state: Any, sum_over_processes: object = None) -> None:
        if not self._args.context_lr:
            return
        args, context, (site_count, _, words) = self._args, model.context, self._panel.shape
        if not context.candidates.is_cpu:
            self._on_host = context = self._on_host or copy.deepcopy(context).cpu()
        rng = np.random.default_rng([self._seed, state.step])
        cycle, turn = divmod(state.step, args.batches_per_cycle)
        first = rng.integers(max(words - _WORDS_AT_ONCE, 0) + 1)
        panel = self._panel[..., first : first + _WORDS_AT_ONCE]
        due = np.arange(turn, site_count, args.batches_per_cycle)
        size = max(1, _CANDIDATES_AT_ONCE // context.candidates.shape[1])
        for sites in (due[start : start + size] for start in range(0, len(due), size)):
            before, known = (table[sites].numpy(force=True) for table in (context.candidates, context.correlations))
            candidates = self._renewed(context, sites, rng) if cycle and not args.fixed_context else before
            measured = correlate(panel[sites], panel[candidates])
            rates = np.where((candidates != before) | (known == 0), 1, args.context_lr * (measured != 0))
            context.candidates[sites] = torch.from_numpy(candidates).to(context.candidates)
            context.correlations[sites] = torch.from_numpy(known + rates * (measured - known)).to(context.correlations)
        if context is not model.context:
            rows = torch.from_numpy(due)
            for table, learned in zip(model.context.buffers(), context.buffers(), strict=True):
                table[to_device(rows, table.device)] = to_device(learned[rows], table.device)

    def _renewed(self, context: Any, sites: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The weakest candidates make way for newcomers. Where too few are found, the old ones stay."""
        candidates, wanted = _tables(context, sites)
        count = math.ceil(candidates.shape[1] * self._args.context_cycle_frac)
        proposals = _proposals(context, sites, _DRAWS_PER_NEWCOMER * count, rng)
        taken = np.concatenate([sites[:, None], candidates, proposals], 1)
        order = taken.argsort(stable=True)
        is_first = np.empty(taken.shape, bool)
        np.put_along_axis(is_first, order, np.diff(np.take_along_axis(taken, order, 1), prepend=-1) != 0, 1)
        is_new = is_first[:, 1 + candidates.shape[1] :]

        rows = np.arange(len(sites))[:, None]
        entering = (~is_new).argsort(stable=True)[:, :count]
        leaving = (wanted - rng.gumbel(size=wanted.shape)).argsort()[:, :count]
        candidates[rows, leaving] = np.where(
            is_new[rows, entering], proposals[rows, entering], candidates[rows, leaving]
        )
        return candidates


def _tables(context: Any, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = torch.from_numpy(sites).long()
    return context.candidates[rows].numpy(force=True), preferences(context.correlations[rows]).numpy(force=True)


def _draw(context: Any, sites: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` candidates of each of these sites, by its table's softmax."""
    candidates, wanted = _tables(context, sites)
    cumulative = torch.from_numpy(wanted).double().softmax(1).cumsum(1)
    chosen = torch.searchsorted(cumulative[:, :-1].contiguous(), torch.from_numpy(rng.random((len(sites), count))))
    return np.take_along_axis(candidates, chosen.numpy(), 1)


def _proposals(context: Any, sites: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """In turn, a candidate's candidate and a random site, nearer ones more often. The first kind alone would soon
    propose only what the table already has."""
    own, (site_count, size) = np.repeat(sites[:, None], count, 1), context.candidates.shape
    distances = np.exp(rng.uniform(np.log(max(size / 2, 1)), np.log(site_count), own.shape)).astype(int)
    strangers = (own + distances * rng.choice([-1, 1], own.shape)) % site_count
    friends = _draw(context, _draw(context, sites, count, rng).ravel(), 1, rng).reshape(own.shape)
    return np.stack([friends, strangers], 2).reshape(len(sites), -1)


def as_bits(dosages: np.ndarray) -> np.ndarray:
    """(people, sites) to (sites, 3, words): who is called, who has a first copy, and who has a second."""
    planes = np.stack([dosages != UNKNOWN, (dosages == 1) | (dosages == 2), dosages == 2]).transpose(2, 0, 1)
    whole_words = np.pad(planes, [(0, 0), (0, 0), (0, -len(dosages) % 64)])
    return np.ascontiguousarray(np.packbits(whole_words, 2)).view(np.uint64)


def correlate(targets: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Pearson's r of each target's bits with its candidates', over the people called at both; 0 if undefined.

    It counts bits, so it is exact on any hardware.
    """
    both = np.bitwise_count(targets[:, None, :, None] & candidates[:, :, None]).sum(-1, dtype=np.int32)
    sums = _POWERS @ both @ _POWERS.T
    (n, y, yy), (x, xy, _), (xx, _, _) = sums.transpose(2, 3, 0, 1)
    spread = np.sqrt((n * xx - x * x) * (n * yy - y * y))
    return np.divide(n * xy - x * y, spread, out=np.zeros_like(spread), where=spread > 0)
