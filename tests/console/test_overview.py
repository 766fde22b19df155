"""The list and the cards, in Chromium, against the real gateway."""

import asyncio
import itertools
import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.console.pages import KEYS, MARKUP, PHONE, WAKE, asleep, awake, failed, waking
from tests.gateway.harness import Rig, conditions, endpoint, refuses, text_of
from wakeful_api.contract.errors import ErrorCode

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="package")]


async def test_a_key_opens_its_own_scope_until_it_is_withdrawn(rig, visit, keys_file):
    for each in (asleep("secret"), asleep("green", "tea"), asleep("black", "tea")):
        rig.cache.put(each)
    await rig.start(keys_file=keys_file)
    seen = await visit(rig.url)
    page, seen.expected_errors = seen.page, ["status of 40[14]"]
    await expect(page.get_by_label("API key")).to_be_focused()
    await seen.enter("sk-güess")
    await expect(page.locator("#key-error")).to_have_text("The server does not know this key.")
    assert await seen.flaws() == []

    await seen.enter(" Bearer sk-tea-only ")
    await expect(seen.names).to_have_text(["black", "green"])
    await page.goto(f"{rig.url}/console/#secret.default")
    await expect(page.get_by_role("heading", level=1)).to_contain_text("no endpoint secret.default")

    await seen.button("Forget key").click()
    await expect(seen.names).to_have_count(0)
    await seen.enter("sk-everything")
    await expect(seen.names).to_have_text(["black.tea", "green.tea", "secret.default"])
    assert await rig.demand() == []

    keys_file.write_text(KEYS.replace("sk-everything", "sk-another"))
    await expect(page.locator("#key-error")).to_have_text("The key is no longer valid.")
    assert "secret" not in await page.content()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert not any("sk-" in url for url in seen.requests)


async def test_hundreds_of_endpoints_by_keyboard(rig, visit):
    for number in range(300):
        rig.cache.put(asleep(f"model-{number}"))
    rig.cache.put(failed("zebra", f"No {MARKUP}. Check spec.model.", model=f"/{MARKUP}"))
    await rig.start()
    seen = await visit(rig.url)
    page, press = seen.page, seen.page.keyboard.press
    await expect(seen.region("Overview")).to_contain_text(f"No {MARKUP}. Check spec.model.")
    await expect(page.locator("#heading")).to_contain_text(MARKUP)
    await expect(page.locator("#app img, #app b")).to_have_count(0)
    await expect(page.locator("#shown")).to_have_text("100 of 301 endpoints")
    assert (await seen.names.all_text_contents())[:4] == ["zebra", "model-0", "model-1", "model-2"]

    await press("/")
    await page.keyboard.insert_text(" SLEEPING  default/model-29 ")
    await expect(seen.names).to_have_text(["model-29", *(f"model-29{n}" for n in range(10))])
    for key in ("ArrowDown", "End", "Enter"):
        await press(key)
    await expect(page.get_by_role("heading", level=1)).to_have_text("model-299")
    await page.get_by_label("Filter").fill("model-29")
    await press("Tab")
    link = page.get_by_role("link", name="model-299")
    await expect(link).to_be_focused()

    rig.cache.put(failed("model-299", "Gone."))
    await expect(seen.names.first).to_have_text("model-299")
    await expect(link).to_be_focused()
    await expect(page.locator("#announcer")).to_have_text("model-299: Failed")

    await page.get_by_label("Filter").clear()
    await seen.button("2 failed").press("Space")
    await expect(seen.names).to_have_text(["model-299", "zebra"])
    await press("Space")
    await seen.button("Show more").press("Enter")
    await expect(page.locator("#rows a").nth(100)).to_be_focused()


async def test_each_state_says_what_it_means(rig, visit):
    await rig.start()
    seen = await visit(rig.url)
    page, notices = seen.page, seen.page.locator("#overview .notice")
    await expect(page.get_by_role("heading", level=1)).to_have_text("No endpoints yet")

    cause = {"reason": "OutOfMemory", "message": "Raise the limit."}
    retry = cause | {"revision": "r2", "nextAt": "2026-01-01T00:00:00Z"}
    failing = {"conditions": conditions("Progressing", **cause), "retries": [retry]}
    rig.cache.put(awake(status={"phase": "Degraded", **failing}))
    await expect(notices).to_contain_text(
        "OutOfMemoryRaise the limit.The revision before this change still serves. The next attempt"
    )
    await expect(page.locator("#rows")).to_contain_text("OutOfMemory")

    paused = conditions("Ready", "Paused", "Raise spec.replicas.")
    rig.cache.put(asleep(status={"conditions": paused}, replicas=0))
    await expect(page.locator(".badge")).to_have_text("Paused")
    await expect(page.get_by_role("log")).to_contain_text("chat is paused")

    rig.cache.put(waking("WaitingForGPU", "No node has one free."))
    await expect(notices).to_have_text("WaitingForGPUNo node has one free.")
    rig.cache.put(waking("Loading", "Loading the model."))
    await expect(page.locator("#heading")).to_contain_text("WakingLoading the model.")
    await expect(notices).to_have_count(0)

    states = {"routes": [{"endpoint": "canary", "state": "Missing"}]}
    routes = [{"endpoint": "canary", "weight": 10}]
    rig.cache.put(endpoint(status=states | {"phase": "Degraded"}, routes=routes))
    await expect(seen.region("Routes")).to_contain_text("canary10% · Missing")
    await expect(page.get_by_role("log")).to_contain_text("chat passes requests on")

    rig.cache.put(asleep(status={"phase": "Degraded"}))
    await expect(page.get_by_role("log")).to_contain_text("chat has no ready replica")
    rig.cache.put(endpoint())
    rig.notice = f"chat.yaml:7: {MARKUP}"
    await expect(page.get_by_role("log")).to_contain_text("chat has not started")
    # Its model may turn out to be one that embeds.
    await expect(page.locator(".offers button")).to_have_count(0)
    await expect(page.locator("#server-notice")).to_have_text(rig.notice)


async def test_a_phone_in_the_light_and_in_the_dark(rig, visit):
    download = {"doneBytes": 181_000_000, "totalBytes": 724_000_000}
    rig.cache.put(waking("Downloading", "25%.", download=download, lastWake=WAKE))
    rig.cache.put(failed("a" * 40, "x" * 300, model="a/" + "b" * 90))
    await rig.start()
    seen = await visit(rig.url, **PHONE, color_scheme="dark")
    page = seen.page

    async def look():
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            assert await seen.flaws() == []

    await expect(page.get_by_role("link", name="chat")).to_contain_text("Downloading 25%")
    await look()
    await page.get_by_role("link", name="chat").tap()
    await expect(page.get_by_role("heading", name="chat", exact=True)).to_be_focused()
    await expect(seen.region("Overview")).to_contain_text("181 MB of 724 MB")
    await expect(seen.region("Memory").locator("dd")).to_have_text(["724 MB", "373 MB", "1.5 GB"])
    stages = ["10 ms", "20 ms", "300 ms", "400 ms", "1.2 s", "70 ms"]
    await expect(seen.region("Last wake").locator("dd")).to_have_text(stages)
    await expect(seen.region("Last wake")).to_contain_text("2.0 s from cold")
    await look()

    await page.get_by_role("link", name="Endpoints").tap()
    await page.get_by_role("link", name="aaaa").tap()
    await expect(seen.region("Overview")).to_contain_text("xxxx")
    await look()
    await seen.button("Playground").tap()
    await seen.button("Settings").tap()
    await expect(page.locator("#transcript")).to_be_hidden()
    await look()
    seen.expected_errors = ["status of 503"]
    await seen.say("y" * 300)
    await expect(seen.answer).to_be_visible()
    await expect(seen.answer).to_contain_text("503 endpoint_failed")
    await look()
    await seen.button("Code").tap()
    await look()
    await seen.button("Close").tap()

    await seen.button("Light theme").tap()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(246, 245, 242)")

    await page.get_by_role("link", name="API reference").tap()
    await page.get_by_text("/v1/chat/completions").first.tap()
    await expect(page.get_by_text("messages[].role").first).to_be_visible()
    await page.emulate_media(color_scheme="light")
    assert await seen.flaws() == []


async def test_two_gateways_under_a_prefix_add_up(rig, visit, stack):
    other = Rig(stack)
    other.cache, other.signer = rig.cache, rig.signer
    stack.push_async_callback(other.close)
    rig.cache.put(awake())
    await asyncio.gather(rig.start(), other.start())
    replica = await rig.replica(capacity=1)
    for gateway in (rig, rig, rig, other, other):
        assert text_of(await gateway.ask()) == "one two"
    replica.script = refuses(ErrorCode.INVALID_REQUEST)
    await other.ask()
    replica.script = None
    replica.gate.clear()
    open_requests = [rig.ask(), rig.ask(), other.ask()]

    ingress = Ingress(rig.http, [rig.url, other.url])
    seen = await visit(await ingress.start(stack))
    await expect(seen.page.locator("#rows")).to_contain_text(re.compile("6 req/min *1 error"))
    await seen.button("5 min").click()
    await expect(seen.region("Traffic")).to_contain_text("The sum of the 2 gateways")
    await expect(seen.figure("Requests")).to_contain_text("6 in 5 min")
    await expect(seen.figure("Errors")).to_contain_text("1 in 5 min")
    await expect(seen.figure("Running and held")).to_have_text("2 running 1 held")

    ingress.upstreams = itertools.repeat(rig.url)
    await expect(seen.page.locator(".partial").nth(1)).to_be_attached()
    await expect(seen.figure("Running and held")).to_have_text("2 running 1 held")

    ingress.upstreams, seen.expected_errors = itertools.repeat(None), ["status of 502"]
    await expect(seen.page.locator("#outage")).to_contain_text("answered 502. What you see may")
    ingress.upstreams = itertools.repeat(rig.url)
    replica.gate.set()
    await asyncio.gather(*open_requests)
    await seen.say("Hi")
    await expect(seen.answer).to_contain_text("one two")
    await expect(seen.page.locator("#outage")).to_be_empty()
    assert all("/llm/" in url for url in seen.requests)


async def test_a_restarted_gateway_is_counted_once(rig, visit, stack):
    rig.cache.put(awake())
    await rig.start()
    ingress = Ingress(rig.http, [rig.url])
    seen = await visit(await ingress.start(stack))
    await expect(seen.region("Traffic")).to_contain_text("the one gateway")

    ingress.upstreams, seen.expected_errors = itertools.repeat(None), ["status of 502"]
    await expect(seen.page.locator("#outage")).not_to_be_empty()
    restarted = Rig(stack)
    stack.push_async_callback(restarted.close)
    restarted.cache.put(asleep())
    await restarted.start()
    ingress.upstreams = itertools.repeat(restarted.url)
    await expect(seen.page.locator(".badge")).to_have_text("Sleeping")
    assert "the one gateway" in await seen.region("Traffic").text_content()


class Ingress:
    """Takes `/llm` off each request's path, and gives it to the next gateway."""

    def __init__(self, http, urls):
        self._http = http
        self.upstreams = itertools.cycle(urls)

    async def start(self, stack):
        runner = web.ServerRunner(web.Server(self._pass_on), shutdown_timeout=0.01)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/llm/"

    async def _pass_on(self, request):
        if (upstream := next(self.upstreams)) is None:
            return web.Response(status=502, text="<h1>Bad Gateway</h1>")
        url = upstream + request.path_qs.removeprefix("/llm")
        options = {"headers": request.headers, "data": await request.read() or None}
        async with self._http.request(request.method, url, allow_redirects=False, **options) as got:
            headers = {k: v for k, v in got.headers.items() if k.lower() != "transfer-encoding"}
            return web.Response(status=got.status, headers=headers, body=await got.read())
