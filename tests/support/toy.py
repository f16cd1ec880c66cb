"""A tiny recipe that starts quickly, with flags that make it misbehave on cue."""

import os
import signal
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from lmtools import DataSummary, Examples, Output, Run, Task, Term, TrainArgs, UsageError, flag, make_optimizer, parse

DEFAULTS = TrainArgs(
    output_dir=Path("run"), batch_size=4, max_steps=20, lr=0.02, log_every=3, eval_every=4, save_every=5
)


@dataclass(kw_only=True)
class Args:
    rows: int = flag("Training examples.", 37)
    valid_rows: int = flag("Validation examples.", 11)
    width: int = flag("Hidden units.", 16)
    dropout: float = flag("Dropout rate.", 0.0)
    carry: bool = flag("Let each step depend on the one before.", False)
    data_seed: int = flag("Stands for the content of the data.", 0, may_change=True)
    run_ahead: bool = flag("Learn each update's outcome late, as on a GPU.", False, may_change=True)
    loss_scale: float | None = flag("Scale the loss, from this value on, as fp16 does.")
    anchored: bool = flag("Decay towards the initial weights.", False)
    at: str | None = flag("step:N, valid:N, write:N or seal:N: when the last process misbehaves.", may_change=True)
    do: str = flag("A signal's name, stop, error, nan or spike.", "SIGKILL", may_change=True)


class Model(nn.Sequential):
    def __init__(self, width=16, dropout=0.0):
        super().__init__(nn.Linear(5, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 3))

    def save_pretrained(self, folder):
        save_file(self.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text("{}")


def make_data(rows, seed):
    """Inputs, and targets of which a varying number are missing."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(rows, 5))
    targets = np.tanh(inputs[:, :3] + inputs[:, 2:])
    targets[:, 1:][rng.random((rows, 2)) < 0.5] = np.nan
    return torch.tensor(inputs).float(), torch.tensor(targets).float()


def make_batches(rows, seed):
    inputs, targets = make_data(rows, seed)

    def collate(indices, epoch):
        counts = {"labels": int((~targets[indices].isnan()).sum())}
        return {"ids": torch.tensor(indices), "inputs": inputs[indices], "targets": targets[indices], "counts": counts}

    return Examples(rows, collate)


def main(argv=None):
    args, training = parse(Args, DEFAULTS, argv=argv)
    is_last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1

    def misbehave(moment):
        if moment != args.at or not (is_last or moment.startswith(("write", "seal"))):
            return 1.0
        if args.do == "error":
            raise UsageError("row 7 is bad")
        if args.do == "stop":
            (training.output_dir / "STOP").touch()
        if args.do.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[args.do])
        return {"nan": float("nan"), "spike": 1e4}.get(args.do, 1.0)

    def step(model, batch, state):
        training_now = torch.is_grad_enabled()
        factor = misbehave(f"{'step' if training_now else 'valid'}:{state.step}")
        outputs = model(batch["inputs"] + (0 if state.carry is None else state.carry["mean"]))
        errors = (outputs - batch["targets"].nan_to_num()).square() * ~batch["targets"].isnan()
        terms = {"error": Term(errors.sum() * factor, per="labels"), "size": Term(outputs.square().sum(), weight=0.01)}
        return Output(terms, keep={"ids": batch["ids"]}, carry={"mean": outputs.mean()} if args.carry else None)

    if args.at and args.at.startswith(("write", "seal")):
        _misbehave_in_saves(misbehave)
    has_queue = mock.patch("lmtools.train.update.has_queue", lambda device: True) if args.run_ahead else nullcontext()
    with has_queue, Run("toy", training, args) as run:
        if args.loss_scale:
            run._processes.accelerator.scaler = torch.amp.GradScaler("cpu", args.loss_scale)
        fingerprints = {"training data": args.data_seed}
        run.record_data(
            DataSummary(name="toy", task="Fits a curve.", lines=[], fingerprints=fingerprints, simulated=True)
        )
        model = Model(args.width, args.dropout)
        task = Task(
            step,
            metrics=lambda results: {"in_order": float(results["ids"].tolist() == list(range(args.valid_rows)))},
            metric_inputs=lambda results: {"predictions": results["ids"], "references": results["ids"] // 2 * 2},
        )
        valid = make_batches(args.valid_rows, 99) if args.valid_rows else None
        optimizer = make_optimizer(model, training, decay_towards=model.state_dict() if args.anchored else None)
        run.fit(model, task, make_batches(args.rows, args.data_seed), valid, optimizer)
        if valid:
            run.evaluate(model, task, valid, "valid")


def _misbehave_in_saves(misbehave):
    """write: between the weights and the optimizer's state. seal: when all is written, just before the rename."""
    save, replace = torch.save, Path.replace

    def step_of(path):
        return str(path).partition("step-")[2].partition("/")[0]

    def saving(content, path, **options):
        misbehave(f"write:{step_of(path)}")
        save(content, path, **options)

    def replacing(path, target):
        if path.is_dir():
            misbehave(f"seal:{step_of(path)}")
        return replace(path, target)

    torch.save, Path.replace = saving, replacing


if __name__ == "__main__":
    main()
