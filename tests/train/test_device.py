"""Training on the simulated accelerator of tests/support/device.py."""

import os
import subprocess
import sys

import pytest

from tests.support import runs
from tests.support.contract import SMALLEST, write_configs

EVENTFUL = (
    "--at step:5 --do spike --skip_grad_norm 50 --max_grad_norm 0.3 --ema_decay 0.9 --weight_decay 0.3 --anchored "
    "--gradient_accumulation_steps 2 --carry"
)
BERT = "--model bert.json --tokenizer kmer:4 --eval_batch_size 1024"
MORE_FLAGS = {"grover": "--self_attention", "genotype_hyena": "--batches_per_cycle 1"}


def on_the_device(commands):
    words = [sys.executable, "-m", "tests.support.device", *map("=".join, commands.items())]
    subprocess.run(words, check=True, env=os.environ | {"PYTHONPATH": str(runs.ROOT)})
    return runs.read_json("waits.json")


def test_no_recipe_waits_for_the_device_and_the_host_gives_the_same_scores():
    write_configs()
    plans = {name: (name, f"{flags} {MORE_FLAGS.get(name, '')}") for name, flags in SMALLEST.items()}
    commands = {
        name: f"{recipe} {flags} --max_steps 3 --no_baseline"
        for name, (recipe, flags) in (plans | {"bert": ("deepsea", BERT)}).items()
    }
    assert on_the_device(commands) == {name: {} for name in commands}
    for name, command in commands.items():
        expected, (recipe, flags) = runs.metrics(name)["valid"]["loss"], command.split(" ", 1)
        runs.recipe(recipe)(f"{flags} --output_dir {name} --eval_only")
        assert runs.metrics(name)["valid"]["loss"] == pytest.approx(expected, rel=1e-4), name


def test_the_device_skips_clips_averages_resumes_and_diverges_as_the_host_does():
    waits = on_the_device(
        {
            "device": f"toy {EVENTFUL}",
            "stopped": f"toy {EVENTFUL} --at step:1 --do stop --output_dir resumed",
            "resumed": f"toy {EVENTFUL}",
            "diverged": "toy --at step:6 --do nan --save_every 7 --log_every 50",
            "sgd": "toy --optimizer sgd",
        }
    )
    runs.toy(f"{EVENTFUL} --output_dir host")
    runs.assert_close("device", "host")
    runs.assert_identical("device", "resumed")
    assert [pytest.approx(entry) for entry in runs.log("host")] == runs.log("device")
    assert sum(entry["skipped"] for entry in runs.log("device", "train")) == 1
    assert "Stopped by the stop file at step 2" in waits["stopped"]
    assert "diverged at update 7" in waits["diverged"] and not os.path.exists("diverged/checkpoints/step-7")
    assert waits["device"] == {} and sum(waits["sgd"].values()) == 3  # its two terms and the norm
