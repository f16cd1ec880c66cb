"""Batches of people: which genotypes are hidden, which are predicted, and how cases are augmented."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from lmtools.data.batches import Batch, Epoch, Examples
from lmtools.errors import UsageError
from lmtools.genotype.args import BatchArgs
from lmtools.genotype.calls import UNKNOWN
from lmtools.genotype.cohort import Genotypes
from lmtools.genotype.data import Data

_FIRST_LENGTH = 64
_MOST_EXAMPLES = 1 << 20  # in an epoch of context mode, unless there are more people
_COVARIATE_NOISE = 0.1


def make_batches(data: Data, mode: str, args: BatchArgs) -> dict[str, Examples]:
    """By split. A batch has the model's "inputs", the "truth" of each row of logits, and a "shift" to add to them."""
    if args.gradual_length and mode != "masked":
        raise UsageError("--gradual_length needs --mode masked.")
    if mode == "masked" and not args.mask_frac:
        raise UsageError("--mode masked needs a --mask_frac above 0.")
    if args.augment_data and not (data.trait and len(data.trait.classes) == 2):
        raise UsageError("--augment_data needs a --target with cases and controls. Choose the cases with --case.")
    batches = {}
    for name, split in data.splits.items():
        if data.trait:
            people = _People(split, data.labels[name], data.covariates[name], args)
            batches[name] = people.balanced() if name == "train" and args.augment_data else people.as_they_are()
        elif name != "train":
            batches[name] = Examples(len(split), partial(_for_evaluation, split, args.eval_mask_frac))
        elif mode == "masked":
            batches[name] = Examples(len(split), partial(_masked, split, args))
        else:  # so that an epoch predicts each genotype once, on average
            rounds = min(math.ceil(len(data.sites) / args.targets_per_person), max(1, _MOST_EXAMPLES // len(split)))
            batches[name] = Examples(len(split) * rounds, partial(_with_targets, split, args))
    return batches


def hidden_cells(people: np.ndarray, sites: int, share: float) -> np.ndarray:
    """These rows of `default_rng(0).random((everyone, sites)) < share`: the same in every run and for the baseline."""
    streams = (np.random.PCG64(0).advance(int(person) * sites) for person in people)
    return np.stack([np.random.Generator(stream).random(sites) < share for stream in streams])


def _batch(dosages: np.ndarray, hidden: np.ndarray, predicted: np.ndarray) -> Batch:
    cells = np.stack(np.divmod(np.flatnonzero(predicted & (dosages != UNKNOWN)), dosages.shape[1]), 1)
    inputs = {
        "genotypes": torch.from_numpy(np.maximum(dosages, hidden * np.uint8(UNKNOWN))),
        "cells": torch.from_numpy(cells),
    }
    truth = torch.from_numpy(dosages[tuple(cells.T)]).long()
    return {"inputs": inputs, "truth": truth, "shift": torch.zeros(3), "counts": {"targets": len(cells)}}


def _for_evaluation(split: Genotypes, share: float, people: np.ndarray, epoch: Epoch) -> Batch:
    hidden = hidden_cells(people, len(split.rows), share)
    return _batch(split.select(people).dosages(), hidden, hidden)


def _masked(split: Genotypes, args: BatchArgs, people: np.ndarray, epoch: Epoch) -> Batch:
    dosages = split.select(people).dosages(
        slice(_FIRST_LENGTH << min(epoch.number, 40) if args.gradual_length else None)
    )
    length = dosages.shape[1]
    hidden = np.stack([epoch.rng(person).permutation(length) for person in people]) < math.ceil(args.mask_frac * length)
    return _batch(dosages, hidden, hidden)


def _with_targets(split: Genotypes, args: BatchArgs, examples: np.ndarray, epoch: Epoch) -> Batch:
    """A target need not be hidden: it is never in its own view."""
    dosages = split.select(examples % len(split)).dosages()
    sites, count = dosages.shape[1], min(dosages.shape[1], args.targets_per_person)
    draws = epoch.uniform_rows(examples, 2 + count + sites)
    hidden = draws[:, -sites:] < draws[:, :1] * args.mask_frac
    # One target from each of `count` stretches. Those differ in length, so they start at a random site.
    bounds = np.arange(count + 1) * sites // count
    targets = (draws[:, 1:2] * sites).astype(int) + bounds[:-1] + (draws[:, 2:-sites] * np.diff(bounds)).astype(int)
    predicted = np.zeros(dosages.shape, bool)
    predicted[np.arange(len(examples))[:, None], targets % sites] = True
    return _batch(dosages, hidden, predicted)


@dataclass(frozen=True)
class _People:
    split: Genotypes
    labels: np.ndarray
    covariates: np.ndarray
    args: BatchArgs

    def as_they_are(self) -> Examples:
        return Examples(len(self.split), self._plain)

    def balanced(self) -> Examples:
        """Controls and cases in turn. The rarer class counts as the cases."""
        controls, cases = sorted((np.flatnonzero(self.labels == label) for label in (0, 1)), key=len, reverse=True)
        pairs = min(len(controls), round(self.args.augment_mult * len(cases)))
        return Examples(2 * pairs, partial(self._augmented, controls, cases))

    def _plain(self, people: np.ndarray, epoch: Epoch) -> Batch:
        inputs = {"genotypes": self.split.select(people).dosages(), "covariates": self.covariates[people]}
        return {
            "inputs": {name: torch.from_numpy(values) for name, values in inputs.items()},
            "truth": torch.from_numpy(self.labels[people]),
            "shift": torch.zeros(1),
            "counts": {"targets": len(people)},
        }

    def _augmented(self, controls: np.ndarray, cases: np.ndarray, examples: np.ndarray, epoch: Epoch) -> Batch:
        pairs, is_case = np.divmod(examples, 2)
        controls = np.roll(controls, epoch.rng(0, 0).integers(len(controls)))  # other controls in each epoch
        batch = self._plain(np.where(is_case, cases[pairs % len(cases)], controls[pairs]), epoch)
        dosages, covariates = (batch["inputs"][name].numpy() for name in ("genotypes", "covariates"))
        sites = dosages.shape[1]
        altered = math.ceil(self.args.augment_frac * sites)
        for row in np.flatnonzero(is_case & (pairs >= len(cases))):
            rng = epoch.rng(examples[row])
            if rng.random() < 0.5:
                dosages[row, rng.integers(sites - altered + 1) + np.arange(altered)] = UNKNOWN
            else:
                dosages[row, rng.choice(sites, altered, replace=False)] = rng.integers(3, size=altered)
            covariates[row] += rng.normal(0, _COVARIATE_NOISE, covariates.shape[1])
        # With the balancing's log odds added in training, the model's own logits keep the true prevalence.
        return batch | {"shift": -torch.from_numpy(np.bincount(self.labels)).float().log()}
