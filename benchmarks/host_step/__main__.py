"""What a decoding step costs the host of a GPU: `python -m benchmarks.host_step`. It needs no GPU.

`--against COMMIT` also measures that commit's code, in turns with this tree's. See `worker.py` for
what stands in for the device.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("api", "runtime")
_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_VOCAB_SIZE, _WIDTH = 49_152, 64
_REQUESTS: dict[str, dict[str, Any]] = {
    "default": {},
    "top-p, 5 logprobs": {"sampling": {"top_p": 0.9}, "logprobs": 5},
}


def write_model(folder: Path) -> None:
    """A Llama of one layer, which is loaded and never run."""
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes(Path(hf_hub_download(_TOKENIZER, name)).read_bytes())
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_act": "silu"}
    sizes = {"vocab_size": _VOCAB_SIZE, "hidden_size": _WIDTH, "intermediate_size": _WIDTH}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 8192}
    others = {"tie_word_embeddings": True, "rms_norm_eps": 1e-5}
    (folder / "config.json").write_text(json.dumps(config | sizes | others))
    matrices = [f"self_attn.{x}" for x in "qkvo"] + [f"mlp.{x}" for x in ("gate", "up", "down")]
    shapes: dict[str, Any] = {f"layers.0.{x}_proj": (_WIDTH, _WIDTH) for x in matrices}
    shapes |= {f"layers.0.{x}_layernorm": _WIDTH for x in ("input", "post_attention")}
    shapes |= {"norm": _WIDTH, "embed_tokens": (_VOCAB_SIZE, _WIDTH)}
    tensors = {f"model.{name}.weight": np.zeros(x, np.float16) for name, x in shapes.items()}
    save_file(tensors, folder / "model.safetensors")


def check_out(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, *_PACKAGES], cwd=_ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def start_worker(tree: Path, model: Path) -> subprocess.Popen[str]:
    path = os.pathsep.join(str(tree / package) for package in _PACKAGES)
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("worker.py"), model],
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure(worker: subprocess.Popen[str], rows: int, fields: dict[str, Any]) -> list[float]:
    """Returns the CPU seconds in a step: the engine's thread's, and the whole process's."""
    assert worker.stdout
    print(json.dumps([rows, fields]), file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        sys.exit("A worker failed.")
    seconds: list[float] = json.loads(line)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 64, 256])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        model = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_model(model)
        trees = [_ROOT]
        if arguments.against:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            trees.append(check_out(arguments.against, folder))
        workers = [stack.enter_context(start_worker(tree, model)) for tree in trees]
        for worker in workers:
            measure(worker, 1, {})
        columns = ["", arguments.against, "Ratio"] if arguments.against else [""]
        titles = [x or name for name in ("Engine's thread, ms", "Process, ms") for x in columns]
        print("| Sampling | Rows |", " | ".join(titles), "|\n" + "|---" * (2 + len(titles)) + "|")
        for (name, fields), rows in product(_REQUESTS.items(), arguments.rows):
            runs = [[measure(x, rows, fields) for x in workers] for _ in range(arguments.runs)]
            cells = []
            # Other work on the machine only ever slows a run, so the fastest counts.
            for ms in 1000 * np.min(runs, axis=0).T:
                cells += [*ms, ms[0] / ms[1]] if arguments.against else [*ms]
            print(f"| {name} | {rows} |", " | ".join(f"{x:.2f}" for x in cells), "|", flush=True)


if __name__ == "__main__":
    main()
