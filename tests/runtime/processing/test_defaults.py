import json

import pytest

from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.running import Defaults
from wakeful_runtime.processing.defaults import RequestDefaults


def filled(folder, config, spec=None, **request):
    (folder / "generation_config.json").write_text(json.dumps(config))
    defaults = RequestDefaults.read(folder, spec or Defaults(), vocab_size=10)
    return defaults.fill(GenerateRequest(prompt="a", **request))


def test_each_setting_comes_from_the_first_that_gives_it(tmp_path):
    request = filled(
        tmp_path,
        {"temperature": 0.4, "top_k": 4, "top_p": 0.4, "min_p": 0.4},
        Defaults(temperature=0.2, top_k=2),
        sampling=SamplingParams(temperature=1),
        dialect_sampling=SamplingParams(temperature=0.3, top_k=3, top_p=0.3),
    )
    assert request.sampling == SamplingParams(temperature=1, top_k=2, top_p=0.3, min_p=0.4)


@pytest.mark.parametrize(
    ("asked", "spec", "dialect", "expected"),
    [(0, 2, 3, 0), (None, 2, 3, 2), (None, None, 3, 3), (None, None, None, 4)],
)
def test_so_does_the_length(tmp_path, asked, spec, dialect, expected):
    config, spec = {"max_new_tokens": 4}, Defaults(max_tokens=spec)
    request = filled(tmp_path, config, spec, max_tokens=asked, dialect_max_tokens=dialect)
    assert request.max_tokens == expected


def test_a_requests_stop_strings_replace_the_specs(tmp_path):
    assert filled(tmp_path, {}, Defaults(stop=["a"])).stop == ["a"]
    assert filled(tmp_path, {}, Defaults(stop=["a"]), stop=["b"]).stop == ["b"]


CONFIGS = {
    "a model that does not sample is greedy": (
        {"do_sample": False, "top_p": 0.9},
        {"temperature": 0, "top_p": 0.9},
    ),
    "whatever its temperature": ({"do_sample": False, "temperature": 0.7}, {"temperature": 0}),
    "one that does not say samples": ({"temperature": 0.7, "max_length": 20}, {"temperature": 0.7}),
    "nonsense is left out": ({"top_k": -1, "top_p": None, "min_p": 0.1}, {"min_p": 0.1}),
    "so are tokens that it lacks": (
        {"bad_words_ids": [[1, 2], [10], []], "min_new_tokens": 3},
        {"bad_words": [[1, 2]], "min_tokens": 3},
    ),
}


@pytest.mark.parametrize(("config", "fields"), CONFIGS.values(), ids=list(CONFIGS))
def test_a_models_generation_config(tmp_path, config, fields):
    request = filled(tmp_path, config)
    assert (request.sampling, request.max_tokens) == (SamplingParams(**fields), None)


@pytest.mark.parametrize(("asked", "expected"), [(None, 9), (0, 0), (2**31 - 1, None)])
def test_a_request_replaces_or_lifts_the_thinking_budget(tmp_path, asked, expected):
    request = filled(tmp_path, {}, Defaults(max_reasoning_tokens=9), max_reasoning_tokens=asked)
    assert request.max_reasoning_tokens == expected
