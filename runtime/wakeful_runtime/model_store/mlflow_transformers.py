"""Finds the weights, the tokenizer and the adapter of MLflow's transformers flavor."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.download import CheckModel, StoredModel
from wakeful_runtime.model_store.files import ModelFormat
from wakeful_runtime.model_store.mlmodel import Json, RegisteredModel
from wakeful_runtime.model_store.remote_store import RemoteStore
from wakeful_runtime.model_store.source import Listing, list_folder, subfolder

FLAVOR = "transformers"
ADAPTER_KEY = "peft_adaptor"


def fetch_pipeline(
    remote: RemoteStore,
    model: str,
    model_format: ModelFormat,
    check: CheckModel,
    from_hub: Callable[[str, str | None, CheckModel, ModelFormat], StoredModel],
) -> StoredModel:
    """Fetches the pipeline's adapter for `files.ADAPTER`, and otherwise its base model."""
    registered = remote.describe(model)
    if (flavor := registered.flavors.get(FLAVOR)) is None:
        raise registered.unsupported(f"is not of the {FLAVOR} flavour. Name {model_format.noun}")
    if model_format is files.ADAPTER:
        if not (folder := flavor.get(ADAPTER_KEY)):
            raise registered.unsupported(f"has no adapter. Name {model_format.noun}")
        return remote.fetch(model, model_format, check, lambda listing: subfolder(listing, folder))
    if flavor.get("model_binary") or flavor.get("local_base_model_path"):
        return remote.fetch(model, model_format, check, partial(_arrange_files, registered, flavor))
    source = str(flavor.get("source_model_name"))
    if ":" in source:
        raise registered.unsupported(
            f"has no weights, and {source} is not on the Hub. Log it again"
        )
    if flavor.get("tokenizer_name", source) != source:
        raise registered.unsupported(
            "takes its weights from one repository and its tokenizer from another. Copy both"
            " into it with mlflow.transformers.persist_pretrained_model"
        )
    stored = from_hub(source, flavor.get("source_model_revision"), check, model_format)
    return StoredModel(stored.folder, registered.commit, stored.identity)


def _arrange_files(registered: RegisteredModel, flavor: Json, listing: Listing) -> Listing:
    if folder := flavor.get("model_binary"):
        weights = subfolder(listing, folder)
    elif os.access((base := Path(flavor["local_base_model_path"])) / files.CONFIG, os.R_OK):
        weights = list_folder(base)
    else:
        raise registered.unsupported(
            f"has its base model in {base}, which the replica lacks. Mount it there, or copy it"
            " into the model with mlflow.transformers.persist_pretrained_model"
        )
    # The tokenizer's files come last, so that they win over a processor's copies.
    components: Listing = {}
    for name in ("feature_extractor", "image_processor", "processor", "tokenizer"):
        components |= subfolder(listing, f"components/{name}")
    components.pop(files.CONFIG, None)
    return weights | components
