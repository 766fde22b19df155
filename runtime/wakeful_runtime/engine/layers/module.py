"""The base class of layers and models: the part of `torch.nn.Module` that is needed here."""

from functools import cached_property
from typing import TypeVar

M = TypeVar("M", bound="Module")


class Module:
    """Loads its weights in `__init__`, and computes in `__call__`."""

    def modules(self, kind: type[M]) -> list[M]:
        """Returns the modules of one kind among its attributes, their lists, and so on down."""
        return [each for each in self._descendants if isinstance(each, kind)]

    @cached_property
    def _descendants(self) -> tuple["Module", ...]:
        found: list[Module] = [self]
        for module in found:  # The list grows as it is walked.
            for attribute in vars(module).values():
                if isinstance(attribute, Module):
                    found.append(attribute)
                elif isinstance(attribute, list):
                    found += [each for each in attribute if isinstance(each, Module)]
        return tuple(found[1:])
