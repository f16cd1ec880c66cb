"""What the loop adds over a whole run of each recipe's built-in example, and what a second process gains.

    python -m benchmarks.loop_overhead

The work of an update is the recipe's step, the backward pass, the gradient's norm, the optimizer, the moving average
and `after_update`. Loading batches and all else count as overhead. Validation and checkpoints are left out.
"""

import contextlib
import importlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

from accelerate import Accelerator

from benchmarks.dna_scale import write_csv
from lmtools import Run
from lmtools.templates import templates
from lmtools.train import ema, loop, update


def overhead(recipe, flags=""):
    seconds = Counter()

    def clocked(name, function):
        def call(*arguments, **options):
            began = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                seconds[name] += time.perf_counter() - began

        return call

    def fit(run, model, task, train, valid, optimizer, *others, real=Run.fit, **options):
        optimizer.step = clocked("work", optimizer.step)
        after = task.after_update and clocked("work", task.after_update)
        task = replace(task, step=clocked("work", task.step), after_update=after)
        real(run, model, task, train, None, optimizer, *others, **options)
        raise StopIteration

    parts = [(Accelerator, "backward"), (ema.Ema, "update"), (update, "_total_norm")]
    with contextlib.ExitStack() as stack:
        for kind, (owner, name) in [*(("work", part) for part in parts), ("all", (loop.Loop, "run"))]:
            stack.enter_context(mock.patch.object(owner, name, clocked(kind, getattr(owner, name))))
        stack.enter_context(mock.patch("lmtools.train.outputs.Outputs.save"))
        stack.enter_context(mock.patch.object(Run, "fit", fit))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        with contextlib.suppress(StopIteration), contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module(f"lmtools.recipes.{recipe}").main(f"{flags} --output_dir {folder}".split())
        steps = json.loads(Path(folder, "log.jsonl").read_text().splitlines()[-1])["step"]
    return f"{steps:,} | {1000 * seconds['all'] / steps:.1f} ms | {1 - seconds['work'] / seconds['all']:.1%} |"


def throughput(processes, flags):
    """Examples a second of the DeepSEA recipe, with one thread for each process."""
    config = templates()["multi_cpu.yaml" if processes > 1 else "cpu.yaml"]
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        config,
        "-m",
        "lmtools.recipes.deepsea",
    ]
    with tempfile.TemporaryDirectory() as folder:
        words = f"{flags} --no_baseline --eval_every 9999 --output_dir {folder}".split()
        subprocess.run([*launch, *words], check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        entries = list(map(json.loads, Path(folder, "log.jsonl").read_text().splitlines()))
    return statistics.median(entry["examples_per_second"] for entry in entries[1:] if entry["split"] == "train")


def second_process(flags, turns=5):
    """Two runs that do not talk to each other show what the machine's second core has to give."""
    gains = {"Two processes": [], "two separate runs": []}
    for _ in range(turns):
        one, two = throughput(1, flags), throughput(2, flags)
        with ThreadPoolExecutor() as pool:
            apart = sum(pool.map(throughput, [1, 1], [flags, flags]))
        for ratios, rate in zip(gains.values(), (two, apart), strict=True):
            ratios.append(rate / one)
    return "; ".join(
        f"{name}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        for name, ratios in gains.items()
    )


def main():
    print("| Recipe | Updates | An update | Data and loop |")
    for name, path in templates().items():
        if path.suffix == ".py":
            print(f"| `{name}` | {overhead(name)}", flush=True)
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, LMTOOLS_CACHE=folder):
        write_csv(Path(folder, "train.csv"), 50_000)
        figures = overhead("deepsea", f"--train {folder}/train.csv --max_steps 200")
        print(f"| `deepsea`, 1,000 bases and 919 labels | {figures}", flush=True)
    for flags in ("--max_steps 200 --log_every 10", "--model bert --max_steps 12 --log_every 1"):
        print(f"Throughput against one process, with {flags}. {second_process(flags)}", flush=True)


if __name__ == "__main__":
    main()
