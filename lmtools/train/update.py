"""One update: accumulate over passes and processes, then clip and step, or skip.

On a GPU the host never waits for the update that it is queuing. The device decides whether to skip, and the host learns
the outcome an update later. So the numbers here are tensors there, and floats elsewhere.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from accelerate.utils import recursively_apply
from torch import nn
from torch.optim import Optimizer

from lmtools.devices import Readback, has_queue
from lmtools.errors import UsageError, listed
from lmtools.train.args import TrainArgs
from lmtools.train.ema import Ema
from lmtools.train.feed import Pass, seed_pass
from lmtools.train.processes import Processes
from lmtools.train.task import State, Task, Term, TermSums, term_means


@dataclass(frozen=True)
class Update:
    counts: Mapping[str, float]
    means: dict[str, float]
    grad_norm: float  # before clipping
    lr: float | None
    skipped: bool


@dataclass(frozen=True)
class _Queued:
    state: State
    lr: float | None
    means: Readback
    verdict: Readback


class Learner:
    """The model, its optimizer and its average, as Accelerate has prepared them."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        task: Task,
        args: TrainArgs,
        processes: Processes,
        average: Mapping[str, torch.Tensor] | None = None,
    ) -> None:
        self._task, self._args, self._processes = task, args, processes
        self._accelerator = processes.accelerator
        if args.gradient_checkpointing:
            _enable_recomputation(model)
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        self._prepared, _ = self._accelerator.prepare(model, optimizer)
        self._optimizer: Any = optimizer  # not Accelerate's wrapper, which would leave skipping to the loss scaler
        self._runs_ahead = has_queue(processes.device) and _can_skip_by_itself(optimizer)
        self._queued: _Queued | None = None
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._shared = list(getattr(model, "shared_parameters", ()))
        self.model = model
        self.ema = Ema(model, args.ema_decay, average)
        self.carries: dict[int, Any] = {}  # from each pass of an update to the same pass of the next

    def update(self, passes: Sequence[Pass], state: State, rate_factor: float) -> list[Update]:
        """Make or queue an update. Returns the outcomes that have become known: its own, or the previous one's."""
        if not self.model.training:
            self._prepared.train()
        for parameter in self._parameters:
            parameter.grad = None
        means = self._accumulate(passes, state)
        known = self.catch_up()  # the device has these passes to get on with

        gradients = self._gradients()
        norm = _total_norm(gradients, as_tensor=self._runs_ahead)
        is_sound = (abs(means["loss"]) < math.inf) & (norm < (self._args.skip_grad_norm or math.inf))
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = None if peak is None else peak * rate_factor
        if self._runs_ahead:
            self._optimizer.found_inf = (~is_sound).float()
        if self._runs_ahead or is_sound:
            self._clip(gradients, norm)
            self._optimizer.step()
        if self._accelerator.scaler is not None:
            self._accelerator.scaler.update()

        outcome = (Readback(values, self._processes.device) for values in (means, {"norm": norm, "is_sound": is_sound}))
        self._queued = _Queued(state, self._optimizer.param_groups[0]["lr"], *outcome)
        if self._task.after_update:
            self._task.after_update(self.model, state, lambda tensor: self._accelerator.reduce(tensor, "sum"))
        return known if self._runs_ahead else self.catch_up()

    def catch_up(self) -> list[Update]:
        """Wait for the update that is still queued, if one is. Only then are the weights fit to score or save."""
        queued, self._queued = self._queued, None
        if queued is None:
            return []
        means = {name: float(mean) for name, mean in queued.means.result().items()}
        verdict, step = queued.verdict.result(), queued.state.step + 1
        norm, skipped = float(verdict["norm"]), not verdict["is_sound"]
        scale_too_high = self._accelerator.scaler is not None and math.isfinite(means["loss"])
        if not skipped:
            self.ema.update(step)
        elif self._args.skip_grad_norm is None and not scale_too_high:
            raise UsageError(
                f"training diverged at update {step:,}: the loss is {means['loss']:g} and the gradient norm {norm:g}. "
                "Earlier checkpoints are unharmed. Start a new run with a lower --lr, more --warmup_steps, or "
                "--skip_grad_norm."
            )
        return [Update(queued.state.counts, means, norm, queued.lr, skipped)]

    def _accumulate(self, passes: Sequence[Pass], state: State) -> dict[str, Any]:
        processes, sums = self._processes, TermSums()
        for index, item in enumerate(passes):
            seed_pass(processes.device, self._args.seed, state.step, index * processes.count + processes.rank)
            seen = replace(state, carry=self.carries[index]) if index in self.carries else state
            with nullcontext() if index == len(passes) - 1 else self._accelerator.no_sync(self._prepared):
                output = self._task.step(self._prepared, item.batch, seen)
                terms = output.terms
                if item.is_filler:
                    terms = {name: replace(term, total=term.total * 0) for name, term in terms.items()}
                elif output.carry is not None:
                    self.carries[index] = recursively_apply(torch.Tensor.detach, output.carry)
                # DDP averages the gradients over the processes, but these are shares of one sum.
                self._accelerator.backward(_share_of_loss(terms, state.counts, processes.count))
            sums.add(terms)
        totals = processes.sum_on_device(sums.totals) if self._runs_ahead else processes.sum(sums.totals)
        return term_means(totals, state.counts, sums.recipe())

    def _gradients(self) -> list[torch.Tensor]:
        if self._accelerator.scaler is not None:
            self._accelerator.scaler.unscale_(self._optimizer)
        for parameter, users in self._shared:
            if parameter.grad is not None:
                parameter.grad /= users
        return [gradient for parameter in self._parameters if (gradient := parameter.grad) is not None]

    def _clip(self, gradients: list[torch.Tensor], norm: Any) -> None:
        most = self._args.max_grad_norm
        if most and (self._runs_ahead or norm > most):
            factor = most / (norm + 1e-6)
            torch._foreach_mul_(gradients, factor.clamp(max=1) if self._runs_ahead else factor)
        if self._args.max_grad_value:
            nn.utils.clip_grad_value_(self._parameters, self._args.max_grad_value)


def _can_skip_by_itself(optimizer: Optimizer) -> bool:
    """Fused Adam changes nothing while its `found_inf` is 1, which is how torch's loss scaler skips."""
    is_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
    return is_adam and all(group["fused"] for group in optimizer.param_groups)


def _enable_recomputation(model: Any) -> None:
    if not getattr(model, "supports_gradient_checkpointing", False):
        raise UsageError("this model has no --gradient_checkpointing. Use --gradient_accumulation_steps.")
    # transformers has renamed this method.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})


def _share_of_loss(terms: Mapping[str, Term], counts: Mapping[str, float], factor: int) -> torch.Tensor:
    for name, term in terms.items():
        if term.per not in counts:
            raise KeyError(f"the term {name!r} is per {term.per!r}, but the batch counts only: {listed(counts)}")
    shares = [term.total * (factor * term.weight / (counts[term.per] or 1)) for term in terms.values() if term.weight]
    if not shares:
        raise UsageError(f"there is nothing to minimise: {listed(terms)} all have the weight 0.")
    return sum(shares[1:], shares[0])


def _total_norm(gradients: list[torch.Tensor], *, as_tensor: bool) -> Any:
    if gradients[0].is_cpu and not as_tensor:  # there a dot product is several times faster than a norm
        return math.sqrt(sum(float(flat @ flat) for flat in map(torch.flatten, gradients)))
    norm = nn.utils.get_total_norm(gradients)
    return norm if as_tensor else float(norm)
