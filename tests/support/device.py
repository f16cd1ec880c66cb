"""A simulated accelerator: `python -m tests.support.device NAME=COMMAND ...` trains on it, and writes waits.json.

Its tensors hold their numbers in host memory, but keep a GPU's rules. They do not mix with the host's tensors, and an
asynchronous copy to the host arrives only once an event has been waited for. Whatever would make the host wait for a
GPU's whole queue is noted. It knows nothing of a GPU's kernels, half precision or speed.

torch cannot forget a device, so this needs a process of its own.
"""

import contextlib
import io
import json
import os
import sys
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from lmtools.train.loop import Loop
from tests.support import runs

NAME = "simulated"
aten = torch.ops.aten
_FACTORIES = ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "linspace")
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READING = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2)

waits = []  # the line of lmtools or of a recipe that made each
_in_flight = []  # (a host tensor, what is being copied into it)


def _wait():
    ours = (frame for frame in reversed(traceback.extract_stack()) if "site-packages" not in frame.filename)
    frame = next(frame for frame in ours if frame.filename != __file__)
    waits.append(f"{Path(frame.filename).name}: {frame.line}")
    _deliver(list(_in_flight))


def _deliver(copies):
    for target, values in copies:
        target.copy_(values)
    _in_flight[:] = [copy for copy in _in_flight if not any(copy is done for done in copies)]


def _copy(target, source, non_blocking=False):
    if source.is_cpu != target.is_cpu and not (non_blocking and (target.is_cpu or source.is_pinned())):
        _wait()
    if target.is_cpu and non_blocking:
        _in_flight.append((target, source.held.clone()))
        return target.fill_(77)
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


def _keep_the_rules(op, args, options):
    tensors = [one for one in tree_leaves((args, options)) if isinstance(one, torch.Tensor)]
    if op.overloadpacket in _INDEXING and not args[0].is_cpu:
        indices = [one for one in args[1] if one is not None]
        if any(one.is_cpu or one.dtype == torch.bool for one in indices):
            _wait()
        tensors = [one for one in tensors if not any(one is index for index in indices)]
    if any(one.is_cpu and one.ndim for one in tensors):
        raise RuntimeError(f"{op} got tensors on both cpu and {NAME}")
    if op.overloadpacket in _READING or (op is aten.repeat_interleave.Tensor and options.get("output_size") is None):
        _wait()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = cls._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), options=None):
        options = dict(options or {})
        if op is aten.copy_.default:
            return _copy(*args, **options)
        to_host = options.get("device") == torch.device("cpu")
        options |= {"device": "cpu", "pin_memory": None} if "device" in options else {}
        _keep_the_rules(op, args, options)
        held_args, held_options = tree_map_only(cls, lambda one: one.held, (args, options))
        result = op(*held_args, **held_options)
        if to_host and op is aten._to_copy.default:
            return _copy(torch.empty_like(result), cls(result), options.get("non_blocking"))
        if to_host or result is None:
            return result
        return return_and_correct_aliasing(op, args, options, tree_map_only(torch.Tensor, cls, result))

    def __repr__(self):
        return f"{NAME} {self.held!r}"

    def __reduce_ex__(self, protocol):
        return self.cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"a tensor on {NAME} cannot become an array")
        return self.detach().cpu().numpy()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()


class _Module(_DummyBackendModule):
    class Event:
        def record(self):
            self._copies = list(_in_flight)

        def synchronize(self):
            _deliver(self._copies)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def manual_seed(self, seed):
        """It draws from the host's generator."""

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


def _make(factory, *sizes, dtype=None, **_):
    return OnDevice(factory(*sizes, dtype=dtype))


def _pin(tensor):
    copy = tensor.clone()
    copy.is_pinned = lambda: True
    return copy


class _Crossing(torch.autograd.Function):
    """To the host or back, unnoted."""

    @staticmethod
    def forward(ctx, tensor):
        return OnDevice(tensor.clone()) if tensor.is_cpu else tensor.held.clone()

    @staticmethod
    def backward(ctx, gradient):
        return _Crossing.apply(gradient)


def _lstm(*arguments, on_host=torch.lstm):
    """The kernel that torch wants for a device's LSTM has no CPU version."""
    cross = partial(tree_map_only, torch.Tensor, _Crossing.apply)
    return on_host(*arguments) if arguments[0].is_cpu else cross(on_host(*cross(arguments)))


def install():
    _setup_privateuseone_for_python_backend(NAME, _Module())
    library = torch.library.Library("aten", "IMPL", "PrivateUse1")
    for name in _FACTORIES:
        library.impl(name, partial(_make, getattr(torch, name.partition(".")[0])))
    library.impl("_copy_from", lambda source, target, non_blocking=False: _copy(target, source, non_blocking))
    torch.Tensor.pin_memory, torch.Tensor.is_pinned, torch.lstm = _pin, lambda tensor: False, _lstm
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    os.environ.update(ACCELERATE_TORCH_DEVICE=f"{NAME}:0", ACCELERATE_USE_CPU="false")
    return library


def main(commands):
    """Each run's waits in its second update, which is the first ordinary one; or what the run failed with."""
    library, found, update = install(), {}, Loop._update

    def watched(loop, passes):
        if loop.progress.step == 2:
            found[name] = Counter(waits)
        made = update(loop, passes)
        if loop.progress.step == 1:
            waits.clear()
        return made

    Loop._update = watched
    for name, _, command in (command.partition("=") for command in commands):
        recipe, _, flags = command.partition(" ")
        with contextlib.redirect_stderr(io.StringIO()) as said:
            try:
                (runs.toy if recipe == "toy" else runs.recipe(recipe))(f"--output_dir {name} {flags}")
            except (Exception, SystemExit):
                found[name] = said.getvalue() + traceback.format_exc()
    Path("waits.json").write_text(json.dumps(found))
    del library  # its kernels last only as long as it does


if __name__ == "__main__":
    main(sys.argv[1:])
