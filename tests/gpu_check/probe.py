"""Prints, as one line of JSON, what the checks will run on."""

import json
import os
import platform
import shutil
from importlib import metadata
from importlib.util import find_spec

import torch


def describe() -> dict[str, str]:
    found = {"Python": platform.python_version(), "torch": torch.__version__}
    found |= {name: metadata.version(name) for name in ("transformers", "numpy", "wakeful")}
    found["Triton"] = metadata.version("triton") if find_spec("triton") else "missing"
    compilers = (os.environ.get("CC"), shutil.which("gcc"), shutil.which("clang"))
    found["C compiler"] = next(filter(None, compilers), "missing")
    if torch.cuda.is_available():
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        found["GPUs"] = ", ".join(
            f"{card.name} (sm_{card.major}{card.minor}, {card.total_memory >> 30} GiB)"
            for card in cards
        )
    return found


if __name__ == "__main__":
    print(json.dumps(describe()))
