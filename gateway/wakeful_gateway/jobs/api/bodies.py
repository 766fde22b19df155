"""What a client posts to make a job."""

from typing import Annotated, Any

from pydantic import Field

from wakeful_api.dialects.body import Body, Json

WEEK_MS = 7 * 86_400_000


class Policy(Body):
    timeout_ms: Annotated[int, Field(alias="executionTimeout", ge=5_000, le=WEEK_MS)] = 600_000
    ttl_ms: Annotated[int, Field(alias="ttl", ge=10_000, le=WEEK_MS)] = 86_400_000
    is_low_priority: Annotated[bool, Field(alias="lowPriority")] = False


class Submission(Body):
    input: Any
    webhook: str = Field(default="", max_length=8192)
    policy: Policy | None = None
    s3_config: Json | None = Field(default=None, alias="s3Config")

    def for_worker(self) -> Json:
        return {"input": self.input} | self.given(s3Config="s3_config")
