"""The benchmark's rows, by the names that `--rows` takes."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.wake import conversation, large, new_adapter, persisting, servers, sleepers, wakes
from benchmarks.wake.models import MODELS, fetch
from tests.interruptions import fetched_share


class Row(NamedTuple):
    run: Callable[[Any, Namespace], None]
    """Takes a `Site`, which on the cluster is a `BenchmarkNamespace`, and the options."""
    models: Callable[[Namespace], dict[str, Path]] = lambda _: {}
    """The folders that the site must serve, by their names in a spec."""
    needs_cluster: bool = False
    needs_llama_server: bool = False
    is_default: bool = True
    local_program: str | None = None
    """A server that the row starts on this machine, beside `wakeful up`."""


def _spec(options: Namespace, size: str = "135M") -> dict[str, Any]:
    return {"model": MODELS[size]} | ({"quantize": options.quantize} if options.quantize else {})


def _small_model(_: Namespace) -> dict[str, Path]:
    return {MODELS["135M"]: fetch(MODELS["135M"])}


def _large_model(options: Namespace) -> dict[str, Path]:
    from benchmarks.random_models import random_model  # It imports torch.

    return {large.MODEL: random_model("llama-8b", options.layers)}


def _wakes(site: Any, options: Namespace) -> None:
    for size in options.models:
        wakes.run(site, _spec(options, size), options.rounds, options.llama_server)


def _large(site: Any, options: Namespace) -> None:
    folder = _large_model(options)[large.MODEL]
    large.run(site, folder, options.llama_server, options.rounds, options.prompt)


def _download(*_: object) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        share = fetched_share(Path(scratch))
    print("\nA download that is cut five times, and whose process is killed twice")
    print(f"  {share:.3f} times its bytes were fetched (target: 1.1).")


ROWS = {
    "wakes": Row(
        _wakes,
        lambda options: {MODELS[size]: fetch(MODELS[size]) for size in options.models},
        needs_cluster=True,
    ),
    "conversation": Row(
        lambda site, o: conversation.run(site, _spec(o), o.rounds, o.chat_tokens), _small_model
    ),
    "persisting": Row(lambda site, o: persisting.run(site, _spec(o), o.rounds), _small_model),
    "large": Row(_large, _large_model, needs_llama_server=True, is_default=False),
    "llamacpp": Row(
        lambda site, o: servers.llamacpp(site, fetch(MODELS["135M"]), o.rounds, o.prompt),
        local_program="llama-server",
    ),
    "vllm": Row(
        lambda site, o: servers.vllm(site, fetch(MODELS["135M"]), o.rounds, o.prompt, o.vllm_flag),
        local_program="vllm",
        is_default=False,
    ),
    "adapter": Row(
        lambda site, o: new_adapter.run(site, _spec(o), fetch(MODELS["135M"]), o.rounds),
        _small_model,
    ),
    "download": Row(_download),
    "sleepers": Row(
        lambda site, o: sleepers.run(site, o.sleepers, o.gap, _spec(o)),
        _small_model,
        needs_cluster=True,
    ),
}
