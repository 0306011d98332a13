"""Filling a module from a safetensors file without ever holding two copies of it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from polyglance.errors import ModelError
from polyglance.models.hardware import packed
from polyglance.models.integers import IntegerLinear

_REOPEN_BYTES = 100_000_000


@contextmanager
def checked_file(path: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or is another kind of model ({error}). Download it again.") from error


def load_frozen(
    module: nn.Module,
    path: Path,
    device: torch.device,
    dtype: torch.dtype,
    pack: bool,
    mapped: Collection[str] = (),
    tied: Mapping[str, str] | None = None,
    grids: Mapping[str, Tensor] | None = None,
) -> None:
    """Load every parameter of a module built on the meta device, and freeze it.

    On a CPU, the `mapped` tables stay in the file, so only the rows that are used take memory. `tied` names the
    tensor that a checkpoint stores in place of each of some others. Linear layers with `grids` become 8-bit ones.
    """
    with checked_file(path):
        file, read = safe_open(path, "pt"), 0
        for place in [place for place, _ in module.named_modules()]:
            part, grid = module.get_submodule(place), (grids or {}).get(place)
            for leaf, expected in list(part.named_parameters(recurse=False)):
                if (name := f"{place}.{leaf}".lstrip(".")) in mapped and device.type == "cpu":
                    tensor = safe_open(path, "pt").get_tensor(name)
                else:
                    tensor = file.get_tensor((tied or {}).get(name, name))
                    read += tensor.nbytes
                    tensor = tensor.to(device, dtype, copy=True) if grid is None else tensor
                if tensor.shape != expected.shape:
                    raise ModelError(f"{path} does not fit its config.json: {name} has shape {list(tensor.shape)}.")
                setattr(part, leaf, nn.Parameter(tensor, requires_grad=False))
            if pack and type(part) is nn.Linear:
                module.set_submodule(place, packed(part) if grid is None else IntegerLinear(part, grid, dtype))
            if read > _REOPEN_BYTES:  # Closing gives the mapped pages back.
                file, read = safe_open(path, "pt"), 0
    module.eval()
