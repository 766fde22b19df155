"""From the spec to llama-server's arguments. Those in `engineArgs` replace the defaults."""

import logging
import math
from dataclasses import dataclass

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel, Dtype
from wakeful_api.resource.status import FailureReason, Task
from wakeful_runtime.backends.llamacpp.checkpoint import GgufFiles, GgufModel
from wakeful_runtime.backends.servers.arguments import EngineArgs
from wakeful_runtime.tuning import Tuning

logger = logging.getLogger(__name__)

_SLOTS = 8
_LEAST_CACHE_TOKENS = 8192
_LONGEST_TO_EMBED = 8192
_UNKNOWN_CONTEXT = 4096
_USUAL_STEP = 512
_SIZE = "--ctx-size -c"
_PARALLEL = "--parallel -np"
_VERBOSITY = "--verbosity -lv --log-verbosity"
_LEVEL_WITH_TOKENS = 5
_UNIFIED = "--kv-unified -kvu --no-kv-unified -no-kvu"
_NEVER_LOGGED = f"prompts and answers are never logged. Use --verbosity {_LEVEL_WITH_TOKENS - 1}"

_REFUSED = {
    "--host --port --reuse-port --api-prefix --api-key* --ssl-* --timeout -to": (
        "only the adapter calls the server, on loopback"
    ),
    "--model -m --model-url -mu --hf-* -hf* --docker-repo -dr --models-* --gpt-oss-* --fim-*"
    " --embd-gemma-default --vision-gemma-*": "name the model in spec.model",
    "--alias -a --tags": "name it in spec.aliases",
    "--lora*": "list them in spec.adapters",
    "--model-draft -md --spec-draft-model --spec-draft-hf": "name it in spec.speculate.model",
    "--chat-template* --jinja --no-jinja --reasoning* -rea --skip-chat-parsing --spm-infill"
    " --prefill-assistant --no-prefill-assistant --special -sp": (
        "the adapter writes chats and reads answers. See spec.chatTemplate"
    ),
    "--temp --temperature --top-k --top-p --min-p --typical* --repeat-* --presence-penalty"
    " --frequency-penalty --mirostat* --predict --n-predict -n --reverse-prompt -r --seed -s"
    " --logit-bias -l --ignore-eos --grammar* --json-schema* -j -jf --embd-normalize": (
        "that is for each request to say, or for spec.defaults"
    ),
    "--context-shift --keep": "an answer ends where the context does",
    "--mmproj* -mm -mmu --media-path --image-* --model-vocoder -mv --tts-*": (
        "images and sound do not reach this engine"
    ),
    "--tools --props --path --ui* --webui* --slot-save-path --metrics": (
        "the server's own routes are not served"
    ),
    "--sleep-idle-seconds": "see spec.autoscaling.idleTimeout",
    "--log-disable --log-colors": "the adapter reads the log for the cause of a failure",
    "--verbose -v --log-verbose": _NEVER_LOGGED,
    "--help -h --usage --version --license --list-devices --cache-list -cl --completion-bash": (
        "the server would print and exit"
    ),
}


@dataclass(frozen=True, slots=True)
class ServerConfig:
    arguments: list[str]
    task: Task
    embeds: bool
    shared_tokens: int
    """In the KV cache that the slots share. 0 if each has its own."""
    step_tokens: int
    """The most that the server reads in one step, as it must a text to embed."""
    orders_samplers: bool
    """Whether `engineArgs` has chosen their order."""


def check(settings: RuntimeSettings) -> EngineArgs:
    """What can be refused before any download."""
    given, rope = EngineArgs(settings.engine_args), settings.rope_scaling
    given.refuse(_REFUSED)
    given.count(_PARALLEL, _SLOTS)
    if _count(given, _VERBOSITY) >= _LEVEL_WITH_TOKENS:
        given.refuse({_VERBOSITY: _NEVER_LOGGED})
    if rope:
        given.refuse({"--rope-scaling --rope-scale --rope-freq-scale": "ropeScaling is set"})
    for is_set, cause in [
        (settings.quantize, "quantize: a GGUF is quantized beforehand. Name another file"),
        (settings.dtype is not Dtype.AUTO, "dtype: a GGUF has its own. Name another file"),
        (settings.trust_remote_code, "trustRemoteCode: a GGUF has no code. Remove it"),
        (settings.defaults.watermark, "defaults.watermark: llama.cpp has none. Remove it"),
        (rope and rope.type == "dynamic", "ropeScaling: llama.cpp has linear and yarn only"),
    ]:
        if is_set:
            raise _invalid(cause)
    return given


def plan(
    settings: RuntimeSettings, given: EngineArgs, files: GgufFiles, tuning: Tuning
) -> ServerConfig:
    model, default = files.model, given.unless_given
    is_ranker = given.has("--rerank", "--reranking") or given.value("--pooling") == "rank"
    task = Task.RERANK if is_ranker else model.task
    embeds = task is not Task.GENERATE or given.has("--embeddings", "--embedding")
    if given.value("--pooling") == "none":
        raise _invalid("engineArgs: --pooling none gives no one vector for a text. Choose another")
    arguments = [
        *("--model", str(model.path), "--no-webui", "--offline"),
        # It would parse the model's template on start, and stop at one that it cannot.
        *("--no-jinja", "--chat-template", "chatml"),
        *default(_VERBOSITY, 2),
        *default("--threads -t", tuning.threads),
        *default(_PARALLEL, tuning.capacity or _SLOTS),
        *default(_UNIFIED),
        *_context(settings, given, model, task, tuning),
        *_rope(settings, given, model),
        *_speculation(settings, given, files.draft),
    ]
    if settings.gpus:
        arguments += default("--gpu-layers --n-gpu-layers -ngl", "all")
    if tuning.gpu_memory_share:
        logger.warning("The share of GPU memory has no effect on llama.cpp. See its --fit-target.")
    if tuning.locks_weights:
        arguments += default("--mlock")
    if not tuning.maps_weights:
        arguments += default("--no-mmap --mmap")
    if embeds:
        arguments += default("--embeddings --embedding")
        if task is Task.RERANK or not model.header.number("pooling_type"):
            arguments += default("--pooling", "rank" if task is Task.RERANK else "mean")
    if files.adapters:
        paths = (str(each.path).replace('"', '""') for each in files.adapters)
        arguments += ["--lora", ",".join(f'"{each}"' for each in paths)]
    if task is not Task.GENERATE:
        _refuse_for_encoder(settings)
    orders = given.has("--samplers", "--sampler-seq", "--sampling-seq")
    arguments += given.words
    final = EngineArgs(arguments)
    shared = 0 if final.has("--no-kv-unified", "-no-kvu") else _count(final, _SIZE) or 1
    step = _count(final, "--ubatch-size -ub") or _USUAL_STEP
    return ServerConfig(arguments, task, embeds, shared, step, orders)


def _count(arguments: EngineArgs, names: str) -> int:
    value = arguments.value(*names.split()) or ""
    return int(value) if value.isdecimal() else 0


def _context(
    settings: RuntimeSettings, given: EngineArgs, model: GgufModel, task: Task, tuning: Tuning
) -> list[str]:
    """The slots share one KV cache, which llama.cpp takes whole on start."""
    longest, default = _longest(settings, model), given.unless_given
    if (settings.max_context or 0) > longest:
        raise _invalid(
            f"maxContext is {settings.max_context}, but {settings.model} was trained for"
            f" {longest} tokens. Lower it, or set ropeScaling"
        )
    if task is not Task.GENERATE:
        # An encoder reads a text in one step.
        length = settings.max_context or min(longest, _LONGEST_TO_EMBED)
        return [
            *default(_SIZE, length),
            *default("--batch-size -b", length),
            *default("--ubatch-size -ub", length),
            *default("--cache-ram -cram", 0),
        ]
    each = max(model.token_bytes, 1)
    limits = [tuning.kv_cache_tokens, tuning.kv_cache_bytes and tuning.kv_cache_bytes // each]
    usual = max(model.stored.size // 2 // each, _LEAST_CACHE_TOKENS)
    slots = given.count(_PARALLEL, tuning.capacity or _SLOTS)
    usual = min(usual, (settings.max_context or longest) * slots)
    tokens = min(filter(None, limits), default=max(usual, settings.max_context or 0))
    words = [
        *default(_SIZE, tokens),
        # Its default is 8 GiB, whatever the pod may use.
        *default("--cache-ram -cram", math.ceil(min(tokens, usual) * each / 2**20)),
    ]
    if tuning.prefill_tokens:
        words += default("--batch-size -b", tuning.prefill_tokens)
    return words


def _longest(settings: RuntimeSettings, model: GgufModel) -> int:
    trained = model.header.number("context_length") or settings.max_context or _UNKNOWN_CONTEXT
    return int(trained * (settings.rope_scaling.factor if settings.rope_scaling else 1))


def _rope(settings: RuntimeSettings, given: EngineArgs, model: GgufModel) -> list[str]:
    if not (rope := settings.rope_scaling):
        return []
    # The server holds a slot to the length that the file names.
    override = f"{model.header.architecture}.context_length=int:{_longest(settings, model)}"
    return [
        *("--rope-scaling", rope.type, "--rope-scale", str(rope.factor), "--override-kv", override),
        *given.unless_given("--yarn-orig-ctx", model.header.number("context_length")),
    ]


def _speculation(
    settings: RuntimeSettings, given: EngineArgs, draft: GgufModel | None
) -> list[str]:
    default, wanted = given.unless_given, settings.speculate
    if isinstance(wanted, DraftModel) and draft:
        return [
            *("--model-draft", str(draft.path)),
            *default("--spec-type", "draft-simple"),
            *default("--spec-draft-n-max", wanted.tokens),
        ]
    if not (wanted and isinstance(wanted, int)):
        return []
    return [
        *default("--spec-type", "ngram-simple"),
        # It makes no guess that is shorter than the run of tokens that it looks up.
        *default("--spec-ngram-simple-size-n", min(3, wanted)),
        *default("--spec-ngram-simple-size-m", wanted),
    ]


def _refuse_for_encoder(settings: RuntimeSettings) -> None:
    for field, value in [
        ("speculate", settings.speculate),
        ("adapters", settings.adapters),
        ("chatTemplate", settings.chat_template),
        ("prompt", settings.prompt),
        ("defaults", settings.defaults.model_dump(exclude_none=True)),
    ]:
        if value:
            raise _invalid(f"{field} does not apply: {settings.model} generates no text. Remove it")


def _invalid(cause: str) -> FatalError:
    return FatalError(FailureReason.INVALID_SPEC, f"{cause}.")
