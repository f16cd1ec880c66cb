"""The UniLM recipe's speed beside plain ways of doing the same. The contenders take turns in one process.

python -m benchmarks.text_speed DATA/text/e2e RUN

RUN is a run of the recipe on that data, from the model below. Decoding uses it, so that outputs have real lengths.
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers

from benchmarks.timing import compare, heading, timed
from lmtools import Epoch, text
from lmtools.recipes import unilm
from lmtools.text.decoding import CachedStepper, beam_search
from lmtools.text.loading import load_trained
from lmtools.text.model import lay_out
from tests.support.text import Recomputing, dense_smoothed_loss

MODEL = "google/bert_uncased_L-2_H-128_A-2"
BATCH, STEPS, PADDED, MAX_PRED, SOURCES = 16, 20, 128, 48, 32


def compare_training(folder, generator, batches):
    def recipe():
        with tempfile.TemporaryDirectory() as run, contextlib.redirect_stderr(io.StringIO()):
            flags = f"--train {folder}/train.src.gz --model {MODEL} --max_seq_length {PADDED} --max_pred {MAX_PRED}"
            unilm.main(f"{flags} --batch_size {BATCH} --max_steps {STEPS} --output_dir {run}".split())
            return BATCH / json.loads(Path(run, "log.jsonl").read_text())["examples_per_second"]

    def padded(pads_predictions):
        """transformers' BERT with SDPA and fused AdamW. Its head too runs on the chosen positions only."""
        model = transformers.BertForMaskedLM.from_pretrained(MODEL).train()
        optimizer, began = torch.optim.AdamW(model.parameters(), fused=True), time.perf_counter()
        epoch = Epoch(number=0, seed=0, training=True, batch_size=BATCH)
        for key in batches.plan(epoch)[:STEPS]:
            batch = batches.load(key, epoch)
            ids, source_lengths, lengths, chosen, _ = batch["inputs"].values()
            segments, visible = lay_out(generator.model.config, source_lengths, lengths, PADDED)
            mask = torch.where(visible, 0, torch.finfo().min)[:, None]
            hidden = model.bert(F.pad(ids, (0, PADDED - ids.shape[1])), mask, segments).last_hidden_state
            extra = (BATCH * MAX_PRED - len(chosen)) * pads_predictions
            logits = model.cls(hidden[*F.pad(chosen.T, (0, extra))])
            optimizer.zero_grad()
            dense_smoothed_loss(logits, F.pad(batch["labels"], (0, extra)), 0.1)[: len(chosen)].mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        return (time.perf_counter() - began) / STEPS

    title = f"An update, against padding to {PADDED} tokens and a dense smoothed target"
    compare(title, recipe, lambda: padded(False), rounds=2)
    compare(f"The same, with predictions padded to {MAX_PRED} as in UniLM", recipe, lambda: padded(True), rounds=1)


@torch.no_grad()
def compare_decoding(generator, sources):
    model, layout, search = generator.model, generator.layout, generator.search

    def cached():
        return beam_search(CachedStepper(model, layout, sources, search.max_tgt_length), len(sources), search, "cpu")

    def recomputing():
        return beam_search(Recomputing(model, layout, sources), len(sources), search, "cpu")

    assert [best.ids for best, *_ in cached()] == [best.ids for best, *_ in recomputing()]
    compare(f"Beam 5 over {len(sources)} sources, against recomputing", timed(cached), timed(recomputing))


def main():
    folder, generator = sys.argv[1], load_trained(sys.argv[2], None, {"beam_size": 5})
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    batches = text.make_batches(
        text.load_data(text.DataArgs(data=folder)), generator, text.ExampleArgs(max_pred=MAX_PRED)
    )
    epoch = Epoch(number=0, seed=0, training=False, batch_size=SOURCES)
    sources = batches["test"].load(batches["test"].plan(epoch)[0], epoch)["sources"]
    heading()
    compare_training(folder, generator, batches["train"])
    compare_decoding(generator, [source.tolist() for source in sources])


if __name__ == "__main__":
    main()
