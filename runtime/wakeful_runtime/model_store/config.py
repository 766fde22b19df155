"""What a model is made for, told from its files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.checkpoint import unsupported
from wakeful_runtime.model_store.files import read_modules

_GENERATORS = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM")
_ENCODERS = ("Model", "ForMaskedLM", "ForPreTraining")
_OTHER_HEADS = ("Classification", "ForQuestionAnswering", "ForMultipleChoice")


def task_of(folder: Path, config: Mapping[str, Any]) -> Task:
    name = str((config.get("architectures") or [""])[0])
    if name.endswith("ForSequenceClassification"):
        labels = len(config.get("id2label") or ()) or config.get("num_labels", 2)
        if labels != 1:
            raise unsupported(
                f"This {name} is a classifier with {labels} labels, and a reranker has one. Use a"
                " model that generates, embeds or reranks text."
            )
        return Task.RERANK
    if read_modules(folder):
        return Task.EMBED
    if name.endswith(_OTHER_HEADS):
        raise unsupported(
            f"A {name} does not generate text, embed it or rerank it. Use one that does."
        )
    has_head = "LMHead" in name or any(
        each in (config.get("auto_map") or ()) for each in _GENERATORS
    )
    return Task.EMBED if name.endswith(_ENCODERS) and not has_head else Task.GENERATE
