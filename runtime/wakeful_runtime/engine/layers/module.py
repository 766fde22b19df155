"""The base class of layers and models: the part of `torch.nn.Module` that is needed here."""

from collections.abc import Iterator
from typing import TypeVar

M = TypeVar("M", bound="Module")


class Module:
    """Loads its weights in `__init__`, and computes in `__call__`."""

    def modules(self, kind: type[M]) -> Iterator[M]:
        """Yields the modules of one kind among its attributes, their lists, and so on down."""
        for attribute in vars(self).values():
            for child in attribute if isinstance(attribute, list) else [attribute]:
                if isinstance(child, kind):
                    yield child
                if isinstance(child, Module):
                    yield from child.modules(kind)
