"""Choosing a device and a number format, and making frozen layers fast on it."""

import os
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.errors import InputError
from polyglance.models.integers import IntegerLinear
from polyglance.processes import process_count, process_group

# oneDNN keeps a kernel for each shape that it has met, and our batches come in every length. By default it keeps 1,024,
# which takes most of a gigabyte and is no faster. It reads these at its first use.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "256")
# glibc keeps freed memory up to twice the largest block yet freed, of at most 32 MB (see mallopt). Without this it
# would hand each layer's scratch memory back to the system, and fault it in again for the next.
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def choose_device(name: str | None = None) -> torch.device:
    """The named device; else this process's own under `accelerate launch`; else CUDA, an Apple GPU or the CPU."""
    if name in (None, "auto"):
        if process_count() > 1:
            return torch.device(process_group().device)
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} is not available here. Use cpu, or leave the device out.") from error


def choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, unless `POLYGLANCE_BFLOAT16=0`; emulating it is far slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.bfloat16 if native and os.environ.get("POLYGLANCE_BFLOAT16") != "0" else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """Mixed precision for training float32 weights, on hardware that has bfloat16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=choose_dtype(device) == torch.bfloat16)


class PackedLinear(nn.Module):
    """A frozen linear layer whose weight is laid out once for oneDNN, instead of on every call. No gradient."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias = None if linear.bias is None else linear.bias.detach().clone()

    def forward(self, x: Tensor, gelu: bool = False) -> Tensor:
        fused: tuple[str, list, str] = ("gelu", [], "none") if gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(x.to(self.packed.dtype), self.packed, self.bias, *fused)


def linear_gelu(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """gelu(layer(x)), in one pass over memory when the layer is packed."""
    return layer(x, gelu=True) if isinstance(layer, PackedLinear | IntegerLinear) else F.gelu(layer(x))


def packed(layer: nn.Linear) -> nn.Module:
    """On an x86 CPU, a packed form of the layer, which can only run inference. Elsewhere, the layer itself."""
    x86 = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("architecture") == "x86_64"
    return PackedLinear(layer) if x86 and layer.weight.is_cpu else layer


def pack_linears(module: nn.Module) -> None:
    for name in [name for name, layer in module.named_modules() if type(layer) is nn.Linear]:
        module.set_submodule(name, packed(cast(nn.Linear, module.get_submodule(name))))
