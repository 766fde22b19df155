"""Fetches the files that a backend would, and loads none of them."""

import logging
import os
from collections.abc import Mapping

from wakeful_api.contract.adapters import AdapterSet, AdapterSource
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.scoring import FOLDER_VARIABLE
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.running import REGISTRY_SCHEME, DraftModel
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.adapters import fetch_peft
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.gguf_files import fetch_gguf
from wakeful_runtime.model_store.store import ModelStore

logger = logging.getLogger(__name__)


def fetch_weights(
    settings: RuntimeSettings, cache: ModelCache, pins: Mapping[str, str], adapters: AdapterSet
) -> None:
    """What is on a volume needs no download, and a pod that prefetches mounts no user's claim."""
    draft = settings.speculate
    if isinstance(draft, DraftModel) and draft.model.startswith("/"):
        draft = None
    model_only = settings.model_copy(update={"adapters": [], "speculate": draft})
    _fetch_model(model_only, ModelStore(cache, pins))
    sources = {it.name: AdapterSource(**dict(it), pins=dict(pins)) for it in settings.adapters}
    for source in (sources | {each.name: each for each in adapters.adapters}).values():
        if not source.model.startswith("/"):
            _fetch_adapter(source, settings.engine, ModelStore(cache, source.pins))


def _fetch_adapter(source: AdapterSource, engine: Engine, store: ModelStore) -> None:
    try:
        if engine is Engine.LLAMACPP:
            fetch_gguf(store, source.model, source.revision)
        else:
            fetch_peft(store, source)
    except FatalError as error:  # A replica serves without it, and reports it in the status.
        logger.warning("The adapter %s is not prefetched. %s", source.name, error.failure.message)


def _fetch_model(settings: RuntimeSettings, store: ModelStore) -> None:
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


def _fetch_for_builtin(settings: RuntimeSettings, store: ModelStore) -> None:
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
