"""The steps that sentence-transformers applies around a model, read from the files it saves."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wakeful_api.resource.status import Task
from wakeful_runtime.model_store.files import CONFIG, read_json, read_modules
from wakeful_runtime.utils.errors import unsupported_model

Floats = NDArray[np.float32]

_POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
_ACTIVATIONS = ("Tanh", "Identity", "Sigmoid", "ReLU", "GELU", "SiLU")
_OVERRIDES = ("config_args", "config_kwargs", "processing_kwargs")
_AFTER_POOLING = ("Dense", "LayerNorm", "Normalize", "Dropout")


@dataclass(frozen=True, slots=True)
class PipelineModule:
    kind: str
    folder: Path
    config: dict[str, Any]


@dataclass(frozen=True, slots=True)
class PoolingPipeline:
    """The defaults describe a model that has no sentence-transformers files."""

    prompt: str = ""
    """The prefix of each text to embed, or of the query."""
    lowercases: bool = False
    max_length: int | None = None
    poolings: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    modules: tuple[PipelineModule, ...] = ()
    """The modules after the pooling, except a final Normalize, which `normalizes` stands for."""
    normalizes: bool = True
    dimensions: int | None = None
    squashes: bool = False
    """Whether scores go through a sigmoid."""

    @classmethod
    def read(cls, folder: Path, config: Mapping[str, Any], task: Task) -> Self:
        saved = read_json(folder / "config_sentence_transformers.json")
        transformer = read_json(min(folder.glob("sentence_*_config.json"), default=folder / "none"))
        _check_reads_plain_text(transformer)
        fields: dict[str, Any] = {
            "prompt": (saved.get("prompts") or {}).get(saved.get("default_prompt_name")) or "",
            "lowercases": bool(transformer.get("do_lower_case")),
            "max_length": transformer.get("max_seq_length"),
            "dimensions": saved.get("truncate_dim"),
        }
        modules = _read_later_modules(folder, task)
        if task is Task.RERANK:
            name = (
                saved.get("activation_fn")
                or (config.get("sentence_transformers") or {}).get("activation_fn")
                or config.get("sbert_ce_default_activation_function")
            )
            return cls(**fields, squashes=_activation(("Sigmoid", "Identity"), name) == "Sigmoid")
        if not modules:
            return cls(**fields)
        pooling, *rest = (each for each in modules if each.kind != "Dropout")
        normalizes = bool(rest) and rest[-1].kind == "Normalize"
        return cls(
            **fields,
            poolings=_poolings(pooling.config),
            pools_prompt=pooling.config.get("include_prompt", True),
            modules=tuple(rest[:-1] if normalizes else rest),
            normalizes=normalizes,
        )


def _activation(activations: tuple[str, ...], path: str | None) -> str:
    """Returns the activation that a class path names. The first one is the default."""
    name = path.rpartition(".")[2] if path else activations[0]
    if name not in activations:
        message = f"The model's activation {path} is none of {', '.join(activations)}."
        raise unsupported_model(message)
    return name


def _check_reads_plain_text(transformer: dict[str, Any]) -> None:
    """If these options were ignored, the model would run but give wrong vectors."""
    asked = [name for name in _OVERRIDES if transformer.get(name)]
    if "message" in (transformer.get("modality_config") or ()):
        asked.append("its texts as chat messages")
    if asked:
        raise unsupported_model(
            f"The model's sentence_bert_config.json asks for {asked[0]}, which this engine does"
            " not apply. Serve it with sentence-transformers."
        )


def _read_later_modules(folder: Path, task: Task) -> list[PipelineModule]:
    """Returns the modules that follow the transformer."""
    modules = []
    for index, (type_, path) in enumerate(read_modules(folder)):
        kind = type_.rpartition(".")[2] if type_.startswith("sentence_transformers.") else type_
        if index == 0:
            is_known = (kind, path) == ("Transformer", ".")
        else:
            is_known = task is Task.EMBED and kind in (_AFTER_POOLING if index > 1 else ["Pooling"])
        config = read_json(folder / path / CONFIG) if index and is_known else {}
        inputs = config.get("module_input_name", "sentence_embedding")
        if not is_known or inputs != "sentence_embedding":
            raise unsupported_model(
                f"Stage {index} of the model is {type_}, which this engine cannot run there."
                f" It embeds with a Transformer, a Pooling and any of {', '.join(_AFTER_POOLING)},"
                " and reranks with a Transformer alone."
            )
        if kind == "Dense":
            config["activation"] = _activation(_ACTIVATIONS, config.get("activation_function"))
        modules.append(PipelineModule(kind, folder / path, config))
    return modules[1:]


def _poolings(config: dict[str, Any]) -> tuple[str, ...]:
    if not config:
        message = f"The model's Pooling has no {CONFIG}. Copy the whole folder again."
        raise unsupported_model(message)
    # Older files have a flag for each, such as pooling_mode_cls_token.
    flagged = [
        name
        for name in _POOLINGS
        if any(config.get(f"pooling_mode_{name}{end}") for end in ("", "_token", "_tokens"))
    ]
    named = config.get("pooling_mode") or flagged or "mean"
    names = (named,) if isinstance(named, str) else tuple(named)
    if unknown := set(names) - set(_POOLINGS):
        message = f"The model's pooling {min(unknown)} is none of {', '.join(_POOLINGS)}."
        raise unsupported_model(message)
    return names
