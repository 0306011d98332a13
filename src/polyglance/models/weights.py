"""Filling a module from a safetensors file without ever holding two copies of it."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from polyglance.errors import ModelError
from polyglance.models.hardware import pack_linears

_REOPEN_BYTES = 100_000_000


def load_frozen(
    module: nn.Module,
    path: Path,
    device: torch.device,
    dtype: torch.dtype,
    pack: bool,
    mapped: Collection[str] = (),
    tied: Mapping[str, str] | None = None,
) -> None:
    """Load every parameter of a module built on the meta device, and freeze it.

    On a CPU, the `mapped` tables stay in the file, so only the rows that are used take memory. `tied` names the
    tensor that a checkpoint stores in place of each of some others.
    """
    try:
        file, read = safe_open(path, "pt"), 0
        for name, expected in list(module.named_parameters()):
            if name in mapped and device.type == "cpu":
                tensor = safe_open(path, "pt").get_tensor(name)
            else:
                tensor = file.get_tensor((tied or {}).get(name, name)).to(device, dtype, copy=True)
                if (read := read + tensor.numel() * 4) > _REOPEN_BYTES:  # Closing gives the mapped pages back.
                    file, read = safe_open(path, "pt"), 0
            if tensor.shape != expected.shape:
                raise ModelError(f"{path} does not fit its config.json: {name} has shape {list(tensor.shape)}.")
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, nn.Parameter(tensor, requires_grad=False))
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or is another kind of model ({error}). Download it again.") from error
    del file, tensor
    module.eval()
    if pack:
        pack_linears(module)
