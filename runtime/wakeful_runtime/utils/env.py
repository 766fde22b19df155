"""Reads variables that may come from a Secret."""

import os


def read_env(*names: str) -> str:
    """The first that is set, less the line break that ends a Secret made with `echo`."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
