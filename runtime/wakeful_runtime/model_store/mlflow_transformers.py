"""Finds the weights, the tokenizer and the adapter of MLflow's transformers flavour."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.download import Check, StoredModel
from wakeful_runtime.model_store.files import ModelFormat
from wakeful_runtime.model_store.mlmodel import Json, RegisteredModel
from wakeful_runtime.model_store.remote import Listing, list_folder, under
from wakeful_runtime.model_store.remote_store import RemoteStore

FLAVOUR = "transformers"
ADAPTER_KEY = "peft_adaptor"


def fetch_pipeline(
    copies: RemoteStore,
    model: str,
    kind: ModelFormat,
    check: Check,
    from_hub: Callable[[str, str | None, Check, ModelFormat], StoredModel],
) -> StoredModel:
    """For `files.ADAPTER` its adapter, and otherwise its base model."""
    registered = copies.describe(model)
    if (flavour := registered.flavours.get(FLAVOUR)) is None:
        raise registered.unsupported(f"is not of the {FLAVOUR} flavour. Name {kind.noun}")
    if kind is files.ADAPTER:
        if not (folder := flavour.get(ADAPTER_KEY)):
            raise registered.unsupported(f"has no adapter. Name {kind.noun}")
        return copies.fetch(model, kind, check, lambda listing: under(listing, folder))
    if flavour.get("model_binary") or flavour.get("local_base_model_path"):
        return copies.fetch(model, kind, check, partial(_arranged, registered, flavour))
    source = str(flavour.get("source_model_name"))
    if ":" in source:
        raise registered.unsupported(
            f"has no weights, and {source} is not on the Hub. Log it again"
        )
    if flavour.get("tokenizer_name", source) != source:
        raise registered.unsupported(
            "takes its weights from one repository and its tokenizer from another. Copy both"
            " into it with mlflow.transformers.persist_pretrained_model"
        )
    stored = from_hub(source, flavour.get("source_model_revision"), check, kind)
    return StoredModel(stored.folder, registered.commit, stored.identity)


def _arranged(registered: RegisteredModel, flavour: Json, listing: Listing) -> Listing:
    if folder := flavour.get("model_binary"):
        weights = under(listing, folder)
    elif os.access((base := Path(flavour["local_base_model_path"])) / files.CONFIG, os.R_OK):
        weights = list_folder(base)
    else:
        raise registered.unsupported(
            f"has its base model in {base}, which the replica lacks. Mount it there, or copy it"
            " into the model with mlflow.transformers.persist_pretrained_model"
        )
    # The tokenizer's come last, so that they win over a processor's copies.
    components: Listing = {}
    for name in ("feature_extractor", "image_processor", "processor", "tokenizer"):
        components |= under(listing, f"components/{name}")
    components.pop(files.CONFIG, None)
    return weights | components
