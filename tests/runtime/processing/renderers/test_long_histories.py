"""A growing history keeps its prefix, and a long one takes linear work."""

import json
import random
import sys

import pytest

from benchmarks.agents import Replica, loop_body, reused_shares, through_gateway
from tests.runtime.processing.renderers.histories import TOOLBOX, prompt, random_history
from tests.runtime.processing.renderers.templates import NAMES, OWN, REAL
from wakeful_runtime.processing.renderers import windows

_MARKS_CURRENT = (
    "{% set ns = namespace(is_last=true) %}{% for later in messages[loop.index:] %}"
    "{% if later.role == 'user' %}{% set ns.is_last = false %}{% endif %}{% endfor %}"
    "{{ '!' if ns.is_last }}{{ m.content }}"
)
RESCANNING = {
    "marks the current turns": OWN["takes anything"].replace("{{ m.content }}", _MARKS_CURRENT),
    **{name: REAL[name] for name in REAL if any(x in name for x in ("gemma-4", "oss", "V3.2"))},
}
NUMBERING = OWN["takes anything"].replace("{{ m.content }}", "{{ loop.index }}" + _MARKS_CURRENT)


@pytest.mark.parametrize("name", NAMES)
def test_each_turn_of_a_loop_begins_with_the_last_ones_tokens(with_template, name):
    shares = list(reused_shares(Replica(with_template(name).tokenizer, None)))
    assert len(shares) == 19
    assert min(shares) >= 0.95


def calls_made(work):
    count = 0

    def profile(*_):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("name", ["one call a turn", "no system, strict turns", *RESCANNING])
def test_twice_the_messages_take_twice_the_work(with_template, name):
    replica = Replica(with_template(RESCANNING.get(name, name)).tokenizer, None)

    def read(turns):
        replica.tokens(through_gateway(json.dumps(loop_body(turns, 1)).encode()))

    read(100)
    assert calls_made(lambda: read(240)) < 2.1 * calls_made(lambda: read(120))


@pytest.mark.parametrize("source", [NUMBERING, *RESCANNING.values()], ids=["numbers", *RESCANNING])
def test_windows_give_the_prompt_of_the_whole(with_template, monkeypatch, source):
    rng, preprocessor = random.Random(0), with_template(source)
    for is_on in (True, False, True):
        messages = [each for _ in range(30) for each in random_history(rng)[0]]
        request = {"toolbox": TOOLBOX, "template_options": {"enable_thinking": is_on}}
        prompts = []
        for threshold in (1, 10**6):
            monkeypatch.setattr(windows, "MIN_MESSAGES", threshold)
            prompts.append(prompt(preprocessor, messages, **request))
        assert prompts[0] == prompts[1]
