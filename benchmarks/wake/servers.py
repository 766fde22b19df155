"""llama.cpp and vLLM from a pool, each against its own server's start with no Wakeful around it."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.wake import native
from benchmarks.wake.models import GGUF_TYPES, write_gguf
from benchmarks.wake.site import Site, check_claimed_standby, first_token_s, sleeping_endpoint

_NAME = "server"
_CONTEXT = 2048


def llamacpp(site: Site, folder: Path, rounds: int, prompt: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(folder, file := Path(scratch, "model.gguf"), GGUF_TYPES["int8"])
        bare = partial(native.start_llama_server, "llama-server", file, prompt)
        # The server clears its whole KV cache as it starts, so both get one of the same size.
        spec = {"model": str(file), "engine": "llamacpp", "engineArgs": ["--parallel=1"]}
        pooled_s, bare_s = _compare(site, spec, bare, rounds, prompt)
    print(f"  A pool takes {pooled_s - bare_s:.2f} s more than the bare start (target: 0.5).")


def vllm(site: Site, folder: Path, rounds: int, prompt: str, flags: list[str]) -> None:
    bare = partial(native.start_vllm, folder, prompt, [f"--max-model-len={_CONTEXT}", *flags])
    spec = {"model": str(folder), "engine": "vllm", "engineArgs": flags}
    pooled_s, bare_s = _compare(site, spec, bare, rounds, prompt)
    print(f"  A pool takes {pooled_s / bare_s:.2f} of the bare start (target: 0.5).")


def _compare(
    site: Site, spec: dict[str, Any], start_bare: Callable[[], float], rounds: int, prompt: str
) -> tuple[float, float]:
    """The endpoint's first replica has filled the page cache and compiled what there is to."""
    pooled, bare = [], []
    with sleeping_endpoint(site, _NAME, maxContext=_CONTEXT, **spec) as model:
        for _ in range(rounds):
            site.wait_until_idle(1)
            bare.append(start_bare())
            pooled.append(first_token_s(site.client, model, prompt))
            site.wait_until_gone(_NAME)
            check_claimed_standby(site, _NAME)
    print(f"\nengine: {spec['engine']}: seconds to the first token, medians of {rounds}")
    for name, times in {"With a pool": pooled, "Bare server": bare}.items():
        print(f"  {name:14}{statistics.median(times):8.3f}{min(times):7.2f} to{max(times):6.2f}")
    return statistics.median(pooled), statistics.median(bare)
