"""llama.cpp has no client of its own: its callers use curl and plain HTTP."""

import json
import math

import pytest

pytestmark = pytest.mark.slow

GREEDY = {"temperature": 0, "repeat_penalty": 1}


def complete(server, **body):
    return json.loads(server.curl("/completion", json.dumps(body)))


def test_a_completion_with_the_defaults(served):
    prompt = "User: How deep is Lake Biwa? Assistant: "
    result = complete(served, prompt=prompt, n_predict=8, ignore_eos=True)
    tokens = served.post("/tokenize", {"content": prompt}).json()["tokens"]
    settings, timings = result["generation_settings"], result["timings"]
    assert (result["tokens_evaluated"], result["tokens_predicted"]) == (len(tokens), 8)
    assert (result["stop_type"], result["stopped_limit"]) == ("limit", True)
    assert (settings["temp"], settings["top_k"], settings["n_ctx"]) == (0.8, 40, 8192)
    assert timings["prompt_n"] + timings["cache_n"] == len(tokens)
    assert min(timings["prompt_ms"], timings["predicted_per_second"]) > 0


def test_every_form_of_a_prompt_means_the_same(served):
    ids = served.post("/tokenize", {"content": "1, 2, 3, 4,"}).json()["tokens"]
    prompts = ["1, 2, 3, 4,", ids, [*ids[:2], " 2, 3, 4,"]]
    results = complete(served, prompt=prompts, stop=["7"], **GREEDY)
    assert [(each["content"], each["stopping_word"]) for each in results] == [(" 5, 6, ", "7")] * 3


def test_no_tokens_only_reads_the_prompt(served):
    result = complete(served, prompt="Hello there", n_predict=0)
    assert (result["content"], result["tokens_evaluated"]) == ("", 2)


def test_a_ban_leaves_the_second_best(served):
    asked = {"prompt": "The capital of France is", "n_predict": 1, **GREEDY}
    [logprobs] = complete(served, n_probs=2, **asked)["completion_probabilities"]
    best, second = logprobs["top_logprobs"]
    banned = complete(served, logit_bias=[[best["id"], False]], return_tokens=True, **asked)
    assert banned["tokens"] == [second["id"]]


def test_probabilities_after_sampling_are_those_of_the_tokens_that_were_left(served):
    asked = {"prompt": "The capital of France is", "n_predict": 1, "n_probs": 5, "top_k": 2}
    [logprobs] = complete(served, post_sampling_probs=True, **asked)["completion_probabilities"]
    assert len(logprobs["top_probs"]) <= 2
    assert sum(each["prob"] for each in logprobs["top_probs"]) == pytest.approx(1)


def test_grammars_and_schemas_bind(served):
    schema = {"properties": {"deep": {"type": "boolean"}}, "required": ["deep"]}
    verdict = complete(served, prompt="Is it deep? ", grammar='root ::= ("yes" | "no") [.!]')
    document = complete(served, prompt="The lake: ", json_schema=schema)
    assert verdict["content"] in ("yes.", "yes!", "no.", "no!")
    assert list(json.loads(document["content"])) == ["deep"]


def test_text_survives_the_round_trip_through_tokens(served):
    text = "🦩 x<|im_end|>"
    tokens = served.post("/tokenize", {"content": text, "with_pieces": True}).json()["tokens"]
    plain = served.post("/tokenize", {"content": text, "parse_special": False}).json()["tokens"]
    assert tokens[0]["piece"][0] == "🦩".encode()[0]
    assert tokens[-1] == {"id": 2, "piece": "<|im_end|>"}
    assert 2 not in plain
    for ids in ([each["id"] for each in tokens], plain):
        assert served.post("/detokenize", {"tokens": ids}).json() == {"content": text}
    assert served.post("/tokenize", {"content": ""}).json() == {"tokens": []}


def test_an_embedding_is_nested_and_of_length_one(served):
    [item] = served.post("/embedding", {"content": "A lake"}).json()
    [vector] = item["embedding"]
    assert (len(vector), math.hypot(*vector)) == (576, pytest.approx(1, abs=1e-3))


def test_what_the_model_cannot_do_is_explained(served):
    infill = served.post("/infill", {"input_prefix": "def f(", "input_suffix": "):"}).json()
    too_long = complete(served, prompt="word " * 9000, stream=True)
    assert (infill["error"]["code"], infill["error"]["type"]) == (400, "not_supported_error")
    assert too_long["error"]["type"] == "exceed_context_size_error"


def test_props_and_slots_agree(served):
    props, slots = served.get("/props").json(), served.get("/slots").json()
    assert "<|im_start|>" in props["chat_template"]
    assert len(slots) == props["total_slots"] > 0
    assert slots[0]["params"] == props["default_generation_settings"]["params"]
