"""Requests through the whole engine, with a real tokenizer and a runner that has no model."""

import asyncio
import json
import threading
import zlib
from array import array

import numpy as np
import pytest
from prometheus_client import generate_latest

from tests.runtime.engine.fakes import FakeRunner, make_engine
from tests.runtime.processing.helpers import EOS, write_tokenizer
from tests.runtime.serving import ask, ids_of, said, serving, text_of, tokens_of
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.running import Defaults
from wakeful_runtime.engine.sample import builder
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.hf import HfPreprocessor
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.server.metrics import RuntimeMetrics

CONTEXT = 4096
SECOND_EOS = 0
ENDLESS = GenerateRequest(prompt="The", ignore_eos=True)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    files = {"generation_config.json": {"eos_token_id": [SECOND_EOS, EOS]}}
    return HfTokenizer(write_tokenizer(tmp_path_factory.mktemp("tokenizer"), files=files))


@pytest.fixture(scope="module")
def vocab_size(tokenizer):
    return tokenizer.backend_tokenizer.get_vocab_size()


@pytest.fixture(scope="module")
def logits(vocab_size):
    def logits(context):
        random = np.random.default_rng(zlib.crc32(array("I", context).tobytes()))
        return 2 * random.standard_normal(vocab_size, np.float32)

    return logits


@pytest.fixture
def start(tokenizer, vocab_size, logits):
    def start(logits=logits, *, proposer=None, running=64, info=None, **options):
        runner = FakeRunner(logits, vocab_size=vocab_size, adapters=("law", "sql"), **info or {})
        engine = make_engine(runner, blocks=CONTEXT, running=running, proposer=proposer)
        return serving(engine, HfPreprocessor(tokenizer, runner.info, CONTEXT), **options)

    return start


SCHEMA = json.dumps({"enum": [{"名": "🦩"}, {"名": [1, 2]}]})
TOOL = {
    "name": "look",
    "parameters": {"type": "object", "properties": {"up": {"type": "boolean"}}, "required": ["up"]},
}
STATEFUL = {
    "characters in pieces": {"sampling": {"text_bias": {"é": 8}}, "logprobs": 2},
    "a stop string": {"sampling": {"text_bias": {"x": 12, "y": 12}}, "stop": ["xxyx", "yyyy"]},
    "penalties": {
        "sampling": {"text_bias": {"xyz": 9}, "repetition_penalty": 1.2, "frequency_penalty": 0.6}
    },
    "a window": {"sampling": {"text_bias": {"xy": 9}, "presence_penalty": 5, "penalty_window": 2}},
    "bad words": {"sampling": {"text_bias": {"x": 12, "y": 12}, "bad_words": ["xx", "yyy"]}},
    "a minimum length": {"sampling": {"logit_bias": {EOS: 99}, "min_tokens": 5}},
    "mirostat 1": {"sampling": {"mirostat": 1, "mirostat_tau": 3, "mirostat_eta": 0.9}},
    "mirostat 2": {"sampling": {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.9}},
    "a grammar": {"constraint": {"kind": "json", "source": SCHEMA}},
    "mirostat in a grammar": {
        "constraint": {"kind": "regex", "source": "([a-z][0-9]){5}"},
        "sampling": {"mirostat": 2, "mirostat_tau": 2, "mirostat_eta": 0.9},
    },
    "a tool call": {
        "prompt": None,
        "messages": [{"role": "user", "content": "Look."}],
        "toolbox": {"tools": [TOOL], "choice": "required", "is_parallel": False},
        "max_tokens": 80,
    },
}
every_state = pytest.mark.parametrize("fields", STATEFUL.values(), ids=list(STATEFUL))


def seeded(fields):
    sampling = {"seed": 5} | fields.get("sampling", {})
    return {"prompt": "The river", "max_tokens": 20} | fields | {"sampling": sampling}


@every_state
@pytest.mark.parametrize("is_batched", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_an_answer_cut_anywhere_goes_on_as_if_it_had_not_been(start, fields, is_batched):
    async with start(info={"is_batched": is_batched}) as async_engine:
        whole = await ask(async_engine, **seeded(fields))
        produced = ids_of(whole)
        assert len(produced) > 3
        for cut in range(1, len(produced) + 1):
            rest = await ask(async_engine, **seeded(fields), produced=produced[:cut])
            assert said(rest) == said([whole[0], *whole[1 + cut :]])


class Oracle:
    """Proposes a known output, with every fourth token wrong."""

    def __init__(self, tokens):
        self._tokens = [token + (at % 4 == 3) for at, token in enumerate(tokens)]

    def propose(self, sequences, budget):
        return [self._tokens[each.num_output_tokens : -1][:5] for each in sequences]

    def release(self, sequence_id):
        pass


@every_state
async def test_speculation_changes_no_event(start, fields):
    async with start() as async_engine:
        plain = await ask(async_engine, **seeded(fields))
    async with start(
        proposer=Oracle(ids_of(plain)), metrics=(metrics := RuntimeMetrics())
    ) as async_engine:
        assert said(await ask(async_engine, **seeded(fields))) == said(plain)
    assert metrics.registry.get_sample_value("tgi_request_skipped_tokens_sum") > 0


async def test_batch_mates_change_no_event(start):
    requests = [seeded(fields) for fields in STATEFUL.values()]
    async with start() as async_engine:
        together = await asyncio.gather(*(ask(async_engine, **each) for each in requests))
        assert list(map(said, together)) == [
            said(await ask(async_engine, **each)) for each in requests
        ]


async def test_a_prompt_is_scored_once_and_before_the_tokens(start):
    request = seeded({"prompt_logprobs": 3, "max_tokens": 2})
    async with start() as async_engine:
        _, scored, first, last, _ = await ask(async_engine, **request)
        resumed = await ask(async_engine, **request, produced=[first.id])
        only_read = await ask(async_engine, **request | {"max_tokens": 0})
    pieces = [(each.chosen.text, each.chosen.logprob, len(each.top)) for each in scored.tokens]
    assert pieces[0] == ("The", None, 0)
    assert (pieces[1][0], pieces[1][1] < 0, pieces[1][2]) == (" river", True, 3)
    assert (first.is_last, last.is_last, resumed[1]) == (None, True, last)
    assert only_read[1] == scored
    assert (only_read[2].reason, only_read[2].completion_tokens) == ("length", 0)


async def test_a_tokens_logprobs_are_the_models_own(start, logits):
    sampling = {"logit_bias": {7: 100}, "temperature": 0.1}
    async with start() as async_engine:
        _, token, _ = await ask(
            async_engine, prompt=[5], max_tokens=1, logprobs=2, sampling=sampling
        )
    expected = logits([5]) - np.log(np.exp(logits([5])).sum())
    candidates = [token.odds.chosen, *token.odds.top]
    assert [each.id for each in candidates] == (ids := [7, *np.argsort(-expected)[:2]])
    assert [each.logprob for each in candidates] == pytest.approx(expected[ids], abs=1e-5)


@pytest.mark.parametrize(
    ("sampling", "chances"),
    [
        ({"temperature": 0}, [1, 0, 0]),
        ({"temperature": 2, "top_k": 2}, [2 / 3, 1 / 3, 0]),
        ({"bad_words": [[8]], "min_p": 0.01}, [1, 0, 0]),
    ],
)
async def test_logprobs_can_be_taken_after_sampling(start, vocab_size, sampling, chances):
    sampling = sampling | {"logit_bias": {7: 20 + np.log(4), 8: 20}}
    request = {"max_tokens": 1, "logprobs": 3, "odds_after_sampling": True}
    async with start(lambda _: np.zeros(vocab_size, np.float32)) as async_engine:
        _, token, _ = await ask(async_engine, prompt=[5], sampling=sampling, **request)
    assert token.odds.top[0].id == 7
    assert np.exp([each.logprob for each in token.odds.top]) == pytest.approx(chances, abs=1e-5)


@pytest.mark.parametrize(
    ("stop", "fields", "text"),
    [
        ("y", {}, ""),
        ("y", {"ignore_eos": True}, ""),
        ("y", {"sampling": {"min_tokens": 2}}, "xx"),
        ("y", {"constraint": {"kind": "regex", "source": "xyx+"}}, "xyx"),
        ("<s>", {"constraint": {"kind": "regex", "source": "xx+"}}, "xx"),
    ],
)
async def test_a_stop_token_ends_an_answer_where_it_may_end(start, tokenizer, stop, fields, text):
    [end] = tokenizer.encode(stop)
    sampling = {"logit_bias": {end: 99}, "text_bias": {"x": 50}} | fields.get("sampling", {})
    request = fields | {"sampling": sampling, "stop_token_ids": [end], "max_tokens": 9}
    async with start() as async_engine:
        events = await ask(async_engine, prompt="The", **request)
    assert (text_of(events), ids_of(events)[-1], events[-1].reason) == (text, end, "eos")


@pytest.mark.parametrize("end", [EOS, SECOND_EOS])
async def test_each_end_token_ends_an_answer_but_not_before_its_minimum(start, end):
    sampling = {"logit_bias": {end: 99}, "text_bias": {"x": 50}, "min_tokens": 3}
    async with start() as async_engine:
        events = await ask(async_engine, prompt="The", sampling=sampling, stop=["zzzz"])
    assert (text_of(events), ids_of(events)[3:], events[-1].reason) == ("xxx", [end], "eos")


@pytest.mark.parametrize("sampling", [{"min_tokens": 9}, {"logit_bias": {0: -1e30, EOS: -1e30}}])
async def test_a_complete_grammar_ends_an_answer_regardless(start, sampling):
    async with start() as async_engine:
        constraint = {"kind": "regex", "source": "xy"}
        events = await ask(async_engine, prompt="The", constraint=constraint, sampling=sampling)
    assert (text_of(events), events[-1].reason) == ("xy", "eos")


@pytest.mark.parametrize(("regex", "ending"), [("x+", ("xxxx", "length")), ("xx?", ("xx", "eos"))])
async def test_an_ignored_end_comes_only_where_a_grammar_leaves_nothing_else(start, regex, ending):
    request = {"constraint": {"kind": "regex", "source": regex}, "ignore_eos": True}
    async with start() as async_engine:
        sampling = {"logit_bias": {EOS: 99}}
        events = await ask(async_engine, prompt="The", max_tokens=4, sampling=sampling, **request)
    assert (text_of(events), events[-1].reason) == ending


async def test_a_grammar_that_needs_a_bad_word_is_an_error(start):
    constraint, sampling = {"kind": "regex", "source": "xyz"}, {"bad_words": ["yz"]}
    async with start() as async_engine:
        with pytest.raises(RequestError, match="banned") as error:
            await ask(async_engine, prompt="The", constraint=constraint, sampling=sampling)
    assert error.value.problem.field == "bad_words"


async def test_a_bad_word_may_be_a_special_token(start):
    sampling = {"logit_bias": {EOS: 99, SECOND_EOS: 50}, "bad_words": ["</s>"]}
    async with start() as async_engine:
        assert ids_of(await ask(async_engine, prompt="The", sampling=sampling)) == [SECOND_EOS]


def refusals(vocab_size):
    samplings = [
        {"logit_bias": {vocab_size: 5}},
        {"logit_bias": {1: 1e39}},
        {"logit_bias": dict.fromkeys(range(vocab_size), -1e30)},
        {"text_bias": {"a": 1e39}},
        {"text_bias": {"\ud800": 1}},
        {"bad_words": [[1, vocab_size]]},
        {"bad_words": [""]},
        {"bad_words": [[]]},
        {"bad_words": ["\ud800"]},
        {"bad_words": ["a"] * 4097},
        {"bad_words": ["a" * 1025]},
        {"bad_words": [[token] for token in range(vocab_size)]},
        {"repetition_penalty": 1e-300},
        {"frequency_penalty": 1e300},
        {"presence_penalty": -1e300},
        {"min_tokens": 5},
    ]
    others = [
        {"stop_token_ids": [vocab_size]},
        {"adapter_scale": 1e300},
        {"prompt_logprobs": 128, "prompt": [5] * 3000},
        {"produced": [vocab_size]},
        {"produced": [5] * 5},
        {"produced": [EOS, 5]},
    ]
    return [(*each, {"sampling": each}) for each in samplings] + [
        (next(iter(each)), each) for each in others
    ]


async def test_a_bad_value_is_refused_by_name_before_any_event(start, vocab_size):
    async with start() as async_engine:
        neighbour = async_engine.generate(ENDLESS)
        await anext(neighbour)
        for field, fields in refusals(vocab_size):
            request = GenerateRequest(**{"prompt": "The", "max_tokens": 4} | fields)
            with pytest.raises(RequestError) as error:
                await anext(async_engine.generate(request))
            problem = error.value.problem
            assert (problem.field, problem.http_status // 100) == (field, 4)
        assert [(await anext(neighbour)).index for _ in range(50)] == list(range(50))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("temperature", [0, 1e-5, 1e300])
async def test_the_largest_values_together_overflow_nothing(start, temperature):
    sampling = SamplingParams(
        temperature=temperature,
        logit_bias={5: 1e15, 6: -1e15},
        repetition_penalty=1e-15,
        frequency_penalty=-1e15,
        presence_penalty=-1e15,
        typical_p=0,
    )
    async with start() as async_engine:
        events = await ask(
            async_engine, prompt=[5, 6], max_tokens=9, ignore_eos=True, sampling=sampling
        )
    assert events[-1].completion_tokens == 9


async def test_an_encoders_prompt_is_not_scored(start):
    async with start(info={"is_batched": False, "is_encoder_decoder": True}) as async_engine:
        with pytest.raises(RequestError, match="encoder-decoder"):
            await ask(async_engine, prompt="The", prompt_logprobs=0)


async def test_the_first_and_last_events_say_what_was_done(start, tmp_path):
    spec = Defaults(top_k=3, stop=["xx"])
    async with start(defaults=RequestDefaults.read(tmp_path, spec, 0)) as async_engine:
        events = await ask(
            async_engine, prompt="The", sampling={"text_bias": {"x": 99}, "min_p": 0.1}
        )
    started, finished = json.loads(events[0].to_line()), events[-1]
    assert started["sampling"] == {"top_k": 3, "min_p": 0.1}
    assert (finished.reason, finished.stop, finished.completion_tokens) == ("stop", "xx", 2)


async def test_what_the_engine_samples_past_a_stop_string_is_dropped(start, logits):
    def noting_logits(context):
        if len(context) > 20:
            is_far_ahead.set()
        return logits(context)

    is_far_ahead, metrics = threading.Event(), RuntimeMetrics()
    request = GenerateRequest(prompt=[5], stop=["xx"], sampling={"text_bias": {"x": 99}})
    async with start(noting_logits, metrics=metrics) as async_engine:
        events = async_engine.generate(request)
        await anext(events)
        assert is_far_ahead.wait(30), "the engine goes on while the event loop is held up"
        *tokens, finished = [event async for event in events]
        while metrics.engine_stats()["running_requests"]:
            await asyncio.sleep(0.001)
    assert [(each.text, each.is_last) for each in tokens] == [("", None), ("", True)]
    assert (finished.stop, finished.completion_tokens, metrics.generated_total) == ("xx", 2, 2)
    steps = metrics.registry.get_sample_value("tgi_batch_inference_count", {"method": "decode"})
    assert steps < CONTEXT / 2


async def test_a_chat_does_not_wait_for_a_flood_of_embeddings(start, logits):
    async with start(running=4) as async_engine:
        flood = [asyncio.create_task(async_engine.embed([5, 6 + each])) for each in range(200)]
        await asyncio.sleep(0)
        await ask(async_engine, prompt=[5], max_tokens=1)
        assert not flood[-1].done()
        vectors = await asyncio.gather(*flood)
    np.testing.assert_allclose(vectors[1], (logits([5]) + logits([5, 7])) / 2, atol=1e-6)


async def test_streams_go_on_while_the_watermark_is_imported(start, monkeypatch):
    is_imported, keys = threading.Event(), []

    class Slow:
        def __init__(self, vocab_size, key):
            keys.append(key)
            is_imported.wait(60)

        def apply(self, logits, tokens):
            logits[9] = 99

    monkeypatch.setattr(builder, "WatermarkProcessor", Slow)
    monkeypatch.setenv("WAKEFUL_WATERMARK_KEY", "77")
    request = {"prompt": "The", "max_tokens": 2, "sampling": {"watermark": True}}
    async with start() as async_engine:
        leaving, staying = (asyncio.create_task(ask(async_engine, **request)) for _ in range(2))
        assert len(tokens_of(await ask(async_engine, **seeded({"ignore_eos": True})))) == 20
        leaving.cancel()
        is_imported.set()
        assert (ids_of(await staying), keys) == ([9, 9], [77])


async def test_a_bad_watermark_key_fails_the_replica(start, monkeypatch):
    monkeypatch.setenv("WAKEFUL_WATERMARK_KEY", "hunter2")
    with pytest.raises(FatalError, match="WAKEFUL_WATERMARK_KEY must"):
        await start().__aenter__()


async def test_tgis_metrics_count_what_happened(start):
    async with start(metrics=(metrics := RuntimeMetrics())) as async_engine:
        await ask(async_engine, prompt=[5] * 40, max_tokens=3, ignore_eos=True)
    for outcome in ("length", "ok", "queue_full", "invalid_request", "cancelled"):
        metrics.requests.labels(outcome).inc()
    lines = generate_latest(metrics.registry).decode().splitlines()
    expected = {
        "tgi_request_count 5.0",
        "tgi_request_success 2.0",
        'tgi_request_failure{err="overloaded"} 1.0',
        'tgi_request_failure{err="validation"} 1.0',
        'tgi_batch_inference_count{method="prefill"} 2.0',
        'tgi_batch_inference_success{method="decode"} 2.0',
        'tgi_batch_forward_duration_count{method="decode"} 2.0',
        "tgi_request_input_length_sum 40.0",
        "tgi_request_generated_tokens_sum 3.0",
        "tgi_batch_next_size_sum 1.0",
        "tgi_batch_current_size 0.0",
    }
    assert expected - {*lines} == set()
    assert metrics.generated_total == 3
    assert metrics.registry.get_sample_value("wakeful_runtime_prompt_tokens_total") == 40
