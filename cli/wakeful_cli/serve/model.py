"""From flags to the model's settings, which obey the same rules as the fields of a spec."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.choice import choose_engine
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.mistakes import FieldPath, describe_mistakes
from wakeful_api.resource.running import CLAIM_SCHEME
from wakeful_api.resource.servers import is_gguf
from wakeful_api.resource.spec import EndpointSpec
from wakeful_cli.errors import UserError
from wakeful_cli.serve.flags import FOR_LLAMACPP
from wakeful_cli.serve.parsing import Given
from wakeful_runtime.model_store import gguf

_ENGINES = (Engine.AUTO, Engine.BUILTIN, Engine.LLAMACPP, Engine.VLLM)
_FLAG_OF: dict[FieldPath, str] = {
    ("engineArgs",): "--engine-args",
    ("maxContext",): "--max-context",
    ("speculate", "model"): "--draft-model",
    ("ropeScaling", "type"): "--rope-scaling",
    ("ropeScaling", "factor"): "--rope-factor",
    ("adapters",): "--lora-adapters",
    ("chatTemplate",): "--chat-template",
    ("defaults", "temperature"): "--temperature",
    ("defaults", "topK"): "--top-k",
    ("defaults", "topP"): "--top-p",
    ("defaults", "minP"): "--min-p",
    ("defaults", "repetitionPenalty"): "--repetition-penalty",
    ("defaults", "maxTokens"): "--max-tokens",
}


def read_settings(given: Given, *, gpus: int) -> RuntimeSettings:
    defaults = {path[1]: given[flag] for path, flag in _FLAG_OF.items() if path[0] == "defaults"}
    if defaults["maxTokens"] == -1:
        del defaults["maxTokens"]
    fields = {
        "model": _model(given),
        "engine": wanted_engine(given),
        "engineArgs": _engine_args(given),
        "revision": given["--revision"],
        "quantize": given["--quantize"],
        "dtype": given["--dtype"] or "auto",
        "maxContext": given["--max-context"] or None,
        "ropeScaling": _rope_scaling(given),
        "speculate": _speculation(given),
        "adapters": [_adapter(each) for each in _lora(given) + (given["--lora-adapters"] or [])],
        "chatTemplate": _chat_template(given),
        "defaults": defaults,
        "trustRemoteCode": bool(given["--trust-remote-code"]),
        "gpus": gpus,
    }
    try:
        spec = EndpointSpec.model_validate(fields)
    except ValidationError as error:
        lines = (_worded(given, *mistake) for mistake in describe_mistakes(error))
        raise UserError("\n".join(lines)) from None
    if any(model.startswith(CLAIM_SCHEME) for model in spec.models):
        raise UserError(f"{CLAIM_SCHEME} needs a cluster. Give the model's folder instead.")
    return RuntimeSettings.of(spec).model_copy(update={"engine": choose_engine(spec).engine})


def wanted_engine(given: Given) -> Engine:
    """llama.cpp for a GGUF, which may have any name, as those of Ollama's have."""
    wanted, model = given["--engine"] or Engine.AUTO, _model(given)
    if wanted not in _ENGINES:
        raise given.mistake("--engine", f"should be one of {', '.join(_ENGINES)}, not {wanted!r}")
    is_for_llamacpp = given["--hf-repo"] or is_gguf(model) or gguf.magic_of(model) == gguf.MAGIC
    return Engine.LLAMACPP if wanted == Engine.AUTO and is_for_llamacpp else Engine(wanted)


def _model(given: Given) -> str:
    repository, file = given["--hf-repo"], given["--hf-file"]
    if repository and file:
        return f"{repository.partition(':')[0]}:{file}"
    return repository or _folder_of(given["--model"])


def _engine_args(given: Given) -> list[str]:
    words = []
    if wanted_engine(given) is Engine.LLAMACPP:
        for flag in ("--n-gpu-layers", *FOR_LLAMACPP):
            # Older servers took --flash-attn with no value.
            value = "on" if given[flag] == "true" else given[flag]
            if value is not None and value is not False:
                words += [flag] if value is True else [flag, str(value)]
    return [*words, *(given["--engine-args"] or ())]


def default_adapter(given: Given) -> str | None:
    """llama-server applies its `--lora` to every request that does not say otherwise."""
    if not (adapters := _lora(given)) or given["--lora-init-without-apply"]:
        return None
    if len(adapters) > 1:
        raise given.mistake(
            "--lora",
            "a request runs with one adapter at most. Add --lora-init-without-apply, and choose"
            " one in each request.",
        )
    return _adapter(adapters[0])["name"]


def _worded(given: Given, path: FieldPath, cause: str) -> str:
    if not path:
        return cause
    flag = _FLAG_OF.get(path[:2]) or _FLAG_OF.get(path[:1]) or f"--{path[0]}"
    return str(given.mistake(flag, cause))


def _folder_of(model: str) -> str:
    """llama-server's flags name files, so a file of weights stands for its folder."""
    path = Path(model)
    return (
        str(path.absolute().parent) if path.suffix == ".safetensors" and path.is_file() else model
    )


def _lora(given: Given) -> list[str]:
    return [_folder_of(each) for each in given["--lora"] or []]


def _adapter(entry: str) -> dict[str, str]:
    name, _, source = entry.rpartition("=")
    is_folder = source.startswith(("/", ".", "~")) or Path(source).is_dir()
    model, _, revision = (source, "", "") if is_folder else source.partition("@")
    if not name and is_gguf(model):
        name = re.sub(r"[^-\w.]+", "-", Path(model.rpartition(":")[2]).stem, flags=re.ASCII)
    name = name or (Path(model).expanduser().resolve().name if is_folder else model)
    return {"name": name, "model": model} | ({"revision": revision} if revision else {})


def _speculation(given: Given) -> object:
    tokens, draft = given["--speculate"], given["--draft-model"]
    if draft is None:
        return tokens
    return {"model": _folder_of(draft)} | ({} if tokens is None else {"tokens": tokens})


def _rope_scaling(given: Given) -> dict[str, Any] | None:
    kind, factor = given["--rope-scaling"], given["--rope-factor"]
    if kind == "none" or (kind is None and factor is None):
        return None
    return {"type": kind or "linear", "factor": 1.0 if factor is None else factor}


def _chat_template(given: Given) -> str | None:
    source, file = given["--chat-template"], given["--chat-template-file"]
    if source is not None and file is not None:
        raise given.mistake("--chat-template", "give it or --chat-template-file, not both")
    if source is not None and "{" not in source:
        cause = "there are no named templates. Give Jinja, or leave it out to use the model's."
        raise given.mistake("--chat-template", cause)
    try:
        return source if file is None else Path(file).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise given.mistake("--chat-template-file", f"{file} cannot be read ({error})") from None
