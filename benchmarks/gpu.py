"""The built-in engine on a GPU, against its targets: `python -m benchmarks.gpu`.

The model has the shape of Llama 3 8B and random weights, and takes 16 GB of temporary disk.
Requests go through the whole replica but for HTTP. Each replica is a process of its own, and its
figures are printed when it ends. `--tiny` runs the same code on a small model, on the CPU if there
is no GPU, and its figures mean nothing.
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from benchmarks.random_models import CONTEXT_LENGTH, SHAPES, write_tokenizer
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.running import Quantize
from wakeful_api.resource.status import LoadedModel
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.backends.builtin.warmup import Warmup
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.machine import thread_count
from wakeful_runtime.utils.units import format_bytes

T = TypeVar("T")

_8B = SHAPES["llama-8b"]
_TINY = _8B | {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256}
_TINY |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
_FORMATS = (Quantize.INT4, Quantize.INT8, Quantize.FP8)
_STREAMS = 64
_SAMPLING = SamplingParams(temperature=0.8, top_p=0.95, top_k=0)

_BANDWIDTH_TARGET = 0.8
_H100_BATCH_TARGET = 6000
_QUANTIZED_BATCH_TARGET = 0.9
_WAKE_TARGET_S = 3.0


class Rates(NamedTuple):
    model: LoadedModel
    start_s: float
    one_stream: float
    """In tokens a second, as is the next."""
    batch: float


@dataclass(frozen=True)
class Bench:
    """Its methods run in processes of their own, and share a model and a model cache."""

    folder: Path
    is_tiny: bool
    gpus: int
    runs: int

    @property
    def shape(self) -> dict[str, Any]:
        return _TINY if self.is_tiny else _8B

    @property
    def lengths(self) -> tuple[int, int, int]:
        """Of a prompt, of the one stream's answer, and of each answer in the batch."""
        return (4, 8, 4) if self.is_tiny else (128, 256, 1000)

    def write_model(self) -> tuple[str, float]:
        """Returns the device's name, and its memory's bandwidth in bytes a second."""
        fields = self.shape | {"max_position_embeddings": CONTEXT_LENGTH, "eos_token_id": None}
        config = transformers.AutoConfig.for_model(**fields)
        auto: Any = transformers.AutoModelForCausalLM
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        torch.manual_seed(0)
        with torch.device("cuda" if self.gpus else "cpu"):
            model = auto.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(self.folder / "model")
        write_tokenizer(self.folder / "model", _byte_tokenizer(), self.shape["vocab_size"])
        return _bandwidth(self.gpus)

    def rates(self, quantize: Quantize | None) -> Rates:
        """A first start in this format, which checks and compiles its kernels."""
        prompt, long, each = self.lengths

        async def measure() -> Rates:
            began = time.perf_counter()
            async with self._replica(quantize) as replica:
                start_s, random = time.perf_counter() - began, np.random.default_rng(0)

                async def median_rate(streams: int, length: int) -> float:
                    # New prompts each time, so that no prefix is cached.
                    size = self.runs, streams, prompt
                    runs = random.integers(1, self.shape["vocab_size"], size).tolist()
                    return statistics.median([await _rate(replica, x, length) for x in runs])

                rates = await median_rate(1, long), await median_rate(_STREAMS, each)
                return Rates((await replica.info()).model, start_s, *rates)

        return asyncio.run(measure())

    def wake_seconds(self) -> float:
        """From a standby's assignment to the first token, after a first start in 16 bits."""

        async def measure() -> float:
            standby = Warmup(
                self._cache(),
                thread_count(),
                self.gpus,
                wants_transformers=False,
                tokenizer_bytes=0,
            )
            await standby(is_assigned := asyncio.Event(), is_assigned.set)
            began = time.perf_counter()
            async with self._replica(None, is_proven=True) as replica:
                (first,) = await _token_times(replica, [1] * self.lengths[0], 1)
            return first - began

        return asyncio.run(measure())

    def _cache(self) -> ModelCache:
        return ModelCache(self.folder / "cache")

    @asynccontextmanager
    async def _replica(
        self, quantize: Quantize | None, *, is_proven: bool = False
    ) -> AsyncIterator[BuiltinBackend]:
        settings = RuntimeSettings(model=f"{self.folder}/model", gpus=self.gpus, quantize=quantize)
        tuning = Tuning(keeps_weights=False, is_proven=is_proven)
        replica, stop = (
            BuiltinBackend(settings, self._cache(), pins={}, tuning=tuning),
            asyncio.Event(),
        )
        running = asyncio.create_task(replica.run(stop, drain_seconds=0))
        try:
            await replica.is_past_loading.wait()
            yield replica
        finally:
            stop.set()
            await running


async def _token_times(replica: BuiltinBackend, prompt: list[int], length: int) -> list[float]:
    request = GenerateRequest(prompt=prompt, max_tokens=length, sampling=_SAMPLING, ignore_eos=True)
    times = [time.perf_counter() async for x in replica.generate(request) if x.type == "token"]
    if len(times) != length:
        raise RuntimeError(f"an answer had {len(times)} of its {length} tokens")
    return times


async def _rate(replica: BuiltinBackend, prompts: list[list[int]], length: int) -> float:
    """One stream is timed from its first token, and several from their start."""
    began = time.perf_counter()
    streams = await asyncio.gather(*(_token_times(replica, each, length) for each in prompts))
    if len(streams) == 1:
        return (length - 1) / (streams[0][-1] - streams[0][0])
    return len(streams) * length / (time.perf_counter() - began)


def _byte_tokenizer() -> Tokenizer:
    """Needs no download, unlike a real one."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _bandwidth(gpus: int) -> tuple[str, float]:
    """A GPU's nominal one, or else measured by a copy."""
    if gpus:
        card = torch.cuda.get_device_properties(0)
        return card.name, 2 * card.memory_clock_rate * 1000 * card.memory_bus_width / 8
    source, target = torch.ones(2, 1 << 24)
    began = time.perf_counter()
    target.copy_(source)
    return "CPU", 2 * source.nbytes / (time.perf_counter() - began)


def _in_new_process(work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def _row(what: str, result: str, target: str = "", is_met: bool = False) -> None:
    verdict = target and f"{target}: {'met' if is_met else 'missed'}"
    print(f"| {what} | {result} | {verdict} |", flush=True)


def _print_rates(bench: Bench, rates: Rates, plain: Rates, card: str, bandwidth: float) -> None:
    model, is_plain = rates.model, rates is plain
    name = model.quantization or model.dtype
    # A step reads only one row of the embedding, which is in 8 bits if anything is quantized.
    embedding = bench.shape["vocab_size"] * bench.shape["hidden_size"] * (2 if is_plain else 1)
    share = rates.one_stream * (model.weight_bytes - embedding) / bandwidth
    _row(f"{name}: a first start", f"{rates.start_s:.0f} s, {format_bytes(model.weight_bytes)}")
    for fallback in model.fallbacks:
        _row(f"{name}: a fallback", fallback)
    result = f"{rates.one_stream:.0f} tokens/s, {share:.0%} of the bandwidth"
    _row(f"{name}: one stream", result, f"{_BANDWIDTH_TARGET:.0%}", share >= _BANDWIDTH_TARGET)
    what, result = f"{name}: {_STREAMS} streams", f"{rates.batch:.0f} tokens/s"
    if is_plain:
        target = str(_H100_BATCH_TARGET) if "H100" in card else ""
        _row(what, result, target, rates.batch >= _H100_BATCH_TARGET)
        return
    one, batch = rates.one_stream / plain.one_stream, rates.batch / plain.batch
    _row(f"{name}: one stream, to 16 bits", f"{one:.2f}", "over 1", one > 1)
    least = _QUANTIZED_BATCH_TARGET
    _row(what, f"{result}, {batch:.2f} of 16 bits", str(least), batch >= least)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quantize", type=Quantize, nargs="*", default=_FORMATS, help="the formats after 16 bits"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    if not (gpus := int(torch.cuda.is_available())):
        if not arguments.tiny:
            print(f"Not measured: torch {torch.__version__} sees no CUDA device.")
            return
        os.environ["WAKEFUL_KERNELS"] = "torch"

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.tiny, gpus, arguments.runs)
        card, bandwidth = _in_new_process(bench.write_model)
        print(f"{card} at {bandwidth / 1e9:.0f} GB/s, torch {torch.__version__}.\n")
        print("| What | Result | Target |\n|---|---|---|", flush=True)
        plain = _in_new_process(bench.rates, None)
        _print_rates(bench, plain, plain, card, bandwidth)
        seconds = statistics.median(_in_new_process(bench.wake_seconds) for _ in range(bench.runs))
        is_met = seconds <= _WAKE_TARGET_S
        _row("A standby to the first token", f"{seconds:.2f} s", f"{_WAKE_TARGET_S:g} s", is_met)
        for quantize in arguments.quantize:
            _print_rates(bench, _in_new_process(bench.rates, quantize), plain, card, bandwidth)


if __name__ == "__main__":
    main()
