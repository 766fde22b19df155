"""Runs the examples in "Adding a model, a kernel or a backend", from the page's own text."""

import asyncio
import hashlib
import importlib
import sys
from types import ModuleType

import httpx2
import pytest

from tests.manual.pages import blocks
from tests.programs import ROOT
from tests.runtime.engine import reference
from tests.runtime.engine.checkpoints import load
from wakeful_api.http.server import bind
from wakeful_runtime.engine.models.registry import MODELS
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.torch import NativeTorchModel

EXAMPLES = {
    block.partition("\n")[0].removeprefix("# "): block
    for block in blocks(ROOT / "docs/develop/extending.md", "python")
}


def module_name(path):
    return "wakeful_runtime." + path.removesuffix(".py").replace("/", ".")


def add_module(monkeypatch, path, name=None):
    module = ModuleType(name or module_name(path))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(EXAMPLES[path], vars(module))
    return module


def add_method(monkeypatch, path, class_name, imports=""):
    module = importlib.import_module(module_name(path))
    scope, methods = dict(vars(module)), {}
    exec(imports, scope)
    exec(EXAMPLES[f"{path}, in {class_name}"], scope, methods)
    for name, method in methods.items():
        monkeypatch.setattr(getattr(module, class_name), name, method, raising=False)


def entry(place):
    """Returns the key and the value of an example that is one entry of a dict."""
    (item,) = eval(f"{{{EXAMPLES[place]}}}").items()
    return item


@pytest.fixture
def check_granite(monkeypatch, tmp_path):
    add_module(monkeypatch, "engine/models/granite.py")
    monkeypatch.setitem(MODELS, *entry("engine/models/registry.py, in MODELS"))
    tests = add_module(monkeypatch, "tests/runtime/engine/models/test_granite.py", "test_granite")

    def check(**overrides):
        folder = tests.TestGranite.checkpoint.having(**overrides).write(tmp_path).folder
        logits = reference.reference(folder)
        monkeypatch.setenv("WAKEFUL_KERNELS", "native")
        on_kernels = load(folder)
        monkeypatch.setenv("WAKEFUL_KERNELS", "torch")
        on_torch = load(folder)
        assert (type(on_kernels), type(on_torch.model)) == (CpuModelRunner, NativeTorchModel)
        reference.check_batched(on_kernels, logits)
        reference.check_batched(on_torch, logits)

    return check


@pytest.mark.slow
def test_the_model_has_the_logits_of_transformers(check_granite):
    check_granite()


@pytest.mark.slow
def test_the_model_keeps_those_logits_with_the_kernel(check_granite, monkeypatch):
    path = "engine/ops/cpu/kernels/residual.py"
    module = add_module(monkeypatch, path)
    # The kernel cache does not hash the page, so an edited example needs a name of its own.
    module.add_scaled_rows._body.__name__ += hashlib.sha256(EXAMPLES[path].encode()).hexdigest()
    imports = EXAMPLES["engine/ops/cpu/ops.py, among the imports"]
    add_method(monkeypatch, "engine/ops/interface.py", "Ops")
    add_method(monkeypatch, "engine/ops/cpu/ops.py", "CpuOps", imports)
    add_method(monkeypatch, "engine/ops/torch/ops.py", "TorchOps")
    add_method(monkeypatch, "engine/models/granite.py", "GraniteDecoderLayer")
    check_granite(**reference.ODD)


@pytest.fixture
async def echo(monkeypatch):
    add_module(monkeypatch, "backends/echo.py")
    script, stop = add_module(monkeypatch, "serve_echo.py", "serve_echo"), asyncio.Event()
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(script.serve(listener, stop))
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=30) as client:
            async with asyncio.timeout(30):
                while not (await client.get("/health")).is_success:
                    await asyncio.sleep(0.01)
            yield client
        stop.set()
        await serving


async def test_the_backend_answers_through_the_dialects(echo):
    text = "one two three"
    chat = {"model": "echo", "messages": [{"role": "user", "content": text}]}
    (choice,) = (await echo.post("/v1/chat/completions", json=chat)).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")

    cut = await echo.post("/v1/chat/completions", json=chat | {"stream": True, "max_tokens": 2})
    assert [word in cut.text for word in ("one", "two", "three")] == [True, True, False]
    assert '"finish_reason":"length"' in cut.text

    tgi = await echo.post("/generate_stream", json={"inputs": text})
    assert f'"generated_text":"{text}"' in tgi.text
    assert (await echo.post("/completion", json={"prompt": text})).json()["content"] == text

    refused = await echo.post("/v1/chat/completions", json=chat | {"stop": ["two"]})
    assert refused.json()["error"]["param"] == "stop"
