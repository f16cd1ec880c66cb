"""`lmtools predict` and `lmtools embed` for molecules. One that does not parse keeps its row, with no numbers."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lmtools.console import counted, notice
from lmtools.data import cells
from lmtools.data.batches import DEFAULT_BATCH_SIZE, in_blocks
from lmtools.data.columns import id_column
from lmtools.data.output import TABLE_OUTPUTS, check_output, embeddings_writer, write_table
from lmtools.devices import all_to_device
from lmtools.errors import UsageError, listed
from lmtools.molecule.chemistry import DESCRIPTORS
from lmtools.molecule.inputs import open_molecules, read_features
from lmtools.molecule.loading import load_members
from lmtools.molecule.model import mean_pooled
from lmtools.molecule.molecules import GRAPH_ARRAYS, collate, describe
from lmtools.weights import best_device


def _blocks(
    input: str | Path,
    input_column: str | None,
    features_path: str | Path | None,
    size: int,
    config: Any,
    compute: Callable[[dict[str, Tensor]], Tensor],
    width: int,
) -> Iterator[tuple[list[list[str]], np.ndarray]]:
    """Each row's id and SMILES, and the `width` numbers that `compute` gives for it."""
    wanted = config.extra_features - len(DESCRIPTORS) * config.descriptors if config.kind != "pretrain" else 0
    features = None
    if features_path:
        rows = sum(1 for _ in open_molecules(Path(input), input_column)[0].rows)
        features = read_features(Path(features_path), rows, input)
    if (given := 0 if features is None else features.shape[1]) != wanted:
        raise UsageError(f"the model takes {counted(wanted, 'feature')} from --features_path, but got {given}.")
    table, smiles = open_molecules(Path(input), input_column)
    ids, skipped = id_column(table, smiles), []
    for block in in_blocks(enumerate(table.rows), size):
        texts = [cells.clean(row.cells[smiles]) for _, row in block]
        found = {index: one for index, one in enumerate(describe(texts, "predict")) if one is not None}
        skipped += [row.line for index, (_, row) in enumerate(block) if index not in found]
        numbers = np.full((len(block), width), np.nan, np.float32)
        if found:
            extra = [np.zeros((len(found), 0), "f") if features is None else features[[block[at][0] for at in found]]]
            extra += [np.stack([one["descriptors"] for one in found.values()])] * config.descriptors
            inputs = collate({name: [one[name] for one in found.values()] for name in GRAPH_ARRAYS})
            inputs["features"] = torch.from_numpy(np.concatenate(extra, 1))
            with torch.no_grad():
                numbers[list(found)] = compute(all_to_device(inputs, best_device())).numpy(force=True)
        names = [(ids is not None and cells.clean(row.cells[ids])) or str(number + 1) for number, row in block]
        yield [list(pair) for pair in zip(names, texts, strict=True)], numbers
    if skipped:
        notice(
            f"left {counted(len(skipped), 'molecule')} blank that RDKit cannot parse: {table.unit} {listed(skipped)}."
        )


def _load(model: str | Path, revision: str | None) -> Sequence[Any]:
    return [member.to(best_device()).eval() for member in load_members(model, revision)]


def predict(
    model: str | Path,
    input: str | Path,
    output: str | Path | None = None,
    *,
    input_column: str | None = None,
    features_path: str | Path | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    revision: str | None = None,
) -> None:
    """Write a table with each molecule's id, SMILES and properties; for an ensemble, also their deviations."""
    path, members = check_output(output, TABLE_OUTPUTS, [input]), _load(model, revision)
    config = members[0].config
    if config.kind == "pretrain":
        raise UsageError(f"{model} is pretrained, and predicts no property. Fine-tune it, or use `lmtools embed`.")
    labels = config.molecule["labels"]
    columns = [*labels, *(f"{name}_std" for name in labels if len(members) > 1)]

    def compute(inputs: dict[str, Tensor]) -> Tensor:
        each = torch.stack([member.predictions(member(**inputs).logits) for member in members])
        return torch.cat([each.mean(0), each.std(0, correction=0)], 1)[:, : len(columns)]

    blocks = _blocks(input, input_column, features_path, batch_size, config, compute, len(columns))
    write_table(path, ["id", "smiles", *columns], blocks)


def embed(
    model: str | Path,
    input: str | Path,
    output: str | Path,
    *,
    input_column: str | None = None,
    features_path: str | Path | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    revision: str | None = None,
) -> None:
    """Write an .npz file with `ids`, and `embeddings`: each one's mean over the molecule, then any extra features.

    Those of an ensemble's members stand side by side, since they share no axes to be averaged along.
    """
    check_output(output, [".npz"], [input])
    members = _load(model, revision)
    config = members[0].config
    extra = config.extra_features if config.kind != "pretrain" else 0

    def compute(inputs: dict[str, Tensor]) -> Tensor:
        counts = inputs["atom_counts"], inputs["bond_counts"]
        pooled = [rows for member in members for rows in mean_pooled(member.encode(**inputs), *counts).values()]
        return torch.cat([*pooled, *([members[0].scale_features(inputs["features"])] if extra else [])], 1)

    width = len(members) * len(members[0].encoder.embeddings) * config.hidden_size + extra
    with embeddings_writer(Path(output)) as add:
        for rows, numbers in _blocks(input, input_column, features_path, batch_size, config, compute, width):
            add([name for name, _ in rows], numbers)
