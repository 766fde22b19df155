"""LoRA for a transformers model, as forward hooks that call the same op as the native layers.

A hook leaves its module as it is, however that holds its weights. The hooks are registered only
while steps use an adapter, so that other steps do not pay for them.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers.pytorch_utils import Conv1D

from wakeful_runtime.engine.lora.types import LoRATarget, LoRAWeights
from wakeful_runtime.engine.lora.weights import load_adapter, unload_adapter
from wakeful_runtime.engine.ops.torch.lora import TorchLoRAStack
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo
from wakeful_runtime.engine.runners.transformers.latent import LatentAttention
from wakeful_runtime.utils.errors import unsupported_model

Probe = Callable[[], int | None]
"""Runs the model. If rows may have different adapters, it returns the number of rows it ran."""


class LoRAHooks:
    def __init__(self, model: Any, latents: Sequence[LatentAttention] = ()) -> None:
        self._model = model
        # These projections are never called, so their attention applies an adapter itself.
        self._latents = {each.projection: each for each in latents}
        self._head = model.get_output_embeddings()
        # No graph replays these, so each adapter has its own stack and runs only when it is used.
        self._stacks: dict[nn.Module, dict[int, TorchLoRAStack]] = {}
        self._active: list[int] = []
        self._handles: list[Any] = []

    def add_adapter(
        self, name: str, files: AdapterFiles, info: ModelInfo, probe: Probe
    ) -> ModelInfo:
        self._deactivate()
        model = self._model
        modules = dict(model.named_modules(remove_duplicate=False))
        targets = {key: found for key, each in modules.items() if (found := self._target(each))}

        def apply(adapter: int, updates: dict[str, LoRAWeights]) -> int:
            hooked = {key: modules[key] for key in updates if modules[key] not in self._latents}
            if missed := _not_hookable(hooked, probe):
                raise unsupported_model(
                    f"The adapter {name} changes {missed[0]}, which this model does not run as a"
                    " layer for every token. Merge the adapter into the model, and serve that."
                )
            size = 0
            for key, update in updates.items():
                if key not in hooked:
                    size += self._latents[modules[key]].add_lora(adapter, update)
                    continue
                stack = TorchLoRAStack([len(update.b)], model.dtype, model.device)
                self._stacks.setdefault(modules[key], {})[adapter] = stack
                size += stack.add(adapter, 0, update.a, update.b)
            return size

        prefix = model.base_model_prefix
        return load_adapter(name, files, targets, info, apply, self._remove, prefix)

    def remove_adapter(self, name: str, info: ModelInfo) -> ModelInfo:
        self._deactivate()
        return unload_adapter(name, info, self._remove)

    def _remove(self, adapter: int) -> None:
        for latent in self._latents.values():
            latent.remove_lora(adapter)
        for stacks in self._stacks.values():
            stacks.pop(adapter, None)
        self._stacks = {module: stacks for module, stacks in self._stacks.items() if stacks}

    def _deactivate(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def activate(
        self, scales: NDArray[np.float32], logits_rows: NDArray[np.int64] | None = None
    ) -> None:
        """Sets the adapters for the model's next run. A single row of `scales` holds for all."""
        self._active = np.flatnonzero(scales.any(axis=0)).tolist()
        if not self._active:
            self._deactivate()
            return
        self._scales = torch.from_numpy(scales).to(self._model.device)
        self._head_scales = self._scales if logits_rows is None else self._scales[logits_rows]
        if not self._handles:
            self._handles = [module.register_forward_hook(self._hook) for module in self._stacks]

    def _hook(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> torch.Tensor:
        out: torch.Tensor = output.reshape(-1, output.shape[-1])
        scales = self._head_scales if module is self._head else self._scales
        for stack in filter(None, map(self._stacks[module].get, self._active)):
            if isinstance(module, nn.Embedding):
                embed_scale = getattr(module, "embed_scale", 1)
                stack.add_embeddings(out, args[0].reshape(-1), scales * embed_scale)
            else:
                stack.add_linear(out, args[0].reshape(-1, args[0].shape[-1]), scales)
        return out.view(output.shape)

    def _target(self, module: nn.Module) -> LoRATarget | None:
        if isinstance(module, Conv1D):
            return LoRATarget(module.nx, module.nf)
        read_rows = partial(_read_rows, module)
        if isinstance(module, nn.Linear):
            rows = read_rows if module is self._head else None
            return LoRATarget(module.in_features, module.out_features, read_rows=rows)
        # A subclass for positions is often called with something other than the rows to look up.
        if isinstance(module, nn.Embedding) and (
            type(module) is nn.Embedding or module is self._model.get_input_embeddings()
        ):
            size = module.num_embeddings, module.embedding_dim
            return LoRATarget(*size, is_embedding=True, read_rows=read_rows)
        return None


def _read_rows(module: Any, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    index = torch.from_numpy(rows).to(module.weight.device)
    return nn.functional.embedding(index, module.weight).float().numpy(force=True)


def _not_hookable(modules: dict[str, nn.Module], probe: Probe) -> list[str]:
    """Finds modules that are read but not called, and experts, which see only some rows."""
    rows_seen: dict[nn.Module, int] = {}

    def count_rows(module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if args and torch.is_tensor(output):
            rows_seen[module] = output.shape[:-1].numel()

    with ExitStack() as hooks:
        for module in modules.values():
            hooks.enter_context(module.register_forward_hook(count_rows))
        rows = probe()
    return [
        name
        for name, module in modules.items()
        if module not in rows_seen or (rows and (rows_seen[module] != rows or ".experts." in name))
    ]
