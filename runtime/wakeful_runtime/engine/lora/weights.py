"""Reads an adapter's tensors, and finds the layer of the base model that each belongs to.

Every tensor is either applied or the reason for a refusal.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors
from numpy.typing import NDArray

from wakeful_runtime.engine.lora.config import AdapterConfig, Unusable, unsupported_feature
from wakeful_runtime.engine.multimodal.families import language_name
from wakeful_runtime.engine.ops.cpu.kernels.matrix import to_float32
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.model_store.config import unsupported

Floats = NDArray[np.float32]

_SAFETENSORS, _PICKLE = "adapter_model.safetensors", "adapter_model.bin"
_STORAGE = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": np.uint16}
_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_(embedding_)?([AB])(?:\.default)?(?:\.weight)?")
_WHOLE_WEIGHT = re.compile(r"(.+?)(?:\.base_layer)?\.weight")
# How far a row of weights may be from the checkpoint's, by how the model holds them.
_ROUNDING = {None: 0.01, "int8": 0.03}
_COARSEST_ROUNDING = 0.2
_ROWS_AT_ONCE = 4096
_OTHER_BASE = "Serve the base model that it was trained on."


@dataclass(frozen=True, slots=True)
class Site:
    """A layer of the base model that an adapter may change."""

    inputs: int
    outputs: int
    is_embedding: bool = False
    rows: Callable[[NDArray[np.int64]], Floats] | None = None
    """Looks up tokens' weights, in the two layers that have a row for each."""


@dataclass(frozen=True, slots=True)
class Update:
    """Adds `x @ down.T @ up.T` to a layer's output. For an embedding, `x` is one-hot."""

    down: Floats
    up: Floats
    """With the adapter's scaling in it."""


def read_adapter(
    name: str, folder: Path, sites: Mapping[str, Site], info: ModelInfo, prefix: str = "model"
) -> tuple[dict[str, Update], ModelInfo]:
    """The updates by site, and the facts with the adapter. `prefix` names the headless model."""
    with _refusing(name):
        if name in info.adapters:
            raise Unusable("is listed twice. Give each adapter a name of its own.")
        config = AdapterConfig.read(folder)
        tolerance = _ROUNDING.get(info.quantization, _COARSEST_ROUNDING)
        updates = _Fitting(config, sites, prefix, tolerance).updates(_read_tensors(folder))
    size = sum(update.down.nbytes + update.up.nbytes for update in updates.values())
    return updates, replace(
        info,
        adapters=(*info.adapters, name),
        original_weight_bytes=info.original_weight_bytes + size,
        weight_bytes=info.weight_bytes + size,
    )


def check_adapter(name: str, folder: Path) -> None:
    """Raises `FatalError` for all that its config shows, before its tensors are fetched."""
    with _refusing(name):
        AdapterConfig.read(folder)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise unsupported(f"The adapter {name} {error}") from error


def adapter_number(span: ScheduledTokens, info: ModelInfo) -> int:
    """-1 for none."""
    if span.adapter is None:
        return -1
    if span.adapter not in info.adapters:
        raise ValueError(f"sequence {span.sequence_id} names an adapter that is not loaded")
    return info.adapters.index(span.adapter)


def _read_tensors(folder: Path) -> dict[str, Floats]:
    path = folder / (_SAFETENSORS if (folder / _SAFETENSORS).exists() else _PICKLE)
    if not path.exists():
        raise Unusable(f"has no {_SAFETENSORS} or {_PICKLE}. Name an adapter that peft saved.")
    try:
        return _read_safetensors(path) if path.name == _SAFETENSORS else _read_pickle(path)
    except (MemoryError, Unusable):
        raise
    # Neither library's errors for a bad file have a common base.
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise Unusable(f"has a damaged {path.name} ({cause}). Fetch or copy it again.") from error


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
class _Fitting:
    config: AdapterConfig
    sites: Mapping[str, Site]
    prefix: str
    tolerance: float

    def updates(self, tensors: Mapping[str, Floats]) -> dict[str, Update]:
        factors: dict[tuple[str, bool], dict[str, Floats]] = {}
        for key, tensor in sorted(tensors.items()):
            name = key.removeprefix(_PREFIX)
            if not np.isfinite(tensor).all():
                raise Unusable(f"has numbers that are not finite in {name}. Train it again.")
            if match := _FACTOR.fullmatch(name):
                factors.setdefault((match[1], bool(match[2])), {})[match[3]] = tensor
            else:
                self._check_is_unchanged(name, tensor)
        if not factors:
            raise Unusable("has no LoRA tensors. Save it again with peft's save_pretrained().")
        return dict(self._update(*module, pair) for module, pair in factors.items())

    def _site_name(self, module: str) -> str | None:
        """It may have been trained on the model with a vision tower, or without the head."""
        names = (module, language_name(f"{module}.")[:-1], f"{self.prefix}.{module}")
        return next((name for name in names if name in self.sites), None)

    def _update(
        self, module: str, is_embedding: bool, pair: Mapping[str, Floats]
    ) -> tuple[str, Update]:
        name = self._site_name(module)
        if name is None or self.sites[name].is_embedding != is_embedding:
            raise Unusable(
                f"changes {module}, which is not a linear layer or an embedding of this language"
                f" model. {_OTHER_BASE[:-1]}, or merge the adapter into it."
            )
        site, rank = self.sites[name], self.config.rank(module)
        for letter, shape in (("A", (rank, site.inputs)), ("B", (site.outputs, rank))):
            if letter not in pair:
                raise Unusable(f"lacks lora_{letter} of {module}. Fetch or copy it again.")
            if pair[letter].shape != shape:
                raise Unusable(
                    f"has lora_{letter} of {module} shaped {pair[letter].shape}, where this model"
                    f" and a rank of {rank} call for {shape}. {_OTHER_BASE}"
                )
        return name, Update(pair["A"], pair["B"] * np.float32(self.config.scaling(module)))

    def _check_is_unchanged(self, name: str, tensor: Floats) -> None:
        """peft saves a whole embedding or head beside its LoRA, in case it was resized."""
        match = _WHOLE_WEIGHT.fullmatch(name)
        site = self.sites.get(self._site_name(match[1]) or "") if match else None
        if site is None or site.rows is None:
            raise unsupported_feature(f"the tensor {name}")
        shape = (site.inputs, site.outputs) if site.is_embedding else (site.outputs, site.inputs)
        if tensor.shape != shape:
            raise unsupported_feature(f"{name} resized from {shape} to {tensor.shape}")
        for first in range(0, len(tensor), _ROWS_AT_ONCE):
            theirs = tensor[first : first + _ROWS_AT_ONCE]
            ours = site.rows(np.arange(first, first + len(theirs)))
            apart, sizes = (np.linalg.norm(x, axis=1) for x in (theirs - ours, theirs))
            if (apart > self.tolerance * sizes + 1e-6).any():
                raise unsupported_feature(f"other weights than the model's in {name}")
