"""Gets quantized weights and experts through transformers' loader without a copy.

That loader renames tensors, but takes only floats, and copies a layer's experts into one stack. So
a packed matrix, or all experts of a layer, enter it as a placeholder that needs no memory: one row,
repeated, which holds NaN and then an index. Wherever that row ends up in the model, the index leads
back to what the checkpoint stores.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.pytorch_utils import Conv1D

from wakeful_runtime.engine.loader.checkpoint import float_format, map_tensors
from wakeful_runtime.engine.loader.quantization import QuantizationConfig, unreadable_format
from wakeful_runtime.engine.loader.weights import StoredMatrix
from wakeful_runtime.engine.ops.packed import PackedStack, PackedWeight
from wakeful_runtime.engine.ops.torch.transfer import as_array, as_tensor
from wakeful_runtime.engine.runners.transformers.experts import SeparateExperts, join_experts

# The index is written in base 128, because every floating-point type holds those digits exactly.
_BASE = 128
_PLACES = _BASE ** np.arange(3)


class Placeholders:
    def __init__(self) -> None:
        self._stored: list[Any] = []

    def make(
        self, stored: PackedWeight | PackedStack | SeparateExperts, dtype: torch.dtype
    ) -> torch.Tensor:
        row = torch.zeros(stored.shape[-1], dtype=dtype)
        row[:4] = torch.tensor([np.nan, *(len(self._stored) // _PLACES % _BASE)])
        self._stored.append(stored)
        return row.expand(stored.shape)

    def find(self, weights: torch.Tensor) -> PackedWeight | None:
        """Returns the packed matrix that a placeholder stands for. It may be several, joined."""
        if not self._stored or weights.ndim != 2 or not weights[[0, -1], 0].isnan().any():
            return None
        parts: list[PackedWeight] = []
        while (row_index := sum(part.shape[0] for part in parts)) < len(weights):
            if not weights[row_index, 0].isnan():
                break
            parts.append(self._look_up(weights[row_index]))
        if row_index != len(weights) or not all(part.is_compatible(parts[0]) for part in parts):
            raise unreadable_format("a model that joins layers which were quantized differently")
        return PackedWeight.concatenate(parts)

    def find_experts(self, stack: torch.Tensor) -> list[list[StoredMatrix]] | None:
        """Returns each expert's matrices. `stack` is shaped (experts, outputs, inputs)."""
        if not self._stored or not stack[0, 0, 0].isnan():
            return None
        # The second number is NaN too if the placeholder's rows have become columns.
        is_transposed = bool(stack[0, 0, 1].isnan())
        stored = self._look_up(stack[0, :, 0] if is_transposed else stack[0, 0])
        if isinstance(stored, PackedWeight):
            return None  # transformers has stacked the placeholders of single matrices.
        if isinstance(stored, SeparateExperts):
            return stored.matrices
        return [[stored[n].T if is_transposed else stored[n]] for n in range(len(stored))]

    def _look_up(self, row: torch.Tensor) -> Any:
        return self._stored[int(row[1:4].float().numpy() @ _PLACES)]


def read_packed(folder: Path, checkpoint: QuantizationConfig) -> Mapping[str, Any]:
    return checkpoint.gather(map_tensors(folder) or _read_pickles(folder))


def load_with_placeholders(
    tensors: Mapping[str, Any], skeleton: Any, placeholders: Placeholders, **arguments: Any
) -> tuple[Any, dict[str, Any]]:
    """Calls `from_pretrained` with the class and the config of `skeleton`, a model on "meta"."""
    if arguments["dtype"] == "auto":
        arguments["dtype"] = skeleton.config.dtype or float_format(tensors)
    dtype = getattr(torch, str(arguments["dtype"]).removeprefix("torch."))
    prefix = f"{skeleton.base_model_prefix}."
    modules = {name.removeprefix(prefix): each for name, each in skeleton.named_modules()}
    state, divisors = {}, {}
    for name, stored in join_experts(tensors, skeleton).items():
        owner, _, kind = name.rpartition(".")
        if isinstance(stored, PackedWeight | PackedStack | SeparateExperts):
            weights = placeholders.make(stored, dtype)
            is_conv1d = isinstance(modules.get(owner.removeprefix(prefix)), Conv1D)
            is_transposed = isinstance(stored, SeparateExperts) and stored.is_transposed
            state[name] = weights.mT if is_conv1d or is_transposed else weights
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
