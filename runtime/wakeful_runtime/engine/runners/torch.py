"""Runs a network over the paged cache: as a graph where it can, and else launch by launch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.batch_limits import MAX_EXTRA_LOGITS, BatchLimits
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.lora.weights import adapter_number
from wakeful_runtime.engine.ops.batch import Batch, picture_rows
from wakeful_runtime.engine.ops.cpu.kernels.cache import AttentionShape
from wakeful_runtime.engine.ops.torch import cuda as cuda
from wakeful_runtime.engine.ops.torch.attention import Attend, PagedCache, choose_method
from wakeful_runtime.engine.ops.torch.batch import Mix, Step
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.cuda_graphs import Graphs
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, Logits
from wakeful_runtime.engine.sample.sampler import SamplingMetadata
from wakeful_runtime.engine.sample.torch_sampler import TorchLogits, can_sample_on
from wakeful_runtime.utils.units import MIB

# For the graphs themselves and their logits.
_GRAPH_BYTES = 256 * MIB


class Network(Protocol):
    """A model's layers, without their attention."""

    shapes: list[AttentionShape]
    device: torch.device

    def add_adapter(self, name: str, folder: Path, info: ModelInfo) -> ModelInfo: ...

    def begin(self, spans: Sequence[ScheduledTokens], batch: Batch, info: ModelInfo) -> bool:
        """Before each step. Says whether the step's tensors are all that it needs to know."""
        ...

    def __call__(
        self, step: Step, attend: Attend, spans: Sequence[ScheduledTokens] = ()
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Logits, and final states if any are wanted. The spans are for their pictures."""
        ...


class TorchModelRunner:
    def __init__(self, network: Network, info: ModelInfo, options: LoadOptions) -> None:
        self.network, self._device = network, network.device
        self._dtype: torch.dtype = getattr(torch, info.dtype)
        self.method = choose_method(network.shapes, self._dtype, self._device)
        width = sum(2 * shape.heads.keys * shape.heads.dim for shape in network.shapes)
        size = self.method.block_size
        block_bytes = size * width * self._dtype.itemsize
        self.info = replace(info, is_batched=True, block_size=size, block_bytes=block_bytes)
        self._workload = BatchLimits.of(options.tuning, on_gpu=options.device == "cuda")
        # Ranks that disagreed on whether a graph works would wait for each other for ever.
        self._capture = cuda.graph_capturer(self._device) if options.shards == 1 else None
        self._samples = can_sample_on(self._device, info.vocab_size)
        self._graphs: Graphs | None = None
        self._block_count = 0
        self._states: torch.Tensor | None = None

    def free_device_bytes(self) -> int | None:
        if cuda.free_device_bytes(self._device) is None:
            return None
        remedy = "Set quantize, or use a larger GPU"
        with cuda.translate_gpu_oom("a step beside the weights", remedy):
            needed = cuda.peak_bytes(self._device, self.rehearse)
        context = self.info.context_length
        needed += max(self.method.working_bytes(each, context) for each in self.network.shapes)
        if self._capture:
            # Graphs work in memory of their own.
            needed += needed + _GRAPH_BYTES
        return max((cuda.free_device_bytes(self._device) or 0) - needed, 0)

    def add_adapter(self, name: str, folder: Path) -> None:
        with cuda.translate_gpu_oom(f"the adapter {name}", "Serve fewer adapters"):
            self.info = self.network.add_adapter(name, folder, self.info)

    @torch.inference_mode()
    def allocate(self, block_count: int) -> None:
        remedy = "Ask for a smaller one (WAKEFUL_KV_CACHE_BYTES, --kv-cache-size), or for no size"
        with cuda.translate_gpu_oom("the KV cache", remedy):
            self._cache = cache = self._new_cache(block_count + 1)
        self._block_count = block_count
        if self._capture:
            self._graphs = Graphs(
                lambda step: self.network(step, cache.begin(step))[0],
                *(self._capture, self.method, self.info, block_count, self._device),
            )

    @torch.inference_mode()
    def forward(self, spans: Sequence[ScheduledTokens]) -> Logits:
        batch = Batch.of(spans, self.info, self._block_count)
        with cuda.translate_gpu_failure(self._device):
            return self._run(spans, batch, self._cache, self._graphs)

    def hidden_states(self) -> NDArray[np.float32]:
        return np.zeros((0, 0), np.float32) if self._states is None else as_floats(self._states)

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks."""

    @torch.inference_mode()
    def rehearse(self) -> None:
        """Runs a step with the most tokens and logits, in a cache of one block, and samples."""
        info, capacity = self.info, self._workload.max_num_seqs
        tokens = self._workload.max_num_tokens
        rows = capacity + MAX_EXTRA_LOGITS
        spans, adapter = [], info.adapters[0] if info.adapters else None
        while tokens:
            count = min(tokens, info.context_length)
            ordinary, wanted = [info.vocab_size // 2] * count, min(rows, count)
            spans.append(ScheduledTokens(-1, ordinary, 0, [[0] * count], wanted, adapter=adapter))
            tokens, rows = tokens - count, rows - wanted
        logits = self._run(spans, Batch.of(spans, info, 1), self._new_cache(1), None)
        if isinstance(logits, DeviceLogits):
            some = logits.rows[:capacity]
            draws = [SamplingMetadata(SamplingParams(top_p=0.9), 0, 0)] * len(some)
            logits.source.sample(some, draws, [None] * len(some), None)

    def _new_cache(self, block_count: int) -> PagedCache:
        return PagedCache(self.method, self.network.shapes, block_count, self._dtype, self._device)

    def _run(
        self,
        spans: Sequence[ScheduledTokens],
        batch: Batch,
        cache: PagedCache,
        graphs: Graphs | None,
    ) -> Logits:
        mix, logits, self._states = self._mix(spans, batch), None, None
        is_plain = self.network.begin(spans, batch, self.info) and not any(picture_rows(spans))
        if graphs and is_plain:
            logits, rows = graphs.run(batch, mix), batch.logit_rows.tolist()
        if logits is None:
            step = Step.of(batch, mix, self.info.block_size, self._device)
            logits, self._states = self.network(step, cache.begin(step), spans)
            rows = list(range(len(logits)))
        source = TorchLogits(logits)
        return DeviceLogits(source, rows) if self._samples else source.fetch(rows)

    def _mix(self, spans: Sequence[ScheduledTokens], batch: Batch) -> Mix:
        numbers = [adapter_number(span, self.info) for span in spans]
        mix = np.zeros((len(spans), len(self.info.adapters) * (max(numbers) >= 0)), np.float32)
        for index, number in enumerate(numbers):
            if number >= 0:
                mix[index, number] = spans[index].adapter_scale
        return mix[batch.span_of_row]
