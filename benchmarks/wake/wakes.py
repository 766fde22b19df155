"""One model's wakes, in turns with its starts outside the cluster."""

import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.wake import native
from benchmarks.wake.models import GGUF_TYPES, fetch, write_gguf
from benchmarks.wake.namespace import POOL, BenchmarkNamespace
from tests.e2e.endpoints import Endpoint
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import WAKE_STAGES, Wake

_POOLED, _PLAIN, _BY_HAND, _LLAMA = "With a pool", "With no pool", "By hand", "llama-server"


def run(
    namespace: BenchmarkNamespace, spec: dict[str, str], rounds: int, llama_server: str | None
) -> None:
    namespace.keep_pool(0)
    settings, quick = RuntimeSettings.model_validate(spec), {"idleTimeout": "1s"}
    plain = Endpoint.create(namespace.kubectl, "plain", autoscaling=quick, **spec)
    plain.falls_asleep()
    pooled = Endpoint.create(
        namespace.kubectl, "pooled", autoscaling=quick, standbyPool=POOL, **spec
    )
    pooled.falls_asleep()
    namespace.keep_pool(1)
    times, wakes = defaultdict[str, list[float]](list), defaultdict[str, list[Wake]](list)
    with tempfile.TemporaryDirectory() as scratch:
        starts = {_BY_HAND: lambda: native.start_runtime(settings, namespace.prompt)}
        if llama_server:
            file = Path(scratch, "model.gguf")
            write_gguf(fetch(settings.model), file, GGUF_TYPES[spec.get("quantize")])
            starts[_LLAMA] = lambda: native.start_llama_server(llama_server, file, namespace.prompt)
        for start in starts.values():
            start()  # fills the caches, as an endpoint's first replica does
        for _ in range(rounds):
            for name, endpoint in ((_POOLED, pooled), (_PLAIN, plain)):
                namespace.wait_until_idle(1)
                if name == _POOLED:
                    for other, start in starts.items():
                        times[other].append(start())
                seconds, wake = namespace.wake(endpoint)
                if wake.standby != (name == _POOLED):
                    raise SystemExit(f"{name}, the wake was not as it should be: {wake!r}")
                times[name].append(seconds)
                wakes[name].append(wake)
    namespace.kubectl("delete", "iep/plain", "iep/pooled")
    print(f"\n{' '.join(spec.values())}: seconds to the first token, medians of {rounds}")
    _report(times, wakes)


def _report(times: dict[str, list[float]], wakes: dict[str, list[Wake]]) -> None:
    medians = {name: statistics.median(each) for name, each in times.items()}
    print(f"  {'':14}{'median':>8}{'range':>14}" + "".join(f"{s:>11}" for s in WAKE_STAGES))
    for name, each in times.items():
        stages = [[wake.stages().get(s, 0) for wake in wakes[name]] for s in WAKE_STAGES]
        cells = "".join(f"{statistics.median(stage):11.3f}" for stage in stages if stage)
        print(f"  {name:14}{medians[name]:8.3f}{min(each):7.2f} to{max(each):5.2f}{cells}")
    print(f"  A pool takes {medians[_POOLED] / medians[_PLAIN]:.2f} of the time (target: 0.2).")
    if _LLAMA in medians:
        print(
            f"  Against llama-server: {medians[_POOLED] - medians[_LLAMA]:+.2f} s (target: +0.5)."
        )
    print(
        f"  With no pool the cluster adds {medians[_PLAIN] - medians[_BY_HAND]:.2f} s (target: 2)."
    )
