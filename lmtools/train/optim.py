"""The optimizer factory."""

import ast
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lmtools.errors import UsageError, first_line, listed, shown, suggestion
from lmtools.train.args import TrainArgs
from lmtools.train.bert_adam import BertAdam

_ADAFACTOR_OPTIONS = ("relative_step", "scale_parameter", "warmup_init")
_UNUSABLE = {"lbfgs": "needs to recompute the loss within a step", "sparseadam": "needs sparse gradients"}


def _is_bias_or_norm(name: str, parameter: nn.Parameter) -> bool:
    return parameter.ndim < 2


def make_optimizer(
    model: nn.Module,
    args: TrainArgs,
    *,
    no_decay: Callable[[str, nn.Parameter], bool] = _is_bias_or_norm,
    lr_factor: Callable[[str], float] = lambda name: 1,
    decay_towards: Mapping[str, Tensor] | None = None,
) -> Optimizer:
    """The optimizer that the flags describe, over the parameters that are not frozen.

    `lr_factor(name)` multiplies a parameter's rate.
    Weight decay pulls a parameter that is named in `decay_towards` to that value, instead of to zero.
    """
    kind = _find_class(args.optimizer)
    accepted = inspect.signature(kind).parameters
    options: dict[str, Any] = {} if args.lr is None else {"lr": args.lr}
    if kind in (torch.optim.AdamW, torch.optim.Adam):
        options["fused"] = True
    if "relative_step" in accepted:
        options |= _adafactor_options(args)
    elif chosen := [f"--{name}" for name in _ADAFACTOR_OPTIONS if getattr(args, name)]:
        raise UsageError(f"{listed(chosen)} needs --optimizer adafactor.")
    if "weight_decay" in accepted:
        options["weight_decay"] = args.weight_decay
    elif args.weight_decay:
        raise UsageError(f"{kind.__name__} has no weight decay. Set --weight_decay 0.")

    trained = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    members: dict[tuple[bool, float], list[nn.Parameter]] = {}
    for name, parameter in trained:
        members.setdefault((no_decay(name, parameter), lr_factor(name)), []).append(parameter)
    groups: list[dict[str, Any]] = []
    for spared, factor in sorted(
        members, key=lambda key: (key[1] != 1, key)
    ):  # the first group's rate is the one logged
        if factor != 1 and args.lr is None:
            raise UsageError("a factor on the learning rate needs a --lr.")
        own = ({"weight_decay": 0.0} if spared else {}) | ({"lr": args.lr * factor} if args.lr and factor != 1 else {})
        groups.append({"params": members[spared, factor], **own})
    try:
        optimizer = kind(groups, **options | _typed_options(args.optimizer_args))
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot make the optimizer {kind.__name__}: {first_line(error)}.") from None
    if decay_towards:
        decayed = [(name, weight) for name, weight in trained if name in decay_towards and not no_decay(name, weight)]
        _move_decay(optimizer, {weight: decay_towards[name].clone() for name, weight in decayed})
    return optimizer


def _move_decay(optimizer: Optimizer, anchors: dict[nn.Parameter, Tensor]) -> None:
    if not isinstance(optimizer, torch.optim.AdamW | BertAdam):
        raise UsageError("decay towards the starting weights needs --optimizer adamw or bertadam.")

    @torch.no_grad()
    def give_back(*_: Any) -> None:
        is_skipped = getattr(optimizer, "found_inf", None)  # a tensor, where the device decides
        for group in optimizer.param_groups:
            for weight in (weight for weight in group["params"] if weight in anchors and weight.grad is not None):
                anchors[weight] = anchors[weight].to(weight.device)
                anchor = anchors[weight] if is_skipped is None else anchors[weight] * (1 - is_skipped)
                weight.add_(anchor, alpha=group["lr"] * group["weight_decay"])

    optimizer.register_step_post_hook(give_back)


def _find_class(name: str) -> Any:
    if name.lower() == "adafactor":  # the one in torch.optim lacks the three options
        name = "transformers.optimization:Adafactor"
    if ":" in name:
        module, _, attribute = name.partition(":")
        try:
            kind = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot import --optimizer {name}: {first_line(error)}.") from None
        if not _is_optimizer(kind):
            raise UsageError(f"--optimizer {name} is not a subclass of torch.optim.Optimizer.")
        return kind
    known = {key.lower(): kind for key, kind in vars(torch.optim).items() if _is_optimizer(kind)}
    known["bertadam"] = BertAdam
    if name.lower() in _UNUSABLE:
        raise UsageError(f"--optimizer {name} {_UNUSABLE[name.lower()]}, which this loop does not offer. Try adamw.")
    if name.lower() not in known:
        raise UsageError(
            f"unknown --optimizer {shown(name)}.{suggestion(name.lower(), known)} "
            f"Choose from {listed(sorted(known.keys() - _UNUSABLE.keys()), 20)}, or write module:Class."
        )
    return known[name.lower()]


def _is_optimizer(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer


def _adafactor_options(args: TrainArgs) -> dict[str, bool]:
    if args.relative_step and (
        args.lr is not None or args.warmup_steps or args.warmup_ratio or args.lr_scheduler not in (None, "constant")
    ):
        raise UsageError("--relative_step sets the rate itself, so it takes no --lr, --lr_scheduler or --warmup_steps.")
    if args.warmup_init and not args.relative_step:
        raise UsageError("--warmup_init needs --relative_step. With a fixed rate, use --warmup_steps.")
    return {name: getattr(args, name) for name in _ADAFACTOR_OPTIONS}


def _typed_options(settings: list[str]) -> dict[str, Any]:
    options = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise UsageError(f"--optimizer_args takes NAME=VALUE, not {shown(setting)}.")
        try:
            options[name] = ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
        except (ValueError, SyntaxError):
            options[name] = text
    return options
