"""Vectors and scores are those of sentence-transformers."""

import asyncio
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, processors

from tests.runtime.engine.checkpoints import edit_config
from tests.runtime.replicas import greedy, running
from tests.tiny_models import BOS_ID, CHAT_TEMPLATE, EOS_ID, PAD_ID, VOCAB_SIZE, write_tiny_model
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.tokens import DetokenizeRequest, TokenizeRequest
from wakeful_api.contract.vectors import EmbedRequest, RerankRequest
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore

MINI = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "The Ferry leaves at dawn.",
    "",
    "  Café, 琵琶湖 and 🦩\n",
    "A ferry crosses the lake twice a day, and once on Sundays.",
    "The tide came in and went out. " * 200,
]
QUERY = "When does the ferry leave?"
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 80}


def folder_of(model):
    store = ModelStore(cache := ModelCache.of_user(), {}, lambda _: None)
    folder = store.fetch(model, None, lambda *_: None, files.MODEL).folder
    cache.close()
    return folder


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def encoder(decoder, tmp_path):
    def write(family="bert", auto=transformers.AutoModel, **fields):
        folder = shutil.copytree(decoder, tmp_path / family)
        fields |= SIZES | {
            "vocab_size": VOCAB_SIZE,
            "pad_token_id": PAD_ID,
            "initializer_range": 0.3,
        }
        torch.manual_seed(0)
        auto.from_config(transformers.AutoConfig.for_model(family, **fields)).save_pretrained(
            folder
        )
        (folder / "chat_template.jinja").unlink()
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.post_processor = processors.BertProcessing(
            ("<|im_end|>", EOS_ID), ("<|im_start|>", BOS_ID)
        )
        tokenizer.save(str(folder / "tokenizer.json"))
        return folder

    return write


async def vectors_of(replica, texts=TEXTS, **fields):
    reply = await replica.embed(EmbedRequest(**{"inputs": texts, "truncate": True} | fields))
    return np.float32(reply.vectors)


@pytest.mark.slow
async def test_minilm():
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(folder_of(MINI)), device="cpu").encode(TEXTS)
    async with running(folder_of(MINI)) as replica:
        np.testing.assert_allclose(await vectors_of(replica), expected, atol=2e-6)
        apart = await asyncio.gather(*(vectors_of(replica, [text]) for text in TEXTS))
        np.testing.assert_allclose(np.concatenate(apart), expected, atol=2e-6)
        whole = (await replica.info()).model
    assert (whole.task, whole.context_length) == ("embed", 256)

    async with running(folder_of(MINI), quantize="int8", max_context=512) as replica:
        assert ((await vectors_of(replica)) * expected).sum(axis=1)[:-1].min() > 0.999
        small = (await replica.info()).model
    assert (small.quantization, small.context_length) == ("int8", 512)
    assert small.weight_bytes < 0.3 * whole.weight_bytes


@pytest.mark.slow
async def test_a_cross_encoder():
    from sentence_transformers import CrossEncoder

    pairs = [(QUERY, text) for text in TEXTS]
    expected = CrossEncoder(str(folder_of(RANKER)), device="cpu").predict(pairs)
    request = RerankRequest(query=QUERY, documents=TEXTS, truncate=True)
    async with running(folder_of(RANKER)) as replica:
        np.testing.assert_allclose((await replica.rerank(request)).scores, expected, atol=1e-4)
        squashed = await replica.rerank(request.model_copy(update={"squashes": True}))
        np.testing.assert_allclose(squashed.scores, 1 / (1 + np.exp(-expected)), atol=1e-5)
        with pytest.raises(
            RequestError, match=r"Document 4 with the query has at least .* reads 512"
        ):
            await replica.rerank(RerankRequest(query=QUERY, documents=TEXTS))
        with pytest.raises(RequestError, match=r"a cross-encoder, and cannot embed.*/v1/rerank"):
            await vectors_of(replica)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "llama", "t5"])
async def test_a_pipeline_with_every_stage(encoder, tmp_path, family):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pooling = modules.Pooling(32, modules.Pooling.POOLING_MODES, include_prompt=False)
    stages = [
        modules.Transformer(str(encoder(family)), max_seq_length=64),
        pooling,
        modules.LayerNorm(6 * 32),
        modules.Dense(6 * 32, 24),
        modules.Normalize(),
        modules.Dense(24, 16, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
    ]
    SentenceTransformer(modules=stages, prompts={"q": "Find: "}, default_prompt_name="q").save(
        str(saved := tmp_path / "saved"), create_model_card=False
    )
    first = saved / "sentence_bert_config.json"
    first.write_text(json.dumps(json.loads(first.read_text()) | {"do_lower_case": True}))
    expected = SentenceTransformer(str(saved), device="cpu").encode(TEXTS)
    async with running(saved) as replica:
        np.testing.assert_allclose(await vectors_of(replica), expected, atol=1e-4)


async def test_a_bare_encoder_gives_its_mean_and_refuses_bad_input(encoder):
    folder, ids = encoder("roberta", transformers.AutoModelForMaskedLM), list(range(5, 84))
    with torch.inference_mode():
        states = transformers.AutoModel.from_pretrained(folder)(
            torch.tensor([ids])
        ).last_hidden_state
    mean = states[0].mean(dim=0).numpy()
    async with running(folder) as replica:
        assert (await replica.info()).model.context_length == len(ids)
        (raw,) = await vectors_of(replica, [[*ids, 9]], normalize=False)
        np.testing.assert_allclose(raw, mean, atol=1e-5)
        (short,) = await vectors_of(replica, [ids], dimensions=4)
        np.testing.assert_allclose(short, mean[:4] / np.linalg.norm(mean[:4]), atol=1e-5)
        assert (await replica.embed(EmbedRequest(inputs=["abc", [7]]))).prompt_tokens == 6
        tokens = [each.id for each in (await replica.tokenize(TokenizeRequest(prompt="ab"))).tokens]
        text = (await replica.detokenize(DetokenizeRequest(tokens=tokens))).text
        assert text == "<|im_start|>ab<|im_end|>"

        for fields, code, field in [
            ({"inputs": ["ok", "book " * 10**6]}, "context_length_exceeded", "inputs"),
            ({"inputs": [[*ids, 9]]}, "context_length_exceeded", "inputs"),
            ({"inputs": [[VOCAB_SIZE]]}, "invalid_request", "inputs"),
            ({"inputs": [[]]}, "invalid_request", "inputs"),
            ({"inputs": ["a"] * 2049}, "invalid_request", "inputs"),
            ({"inputs": ["a"], "dimensions": 33}, "invalid_request", "dimensions"),
            ({"inputs": ["a"], "adapter": "law"}, "model_not_found", "adapter"),
        ]:
            with pytest.raises(RequestError) as error:
                await replica.embed(EmbedRequest(**fields))
            assert (error.value.problem.code, error.value.problem.field) == (code, field)
        with pytest.raises(RequestError, match=r"embedding model, and cannot generate.*/v1/embed"):
            await greedy(replica, "Hi")
        assert replica.open_requests == 0


async def test_a_decoder_gives_its_mean(decoder):
    inputs = [list(range(3, 3 + length)) for length in (1, 40, 250)]
    model = transformers.AutoModel.from_pretrained(decoder).requires_grad_(False)
    expected = [model(torch.tensor([ids])).last_hidden_state[0].mean(dim=0) for ids in inputs]
    async with running(decoder) as replica:
        actual = await vectors_of(replica, inputs)
        with pytest.raises(RequestError, match="Input 1 is empty"):
            await vectors_of(replica, ["a", ""])
        with pytest.raises(RequestError, match="cannot rerank"):
            await replica.rerank(RerankRequest(query="a", documents=["b"]))
    np.testing.assert_allclose(
        actual, torch.nn.functional.normalize(torch.stack(expected)), atol=1e-5
    )


async def test_a_replica_that_drains_finishes_its_embeddings_and_takes_no_more(encoder):
    async with running(encoder(), drain_seconds=60, tuning={"capacity": 1}) as replica:
        busy = asyncio.create_task(vectors_of(replica, ["a"] * 100))
        await asyncio.sleep(0)
        with pytest.raises(RequestError, match="is full"):
            await vectors_of(replica)
    assert (await busy).shape == (100, 32)
    with pytest.raises(RequestError, match="is draining"):
        await vectors_of(replica)


SPARSE = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1", "type": "sentence_transformers.sparse_encoder.models.SpladePooling"},
]
REFUSED = {
    "speculate": ("BertModel", {"speculate": 4}, "InvalidSpec: speculate is for"),
    "a template": (
        "BertModel",
        {"chat_template": CHAT_TEMPLATE},
        "InvalidSpec: chatTemplate is for",
    ),
    "defaults": ("BertModel", {"defaults": {"top_k": 3}}, "InvalidSpec: defaults is for"),
    "a prompt": ("BertModel", {"prompt": [{"role": "user", "content": "a"}]}, "prompt is for"),
    "a classifier": ("BertForSequenceClassification", {}, "UnsupportedModel: .*2 labels"),
    "a tagger": ("BertForTokenClassification", {}, "UnsupportedModel: .*does not generate"),
    "texts in a template": ("Qwen3Model", {}, "UnsupportedModel: .*as chat messages"),
    "sparse vectors": ("BertForMaskedLM", {}, "UnsupportedModel: Stage 1 .*SpladePooling"),
}


@pytest.mark.parametrize(("name", "settings", "message"), REFUSED.values(), ids=list(REFUSED))
async def test_refused_before_the_weights_are_read(decoder, tmp_path, name, settings, message):
    folder = shutil.copytree(decoder, tmp_path / "model")
    edit_config(folder, architectures=[name])
    (folder / "model.safetensors").write_bytes(b"")
    if name == "Qwen3Model":
        (folder / "sentence_bert_config.json").write_text('{"modality_config": {"message": {}}}')
    if name == "BertForMaskedLM":
        (folder / "modules.json").write_text(json.dumps(SPARSE))
    with pytest.raises(FatalError, match=message):
        async with running(folder, **settings):
            pass
