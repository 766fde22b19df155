"""What quantizing costs in perplexity, here and in llama.cpp: `python -m benchmarks.perplexity`.

Both score the same tokens, in the way that llama-perplexity does: the text is cut into chunks, and
the second half of each is scored. The text is the Python language reference that comes with the
interpreter, so figures compare only within one version of Python.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

from benchmarks.wake.models import MODELS, fetch, write_gguf
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runner import ModelRunner, ScheduledTokens
from wakeful_runtime.engine.runners.load import load_runner

CHUNK = 512
_SETTINGS = {
    "float32": {"dtype": "float32"},
    "16-bit": {},
    "int8": {"quantize": "int8"},
    "int4": {"quantize": "int4"},
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.perplexity", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--size", default="360M", choices=MODELS, help="of SmolLM2")
    add("--llama-bin", type=Path, help="the folder of llama-quantize and llama-perplexity")
    add("--types", nargs="+", default=["F16", "Q8_0", "Q4_K_M"], help="of GGUF")
    add("--modes", nargs="*", default=list(_SETTINGS), choices=_SETTINGS, help="of Wakeful")
    add("--chunks", type=int, default=16, help=f"of {CHUNK} tokens")
    add("--threads", type=int, default=2, help="for both")
    options = parser.parse_args()
    if options.chunks < 2:
        parser.error("--chunks must be at least 2")
    return options


def reference_text() -> str:
    """The reference's paragraphs of prose, each once and on one line."""
    paragraphs = (each for name in sorted(topics) for each in topics[name].split("\n\n"))
    prose = (" ".join(each.split()) for each in paragraphs if re.match(r"[A-Z].*\n\w", each))
    return "\n".join(dict.fromkeys(prose))


def perplexity(runner: ModelRunner, tokens: Sequence[int]) -> float:
    blocks, scored, losses = CHUNK // runner.info.block_size, CHUNK // 2 - 1, []
    runner.allocate(blocks)
    for start in range(0, len(tokens), CHUNK):
        chunk = tokens[start : start + CHUNK]
        logits = runner.forward([ScheduledTokens(0, chunk[:-1], 0, [range(blocks)], scored)])
        shifted = np.asarray(logits) - np.max(logits, axis=1, keepdims=True)
        losses.append(np.log(np.exp(shifted).sum(1)) - shifted[range(scored), chunk[-scored:]])
    return float(np.exp(np.mean(losses)))


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def _score_ggufs(folder: Path, options: argparse.Namespace, scratch: Path) -> None:
    original, gguf, text = scratch / "original.gguf", scratch / "scored.gguf", scratch / "text"
    write_gguf(folder, original, "F16")
    text.write_text(reference_text())
    for kind in options.types:
        _run(options.llama_bin / "llama-quantize", original, gguf, kind, options.threads)
        flags = ("-c", CHUNK, "-b", CHUNK, "--chunks", options.chunks, "-t", options.threads)
        output = _run(
            options.llama_bin / "llama-perplexity", "-m", gguf, "-f", text, "--no-escape", *flags
        )
        (found,) = re.findall(r"PPL = ([\d.]+)", output)
        _print_row(f"llama.cpp {kind}", gguf.stat().st_size, float(found))


def _print_row(name: str, size: int, result: float) -> None:
    print(f"| {name} | {size / 1e6:.0f} | {result:.3f} |", flush=True)


def main() -> None:
    options = _parse_arguments()
    folder = fetch(MODELS[options.size])
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(reference_text()).ids
    if len(tokens) < options.chunks * CHUNK:
        raise SystemExit(f"The text has only {len(tokens) // CHUNK} chunks.")
    print("| Weights | MB | Perplexity |\n|---|---|---|")
    for mode in options.modes:
        settings = RuntimeSettings.model_validate({"model": str(folder), **_SETTINGS[mode]})
        runner = load_runner(folder, settings, threads=options.threads)
        result = perplexity(runner, tokens[: options.chunks * CHUNK])
        _print_row(f"Wakeful {mode}", runner.info.weight_bytes, result)
    if options.llama_bin:
        with tempfile.TemporaryDirectory() as scratch:
            _score_ggufs(folder, options, Path(scratch))


if __name__ == "__main__":
    main()
