"""Builds the errors that end a replica. The operator copies them to the endpoint's status."""

import logging

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason

logger = logging.getLogger(__name__)


def invalid_spec(message: str) -> FatalError:
    return FatalError(FailureReason.INVALID_SPEC, message)


def model_not_found(message: str) -> FatalError:
    return FatalError(FailureReason.MODEL_NOT_FOUND, message)


def unsupported_model(message: str) -> FatalError:
    return FatalError(FailureReason.UNSUPPORTED_MODEL, message)


def missing_torch(error: BaseException) -> str | None:
    """What to install, if the error comes from having only the `native` extra."""
    if not isinstance(error, ModuleNotFoundError) or error.name not in ("torch", "transformers"):
        return None
    return (
        f"{error.name}, which is not installed. In a checkout of the project, run `make torch` or"
        " `pip install '.[runtime]'`, and start again."
    )


def as_fatal(error: BaseException) -> FatalError:
    """Classifies any exception as out of memory or as a crash, and logs a crash's traceback."""
    if isinstance(error, FatalError):
        return error
    if advice := missing_torch(error):
        return unsupported_model(f"This model needs {advice}")
    # The text is matched because torch has no out-of-memory class for the CPU, and importing
    # torch to get the one for GPUs takes seconds.
    cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0].rstrip(".: ")
    if isinstance(error, MemoryError) or any(
        phrase in cause.lower() for phrase in ("out of memory", "allocate memory")
    ):
        return FatalError(
            FailureReason.OUT_OF_MEMORY,
            f"The runtime ran out of memory ({cause}). Give it more, or quantize the model.",
        )
    logger.error("The runtime crashed.", exc_info=error)
    return FatalError(
        FailureReason.RUNTIME_CRASHED, f"The runtime crashed ({cause}). Its log has the traceback."
    )
