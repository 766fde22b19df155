"""From flags to how the server listens, and how it uses the machine."""

import ipaddress
import logging
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from wakeful_api.http.cors import parse_origin
from wakeful_api.http.middleware import STALL_S
from wakeful_api.resource.engines import Engine
from wakeful_cli.serve.model import default_adapter, wanted_engine
from wakeful_cli.serve.parsing import Given
from wakeful_runtime.entrypoints.standalone import ServerOptions
from wakeful_runtime.tuning import Tuning

logger = logging.getLogger(__name__)

_VARIABLE_OF = {
    "--huggingface-hub-cache": "HF_HUB_CACHE",
    "--max-input-tokens": "WAKEFUL_MAX_INPUT_TOKENS",
    "--max-best-of": "WAKEFUL_MAX_CHOICES",
    "--max-client-batch-size": "WAKEFUL_MAX_SEQUENCES",
    "--max-stop-sequences": "WAKEFUL_MAX_STOP_STRINGS",
    "--max-top-n-tokens": "WAKEFUL_MAX_TOP_N_TOKENS",
    "--payload-limit": "WAKEFUL_MAX_BODY_BYTES",
    "--otlp-endpoint": "OTEL_EXPORTER_OTLP_ENDPOINT",
    "--otlp-service-name": "OTEL_SERVICE_NAME",
}
_CONTAINER_FOLDERS = {"HF_HOME": "/data", "XDG_CACHE_HOME": "/data"}


def read_variables(given: Given, environment: Mapping[str, str]) -> dict[str, str]:
    """For the flags that stand for a variable, which is read where it is needed."""
    folders = _CONTAINER_FOLDERS if given["--in-container"] else {}
    variables = {name: folder for name, folder in folders.items() if not environment.get(name)}
    if given["--json-output"]:
        variables["WAKEFUL_LOG_FORMAT"] = "json"
    return variables | {
        name: str(given[flag]) for flag, name in _VARIABLE_OF.items() if given[flag] is not None
    }


def read_front(given: Given, environment: Mapping[str, str]) -> ServerOptions:
    if given["--api-key"] == "":
        raise given.mistake("--api-key", "it is empty. Give a key, or leave it out to need none.")
    folder = given["--path"] and Path(given["--path"]).expanduser()
    if folder and not folder.is_dir():
        raise given.mistake("--path", f"{folder} is not a folder")
    host, port = ("0.0.0.0", 80) if given["--in-container"] else ("127.0.0.1", 8080)
    # Shells and containers put the machine's name there, which is no wish to listen on it.
    with suppress(ValueError):
        host = str(ipaddress.ip_address(environment.get("HOSTNAME", "")))
    try:
        origins = tuple(map(parse_origin, given["--cors-allow-origin"] or ()))
    except ValueError as error:
        raise given.mistake("--cors-allow-origin", str(error)) from None
    return ServerOptions(
        host=given["--host"] or host,
        port=port if given["--port"] is None else given["--port"],
        alias=given["--alias"] or None,
        api_key=given["--api-key"],
        default_adapter=default_adapter(given),
        cors_origins=origins,
        static_folder=folder or None,
        has_console=not given["--no-console"],
        stall_s=given["--timeout"] or STALL_S,
        max_requests=given["--max-concurrent-requests"],
    )


def read_tuning(given: Given) -> Tuning:
    return Tuning(
        threads=_unless_auto(given["--threads"]),
        capacity=_unless_auto(given["--max-batch-size"]),
        prefill_tokens=given["--max-batch-prefill-tokens"],
        kv_cache_bytes=given["--kv-cache-size"],
        kv_cache_tokens=given["--max-batch-total-tokens"],
        gpu_memory_share=given["--cuda-memory-fraction"],
        locks_weights=bool(given["--mlock"]),
        maps_weights=not given["--no-mmap"],
    )


def _unless_auto(count: int | None) -> int | None:
    return count if count and count > 0 else None


def read_gpus(given: Given, *, present: int) -> int:
    """`--gpus` is a demand. The other servers' flags use a GPU only where there is one."""
    shards, is_sharded, layers = given["--num-shard"], given["--sharded"], given["--n-gpu-layers"]
    if given["--gpus"] is not None:
        return int(given["--gpus"])
    if wanted_engine(given) is Engine.LLAMACPP:
        for flag in given.sources.keys() & {"--num-shard", "--sharded"}:
            source = given.sources[flag]
            logger.warning("%s has no effect on a GGUF: see --split-mode.", source)
        return 0  # It finds them itself, Metal too.
    if is_sharded is not False and (shards or 0) > 1:
        return int(shards)
    if is_sharded and shards is None and present:
        return present
    if layers == 0:
        return 0
    if layers and not present:
        source = given.sources["--n-gpu-layers"]
        logger.warning("%s has no effect here: there is no GPU that torch can use.", source)
    is_wanted = layers or shards or is_sharded is not None or given["--in-container"]
    return min(present, 1) if is_wanted else 0


def count_gpus(environment: Mapping[str, str]) -> int:
    """Without importing torch, which would slow the start of a model that does not need it."""
    count = len(list(Path("/dev").glob("nvidia[0-9]*"))) or int(Path("/dev/dxg").exists())
    if not count or version("torch").endswith("+cpu"):
        return 0
    if (visible := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return count
    return min(count, len([each for each in visible.split(",") if each.strip() not in ("", "-1")]))
