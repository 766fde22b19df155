"""How much of llama-server's throughput Wakeful keeps: `python -m benchmarks.llamacpp`.

One program runs one GGUF twice: alone, as `benchmarks.serving` sets it up, and under
`wakeful serve`, which is told only the threads and the slots. Both stay up and get the same prompts
in turns, so that a drift in the machine's speed falls on both. The runtime and the client share the
processor with the server. The share kept is the median over the rounds.
"""

import argparse
import asyncio
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks.serving import machine
from benchmarks.serving.client import BenchmarkError
from benchmarks.serving.servers import LlamaServer, Server, Wakeful, program, running
from benchmarks.serving.workloads import WORKLOADS, Round, Workload, one_token_words
from benchmarks.wake.models import GGUF_TYPES, MODELS, fetch, write_gguf

_WORKLOADS = {each.need.streams: each for each in WORKLOADS if each.name in ("one", "sixteen")}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.llamacpp", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--llama-server", default="llama-server", metavar="PATH", help="the program to run")
    add("--size", default="360M", choices=MODELS, help="of SmolLM2")
    add("--type", default="Q8_0", choices=GGUF_TYPES.values(), help="of the GGUF that is written")
    add("--threads", type=int, default=2, help="for both")
    add("--streams", type=int, nargs="+", default=list(_WORKLOADS), choices=_WORKLOADS)
    add("--rounds", type=int, default=5, help="of each workload")
    add("--scale", type=float, default=1, help="shortens every text, to try the benchmark itself")
    options = parser.parse_args()
    if not (0 < options.scale <= 1 and options.rounds > 0):
        parser.error("--scale must be above 0 and at most 1, and --rounds above 0")
    found = shutil.which(options.llama_server)
    if not found or Path(found).name != "llama-server":
        parser.error(f"{options.llama_server} is no llama-server: name one with --llama-server")
    options.llama_server = Path(found).absolute()
    return options


async def _rates(
    servers: Sequence[Server], workload: Workload, words: list[str], options: argparse.Namespace
) -> list[list[float]]:
    """Each server's tokens a second, by round."""
    rates: list[list[float]] = [[] for _ in servers]
    async with AsyncExitStack() as stack:
        live = [await stack.enter_async_context(running(x, [workload.need])) for x in servers]
        turns = list(zip(live, rates, strict=True))
        for each in live:
            warm_up = Round(each.client, words, options.scale, random.Random("warm-up"))
            await warm_up.together(workload.need.streams, 16, 4)
        for number in range(options.rounds):
            for each, own in turns:
                work = Round(each.client, words, options.scale, random.Random(number))
                own.append((await workload.run(work))["rate"])
            turns.reverse()
    return rates


def main() -> None:
    options = _parse_arguments()
    os.environ["PATH"] = f"{options.llama_server.parent}{os.pathsep}{os.environ['PATH']}"
    folder = fetch(MODELS[options.size])
    words = one_token_words(Tokenizer.from_file(str(folder / "tokenizer.json")))
    print(f"{MODELS[options.size]}, {options.type}, {options.threads} threads,", end=" ")
    print(f"{machine.processor()}, scale {options.scale:g}. Generated tokens a second.\n")
    print("| Streams | llama-server | Under the adapter | Share kept | Its range |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(folder, path := Path(scratch, "model.gguf"), options.type)
        common = str(path), options.threads, [path]
        for streams in options.streams:
            servers = [
                LlamaServer("alone", *common, [], str(options.llama_server)),
                Wakeful("adapter", *common, [f"--parallel={streams}"], program("wakeful")),
            ]
            try:
                alone, ours = asyncio.run(_rates(servers, _WORKLOADS[streams], words, options))
            except BenchmarkError as error:
                sys.exit(str(error))
            shares = [a / b for a, b in zip(ours, alone, strict=True)]
            print(
                f"| {streams} | {statistics.median(alone):.1f} | {statistics.median(ours):.1f} |"
                f" {statistics.median(shares):.2f} | {min(shares):.2f} to {max(shares):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
