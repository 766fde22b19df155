"""Reads a registered model's flavor, and creates the backend that can run it."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.scoring import FOLDER_VARIABLE
from wakeful_api.resource.engines import Engine
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.mlmodel import NAME_AN_IMAGE
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.imports import importing


async def create_mlflow_backend(
    settings: RuntimeSettings,
    cache: ModelCache,
    *,
    pins: Mapping[str, str],
    tuning: Tuning,
    limits: Limits,
) -> BaseBackend:
    store = ModelStore(cache, pins)
    registered = await asyncio.to_thread(store.remote.describe, settings.model)
    flavors, pins = registered.flavors, {**pins, **store.pins}
    names = " and ".join(sorted(flavors.keys() - {"python_function"} or flavors)) or "no"
    if shared_folder := os.environ.get(FOLDER_VARIABLE):
        from wakeful_runtime.backends.mlflow.pyfunc import PyfuncBackend

        return PyfuncBackend(settings, registered, cache, Path(shared_folder))
    if "openai" in flavors:
        with importing():
            from wakeful_runtime.backends.mlflow.openai import MlflowOpenaiBackend

        return MlflowOpenaiBackend(settings, registered)
    if settings.engine is Engine.EXTERNAL:
        raise registered.unsupported(
            f"has the {names} flavour, and engine: external runs only openai. Remove spec.engine"
        )
    if "transformers" in flavors:
        from wakeful_runtime.backends.mlflow.transformers import MlflowTransformersBackend

        return MlflowTransformersBackend(settings, cache, pins=pins, tuning=tuning, limits=limits)
    raise registered.unsupported(f"has the {names} flavour, and runs its own code. {NAME_AN_IMAGE}")
