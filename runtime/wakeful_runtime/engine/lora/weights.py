"""Reads an adapter's tensors, and finds the layer of the base model that each belongs to.

No tensor is ignored: each is either applied, or the reason for a refusal.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors
from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import text_weight_name
from wakeful_runtime.engine.lora.config import AdapterConfig, InvalidAdapter, unsupported_feature
from wakeful_runtime.engine.lora.types import LoRATarget, LoRAWeights
from wakeful_runtime.engine.ops.cpu.kernels.matrix import to_float32
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo, PeftAdapter
from wakeful_runtime.utils.errors import unsupported_model

Floats = NDArray[np.float32]

_SAFETENSORS, _PICKLE = "adapter_model.safetensors", "adapter_model.bin"
_STORAGE = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": np.uint16}
_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_(embedding_)?([AB])(?:\.default)?(?:\.weight)?")
# In the order in which peft wraps their module. Each wrapper is the next one's `base_layer`.
_PARAMETERS = ("weight", "gate_up_proj", "down_proj")
_WHOLE_WEIGHT = re.compile(r"(.+?)(?:\.base_layer)?\.weight")
# How far the loaded weights may be from the checkpoint's, by their quantization.
_ROUNDING = {None: 0.01, "int8": 0.03}
_COARSEST_ROUNDING = 0.2
_ROWS_AT_ONCE = 4096
_FREE = ""
_OTHER_BASE = "Serve the base model that it was trained on."


def read_adapter(name: str, folder: Path) -> PeftAdapter:
    """The slow part of loading an adapter. Raises `FatalError`."""
    with _refusing(name):
        adapter = PeftAdapter(folder, _read_tensors(folder))
        for key, tensor in sorted(adapter.tensors.items()):
            if not np.isfinite(tensor).all():
                where = key.removeprefix(_PREFIX)
                raise InvalidAdapter(f"has numbers that are not finite in {where}. Train it again.")
    return adapter


def load_adapter(
    name: str,
    files: AdapterFiles,
    targets: Mapping[str, LoRATarget],
    info: ModelInfo,
    apply: Callable[[int, dict[str, LoRAWeights]], int],
    remove: Callable[[int], None],
    base_model_prefix: str = "model",
) -> ModelInfo:
    """Returns `info` with the adapter in it. After an error the model is as it was.

    `apply` is given the adapter's index and its weights by target, and returns the bytes it used.
    `remove` undoes that, also where it was done only in part.
    """
    with _refusing(name):
        if name in info.adapters:
            raise InvalidAdapter("is listed twice. Give each adapter a name of its own.")
        config = AdapterConfig.read(files if isinstance(files, Path) else files.folder)
        tensors = (read_adapter(name, files) if isinstance(files, Path) else files).tensors
        tolerance = _ROUNDING.get(info.quantization, _COARSEST_ROUNDING)
        updates = _Matcher(config, targets, base_model_prefix, tolerance).match(tensors)
    index = (*info.adapters, _FREE).index(_FREE)
    try:
        return _with_adapter(info, index, name, apply(index, updates))
    except BaseException:
        remove(index)
        raise


def unload_adapter(name: str, info: ModelInfo, remove: Callable[[int], None]) -> ModelInfo:
    """Returns `info` without the adapter. The others keep their indices."""
    remove(index := info.adapters.index(name))
    return _with_adapter(info, index, _FREE, 0)


def _with_adapter(info: ModelInfo, index: int, name: str, size: int) -> ModelInfo:
    names, sizes = [*info.adapters, _FREE], [*info.adapter_bytes, 0]
    growth = size - sizes[index]
    names[index], sizes[index] = name, size
    while names and names[-1] == _FREE:
        names.pop()
    return replace(
        info,
        adapters=tuple(names),
        adapter_bytes=tuple(sizes[: len(names)]),
        original_weight_bytes=info.original_weight_bytes + growth,
        weight_bytes=info.weight_bytes + growth,
    )


def count_parameters(folder: Path) -> int:
    """From the weights' header alone. Without one, it assumes two bytes for each."""
    unreadable = suppress(OSError, safetensors.SafetensorError)
    with unreadable, safetensors.safe_open(folder / _SAFETENSORS, "numpy") as file:
        return sum(math.prod(each.get_shape()) for each in map(file.get_slice, file.keys()))
    paths = (folder / name for name in (_SAFETENSORS, _PICKLE))
    return next((path.stat().st_size // 2 for path in paths if path.exists()), 0)


def check_adapter(name: str, folder: Path) -> None:
    """Raises `FatalError` for all that its config shows, before its tensors are fetched."""
    with _refusing(name):
        AdapterConfig.read(folder)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidAdapter as error:
        raise unsupported_model(f"The adapter {name} {error}") from error


def _read_tensors(folder: Path) -> dict[str, Floats]:
    path = folder / (_SAFETENSORS if (folder / _SAFETENSORS).exists() else _PICKLE)
    if not path.exists():
        raise InvalidAdapter(
            f"has no {_SAFETENSORS} or {_PICKLE}. Name an adapter that peft saved."
        )
    try:
        return _read_safetensors(path) if path.name == _SAFETENSORS else _read_pickle(path)
    except (MemoryError, InvalidAdapter):
        raise
    # Neither library's errors for a bad file have a common base.
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InvalidAdapter(
            f"has a damaged {path.name} ({cause}). Fetch or copy it again."
        ) from error


def _read_safetensors(path: Path) -> dict[str, Floats]:
    tensors = {}
    for name, entry in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
        if entry["dtype"] not in _STORAGE:
            raise unsupported_feature(f"the {entry['dtype']} tensor {name}")
        stored = np.frombuffer(entry["data"], _STORAGE[entry["dtype"]])
        tensors[name] = to_float32(stored).reshape(entry["shape"])
    return tensors


def _read_pickle(path: Path) -> dict[str, Floats]:
    import torch

    tensors = torch.load(path, map_location="cpu", weights_only=True)
    return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}


@dataclass(frozen=True, slots=True)
class _Matcher:
    config: AdapterConfig
    targets: Mapping[str, LoRATarget]
    base_model_prefix: str
    tolerance: float

    def match(self, tensors: Mapping[str, Floats]) -> dict[str, LoRAWeights]:
        factors: dict[tuple[str, bool], dict[str, Floats]] = {}
        for key, tensor in sorted(tensors.items()):
            name = key.removeprefix(_PREFIX)
            if match := _FACTOR.fullmatch(name):
                factors.setdefault((match[1], bool(match[2])), {})[match[3]] = tensor
            else:
                self._check_is_unchanged(name, tensor)
        if not factors:
            raise InvalidAdapter(
                "has no LoRA tensors. Save it again with peft's save_pretrained()."
            )
        return dict(self._update(*module, pair) for module, pair in factors.items())

    def _target_name(self, module: str) -> str | None:
        """The adapter may have been trained on the multimodal model, or on one with no LM head.

        Mixtral's checkpoints have another name for `mlp` than transformers 5 has.
        """
        module = module.removesuffix(".weight")
        names = [module, text_weight_name(f"{module}.")[:-1], f"{self.base_model_prefix}.{module}"]
        names += [name.replace(".mlp.", ".block_sparse_moe.") for name in names]
        return next((name for name in names if name in self.targets), None)

    def _wrapped(self, module: str) -> str:
        """Returns the parameter that the factors are for, if peft wrapped one and not a module."""
        inner, depth = module.replace(".base_layer", ""), module.count(".base_layer")
        names = (f"{inner}.{parameter}" for parameter in _PARAMETERS)
        wrapped = [x for x in names if self.config.targets_parameter(x) and self._target_name(x)]
        return wrapped[-1 - depth] if depth < len(wrapped) else module

    def _update(
        self, module: str, is_embedding: bool, pair: Mapping[str, Floats]
    ) -> tuple[str, LoRAWeights]:
        module = self._wrapped(module)
        name = self._target_name(module)
        if name is None or self.targets[name].is_embedding != is_embedding:
            raise InvalidAdapter(
                f"changes {module}, which is not a linear layer or an embedding of this language"
                f" model. {_OTHER_BASE[:-1]}, or merge the adapter into it."
            )
        target, rank = self.targets[name], self.config.rank(module)
        ranks = rank * (target.num_experts or 1)
        shapes = {"A": (ranks, target.in_features), "B": (target.out_features, ranks)}
        for letter, shape in shapes.items():
            if letter not in pair:
                raise InvalidAdapter(f"lacks lora_{letter} of {module}. Fetch or copy it again.")
            if pair[letter].shape != shape:
                raise InvalidAdapter(
                    f"has lora_{letter} of {module} shaped {pair[letter].shape}, where this model"
                    f" and a rank of {rank} call for {shape}. {_OTHER_BASE}"
                )
        a, b = pair["A"], pair["B"] * np.float32(self.config.scaling(module))
        if count := target.num_experts:
            a, b = a.reshape(count, rank, -1), b.reshape(-1, rank, count).transpose(2, 0, 1)
        return name, LoRAWeights(a, b)

    def _check_is_unchanged(self, name: str, tensor: Floats) -> None:
        """peft saves a whole embedding or head beside its LoRA, in case it was resized.

        That is harmless only if it equals the base model's.
        """
        match = _WHOLE_WEIGHT.fullmatch(name)
        target = self.targets.get(self._target_name(match[1]) or "") if match else None
        if target is None or target.read_rows is None:
            raise unsupported_feature(f"the tensor {name}")
        shape = (target.out_features, target.in_features)[:: -1 if target.is_embedding else 1]
        if tensor.shape != shape:
            raise unsupported_feature(f"{name} resized from {shape} to {tensor.shape}")
        tensor = tensor[target.vocab_range]
        for first in range(0, len(tensor), _ROWS_AT_ONCE):
            theirs = tensor[first : first + _ROWS_AT_ONCE]
            ours = target.read_rows(np.arange(first, first + len(theirs)))
            errors, norms = (np.linalg.norm(x, axis=1) for x in (theirs - ours, theirs))
            if (errors > self.tolerance * norms + 1e-6).any():
                raise unsupported_feature(f"other weights than the model's in {name}")
