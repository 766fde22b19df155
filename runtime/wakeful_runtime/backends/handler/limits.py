"""Size limits and timeouts for a handler."""

from pydantic import PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict


class HandlerLimits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAKEFUL_", env_ignore_empty=True, frozen=True)

    max_chunk_bytes: PositiveInt = 2**20
    """The limit on each value that a streaming handler yields."""
    max_output_bytes: PositiveInt = 20 * 2**20
    """The limit on a result or a progress update."""
    handler_start_seconds: PositiveFloat = 3600
    """How long the handler may take to poll for its first job."""
    handler_cancel_seconds: PositiveFloat = 15
    """How long it may take to stop a cancelled job."""
    handler_silence_seconds: PositiveFloat = 30
    """How long it may go without a ping or, if it has no job, without polling for one."""
