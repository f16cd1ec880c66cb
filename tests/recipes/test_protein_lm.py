import importlib
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

import lmtools as library
from lmtools import Epoch, protein
from lmtools.data.fasta import read_fasta
from tests.support import runs
from tests.support.dna import write_fasta, write_rows
from tests.support.protein import random_proteins, step_by_step, write_proteins
from tests.support.runs import ROOT, exit_status, finish, lmtools, protein_lm, refusal, start

RECIPE = ROOT / "recipes/protein_lm.py"
TINY = "--data proteins.fasta --output_dir run --width 16 --embedding_size 8 --bptt 12 --batch_size 4 --warmup_steps 0"
NO_DROPOUT = "--weight_dropout 0 --hidden_dropout 0 --output_dropout 0 --input_dropout 0"


@pytest.fixture(autouse=True)
def _proteins(_in_a_scratch_folder):
    write_proteins()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    splits = " ".join(f"--{name} {write_proteins(folder / name, 99, len(name))}" for name in ("train", "test"))
    sizes = "--layers 1 --embedding_size 32 --bidirectional --reset_hidden"
    protein_lm(f"{splits} --output_dir {folder}/run {sizes} --bptt 20 --max_steps 120 --lr 0.03 --warmup_steps 5")
    return folder / "run"


def predict(run, proteins, flags=""):
    lmtools(f"predict {run} {write_fasta('in.fa', dict(enumerate(proteins)))} -o out.parquet {flags}")
    return pd.read_parquet("out.parquet")


def test_the_example_runs_and_is_called_simulated(capsys):
    protein_lm("--max_steps 3")
    scores = runs.metrics("runs/protein_lm-example")
    assert "(simulated)" in capsys.readouterr().err and scores["baseline"].keys() == scores["test"].keys() | {"name"}


def test_training_equals_a_plain_loop_with_carried_state_penalties_and_a_rescaled_rate():
    flags = "--optimizer sgd --lr 2 --lr_scheduler constant --ar_weight 2 --tar_weight 1 --reset_hidden --max_steps 40"
    protein_lm(f"{TINY} {NO_DROPOUT} {flags} --eval_every 3")

    torch.manual_seed(0)
    rates = dict.fromkeys(("weight_dropout", "hidden_dropout", "output_dropout", "input_dropout"), 0.0)
    model, _ = protein.load_model(protein.ModelArgs(width=16, embedding_size=8, reset_hidden=True, **rates))
    stream = protein.Stream(protein.load_data(protein.DataArgs(data="proteins.fasta")).splits["train"], 12)
    epochs = [Epoch(number=number, seed=0, training=True, batch_size=4) for number in (0, 1)]
    state = None
    for span, epoch in [(key, each) for each in epochs for key in stream.plan(each)][:40]:
        state = None if span.start == 0 else [(h.detach(), c.detach()) for h, c in state]
        batch = stream.load(span, epoch)
        logits, state = step_by_step(model, batch["inputs"][0], state)
        outputs = (logits - model.decoder_bias) @ torch.linalg.pinv(model.embedding.weight.T)
        loss = F.cross_entropy(logits.movedim(-1, 1), batch["targets"][0]) + 2 * outputs.square().mean()
        model.zero_grad()
        (loss + (outputs.diff(dim=0).square().mean() if span.length > 1 else 0)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        torch.optim.SGD(model.parameters(), 2 * span.length / 12).step()
    assert epoch.number == 1
    torch.testing.assert_close(runs.last_weights("run"), model.state_dict(), rtol=0, atol=2e-5)
    scores = runs.metrics("run")["test"]
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))


def test_a_kill_in_mid_epoch_resumes_bit_identically():
    flags = f"{TINY} --max_steps 400 --save_every 7 --log_every 1 --eval_every 100 --input_dropout 0.2 --tar_weight 1"
    protein_lm(f"{flags} --output_dir whole")
    runs.kill_after(RECIPE, flags, 9)
    assert list(Path("run").glob("checkpoints/step-*/carry-*"))
    protein_lm(flags)
    runs.assert_identical("whole", "run")


def test_two_processes_with_half_the_columns_equal_one_and_hand_their_state_over():
    flags = f"{TINY} {NO_DROPOUT} --max_steps 30 --reset_hidden --optimizer sgd --lr 1 --tar_weight 1"
    protein_lm(f"{flags} --output_dir one")
    finish(start(RECIPE, f"{flags} --batch_size 2 --save_every 10 --keep_checkpoints 3 --output_dir two", "multi_cpu"))
    runs.assert_close("one", "two", 2e-5)
    protein_lm(f"{flags} --batch_size 2 --resume_from two/checkpoints/step-10")
    runs.assert_close("one", "run", 2e-5)


def test_the_originals_flags_and_its_stop_at_the_sixth_cut(capsys):
    sizes = "--num_hidden_layers 1 --hidden_size 8 --input_size 4 --dropout_prob 0.2"
    protein_lm(
        f"--data proteins.fasta --output_dir run {sizes} --lr 0 --update_lr_steps 2 --wait_epochs 2 --buffer_size 9"
    )
    said, flags = capsys.readouterr().err, runs.read_json("run/run.json")["flags"]
    assert "--buffer_size has no effect" in said and "cut 6 times" in said
    assert len(runs.log("run", "valid")) == 1 + 6 * 2
    assert (flags["optimizer"], flags["max_hours"], flags["ar_weight"], flags["batch_size"]) == ("sgd", 23.5, 2, 80)
    config = runs.read_json("run/model/config.json")
    assert (config["input_dropout"], config["output_dropout"]) == (0.65, 0.2)
    assert exit_status(protein_lm, "--wandb_sweep True") == 2


def test_the_trigram_baseline_by_hand(run):
    train, test = ("##" + "#".join(random_proteins(99, seed)) + "#" for seed in (5, 4))
    triples, pairs = (Counter(train[at : at + size] for at in range(len(train) - 2)) for size in (3, 2))
    chances = [(triples[test[at : at + 3]] + 0.1) / (pairs[test[at : at + 2]] + 3) for at in range(len(test) - 2)]
    assert runs.metrics(run)["baseline"]["perplexity"] == pytest.approx(math.exp(-np.log(chances).mean()))


@pytest.mark.parametrize("batch_size", [1, 64])
def test_predictions_reproduce_the_perplexity(run, batch_size, monkeypatch):
    monkeypatch.setattr("lmtools.protein.prediction._SPAN", 10)
    table, scores = predict(run, random_proteins(99, 4), f"--batch_size {batch_size}"), runs.metrics(run)["test"]
    assert table["length"].tolist() == list(map(len, random_proteins(99, 4))) and scores["examples"] == 99
    perplexity = math.exp(-table["log_likelihood"].sum() / (table["length"] + 1).sum())
    assert perplexity == pytest.approx(scores["perplexity"], rel=1e-5) and perplexity < 3


def test_the_saved_model_loads_through_the_auto_classes_and_embeds(run):
    importlib.import_module("lmtools.models")
    proteins = random_proteins(3)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(run / "model"), AutoTokenizer.from_pretrained(run / "model")
    ids = torch.tensor(tokenizer([proteins[1], proteins[1][::-1]])["input_ids"])[..., None]
    output = model(ids[:, :-1])
    assert torch.equal(output.logits, library.load(run)(ids[:, :-1]).logits)
    likelihood = output.logits.log_softmax(-1).gather(-1, ids[:, 1:, :, None]).sum().item() / 2
    assert predict(run, proteins)["log_likelihood"][1] == pytest.approx(likelihood, rel=1e-5)
    lmtools(f"embed {run} in.fa -o out.npz")
    assert np.load("out.npz")["embeddings"][1] == pytest.approx(
        output.outputs[:, 1:].mean(1).detach().ravel(), abs=1e-6
    )


def test_mutant_scores_equal_predictions(run, capsys):
    write_fasta("wild.fa", {"wild": "MKVLAEW"})
    write_rows("in.csv", [["k25a", 1], ["K25A:W30C", 2], ["WT", 3], ["A28*", 4]], ["mutant", "fitness"])
    words = f"variants {run} in.csv --reference wild.fa -o out.csv"
    assert "line 2, column 1 (mutant): 'k25a': with --offset 1" in (message := refusal(lmtools, words, capsys))
    assert "--offset 24 would fit" in message
    lmtools(f"{words} --offset 24")
    likelihoods = predict(run, ["MAVLAEW", "MAVLAEC", "MKVLAEW", "MKVL"])["log_likelihood"]
    assert pd.read_csv("out.csv")["log_likelihood_ratio"].tolist() == pytest.approx(
        likelihoods - likelihoods[2], abs=1e-4
    )


def test_samples_follow_the_model_and_the_seed(run):
    def sampled(flags):
        lmtools(f"sample {run} -o out.fasta {flags}")
        return [record.text.strip() for record in read_fasta(Path("out.fasta"))]

    many = sampled("-n 2000 --max_length 1 --batch_size 2000")
    chances = library.load(run)(torch.tensor([[[3]]])).logits[0, 0, 0, 5:].softmax(0)
    assert many.count("M") / 2000 == pytest.approx(chances[16 - 5].item(), abs=0.035)
    assert sampled("-n 5") == sampled("-n 9 --batch_size 2")[:5] != sampled("-n 5 --seed 1")


def test_fine_tuning_starts_from_the_model(run, capsys):
    protein_lm(f"--data proteins.fasta --model {run} --output_dir run --max_steps 1 --weight_dropout 0.3")
    assert runs.metrics("run")["test"]["perplexity"] < 3
    assert "trained with --layers 1" in refusal(protein_lm, f"--model {run} --layers 2", capsys)
    assert "does not apply to protein models" in refusal(
        lmtools, f"predict {run} proteins.fasta --strands both", capsys
    )
    assert "no `lmtools explain` for protein" in refusal(lmtools, f"explain {run} proteins.fasta -o out", capsys)


def test_the_real_proteome_gives_the_published_trigram_figure_and_the_real_mutants_are_scored(run, real_data):
    data = protein.load_data(protein.DataArgs(data=str(real_data / "proteins/ecoli_k12.fasta.gz")))
    assert protein.trigram_baseline(data)["perplexity"] == pytest.approx(17.61, abs=0.01)
    folder = real_data / "proteins"
    lmtools(f"variants {run} {folder}/tem1_dms.csv --reference {folder}/tem1_wildtype.fasta --offset 24 -o out.csv")
    table = pd.read_csv("out.csv")
    assert table["mutant"].equals(pd.read_csv(folder / "tem1_dms.csv")["mutant"]) and table.notna().all(axis=None)
