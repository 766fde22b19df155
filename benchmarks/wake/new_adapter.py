"""How soon an adapter that is added under load answers, from the change of the spec on."""

import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import openai

from benchmarks.adapters import write_adapter
from benchmarks.wake.local import LocalSite
from benchmarks.wake.site import Site, first_token_s

_NAME = "adapted"
_STREAMS, _NEW_TOKENS, _RANK = 8, 32, 16
_POLL_S = 0.01


def run(site: Site, spec: dict[str, Any], model: Path, rounds: int) -> None:
    """Each round adds an adapter with new weights, and removes the last round's."""
    print(f"\nA rank-{_RANK} adapter that is added under {_STREAMS} streams")
    if not isinstance(site, LocalSite):
        print("  It needs --local, since its adapters are folders of this machine.")
        return
    spec, is_over = spec | {"replicas": 1}, threading.Event()
    site.apply(_NAME, **spec)
    first_token_s(site.client, _NAME, "Once")
    before, times = site.process_ids(), []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_STREAMS) as pool:
        folders = [write_adapter(Path(scratch, str(n)), model, _RANK, n) for n in range(rounds)]
        streams = [pool.submit(_keep_streaming, site.client, is_over) for _ in range(_STREAMS)]
        try:
            for folder in folders:
                time.sleep(0.5)
                began = time.perf_counter()
                site.apply(_NAME, **spec, adapters=[{"name": folder.name, "model": str(folder)}])
                _await_first_token(site.client, f"{_NAME}:{folder.name}")
                times.append(time.perf_counter() - began)
        finally:
            is_over.set()
        outcomes = [each for stream in streams for each in stream.result()]
    is_same = site.process_ids() == before
    site.remove(_NAME)
    print(
        f"  First token after {statistics.median(times):.2f} s (target: 2 s), the median of"
        f" {rounds}. The first took {times[0]:.2f} s, and the slowest {max(times):.2f} s."
    )
    print(f"  {outcomes.count(False)} of {len(outcomes)} other requests failed.")
    print(f"  {'No process was' if is_same else 'A PROCESS WAS'} started or stopped.")


def _await_first_token(client: openai.OpenAI, model: str) -> None:
    """The name is unknown until `wakeful up` has read the changed file."""
    while True:
        with suppress(openai.NotFoundError):
            first_token_s(client, model, "Once")
            return
        time.sleep(_POLL_S)


def _keep_streaming(client: openai.OpenAI, is_over: threading.Event) -> list[bool]:
    """Returns whether each request succeeded."""
    outcomes = []
    while not is_over.is_set():
        try:
            chunks = client.completions.create(
                model=_NAME,
                prompt="Once",
                max_tokens=_NEW_TOKENS,
                stream=True,
                extra_body={"ignore_eos": True},
            )
            outcomes.append([*chunks][-1].choices[0].finish_reason == "length")
        except openai.APIError:
            outcomes.append(False)
    return outcomes
