import asyncio
import json
import subprocess
import sys
import threading

import pytest

from tests.runtime.processing.helpers import (
    encode_continuation,
    force_tokens,
    make_preprocessor,
    write_tokenizer,
)
from tests.runtime.processing.schemas import EXPLOSIVE_GRAMMARS, constrained, record
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.structured_output.guidance import bindings


def request_for(regex):
    return GenerateRequest(prompt="The", constraint={"kind": "regex", "source": regex})


@pytest.fixture
def slow_compiling(monkeypatch):
    """Lists what is compiled. A grammar with "slow" in it waits to be let go."""
    compiled, go, real = [], threading.Event(), bindings.compile_grammar

    def compile_grammar(tokenizer, grammar):
        compiled.append("slow" if "slow" in grammar else "quick")
        if "slow" in grammar:
            go.wait()
        return real(tokenizer, grammar)

    monkeypatch.setattr(bindings, "compile_grammar", compile_grammar)
    yield compiled, go
    go.set()


async def test_a_slow_grammar_is_compiled_once_and_holds_up_nobody(tmp_path, slow_compiling):
    compiled, go = slow_compiling
    preprocessor = make_preprocessor(write_tokenizer(tmp_path))
    leaves, *stay = (
        asyncio.create_task(preprocessor.prepare(request_for("slow"), seed=0)) for _ in "abc"
    )
    for _ in range(2):
        await preprocessor.prepare(request_for("quick"), seed=0)
    leaves.cancel()
    go.set()
    for prompt in await asyncio.gather(*stay):
        assert (
            force_tokens(prompt.output_processor, encode_continuation(preprocessor, "slow")).text
            == "slow"
        )
    assert sorted(compiled) == ["quick", "slow"]


async def test_past_the_time_limit_it_is_refused_and_others_go_on(tmp_path, slow_compiling):
    preprocessor = make_preprocessor(
        write_tokenizer(tmp_path), limits=Limits(max_grammar_seconds=0.01)
    )
    for regex in ("slow", "slower", "slowest"):
        with pytest.raises(RequestError, match=r"0\.01 s \(WAKEFUL_MAX_GRAMMAR_SECONDS"):
            await preprocessor.prepare(request_for(regex), seed=0)


def test_past_the_size_limit_it_is_refused(preprocessor):
    with pytest.raises(RequestError, match=r"1048578 bytes.*WAKEFUL_MAX_GRAMMAR_BYTES"):
        constrained(preprocessor, "é" * (2**19 + 1), "regex")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "source"), EXPLOSIVE_GRAMMARS.values(), ids=list(EXPLOSIVE_GRAMMARS)
)
def test_an_explosive_grammar_is_refused_and_the_process_lives(preprocessor, kind, source):
    with pytest.raises(RequestError) as refusal:
        constrained(preprocessor, source, kind)
    assert refusal.value.problem.http_status == 400


@pytest.mark.slow
def test_a_large_grammar_is_compiled_in_the_sandbox_or_refused_with_a_cause(preprocessor):
    schema = record(city={"enum": [f"city number {n}" for n in range(3000)]})
    text = json.dumps({"city": "city number 2999"})
    assert (
        force_tokens(
            constrained(preprocessor, schema), encode_continuation(preprocessor, text)
        ).text
        == text
    )
    with pytest.raises(RequestError, match='"not"'):
        constrained(preprocessor, schema | {"not": {}})


@pytest.mark.slow
def test_a_plain_chat_imports_nothing_heavy(tmp_path):
    program = f"""
import sys, pathlib
from tests.runtime.processing.helpers import prepare, make_preprocessor
preprocessor = make_preprocessor(pathlib.Path({str(write_tokenizer(tmp_path))!r}))
prepare(preprocessor, messages=[{{"role": "user"}}])
print({{"llguidance", "transformers", "sentencepiece", "PIL"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
