"""Turns flags into the model's settings, which are validated as the fields of a spec."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.choice import choose_engine
from wakeful_api.resource.engines import SERVERS, Engine
from wakeful_api.resource.mistakes import FieldPath, describe_mistakes
from wakeful_api.resource.running import CLAIM_SCHEME, KVCacheDtype
from wakeful_api.resource.servers import is_gguf
from wakeful_api.resource.spec import EndpointSpec
from wakeful_cli.errors import UserError
from wakeful_cli.serve.parsing import ParsedFlags
from wakeful_runtime.model_store import gguf

logger = logging.getLogger(__name__)

_ENGINES = (Engine.AUTO, Engine.BUILTIN, *SERVERS)
_PROJECTOR_FLAGS = ("--mmproj", "--no-mmproj")
_FLAG_OF: dict[FieldPath, str] = {
    ("engineArgs",): "--engine-args",
    ("prefixCache",): "--persist-prefix-cache",
    ("prefixCache", "maxSize"): "--prefix-cache-size",
    ("prefixCache", "ttl"): "--prefix-cache-ttl",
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
    ("defaults", "typicalP"): "--typical-p",
    ("defaults", "presencePenalty"): "--presence-penalty",
    ("defaults", "frequencyPenalty"): "--frequency-penalty",
    ("defaults", "maxTokens"): "--max-tokens",
    ("defaults", "chatTemplateKwargs"): "--chat-template-kwargs",
    ("defaults", "maxReasoningTokens"): "--reasoning-budget",
    ("defaults", "reasoningFormat"): "--reasoning-format",
}


def read_settings(args: ParsedFlags, *, gpus: int) -> RuntimeSettings:
    fields = {
        "model": _model(args),
        "engine": requested_engine(args),
        "engineArgs": _engine_args(args),
        "revision": args["--revision"],
        "quantize": args["--quantize"],
        "dtype": args["--dtype"] or "auto",
        "prefixCache": _prefix_cache(args),
        "maxContext": args["--max-context"] or None,
        "ropeScaling": _rope_scaling(args),
        "speculate": _speculation(args),
        "adapters": [_adapter(each) for each in _lora(args) + (args["--lora-adapters"] or [])],
        "chatTemplate": _chat_template(args),
        "defaults": _defaults(args),
        "trustRemoteCode": bool(args["--trust-remote-code"]),
        "gpus": gpus,
    }
    try:
        spec = EndpointSpec.model_validate(fields)
    except ValidationError as error:
        lines = (_flag_error(args, *mistake) for mistake in describe_mistakes(error))
        raise UserError("\n".join(lines)) from None
    if any(model.startswith(CLAIM_SCHEME) for model in spec.models):
        raise UserError(f"{CLAIM_SCHEME} needs a cluster. Give the model's folder instead.")
    # With no endpoint to own a prefix cache, each model has one.
    owner = f"serve-{hashlib.sha256(os.fsencode(str(spec.model))).hexdigest()[:32]}"
    settings = RuntimeSettings.of(spec, owner).model_copy(
        update={"engine": choose_engine(spec).engine}
    )
    return settings.model_copy(update={"kv_cache_dtype": _kv_cache_dtype(args, settings)})


def requested_engine(args: ParsedFlags) -> Engine:
    """`auto` picks llama.cpp for a GGUF, also by its content: Ollama's files have no suffix."""
    name, model = args["--engine"] or Engine.AUTO, _model(args)
    if name not in _ENGINES:
        raise args.mistake("--engine", f"should be one of {', '.join(_ENGINES)}, not {name!r}")
    is_for_llamacpp = args["--hf-repo"] or is_gguf(model) or gguf.magic_of(model) == gguf.MAGIC
    return Engine.LLAMACPP if name == Engine.AUTO and is_for_llamacpp else Engine(name)


def _kv_cache_dtype(args: ParsedFlags, settings: RuntimeSettings) -> KVCacheDtype:
    """Command lines written for TGI carry this flag everywhere, so it never stops a start."""
    # TGI's name for E4M3 is torch's.
    name = (args[flag := "--kv-cache-dtype"] or "auto").replace("e4m3fn", "e4m3")
    if name == KVCacheDtype.AUTO:
        return KVCacheDtype.AUTO
    if name not in set(KVCacheDtype):
        cause = f"it should be one of {', '.join(KVCacheDtype)}"
    elif settings.engine not in (Engine.BUILTIN, Engine.VLLM) or not settings.gpus:
        cause = "an fp8 cache needs a GPU, and the built-in engine or vLLM"
    elif any(word.replace("_", "-").startswith(flag) for word in settings.engine_args):
        cause = "--engine-args sets it too"
    else:
        return KVCacheDtype(name)
    logger.warning("%s has no effect here: %s.", args.sources[flag], cause)
    return KVCacheDtype.AUTO


def _prefix_cache(args: ParsedFlags) -> dict[str, Any] | None:
    flags = {name: _FLAG_OF["prefixCache", name] for name in ("maxSize", "ttl")}
    given = {name: args[flag] for name, flag in flags.items() if args[flag] is not None}
    if args["--persist-prefix-cache"]:
        return {"persist": True, **given}
    if given:
        raise args.mistake(flags[min(given)], "it applies only with --persist-prefix-cache.")
    return None


def _defaults(args: ParsedFlags) -> dict[str | int, Any]:
    defaults = {path[1]: args[flag] for path, flag in _FLAG_OF.items() if path[0] == "defaults"}
    for limit in ("maxTokens", "maxReasoningTokens"):
        if defaults[limit] == -1:
            del defaults[limit]
    if (is_on := args["--reasoning"]) is not None:
        options = defaults["chatTemplateKwargs"] or {}
        if options.get("enable_thinking", is_on) != is_on:
            raise args.mistake("--reasoning", "the template's enable_thinking says the opposite")
        defaults["chatTemplateKwargs"] = options | {"enable_thinking": is_on}
    return defaults


def _model(args: ParsedFlags) -> str:
    repository, file = args["--hf-repo"], args["--hf-file"]
    if repository and file:
        return f"{repository.partition(':')[0]}:{file}"
    return repository or _folder_of(args["--model"])


def _engine_args(args: ParsedFlags) -> list[str]:
    words = []
    if requested_engine(args) is Engine.LLAMACPP:
        for flag in ("--n-gpu-layers", *_PROJECTOR_FLAGS):
            if (value := args[flag]) is not None:
                words += [flag] if value is True else [flag, str(value)]
        words += args.for_llamacpp
    elif flag := next((each for each in _PROJECTOR_FLAGS if args[each]), ""):
        cause = "it is for a GGUF. Other models have their own, unless WAKEFUL_MAX_IMAGES is 0."
        raise args.mistake(flag, cause)
    return [*words, *(args["--engine-args"] or ())]


def default_adapter(args: ParsedFlags) -> str | None:
    """llama-server applies its `--lora` to every request that does not say otherwise."""
    if not (adapters := _lora(args)) or args["--lora-init-without-apply"]:
        return None
    if len(adapters) > 1:
        raise args.mistake(
            "--lora",
            "a request runs with one adapter at most. Add --lora-init-without-apply, and choose"
            " one in each request.",
        )
    return _adapter(adapters[0])["name"]


def _flag_error(args: ParsedFlags, path: FieldPath, cause: str) -> str:
    if not path:
        return cause
    flag = _FLAG_OF.get(path[:2]) or _FLAG_OF.get(path[:1]) or f"--{path[0]}"
    return str(args.mistake(flag, cause))


def _folder_of(model: str) -> str:
    """llama-server's flags name files, so a file of weights stands for its folder."""
    path = Path(model)
    return (
        str(path.absolute().parent) if path.suffix == ".safetensors" and path.is_file() else model
    )


def _lora(args: ParsedFlags) -> list[str]:
    return [_folder_of(each) for each in args["--lora"] or []]


def _adapter(entry: str) -> dict[str, str]:
    name, _, source = entry.rpartition("=")
    is_folder = source.startswith(("/", ".", "~")) or Path(source).is_dir()
    model, _, revision = (source, "", "") if is_folder else source.partition("@")
    if not name and is_gguf(model):
        name = re.sub(r"[^-\w.]+", "-", Path(model.rpartition(":")[2]).stem, flags=re.ASCII)
    name = name or (Path(model).expanduser().resolve().name if is_folder else model)
    return {"name": name, "model": model} | ({"revision": revision} if revision else {})


def _speculation(args: ParsedFlags) -> object:
    tokens, draft = args["--speculate"], args["--draft-model"]
    if draft is None:
        return tokens
    return {"model": _folder_of(draft)} | ({} if tokens is None else {"tokens": tokens})


def _rope_scaling(args: ParsedFlags) -> dict[str, Any] | None:
    kind, factor = args["--rope-scaling"], args["--rope-factor"]
    if kind == "none" or (kind is None and factor is None):
        return None
    return {"type": kind or "linear", "factor": 1.0 if factor is None else factor}


def _chat_template(args: ParsedFlags) -> str | None:
    source, file = args["--chat-template"], args["--chat-template-file"]
    if source is not None and file is not None:
        raise args.mistake("--chat-template", "give it or --chat-template-file, not both")
    if source is not None and "{" not in source:
        cause = "there are no named templates. Give Jinja, or leave it out to use the model's."
        raise args.mistake("--chat-template", cause)
    try:
        return source if file is None else Path(file).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise args.mistake("--chat-template-file", f"{file} cannot be read ({error})") from None
