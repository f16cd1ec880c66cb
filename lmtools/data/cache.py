"""Convert once, then memory-map. An entry is found by the content of its sources, and is whole or absent."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from filelock import FileLock

from lmtools.data.arrow import ArrowSource
from lmtools.data.text import first_bytes
from lmtools.errors import UsageError
from lmtools.files import (
    PARTIAL_PREFIX,
    file_digest,
    read_json,
    remove,
    value_digest,
    write_errors,
    write_json,
    write_text,
    written_whole,
)

CACHE_VERSION = 2  # raise it whenever a reader stores something else
_WORTH_REMEMBERING = 1 << 26
_COST_OF_OPENING = 1 << 16  # a file, as the bytes that could be read in that time


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LMTOOLS_CACHE") or home / "lmtools").expanduser()


def source_digest(source: Path | ArrowSource) -> str:
    """A digest of a source's bytes. That of a large file is remembered until the file is touched."""
    if isinstance(source, ArrowSource):
        return value_digest([source_digest(file) for file in source.files] or source.dataset.to_dict())
    if source.is_dir():
        return value_digest([source_digest(file) for file in sorted(source.rglob("*")) if file.is_file()])
    first_bytes(source)
    return _remembered([source], lambda: file_digest(source))


def files_digest(folder: Path, names: Sequence[str]) -> str:
    """Of these files in a folder, and of their names. It too is remembered."""
    paths = [folder / name for name in names]
    return _remembered(paths, lambda: value_digest([names, list(map(source_digest, paths))]))


def _remembered(paths: Sequence[Path], compute: Callable[[], str]) -> str:
    try:
        statuses = [path.stat() for path in paths]
    except OSError:  # reading it gives the better message
        return compute()
    if sum(status.st_size + _COST_OF_OPENING for status in statuses) < _WORTH_REMEMBERING:
        return compute()
    stamps = [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    memo = cache_folder() / "digests" / value_digest([paths[0].resolve(), list(map(str, paths)), stamps])
    if not memo.exists():
        write_text(memo, compute())
    return memo.read_text()


class Writer:
    """Appends rows to the arrays of an entry being built."""

    def __init__(self, folder: Path, files: ExitStack) -> None:
        self.folder = folder
        self._files = files
        self._open: dict[str, tuple[BinaryIO, xxhash.xxh3_128]] = {}
        self._arrays: dict[str, dict[str, Any]] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        if name not in self._open:
            self._open[name] = self._files.enter_context((self.folder / name).open("wb")), xxhash.xxh3_128()
            self._arrays[name] = {"dtype": rows.dtype.str, "shape": [0, *rows.shape[1:]]}
        file, digest = self._open[name]
        data = rows.astype(self._arrays[name]["dtype"], casting="safe", copy=False).tobytes()
        file.write(data)
        digest.update(data)
        self._arrays[name]["shape"][0] += len(rows)

    def append_ragged(self, name: str, values: np.ndarray, lengths: Any) -> None:
        """Add rows of unequal length, given end to end."""
        before = self._arrays[name]["shape"][0] if name in self._arrays else 0
        self.append(f"{name}.ends", before + np.cumsum(lengths, dtype=np.int64))
        self.append(name, values)

    def describe(self) -> dict[str, Any]:
        return {name: array | {"digest": self._open[name][1].hexdigest()} for name, array in self._arrays.items()}


class Buffer(Writer):
    """Holds what a worker has converted, until the entry's writer takes it."""

    def __init__(self) -> None:
        self._calls: list[tuple[Any, ...]] = []

    def append(self, name: str, rows: np.ndarray) -> None:
        self._calls.append((Writer.append, name, rows))

    def append_ragged(self, name: str, values: np.ndarray, lengths: Any) -> None:
        self._calls.append((Writer.append_ragged, name, values, lengths))

    def write_to(self, writer: Writer) -> None:
        for method, *arguments in self._calls:
            method(writer, *arguments)


class Entry:
    """A finished entry. It holds no open file, so it can be sent to worker processes."""

    def __init__(self, folder: Path) -> None:
        index = read_json(folder / "index.json")
        self.folder = folder
        self.facts: dict[str, Any] = index["facts"]
        self._arrays: dict[str, dict[str, Any]] = index["arrays"]
        for name, array in self._arrays.items():
            if (folder / name).stat().st_size != np.prod(array["shape"]) * np.dtype(array["dtype"]).itemsize:
                raise UsageError(f"{folder / name} has the wrong size.")

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        array = self._arrays[name]
        return _mapped(self.folder, name, array["dtype"], tuple(array["shape"]), array["digest"])

    def digest(self, *names: str) -> str:
        """A fingerprint of the converted arrays, whatever file they came from."""
        return value_digest([self._arrays[name]["digest"] for name in names or sorted(self._arrays)])

    def fingerprint(self, rows: np.ndarray) -> str:
        """That of a split: these rows of all the arrays."""
        return value_digest([self.digest(), xxhash.xxh3_128_hexdigest(rows.astype(np.int64).tobytes())])

    def joined(self, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows end to end, and their lengths. For short rows it is quicker than `ragged`."""
        ends = self[f"{name}.ends"]
        lengths = ends[rows] - np.where(rows > 0, ends[rows - 1], 0)
        return self[name][np.repeat(ends[rows] - lengths.cumsum(), lengths) + np.arange(lengths.sum())], lengths

    def lengths(self, name: str) -> np.ndarray:
        return np.diff(self[f"{name}.ends"], prepend=0)

    def ragged(self, name: str, rows: np.ndarray) -> list[np.ndarray]:
        values, ends = self[name], self[f"{name}.ends"]
        starts = np.where(rows > 0, ends[rows - 1], 0)
        return [values[start:end] for start, end in zip(starts.tolist(), ends[rows].tolist(), strict=True)]


@cache
def _mapped(folder: Path, name: str, dtype: str, shape: tuple[int, ...], digest: str) -> np.ndarray:
    if 0 in shape:  # an empty file cannot be mapped
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(folder / name, dtype, "r", shape=shape))


def cached(kind: str, key: Any, build: Callable[[Writer], dict[str, Any]]) -> Entry:
    """The entry for `key`, which must hold all that `build` depends on. `build` returns facts to keep as JSON.

    Of several processes one builds, while the others wait for it.
    """
    folder = cache_folder() / f"{kind}-{value_digest([CACHE_VERSION, key])}"
    if entry := _open_if_whole(folder):
        return entry
    with write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if entry := _open_if_whole(folder):
                return entry
            for abandoned in folder.parent.glob(f"{PARTIAL_PREFIX}*-{folder.name}"):
                remove(abandoned)
            with written_whole(folder) as partial, ExitStack() as files:
                partial.mkdir()
                writer = Writer(partial, files)
                facts = build(writer)
                write_json(partial / "index.json", {"facts": facts, "arrays": writer.describe()})
    return Entry(folder)


def _open_if_whole(folder: Path) -> Entry | None:
    try:
        return Entry(folder)
    except (UsageError, OSError, KeyError):
        return None
