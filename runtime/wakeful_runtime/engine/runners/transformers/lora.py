"""The adapters of a model that transformers defines, as hooks on its layers.

Hooks leave the layers as they are, whatever holds their weights, and are there only while steps use
an adapter.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers.pytorch_utils import Conv1D

from wakeful_runtime.engine.lora.weights import Site, adapter_number, read_adapter
from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.model_store.config import unsupported


@dataclass(frozen=True, slots=True)
class _Share:
    """The rows of a step that have one adapter at one scale."""

    adapter: int
    scale: float
    rows: torch.Tensor | slice
    logit_rows: torch.Tensor | slice


class AdapterHooks:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._head = model.get_output_embeddings()
        self._factors: dict[nn.Module, dict[int, tuple[torch.Tensor, torch.Tensor]]] = {}
        self._shares: list[_Share] = []
        self._handles: list[Any] = []

    def add(
        self, name: str, folder: Path, info: ModelInfo, probe: Callable[[], int | None]
    ) -> ModelInfo:
        """`probe` runs the model, and says how many rows a layer must see if they can differ."""
        modules = dict(self._model.named_modules(remove_duplicate=False))
        sites = {key: site for key, module in modules.items() if (site := self._site(module))}
        updates, with_adapter = read_adapter(
            name, folder, sites, info, self._model.base_model_prefix
        )
        if unreachable := _unreachable({key: modules[key] for key in updates}, probe):
            raise unsupported(
                f"The adapter {name} changes {unreachable[0]}, which this model does not run as a"
                " layer for every token. Merge the adapter into the model, and serve that."
            )
        for key, update in updates.items():
            down, up = (
                torch.from_numpy(x).to(self._model.device).T for x in (update.down, update.up)
            )
            self._factors.setdefault(modules[key], {})[len(info.adapters)] = down, up
        return with_adapter

    def begin(
        self, spans: Sequence[ScheduledTokens], info: ModelInfo, batch: Batch | None = None
    ) -> None:
        """Before each run of the model. With no `batch`, there is one span."""
        uses = [(adapter_number(span, info), span.adapter_scale) for span in spans]
        self._shares = [
            _Share(*use, *self._rows([each == use for each in uses], batch))
            for use in set(uses)
            if use[0] >= 0
        ]
        if not self._shares:
            while self._handles:
                self._handles.pop().remove()
        elif not self._handles:
            self._handles = [module.register_forward_hook(self._adapt) for module in self._factors]

    def _rows(self, is_chosen: list[bool], batch: Batch | None) -> list[torch.Tensor | slice]:
        if batch is None or all(is_chosen):
            return [slice(None), slice(None)]
        chosen = np.array(is_chosen)[batch.span_of_row]
        return [
            torch.from_numpy(np.flatnonzero(rows)).to(self._model.device)
            for rows in (chosen, chosen[batch.logit_rows])
        ]

    def _adapt(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> torch.Tensor:
        factors, result = self._factors[module], output.reshape(-1, output.shape[-1])
        for share in self._shares:
            if share.adapter not in factors:
                continue
            down, up = factors[share.adapter]
            rows = share.logit_rows if module is self._head else share.rows
            if isinstance(module, nn.Embedding):
                narrow = down[args[0].reshape(-1)[rows]] * getattr(module, "embed_scale", 1)
            else:
                narrow = args[0].reshape(-1, len(down))[rows].float() @ down
            summed = torch.addmm(result[rows].float(), narrow, up, alpha=share.scale)
            result[rows] = summed.to(result.dtype)
        adapted: torch.Tensor = result.view(output.shape)
        return adapted

    def _site(self, module: nn.Module) -> Site | None:
        if isinstance(module, Conv1D):
            return Site(module.nx, module.nf)
        rows = partial(_weight_rows, module)
        if isinstance(module, nn.Linear):
            is_head = module is self._head
            return Site(module.in_features, module.out_features, rows=rows if is_head else None)
        # A table of positions is often given something other than the rows to look up.
        if isinstance(module, nn.Embedding) and (
            type(module) is nn.Embedding or module is self._model.get_input_embeddings()
        ):
            return Site(module.num_embeddings, module.embedding_dim, is_embedding=True, rows=rows)
        return None


def _weight_rows(module: Any, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    index = torch.from_numpy(rows).to(module.weight.device)
    return nn.functional.embedding(index, module.weight).float().numpy(force=True)


def _unreachable(modules: dict[str, nn.Module], probe: Callable[[], int | None]) -> list[str]:
    """Layers whose weights are read without calling them, and experts, which see only some rows."""
    seen: dict[nn.Module, int] = {}

    def note(module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if args and torch.is_tensor(output):
            seen[module] = output.shape[:-1].numel()

    with ExitStack() as hooks:
        for module in modules.values():
            hooks.enter_context(module.register_forward_hook(note))
        rows = probe()
    return [
        name
        for name, module in modules.items()
        if module not in seen or (rows and (seen[module] != rows or ".experts." in name))
    ]
