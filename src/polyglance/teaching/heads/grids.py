"""Fitting the grids on which frozen layers round their inputs to 8 bits."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from polyglance.models.integers import IntegerLinear

# How far a channel's step follows its own range (1) rather than the widest channel's (0). What the inputs gain in
# precision the weights lose, as in SmoothQuant (Xiao et al. 2023), so each layer takes the share that suits it.
_OWN_SHARES = (0.1, 0.3, 0.5, 0.7)
_WORST_ERROR = 0.03
_ROWS_KEPT = 8


@torch.no_grad()
def fit_grids(
    layers: Mapping[str, nn.Linear], run: Callable[[], object], run_held_out: Callable[[], object]
) -> dict[str, Tensor]:
    """A grid for each layer that rounding barely changes. The others are left out, and stay in floating point."""
    extremes = _watch(layers, run, lambda x: torch.stack([x.amin(0), x.mean(0), x.amax(0)]))
    samples = _watch(layers, run_held_out, lambda x: x[torch.randperm(len(x))[:_ROWS_KEPT]])
    grids = {}
    for name, layer in layers.items():
        low, mean, high = torch.stack(extremes[name]).float().unbind(1)
        options = [_grid(low.amin(0), mean.mean(0), high.amax(0), share) for share in _OWN_SHARES]
        errors = [_error(layer, grid, torch.cat(samples[name])) for grid in options]
        if min(errors) < _WORST_ERROR:
            grids[name] = options[errors.index(min(errors))]
    return grids


def _watch(
    layers: Mapping[str, nn.Linear], run: Callable[[], object], keep: Callable[[Tensor], Tensor]
) -> dict[str, list[Tensor]]:
    kept: dict[str, list[Tensor]] = {name: [] for name in layers}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        kept[name].append(keep(inputs[0]))

    hooks = [layer.register_forward_pre_hook(partial(record, name)) for name, layer in layers.items()]
    run()
    for hook in hooks:
        hook.remove()
    return kept


def _grid(low: Tensor, mean: Tensor, high: Tensor, share: float) -> Tensor:
    """Zero, where GELU's outputs crowd, falls on a byte."""
    reach = (high - low).clamp(min=0.02)
    step = reach**share * reach.max() ** (1 - share) / 255
    return torch.stack([step, (127.5 - (low + high) / 2 / step).round(), mean]).half()


def _error(layer: nn.Linear, grid: Tensor, inputs: Tensor) -> float:
    """As a share of how much the layer's outputs vary."""
    wanted = layer(inputs).float()
    return float((IntegerLinear(layer, grid, inputs.dtype)(inputs) - wanted).norm() / (wanted - wanted.mean(0)).norm())
