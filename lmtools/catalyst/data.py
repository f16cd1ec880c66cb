"""From the flags to labelled structures in the cache, in splits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from scipy.sparse import csr_array

from lmtools.catalyst import example
from lmtools.catalyst.args import DataArgs
from lmtools.catalyst.inputs import SUFFIXES, read_structures, sidecar, structure_files
from lmtools.catalyst.structure import ELEMENTS, Structure
from lmtools.data.arrow import is_saved_dataset
from lmtools.data.cache import Entry, Writer, cached, source_digest
from lmtools.data.splits import find_splits
from lmtools.data.tables import Source
from lmtools.errors import UsageError

ENERGY_KEYS = ("energy", "y", "REF_energy", "dft_energy", "Energy")
_RELAXED_KEYS = ("y_relaxed", "energy_relaxed", "relaxed_energy")
_FORCES_KEYS = ("forces", "force", "REF_forces", "dft_forces", "atomic_forces")
_ENOUGH_SYSTEMS = 10
_BLOCKS = 50
_MOST_TO_FIT = 200_000


@dataclass(frozen=True)
class Split:
    source: str
    entry: Entry
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        """A value for each structure."""
        return self.entry[name][self.rows]

    def select(self, indices: Any) -> "Split":
        return Split(self.source, self.entry, self.rows[indices])

    def sample(self) -> "Split":
        return self.select(slice(None, None, -(-len(self) // _MOST_TO_FIT)))

    @cached_property
    def atom_counts(self) -> np.ndarray:
        return self["atom_counts"].astype(np.int64)

    def atom_rows(self) -> np.ndarray:
        """In the entry's arrays of atoms, with the structures end to end."""
        counts = self.atom_counts
        return (self["numbers.ends"] - counts.cumsum()).repeat(counts) + np.arange(counts.sum())

    def by_atom(self, name: str) -> np.ndarray:
        return self.entry[name][self.atom_rows()]

    def compositions(self) -> Any:
        """Atoms by (structure, atomic number)."""
        numbers, starts = self.by_atom("numbers"), np.concatenate([[0], self.atom_counts.cumsum()])
        return csr_array((np.ones(len(numbers)), numbers, starts), (len(self), ELEMENTS))

    def elements(self) -> set[int]:
        return set(np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(self["elements"]))).tolist())


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    splits: Mapping[str, Split]
    split_method: str
    simulated: bool

    @property
    def facts(self) -> dict[str, Any]:
        return next(iter(self.splits.values())).entry.facts

    @property
    def has_forces(self) -> bool:
        return self.facts["task"] == "s2ef"


def load_data(args: DataArgs) -> Data:
    """Read, convert and split the structures that the flags name."""
    args.refuse(("input_column", "label_columns", "split_column"), "only for tables. Use --energy_key and --forces_key")
    if args.task == "is2re":
        args.refuse(["forces_key"], "only with --task s2ef")
    files: dict[str, Split] = {}
    sources: Mapping[str, Any] = {"all": None} if args.is_example else find_splits(args, SUFFIXES, folders=True)
    for name, source in sources.items():
        key = [_identity(source), args.task, args.energy_key, args.forces_key]
        structures = example.simulate() if source is None else read_structures(source)
        entry = cached("structures", key, partial(_store, structures, args))
        files[name] = Split(str(source or "the example"), entry, np.arange(len(entry["energy"])))
        args = replace(args, task=entry.facts["task"])
    method = ""
    if "all" in files:
        files, method = _hold_out(files["all"], {"valid": 0.1, "test": 0.1})
    elif "train" in files and "valid" not in files and args.valid_frac:
        taken, method = _hold_out(files.pop("train"), {"valid": args.valid_frac})
        files = taken | files
    name = "the built-in example" if args.is_example else args.public_name
    return Data(name=name, splits=files, split_method=method, simulated=args.is_example)


def _identity(source: Source | None) -> Any:
    if not isinstance(source, Path) or is_saved_dataset(source):
        return source and source_digest(source)
    # With system.txt, a file's name picks its reference energy.
    files = [(file, sidecar(file)) for file in structure_files(source)]
    return [[source_digest(file), other and [file.name, source_digest(other)]] for file, other in files]


def _store(structures: Iterable[Structure], args: DataArgs, writer: Writer) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for one in structures:
        if not facts:
            is_relaxed = args.task != "s2ef" and any(key in one.fields for key in _RELAXED_KEYS)
            facts = {"task": args.task or ("is2re" if is_relaxed else "s2ef"), "adsorption": one.reference is not None}
            energy_keys = [args.energy_key] if args.energy_key else _RELAXED_KEYS if is_relaxed else ENERGY_KEYS
            forces_keys = [args.forces_key] if args.forces_key else _FORCES_KEYS
        if facts["adsorption"] != (one.reference is not None):
            raise UsageError(f"{one.place}: only some files have reference energies. Give every file its sidecar.")
        facts["energy_key"], energy = one.label(energy_keys, (), "--energy_key")
        if facts["task"] == "s2ef":
            facts["forces_key"], forces = one.label(forces_keys, one.positions.shape, "--forces_key")
            writer.append("forces", forces.astype(np.float32))
        writer.append_ragged("numbers", one.numbers, [len(one.numbers)])
        for name in ("positions", "fixed", "tags"):
            writer.append(name, getattr(one, name))
        each = {
            "atom_counts": np.int32(len(one.numbers)),
            "cell": one.cell,
            "pbc": one.pbc,
            "energy": energy - (one.reference or 0),
            "elements": np.packbits(np.bincount(one.numbers, minlength=ELEMENTS) > 0),
            "systems": _hash(one.system.encode()) if one.system else np.uint64(0),
            "hashes": _hash(one.numbers.tobytes() + (np.vstack([one.positions, one.cell]).round(4) + 0.0).tobytes()),
        }
        for name, value in each.items():
            writer.append(name, np.asarray(value)[None])
    return facts


def _hash(content: bytes) -> np.uint64:
    return np.uint64(xxhash.xxh3_64_intdigest(content))


def _hold_out(whole: Split, shares: Mapping[str, float]) -> tuple[dict[str, Split], str]:
    """Frames of one system are nearly copies of each other, and so are neighbours in a trajectory."""
    _, first, groups = np.unique(whole["systems"], return_index=True, return_inverse=True)
    if len(first) >= _ENOUGH_SYSTEMS and whole["systems"].all():
        groups, method = first.argsort().argsort()[groups], "whole systems are held out"
    else:
        groups = np.arange(len(whole)) * min(_BLOCKS, len(whole)) // len(whole)
        method = f"evenly spaced blocks of up to {np.bincount(groups).max():,} consecutive frames are held out"
    _, first, same_as = np.unique(whole["hashes"], return_index=True, return_inverse=True)
    groups, count = groups[first[same_as]], groups.max() + 1

    held = np.linspace(0, count, 2 * round(count * sum(shares.values())) + 1)[1::2].astype(int)
    codes = np.zeros(count, int)
    codes[held] = 1 + np.arange(len(held)) % len(shares)
    lacking = (whole["elements"] & ~np.bitwise_or.reduce(whole["elements"][codes[groups] == 0])).any(1)
    if lacking.any():
        codes[groups[lacking]] = 0
        method += ", except those with an element that train would lack"
    splits = {name: whole.select(codes[groups] == code) for code, name in enumerate(("train", *shares))}
    return {name: split for name, split in splits.items() if len(split)}, method
