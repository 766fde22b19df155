"""The built-in engine on a GPU, against its two targets: `python -m benchmarks.gpu`.

The model has the shape of Llama 3 8B and random weights, and takes 16 GB of temporary disk.
Requests go through the whole replica but for HTTP. `--tiny` runs the same code on a small model, on
the CPU if there is no GPU, and its figures mean nothing.
"""

import argparse
import asyncio
import gc
import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from benchmarks.random_models import CONTEXT_LENGTH, SHAPES, write_tokenizer
from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.running import Quantize
from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
from wakeful_runtime.engine.startup.loading import LoadedGenerator, load
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.units import format_bytes

_8B = SHAPES["llama-8b"]
_TINY = _8B | {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128}
_TINY |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
_STREAMS = 64
_TEMPERATURE, _TOP_P = 0.8, 0.95
_BANDWIDTH_TARGET, _BATCH_TARGET = 0.6, 5

Work = list[tuple[list[int], int]]
"""For each stream: its prompt, and the length of its answer."""


class Workloads:
    """Each call gives new prompts, so that no prefix is cached, and the same lengths."""

    def __init__(self, vocab_size: int, length: int) -> None:
        self._vocab_size, self._random = vocab_size, np.random.default_rng(0)
        self._prompt_length = length
        mixed = np.geomspace(length / 4, 4 * length, _STREAMS).round().astype(int).tolist()
        self.answers = {"one": [2 * length], "equal": [length] * _STREAMS, "mixed": mixed}

    def __call__(self, name: str) -> Work:
        size = len(self.answers[name]), self._prompt_length
        prompts = self._random.integers(1, self._vocab_size, size).tolist()
        return list(zip(prompts, self.answers[name], strict=True))


def make_model(shape: dict[str, Any], device: str) -> Any:
    fields = shape | {"max_position_embeddings": CONTEXT_LENGTH, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(**fields)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    auto: Any = transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    with torch.device(device):
        return auto.from_config(config, dtype=dtype).eval()


def byte_tokenizer() -> Tokenizer:
    """Needs no download, unlike a real one."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def generate_rate(model: Any, work: Work) -> float:
    """Counts the tokens that were asked for. A batch runs until its longest answer is done."""
    prompts = torch.tensor([prompt for prompt, _ in work], device=model.device)
    began = time.perf_counter()
    model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=max(length for _, length in work),
        do_sample=True,
        temperature=_TEMPERATURE,
        top_p=_TOP_P,
        top_k=0,
        pad_token_id=0,
    ).cpu()
    return sum(length for _, length in work) / (time.perf_counter() - began)


async def served_rate(service: AsyncEngine, work: Work) -> float:
    """One stream is timed from its first token, and several from their start."""

    async def stream(prompt: list[int], length: int) -> list[float]:
        sampling = SamplingParams(temperature=_TEMPERATURE, top_p=_TOP_P, top_k=0)
        fields: dict[str, Any] = {"prompt": prompt, "max_tokens": length, "sampling": sampling}
        events = service.generate(GenerateRequest(ignore_eos=True, **fields))
        times = [time.perf_counter() async for event in events if event.type == "token"]
        if len(times) != length:
            raise RuntimeError(f"an answer had {len(times)} of its {length} tokens")
        return times

    began = time.perf_counter()
    streams = await asyncio.gather(*(stream(*each) for each in work))
    if len(streams) == 1:
        return (len(streams[0]) - 1) / (streams[0][-1] - streams[0][0])
    return sum(map(len, streams)) / (time.perf_counter() - began)


async def served_rates(
    loaded: LoadedGenerator, workloads: Workloads, runs: int
) -> dict[str, float]:
    service = AsyncEngine(
        loaded.engine, loaded.preprocessor, RuntimeMetrics(), asyncio.get_running_loop()
    )
    thread = asyncio.wrap_future(in_background("engine", service.run))
    try:
        rates = {
            name: [await served_rate(service, workloads(name)) for _ in range(runs + 1)]
            for name in workloads.answers
        }
    finally:
        service.close(Problem(code=ErrorCode.REPLICA_LOST, message="The benchmark is over."))
        await thread
    # The first run captures the graphs.
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def bandwidth(device: str) -> tuple[str, float]:
    """Memory bandwidth in bytes a second: a GPU's nominal one, or else measured by a copy."""
    if device == "cuda":
        card = torch.cuda.get_device_properties(0)
        return card.name, 2 * card.memory_clock_rate * 1000 * card.memory_bus_width / 8
    source, target = torch.ones(2, 1 << 24)
    began = time.perf_counter()
    target.copy_(source)
    return "CPU", 2 * source.nbytes / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantize", type=Quantize)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        if not arguments.tiny:
            print(f"Not measured: torch {torch.__version__} sees no CUDA device.")
            return
        os.environ["WAKEFUL_KERNELS"] = "torch"
    shape = _TINY if arguments.tiny else _8B
    workloads = Workloads(shape["vocab_size"], 4 if arguments.tiny else 128)

    with tempfile.TemporaryDirectory() as folder, closing(ModelCache.of_user()) as cache:
        model = make_model(shape, device)
        generate_rate(model, [(prompt, 2) for prompt, _ in workloads("equal")])
        theirs = {
            name: statistics.median(
                generate_rate(model, workloads(name)) for _ in range(arguments.runs)
            )
            for name in ("equal", "mixed")
        }
        model.save_pretrained(folder)
        write_tokenizer(Path(folder), byte_tokenizer(), shape["vocab_size"])
        # A step reads only one row of the embedding.
        itemsize = 1 if arguments.quantize else model.dtype.itemsize
        embedding_bytes = shape["vocab_size"] * shape["hidden_size"] * itemsize
        del model
        gc.collect()
        settings = RuntimeSettings(
            model=folder, gpus=int(device == "cuda"), quantize=arguments.quantize
        )
        loaded = load(settings, ModelStore(cache, {}, lambda _: None))
        assert isinstance(loaded, LoadedGenerator)
        ours = asyncio.run(served_rates(loaded, workloads, arguments.runs))

    (card, limit), info = bandwidth(device), loaded.info.model
    print(
        f"{card} at {limit / 1e9:.0f} GB/s, torch {torch.__version__}. Weights take"
        f" {format_bytes(info.weight_bytes)} in {info.quantization or info.dtype}, and the cache"
        f" {format_bytes(info.cache_bytes)} in blocks of {loaded.engine.info.block_size}.\n"
    )
    most = limit / (info.weight_bytes - embedding_bytes)
    rows = [("One stream, to the bandwidth limit", ours["one"], most, _BANDWIDTH_TARGET)]
    for name, rate in theirs.items():
        label = f"{_STREAMS} streams of {name} lengths, to `generate`"
        rows.append((label, ours[name], rate, _BATCH_TARGET))
    print("| Tokens a second | Wakeful | Reference | Ratio | Target |\n|---|---|---|---|---|")
    for label, rate, reference, target in rows:
        verdict = "met" if rate / reference >= target else "missed"
        cells = f"{rate:.0f} | {reference:.0f} | {rate / reference:.2f} | {target}, {verdict}"
        print(f"| {label} | {cells} |")


if __name__ == "__main__":
    main()
