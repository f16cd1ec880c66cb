"""Loading weights that others have saved: nothing is executed, and nothing that does not fit goes unnoticed."""

import argparse
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers.utils import logging

from lmtools.data.cache import source_digest
from lmtools.data.text import require_file
from lmtools.errors import UsageError, first_line, listed
from lmtools.files import check_version, read_json
from lmtools.folder import model_folder

# What a pickle calls to make a NumPy number or array, under the names of NumPy 1 and 2.
NUMPY_MAKERS: dict[str, Any] = {
    f"numpy.{core}.multiarray.{name}": value.__reduce__()[0]
    for name, value in (("scalar", np.float64(0)), ("_reconstruct", np.zeros(0)))
    for core in ("core", "_core")
}
_NUMBER_TYPES = (np.float16, np.float32, np.float64, np.int32, np.int64, np.bool_)
_HARMLESS_EXTRAS = ("pooler", "position_ids", "token_type_ids", "inv_freq")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A `torch.save` or safetensors file. Besides tensors it may hold NumPy numbers and arrays, and flags."""
    allowed: list[Any] = [(maker, name) for name, maker in NUMPY_MAKERS.items()]
    allowed += [argparse.Namespace, np.ndarray, np.dtype, *(type(np.dtype(number)) for number in _NUMBER_TYPES)]
    require_file(path)
    try:
        with torch.serialization.safe_globals(allowed):
            content = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path} is not a checkpoint of plain tensors and numbers, and loading it could run code. "
            "Where you trust it, save its state dict on its own, and give us that."
        ) from None
    except Exception as error:  # a damaged archive fails in many ways
        raise UsageError(f"{path} is not a checkpoint, or is damaged: {first_line(error)}.") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} holds a {type(content).__name__}, not a state dict.")
    return content


def model_file(name: str, file: str, revision: str | None = None) -> Path:
    """One file of a model folder or a Hub repository."""
    if Path(name).exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        return Path(name) / file if Path(name).is_dir() else require_file(Path(name))
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except Exception as error:
        raise UsageError(
            f"the model {name} is not a file or folder here, and cannot be fetched from the Hub: {first_line(error)}."
        ) from None


def read_config(name: str, revision: str | None = None) -> dict[str, Any]:
    """A model's config as it is written: from a JSON file, a model folder or a Hub repository."""
    is_file = name.endswith(".json") and not Path(name).is_dir()
    return read_json(require_file(Path(name)) if is_file else model_file(name, "config.json", revision))


def read_own_config(
    model: str | Path, revision: str | None, domain: str, newest: int, built_in: Iterable[str]
) -> dict[str, Any]:
    """The config of a model that this domain saved, in a format that this release reads."""
    fields = read_config(model_folder(model), revision)
    if domain not in fields:
        raise UsageError(f"{model} is not one of lmtools' {domain} models. The built-in ones are: {listed(built_in)}.")
    check_version(fields[domain], newest, f"the model {model}")
    return fields


def refuse_resizing(model: str, trained: Mapping[str, Any], wanted: Mapping[str, Any], sizes: Iterable[str]) -> None:
    """The two configs must agree in the settings that the weights depend on."""
    if own := [f"--{name} {trained[name]}" for name in sizes if trained[name] != wanted[name]]:
        raise UsageError(f"{model} was trained with {' '.join(own)}, which cannot change. Leave that out.")


def make_config(config_class: Any, fields: dict[str, Any], source: str) -> Any:
    try:
        return config_class(**fields)
    except Exception as error:  # configs are checked by classes with errors of their own
        raise UsageError(f"cannot use the config of {source}: {first_line(error)}.") from None


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def weights_identity(name: str | Path) -> Any:
    """What a run starts from, the same wherever the files have been moved to. A Hub model is known by its name."""
    path = Path(name)
    if path.is_dir():  # not the model card, which a finished run may rewrite
        files = sorted([*path.iterdir(), *path.glob("member-*/*")])
        return [source_digest(file) for file in files if file.is_file() and file.suffix != ".md"]
    return source_digest(path) if path.exists() else str(name)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its bars and its loading report, which we replace with checks."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load_weights(model_class: Any, name: str | None, source: str, **options: Any) -> tuple[Any, set[str], set[str]]:
    """`from_pretrained` in float32. The body must fit exactly; returns the model, and the names of the weights in
    its head that were absent and that had another shape. Those are random."""
    options["use_kernels"] = False  # or transformers would fetch code from the Hub for some layers, and run it
    try:
        with quiet_transformers():
            model, report = model_class.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options
            )
    except Exception as error:
        raise UsageError(f"cannot load the weights of {source}: {first_line(error)}.") from None

    prefix, parts = f"{model.base_model_prefix}.", dict(model.base_model.named_children())

    def in_body(key: str) -> bool:
        return key.removeprefix(prefix).partition(".")[0] in parts and not any(map(key.__contains__, _HARMLESS_EXTRAS))

    missing, misshapen = set(report["missing_keys"]), {key for key, *_ in report["mismatched_keys"]}
    faults = {"lacks": missing, "has other shapes for": misshapen, "has no place for": report["unexpected_keys"]}
    found = [f"{fault} {listed(body, 3)}" for fault, keys in faults.items() if (body := sorted(filter(in_body, keys)))]
    if found:
        raise UsageError(
            f"the weights of {source} do not fit its config: loading {'; '.join(found)}. "
            "Use the config that they were trained with."
        )
    return model, missing, misshapen


def load_exactly(model_class: Any, name: str | Path, **options: Any) -> Any:
    """The model in a run folder, a model folder or a Hub repository. Its head must fit too."""
    model, missing, misshapen = load_weights(model_class, model_folder(name), str(name), **options)
    if missing or misshapen:
        raise UsageError(f"the weights of {name} do not fit its config: {listed(sorted(missing | misshapen))}.")
    return model
