import json
import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers.optimization import Adafactor

from lmtools import Epoch
from tests.support import runs
from tests.support import toy as recipe
from tests.support.runs import refusal, toy


def plain_loss(model, inputs, targets):
    outputs, known = model(inputs), ~targets.isnan()
    return (outputs[known] - targets[known]).square().mean() + 0.01 * outputs.square().sum() / len(inputs)


def plain_loop(make_optimizer, steps=20, batch_size=4, before_step=lambda model: None, after_step=lambda model: None):
    """The same training, written out with nothing of lmtools' but the order of the examples."""
    torch.manual_seed(0)
    model = recipe.Model()
    optimizer = make_optimizer(model)
    inputs, targets = recipe.make_data(37, 0)
    orders = (Epoch(number=n, seed=0, training=True, batch_size=1).rng().permutation(37) for n in range(steps))
    for rows in [rows for order in orders for rows in torch.tensor(order).split(batch_size)][:steps]:
        optimizer.zero_grad()
        plain_loss(model, inputs[rows], targets[rows]).backward()
        before_step(model)
        optimizer.step()
        after_step(model)
    return model.state_dict()


def adamw(model, decay=0.0):
    matrices, others = ([p for p in model.parameters() if (p.ndim > 1) == wanted] for wanted in (True, False))
    return torch.optim.AdamW([{"params": matrices, "weight_decay": decay}, {"params": others}], 0.02, weight_decay=0)


@pytest.mark.parametrize(
    ("flags", "make_optimizer"),
    [
        ("--weight_decay 0.3", lambda model: adamw(model, 0.3)),
        ("--optimizer adam", lambda model: torch.optim.Adam(model.parameters(), 0.02)),
        ("--optimizer SGD --optimizer_args momentum=0.9", lambda model: torch.optim.SGD(model.parameters(), 0.02, 0.9)),
        ("--optimizer torch.optim:RMSprop", lambda model: torch.optim.RMSprop(model.parameters(), 0.02)),
        (
            "--optimizer adafactor",
            lambda model: Adafactor(model.parameters(), 0.02, relative_step=False, scale_parameter=False),
        ),
        ("--optimizer adafactor --relative_step --scale_parameter", lambda model: Adafactor(model.parameters())),
        (
            "--optimizer adafactor --relative_step --warmup_init",
            lambda model: Adafactor(model.parameters(), warmup_init=True, scale_parameter=False),
        ),
    ],
)
def test_weights_equal_those_of_a_plain_loop(flags, make_optimizer):
    toy(flags)
    torch.testing.assert_close(runs.last_weights("run"), plain_loop(make_optimizer), rtol=0, atol=2e-6)
    losses = [entry["loss"] for entry in runs.log("run", "valid")]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("flags", "clip"),
    [
        ("--max_grad_norm 0.3", lambda model: torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)),
        ("--max_grad_value 0.05", lambda model: torch.nn.utils.clip_grad_value_(model.parameters(), 0.05)),
    ],
)
def test_clipping_is_torchs(flags, clip):
    toy(f"--optimizer sgd {flags}")
    expected = plain_loop(lambda model: torch.optim.SGD(model.parameters(), 0.02), before_step=clip)
    torch.testing.assert_close(runs.last_weights("run"), expected, rtol=0, atol=1e-6)


def test_four_passes_of_8_equal_one_of_32_with_unequal_counts_and_a_short_last_window():
    common = "--rows 75 --max_steps 9 --optimizer sgd --lr 0.2"  # an epoch is 32, 32 and 8 + 3
    toy(f"{common} --batch_size 32 --output_dir one")
    toy(f"{common} --batch_size 8 --gradient_accumulation_steps 4 --output_dir four")
    runs.assert_close("one", "four", 1e-6)
    for single, accumulated in zip(runs.log("one"), runs.log("four"), strict=True):
        assert single == pytest.approx(accumulated, abs=1e-6)


def test_the_average_is_scored_and_kept():
    average, made = {}, []

    def start(model):
        average.update({} if average else {name: value.clone() for name, value in model.state_dict().items()})

    def follow(model):
        made.append(1)
        decay = min(0.6, (1 + len(made)) / (10 + len(made)))
        average.update({name: decay * average[name] + (1 - decay) * now for name, now in model.state_dict().items()})

    toy("--ema_decay 0.6 --final_model last")
    last = plain_loop(adamw, before_step=start, after_step=follow)
    torch.testing.assert_close(runs.last_weights("run"), last, rtol=0, atol=2e-6)
    torch.testing.assert_close(runs.weights("run"), average, rtol=0, atol=2e-6)
    assert runs.log("run", "valid")[-1]["loss"] == runs.metrics("run")["valid"]["loss"]


@pytest.mark.parametrize("fault", ["spike", "nan"])
def test_a_skipped_update_changes_neither_weights_nor_average(fault):
    toy(f"--max_steps 6 --at step:5 --do {fault} --skip_grad_norm 50 --ema_decay 0.9")
    for name in ("model", "ema"):
        before, after = (load_file(f"run/checkpoints/step-{step}/{name}.safetensors") for step in (5, 6))
        torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert [entry["skipped"] for entry in runs.log("run", "train")] == [0, 1]


@pytest.mark.parametrize("ahead", ["", "--run_ahead"])
def test_a_loss_scale_that_overflows_costs_only_skipped_updates(ahead):
    toy(f"--loss_scale 1.7e38 --max_grad_norm 0.3 --at step:0 --do spike --max_steps 6 --log_every 1 {ahead}")
    assert [entry["skipped"] for entry in runs.log("run", "train")] == [1, 0, 0, 0, 0, 0]
    assert torch.load("run/checkpoints/step-6/scaler.pt")["scale"] == pytest.approx(1.7e38 / 2)
    toy("--skip_grad_norm 50 --max_grad_norm 0.3 --at step:0 --do spike --max_steps 6 --output_dir unscaled")
    runs.assert_close("run", "unscaled", 1e-6)


def test_skipping_cannot_go_on_for_ever(capsys):
    assert "100 updates in a row" in refusal(toy, "--skip_grad_norm 1e-9 --max_steps 500 --save_every 500", capsys)


def test_a_loss_that_is_not_finite_ends_the_run_and_spares_the_checkpoints(capsys):
    assert "diverged at update 8" in refusal(toy, "--at step:7 --do nan", capsys)
    assert all(value.isfinite().all() for value in runs.last_weights("run").values())


@pytest.mark.parametrize("batch_size", [1, 4, 11, 50])
def test_evaluation_counts_each_example_once(batch_size):
    toy(f"--batch_size {batch_size} --max_steps 2")
    model = recipe.Model()
    model.load_state_dict(runs.weights("run"))
    scores = runs.metrics("run")["valid"]
    assert (scores["examples"], scores["in_order"]) == (11, 1)
    assert scores["loss"] == pytest.approx(plain_loss(model, *recipe.make_data(11, 99)).item(), abs=1e-6)


def test_early_stopping_keeps_the_best_model():
    toy("--best_metric loss --best_mode max --patience 2 --max_steps 100")
    validations = runs.log("run", "valid")
    assert [entry["step"] for entry in validations] == [4, 8, 12]
    assert runs.metrics("run")["valid"]["loss"] == validations[0]["loss"] > validations[-1]["loss"]


def test_without_validation_the_last_model_is_kept():
    toy("--valid_rows 0")
    torch.testing.assert_close(runs.weights("run"), runs.last_weights("run"), rtol=0, atol=0)


def test_epochs_replace_the_recipes_step_limit():
    toy("--epochs 2.5")
    assert runs.log("run")[-1]["step"] == math.ceil(2.5 * 10)


def test_workers_change_nothing():
    toy("--dropout 0.3 --output_dir alone")
    toy("--dropout 0.3 --num_workers 2 --output_dir helped")
    runs.assert_identical("alone", "helped")


def test_bf16_is_close_to_float32_but_not_equal():
    toy("--output_dir full")
    toy("--mixed_precision bf16 --output_dir half")
    assert 0 < abs(runs.metrics("full")["valid"]["loss"] - runs.metrics("half")["valid"]["loss"]) < 0.01


def test_the_run_folder(capsys):
    toy("--keep_checkpoints 3")
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["step-10", "step-15", "step-20"]
    record = json.loads(Path("run/run.json").read_text())
    assert (record["version"], record["status"], record["flags"]["lr"]) == (1, "finished", 0.02)
    assert record["libraries"]["torch"] == torch.__version__
    assert "simulated" in Path("run/report.html").read_text()
    assert "examples/s" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--optimizer adafaktor", "Did you mean adafactor?"),
        ("--optimizer os:system", "not a subclass"),
        ("--optimizer lbfgs", "recompute the loss"),
        ("--optimizer_args bets=0.9", "bets"),
        ("--relative_step", "needs --optimizer adafactor"),
        ("--optimizer adafactor --relative_step --lr 0.1", "takes no --lr"),
        ("--optimizer adafactor --warmup_init", "needs --relative_step"),
        ("--mixed_precision fp16", "fp16 does not work on cpu"),
        ("--valid_rows 0 --patience 2", "need validation data"),
        ("--best_metric error", "needs --best_mode"),
        ("--gradient_checkpointing", "has no --gradient_checkpointing"),
        ("--report_to tensorbored", "not an installed tracker"),
        ("--metric accuracy", "--trust_remote_code"),
        ("--push_checkpoints", "needs --push_to_hub"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_anything_is_written(flags, message, capsys):
    assert message in refusal(toy, flags, capsys)
    assert not Path("run").exists()
