"""Quality and memory, with real weights."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from tests.runtime.engine.checkpoints import load
from tests.tiny_quantized import write_quantized
from wakeful_runtime.engine.models.registry import MODELS
from wakeful_runtime.engine.runner import ScheduledTokens

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATHS = ["native", "transformers"]


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"]))


@pytest.fixture(scope="module")
def original(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture(scope="module")
def tokens():
    text = Path(__file__).with_name("harbour.txt").read_text()
    return transformers.AutoTokenizer.from_pretrained(MODEL).encode(text)


def perplexity(logits, tokens):
    loss = torch.nn.functional.cross_entropy(torch.as_tensor(logits)[:-1], torch.tensor(tokens[1:]))
    return loss.exp().item()


@pytest.fixture(scope="module")
def float32_perplexity(original, tokens):
    with torch.inference_mode():
        return perplexity(original(torch.tensor([tokens])).logits[0], tokens)


@pytest.fixture(params=PATHS)
def path(request, monkeypatch):
    if request.param == "transformers":
        monkeypatch.delitem(MODELS, "llama")


# Both paths multiply by the same matrices, so the slower one tries only the coarsest.
@pytest.mark.parametrize(
    ("path", "quantize", "limit"),
    [("native", None, 0.01), ("native", "int8", 0.03), *((each, "int4", 0.08) for each in PATHS)],
    indirect=["path"],
)
@pytest.mark.usefixtures("path")
def test_perplexity(folder, tokens, float32_perplexity, quantize, limit):
    logits = load(folder, quantize=quantize).forward(
        [ScheduledTokens(0, tokens, 0, [range(64)], len(tokens))]
    )
    assert perplexity(logits, tokens) == pytest.approx(float32_perplexity, rel=limit)


def test_a_packed_checkpoint_loses_nothing_more(folder, tokens, tmp_path):
    packed, floats = write_quantized(folder, tmp_path, "gptq", group_size=128, desc_act=True)
    with torch.inference_mode():
        model = transformers.AutoModelForCausalLM.from_pretrained(floats, dtype=torch.float32)
        expected = perplexity(model(torch.tensor([tokens])).logits[0], tokens)
    logits = load(packed).forward([ScheduledTokens(0, tokens, 0, [range(64)], len(tokens))])
    assert perplexity(logits, tokens) == pytest.approx(expected, rel=0.001)


@pytest.mark.usefixtures("path")
def test_greedy_output_in_float32_is_transformers(folder, original, tokens):
    runner, text, done = load(folder, dtype="float32"), tokens[:20], 0
    (expected,) = original.generate(
        torch.tensor([text]), do_sample=False, max_new_tokens=24
    ).tolist()
    while len(text) < len(expected):
        (logits,) = runner.forward([ScheduledTokens(0, text[done:], done, [range(4)], 1)])
        text, done = [*text, int(logits.argmax())], len(text)
    assert text == expected


MEASURE = """
import ctypes, gc, json, re, sys
from pathlib import Path
from wakeful_runtime.engine.runners import load as loader
from wakeful_runtime.engine.models.registry import MODELS
from wakeful_runtime.engine.runner import ScheduledTokens

def memory(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def start(folder, quantize):
    settings = loader.RuntimeSettings(model="m", quantize=quantize)
    runner = loader.load_runner(Path(folder), settings, threads=2)
    assert type(runner).__name__ == ("CpuModelRunner" if MODELS else "TransformersRunner")
    runner.allocate(1)
    runner.forward([ScheduledTokens(0, [5], 0, [[0]], 1)])
    gc.collect()
    # Otherwise the next load frees what this one left in the heap, and seems to take less.
    ctypes.CDLL(None).malloc_trim(0)
    return runner

def measure(path, tiny, real):
    MODELS.clear()
    MODELS.update(NATIVE if path == "native" else {})
    modes, results = ["int4", "int8", None], {}
    for mode in modes:  # so that libraries and the compiler are not counted
        start(tiny, mode)
    for mode in modes:
        Path("/proc/self/clear_refs").write_text("5")
        before = memory("VmRSS")
        runners.append(start(real, mode))
        used = [memory("VmRSS") - before, memory("VmHWM") - before]
        results[mode or "16-bit"] = [*used, runners[-1].info.weight_bytes]
    return results

runners, NATIVE = [], dict(MODELS)
print(json.dumps({name: measure(*case) for name, case in json.loads(sys.argv[1]).items()}))
"""


EXPERTS = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 8}
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="reads sizes from /proc")


@pytest.fixture(scope="module")
def memory(folder, tiny, tmp_path_factory):
    """By case and mode: the resident bytes that loading added, their peak, and the reported size.

    The cases share one fresh process, and so one import of torch.
    """
    common = {"dtype": "bfloat16", "head_dim": 64, "hidden_act": "silu"}
    llama, mixtral = tiny("llama", **common), tiny("mixtral", **common)
    cases = {path: (path, llama, tmp_path_factory.mktemp(path)) for path in PATHS}
    # As after a download: the page cache holds the file in large pieces, which are mapped whole.
    for *_, copy in cases.values():
        for file in folder.iterdir():
            (copy / file.name).write_bytes(file.read_bytes())
    # Each case has files of its own, since a load drops the pages of all mappings of its files.
    for seed, path in enumerate(PATHS):
        cases[f"{path} experts"] = path, mixtral, tiny("mixtral", seed=seed, **common, **EXPERTS)
    command = [sys.executable, "-c", MEASURE, json.dumps(cases, default=str)]
    return json.loads(subprocess.check_output(command))


@LINUX_ONLY
@pytest.mark.parametrize("path", PATHS)
def test_quantizing_frees_memory(memory, path):
    results = memory[path]
    *_, full = results["16-bit"]
    for mode, share in {"16-bit": 1.1, "int8": 0.6, "int4": 0.4}.items():
        resident, peak, reported = results[mode]
        assert reported <= resident <= share * full, mode
        assert peak <= resident + full / 30, "more than a layer above the final size"


@LINUX_ONLY
@pytest.mark.parametrize("path", PATHS)
def test_experts_are_quantized_as_they_arrive(memory, path):
    results = memory[f"{path} experts"]
    layer = results["16-bit"][-1] / EXPERTS["num_hidden_layers"]
    for mode, (resident, peak, reported) in results.items():
        assert resident <= reported + 2**24, f"{mode} keeps more than its weights and buffers"
        # While a layer's experts are stacked, the file's pages and the copy are both resident.
        assert peak <= resident + 2.5 * layer, mode
