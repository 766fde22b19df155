"""Fetches the files that a backend would, and loads none of them."""

import os

from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.scoring import FOLDER_VARIABLE
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.running import REGISTRY_SCHEME, DraftModel
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.store import ModelStore


def fetch_weights(settings: RuntimeSettings, store: ModelStore) -> None:
    settings = _without_folders(settings)
    if settings.engine is Engine.LLAMACPP:
        from wakeful_runtime.backends.llamacpp import arguments
        from wakeful_runtime.backends.llamacpp.checkpoint import GgufFiles

        projector = arguments.wanted_projector(arguments.validate(settings), Limits())
        GgufFiles.fetch(store, settings, projector)
    elif settings.engine is Engine.VLLM:
        from wakeful_runtime.backends.vllm.arguments import validate
        from wakeful_runtime.backends.vllm.checkpoint import fetch_files

        fetch_files(store, settings, is_pooling=validate(settings).value("--runner") == "pooling")
    elif settings.model.startswith(REGISTRY_SCHEME):
        _fetch_registered(settings, store)
    else:
        _fetch_for_builtin(settings, store)


def _without_folders(settings: RuntimeSettings) -> RuntimeSettings:
    """What is on a volume needs no download, and a pod that prefetches mounts no user's claim."""
    draft = settings.speculate
    changes = {
        "adapters": [each for each in settings.adapters if not each.model.startswith("/")],
        "speculate": None if isinstance(draft, DraftModel) and draft.model[0] == "/" else draft,
    }
    return settings.model_copy(update=changes)


def _fetch_for_builtin(settings: RuntimeSettings, store: ModelStore) -> None:
    for adapter in settings.adapters:
        store.fetch(adapter.model, adapter.revision, model_format=files.ADAPTER)
    if isinstance(draft := settings.speculate, DraftModel):
        store.fetch(draft.model, draft.revision)
    store.fetch(settings.model, settings.revision)


def _fetch_registered(settings: RuntimeSettings, store: ModelStore) -> None:
    from wakeful_runtime.model_store.mlflow_transformers import ADAPTER_KEY

    flavors = store.remote.describe(settings.model).flavors
    if FOLDER_VARIABLE in os.environ:
        store.remote.fetch_all(settings.model)
    elif "transformers" in flavors:
        _fetch_for_builtin(settings, store)
        if flavors["transformers"].get(ADAPTER_KEY):
            store.fetch(settings.model, None, model_format=files.ADAPTER)
