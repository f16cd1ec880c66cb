"""Each pixel's distribution: a mixture of logistics, cut into levels (Salimans et al. 2017).

Parameters are (channels, images, rows, columns). With so few components, that order keeps the arithmetic vectorised.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_LEAST_LOG_SCALE = -7
_EDGE = 0.999


def channel_count(colours: int, components: int) -> int:
    return components * (10 if colours == 3 else 3)


def _split(parameters: Tensor, colours: int) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Logits; and means, log-scales and coefficients as (colours, components, ...)."""
    components = len(parameters) // channel_count(colours, 1)
    logits, rest = parameters.float().split([components, len(parameters) - components])
    means, log_scales, *coefficients = rest.unflatten(0, (colours, -1, components)).unbind(1)
    return logits, means, log_scales.clamp(min=_LEAST_LOG_SCALE), coefficients[0].tanh() if coefficients else None


def log_likelihood(parameters: Tensor, pixels: Tensor, bits: int, as_original: bool) -> Tensor:
    """In nats, for each of the (images, rows, columns, colours) of uint8. Levels lie evenly from -1 to 1."""
    levels, half_bin = (pixels >> (8 - bits)).permute(3, 0, 1, 2)[:, None].contiguous().float(), 1 / (2**bits - 1)
    targets = levels * (2 ** (8 - bits) / 127.5 if as_original else 2 * half_bin) - 1
    logits, means, log_scales, coefficients = _split(parameters, pixels.shape[3])
    gaps = targets - means
    if coefficients is not None:
        green, from_red, from_green = (coefficients * torch.cat([targets[:1], targets[:2]])).unbind()
        gaps = gaps - torch.stack([torch.zeros_like(green), green, from_red + from_green])
    sharpness = (-log_scales).exp()
    centre, half = gaps * sharpness, half_bin * sharpness
    below_top, above_bottom = -F.softplus(-half - centre), -F.softplus(centre - half)
    if as_original:
        mass = (centre + half).sigmoid() - (centre - half).sigmoid()
        density = centre - log_scales - 2 * F.softplus(centre) + math.log(2 * half_bin)
        inner = torch.where(mass > 1e-5, mass.clamp(min=1e-12).log(), density)
        each = torch.where(targets < -_EDGE, below_top, torch.where(targets > _EDGE, above_bottom, inner))
    else:
        # sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)): exact in the tails, so with no branch.
        has_top, has_bottom = (targets <= _EDGE).float(), (targets >= -_EDGE).float()
        width = (-(-2 * half).clamp(-30, -1e-30).expm1()).log()
        each = below_top * has_top + above_bottom * has_bottom + width * (has_top * has_bottom)
    return ((each.sum(0) + logits).logsumexp(0) - logits.logsumexp(0)).sum((1, 2))


def to_pixels(parameters: Tensor, colours: int, bits: int, *, draw: bool) -> Tensor:
    """A draw from each pixel's distribution, or its mean, as (images, rows, columns, colours) of uint8."""
    logits, values, log_scales, coefficients = _split(parameters, colours)
    weights = logits.softmax(0)
    if draw:
        uniform = [torch.empty_like(like).uniform_(1e-5, 1 - 1e-5) for like in (logits, values)]
        weights = torch.zeros_like(logits).scatter_(0, (logits - (-uniform[0].log()).log()).argmax(0, True), 1)
        values = values + log_scales.exp() * uniform[1].logit()
    values = values.clone()
    values[0].clamp_(-1, 1)
    if coefficients is not None:
        values[1].add_(coefficients[0] * values[0]).clamp_(-1, 1)
        values[2].add_(coefficients[1] * values[0] + coefficients[2] * values[1]).clamp_(-1, 1)
    top = 2**bits - 1
    levels = (((values * weights).sum(1) + 1) * (top / 2)).round()
    return (levels * (255 / top)).round().to(torch.uint8).permute(1, 2, 3, 0)
