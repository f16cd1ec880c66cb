"""Conversion, start-up and metrics on simulated data of DeepSEA's shape: 1,000 bases and 919 labels, 2% positive.

    python -m benchmarks.dna_scale DATA/dna/tokenizer_t2t

Each figure is from a fresh process, and leaves out its imports. It needs 2 GB of disk.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import psutil

BASES, LABELS, TEST_ROWS, BLOCK, TOKENS = 1000, 919, 455_024, 5000, 512


def simulate(rows):
    rng = np.random.default_rng(0)
    for _ in range(rows // BLOCK):
        yield rng.integers(4, size=(BLOCK, BASES), dtype=np.uint8), rng.random((BLOCK, LABELS), np.float32) < 0.02


def write_csv(path, rows):
    with path.open("wb") as file:
        for codes, labels in simulate(rows):
            text = np.full((BLOCK, BASES + 2 * LABELS + 1), ord(","), np.uint8)
            text[:, :BASES], text[:, BASES + 1 :: 2] = np.frombuffer(b"AGCT", np.uint8)[codes], labels + np.uint8(48)
            text[:, -1] = ord("\n")
            file.write(text.tobytes())


def write_mat(path, rows):
    """As train.mat: packed HDF5, with the rows on the last axis."""
    with h5py.File(path, "w") as file:
        arrays = [
            file.create_dataset(name, (*shape, rows), "u1", chunks=(*shape, 20), compression="gzip", compression_opts=1)
            for name, shape in (("trainxdata", (BASES, 4)), ("traindata", (LABELS,)))
        ]
        for number, (codes, labels) in enumerate(simulate(rows)):
            for array, values in zip(arrays, (codes.T[:, None] == np.arange(4)[:, None], labels.T), strict=True):
                array[..., number * BLOCK : (number + 1) * BLOCK] = values.view(np.uint8)


@contextlib.contextmanager
def measured(every=0.25):
    """Seconds, and the peak of the memory that is no file's, in MB, with shared pages divided among the processes."""
    found, done, began = {"memory": 0}, threading.Event(), time.perf_counter()

    def watch():
        while not done.wait(every):
            with contextlib.suppress(OSError):
                family = [psutil.Process(), *psutil.Process().children()]
                texts = [Path(f"/proc/{one.pid}/smaps_rollup").read_text().partition("Pss_Anon:")[2] for one in family]
                found["memory"] = max(found["memory"], sum(int(text.split()[0]) for text in texts if text) / 1024)

    threading.Thread(target=watch, daemon=True).start()
    yield found
    found["seconds"] = time.perf_counter() - began
    done.set()


def convert(path, tokenizer=None):
    from lmtools.dna.args import DataArgs
    from lmtools.dna.data import load_data

    encoder = None
    if tokenizer:  # only then, since the memory of these imports would hide any growth
        from transformers import AutoTokenizer

        from lmtools.dna.batches import Encoded
        from lmtools.dna.encoding import Encoder

        encoder = Encoder(AutoTokenizer.from_pretrained(tokenizer), TOKENS)
    with measured(0.05) as found:  # a short conversion's peak would fall between slower looks
        split = load_data(DataArgs(train=Path(path))).first
        if encoder:
            Encoded(split, encoder, augment=False, average=False)
    return found | {"bytes": sum(file.stat().st_size for file in split.entry.folder.parent.rglob("*")) / len(split)}


def first_step(path, tokenizer=None):
    import lmtools.dna.loading
    from lmtools.recipes import deepsea

    def stop(*_, **__):
        raise StopIteration

    deepsea.step = stop
    for name in lmtools.dna.__all__:
        getattr(lmtools.dna, name)
    flags = ["--model", "bert", "--tokenizer", tokenizer, "--max_length", str(TOKENS)] if tokenizer else []
    with measured() as found, contextlib.suppress(StopIteration), contextlib.redirect_stderr(io.StringIO()):
        deepsea.main(["--train", path, "--output_dir", f"{path}.run", "--overwrite", *flags])
    return found


def metrics():
    """As an evaluation gathers and scores them, against scikit-learn on every 23rd label."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    from lmtools.data.batches import Rows
    from lmtools.metrics import rank_labels

    rng, labels, scores = np.random.default_rng(0), Rows(), Rows()
    with measured() as whole:
        for start in range(0, TEST_ROWS, 64):
            batch = (rng.random((min(64, TEST_ROWS - start), LABELS), np.float32) < 0.02).view(np.int8)
            labels.append(batch)
            scores.append(rng.random(batch.shape, np.float32) + batch / np.float32(4))
        scores, labels = scores.array(), labels.array()
        with measured() as ours:
            ranking = rank_labels(labels, scores)
    some = range(0, LABELS, 23)
    with measured() as theirs:
        found = [
            [score(labels[:, at], scores[:, at]) for at in some] for score in (roc_auc_score, average_precision_score)
        ]
    np.testing.assert_allclose(found, [ranking.auc[some], ranking.average_precision[some]])
    return ours | {"memory": whole["memory"], "theirs": theirs["seconds"] * LABELS / len(some)}


def fresh(function, *arguments):
    return json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, function.__name__, *arguments]))


def main(tokenizer):
    print("| Source | Seconds, 50,000 to 500,000 rows | Private MB | Cache, bytes a row | Second run's first step |")
    cases = [("train.csv", write_csv), ("train.mat", write_mat), ("train.csv", write_csv, tokenizer)]
    for name, write, *tokens in cases:
        figures = []
        for rows in (50_000, 500_000):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["LMTOOLS_CACHE"], path = f"{folder}/cache", Path(folder, name)
                write(path, rows)
                figures.append(fresh(convert, path, *tokens) | {"start": fresh(first_step, path, *tokens)["seconds"]})
        (few, many), title = figures, f"`{name}`{', tokenised' if tokens else ''}"
        growth = (f"{few[key]:.1f} to {many[key]:.1f} ({many[key] / few[key]:.2f}x)" for key in ("seconds", "memory"))
        print(f"| {title} | {' | '.join(growth)} | {many['bytes']:.0f} | {many['start']:.1f} s |", flush=True)
    found = fresh(metrics)
    print(f"Metrics for {TEST_ROWS:,} x {LABELS}: {found['seconds']:.1f} s in {found['memory']:.0f} MB; ", end="")
    print(f"scikit-learn {found['theirs']:.0f} s ({found['theirs'] / found['seconds']:.1f}x)")


if __name__ == "__main__":
    if sys.argv[1:2] in (["convert"], ["first_step"], ["metrics"]):
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
