"""Evaluation that counts each example once: no padding, no collective per batch, one gathering at the end."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import nn

from lmtools.data.batches import Batches, Epoch, Filler, Rows
from lmtools.devices import Readback, has_queue
from lmtools.train.args import TrainArgs
from lmtools.train.extra_metrics import ExtraMetrics
from lmtools.train.feed import feed, seed_pass
from lmtools.train.processes import Processes
from lmtools.train.task import Results, State, Task, TermSums, term_means

_EVALUATION = -1  # stands for the step in a pass's seed, so that every validation draws the same noise
_BATCHES_SENT_TOGETHER = 16


@dataclass
class _Shard:
    totals: Counter[str]
    counts: Counter[str]
    recipe: dict[str, tuple[str, float]]
    kept: dict[str, Rows]

    def add(self, totals: Readback, kept: Readback) -> None:
        self.totals.update({name: float(total) for name, total in totals.result().items()})
        for name, rows in kept.result().items():
            self.kept.setdefault(name, Rows()).append(
                (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy(force=True)
            )


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    results: Results  # with the kept rows on the main process only


@dataclass(frozen=True)
class Evaluator:
    args: TrainArgs
    processes: Processes
    extra_metrics: ExtraMetrics

    def __call__(
        self, model: nn.Module, task: Task, batches: Batches, state: State, interrupted: Callable[[], Any] = bool
    ) -> Evaluation | None:
        """Score a split; None if `interrupted()` came true on any process."""
        shard = self._run(model, task, batches, state, interrupted)
        shards = [one for one in self.processes.share(shard and replace(shard, kept={})) if one]
        if shard is None or len(shards) < self.processes.count:
            return None
        means = _means(shards)
        results = means | gathered(shard.kept, self.processes)

        def score() -> dict[str, float]:
            return means | dict(task.metrics(results) if task.metrics else {}) | self.extra_metrics(task, results)

        return Evaluation(self.processes.on_main(score), results)

    @torch.no_grad()  # not inference mode: a model may take gradients of its own, as for forces
    def _run(
        self, model: nn.Module, task: Task, batches: Batches, state: State, interrupted: Callable[[], Any]
    ) -> _Shard | None:
        args, processes = self.args, self.processes
        epoch = Epoch(
            number=0,
            seed=args.seed,
            training=False,
            batch_size=args.eval_batch_size or args.batch_size,
            rank=processes.rank,
            world_size=processes.count,
        )
        keys = [key for key in batches.plan(epoch) if not isinstance(key, Filler)]
        shard, carry = _Shard(Counter(), Counter(), {}, {}), None
        queued: list[tuple[Readback, Readback]] = []  # a GPU's batch is read once it has the next to get on with
        model.eval()
        with closing(feed(batches, keys, epoch, processes.device, args.num_workers)) as passes:
            for index, item in enumerate(passes):
                if interrupted():
                    return None
                seed_pass(processes.device, args.seed, _EVALUATION, index * processes.count + processes.rank)
                output = task.step(model, item.batch, replace(state, counts=item.batch["counts"], carry=carry))
                carry, sums = output.carry, TermSums()
                sums.add(output.terms)
                shard.counts.update(item.batch["counts"])
                shard.recipe |= sums.recipe()
                queued.append((Readback(sums.totals, processes.device), Readback(output.keep, processes.device)))
                if len(queued) > has_queue(processes.device):
                    shard.add(*queued.pop(0))
        for last in queued:
            shard.add(*last)
        return shard


def _means(shards: list[_Shard]) -> dict[str, float]:
    whole = _Shard(Counter(), Counter(), {}, {})
    for shard in shards:
        whole.totals.update(shard.totals)
        whole.counts.update(shard.counts)
        whole.recipe |= shard.recipe
    return {"examples": int(whole.counts["examples"])} | term_means(whole.totals, whole.counts, whole.recipe)


def gathered(kept: dict[str, Rows], processes: Processes) -> dict[str, np.ndarray]:
    """All processes' rows on the main one. They travel in parts, since sending makes several copies."""
    if processes.count == 1:
        return {name: rows.array() for name, rows in kept.items()}
    lengths = processes.share({name: len(rows.sizes) for name, rows in kept.items()})
    wholes = {name: Rows() for by_name in lengths for name in by_name}
    for name, whole in wholes.items():
        own = np.split(kept[name].array(), np.cumsum(kept[name].sizes)[:-1]) if name in kept else []
        for start in range(0, max(by_name.get(name, 0) for by_name in lengths), _BATCHES_SENT_TOGETHER):
            # Batches were dealt out in turn, so taking them back in turn restores the split's order.
            turns = zip_longest(*processes.collect(own[start : start + _BATCHES_SENT_TOGETHER]))
            for batch in (batch for turn in turns for batch in turn if batch is not None):
                whole.append(batch)
    return {name: whole.array() for name, whole in wholes.items() if processes.is_main}
