"""One job for a handler, and the events that answer it.

One `Taken`, any number of `Chunk`s and `Progress`es, one `Returned`. Until `Taken` no work has been
done, and `replica_busy` may still come. `replica_lost` after it means that the worker died.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from wakeful_api.contract.base import Message
from wakeful_api.contract.generation import Aborted


class RunRequest(Message):
    id: str = Field(pattern=r"^[-\w]{1,128}$")
    """The handler sees it as `job["id"]`."""
    input: Any = None
    extras: dict[str, Any] = {}
    """More keys of the handler's `job`, such as `s3Config`."""


class Taken(Message):
    type: Literal["taken"] = "taken"
    capacity: int
    """How many jobs the replica now takes at once. A handler may change it while it runs."""


class Chunk(Message):
    type: Literal["chunk"] = "chunk"
    output: Any = None


class Progress(Message):
    """A progress report, which replaces the one before."""

    type: Literal["progress"] = "progress"
    output: Any = None


class Returned(Message):
    type: Literal["returned"] = "returned"
    output: Any = None
    error: str | None = None
    """If set, the job itself has failed, and a retry would not help."""


RunEvent = Taken | Chunk | Progress | Returned
WireRunEvent = Annotated[RunEvent | Aborted, Field(discriminator="type")]
