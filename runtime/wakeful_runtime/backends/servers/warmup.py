"""What the standbys of llama.cpp and vLLM share."""

from wakeful_api.contract import launching
from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.backends.servers.process import ServerProcess

_MAX_ERROR_CHARS = 600


def warm_up_failed(engine: Engine, server: ServerProcess, status: int | None) -> FatalError:
    how = "was killed" if status is None else f"exited with status {status}"
    last = server.lines[-1][-_MAX_ERROR_CHARS:].rstrip(".") if server.lines else "none"
    return FatalError(
        FailureReason.RUNTIME_CRASHED,
        f"{launching.PROGRAMS[engine][0]} {how} in a standby. Its last output: {last}."
        " Check the pool's image and resources.",
    )
