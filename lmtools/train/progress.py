"""How far a run has come: all of the loop's state that is not a tensor. It is stored as JSON."""

import math
from dataclasses import dataclass, field
from typing import Any

from lmtools.train.task import State
from lmtools.train.update import Update


@dataclass
class Progress:
    total_steps: int
    step: int = 0
    epoch: int = 0
    position: int = 0  # updates made in this epoch
    scores: list[float | None] = field(default_factory=list)  # lower is better; None is undefined
    validated_step: int = 0
    best_step: int | None = None
    skipped_in_a_row: int = 0
    unlogged: dict[str, float] = field(default_factory=dict)  # sums since the last log entry

    def state(self, **more: Any) -> State:
        scores = tuple(math.inf if score is None else score for score in self.scores)
        return State(step=self.step, total_steps=self.total_steps, epoch=self.epoch, scores=scores, **more)

    def advance(self) -> None:
        self.step += 1
        self.position += 1

    def add_outcome(self, update: Update) -> None:
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if update.skipped else 0
        values = {"skipped": 1} if update.skipped else {"made": 1, **update.means, "grad_norm": update.grad_norm}
        for name, value in values.items():
            self.unlogged[name] = self.unlogged.get(name, 0) + value
        if math.isfinite(update.grad_norm):
            self.unlogged["largest"] = max(self.unlogged.get("largest", 0), update.grad_norm)

    def take_unlogged(self) -> dict[str, Any]:
        """Means over the updates made since the last log entry, the number skipped, and the largest norm of all."""
        sums, self.unlogged = self.unlogged, {}
        made, others = (
            sums.pop("made", 0),
            {"skipped": sums.pop("skipped", 0), "largest_grad_norm": sums.pop("largest", None)},
        )
        return {name: total / made for name, total in sums.items()} | others

    def add_score(self, score: float) -> bool:
        """Note a validation, and say whether it is the best so far."""
        self.scores.append(score if math.isfinite(score) else None)
        self.validated_step = self.step
        is_best = self.scores[-1] is not None and self.validations_since_best() == 0
        if is_best:
            self.best_step = self.step
        return is_best

    def validations_since_best(self) -> int:
        defined = [score for score in self.scores if score is not None]
        return len(self.scores) - 1 - self.scores.index(min(defined)) if defined else 0
