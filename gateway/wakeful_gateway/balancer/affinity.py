"""Which replica likely holds a prompt's prefix.

A prompt's beginning ranks the replicas by rendezvous hashing, and the first that is not much
busier than the least busy gets it. So gateways agree with no shared state, and a replica that
comes or goes moves only its own share of the chats.
"""

import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from wakeful_api.contract.chat import Image
from wakeful_api.contract.generation import GenerateRequest

_HEAD_CHARACTERS = 1024
_CHARACTERS_PER_TOKEN = 4
# To read a shorter prompt afresh costs less than to share a busier replica.
_LONG_CHARACTERS = 256
_LOAD_FACTOR = 1.5
_LOAD_SLACK = 4

Part = int | str | Image


class Affinity(NamedTuple):
    digest: bytes
    is_strong: bool
    """A weak one only chooses among the least busy."""


@dataclass(eq=False, slots=True)
class Kin:
    """The choices of one prompt. They stay together, so a harmful one costs one replica a try."""

    prompt: object = None
    uid: str | None = None
    """Of the pod that the last of them went to."""


def of(request: GenerateRequest) -> Affinity:
    """The same for each turn of a chat, and different for chats that share a system prompt."""
    digest, length = blake2b((request.adapter or "").encode(), digest_size=16), 0
    is_opening = True
    for role, content in _passages(request):
        head = _head([content] if isinstance(content, str) else content)
        length += len(head)
        if is_opening:
            digest.update(head.encode(errors="replace"))
        elif length >= _LONG_CHARACTERS:
            break
        is_opening &= role != "user"
    return Affinity(digest.digest(), length >= _LONG_CHARACTERS)


def choose(loads: Mapping[str, int], affinity: Affinity | None) -> str:
    """One of the pod UIDs, given how many requests each has."""
    most: float = min(loads.values())
    if affinity and affinity.is_strong:
        most = most * _LOAD_FACTOR + _LOAD_SLACK
    uids = [uid for uid, load in loads.items() if load <= most]
    if affinity is None:
        # At random, or every gateway would favour the same replica.
        return random.choice(uids)
    return max(uids, key=lambda uid: blake2b(uid.encode(), key=affinity.digest).digest())


def _passages(request: GenerateRequest) -> Iterator[tuple[str, Iterable[Part]]]:
    yield "columns", request.columns.values()
    if request.infill:
        yield "user", request.infill.prefix
    yield "prompt", request.prompt or ""
    for message in request.messages or ():
        yield message.role, message.content


def _head(parts: Iterable[Part]) -> str:
    head = ""
    for part in parts:
        if isinstance(part, int):
            head += f"{part % 16**_CHARACTERS_PER_TOKEN:0{_CHARACTERS_PER_TOKEN}x}"
        elif isinstance(part, Image):
            # Pictures of one format begin alike.
            head += part.url[-_LONG_CHARACTERS:]
        else:
            head += part[:_HEAD_CHARACTERS]
        if len(head) >= _HEAD_CHARACTERS:
            break
    return head[:_HEAD_CHARACTERS]
