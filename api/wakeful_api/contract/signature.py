"""How a registered model takes a row of a data frame."""

from typing import Any

from wakeful_api.contract.base import Message


class Signature(Message):
    columns: list[str]
    """The keys of `Input.columns`. If there is only one, it may take a row's first text."""
    params: dict[str, Any] | None = None
    """The parameters that a call may set, with their defaults. None allows any."""
