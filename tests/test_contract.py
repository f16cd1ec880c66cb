"""What every recipe owes its users, and what a release owes to programs and files made with an earlier one."""

import copy
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import transformers

import lmtools
import lmtools.models
from lmtools import genotype, protein
from lmtools.templates import templates
from tests.support import runs
from tests.support.contract import SMALLEST, STORED, public_surface, train

AUTO = {"deepsea": "ForSequenceClassification", "protein_lm": "ForCausalLM"}
AUTO |= dict.fromkeys(["unilm", "dna_pretrain"], "ForMaskedLM")


def test_the_contract_covers_every_recipe():
    assert SMALLEST.keys() == {name for name, path in templates().items() if path.suffix == ".py"}


def watch_evaluation(monkeypatch):
    """The trained model, and the arguments of a call that evaluation made."""
    seen, evaluate = {}, lmtools.Run.evaluate

    def watching(run, model, *others):
        seen["model"] = one = getattr(model, "members", [model])[0]
        with one.register_forward_pre_hook(lambda _, *call: seen.update(call=copy.deepcopy(call)), with_kwargs=True):
            return evaluate(run, model, *others)

    monkeypatch.setattr(lmtools.Run, "evaluate", watching)
    return seen


@pytest.mark.parametrize("recipe", SMALLEST)
def test_a_run_is_whole_resumes_and_reloads_from_the_hub(recipe, hub, monkeypatch, capsys):
    train(recipe)
    assert "(simulated)" in capsys.readouterr().err
    seen = watch_evaluation(monkeypatch)
    train(recipe, f"--max_steps 3 --push_to_hub lab/{recipe}")
    assert "Resuming from step 2" in capsys.readouterr().err

    folder = Path(recipe)
    documents = {path.relative_to(folder).as_posix(): runs.read_json(path) for path in folder.rglob("*.json")}
    assert [documents[name]["version"] for name in ("run.json", "metrics.json", "report.json")] == [1, 1, 1]
    assert documents["run.json"]["status"] == "finished" and (folder / "checkpoints/step-3").is_dir()
    assert all(documents["metrics.json"][split]["examples"] > 0 for split in ("valid", "test"))
    assert [entry["step"] for entry in runs.log(folder, "train")] == [2, 3]
    assert all("The data is simulated" in (folder / name).read_text() for name in ("report.html", "model/README.md"))
    assert not any(str(Path.cwd()).encode() in content for content in runs.contents(folder / "model").values())

    auto, outputs = getattr(transformers, f"AutoModel{AUTO.get(recipe, '')}"), []
    for model in (seen["model"], auto.from_pretrained(f"lab/{recipe}"), lmtools.load(recipe)):
        torch.manual_seed(0)
        outputs.append(model.eval()(*seen["call"][0], **seen["call"][1])[0])
    torch.testing.assert_close(outputs[1:], outputs[:1] * 2)
    assert not any(getattr(part, "use_kernels", False) for part in model.modules())  # those are code from the Hub


@pytest.fixture
def stored():
    shutil.unpack_archive(STORED / "formats-1.tar.xz", filter="data")


@pytest.mark.parametrize("recipe", SMALLEST)
def test_a_stored_run_is_drawn_scored_and_resumed(recipe, stored, capsys):
    expected = runs.metrics(recipe)["valid"]["loss"]
    assert lmtools.write_report([recipe]).stat().st_size and lmtools.load(recipe).num_parameters()
    train(recipe, "--eval_only")
    assert runs.metrics(recipe)["valid"]["loss"] == pytest.approx(expected, rel=1e-3)
    train(recipe, "--max_steps 3")
    assert "Resuming from step 2" in capsys.readouterr().err


def test_stored_prepared_files_equal_new_ones(stored):

    protein.prepare(["MKV", "MAGICW"], "new-proteins.h5")
    genotype.prepare("in.vcf", "new-genotypes.h5")
    for package, name in ((protein, "proteins"), (genotype, "genotypes")):
        package.prepare(f"{name}.h5", f"reread-{name}.h5")
        with h5py.File(f"new-{name}.h5") as new, h5py.File(f"reread-{name}.h5") as reread:
            assert len(new) and all(np.array_equal(new[key][()], reread[key][()]) for key in new)


def test_nothing_public_is_lost_and_nothing_is_public_by_accident():
    promised = {name: words for name, *words in map(str.split, (STORED / "public.txt").read_text().splitlines())}
    assert dict(public_surface()) == promised, "to record an addition, run: python -m tests.support.contract"
