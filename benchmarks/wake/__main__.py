import argparse
import os
import shutil
import sys

from benchmarks import wake
from benchmarks.wake import sleepers, wakes
from benchmarks.wake.models import GGUF_TYPES, MODELS, fetch
from benchmarks.wake.namespace import BenchmarkNamespace
from tests.e2e.kubectl import Kubectl
from tests.e2e.release import Release


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=wake.__doc__)
    add = parser.add_argument
    add("--models", nargs="*", choices=MODELS, default=list(MODELS))
    add("--rounds", type=int, default=10)
    add("--quantize", choices=list(filter(None, GGUF_TYPES)))
    add("--prompt", default="Once")
    add("--llama-server", metavar="PATH", help="without it, that comparison is left out")
    add("--sleepers", type=int, default=20, help="0 leaves that part out")
    add("--gap", type=float, default=2, help="mean seconds between calls to the sleepers")
    add("--set", action="append", default=[], metavar="VALUE", help="for Helm")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.llama_server and not shutil.which(options.llama_server):
        parser.error(f"{options.llama_server} is not a program")
    return options


def main() -> None:
    options = _parse()
    if not (kubeconfig := os.environ.get("WAKEFUL_E2E_KUBECONFIG")):
        sys.exit(f"No cluster: {os.environ.get('WAKEFUL_E2E_OBSTACLE', 'none is named')}.")
    models = [MODELS[size] for size in options.models]
    quantize = {"quantize": options.quantize} if options.quantize else {}
    cluster = Kubectl(kubeconfig)
    release = Release(cluster, more_models={model: fetch(model) for model in models})
    release.install(*(f"--set={value}" for value in options.set))
    kubectl = cluster.create_namespace("wakeful-bench")
    try:
        with release.client() as client:
            namespace = BenchmarkNamespace(kubectl, client, options.prompt)
            for model in models:
                wakes.run(
                    namespace, {"model": model, **quantize}, options.rounds, options.llama_server
                )
            if options.sleepers:
                spec = {"model": MODELS["135M"], **quantize}
                sleepers.run(namespace, options.sleepers, options.gap, spec)
    finally:
        cluster("delete", "namespace", kubectl.namespace, "--wait=false")
        release.remove()


if __name__ == "__main__":
    main()
