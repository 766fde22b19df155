"""An 8B-shaped int8 model from a pool, against llama-server's start on the same weights in Q8_0."""

import statistics
from pathlib import Path

from benchmarks.wake import native
from benchmarks.wake.models import GGUF_TYPES, write_gguf
from benchmarks.wake.site import Site, check_claimed_standby, first_token_s, sleeping_endpoint

MODEL = "bench/llama-8b"
_NAME = "large"


def run(site: Site, folder: Path, llama_server: str, rounds: int, prompt: str) -> None:
    if not (file := folder.with_name(f"{folder.name}.gguf")).exists():
        write_gguf(folder, unfinished := file.with_suffix(".partial"), GGUF_TYPES["int8"])
        unfinished.rename(file)
    ours, theirs = [], []
    with sleeping_endpoint(site, _NAME, model=MODEL, quantize="int8", maxContext=2048) as model:
        for _ in range(rounds + 1):  # The first round fills the page cache.
            site.wait_until_idle(1)
            theirs.append(native.start_llama_server(llama_server, file, prompt))
            ours.append(first_token_s(site.client, model, prompt))
            site.wait_until_gone(_NAME)
            check_claimed_standby(site, _NAME)

    print(f"\n{folder.name} in int8: seconds to the first token, medians of {rounds}")
    for name, (_, *times) in {"With a pool": ours, "llama-server": theirs}.items():
        print(f"  {name:14}{statistics.median(times):8.3f}{min(times):7.2f} to{max(times):6.2f}")
    share = statistics.median(ours[1:]) / statistics.median(theirs[1:])
    print(f"  A pool takes {share:.2f} of llama-server's time (target: 0.5).")
