"""How soon each kind of pod starts: `python -m benchmarks.startup`.

The clock runs from the start of a pod's process to its first token, with warm caches, in turns.
The external API is a `wakeful serve` of a tiny model, which answers within milliseconds. The last
row is what every pod spends before it knows its engine, and so the least that any could take.
With `--shape`, it compares a model of that shape with a Llama of the same size instead.
"""

import argparse
import http.client
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.random_models import SHAPES, llama_like, random_model
from tests.clients.servers import SMOLLM, serving
from tests.tiny_models import write_tiny_model
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import GENERATE_PATH, RuntimeSettings
from wakeful_api.contract.signing import Signer
from wakeful_api.resource.running import Quantize
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore

_GIVE_UP_S = 120
_POLL_S = 0.005
# Quantized weights are saved in the background, after the first token.
_CACHE_WRITE_S = 10
_REQUEST = GenerateRequest(prompt="Once", max_tokens=1, ignore_eos=True).to_line()
# The image has compiled bytecode, and a checkout may not.
_BYTECODE = {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/wakeful-bytecode",
}
_EXTERNAL = "engine: external"


def start(settings: RuntimeSettings, linger_s: float = 0) -> tuple[float, float, float]:
    """Seconds to the first token, the processor's seconds, and the resident megabytes."""
    signer = Signer.generate()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    variables = {
        "WAKEFUL_SETTINGS": settings.model_dump_json(),
        "WAKEFUL_POD_UID": "pod",
        "WAKEFUL_PUBLIC_KEY": signer.public_key,
        "WAKEFUL_HOST": "127.0.0.1",
        "WAKEFUL_PORT": str(port),
        "WAKEFUL_LOG_LEVEL": "warning",
    }
    headers, command = signer.headers("pod"), [sys.executable, "-m", "wakeful_runtime"]
    began = time.perf_counter()
    with psutil.Popen(command, env=os.environ | _BYTECODE | variables) as process:
        try:
            while time.perf_counter() - began < _GIVE_UP_S and process.poll() is None:
                if _has_answered(port, headers):
                    seconds = time.perf_counter() - began
                    time.sleep(linger_s)
                    return seconds, sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6
                time.sleep(_POLL_S)
        finally:
            process.kill()
    raise SystemExit(f"{settings.model} did not start.")


def _has_answered(port: int, headers: dict[str, str]) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/readyz")
        if connection.getresponse().read() != b"ready":
            return False
        connection.request("POST", GENERATE_PATH, _REQUEST, headers)
        if b'"type":"finished"' not in (events := connection.getresponse().read()):
            raise SystemExit(f"The pod gave no answer: {events!r}")
        return True
    except ConnectionError:
        return False
    finally:
        connection.close()


def import_alone() -> float:
    script = "import gc, os; gc.disable(); import wakeful_runtime.entrypoints.pod; os._exit(0)"
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], env=os.environ | _BYTECODE, check=True)
    return time.perf_counter() - began


def compare_with_llama(folder: Path, quantize: Quantize | None, rounds: int) -> None:
    folders = folder, llama_like(folder)
    pods = [RuntimeSettings(model=str(each), quantize=quantize) for each in folders]
    for pod in pods:
        start(pod, linger_s=_CACHE_WRITE_S)
    runs = [[start(pod)[0] for pod in pods] for _ in range(rounds)]
    own, llama = map(statistics.median, zip(*runs, strict=True))
    print(f"{folder.name}: {own:.2f} s. A Llama like it: {llama:.2f} s. Ratio: {own / llama:.2f}")


def compare_engines(rounds: int) -> None:
    store = ModelStore(ModelCache.of_user(), {}, lambda _: None)
    smollm = store.fetch(SMOLLM, None, lambda *_: None).folder
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        gpt2 = write_tiny_model(folder / "gpt2", "gpt2")
        with serving(folder, write_tiny_model(folder / "llama")) as outside:
            external = {"engine": "external", "external": {"url": f"{outside.url}/v1"}}
            pods = {
                _EXTERNAL: RuntimeSettings(model="theirs", **external),
                "SmolLM2-135M, own kernels": RuntimeSettings(model=str(smollm)),
                "A tiny GPT-2, transformers": RuntimeSettings(model=str(gpt2)),
            }
            # The first round fills the caches.
            _, *runs = [[*map(start, pods.values()), import_alone()] for _ in range(rounds + 1)]
    *starts, imports = zip(*runs, strict=True)
    ours = statistics.median(each[0] for each in starts[0])
    print(f"{'':28}first token  processor   memory  external's share (target: under 25%)")
    for label, samples in zip(pods, starts, strict=True):
        seconds, processor_s, megabytes = map(statistics.median, zip(*samples, strict=True))
        share = "" if label == _EXTERNAL else f"{ours / seconds:5.0%}"
        print(f"{label:28}{seconds:9.2f} s{processor_s:9.2f} s{megabytes:6.0f} MB {share}")
    print(f"{'Any pod: its imports':28}{statistics.median(imports):9.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--shape", choices=SHAPES)
    parser.add_argument("--layers", type=int, help="cuts the shape to this many")
    parser.add_argument("--quantize", type=Quantize)
    options = parser.parse_args()
    if options.shape:
        folder = random_model(options.shape, options.layers)
        compare_with_llama(folder, options.quantize, options.rounds)
    elif options.layers or options.quantize:
        parser.error("--layers and --quantize are for a shape")
    else:
        compare_engines(options.rounds)


if __name__ == "__main__":
    main()
