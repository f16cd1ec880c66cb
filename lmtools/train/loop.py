"""The training loop: update, log, validate, save, until the run is done or asked to stop."""

import math
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

from lmtools.console import counted, notice, say
from lmtools.data.batches import Batches, Epoch, in_blocks
from lmtools.errors import UsageError, listed, shown
from lmtools.train.args import TrainArgs
from lmtools.train.evaluation import Evaluator
from lmtools.train.feed import Pass, feed
from lmtools.train.heap import keeping_freed_memory
from lmtools.train.hooks import Validation, asks_to_stop
from lmtools.train.monitor import Monitor
from lmtools.train.processes import Processes
from lmtools.train.progress import Progress
from lmtools.train.schedules import Schedule, plateau_cuts
from lmtools.train.snapshot import Snapshot, copy_weights
from lmtools.train.stopping import Reason, Stopper
from lmtools.train.task import State, Task
from lmtools.train.update import Learner, Update

DEFAULT_EPOCHS = 10
DEFAULT_LEAST_STEPS = 1000
MOST_STEPS_BETWEEN_VALIDATIONS = 5000
MOST_SKIPS_IN_A_ROW = 100


def training_epoch(number: int, args: TrainArgs, processes: Processes) -> Epoch:
    return Epoch(
        number=number,
        seed=args.seed,
        training=True,
        batch_size=args.batch_size,
        passes=args.gradient_accumulation_steps,
        rank=processes.rank,
        world_size=processes.count,
    )


def steps_in_an_epoch(train: Batches | None, valid: Batches | None, args: TrainArgs, processes: Processes) -> int:
    """Also refuses splits that cannot serve the flags."""
    if train is None:
        raise UsageError("there is no training split. Name one with --train, or use --eval_only.")
    if valid is None and (args.patience or args.lr_scheduler == "plateau"):
        raise UsageError("--patience and the plateau schedule need validation data. Name some with --valid.")
    passes = processes.share(len(train.plan(training_epoch(0, args, processes))))
    if len(set(passes)) > 1:
        raise ValueError(f"training plans must be equally long on all processes, not {passes}: pad them with Filler")
    if not passes[0]:
        raise UsageError("the training split has no examples.")
    return math.ceil(passes[0] / args.gradient_accumulation_steps)


def planned_steps(args: TrainArgs, epoch_steps: int) -> int:
    limits = [limit for limit in (args.max_steps, math.ceil((args.epochs or 0) * epoch_steps)) if limit]
    return min(limits, default=max(DEFAULT_EPOCHS * epoch_steps, DEFAULT_LEAST_STEPS))


def criterion(args: TrainArgs, task: Task) -> tuple[str, int]:
    """The score that picks the best model, and the sign that makes lower better."""
    name = args.best_metric or task.maximize or task.minimize
    mode = args.best_mode or {"loss": "min", task.minimize: "min", task.maximize: "max"}.get(name)
    if mode is None:
        raise UsageError(f"--best_metric {name} needs --best_mode min or --best_mode max.")
    return name, 1 if mode == "min" else -1


@dataclass(kw_only=True)
class Loop:
    args: TrainArgs
    processes: Processes
    task: Task
    train: Batches
    valid: Batches | None
    learner: Learner
    snapshot: Snapshot
    progress: Progress
    epoch_steps: int
    schedule: Schedule
    stop: Callable[[State], bool] | None
    evaluator: Evaluator
    monitor: Monitor
    stopper: Stopper
    save: Callable[[], None]
    _is_stopped_by_hook: bool = False
    _latest_lr: float | None = None

    def run(self) -> Reason | None:
        """Train to the end and return None, or return why the run was interrupted."""
        heap = keeping_freed_memory() if self.processes.device.type == "cpu" else nullcontext()
        with heap, closing(self._windows()) as windows:
            uninterrupted = self._validate_if_due()  # the last sitting may have stopped in mid-validation
            while uninterrupted and not self._is_done():
                uninterrupted = self._update(next(windows)) and self._validate_if_due()
                if uninterrupted and self.progress.step % self.args.save_every == 0:
                    self._note(self.learner.catch_up())
                    self.save()
        self._note(self.learner.catch_up())
        self.save()
        if uninterrupted:
            return None
        return next(filter(None, self.processes.share(self.stopper.reason())), Reason("the stop file"))

    def _windows(self) -> Generator[list[Pass], None, None]:
        """The passes of each update, epoch after epoch. An epoch's last update may be short."""
        args, progress, size = self.args, self.progress, self.args.gradient_accumulation_steps
        while True:
            epoch = training_epoch(progress.epoch, args, self.processes)
            keys = self.train.plan(epoch)[progress.position * size :]
            with closing(feed(self.train, keys, epoch, self.processes.device, args.num_workers)) as passes:
                yield from in_blocks(passes, size)
            progress.epoch, progress.position = progress.epoch + 1, 0
            self.learner.carries.clear()

    def _update(self, passes: list[Pass]) -> bool:
        """Make one update, unless some process has been asked to stop."""
        progress = self.progress
        counts: dict[str, float] = {}
        for item in passes:
            for name, count in item.batch["counts"].items():
                counts[name] = counts.get(name, 0) + (0 if item.is_filler else count)
        # The request to stop rides along with the counts, which saves a round trip.
        totals = self.processes.sum({**counts, "": self.stopper.reason() is not None})
        if totals.pop(""):
            return False

        state = progress.state(counts=totals)
        self._note(self.learner.update(passes, state, self.schedule(state)))
        progress.advance()
        self.stopper.made_progress = True
        if progress.step % self.args.log_every == 0 or progress.step == progress.total_steps:
            self._note(self.learner.catch_up())
            values = progress.take_unlogged() | {"lr": self._latest_lr, "epoch": progress.epoch}
            self.monitor.log_training(progress.step, values, self.learner.model)
        return True

    def _note(self, outcomes: list[Update]) -> None:
        for update in outcomes:
            self.progress.add_outcome(update)
            self.monitor.advance(update.counts, update.means["loss"])
            self._latest_lr = update.lr
            if self.progress.skipped_in_a_row >= MOST_SKIPS_IN_A_ROW:
                raise UsageError(
                    f"{MOST_SKIPS_IN_A_ROW} updates in a row were skipped, the last with gradient norm "
                    f"{update.grad_norm:g}. Start a new run with a higher --skip_grad_norm or a lower --lr."
                )

    def _validate_if_due(self) -> bool:
        """Validate if it is time to; False if that was interrupted."""
        progress, model = self.progress, self.learner.model
        every = self.args.eval_every or min(self.epoch_steps, MOST_STEPS_BETWEEN_VALIDATIONS)
        is_due = progress.step % every == 0 or progress.step == progress.total_steps
        if self.valid is None or not is_due or progress.validated_step == progress.step:
            return True
        self._note(self.learner.catch_up())
        with self.learner.ema.applied():
            evaluation = self.evaluator(model, self.task, self.valid, progress.state(), self.stopper.reason)
            if evaluation is None:
                return False
            name, sign = criterion(self.args, self.task)
            if name not in evaluation.scores:
                raise UsageError(f"--best_metric {shown(name)} is not among {listed(evaluation.scores, 20)}.")
            is_best = progress.add_score(sign * evaluation.scores[name])
            if is_best and self.args.final_model == "best":
                self.snapshot.best = copy_weights(model)
        self.monitor.log_validation(progress.step, evaluation.scores, is_best)
        mode: Any = "min" if sign > 0 else "max"
        seen = Validation(step=progress.step, epoch=progress.epoch, scores=evaluation.scores, metric=name, mode=mode)
        self._is_stopped_by_hook = self.processes.on_main(lambda: asks_to_stop(seen))
        if progress.best_step is None and len(progress.scores) == 1:
            notice(f"{name} is undefined on the validation data. While it stays so, the last model is the one kept.")
        return True

    def _is_done(self) -> bool:
        progress = self.progress
        if self._is_stopped_by_hook:
            say(f"Stopping at step {progress.step}, as the program that watches the validations asks.")
            return True
        if self.args.patience and (waited := progress.validations_since_best()) >= self.args.patience:
            say(f"Stopping early at step {progress.step}: no gain in {counted(waited, 'validation')}.")
            return True
        if self.args.plateau_cuts and plateau_cuts(progress.state(), self.args) >= self.args.plateau_cuts:
            say(f"Stopping at step {progress.step}: the rate has been cut {counted(self.args.plateau_cuts, 'time')}.")
            return True
        return progress.step >= progress.total_steps or bool(self.stop and self.stop(progress.state()))
