"""Where the Responses API keeps its state. The server that mounts the dialects provides it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from starlette.requests import Request


class StoredItem(NamedTuple):
    id: str | None
    """What an item reference finds it by. None if the id is the client's, and so may repeat."""
    document: str


@dataclass(frozen=True, slots=True)
class StoredResponse:
    """One turn, without the earlier ones. Each document is JSON in ASCII."""

    id: str
    previous_id: str | None
    document: str
    """The response without its `output`."""
    input: Sequence[StoredItem]
    output: Sequence[StoredItem]


class ResponseStore(Protocol):
    """One caller's responses. Each method raises `RequestError` if the store is down."""

    async def check(self) -> None:
        """Fails before the model has done any work, if the store is known to be down."""
        ...

    async def save(self, response: StoredResponse, references: Collection[str]) -> None:
        """Returns once every server can find it.

        The earlier turns, and the items with the ids in `references`, then last as long as it does.
        """
        ...

    async def get(self, response_id: str) -> StoredResponse | None: ...

    async def history(self, response_id: str) -> list[StoredResponse]:
        """The response and its earlier turns, oldest first, back to any that is gone.

        Their own documents, which repeat the tools and instructions in each turn, are left empty.
        """
        ...

    async def items(self, ids: Collection[str], max_bytes: int) -> dict[str, str]:
        """The documents of those that exist. Raises `RequestError` if they are over `max_bytes`."""
        ...

    async def delete(self, response_id: str) -> bool:
        """Returns whether it existed."""
        ...


ResponseStores = Callable[[Request], ResponseStore]
"""Gives the store of a request's caller, who has been admitted."""
