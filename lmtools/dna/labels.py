"""What a model predicts, and how labels are kept in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lmtools.console import counted
from lmtools.data.cache import Entry, Writer
from lmtools.data.tables import unique_names
from lmtools.data.text import read_names
from lmtools.dna.args import LabelType
from lmtools.errors import UsageError, listed

DEEPSEA_LABELS = 919
DEEPSEA_GROUPS = {"TF": slice(125, 815), "DHS": slice(0, 125), "HM": slice(815, 919)}


@dataclass(frozen=True)
class Labels:
    kind: LabelType
    columns: list[str]
    classes: list[str] = field(default_factory=list)
    mean: list[float] = field(default_factory=list)  # regression targets are standardised with these
    std: list[float] = field(default_factory=list)

    @property
    def outputs(self) -> list[str]:
        """The name of each of the model's outputs."""
        return [f"{self.columns[0]}={name}" for name in self.classes] if self.kind == "class" else self.columns

    @property
    def is_deepsea(self) -> bool:
        return self.kind == "binary" and len(self.columns) == DEEPSEA_LABELS

    def standardised(self, targets: np.ndarray) -> np.ndarray:
        """Targets as the model is to give them."""
        return ((targets - self.mean) / self.std).astype(np.float32) if self.kind == "regression" else targets

    def describe(self) -> str:
        if self.kind == "class":
            return f"one of {len(self.classes)} classes ({listed(self.classes)})"
        noun = "binary label" if self.kind == "binary" else "number"
        return f"{counted(len(self.columns), noun)} ({listed(self.columns, 4)})"


def numbered_names(count: int) -> list[str]:
    return [f"label_{index}" for index in range(count)] if count > 1 else ["label"]


def names_for(count: int, names_file: Path | None) -> list[str]:
    """Names for labels that have none of their own."""
    if names_file is None:
        return numbered_names(count)
    names = read_names(names_file)
    if len(names) != count:
        raise UsageError(
            f"--label_names {names_file} has {counted(len(names), 'name')}, for {counted(count, 'label')}."
        )
    return unique_names(names)


def store_binary(writer: Writer, positive: np.ndarray, missing: np.ndarray | None = None) -> None:
    """Most labels are 0, so a row lists its others: twice the column's number, plus one if the label is missing."""
    width, missing = positive.shape[1], np.zeros(positive.shape, bool) if missing is None else missing
    rows, columns = np.divmod(np.flatnonzero(np.logical_or(positive, missing)), width)
    codes = (2 * columns + missing[rows, columns]).astype(np.min_scalar_type(2 * width))
    writer.append_ragged("nonzero", codes, np.bincount(rows, minlength=len(positive)))


def read_targets(entry: Entry, rows: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """(rows, columns) in float32, with NaN for what is missing."""
    if "values" in entry:
        return entry["values"][rows]
    (codes, counts), targets = entry.joined("nonzero", rows), np.zeros((len(rows), len(columns)), np.float32)
    targets[np.repeat(np.arange(len(rows)), counts), codes >> 1] = np.where(codes & 1, np.nan, 1)
    return targets
