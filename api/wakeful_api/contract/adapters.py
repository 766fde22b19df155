"""Which LoRA adapters a replica should have, and what it says of each.

An adapter's *version* is its content, named by a digest. A name stands for one version at a time,
and an answer keeps the version that it began with.
"""

import hashlib

from wakeful_api.contract.base import PREFIX, Message
from wakeful_api.contract.errors import Failure

ADAPTERS_PATH = f"{PREFIX}/adapters"
ADAPTERS_VARIABLE = "WAKEFUL_ADAPTERS"
"""Gives a replica the `AdapterSet` that it starts with."""


class AdapterSource(Message):
    name: str
    model: str
    """A claim arrives as its mounted folder."""
    revision: str | None = None
    digest: str | None = None
    """The content that it must have. None until a replica has loaded it."""
    pins: dict[str, str] = {}
    """The commits at which that content was found."""

    @property
    def location(self) -> tuple[str, str | None]:
        return self.model, self.revision


class WantedAdapter(AdapterSource):
    fallback: AdapterSource | None = None
    """The version that this one replaces, which answers if this one cannot be loaded."""


class AdapterSet(Message):
    adapters: list[WantedAdapter] = []
    retired: list[AdapterSource] = []
    """Recent versions, newest first. One is loaded only to resume an answer that began with it."""

    @property
    def id(self) -> str:
        return hashlib.sha256(self.to_line()).hexdigest()[:16] if self.versions else ""

    @property
    def versions(self) -> list[AdapterSource]:
        fallbacks = (each.fallback for each in self.adapters if each.fallback)
        return [*self.adapters, *fallbacks, *self.retired]


class AdapterReport(AdapterSource):
    """`model` and `revision` are as wanted. `digest` is of the version that answers, if any."""

    failure: Failure | None = None
    """Why the wanted version is not loaded."""
