"""Finds the backend for an engine that runs a model, and imports only that one."""

from wakeful_api.resource.engines import Engine
from wakeful_runtime.backends.base import ModelBackend


def model_backend_class(engine: Engine | None) -> type[ModelBackend]:
    if engine is Engine.LLAMACPP:
        from wakeful_runtime.backends.llamacpp.backend import LlamacppBackend

        return LlamacppBackend
    if engine is Engine.VLLM:
        from wakeful_runtime.backends.vllm.backend import VllmBackend

        return VllmBackend
    from wakeful_runtime.backends.builtin.backend import BuiltinBackend

    return BuiltinBackend
