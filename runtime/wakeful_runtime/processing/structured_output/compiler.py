"""What every grammar backend offers, and the limits and errors that they all share."""

from abc import ABC, abstractmethod
from typing import Protocol

from wakeful_api.contract.errors import RequestError, invalid_request
from wakeful_api.contract.generation import Constraint
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.structured_output import grammar
from wakeful_runtime.processing.tool_parsers.formats import AnswerFormat


class GrammarMatcher(Protocol):
    """Tracks one answer's position in its grammar. For our own sampler it also has `allowed`."""

    @property
    def is_accepting(self) -> bool:
        """Whether the answer may end here."""

    def push(self, token: int) -> bool:
        """Advances by one token, and returns whether the grammar allows nothing further."""


class GrammarCompiler(ABC):
    """Belongs to one event loop, and does its work on other threads."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    async def matcher(
        self, constraint: Constraint | None, answer: AnswerFormat, eos_ids: frozenset[int]
    ) -> GrammarMatcher:
        """`eos_ids` end this answer, and may differ from the model's own."""
        user = grammar.UserGrammar(constraint.kind, constraint.source) if constraint else None
        spec = grammar.GrammarSpec(user, answer)
        if (size := spec.size) > (limit := self._limits.max_grammar_bytes):
            message = f"It has {size} bytes, over the limit of {limit} (WAKEFUL_MAX_GRAMMAR_BYTES)."
            raise invalid_request(message, spec.error_field)
        try:
            return await self._new_matcher(spec, eos_ids)
        except grammar.GrammarError as error:
            field = "toolbox" if isinstance(error, grammar.ToolSchemaError) else spec.error_field
            raise invalid_request(str(error), field) from None
        except TimeoutError:
            message = (
                f"It did not compile within the limit of {self._limits.max_grammar_seconds:g} s"
                " (WAKEFUL_MAX_GRAMMAR_SECONDS)."
            )
            raise invalid_request(message, spec.error_field) from None

    @abstractmethod
    async def _new_matcher(
        self, spec: grammar.GrammarSpec, eos_ids: frozenset[int]
    ) -> GrammarMatcher:
        """Raises `GrammarError` or `TimeoutError`."""


def matcher_failure(cause: str, field: str) -> RequestError:
    return invalid_request(f"It cannot be enforced any further: {cause}.", field)
