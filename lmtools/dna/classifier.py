"""A DNA model together with all that is needed to use it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor, nn

from lmtools.data.batches import in_blocks
from lmtools.devices import all_to_device, to_device
from lmtools.dna.encoding import Encoder
from lmtools.dna.labels import Labels
from lmtools.weights import quiet_transformers

MODEL_VERSION = 1


@dataclass(kw_only=True)
class Classifier:
    model: Any  # a transformers model whose forward pass gives `logits`
    encoder: Encoder
    labels: Labels
    pos_weight: float
    average_strands: bool
    window: int  # the usual length of the training sequences, which variant scoring repeats
    fingerprint: str = ""
    adapters: Any = None  # peft's wrapper of `model`, under LoRA

    def scores(self, logits: Tensor) -> Tensor:
        """Logits as log-odds for each output, without the inflation from `pos_weight`; or as measurements."""
        logits = logits.detach().float()
        if self.labels.kind == "regression":
            std, mean = to_device(torch.tensor([self.labels.std, self.labels.mean]), logits.device)
            return logits * std + mean
        if self.labels.kind == "binary":
            return logits - math.log(self.pos_weight)
        logits = logits - self.class_weights(logits.device).log()
        others = logits[:, None] + torch.full_like(logits[0], -torch.inf).diag()
        return logits - others.logsumexp(2)

    def class_weights(self, device: torch.device) -> Tensor:
        """Of two classes, the second is the positive one."""
        return to_device(torch.tensor([1.0] * (len(self.labels.classes) - 1) + [self.pos_weight]), device)

    def merge_strands(self, scores: Tensor) -> Tensor:
        """Average the first half of the rows with the second: as probabilities, like DeepSEA's predictor."""
        pairs = scores.unflatten(0, (2, -1))
        if self.labels.kind == "regression":
            return pairs.mean(0)
        return F.logsigmoid(pairs).logsumexp(0) - F.logsigmoid(-pairs).logsumexp(0)

    def rows_to_keep(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """What evaluation gathers for the metrics: one row of `scores` and `targets` for each example."""
        if self.model.training:
            return {}
        scores = self.scores(logits)
        if self.average_strands:
            scores, targets = self.merge_strands(scores), targets[: len(targets) // 2]
        return {"scores": scores, "targets": self.compact_targets(targets)}

    def compact_targets(self, targets: Tensor) -> Tensor:
        """Measurements in their own units; otherwise small integers, with -1 for what is missing."""
        if self.labels.kind == "regression":
            return self.scores(targets)
        return targets.nan_to_num(-1).to(torch.int8 if self.labels.kind == "binary" else torch.int16)

    def values(self, scores: np.ndarray) -> np.ndarray:
        """Scores as users read them: probabilities or measurements."""
        return scores.astype(float) if self.labels.kind == "regression" else expit(scores.astype(float))

    @torch.no_grad()
    def run(self, sequences: Sequence[bytes], batch_size: int, *, embed: bool = False) -> tuple[Tensor, np.ndarray]:
        """Scores, or with `embed` the output layer's input, for each sequence as it is; and how many bases were cut."""
        rows, cut = self.encoder.encode(sequences)
        results, seen = [], []
        hook = output_layer(self.model).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        try:
            for batch in in_blocks(rows, batch_size):
                inputs = self.encoder.pad(batch)
                logits = self.model(**all_to_device(inputs, self.model.device)).logits
                features = seen.pop()
                if features.ndim == 3:  # a causal model scores every token, and keeps the last
                    features = features[torch.arange(len(features)), inputs["attention_mask"].sum(1) - 1]
                results.append((features if embed else self.scores(logits)).cpu())
        finally:
            hook.remove()
        return torch.cat(results), cut

    def save(self, folder: Path) -> None:
        """Write a model folder. Adapters are merged in, so that it loads without peft."""
        model = copy.deepcopy(self.adapters).merge_and_unload() if self.adapters else self.model
        model.config.dna = {
            "version": MODEL_VERSION,
            "labels": asdict(self.labels),
            "pos_weight": self.pos_weight,
            "average_strands": self.average_strands,
            "max_length": self.encoder.max_length,
            "window": self.window,
        }
        self.encoder.tokenizer.init_kwargs.pop("tokenizer_file", None)  # a local path
        with quiet_transformers():
            model.save_pretrained(folder)
            self.encoder.tokenizer.save_pretrained(folder)


def output_layer(model: Any) -> nn.Linear:
    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    in_body = set(model.base_model.modules())
    return next(m for m in reversed(linears) if m.out_features == model.config.num_labels and m not in in_body)
