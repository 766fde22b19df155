"""A page that is being watched, and endpoints for it to show."""

import asyncio
import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from playwright.async_api import expect

from tests.gateway.harness import conditions, endpoint

KEYS = """
- {name: all, key: sk-everything}
- {name: tea, key: sk-tea-only, endpoints: [tea/*]}
"""
MARKUP = """<img src=x onerror="document.title='run'"><b>bold</b> &amp; </p>"""
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
MODEL = {
    "name": "some/model",
    "dtype": "bfloat16",
    "quantization": "int8",
    "originalWeightBytes": 724_000_000,
    "weightBytes": 373_000_000,
    "cacheBytes": 1_500_000_000,
    "contextLength": 8192,
}
WAKE = {
    "decide": 0.01,
    "schedule": 0.02,
    "start": 0.3,
    "import": 0.4,
    "load": 1.2,
    "firstToken": 0.07,
}

_FLAWS = Path(__file__).with_name("flaws.js").read_text()


def asleep(name="chat", namespace="default", status=None, **spec):
    known = {"phase": "Sleeping", "engine": "builtin", "model": MODEL}
    return endpoint(name, namespace, known | (status or {}), **spec)


def awake(name="chat", namespace="default", status=None, **spec):
    counts = {"phase": "Ready", "readyReplicas": 1, "desiredReplicas": 1}
    return asleep(name, namespace, counts | (status or {}), **spec)


def waking(reason, message, **status):
    [progressing] = conditions("Progressing", reason, message)
    known = {"phase": "Waking", "desiredReplicas": 1}
    return asleep(status=known | {"conditions": [progressing | {"status": "True"}]} | status)


def failed(name, message, **spec):
    status = {"phase": "Failed", "conditions": conditions("Ready", "ModelNotFound", message)}
    return endpoint(name, status=status, **spec)


class Visit:
    def __init__(self, page, url):
        self.page = page
        self.requests = []
        self.expected_errors = []
        """Patterns. The browser logs each refusal that a test brings about."""
        self._host = urlsplit(url).netloc
        self._errors = []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self._errors.append(str(error)))
        page.on("console", lambda message: self._errors.append(message.text))
        self.names = page.locator("#rows .name")
        self.message = page.get_by_role("textbox", name="Message")
        self.answer = page.locator(".answer").last

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def figure(self, title):
        return self.page.get_by_role("figure", name=title).locator(".figure")

    async def enter(self, key):
        await self.page.get_by_label("API key").fill(key)
        await self.page.keyboard.press("Enter")

    async def say(self, text):
        await self.message.fill(text)
        await self.message.press("Enter")

    async def run_snippets(self, key):
        """What the curl and the Python of the open dialog print."""
        printed = []
        for language, runner in (("curl", "sh"), ("Python", sys.executable)):
            await self.button(language).click()
            code = await self.page.locator("#snippet").text_content()
            assert key not in code
            process = await asyncio.create_subprocess_exec(
                *(runner, "-c", code),
                stdout=asyncio.subprocess.PIPE,
                env={"PATH": os.environ["PATH"], "WAKEFUL_API_KEY": key, "PYTHONUTF8": "1"},
            )
            printed.append((await process.communicate())[0].decode())
            assert process.returncode == 0
        await self.page.keyboard.press("Escape")
        await expect(self.page.get_by_role("dialog")).to_be_hidden()
        return printed

    async def flaws(self):
        """Text that is too faint, broken words, overflow, nameless controls, and motion."""
        return await self.page.evaluate(_FLAWS)

    def assert_clean(self):
        is_expected = re.compile("|".join(self.expected_errors) or "(?!)").search
        assert [each for each in self._errors if not is_expected(each)] == []
        assert {urlsplit(url).netloc for url in self.requests} == {self._host}
