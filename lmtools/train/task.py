"""The contract between a recipe and the loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from lmtools.data.batches import Batch
from lmtools.report.sections import Section

Results = Mapping[str, Any]  # the mean of each term, "loss", "examples", and each kept array over the whole split


@dataclass(frozen=True)
class Term:
    """Part of a loss. `total` is a sum: the loop divides it by the count `per`, taken over the whole update."""

    total: Tensor
    per: str = "examples"  # a key of batch["counts"]
    weight: float = 1.0  # 0 only reports it


@dataclass(frozen=True)
class Output:
    terms: Mapping[str, Term]
    keep: Mapping[str, Tensor] = field(default_factory=dict)  # rows to gather in evaluation
    carry: Any = None  # tensors, nested as you like, that the same pass of the next update finds in `state.carry`


@dataclass(frozen=True, kw_only=True)
class State:
    """Where training stands. It is the same on all processes, except `carry`."""

    step: int  # updates made so far
    total_steps: int
    epoch: int = 0
    counts: Mapping[str, float] = field(default_factory=dict)  # of this update, over all processes
    scores: Sequence[float] = ()  # of each validation so far, negated if need be so that lower is better
    carry: Any = None  # detached; None at the start of an epoch or an evaluation


@dataclass(frozen=True)
class Task:
    step: Callable[[nn.Module, Batch, State], Output]
    metrics: Callable[[Results], Mapping[str, float]] | None = None
    minimize: str = "loss"
    maximize: str | None = None  # if set, this picks the best model instead
    # For learned state that is no gradient's. The last argument sums a tensor over the processes.
    after_update: Callable[[nn.Module, State, Callable[[Tensor], Tensor]], None] | None = None
    # What `--metric` may ask for, under the names that `evaluate` uses: predictions, references and so on.
    metric_inputs: Callable[[Results], Mapping[str, Any]] | None = None
    report: Callable[[Results], Sequence[Section]] | None = None


class TermSums:
    """Adds up terms over passes, without waiting for the device."""

    def __init__(self) -> None:
        self._terms: dict[str, Term] = {}
        self.totals: dict[str, Tensor] = {}

    def add(self, terms: Mapping[str, Term]) -> None:
        self._terms |= terms
        for name, term in terms.items():
            total = term.total.detach().float()
            self.totals[name] = self.totals[name] + total if name in self.totals else total

    def recipe(self) -> dict[str, tuple[str, float]]:
        """Each term's `per` and weight."""
        return {name: (term.per, term.weight) for name, term in self._terms.items()}


def term_means(
    totals: Mapping[str, Any], counts: Mapping[str, float], recipe: Mapping[str, tuple[str, float]]
) -> dict[str, Any]:
    """The loss, and each term's mean if there are several. A term with nothing to count is 0."""
    means = {name: totals[name] / (counts[per] or 1) for name, (per, _) in recipe.items()}
    loss = sum(weight * means[name] for name, (_, weight) in recipe.items() if weight)
    return {"loss": loss} | {name: mean for name, mean in means.items() if name != "loss" and len(means) > 1}
