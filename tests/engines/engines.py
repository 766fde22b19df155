"""The engines that the contract is run on."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.runtime.backends.llamacpp.harness import path_with_llama_server
from tests.runtime.backends.vllm import harness as vllm


@dataclass(frozen=True)
class Engine:
    name: str
    model: str = "acme/tiny"
    find_server: Callable | None = None
    """Given a folder of its own, the PATH on which the engine's server is."""
    runs_the_weights: bool = True


ENGINES = [
    Engine("builtin"),
    Engine("llamacpp", "acme/tiny:reciter.gguf", lambda _: path_with_llama_server()),
    Engine("vllm", find_server=vllm.path_with_vllm, runs_the_weights=bool(vllm.REAL)),
]
