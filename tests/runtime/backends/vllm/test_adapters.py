"""Adapters that change while a real vLLM runs."""

import asyncio
import shutil

import pytest
import torch

from tests.runtime.adapter_sets import answer, set_of, until, update, wanted
from tests.runtime.backends.vllm.harness import REAL, running
from tests.runtime.engine.lora.adapters import ALL, base_model, digest_of, with_peft, write_adapter
from tests.tiny_models import write_tiny_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("vllm_on_path"),
    pytest.mark.skipif(not REAL, reason="needs a real vLLM: make test-vllm"),
]

PROMPT = list(range(10, 200))


async def test_adapters_are_added_replaced_and_removed(tmp_path):
    folder = write_tiny_model(tmp_path / "model", head_dim=32)
    one = write_adapter(tmp_path / "one", base_model(folder), seed=1, **ALL)
    two = write_adapter(tmp_path / "two", base_model(folder), target_modules=["v_proj"], r=24)
    large = write_adapter(tmp_path / "large", base_model(folder), target_modules=["v_proj"], r=65)
    cut = shutil.copytree(one, tmp_path / "cut")
    (cut / "adapter_model.safetensors").write_bytes(b"cut")

    def is_from(adapter, ids):
        model = with_peft(base_model(folder), adapter) if adapter else base_model(folder)
        logits = model(torch.tensor([PROMPT + ids])).logits[0, len(PROMPT) - 1 : -1]
        return bool((logits.max(-1).values - logits[range(len(ids)), ids]).max() < 1e-2)

    async def served():
        return {each["id"] for each in (await replica._client.call("/v1/models"))["data"]}

    settings = {"dtype": "float32", "engine_args": ["--enable-lora"]}
    initial = set_of(wanted("law", one), wanted("cut", cut))
    async with running(folder, adapter_set=initial, **settings) as replica:
        info = await replica.info()
        assert info.adapters == ["law"]
        assert "vLLM cannot load the adapter cut" in info.adapter_reports[1].failure.message
        stream = asyncio.create_task(answer(replica, PROMPT, 60, adapter="law"))
        await until(lambda: replica.open_requests)
        info = await update(replica, set_of(wanted("law", two), wanted("large", large)))
        assert "Raise --max-lora-rank" in info.adapter_reports[1].failure.message
        new, old = await answer(replica, PROMPT, 20, adapter="law"), await stream
        assert new.finished.cached_tokens == 0
        assert (is_from(one, old.ids), is_from(two, old.ids)) == (True, False)
        assert (is_from(two, new.ids), is_from(one, new.ids)) == (True, False)
        assert digest_of(two) in await served()
        await update(replica, set_of())
        async with asyncio.timeout(30):
            while len(await served()) > 1:
                await asyncio.sleep(0.05)
        assert is_from(None, (await answer(replica, PROMPT)).ids)
