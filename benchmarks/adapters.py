"""What LoRA adapters cost in a step: `python -m benchmarks.adapters`.

The runner is called directly, so that nothing else dilutes the cost. The adapters are random, on
every linear layer of SmolLM2. The mixes take turns, so a machine that drifts slows them alike.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import Quantize
from wakeful_runtime.engine.loader.checkpoint import map_tensors
from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.runner import ModelRunner, ScheduledTokens
from wakeful_runtime.engine.runners.load import load_runner

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ADAPTERS = [f"adapter-{n}" for n in range(8)]
_PROMPT = list(range(1000, 1128))
_BLOCKS = len(_PROMPT) // BLOCK_SIZE + 1
_STREAMS = 16
# For each kind of step: its sequences, and whether it is a prefill.
_STEPS = {"1 stream": (1, False), "16 streams": (_STREAMS, False), "128-token prompt": (1, True)}
# The adapters of each mix, which are dealt to the sequences round-robin.
_MIXES: dict[str, list[str | None]] = {
    "loaded, not used": [None],
    "one adapter": [_ADAPTERS[0]],
    "half with 4": [each for name in _ADAPTERS[:4] for each in (name, None)],
    "8 adapters": [*_ADAPTERS],
}


def write_adapter(folder: Path, model: Path, rank: int, seed: int) -> Path:
    random, tensors = np.random.default_rng(seed), {}
    for name, weights in map_tensors(model).items():
        if name.endswith("_proj.weight"):
            outputs, inputs = weights.shape
            for letter, shape in (("A", (rank, inputs)), ("B", (outputs, rank))):
                key = f"base_model.model.{name.removesuffix('.weight')}.lora_{letter}.weight"
                tensors[key] = random.standard_normal(shape, np.float32) / 100
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": "all-linear"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def spans(count: int, is_prompt: bool, mix: list[str | None]) -> list[ScheduledTokens]:
    tokens, start = (_PROMPT, 0) if is_prompt else (_PROMPT[:1], len(_PROMPT))
    tables = (range(n * _BLOCKS, (n + 1) * _BLOCKS) for n in range(count))
    return [
        ScheduledTokens(n, tokens, start, [table], 1, adapter=mix[n % len(mix)])
        for n, table in enumerate(tables)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--quantize", type=Quantize)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    model = Path(snapshot_download(_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    settings = RuntimeSettings(model=_MODEL, quantize=arguments.quantize)
    bare, runner = (load_runner(model, settings, threads=arguments.threads) for _ in range(2))

    loading = []
    with tempfile.TemporaryDirectory() as folders:
        for seed, name in enumerate(_ADAPTERS):
            folder = write_adapter(Path(folders, name), model, arguments.rank, seed)
            began = time.perf_counter()
            runner.add_adapter(name, folder)
            loading.append(time.perf_counter() - began)
    size = (runner.info.weight_bytes - bare.info.weight_bytes) / len(_ADAPTERS) / 2**20
    print(f"An adapter takes {size:.0f} MiB and loads in {statistics.median(loading):.3f} s.\n")

    for each in (bare, runner):
        each.allocate(_STREAMS * _BLOCKS)
        each.forward(spans(_STREAMS, True, [None]))
    cases: list[tuple[ModelRunner, list[str | None]]] = [(bare, [None])]
    cases += [(runner, mix) for mix in _MIXES.values()]
    print(f"| Step | none loaded | {' | '.join(_MIXES)} |\n|{'---|' * (len(cases) + 1)}")
    for name, (count, is_prompt) in _STEPS.items():
        steps = [(each, spans(count, is_prompt, mix)) for each, mix in cases if len(mix) <= count]
        rounds = [[_seconds(*step) for step in steps] for _ in range(arguments.rounds)]
        base, *others = map(statistics.median, zip(*rounds, strict=True))
        cells = [f"{base * 1000:.1f} ms", *(f"{each / base - 1:+.0%}" for each in others)]
        print(f"| {name} | {' | '.join(cells + [''] * (len(cases) - len(cells)))} |")


def _seconds(runner: ModelRunner, step: list[ScheduledTokens]) -> float:
    began = time.perf_counter()
    runner.forward(step)
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
