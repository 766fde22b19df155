"""Starts with no cluster: the runtime's process by hand, and llama-server."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from benchmarks.wake.models import fetch
from tests.servers import free_ports
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import GENERATE_PATH, RuntimeSettings
from wakeful_api.contract.signing import Signer
from wakeful_runtime.backends.vllm.arguments import environment
from wakeful_runtime.utils.machine import thread_count

_GIVE_UP_S = 900
_POLL_S = 0.01
# The image has compiled bytecode, and a checkout may not.
_BYTECODE = {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/wakeful-bytecode",
}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_runtime(settings: RuntimeSettings, prompt: str) -> float:
    signer, port = Signer.generate(), free_ports(1)[0]
    # By its name, a model that the Hub's own client has fetched would be looked up there first.
    local = settings.model_copy(update={"model": str(fetch(settings.model))})
    variables = {
        "WAKEFUL_SETTINGS": local.model_dump_json(),
        "WAKEFUL_POD_UID": "by-hand",
        "WAKEFUL_PUBLIC_KEY": signer.public_key,
        "WAKEFUL_HOST": "127.0.0.1",
        "WAKEFUL_PORT": str(port),
        **_BYTECODE,
    }
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{GENERATE_PATH}",
        GenerateRequest(prompt=prompt, max_tokens=16, ignore_eos=True).to_line(),
        signer.headers("by-hand"),
    )
    command = [sys.executable, "-m", "wakeful_runtime"]
    return _time_start(command, variables, request, lambda line: b'"type":"token"' in line)


def start_llama_server(program: str, model: Path, prompt: str) -> float:
    """It gets its best start: no warm-up run, no web page, and one short context."""
    port, threads = free_ports(1)[0], len(os.sched_getaffinity(0))
    flags = f"--port {port} --threads {threads} --ctx-size 2048 --parallel 1 --no-warmup --no-webui"
    body = {"prompt": prompt, "n_predict": 16, "ignore_eos": True, "stream": True}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()
    )
    command = [program, "--model", str(model), *flags.split()]
    return _time_start(command, {}, request, lambda line: b'"content"' in line)


def start_vllm(model: Path, prompt: str, flags: list[str]) -> float:
    """It gets the sizes and threads that the backend would give it on a CPU."""
    port = free_ports(1)[0]
    body = {"prompt": prompt, "max_tokens": 16, "ignore_eos": True, "stream": True}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    command = ["vllm", "serve", str(model), "--host=127.0.0.1", f"--port={port}"]
    command += [f"--kv-cache-memory-bytes={2**30}", "--max-num-seqs=256", *flags]
    variables = environment(gpus=0, threads=thread_count()) | _BYTECODE
    return _time_start(command, variables, request, lambda line: b'"text"' in line)


def _time_start(
    command: list[str],
    variables: dict[str, str],
    request: urllib.request.Request,
    is_token: Callable[[bytes], bool],
) -> float:
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)
        try:
            while time.perf_counter() - began < _GIVE_UP_S and process.poll() is None:
                try:
                    with _DIRECT.open(request) as reply:
                        next(filter(is_token, reply))
                        return time.perf_counter() - began
                except urllib.error.URLError:  # not listening yet, or still loading
                    time.sleep(_POLL_S)
        finally:
            process.terminate()
            process.wait()
        log.seek(0)
        raise SystemExit(f"{command[0]} did not start:\n{log.read().decode()[-2000:]}")
