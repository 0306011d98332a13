"""Frozen linear layers in 8-bit integers, on x86 CPUs that multiply those natively: twice bfloat16's speed.

A layer's inputs are rounded on a fixed grid, fitted on training photos. Each channel has its own step, since a few
channels with huge values ruin a shared one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# From here on float32 has only whole numbers, so adding this rounds a value and leaves it in the lowest byte.
_WHOLE = 2.0**23


def has_integers() -> bool:
    """Without VNNI, a CPU's 8-bit sums overflow."""
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni"))


class IntegerLinear(nn.Module):
    """`grid` [3, inputs] has each input channel's step, the byte that stands for zero, and its mean. No gradient."""

    def __init__(self, linear: nn.Linear, grid: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        step, zero, mean = grid.float()
        self.gain, self.shift = 1 / step, zero + _WHOLE
        weight = linear.weight.detach().float()
        at_mean = F.linear(mean, weight, None if linear.bias is None else linear.bias.float())
        weight = weight * step
        self.scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-12) / 127
        weight.mul_(1 / self.scales[:, None]).round_()
        # This bias makes the output exact at the mean input, whatever the weights lost in rounding.
        self.bias = at_mean - self.scales * (weight @ (mean / step + zero))
        self.packed = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)
        self.zeros, self.dtype = torch.zeros(len(weight), dtype=torch.int32), dtype

    def forward(self, x: Tensor, gelu: bool = False) -> Tensor:
        # Unsigned, since oneDNN has no fast kernel for signed inputs.
        scaled = x.to(torch.float32, copy=True)
        torch.addcmul(self.shift, scaled, self.gain, out=scaled)
        rounded = scaled.clamp_(_WHOLE, _WHOLE + 255).view(torch.int32).byte()
        fused: tuple[str, list, str] = ("gelu", [], "none") if gelu else ("none", [], "")
        return torch.ops.onednn.qlinear_pointwise.default(
            rounded, 1.0, 0, self.packed, self.scales, self.zeros, self.bias, 1.0, 0, self.dtype, *fused
        )
