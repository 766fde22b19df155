"""Gets GPTQ and AWQ weights through transformers' loader without dequantizing them.

That loader renames tensors and stacks experts, but takes only floats. So each packed matrix enters
it as a placeholder that needs no memory: one row, repeated, which holds NaN and then an index.
Wherever that row ends up in the model, the index leads back to the packed matrix.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.pytorch_utils import Conv1D

from wakeful_runtime.engine.loader.checkpoint import float_format, map_tensors
from wakeful_runtime.engine.loader.quantization import QuantizationConfig, unreadable_format
from wakeful_runtime.engine.ops.packed import PackedWeight
from wakeful_runtime.engine.ops.torch.transfer import as_array, as_tensor

# The index is written in base 128, because every floating-point type holds those digits exactly.
_BASE = 128
_PLACES = _BASE ** np.arange(3)


class Placeholders:
    def __init__(self) -> None:
        self._packed: list[PackedWeight] = []

    def make(self, packed: PackedWeight, dtype: torch.dtype) -> torch.Tensor:
        row = torch.zeros(packed.shape[1], dtype=dtype)
        row[:4] = torch.tensor([np.nan, *(len(self._packed) // _PLACES % _BASE)])
        self._packed.append(packed)
        return row.expand(packed.shape)

    def find(self, weights: torch.Tensor) -> PackedWeight | None:
        """Returns the packed matrix that a placeholder stands for. It may be several, joined."""
        if not self._packed or weights.ndim != 2 or not weights[[0, -1], 0].isnan().any():
            return None
        parts: list[PackedWeight] = []
        while (row_index := sum(part.shape[0] for part in parts)) < len(weights):
            if not weights[row_index, 0].isnan():
                break
            parts.append(self._packed[int(weights[row_index, 1:4].float().numpy() @ _PLACES)])
        if row_index != len(weights) or not all(part.is_compatible(parts[0]) for part in parts):
            raise unreadable_format("a model that joins layers which were quantized differently")
        return PackedWeight.concatenate(parts)


def load_packed(
    folder: Path,
    skeleton: Any,
    checkpoint: QuantizationConfig,
    placeholders: Placeholders | None,
    **arguments: Any,
) -> tuple[Any, dict[str, Any]]:
    """Calls `from_pretrained` with the class and the config of `skeleton`, a model on "meta"."""
    tensors = checkpoint.gather(map_tensors(folder) or _read_pickles(folder))
    if arguments["dtype"] == "auto":
        arguments["dtype"] = skeleton.config.dtype or float_format(tensors)
    dtype = getattr(torch, str(arguments["dtype"]).removeprefix("torch."))
    prefix = f"{skeleton.base_model_prefix}."
    modules = {name.removeprefix(prefix): each for name, each in skeleton.named_modules()}
    state, divisors = {}, {}
    for name, stored in tensors.items():
        owner, _, kind = name.rpartition(".")
        if isinstance(stored, PackedWeight):
            if placeholders:
                weights = placeholders.make(stored, dtype)
            else:
                weights = torch.from_numpy(stored.dense())
            is_transposed = isinstance(modules.get(owner.removeprefix(prefix)), Conv1D)
            state[name] = (weights.T if is_transposed else weights).to(dtype)
        elif kind == "scales":
            divisors[owner] = as_tensor(stored).clone()
        else:
            state[name] = as_tensor(stored)
    model, report = type(skeleton).from_pretrained(
        None, config=skeleton.config, state_dict=state, **arguments
    )
    # AWQ scales up some of a layer's input channels, and divides the activation before it to match.
    for owner, divisor in divisors.items():
        activation = model.get_submodule(owner)
        activation.register_buffer("awq_divisor", divisor, persistent=False)
        activation.register_forward_hook(_divide)
    return model, report


def _read_pickles(folder: Path) -> dict[str, NDArray[Any]]:
    files = (torch.load(x, "cpu", weights_only=True) for x in folder.glob("pytorch_model*.bin"))
    return {name: as_array(tensor) for file in files for name, tensor in file.items()}


def _divide(module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
    divided: torch.Tensor = output / module.awq_divisor.to(output.dtype)
    return divided
