"""Which engines have a server of their own. Each is imported only where it runs."""

from importlib import import_module
from typing import TYPE_CHECKING

from wakeful_api.resource.engines import Engine

if TYPE_CHECKING:
    from wakeful_runtime.backends.servers.backend import ServerBackend

_CLASSES = {Engine.LLAMACPP: "LlamacppBackend", Engine.VLLM: "VllmBackend"}


def replica_class(engine: Engine) -> "type[ServerBackend]":
    module = import_module(f"wakeful_runtime.backends.{engine}.backend")
    found: type[ServerBackend] = getattr(module, _CLASSES[engine])
    return found
