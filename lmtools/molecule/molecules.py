"""A file of molecules in the cache: first its rows as they are, then each molecule featurised once, in parallel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import xxhash

from lmtools.data import cells
from lmtools.data.batches import in_blocks
from lmtools.data.cache import Entry, Writer, cached, source_digest
from lmtools.data.columns import split_column, split_of
from lmtools.data.tables import Source, Table
from lmtools.data.workers import map_in_order
from lmtools.molecule import chemistry
from lmtools.molecule.inputs import label_columns, open_molecules

SIDES = ("atom", "bond")
GRAPH_ARRAYS = ("atoms", "masses", "bonds", "ends")
_BLOCK = 256


def store_rows(writer: Writer, table: Table, smiles: int, labels: Sequence[int], split: int | None) -> dict[str, Any]:
    for block in in_blocks(table.rows, _BLOCK):
        texts = [cells.clean(row.cells[smiles]).encode() for row in block]
        writer.append_ragged("smiles", np.frombuffer(b"".join(texts), np.uint8), list(map(len, texts)))
        writer.append("lines", np.array([row.line for row in block]))
        writer.append(
            "labels", np.array([[table.number(row, column) for column in labels] for row in block], np.float32)
        )
        if split is not None:
            writer.append("split", np.array([split_of(table, row, split) for row in block], np.uint8))
    names = [table.columns[column] if table.has_header else f"label_{index}" for index, column in enumerate(labels)]
    unused = [name for column, name in enumerate(table.columns) if name and column not in (smiles, split, *labels)]
    layout = {"smiles": table.columns[smiles], "labels": names, "label_places": list(labels), "unused": unused}
    return layout | {"unit": table.unit, "notes": table.notes}


def read_rows(
    source: Source, input_column: str | None, asked: Sequence[str] | None, wanted_by: str, split: str | bool | None
) -> Entry:
    """`asked` is None for no labels, and empty to detect them. `split` is a column's name, or whether to seek one."""

    def build(writer: Writer) -> dict[str, Any]:
        table, smiles = open_molecules(source, input_column)
        splits = None if split is False else split_column(table, split if isinstance(split, str) else None)
        # Labels that a table without a header gave us have no names to be found by.
        named = [] if not table.has_header and wanted_by != "--label_columns" else asked or []
        labels = [] if asked is None else label_columns(table, smiles, splits, named, wanted_by)
        return store_rows(writer, table, smiles, labels, splits)

    suffix = "".join(getattr(source, "suffixes", ()))
    return cached("molecule-rows", [source_digest(source), suffix, input_column, asked, split], build)


def describe(texts: Sequence[str], purpose: str) -> list[dict[str, Any] | None]:
    """For "pretrain", "finetune" or "predict". None stands for a SMILES that does not parse."""

    def one(molecule: Any) -> dict[str, Any]:
        found: dict[str, Any] = chemistry.graph(molecule)
        if purpose != "predict":
            hashes = (np.uint64(xxhash.xxh3_64_intdigest(text.encode())) for text in chemistry.identities(molecule))
            found["hashes"], found["scaffolds"] = hashes
        if purpose == "pretrain":
            found["atom_keys"], found["bond_keys"] = chemistry.contexts(molecule)
            return found | {"motifs": np.packbits(chemistry.motifs(molecule))}
        found["descriptors"] = chemistry.descriptors(molecule)
        return found | ({"morgan": chemistry.morgan(molecule)} if purpose == "finetune" else {})

    return [None if molecule is None else one(molecule) for molecule in map(chemistry.parse, texts)]


def _described(rows: Entry, purpose: str) -> Iterator[list[dict[str, Any] | None]]:
    count = len(rows["lines"])
    blocks = (
        [text.tobytes().decode() for text in rows.ragged("smiles", np.arange(start, min(start + _BLOCK, count)))]
        for start in range(0, count, _BLOCK)
    )
    return map_in_order(partial(describe, purpose=purpose), blocks)


def featurise(rows: Entry, purpose: str) -> Entry:
    """The molecules that parse; "rows" says which those are. Context keys are indices into the facts' lists."""

    def build(writer: Writer) -> dict[str, Any]:
        keys: dict[str, dict[str, int]] = {f"{side}_keys": {} for side in SIDES}
        for number, block in enumerate(_described(rows, purpose)):
            found = [one for one in block if one is not None]
            writer.append("rows", number * _BLOCK + np.flatnonzero([one is not None for one in block]))
            for name in found[0] if found else ():
                values = [one[name] for one in found]
                if name in keys:
                    ids = keys[name]
                    values = [np.array([ids.setdefault(key, len(ids)) for key in some], np.int32) for some in values]
                if name in (*GRAPH_ARRAYS, *keys):
                    writer.append_ragged(name, np.concatenate(values), list(map(len, values)))
                else:
                    writer.append(name, np.stack(values))
        return {name: list(ids) for name, ids in keys.items()}

    version = chemistry.rdkit("rdBase").rdkitVersion
    return cached("molecules", [rows.digest("smiles", "smiles.ends"), purpose, version], build)


def collate(graphs: dict[str, Sequence[np.ndarray]]) -> dict[str, Any]:
    """The model's inputs, from each molecule's packed "atoms", "masses", "bonds" and "ends"."""
    atom_counts, bond_counts = (np.array(list(map(len, graphs[name]))) for name in ("atoms", "bonds"))
    atoms, masses, bonds, ends = (np.concatenate(graphs[name]) for name in GRAPH_ARRAYS)
    inputs = {
        "atoms": np.unpackbits(atoms, 1, chemistry.ATOM_FEATURES).astype(np.float32),
        "bonds": np.unpackbits(bonds, 1, chemistry.BOND_FEATURES).astype(np.float32),
        "ends": ends + np.repeat(atom_counts.cumsum() - atom_counts, bond_counts)[:, None],
        "atom_counts": atom_counts,
        "bond_counts": bond_counts,
    }
    inputs["atoms"][:, chemistry.MASS_COLUMN] = masses * 0.01
    degrees = np.bincount(inputs["ends"].ravel())
    sizes = {"edge_pairs": int(degrees @ degrees), "most_atoms": int(atom_counts.max())}
    return {name: torch.from_numpy(values) for name, values in inputs.items()} | sizes


@dataclass(frozen=True)
class Molecules:
    """Some of one file's molecules."""

    source: str
    table: Entry
    entry: Entry
    all_features: np.ndarray  # from --features_path, for each row of the table
    chosen: np.ndarray  # of the entry

    def __len__(self) -> int:
        return len(self.chosen)

    def select(self, some: Any) -> "Molecules":
        return Molecules(self.source, self.table, self.entry, self.all_features, self.chosen[some])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.entry[name][self.chosen]

    def ragged(self, name: str) -> list[np.ndarray]:
        return self.entry.ragged(name, self.chosen)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.table["labels"][self["rows"]]

    def features(self, with_descriptors: bool) -> np.ndarray:
        return np.concatenate([self.all_features[self["rows"]], *[self["descriptors"]] * with_descriptors], 1)

    def graphs(self) -> dict[str, Any]:
        return collate({name: self.ragged(name) for name in GRAPH_ARRAYS})
