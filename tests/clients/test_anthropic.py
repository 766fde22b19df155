"""Whole tool loops from Anthropic's SDK through local mode to the engine."""

import anthropic
import pytest

from tests.clients import tides

pytestmark = pytest.mark.slow

ASK = {"model": "chat", "max_tokens": 200}
QUESTION = {"role": "user", "content": tides.QUESTION}


@pytest.fixture(scope="module")
def sdk(scripted):
    with anthropic.Anthropic(base_url=scripted.url, api_key="test", max_retries=0) as sdk:
        yield sdk


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_the_sdks_tool_runner_finds_each_turn_in_the_cache(sdk, display):
    ports = []

    @anthropic.beta_tool
    def tide(port: str) -> str:
        """The time of high tide."""
        ports.append(port)
        return tides.RESULT

    thinking = {"type": "adaptive", "display": display}
    runner = sdk.beta.messages.tool_runner(
        **ASK, system=display, messages=[QUESTION], tools=[tide], thinking=thinking, stream=True
    )
    first, last = [stream.get_final_message() for stream in runner]

    assert (ports, first.stop_reason, last.content[0].text) == (["Oban"], "tool_use", tides.ANSWER)
    assert first.content[0].thinking == (tides.THOUGHT if display == "summarized" else "")
    usage = first.usage
    earlier = usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens
    assert last.usage.cache_read_input_tokens > 0.95 * earlier


def test_a_prefilled_turn_goes_on_to_a_stop_sequence_and_is_counted(sdk):
    messages = [{"role": "user", "content": tides.RESULT}, {"role": "assistant", "content": "At f"}]
    counted = sdk.messages.count_tokens(model="chat", messages=messages)
    message = sdk.messages.create(**ASK, messages=messages, stop_sequences=[" two"])

    assert (message.content[0].text, message.stop_sequence) == ("ive past", " two")
    assert (
        message.usage.input_tokens + message.usage.cache_read_input_tokens == counted.input_tokens
    )


def test_a_long_prompt_is_refused_with_its_numbers_in_each_apis_own_way(sdk, scripted):
    with pytest.raises(anthropic.BadRequestError, match=r"too long: \d{5} tokens > 32767 maximum"):
        sdk.messages.create(**ASK, messages=[{"role": "user", "content": "x" * 40000}])
    error = scripted.post("/completion", {"prompt": "x" * 40000}).json()["error"]

    assert (error["n_prompt_tokens"], error["n_ctx"]) == (40000, 32768)
