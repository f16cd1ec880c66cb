"""From the flags to square images in the cache, in splits and batches."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from lmtools.data.batches import Batch, Epoch, Examples
from lmtools.data.cache import Entry, Writer, cached, files_digest, source_digest
from lmtools.data.splits import SPLITS, find_splits, split_rows, splits_named_in
from lmtools.data.tables import Source
from lmtools.errors import UsageError
from lmtools.image import example
from lmtools.image.args import DataArgs
from lmtools.image.inputs import SUFFIXES, files_in, read_images
from lmtools.image.pixels import bicubic, square

_LOOKED_AT = 50  # images, to choose a size
_LARGEST_KEPT, _LARGEST_CHOSEN = 256, 64


@dataclass(frozen=True)
class Split:
    entry: Entry
    rows: np.ndarray

    def batch(self, config: Any, some: Any = slice(None)) -> dict[str, torch.Tensor]:
        """A model's inputs."""
        images = {"pixels": self.entry["pixels"][self.rows[some]][..., : config.image_channels]}
        images |= {"low": bicubic(images["pixels"], config.low_size)} if config.low_size else {}
        return {name: torch.from_numpy(np.ascontiguousarray(values)) for name, values in images.items()}

    def moments(self) -> tuple[float, float]:
        mean, mean_square = self.entry["moments"][self.rows].mean(0).tolist()
        return mean, max(mean_square - mean**2, 0) ** 0.5

    @property
    def is_grey(self) -> bool:
        return bool(self.entry["is_grey"][self.rows].all())


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    size: int
    splits: Mapping[str, Split]
    split_method: str
    simulated: bool


def load_data(args: DataArgs, size: int | None = None) -> Data:
    """Read, resize and split the images that the flags name."""
    args.refuse(("label_columns", "split_column"), "only in recipes that read labels")
    sources: Mapping[str, Any] = {"all": None} if args.is_example else find_splits(args, SUFFIXES, folders=True)
    size = size or (example.SIZE if args.is_example else _choose_size(next(iter(sources.values())), args.input_column))
    splits: dict[str, Split] = {}
    method = ""
    for name, source in sources.items():
        key = [_identity(source), size, args.input_column]
        entry = cached("images", key, partial(_store, source, args.input_column, size))
        rows = {name: np.arange(len(entry["hashes"]))}
        if name == "all":
            rows, method = split_rows(entry, source, "images")
            method = "split by the names of its folders" if "split" in entry else method
        splits |= {split: Split(entry, some) for split, some in rows.items()}
    name = "the built-in example" if args.is_example else args.public_name
    return Data(name=name, size=size, splits=splits, split_method=method, simulated=args.is_example)


def _choose_size(source: Source, column: str | None) -> int:
    """The images' own if they are equal squares of a usual size; else a small one that few must be enlarged to."""
    images: Any = read_images(source, column, Counter())
    with closing(images):
        shapes = np.array([one.picture.size for one in islice(images, _LOOKED_AT)])
    if not np.ptp(shapes) and 2 <= shapes[0, 0] <= _LARGEST_KEPT:
        return int(shapes[0, 0])
    return int(np.clip(2 ** int(np.log2(np.median(shapes.min(1)))), 2, _LARGEST_CHOSEN))


def _identity(source: Source | None) -> Any:
    if isinstance(source, Path) and source.is_dir():
        return files_digest(source, sorted(files_in(source)))
    return source and source_digest(source)


def _split_in(name: str) -> int:
    """That which a folder in the path names, or -1."""
    return max(map(SPLITS.index, splits_named_in(name.rpartition("/")[0])), default=-1)


def _store(source: Source | None, column: str | None, size: int, writer: Writer) -> dict[str, Any]:
    changes: Counter[str] = Counter()
    codes, outside = [], ""
    for name, picture in read_images(source, column, changes) if source else example.simulate(size):
        pixels = square(picture, size, changes)
        each = {
            "pixels": pixels,
            "hashes": np.uint64(xxhash.xxh3_64_intdigest(pixels.tobytes())),
            "moments": [pixels.mean(), np.square(pixels, dtype=np.int32).mean()],
            "is_grey": (pixels == pixels[..., :1]).all(),
        }
        for array, value in each.items():
            writer.append(array, np.asarray(value)[None])
        codes.append(_split_in(name))
        outside = name if codes[-1] < 0 else outside
    if len(set(codes) - {-1}) > 1:
        if outside:
            raise UsageError(f"{source} has folders for train, valid or test, but {outside} is in none. Move it.")
        writer.append("split", np.array(codes, np.uint8))
    return {"changes": {change: int(count) for change, count in changes.items() if count}}


def _collate(split: Split, config: Any, indices: np.ndarray, epoch: Epoch) -> Batch:
    return {"inputs": split.batch(config, indices)}


def make_batches(data: Data, config: Any) -> dict[str, Examples]:
    return {name: Examples(len(split.rows), partial(_collate, split, config)) for name, split in data.splits.items()}
