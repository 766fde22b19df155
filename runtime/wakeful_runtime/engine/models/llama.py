"""The weights of a Llama-layout checkpoint, found by name and checked against its config."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import expect
from wakeful_runtime.engine.loader.cpu_weights import CpuWeightFactory
from wakeful_runtime.engine.loader.quantization import Tensors
from wakeful_runtime.engine.models.layout import Layout
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix, to_float32
from wakeful_runtime.engine.ops.cpu.kernels.packed import Packed

EMBEDDING = "model.embed_tokens.weight"
_SIDE_BY_SIDE = (("q_proj", "k_proj"), ("q_proj", "v_proj"), ("gate_proj", "up_proj"))


def can_fuse(tensors: Tensors) -> bool:
    """Layers that take the same input run as one, so they must be packed alike or not at all."""

    def are_alike(one: object, other: object) -> bool:
        if isinstance(one, Packed) and isinstance(other, Packed):
            return one.is_like(other)
        return isinstance(one, Packed) == isinstance(other, Packed)

    return all(
        are_alike(tensor, tensors.get(name.replace(first, second)))
        for name, tensor in tensors.items()
        for first, second in _SIDE_BY_SIDE
        if name.endswith(f"{first}.weight")
    )


@dataclass(frozen=True, slots=True)
class Projection:
    """Linear layers that take the same input."""

    matrices: list[Matrix]
    bias: NDArray[np.float32] | None


@dataclass(frozen=True, slots=True)
class Layer:
    attention_norm: NDArray[np.float32]
    qkv: Projection
    head_norms: NDArray[np.float32] | None
    output: Projection
    mlp_norm: NDArray[np.float32]
    gate_up: Projection
    down: Projection


class LlamaWeights:
    """Holds no view of the files but for the matrices that are used as they lie."""

    def __init__(self, layout: Layout, tensors: Tensors, maker: CpuWeightFactory) -> None:
        reader = _Reader(layout, tensors, maker)
        self.embedding = reader.vocabulary(EMBEDDING)
        self.head = (
            self.embedding if layout.ties_embeddings else reader.vocabulary("lm_head.weight")
        )
        self.layers = [reader.layer(f"model.layers.{n}") for n in range(len(layout.layers))]
        self.final_norm = reader.vector("model.norm.weight", layout.hidden)
        self.parameters = reader.parameters
        self.vector_parameters = reader.vector_parameters

    def multiplied(self) -> Iterator[Matrix]:
        """Those that every step reads whole. Of an embedding it reads a few rows."""
        for layer in self.layers:
            for projection in (layer.qkv, layer.output, layer.gate_up, layer.down):
                yield from projection.matrices
        yield self.head


class _Reader:
    def __init__(self, layout: Layout, tensors: Tensors, maker: CpuWeightFactory) -> None:
        self._layout, self._tensors, self._maker = layout, tensors, maker
        self.parameters = self.vector_parameters = 0

    def layer(self, name: str) -> Layer:
        hidden, inner, heads = self._layout.hidden, self._layout.intermediate, self._layout.heads
        queries, keys = heads.queries * heads.dim, heads.keys * heads.dim
        attention, mlp = f"{name}.self_attn", f"{name}.mlp"
        head_norms = None
        if self._layout.norms_heads:
            gains = [self.vector(f"{attention}.{x}_norm.weight", heads.dim) for x in "qk"]
            head_norms = np.concatenate(gains)
        return Layer(
            attention_norm=self.vector(f"{name}.input_layernorm.weight", hidden),
            qkv=self._projection(attention, hidden, q_proj=queries, k_proj=keys, v_proj=keys),
            head_norms=head_norms,
            output=self._projection(attention, queries, o_proj=hidden),
            mlp_norm=self.vector(f"{name}.post_attention_layernorm.weight", hidden),
            gate_up=self._projection(mlp, hidden, gate_proj=inner, up_proj=inner),
            down=self._projection(mlp, inner, down_proj=hidden),
        )

    def vocabulary(self, name: str) -> Matrix:
        stored = self._take(name, self._layout.vocab_size, self._layout.hidden)
        size = stored.size * (1 if self._layout.ties_embeddings else 2)
        rest = sum(x.size for key, x in self._tensors.items() if key.startswith("model.layers."))
        return self._maker.matrix(stored, vocabulary_share=size / (size + rest))

    def vector(self, name: str, size: int) -> NDArray[np.float32]:
        self.vector_parameters += size
        return to_float32(self._take(name, size))

    def _projection(self, parent: str, depth: int, **columns: int) -> Projection:
        parts = {f"{parent}.{name}": count for name, count in columns.items()}
        stored = [self._take(f"{name}.weight", count, depth) for name, count in parts.items()]
        bias = None
        if any(f"{name}.bias" in self._tensors for name in parts):
            bias = np.concatenate([self.vector(f"{name}.bias", n) for name, n in parts.items()])
        return Projection([self._maker.matrix(weights) for weights in stored], bias)

    def _take(self, name: str, *shape: int) -> Any:
        tensor = expect(self._tensors, name, shape)
        self.parameters += tensor.size
        return tensor
