"""From the spec to the command line of `vllm serve`."""

import json
import logging
import os
from collections.abc import Iterator

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import MAX_ALTERNATIVES
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_api.resource.status import FailureReason, Task
from wakeful_runtime.backends.servers.arguments import EngineArgs
from wakeful_runtime.backends.servers.backend import LOOPBACK, ServerAddress
from wakeful_runtime.backends.servers.process import LaunchSpec
from wakeful_runtime.backends.vllm.checkpoint import VllmFiles
from wakeful_runtime.model_store import files
from wakeful_runtime.tuning import Tuning

logger = logging.getLogger(__name__)

BASE_MODEL = "base"
_CAPACITY = 256
# Left to itself, vLLM on a CPU fills most of the node's memory, whatever the container's limit.
_CPU_CACHE_BYTES = 2**30
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_MOST_LORAS_IN_A_BATCH = 8
_TENSOR_PARALLEL = "--tensor-parallel-size -tp"
_DATA_PARALLEL = "--data-parallel-size -dp"
_OTHER_PARALLEL = ("--pipeline-parallel-size -pp", _DATA_PARALLEL)

_NEVER = {
    "--host --port --uds --api-key --ssl-* --root-path --headless --grpc": (
        "the adapter alone calls the server, on loopback"
    ),
    "--config": "give its settings one by one",
    "--model --revision --download-dir --hf-token --hf-config-path": (
        "use model, revision and tokenSecretRef"
    ),
    "--served-model-name": "use aliases",
    "--tokenizer* --skip-tokenizer-init": "the adapter tokenizes, with the model's own files",
    "--dtype": "use dtype",
    "--max-model-len": "use maxContext",
    "--trust-remote-code": "use trustRemoteCode",
    "--lora-modules --enable-lora": "use adapters",
    "--chat-template* --default-chat-template-kwargs": "use chatTemplate",
    "--generation-config --override-generation-config": "use defaults",
    "--enable-auto-tool-choice --tool-* --reasoning-parser* --structured-outputs-config": (
        "the adapter reads tool calls and thinking and writes the grammars, so leave it out"
    ),
    "--logprobs-mode --convert": "the adapter would misread the replies",
    "--enable-log-requests --enable-log-outputs": "prompts and answers are never logged",
}
_GIVEN_BY_FIELD = {
    "quantize": ("--quantization -q", "quantize is set"),
    "speculate": ("--speculative-config -sc --spec-*", "speculate is set"),
    "rope_scaling": ("--hf-overrides", "ropeScaling is set, and is passed on in it"),
}


def read_arguments(settings: RuntimeSettings) -> EngineArgs:
    given = EngineArgs(settings.engine_args)
    given.refuse(_NEVER)
    given.refuse(dict(why for name, why in _GIVEN_BY_FIELD.items() if getattr(settings, name)))
    return given


def served_name(settings: RuntimeSettings, adapter: str | None) -> str:
    """By number, since an adapter may be called anything."""
    names = [each.name for each in settings.adapters]
    return BASE_MODEL if adapter is None else f"adapter-{names.index(adapter)}"


def capacity(given: EngineArgs, tuning: Tuning) -> int:
    each = given.count("--max-num-seqs", tuning.capacity or _CAPACITY)
    return each * given.count(_DATA_PARALLEL, 1)


def tensor_parallel_size(settings: RuntimeSettings, given: EngineArgs) -> int:
    """The GPUs that other kinds of parallelism leave."""
    if given.has(*_TENSOR_PARALLEL.split()) or not settings.gpus:
        return given.count(_TENSOR_PARALLEL, 1)
    stages, copies = (given.count(names, 1) for names in _OTHER_PARALLEL)
    size, rest = divmod(settings.gpus, stages * copies)
    if rest:
        raise FatalError(
            FailureReason.INVALID_SPEC,
            f"engineArgs: pipeline and data parallelism make {stages * copies} parts, and"
            f" gpus is {settings.gpus}. Make gpus a multiple of that.",
        )
    return size


def build_order(
    settings: RuntimeSettings,
    given: EngineArgs,
    fetched: VllmFiles,
    tuning: Tuning,
    address: ServerAddress,
) -> LaunchSpec:
    """The user's flags come first, so that an abbreviation of one of ours changes nothing."""
    checkpoint = fetched.checkpoint
    arguments = [
        str(fetched.model.folder),
        *given.words,
        *("--host", LOOPBACK, "--port", str(address.port), "--disable-uvicorn-access-log"),
        *("--served-model-name", BASE_MODEL, "--dtype", str(settings.dtype)),
        # `auto` is the model's own length, or as much of it as the KV cache holds.
        *("--max-model-len", str(settings.max_context or "auto")),
        *given.unless_given(_TENSOR_PARALLEL, tensor_parallel_size(settings, given)),
        *_sizes(settings, given, tuning),
    ]
    if checkpoint.task is Task.GENERATE:
        arguments += [
            *("--generation-config", "vllm", "--enable-prompt-tokens-details"),
            *("--structured-outputs-config", json.dumps({"backend": "guidance"})),
            *given.unless_given("--max-logprobs", MAX_ALTERNATIVES),
            *_speculation(settings, given, fetched),
            *_adapters(settings, given, fetched),
        ]
        if "vision_config" in checkpoint.config:
            arguments.append("--language-model-only")
    else:
        arguments += ["--runner", "pooling"]
    if checkpoint.quantization:
        arguments += ["--quantization", checkpoint.quantization]
    if checkpoint.overrides:
        arguments += ["--hf-overrides", json.dumps(checkpoint.overrides)]
    if settings.trust_remote_code:
        arguments.append("--trust-remote-code")
    return LaunchSpec(arguments, {**_variables(settings, tuning), "VLLM_API_KEY": address.key})


def _sizes(settings: RuntimeSettings, given: EngineArgs, tuning: Tuning) -> Iterator[str]:
    yield from given.unless_given("--max-num-seqs", tuning.capacity or _CAPACITY)
    if tuning.prefill_tokens:
        yield from given.unless_given("--max-num-batched-tokens", tuning.prefill_tokens)
    if tuning.gpu_memory_share:
        yield from given.unless_given("--gpu-memory-utilization", tuning.gpu_memory_share)
    has_default = not (settings.gpus or given.has("--gpu-memory-utilization"))
    if cache_bytes := tuning.kv_cache_bytes or has_default * _CPU_CACHE_BYTES:
        yield from given.unless_given("--kv-cache-memory-bytes", cache_bytes)
    if tuning.kv_cache_tokens or tuning.locks_weights or not tuning.maps_weights:
        logger.warning("vLLM has no setting for a cache in tokens, or to lock or map the weights.")


def _speculation(settings: RuntimeSettings, given: EngineArgs, fetched: VllmFiles) -> list[str]:
    if not (wanted := settings.speculate):
        return []
    config: dict[str, object]
    if isinstance(wanted, DraftModel):
        assert fetched.draft
        config = {"model": str(fetched.draft.folder), "num_speculative_tokens": wanted.tokens}
    else:
        lookup = {"prompt_lookup_min": 2, "prompt_lookup_max": 4}
        config = {"method": "ngram", "num_speculative_tokens": wanted, **lookup}
    counts = given.unless_given("--per-request-spec-decode-metrics", "summary")
    return ["--speculative-config", json.dumps(config), *counts]


def _adapters(settings: RuntimeSettings, given: EngineArgs, fetched: VllmFiles) -> Iterator[str]:
    if not (count := len(settings.adapters)):
        return
    ranks = []
    yield from ("--enable-lora", "--lora-modules")
    for adapter, stored in zip(settings.adapters, fetched.adapters, strict=True):
        yield json.dumps({"name": served_name(settings, adapter.name), "path": str(stored.folder)})
        config = files.read_json(stored.folder / files.ADAPTER.config)
        ranks += [config.get("r"), *(config.get("rank_pattern") or {}).values()]
    rank = max((each for each in ranks if isinstance(each, int)), default=0)
    # One that is larger still is refused by vLLM, which names both numbers.
    room = next((each for each in _LORA_RANKS if each >= rank), _LORA_RANKS[-1])
    yield from given.unless_given("--max-lora-rank", room)
    at_once = given.count("--max-loras", min(count, _MOST_LORAS_IN_A_BATCH))
    yield from given.unless_given("--max-loras", at_once)
    yield from given.unless_given("--max-cpu-loras", max(count, at_once))


def _variables(settings: RuntimeSettings, tuning: Tuning) -> dict[str, str]:
    """The adapter has spec.env too, and so knows which of these the user has set."""
    # Its ranks would otherwise listen for each other on the pod's address.
    usual = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": LOOPBACK}
    if not settings.gpus:  # it would bind a thread to each of the node's cores
        usual |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(tuning.threads)}
    return {name: value for name, value in usual.items() if name not in os.environ}
