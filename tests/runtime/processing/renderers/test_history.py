import json
import os
import random
from datetime import datetime, timedelta

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.runtime.processing.renderers.histories import (
    TOOL,
    TOOLBOX,
    assistant,
    call,
    prompt,
    random_history,
    render,
    result,
    system,
    user,
)
from tests.runtime.processing.renderers.templates import NAMES, OWN, REAL_NAMES, SOURCES
from wakeful_api.contract.chat import ChatMessage, Image
from wakeful_api.contract.errors import RequestError
from wakeful_runtime.processing.renderers.clock import ChatClock
from wakeful_runtime.processing.renderers.content import ImagePlaceholder
from wakeful_runtime.processing.renderers.prompt import PromptRenderer

STRICT = "strict turns around calls"
GPT_OSS = "openai-gpt-oss-120b.jinja"


@pytest.mark.parametrize("name", NAMES)
def test_any_history_renders_with_each_of_its_texts_once(with_template, name):
    rng = random.Random(name)
    for _ in range(int(os.environ.get("HISTORIES", 80))):
        messages, texts = random_history(rng)
        request = {"toolbox": rng.choice([None, TOOLBOX])}
        if rng.random() < 0.2:
            messages.append(assistant("prefill", reasoning=rng.choice([None, "Hm."])))
            request["continues_last_message"] = True
        try:
            text = prompt(with_template(name), messages, **request)
        except RequestError as error:
            pytest.fail(f"{error}: {messages} {request}")
        assert [each for each in texts if text.count(each) != 1] == [], (messages, text)
        assert text.endswith("prefill") == ("continues_last_message" in request)


def as_transformers_takes(message):
    calls = [
        {
            "id": each["id"],
            "type": "function",
            "function": {"name": each["name"], "arguments": json.loads(each["arguments"])},
        }
        for each in message.get("tool_calls", ())
    ]
    given = {name: value for name, value in message.items() if value or name == "content"}
    return given | ({"tool_calls": calls} if calls else {})


CHAT = [user("Hi"), assistant("Hello."), user("What is in a.txt?")]
LOOP = [*CHAT, assistant("", call("abcdef123", "a.txt")), result("abcdef123", "Rain")]
CLEAN = {
    "a chat": (CHAT, {}),
    "a system message": ([system("Be brief."), *CHAT], {}),
    "no generation prompt": (CHAT[:2], {"add_generation_prompt": False}),
    "thinking on": (CHAT, {"template_options": {"enable_thinking": True}}),
    "thinking off": (CHAT, {"template_options": {"enable_thinking": False}}),
    "a prefill": (CHAT[:2], {"continues_last_message": True}),
    "tools": (CHAT, {"toolbox": TOOLBOX}),
    "a tool loop": ([system("Be brief."), *LOOP], {"toolbox": TOOLBOX}),
    "after a tool loop": ([*LOOP, assistant("Rain."), user("Thanks")], {"toolbox": TOOLBOX}),
}


@pytest.mark.parametrize("name", ["takes anything", STRICT, "needs a question", *REAL_NAMES])
def test_a_clean_history_gives_the_prompt_that_transformers_gives(with_template, name):
    preprocessor, compared = with_template(name), 0
    for messages, request in CLEAN.values():
        is_continued = request.get("continues_last_message", False)
        if "toolbox" in request and "You can call" in prompt(preprocessor, CHAT, toolbox=TOOLBOX):
            continue
        if messages[0]["role"] == "system" and "System role not supported" in SOURCES[name]:
            continue
        (expected,), _ = render_jinja_template(
            [list(map(as_transformers_takes, messages))],
            tools=[{"type": "function", "function": TOOL}] if "toolbox" in request else None,
            chat_template=SOURCES[name],
            add_generation_prompt=request.get("add_generation_prompt", not is_continued),
            continue_final_message=is_continued,
            **preprocessor.tokenizer.named_tokens | request.get("template_options", {}),
        )
        # A template that cannot show a call has it written out for it.
        if "a.txt" not in expected.partition("a.txt?")[2] and "Rain" in expected:
            continue
        # Kimi's results must name their calls as its model does, whatever id the client has.
        expected = expected.replace("Return of abcdef123", "Return of functions.read:0")
        assert prompt(preprocessor, messages, **request) == expected
        compared += 1
    assert compared >= 5


CALL_A, CALL_B = call("a", "A"), call("b", "B")
A, B = (
    f'<tool_call>\n{{"name": "read", "arguments": {{"path": "{path}"}}}}\n</tool_call>'
    for path in "AB"
)
MENDED = {
    "system messages are joined": (
        "needs a question",
        [system("One"), system("Two"), user("Hi")],
        "system|>One\n\nTwo user|>Hi",
    ),
    "a late system message stays where it is": (
        "drops later system messages",
        [user("Hi"), assistant("Yes"), system("Late"), user("So")],
        "user|>Hi assistant|>Yes user|>Late user|>So",
    ),
    "what the template takes is left alone": (
        "takes anything",
        [system("1"), system("2"), assistant("3"), assistant(""), user("4"), system("5")],
        "system|>1 system|>2 assistant|>3 assistant|> user|>4 system|>5",
    ),
    "a system message joins the question": (
        "no system, strict turns",
        [system("Rules"), user("Hi"), user("There")],
        "user|>Rules\n\nHi\n\nThere",
    ),
    "a question is supplied": ("needs a question", [system("Go")], "system|>Go user|>Go ahead."),
    "an empty answer goes": (STRICT, [user("1"), assistant(""), user("2")], "user|>1\n\n2"),
    "a user may follow a result": (
        STRICT,
        [user("Hi"), assistant("", CALL_A), result("a", "1"), user("Stop")],
        f"user|>Hi assistant|>{A} tool|>1 assistant|>OK. user|>Stop",
    ),
    "text stays before its calls": (
        STRICT,
        [user("Hi"), assistant("Look:", CALL_A), result("a", "1")],
        f"user|>Hi assistant|>Look:{A} tool|>1",
    ),
    "results follow their calls, in order": (
        "takes anything",
        [user("Hi"), assistant("", CALL_A, CALL_B), user("So"), result("b", "2"), result("a", "1")],
        f"user|>Hi assistant|>{A}{B} tool|>1 tool|>2 user|>So",
    ),
    "a call gets a result": (
        "takes anything",
        [user("Hi"), assistant("", CALL_A), user("Never mind")],
        f"user|>Hi assistant|>{A} tool|>(This call returned no result.) user|>Never mind",
    ),
    "an orphan is told by the user": (
        "takes anything",
        [result("gone", "1"), user("Hi")],
        "user|>The result of an earlier tool call is: 1 user|>Hi",
    ),
    "a model without vision is told of a screenshot": (
        "takes anything",
        [user("Hi"), assistant("", CALL_A), result("a", ["Taken", {"url": "data:,"}])],
        f"user|>Hi assistant|>{A} tool|>Taken\n(An image is left out here, since you cannot see"
        " images.)",
    ),
}


@pytest.mark.parametrize(("name", "messages", "expected"), MENDED.values(), ids=list(MENDED))
def test_a_history_is_mended(with_template, name, messages, expected):
    text = prompt(with_template(name), messages).removesuffix("<|end|><|assistant|>")
    assert text.replace("<|end|><|", " ").removeprefix("<|") == expected


def test_half_an_emoji_in_arguments_is_replaced(with_template):
    messages = [user("Hi"), assistant("", call("a", arguments='{"path": "a\\ud83d"}'))]
    assert '"a\ufffd"' in prompt(with_template("takes anything"), messages)


def test_a_template_that_shows_only_ids_gets_the_tools_name_in_them(with_template):
    source = OWN["takes anything"].replace("c.function |", "[c.id, c.function.arguments] |")
    messages = [user("Hi"), assistant("", CALL_A, CALL_B)]
    assert '["functions.read:1", {"path": "B"}]' in prompt(with_template(source), messages)


@pytest.mark.parametrize("name", ["needs a question", "Qwen3.5-4B.jinja"])
def test_a_reminder_within_a_tool_loop_keeps_the_prefix(with_template, name):
    loop = [user("Hi"), assistant("", CALL_A, reasoning="Hm."), result("a", "1")]
    more = [assistant("", CALL_B), result("b", "2"), {"role": "system", "content": "Hurry."}]
    before = prompt(with_template(name), loop, add_generation_prompt=False)
    after = prompt(with_template(name), loop + more)
    assert (after.startswith(before), "2\n\nHurry." in after) == (True, True)


def test_harmony_keeps_text_and_reasoning_beside_a_call(with_template):
    loop = [user("Hi"), assistant("Looking.", CALL_A, reasoning="Hm."), result("a", "1")]
    assert "analysis<|message|>Hm.\n\nLooking.<|end|>" in prompt(with_template(GPT_OSS), loop)
    later = prompt(with_template(GPT_OSS), [*loop, assistant("One."), user("So")])
    assert "Looking.<|end|><|start|>assistant to=functions.read" in later


@pytest.mark.parametrize("name", NAMES)
def test_each_image_has_its_placeholder_whoever_sent_it(with_template, name):
    preprocessor = with_template(name)
    tokenizer = preprocessor.tokenizer
    placeholder = ImagePlaceholder(tokenizer.control_ids["<unk>"])
    renderer = PromptRenderer(
        tokenizer, preprocessor._limits, chat_template=None, placeholder=placeholder, weight_bytes=0
    )
    images = [Image(url=f"data:,{number}") for number in range(3)]
    messages = [
        system(["Logo", images[0]]),
        user("Hi"),
        assistant("", CALL_A, CALL_B),
        result("b", ["Second", images[2]]),
        result("a", ["First", images[1]]),
    ]
    rendered = render(type("Vision", (), {"_renderer": renderer}), messages)
    assert rendered.images == images
    places = [rendered.parts[0].index(f"{text}<unk>") for text in ("Logo", "First", "Second")]
    assert places == sorted(places)


PREFILLS = {
    "an answer": (assistant("It is "), "<|assistant|>It is ", False),
    "a thought": (assistant("", reasoning="First "), "<|assistant|><think>\nFirst ", True),
    "a thought in the text": (assistant("<think>\nFirst "), "<|assistant|><think>\nFirst ", True),
    "both": (assistant("It", reasoning="Hm."), "<|assistant|><think>\nHm.</think>It", False),
}


@pytest.mark.parametrize(("last", "ending", "is_reasoning"), PREFILLS.values(), ids=list(PREFILLS))
def test_a_prefill_is_continued_where_it_ends(with_template, last, ending, is_reasoning):
    rendered = render(with_template("reasons"), [user("Hi"), last], continues_last_message=True)
    assert rendered.parts == [f"<|user|>Hi<|end|>{ending}"]
    assert bool(rendered.answer.reasoning and rendered.answer.reasoning.is_open) == is_reasoning


@pytest.mark.parametrize("answer", ["", "It is"])
@pytest.mark.parametrize("name", ["drops reasoning", *REAL_NAMES])
def test_a_prefill_keeps_its_reasoning_in_one_block(with_template, name, answer):
    preprocessor = with_template(name)
    options = {"template_options": {"enable_thinking": True}}
    if (fmt := render(preprocessor, [user("Hi")], **options).answer.reasoning) is None:
        return
    messages = [user("Hi"), assistant(answer, reasoning="Hm")]
    turn = prompt(preprocessor, messages, continues_last_message=True).rpartition("Hi")[2]
    before, _, after = turn.partition("Hm")
    assert (before.count(fmt.opener), before.partition(fmt.opener)[2].count(fmt.closer)) == (1, 0)
    assert after.endswith(answer)
    assert after.count(fmt.closer) == bool(answer)


def test_a_turn_with_calls_cannot_be_continued(with_template):
    messages = [user("Hi"), assistant("So", CALL_A)]
    with pytest.raises(RequestError, match="tool calls cannot be continued"):
        render(with_template("takes anything"), messages, continues_last_message=True)


def test_the_date_stays_for_a_tool_loop_and_moves_on_with_a_question():
    times = (datetime(2026, 12, 31, 23, 59) + timedelta(hours=hours) for hours in (0, 1, 2, 9))
    clock, loop = ChatClock(lambda: next(times)), [ChatMessage(**each) for each in LOOP]
    hours = [clock.time_of(each).hour for each in (loop[:3], loop, loop[:3], loop)]
    assert hours == [23, 23, 1, 8]
