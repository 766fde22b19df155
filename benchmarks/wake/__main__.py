import argparse
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import wake
from benchmarks.wake.local import local_site
from benchmarks.wake.models import GGUF_TYPES, MODELS
from benchmarks.wake.namespace import BenchmarkNamespace
from benchmarks.wake.rows import ROWS
from tests.e2e.kubectl import Kubectl
from tests.e2e.release import Release


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=wake.__doc__)
    add = parser.add_argument
    add(
        "--rows",
        nargs="+",
        choices=ROWS,
        help="by default all that can run, but for `large` and `vllm`",
    )
    add("--rounds", type=int, default=10)
    add("--local", action="store_true", help="run the endpoints in `wakeful up`, with no cluster")
    add("--scratch", type=Path, metavar="FOLDER", help="where local mode's model cache is made")
    add("--models", nargs="*", choices=MODELS, default=list(MODELS), help="for `wakes`")
    add("--quantize", choices=list(filter(None, GGUF_TYPES)))
    add("--prompt", default="Once")
    add("--chat-tokens", type=int, default=4000, help="for `conversation`")
    add("--layers", type=int, help="cuts the model of `large`, which with all 32 takes 33 GB")
    add("--llama-server", metavar="PATH", help="without it, that comparison is left out")
    add("--vllm-flag", action="append", default=[], help="such as --vllm-flag=--enforce-eager")
    add("--sleepers", type=int, default=20, help="0 leaves that row out")
    add("--gap", type=float, default=2, help="mean seconds between calls to the sleepers")
    add("--set", action="append", default=[], metavar="VALUE", help="for Helm")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.llama_server and not shutil.which(options.llama_server):
        parser.error(f"{options.llama_server} is not a program")
    for name in options.rows or ():
        if obstacle := _obstacle(name, options):
            parser.error(f"the row {name} needs {obstacle}")
    runnable = (name for name in ROWS if not _obstacle(name, options))
    options.rows = options.rows or [name for name in runnable if ROWS[name].is_default]
    return options


def _obstacle(name: str, options: argparse.Namespace) -> str | None:
    if ROWS[name].needs_cluster and options.local:
        return "a cluster"
    if (program := ROWS[name].local_program) and not (options.local and shutil.which(program)):
        return f"--local, and {program} on PATH"
    if ROWS[name].needs_llama_server and not options.llama_server:
        return "--llama-server"
    return "--sleepers above 0" if name == "sleepers" and not options.sleepers else None


@contextmanager
def _cluster_site(
    folders: dict[str, Path], options: argparse.Namespace
) -> Iterator[BenchmarkNamespace]:
    if not (kubeconfig := os.environ.get("WAKEFUL_E2E_KUBECONFIG")):
        obstacle = os.environ.get("WAKEFUL_E2E_OBSTACLE", "none is named")
        sys.exit(f"No cluster: {obstacle}. With --local, most rows run without one.")
    cluster = Kubectl(kubeconfig)
    release = Release(cluster, more_models=folders)
    release.install(*(f"--set={value}" for value in ["modelCache.maxSize=100Gi", *options.set]))
    kubectl = cluster.create_namespace("wakeful-bench")
    try:
        with release.client() as client:
            yield BenchmarkNamespace(kubectl, client, options.prompt)
    finally:
        cluster("delete", "namespace", kubectl.namespace, "--wait=false")
        release.remove()


def main() -> None:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the site is taken down
    rows = [ROWS[name] for name in options.rows]
    folders = {name: folder for row in rows for name, folder in row.models(options).items()}
    site = (
        local_site(folders, options.scratch) if options.local else _cluster_site(folders, options)
    )
    with site as opened:
        for row in rows:
            row.run(opened, options)


if __name__ == "__main__":
    main()
