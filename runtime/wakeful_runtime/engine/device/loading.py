"""Puts a Llama-layout checkpoint on the device, straight from its mapped files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.device.llama import Layer, LlamaNetwork
from wakeful_runtime.engine.device.projection import Projection
from wakeful_runtime.engine.loader.checkpoint import expect
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.quantization import Tensors
from wakeful_runtime.engine.loader.torch_weights import TorchWeightFactory, translate_weights_oom
from wakeful_runtime.engine.models.layout import Layout
from wakeful_runtime.engine.ops.cpu.kernels.matrix import format_of
from wakeful_runtime.engine.ops.cpu.kernels.packed import Packed
from wakeful_runtime.engine.ops.torch import cuda as cuda
from wakeful_runtime.engine.ops.torch.transfer import as_tensor
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.runners.torch import TorchModelRunner

_EMBEDDING = "model.embed_tokens"

Release = Callable[[NDArray[Any]], None]


def load_llama(
    folder: Path,
    layout: Layout,
    tensors: Tensors,
    options: LoadOptions,
    threads: int,
    release: Release,
) -> TorchModelRunner:
    """`release` is given each of the files' tensors once it is on the device."""
    device = cuda.init_device(options.device, options.tuning.gpu_memory_share)
    torch.set_num_threads(threads)
    embedding: Any = tensors[f"{_EMBEDDING}.weight"]
    dtype = options.dtype or cuda.usable_dtype(format_of(embedding), device)
    with translate_weights_oom():
        maker = TorchWeightFactory(options, dtype, device, (folder, "fused"))
        reader = _Reader(layout, tensors, maker, release)
        network = reader.network()
        maker.finish()
        info = ModelInfo(
            vocab_size=layout.vocab_size,
            context_length=options.context_length,
            is_batched=True,
            is_encoder_decoder=False,
            block_size=0,
            block_bytes=0,
            dtype=dtype,
            quantization=maker.kernel,
            original_weight_bytes=reader.parameters * maker.dtype.itemsize,
            weight_bytes=maker.bytes_made + reader.vector_parameters * maker.dtype.itemsize,
            checkpoint_quantization=options.checkpoint.method if options.checkpoint else None,
            is_expanded=maker.has_expanded,
        )
        return TorchModelRunner(network, info, options)


class _Reader:
    def __init__(
        self, layout: Layout, tensors: Tensors, maker: TorchWeightFactory, release: Release
    ) -> None:
        self._layout, self._tensors, self._maker, self._release = layout, tensors, maker, release
        self.parameters = self.vector_parameters = 0

    def network(self) -> LlamaNetwork:
        layout = self._layout
        words, head = ({name: layout.vocab_size} for name in (_EMBEDDING, "lm_head"))
        # The largest matrices first, while there is room to quantize them.
        embedding = self._projection(words, layout.hidden, is_vocabulary=True)
        if layout.ties_embeddings:
            last = Projection(embedding.linear, head)
        else:
            last = self._projection(head, layout.hidden, is_vocabulary=True)
        layers = [self._layer(f"model.layers.{n}") for n in range(len(layout.layers))]
        final_norm = self._vector("model.norm.weight", layout.hidden)
        return LlamaNetwork(layout, embedding, layers, final_norm, last)

    def _layer(self, name: str) -> Layer:
        hidden, inner, heads = self._layout.hidden, self._layout.intermediate, self._layout.heads
        queries, keys = heads.queries * heads.dim, heads.keys * heads.dim

        def joined(parent: str, depth: int, **columns: int) -> Projection:
            return self._projection({f"{name}.{parent}.{x}": n for x, n in columns.items()}, depth)

        head_norms = None
        if self._layout.norms_heads:
            q, k = (self._vector(f"{name}.self_attn.{x}_norm.weight", heads.dim) for x in "qk")
            head_norms = torch.stack([q] * heads.queries + [k] * heads.keys)
        return Layer(
            attention_norm=self._vector(f"{name}.input_layernorm.weight", hidden),
            qkv=joined("self_attn", hidden, q_proj=queries, k_proj=keys, v_proj=keys),
            head_norms=head_norms,
            output=joined("self_attn", queries, o_proj=hidden),
            mlp_norm=self._vector(f"{name}.post_attention_layernorm.weight", hidden),
            gate_up=joined("mlp", hidden, gate_proj=inner, up_proj=inner),
            down=joined("mlp", inner, down_proj=hidden),
        )

    def _projection(
        self, columns: dict[str, int], depth: int, *, is_vocabulary: bool = False
    ) -> Projection:
        stored = [self._take(f"{name}.weight", count, depth) for name, count in columns.items()]
        if isinstance(stored[0], Packed):
            linear = self._maker.matrix(Packed.side_by_side(stored))
            stored = [array for each in stored for array in (each.words, each.scales)]
        else:
            linear = self._maker.matrix([*map(as_tensor, stored)], 0 if is_vocabulary else None)
        for array in stored:
            self._release(array)
        bias = None
        if not is_vocabulary and any(f"{name}.bias" in self._tensors for name in columns):
            bias = torch.cat([self._vector(f"{name}.bias", n) for name, n in columns.items()])
        return Projection(linear, columns, bias)

    def _vector(self, name: str, size: int) -> torch.Tensor:
        self.vector_parameters += size
        return self._maker.place(as_tensor(self._take(name, size)))

    def _take(self, name: str, *shape: int) -> Any:
        tensor = expect(self._tensors, name, shape)
        self.parameters += tensor.size
        return tensor
