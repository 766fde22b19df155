"""`python -m benchmarks.serving`: see `--help`."""

import argparse
import asyncio
import json
import shlex
import sys
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks.random_models import SHAPES, random_model
from benchmarks.serving import machine, report
from benchmarks.serving.client import BenchmarkError
from benchmarks.serving.measure import Method, Result, measure
from benchmarks.serving.servers import LlamaServer, Server, TransformersServe, Wakeful, program
from benchmarks.serving.workloads import WORKLOADS, Workload, one_token_words
from wakeful_runtime.engine.loader.checkpoint import map_tensors

_MODEL_HELP = f"a Hub id, a folder, or a shape to give random weights: {', '.join(SHAPES)}"
_GGUF_TYPES = ("f16", "bf16", "q8_0", "q4_0")
_COMPARED = ("one", "sixteen", "prompt", "long", "mixed")
_GROUPS = {
    "wakeful-16bit": (*_COMPARED, "speculation", "growth"),
    "wakeful-lookup": ("speculation",),
    "wakeful-draft": ("speculation",),
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.serving", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, groups = parser.add_argument, _GROUPS["wakeful-16bit"]
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help=_MODEL_HELP)
    add("--layers", type=int, help="cuts a shape to this many")
    add("--draft-model", help="also measure speculation with this draft model")
    add("--speculate", type=int, default=8, help="tokens to guess by prompt lookup")
    add("--threads", type=int, default=2, help="for every server")
    add("--servers", nargs="+", default=["*"], metavar="GLOB", help="as in 'wakeful-*' llama-q8_0")
    add("--workloads", nargs="+", default=groups, choices=groups, help="which to run")
    # The longest workloads are left out where they say least.
    slower = "*-f16" if machine.has_bfloat16() else "*-bf16"
    skipped = [f"{name}:mixed" for name in ("transformers", "wakeful-int4", "*-q4_0", slower)]
    skipped += ["transformers:long", f"{slower}:long"]
    add("--skip", nargs="*", default=skipped, metavar="SERVER:WORKLOAD", help="globs")
    add("--rounds", type=int, default=5, help="the most rounds of a workload")
    add("--seconds", type=float, default=8, help="a workload begins no round after this long")
    add("--scale", type=float, default=1, help="shortens every text, to try the benchmark itself")
    add("--wakeful", default=program("wakeful"), metavar="PATH", help="the command to measure")
    add("--llama-server", metavar="PATH", help="one that was built for this processor")
    add("--ik-llama-server", metavar="PATH", help="ik_llama.cpp's, built likewise")
    add("--gguf-dir", type=Path, help="holds the model as *-F16.gguf, -BF16, -Q8_0 and -Q4_0")
    add(
        "--gguf", nargs="+", type=Path, default=[], metavar="FILE", help="or such files, one by one"
    )
    add("--llama-flags", type=shlex.split, default=[], help="more, as in ='--flash-attn off'")
    add("--ik-flags", type=shlex.split, default=[], help="more, as in =--run-time-repack")
    add("--transformers-flags", type=shlex.split, default=[], help="more, as in =--dtype=float32")
    add("--out", type=Path, default=Path(__file__).parents[1] / "results", help="a folder")
    options = parser.parse_args()
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if options.model in SHAPES:
        options.model = str(random_model(options.model, options.layers))
    elif options.layers:
        parser.error("--layers is for a shape")
    return options


def _gguf_files(options: argparse.Namespace) -> dict[str, Path]:
    paths = [*options.gguf, *(options.gguf_dir.glob("*.gguf") if options.gguf_dir else ())]
    files = {}
    for kind in _GGUF_TYPES:
        found = [path for path in paths if fnmatch(path.name.lower(), f"*[-.]{kind}.gguf")]
        if len(found) > 1:
            sys.exit(f"There are several {kind} files: name the model's own with --gguf.")
        if found:
            files[kind] = found[0]
    if not files:
        sys.exit("A llama-server needs the model as GGUF files: give --gguf-dir or --gguf.")
    return files


def _servers(options: argparse.Namespace, folder: Path) -> list[Server]:
    common = options.model, options.threads
    weights = sorted(folder.glob("*.safetensors"))
    ours = {
        "16bit": [],
        "int8": ["--quantize=int8"],
        "int4": ["--quantize=int4"],
        "lookup": [f"--speculate={options.speculate}"],
    }
    if options.draft_model:
        _folder_of(options.draft_model)
        ours["draft"] = [f"--draft-model={options.draft_model}"]
    servers: list[Server] = [
        Wakeful(f"wakeful-{kind}", *common, weights, flags, options.wakeful)
        for kind, flags in ours.items()
    ]
    for peer, executable, flags, option in (
        ("llama", options.llama_server, options.llama_flags, "--llama-server"),
        ("ik", options.ik_llama_server, options.ik_flags, "--ik-llama-server"),
    ):
        if not executable:
            print(f"Leaving out {peer}-*: give {option} and --gguf-dir.", file=sys.stderr)
            continue
        servers += [
            LlamaServer(f"{peer}-{kind}", *common, [path], flags, executable)
            for kind, path in _gguf_files(options).items()
        ]
    dtype = "bfloat16" if machine.has_bfloat16() else "float32"
    servers.append(
        TransformersServe("transformers", *common, weights, options.transformers_flags, dtype)
    )
    for glob in options.servers:
        if not any(fnmatch(each.name, glob) for each in servers):
            sys.exit(f"No server is called {glob}: {', '.join(each.name for each in servers)}.")
    return [each for each in servers if any(fnmatch(each.name, glob) for glob in options.servers)]


def _workloads(server: Server, options: argparse.Namespace) -> list[Workload]:
    groups = set(_GROUPS.get(server.name, _COMPARED)) & set(options.workloads)
    return [
        each
        for each in WORKLOADS
        if each.group in groups
        and not any(fnmatch(f"{server.name}:{each.group}", glob) for glob in options.skip)
    ]


def _folder_of(model: str) -> Path:
    """Fetches what is missing, since the servers run with the Hub turned off."""
    if Path(model).is_dir():
        return Path(model)
    patterns = ["*.safetensors", "*.json", "*.jinja"]
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"]))


def _active_fraction(folder: Path) -> float:
    """The share of the parameters that one token reads."""
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config") or config
    experts = config.get("num_experts") or config.get("num_local_experts") or 1
    sizes = {name: tensor.size for name, tensor in map_tensors(folder).items()}
    unread = sum(size for name, size in sizes.items() if ".experts." in name)
    unread *= 1 - config.get("num_experts_per_tok", experts) / experts
    if "lm_head.weight" in sizes:
        unread += sizes["lm_head.weight"]  # The embedding is as large, and one row of it is read.
    return float(1 - unread / sum(sizes.values()))


def main() -> None:
    options = _parse_arguments()
    folder = _folder_of(options.model)
    servers = _servers(options, folder)
    words = one_token_words(Tokenizer.from_file(str(folder / "tokenizer.json")))
    method = Method(words, options.scale, options.rounds, options.seconds)
    run = report.Run(options.model, machine.processor(), options.threads, options.scale)
    run.active_fraction = _active_fraction(folder)
    for server in servers:
        if workloads := _workloads(server, options):
            print(f"{server.name}: {', '.join(each.name for each in workloads)}", file=sys.stderr)
            run.bandwidth = max(run.bandwidth, machine.read_bandwidth(options.threads))
            result = run.results[server.name] = Result()
            try:
                asyncio.run(measure(server, workloads, method, result))
            except (BenchmarkError, OSError) as error:
                result.error = str(error)
                print(f"{server.name} failed: {error}", file=sys.stderr)
            report.write(run, options.out)
    print(report.markdown(run), f"Written to {options.out}", sep="\n")
    sys.exit(any(result.error for result in run.results.values()))


if __name__ == "__main__":
    main()
