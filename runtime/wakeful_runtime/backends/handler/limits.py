"""How much a handler may send, and how long it may take over what is not a job."""

from pydantic import PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict


class HandlerLimits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAKEFUL_", env_ignore_empty=True, frozen=True)

    max_chunk_bytes: PositiveInt = 2**20
    """Of one yield."""
    max_output_bytes: PositiveInt = 20 * 2**20
    """Of a result, or a progress update."""
    handler_start_seconds: PositiveFloat = 3600
    """Until it asks for its first job."""
    handler_cancel_seconds: PositiveFloat = 15
    """To give up a cancelled job."""
    handler_silence_seconds: PositiveFloat = 30
    """Without a ping, or if it has no job, without asking for one."""
