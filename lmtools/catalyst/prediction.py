"""`lmtools predict` and `lmtools embed` for structures."""

import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from lmtools.catalyst.inputs import read_structures
from lmtools.catalyst.loading import load_trained, refuse_unseen
from lmtools.catalyst.neighbours import collate, find_pairs
from lmtools.catalyst.structure import Structure, ase
from lmtools.data.batches import in_blocks
from lmtools.data.output import TABLE_OUTPUTS, check_output, embeddings_writer, text_writer, write_table
from lmtools.devices import all_to_device
from lmtools.errors import UsageError, shown
from lmtools.files import written_whole
from lmtools.weights import best_device

_BATCH_SIZE = 16
_LEADERBOARD = ("id", "ood_ads", "ood_cat", "ood_both")


class Prediction(NamedTuple):
    structure: Structure
    energy: float
    forces: np.ndarray | None
    embedding: np.ndarray


@torch.no_grad()
def apply_model(model: Any, structures: Sequence[Structure]) -> list[Prediction]:
    for one in structures:
        refuse_unseen(set(one.numbers.tolist()), model.config, one.place)
    pairs = [find_pairs(one.positions, one.cell, one.pbc, model.config, one.place) for one in structures]
    inputs = collate([one.numbers for one in structures], pairs, model.dtype)
    output = model(**all_to_device(inputs, model.device))
    cuts = inputs["atom_counts"].cumsum(0)[:-1].tolist()
    forces: Any = [None] * len(structures) if output.forces is None else np.split(output.forces.numpy(force=True), cuts)
    embeddings = [rows.mean(0) for rows in np.split(output.last_hidden_state.numpy(force=True), cuts)]
    return list(map(Prediction, structures, output.energy.tolist(), forces, embeddings))


def _predictions(model: Any, input: Path, batch_size: int) -> Iterator[tuple[str, Prediction]]:
    """An id is OC20's `sid_fid`, or `sid` for a relaxed energy; else the structure's number, from 1."""
    blocks = in_blocks(read_structures(input), batch_size)
    for number, one in enumerate((one for block in blocks for one in apply_model(model, block)), 1):
        frame = one.structure.frame and model.config.has_forces and f"_{one.structure.frame}"
        yield one.structure.system + (frame or "") if one.structure.system else str(number), one


def predict(
    model: str | Path,
    input: str | Path,
    output: str | Path | None = None,
    *,
    batch_size: int = _BATCH_SIZE,
    revision: str | None = None,
) -> None:
    """Write energies and forces as extxyz, or in the leaderboard's .npz layout; or a table of energies."""
    path = check_output(output, (".extxyz", ".xyz", ".npz", *TABLE_OUTPUTS), [input])
    potential, suffix = load_trained(model, revision).to(best_device()), path.suffix.lower() if path else ".tsv"
    predictions = _predictions(potential, Path(input), batch_size)
    if suffix in TABLE_OUTPUTS:
        columns = ["id", "energy", *["largest_force"] * potential.config.has_forces]
        blocks = (zip(*map(_table_row, block), strict=True) for block in in_blocks(predictions, 1000))
        write_table(path, columns, ((ids, np.array(numbers)) for ids, numbers in blocks), digits=12)
    elif path and suffix == ".npz":
        sets = {f"{name}_": Path(input, f"test_{name}") for name in _LEADERBOARD}
        parts = {prefix: _predictions(potential, part, batch_size) for prefix, part in sets.items() if part.is_dir()}
        with written_whole(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for prefix, part in (parts or {"": predictions}).items():
                with tempfile.TemporaryFile(dir=partial.parent) as spool:
                    _add_to_archive(archive, prefix, part, spool)
    else:
        with text_writer(path) as file:
            for name, one in predictions:
                ase("io").write(file, _as_atoms(name, one), "extxyz")


def _table_row(named: tuple[str, Prediction]) -> tuple[list[str], list[float]]:
    name, (structure, energy, forces, _) = named
    largest = [] if forces is None else [np.linalg.norm(forces[~structure.fixed], axis=1).max(initial=0)]
    return [name], [energy, *largest]


def _as_atoms(name: str, prediction: Prediction) -> Any:
    one, energy, forces, _ = prediction
    atoms = ase().Atoms(one.numbers, one.positions, cell=one.cell, pbc=one.pbc)
    # Not as one id: ASE would read 3_0 back as the number 30.
    atoms.info = {key: value for key, value in (("sid", one.system), ("fid", one.frame)) if value} or {"id": name}
    if one.tags.min() >= 0:
        atoms.set_tags(one.tags)
    if one.fixed.any():
        atoms.set_constraint(ase("constraints").FixAtoms(mask=one.fixed))
    atoms.calc = ase("calculators.singlepoint").SinglePointCalculator(atoms, energy=energy, forces=forces)
    return atoms


def _add_to_archive(
    archive: zipfile.ZipFile, prefix: str, predictions: Iterable[tuple[str, Prediction]], spool: IO[bytes]
) -> None:
    """The layout wants ids in string order, so the free atoms' forces wait on disk."""
    ids, energies, ends, has_forces = [], [], [0], False
    for name, one in predictions:
        ids.append(name)
        energies.append(one.energy)
        if one.forces is not None:
            has_forces = True
            ends.append(ends[-1] + spool.write(one.forces[~one.structure.fixed].astype("<f4").tobytes()) // 12)
    if len(set(ids)) < len(ids):
        raise UsageError(
            f"the id {shown(Counter(ids).most_common(1)[0][0])} is repeated, which .npz forbids. Write .extxyz."
        )
    order = np.argsort(ids)
    arrays = {"ids": np.array(ids)[order], "energy": np.array(energies)[order]}
    if has_forces:
        arrays["chunk_idx"] = np.diff(ends)[order].cumsum()[:-1]
        with archive.open(f"{prefix}forces.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(
                member, {"descr": "<f4", "fortran_order": False, "shape": (ends[-1], 3)}
            )
            for index in order:
                spool.seek(12 * ends[index])
                member.write(spool.read(12 * (ends[index + 1] - ends[index])))
    for name, values in arrays.items():
        with archive.open(f"{prefix}{name}.npy", "w", force_zip64=True) as member:
            np.save(member, values)


def embed(
    model: str | Path,
    input: str | Path,
    output: str | Path,
    *,
    batch_size: int = _BATCH_SIZE,
    revision: str | None = None,
) -> None:
    """Write an .npz file with `ids`, and as `embeddings` the atoms' last states, averaged over each structure."""
    check_output(output, [".npz"], [input])
    potential = load_trained(model, revision).to(best_device())
    with embeddings_writer(Path(output)) as add:
        for name, one in _predictions(potential, Path(input), batch_size):
            add([name], one.embedding[None])
