"""What a real vLLM computes through the backend, held to transformers and its relatives."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.runtime.backends.llamacpp.harness import ask
from tests.runtime.backends.vllm.harness import running
from tests.runtime.engine.lora.adapters import ALL, base_model, with_peft, write_adapter
from tests.runtime.engine.multimodal.vision_models import (
    image_of,
    noise,
    vision_model,  # noqa: F401
    whole_model,
)
from tests.tiny_models import write_tiny_model
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.tokens import TokenizeRequest
from wakeful_api.contract.vectors import EmbedRequest, RerankRequest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("vllm_on_path")]

TEXTS = ["The Ferry leaves at dawn.", "  Café, 琵琶湖 and 🦩\n", "The tide went out. " * 200]
EXACT = {"dtype": "float32"}


@torch.inference_mode()
def assert_logprobs(reply, model, input_ids, **pixels):
    """The model is given the reply's tokens, and must find the same odds for each."""
    assert reply.started.prompt_tokens == input_ids.shape[1]
    whole = torch.cat([input_ids, torch.tensor([reply.ids])], 1)
    rows = model(input_ids=whole, **pixels).logits[0, input_ids.shape[1] - 1 : -1].log_softmax(-1)
    for token, row in zip(reply.tokens, rows, strict=True):
        assert token.odds.chosen.logprob == pytest.approx(row[token.id], abs=2e-3)
        assert [x.logprob for x in token.odds.top] == pytest.approx(row.topk(3).values, abs=2e-3)


async def test_a_model_and_its_adapters(tmp_path):
    folder, prompt = write_tiny_model(tmp_path / "model", head_dim=32), list(range(10, 200))
    kinds = {"all": ALL, "base": {"target_modules": ["q_proj", "v_proj"], "r": 24}}
    adapters = [
        {"name": name, "model": str(write_adapter(tmp_path / name, base_model(folder), **kind))}
        for name, kind in kinds.items()
    ]
    async with running(folder, adapters=adapters, **EXACT) as replica:
        loaded = (await replica.info()).model
        assert (loaded.dtype, loaded.cache_bytes) == ("float32", 2**30)
        answers = set()
        for name in (None, *kinds):
            model = with_peft(base_model(folder), tmp_path / name) if name else base_model(folder)
            asked = {"prompt": prompt, "adapter": name, "logprobs": 3, "ignore_eos": True}
            reply = await ask(replica, **asked)
            assert_logprobs(reply, model, torch.tensor([prompt]))
            answers.add(tuple(reply.ids))
            assert reply.finished.cached_tokens == 0
            assert (await ask(replica, **asked)).finished.cached_tokens > 0
            assert (await ask(replica, **asked, cache_salt="other")).finished.cached_tokens == 0
        assert len(answers) == 3


async def test_images(vision_model):  # noqa: F811
    folder = vision_model("idefics3", num_attention_heads=2, num_key_value_heads=1)
    processor = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
    wide, tall = noise(100, 40), noise(30, 64, seed=1)
    async with running(folder, **EXACT) as replica:
        for parts in [("What is ", wide, "?"), (tall, "or", wide), ("No image",)]:
            images = [part for part in parts if not isinstance(part, str)]
            text = "".join(part if isinstance(part, str) else "<image>" for part in parts)
            text = f"<s>user: {text}<end_of_utterance><s>assistant:"
            inputs = dict(processor(text=text, images=images or None, return_tensors="pt"))
            del inputs["attention_mask"]
            content = [part if isinstance(part, str) else image_of(part) for part in parts]
            messages = [{"role": "user", "content": content}]
            sampling = {"temperature": 0, "bad_words": [[processor.image_token_id]]}

            reply = await ask(replica, messages=messages, logprobs=3, sampling=sampling)
            listed = await replica.tokenize(TokenizeRequest(messages=messages))
            assert [token.id for token in listed.tokens] == inputs["input_ids"][0].tolist()
            assert_logprobs(reply, whole_model(folder), **inputs)

        with pytest.raises(RequestError, match="with an image has no log probabilities"):
            await ask(replica, prompt=[image_of(wide)], prompt_logprobs=1)


async def test_an_embedding_model():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    async with running(name, **EXACT) as replica:
        reply = await replica.embed(EmbedRequest(inputs=TEXTS, truncate=True))
    expected = SentenceTransformer(name, device="cpu").encode(TEXTS)
    np.testing.assert_allclose(reply.vectors, expected, atol=1e-4)


async def test_a_cross_encoder():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "When does the ferry leave?"
    async with running(name, **EXACT) as replica:
        reply = await replica.rerank(RerankRequest(query=query, documents=TEXTS, truncate=True))
    expected = CrossEncoder(name, device="cpu").predict([(query, text) for text in TEXTS])
    np.testing.assert_allclose(reply.scores, expected, atol=1e-3)
