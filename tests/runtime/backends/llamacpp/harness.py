"""A llama.cpp backend in the test's own process, over a real llama-server."""

import os
from functools import partial
from pathlib import Path

from tests.programs import program
from tests.runtime import replicas
from wakeful_api.contract.generation import Finished, GenerateRequest, Token
from wakeful_runtime.backends.llamacpp.backend import LlamacppBackend

running = partial(replicas.running, make=LlamacppBackend)


def path_with_llama_server():
    return os.pathsep.join([os.environ["PATH"], str(Path(program("llama-server")).parent)])


class Reply:
    def __init__(self, events):
        self.started, *self.tokens, self.finished = events
        assert all(isinstance(each, Token) for each in self.tokens)
        assert isinstance(self.finished, Finished)
        self.ids = [each.id for each in self.tokens]
        self.text = "".join(each.text for each in self.tokens)
        self.calls = [call for each in self.tokens for call in each.tool_calls or ()]


async def ask(replica, **fields):
    defaults = {"max_tokens": 20, "sampling": {"temperature": 0}}
    request = GenerateRequest(
        **defaults | ({} if "messages" in fields else {"prompt": "\n"}) | fields
    )
    return Reply([event async for event in replica.generate(request)])
