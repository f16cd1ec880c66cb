"""The Accelerator, and the few ways in which the processes of a run talk to each other."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, SupportsFloat, TypeVar

import psutil
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import DistributedDataParallelKwargs

from lmtools.console import counted, notice
from lmtools.data.workers import allowed_cores
from lmtools.errors import UsageError, first_line
from lmtools.train import gloo
from lmtools.train.args import TrainArgs
from lmtools.train.launcher import Launcher, refuse_unsupported, threads_left_unchosen

T = TypeVar("T")

_PATIENCE = timedelta(hours=24)  # one process may convert data or fit the baseline while the others wait
_PEER_ENDED = "another process of this run has ended; its own message says why."


def as_usage_error(error: BaseException | None) -> UsageError | None:
    """The error, if it is one to show without a traceback. So is the loss of a peer in mid-backward."""
    if isinstance(error, RuntimeError) and re.search("gloo.*(closed|reset) by peer", str(error), re.DOTALL):
        return UsageError(_PEER_ENDED)
    return error if isinstance(error, UsageError) else None


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)() if device.type == "cpu" else {}
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Processes:
    def __init__(self, args: TrainArgs, folder: Path, launcher: Launcher | None) -> None:
        refuse_unsupported(launcher)
        self.accelerator = _make_accelerator(args, folder)
        self.device: torch.device = self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.count: int = self.accelerator.num_processes
        self.is_main = self.rank == 0
        # Counts and decisions travel between the hosts, so that they never wait for a GPU's queue.
        self._group = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.count > 1 else None
        if self.device.type == "cpu" and self.count > 1:
            gloo.stop_preempting()
        if self.device.type == "cpu" and threads_left_unchosen(launcher) and "LOCAL_RANK" not in os.environ:
            torch.set_num_threads(_usable_cores())

    def check(self, args: TrainArgs) -> str:
        """Refuse a set-up that would not do what was asked, and describe one that will."""
        if int(os.environ.get("WORLD_SIZE", self.count)) != self.count:
            raise UsageError(
                f"the launcher started {os.environ['WORLD_SIZE']} processes, but they did not connect, so each would "
                "train alone. Use one of the files in accelerate_configs/."
            )
        if not self.accelerator.distributed_type.value.startswith(("NO", "MULTI_")):
            raise UsageError(f"lmtools trains with DDP only, not with {self.accelerator.distributed_type.value}.")
        precision = args.mixed_precision = self.accelerator.mixed_precision
        if precision not in ("no", "bf16", "fp16") or (precision == "fp16" and self.accelerator.scaler is None):
            raise UsageError(f"{precision} does not work on {self.device.type}. Use --mixed_precision bf16 or no.")
        if precision == "no" and has_native_bf16(self.device):
            notice("this hardware has native bf16: --mixed_precision bf16 is likely to be faster.")
        if precision == "bf16" and self.device.type == "cpu" and not has_native_bf16(self.device):
            notice("this CPU has no native bf16, so it is much slower than --mixed_precision no.")
        threads = f" ({counted(torch.get_num_threads(), 'thread')})" if self.device.type == "cpu" else ""
        numbers = "float32" if precision == "no" else precision
        return f"{counted(self.count, 'process')} on {self.device.type}{threads}, in {numbers}"

    def sum(self, values: Mapping[str, SupportsFloat]) -> dict[str, float]:
        """Add up numbers that every process gives under the same names."""
        if self.count == 1:
            return {name: float(value) for name, value in values.items()}
        names = sorted(values)
        numbers = torch.tensor([float(values[name]) for name in names], dtype=torch.float64)
        with _peer_errors():
            dist.all_reduce(numbers, group=self._group)
        return dict(zip(names, numbers.tolist(), strict=True))

    def sum_on_device(self, values: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The same for tensors of one number, as a job in the device's queue."""
        names = sorted(values)
        numbers = torch.stack([values[name].reshape(()) for name in names])
        return dict(zip(names, self.accelerator.reduce(numbers, "sum"), strict=True))

    def share(self, value: T) -> list[T]:
        """Every process's value, on every process."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        with _peer_errors():
            dist.all_gather_object(values, value, group=self._group)
        return values

    def collect(self, value: T) -> list[T]:
        """Every process's value on the main one; the others get an empty list."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count if self.is_main else []
        with _peer_errors():
            dist.gather_object(value, values or None, dst=0, group=self._group)
        return values

    def on_all(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every process and wait for all. A UsageError on one is raised on all."""
        outcome: T | UsageError
        try:
            outcome = work()
        except UsageError as error:
            outcome = error
        results = []
        for shared in self.share(outcome):
            if isinstance(shared, UsageError):
                raise shared
            results.append(shared)
        return results

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the main process, and give its result or its UsageError to all."""
        results: list[Any] = self.on_all(work if self.is_main else lambda: None)
        return results[0]

    def close(self) -> None:
        self.accelerator.end_training()
        _forget_accelerator()


def _make_accelerator(args: TrainArgs, folder: Path) -> Any:
    # Searching for unused parameters also keeps DDP from regrouping its buckets after the first step,
    # which would reorder the sums and make a resumed run differ from an unbroken one.
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            return Accelerator(
                cpu=not torch.accelerator.is_available(),
                mixed_precision=args.mixed_precision,
                dynamo_backend="inductor" if args.compile else None,
                project_dir=str(folder),
                kwargs_handlers=[ddp],
            )
    except (dist.DistError, ValueError) as error:
        _forget_accelerator()
        raise UsageError(f"cannot start or connect the processes: {first_line(error)}.") from None


def _forget_accelerator() -> None:
    """Accelerate's state is global; this lets one program make several runs."""
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def _usable_cores() -> int:
    return min(allowed_cores(), psutil.cpu_count(logical=False) or 1)


@contextmanager
def _peer_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise UsageError(_PEER_ENDED) from None
