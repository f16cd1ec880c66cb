"""Arrays in HDF5 and MATLAB files, told apart by content and read a block of rows at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lmtools.data.text import first_bytes
from lmtools.errors import UsageError, first_line

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MATLAB_HEADER = 512  # MATLAB 7.3 files are HDF5 behind a header of this size
_BLOCK_VALUES = 1 << 22
_MOST_BLOCKS_IN_A_CHUNK = 32
_INDEX_CACHE_BYTES = 1 << 18


def holds_arrays(path: Path) -> bool:
    return path.is_file() and first_bytes(path).startswith((_HDF5_MAGIC, b"MATLAB"))


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Any]]:
    """The file's numeric arrays by name. Those in HDF5 files stay on the disk until they are sliced."""
    import scipy.io

    head = first_bytes(path, _MATLAB_HEADER + len(_HDF5_MAGIC))
    with ExitStack() as files:
        if _HDF5_MAGIC in (head[:8], head[_MATLAB_HEADER:]):
            arrays = {
                name: array for name, array in files.enter_context(open_datasets(path)).items() if "/" not in name
            }
        else:
            with read_errors(path):
                arrays = scipy.io.loadmat(path)
        yield {name: array for name, array in arrays.items() if hasattr(array, "dtype") and array.dtype.kind in "biuf"}


@contextmanager
def open_datasets(path: Path) -> Iterator[dict[str, Any]]:
    """All that an HDF5 file itself stores, by path. A link or an external array would make us read some other file."""
    import h5py

    found = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            found[name] = item

    with ExitStack() as files:
        with read_errors(path):
            file = files.enter_context(h5py.File(path, "r"))
            _bound_index_cache(file)
            file.visititems(collect)
        yield found


def _bound_index_cache(file: Any) -> None:
    """HDF5 keeps the index of the chunks that it has read, at many times its size on disk; we read each chunk once."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _INDEX_CACHE_BYTES
    file.id.set_mdc_config(config)


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each reader has errors of its own
        raise UsageError(f"{path} is truncated or damaged ({first_line(error)}). Copy or download it again.") from None


def block_rows(array: Any, row_axis: int) -> int:
    """How many rows to read at once: whole chunks, so that none is unpacked twice."""
    rows = max(1, _BLOCK_VALUES * array.shape[row_axis] // max(array.size, 1))
    chunk = array.chunks[row_axis] if getattr(array, "chunks", None) else 1
    return rows // chunk * chunk or min(chunk, _MOST_BLOCKS_IN_A_CHUNK * rows)


def read_rows(path: Path, array: Any, axes: tuple[int, ...], start: int, stop: int) -> np.ndarray:
    """Rows `start` to `stop`, with the axes in the order `axes`, whose first is that of the rows."""
    index = tuple(slice(start, stop) if axis == axes[0] else slice(None) for axis in range(array.ndim))
    with read_errors(path):
        return np.asarray(array[index]).transpose(axes)
