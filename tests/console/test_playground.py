"""The chat, in Chromium, against the real gateway and `wakeful serve`."""

import asyncio
import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.cli.commands import start, tiny  # noqa: F401
from tests.console.pages import MARKUP, MODEL, WAKE, asleep, awake, waking
from tests.gateway.harness import STARTED, aborted, once, refuses, sends, until
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import Finished, Token
from wakeful_api.contract.replica import Outcome
from wakeful_api.contract.vectors import Ranking

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="package")]

AWKWARD = """It's "$HOME" `id` $(id) \\n \\ !! %s {0} '''\nJSON\n\tこんにちは 🍵 \u2028\u202e\x7f"""


async def test_a_chat_wakes_streams_stops_and_fails(rig, visit):
    rig.cache.put(asleep())
    await rig.start()
    seen = await visit(rig.url)
    page, answer = seen.page, seen.answer
    await expect(page.get_by_role("log")).to_contain_text("chat is asleep")
    await seen.button("Why is the sky blue?").press("Enter")
    await expect(answer).to_contain_text("The gateway holds the request.")
    await expect(seen.message).to_be_focused()
    rig.cache.put(waking("Loading", "Loading the model."))
    await expect(answer.locator("[aria-current]")).to_contain_text("Loading the model.")
    assert await seen.flaws() == []

    replica = await rig.replica()
    replica.words = [MARKUP, " and more"]
    replica.gate.clear()
    await expect(answer.locator(".said")).to_have_text(MARKUP)
    await expect(page.locator("#app img, #app b")).to_have_count(0)
    rig.cache.put(awake(status={"lastWake": WAKE}))
    await expect(answer.locator(".wake")).to_contain_text("Load1.2 s")
    await expect(answer.locator(".wake-title")).to_have_text("Woken for this message2.0 s")
    await asyncio.sleep(0.3)  # A shorter answer has no rate.
    replica.gate.set()
    figures = r"[\d.]+ m?s to first token[\d.]+K? tokens/s2 tokens$"
    await expect(answer.locator(".measures")).to_have_text(re.compile(figures))
    await expect(page.locator("#announcer")).to_have_text(f"Answer: {MARKUP} and more")

    replica.words = ["Half", " of it"]
    replica.gate.clear()
    await seen.say("Go on")
    await expect(answer.locator(".said")).to_have_text("Half")
    assert replica.open == 1
    await seen.button("Stop").press("Enter")
    await until(lambda: replica.open == 0)
    await rig.reaches("requests_total", 1, outcome="cancelled")
    await expect(answer).to_contain_text("Stopped")
    await expect(seen.button("Send")).to_be_focused()

    broken = Token(index=0, id=1, text="Broken").to_line()
    replica.script = sends(STARTED, broken, aborted(ErrorCode.UPSTREAM_ERROR))
    await seen.say("Again")
    await expect(answer.locator(".notice")).to_contain_text(
        re.compile(r"upstream_error · request \w+")
    )
    replica.script = None
    replica.gate.set()
    await seen.button("Try again").click()
    await expect(answer.locator(".said")).to_have_text("Half of it")
    said = ["Why is the sky blue?", f"{MARKUP} and more", "Go on", "Half", "Again"]
    assert [each.content for each in replica.requests[-1].messages] == said
    await expect(page.locator(".question")).to_have_count(3)

    replica.words = ["line\n" * 60]
    await seen.say("At length")
    await expect(answer).to_contain_text("1 token")
    await seen.button("Settings").click()
    await expect(page.get_by_label("Seed")).to_be_visible()
    await expect(answer.locator(".measures")).to_be_in_viewport()

    # One write brings the whole answer, which leaves no room in the context.
    burst = [Token(index=at, id=1, text="a").to_line() for at in range(2)]
    end = Finished(reason="length", completion_tokens=MODEL["contextLength"] - 3).to_line()
    once(
        replica, sends(b"".join([STARTED, *burst, end])), refuses(ErrorCode.CONTEXT_LENGTH_EXCEEDED)
    )
    await seen.say("Briefly")
    await expect(answer).to_contain_text("The context is full: Clear")
    await expect(answer).not_to_contain_text("tokens/s")
    seen.expected_errors = ["status of 400"]
    await seen.say("More")
    await seen.button("Clear and ask again").click()
    await expect(answer).to_contain_text("1 token")
    await expect(page.locator(".question")).to_have_text(["You: More"])
    assert [each.content for each in replica.requests[-1].messages] == ["More"]

    rig.cache.drop(replica.pod())
    await seen.message.fill("Anyone?")
    await seen.button("Send").dblclick()
    await expect(seen.button("Stop")).to_be_visible()
    await rig.reaches("held_requests", 1)
    await page.keyboard.press("Escape")
    await rig.reaches("held_requests", 0)


async def test_the_snippets_make_the_very_request_that_the_page_makes(rig, visit, keys_file):
    rig.cache.put(awake(defaults={"topP": 0.9}, adapters=[{"name": "sql", "model": "a/b"}]))
    rig.cache.put(awake("ranks", status={"model": MODEL | {"task": "rerank"}}))
    rig.cache.put(awake("other", adapters=[{"name": "sql", "model": "a/b"}]))
    await rig.start(keys_file=keys_file)
    replica = await rig.replica()
    replica.info["adapters"] = ["sql"]
    seen = await visit(rig.url)
    page = seen.page
    await seen.enter("sk-everything")
    await seen.button("Settings").click()
    await expect(page.get_by_label("Top P")).to_have_attribute("placeholder", "0.9")
    await page.get_by_label("Adapter").select_option("sql")
    typed = {"Temperature": " 0,7", "Top K": "many", "Max tokens": "1,024", "Seed": "７"}
    for label, text in {**typed, "System prompt": AWKWARD, "Stop strings": "'\n\n$END"}.items():
        await page.get_by_label(label).fill(text)
    await seen.say(AWKWARD)
    await expect(page.get_by_label("Top K")).to_be_focused()
    await expect(page.get_by_label("Top K")).to_have_accessible_description(re.compile("whole"))
    await page.get_by_label("Top K").fill("40")
    await seen.message.press("Enter")
    await expect(seen.answer).to_contain_text("2 tokens")

    await seen.button("Code").click()
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await seen.button("Copy").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Copied. Set WAKEFUL_API_KEY")
    assert (await page.evaluate("navigator.clipboard.readText()")).endswith("}\nJSON\n")
    from_curl, from_python = await seen.run_snippets("sk-everything")
    assert '"content":" two"' in from_curl
    assert from_python == "one two\n"
    sent, *by_snippets = replica.requests
    assert by_snippets == [sent, sent]
    assert [(each.role, each.content) for each in sent.messages] == [
        ("system", AWKWARD),
        ("user", AWKWARD),
    ]
    assert sent.sampling.model_dump() == {"temperature": 0.7, "top_k": 40, "seed": 7}
    assert (sent.max_tokens, sent.stop, sent.adapter) == (1024, ["'", "$END"], "sql")

    async def rank(request):
        ranking = Ranking(scores=[0.25, 0.75], prompt_tokens=9)
        return web.Response(body=Outcome[Ranking](result=ranking).to_line())

    (await rig.replica("ranks")).script = rank
    link_is_fast = asyncio.Event()

    async def delay(route):
        await link_is_fast.wait()
        await route.continue_()

    await page.route("**/endpoint?id=other.default", delay)
    await page.get_by_role("link", name="other").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Loading other.default")
    await expect(seen.message).to_be_hidden()
    link_is_fast.set()
    other = await rig.replica("other")
    await seen.say("Hi")
    await expect(seen.answer).to_contain_text("one two")
    [plain] = other.requests
    assert (len(plain.messages), plain.sampling.model_dump(), plain.adapter) == (1, {}, None)
    assert not plain.stop
    await page.get_by_role("link", name="chat").click()
    await expect(page.get_by_label("Top K")).to_have_value("40")
    await expect(page.get_by_label("Adapter")).to_have_value("sql")

    await page.get_by_role("link", name="ranks").click()
    await expect(page.get_by_role("log")).to_contain_text("This endpoint cannot chat")
    await expect(seen.message).to_be_hidden()
    await seen.button("Show how to call it").click()
    assert all("0.75" in each for each in await seen.run_snippets("sk-everything"))


async def test_wakeful_serve_has_the_console_too(visit, start, tiny):  # noqa: F811
    name = "<b>mine</b>/#1?"
    serve = start("serve", tiny, "--port", 0, "--api-key", "sésame ouvre", "--alias", name)
    printed = await asyncio.to_thread(serve.expect, r"Console: (\S+)console/")
    seen = await visit(printed[1])
    page, seen.expected_errors = seen.page, ["status of 40[01]"]
    await seen.enter("guess")
    await expect(page.locator("#key-error")).to_contain_text("does not know")
    await seen.enter("sésame ouvre")
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)
    await expect(seen.region("Memory")).to_contain_text("Weights, float32")

    await seen.say("x" * 2**15)
    await expect(seen.answer).to_contain_text("400 context_length_exceeded")
    await expect(seen.answer).to_contain_text("Shorten the message")
    await seen.button("Clear").click()
    await seen.button("Settings").click()
    await page.get_by_label("Max tokens").fill("12")
    await page.get_by_label("Temperature").fill("0")
    await seen.say("Hi")
    await expect(seen.answer).to_contain_text("12 tokensReached the token limit")
    await seen.button("5 min").click()
    await expect(seen.figure("Requests")).to_contain_text("2 in 5 min")
    await expect(seen.figure("Errors")).to_contain_text("1 in 5 min")
    await expect(page.locator("rect.tokens").first).to_be_attached()
