"""What `prefixCache.persist` asks of llama-server and of the model, and the key of its files."""

import json
import math
import os
from pathlib import Path

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import Task
from wakeful_runtime.backends.llamacpp.arguments import ServerConfig
from wakeful_runtime.backends.llamacpp.checkpoint import GgufFiles, GgufModel
from wakeful_runtime.backends.servers.arguments import EngineArgs
from wakeful_runtime.utils.errors import invalid_spec

_FORMAT = 1
_RECURRENT_KEYS = ("ssm.", "shortconv.", "wkv.", "kda.")
_REJECTED = {
    "--cache-ram -cram --cache-idle-slots": "with prefixCache.persist, idle prompts go to the disk",
    "--embeddings --embedding": "with prefixCache.persist, embeddings would overwrite the slots",
    "--no-slots": "prefixCache.persist needs the slots' routes",
}


def validate(settings: RuntimeSettings, files: GgufFiles, config: ServerConfig) -> None:
    """Raises `FatalError` unless a saved slot holds all that the server needs to go on from it."""
    EngineArgs(settings.engine_args).reject(_REJECTED)
    header, name = files.model.header, settings.model
    prefixes = tuple(f"{header.architecture}.{each}" for each in _RECURRENT_KEYS)
    for is_so, cause in [
        (config.task is not Task.GENERATE, f"{name} generates no text. Remove prefixCache"),
        (
            any(key.startswith(prefixes) for key in header.values),
            f"{name} ({header.architecture}) has recurrent layers, whose earlier states llama.cpp"
            " does not save. Remove prefixCache, or use engine: builtin",
        ),
        (
            config.takes_images,
            "llama.cpp saves no slots while it has a vision projector. Remove prefixCache, or put"
            " --no-mmproj in engineArgs",
        ),
        (files.draft, "llama.cpp does not save a draft model's cache. Remove speculate.model"),
    ]:
        if is_so:
            raise invalid_spec(f"prefixCache.persist: {cause}.")


def arguments(exchange: Path) -> list[str]:
    # Without --swa-full, a sliding window's layers forget the tokens at which a prompt may branch.
    return ["--slot-save-path", f"{exchange}/", "--cache-ram", "0", "--swa-full"]


def has_sliding_window(model: GgufModel) -> bool:
    # llama.cpp knows the windows of these families without being told.
    is_implied = model.header.architecture in ("gemma2", "llama4")
    return is_implied or bool(model.header.number("attention.sliding_window"))


def cache_key(settings: RuntimeSettings, model: GgufModel, build: str, slot_tokens: int) -> str:
    """The flags and variables stand for the cache's format, RoPE and all else that they can set."""
    # A damaged file that is fetched again has a new time, which retires what was computed from it.
    times = [path.stat().st_mtime_ns for path in model.stored.paths]
    spec = settings.model_dump(mode="json", include={"engine_args", "rope_scaling", "gpus"})
    variables = sorted(each for each in os.environ.items() if each[0].startswith("LLAMA_"))
    # LongRoPE, as in Phi, takes its long factors for every token once a slot is longer than this.
    original = model.header.number("rope.scaling.original_context_length")
    is_long = slot_tokens > (original or math.inf)
    return json.dumps([_FORMAT, build, model.stored.identity, times, spec, variables, is_long])
