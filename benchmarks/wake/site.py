"""What a row needs of the place where its endpoints run: the cluster, or `wakeful up`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import openai

from wakeful_api.resource.base import Manifest


class Site(Protocol):
    @property
    def client(self) -> openai.OpenAI: ...

    def apply(self, name: str, **spec: Any) -> str:
        """Creates or replaces an endpoint of the pool, and returns its name in requests."""

    def remove(self, name: str) -> None: ...

    def status(self, name: str) -> Manifest: ...

    def wait_until_gone(self, name: str) -> None:
        """Waits until the endpoint has served, and sleeps, and its last replica has ended."""

    def wait_until_idle(self, pool_size: int) -> None:
        """Waits until the only pods are warm standbys."""


@contextmanager
def sleeping_endpoint(site: Site, name: str, **spec: Any) -> Iterator[str]:
    """Yields the name in requests of an endpoint that has served, and sleeps after a second."""
    model = site.apply(name, autoscaling={"idleTimeout": "1s"}, **spec)
    try:
        site.wait_until_gone(name)
        yield model
    finally:
        site.remove(name)


def check_claimed_standby(site: Site, name: str) -> None:
    """Call it once the endpoint sleeps again, when its last wake has been reported."""
    if not (wake := site.status(name).get("lastWake", {})).get("standby"):
        raise SystemExit(f"{name} did not wake from the pool: {wake}")


def first_token_s(client: openai.OpenAI, model: str, prompt: str) -> float:
    began = time.perf_counter()
    with client.completions.create(
        model=model,
        prompt=prompt,
        max_tokens=4,
        temperature=0,
        stream=True,
        extra_body={"ignore_eos": True},
    ) as stream:
        next(chunk for chunk in stream if chunk.choices[0].text)
        seconds = time.perf_counter() - began
        list(stream)
    return seconds
