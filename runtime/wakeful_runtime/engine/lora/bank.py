"""The adapters of the fused runner, held as the kernels read them."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.lora.weights import Site, Update, adapter_number, read_adapter
from wakeful_runtime.engine.models.llama import LlamaWeights, Projection
from wakeful_runtime.engine.ops.cpu.kernels.inputs import Inputs
from wakeful_runtime.engine.ops.cpu.kernels.kernel import Call, buffer
from wakeful_runtime.engine.ops.cpu.kernels.low_rank import Factors, Tiles, low_rank, scratch_width
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens

_EMBEDDING, _HEAD = "model.embed_tokens", "lm_head"
_MODULES = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "output": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}


class AdapterBank:
    def __init__(self, weights: LlamaWeights, head: Projection, target: Target) -> None:
        self._target = target
        self._tiles = Tiles()
        self._inputs = cache(partial(Inputs.for_weights, "float32", target=target))
        self._scratch = cache(buffer)
        self._factors: list[dict[str, Factors]] = []
        self._embeddings: dict[int, Update] = {}
        self._adapters = np.zeros(0, np.int64)
        self._scales = np.zeros(0, np.float32)

        words, last = weights.embedding, weights.head
        self._names = {id(head): [_HEAD]}
        self._sites = {
            _EMBEDDING: Site(words.columns, words.depth, is_embedding=True, rows=words.take),
            _HEAD: Site(last.depth, last.columns, rows=last.take),
        }
        for index, layer in enumerate(weights.layers):
            for field, modules in _MODULES.items():
                projection = getattr(layer, field)
                names = self._names[id(projection)] = [f"model.layers.{index}.{x}" for x in modules]
                for name, matrix in zip(names, projection.matrices, strict=True):
                    self._sites[name] = Site(matrix.depth, matrix.columns)

    def add(self, name: str, folder: Path, info: ModelInfo) -> ModelInfo:
        updates, info = read_adapter(name, folder, self._sites, info)
        if _EMBEDDING in updates:
            self._embeddings[len(self._factors)] = updates[_EMBEDDING]
        self._factors.append(
            {
                site: Factors.of(update.down, update.up, self._target)
                for site, update in updates.items()
                if site != _EMBEDDING
            }
        )
        return info

    def calls(
        self, projection: Projection, prepare: Callable[[Inputs], Call], out: NDArray[np.float32]
    ) -> list[Call]:
        """What to run after the projection. The inputs are made anew, without its rounding."""
        names = self._names[id(projection)]
        layers = [[adapter.get(name) for adapter in self._factors] for name in names]
        if not (width := scratch_width(layers)):
            return []
        inputs = self._inputs(self._sites[names[0]].inputs)
        columns = [self._sites[name].outputs for name in names]
        scratch = self._scratch(width)
        return [prepare(inputs), *low_rank(self._tiles, inputs, layers, columns, scratch, out)]

    def begin(
        self, spans: Sequence[ScheduledTokens], span_of_row: NDArray[np.int64], info: ModelInfo
    ) -> None:
        self._adapters = np.array([adapter_number(span, info) for span in spans])[span_of_row]
        self._scales = np.array([span.adapter_scale for span in spans], np.float32)[span_of_row]

    def point_at(self, rows: NDArray[np.int64] | slice) -> None:
        """Says which rows of the batch the next run has."""
        self._tiles.point_at(self._adapters[rows], self._scales[rows])

    def embed(self, tokens: NDArray[np.int64], rows: slice, out: NDArray[np.float32]) -> None:
        for adapter, update in self._embeddings.items():
            (mine,) = np.nonzero(self._adapters[rows] == adapter)
            narrow = update.down[:, tokens[mine]] * self._scales[rows][mine]
            # Unlike a matrix product, this sums in one order however many rows there are.
            out[mine] += sum(np.outer(x, w) for x, w in zip(narrow, update.up.T, strict=True))
