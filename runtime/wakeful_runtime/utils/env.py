"""Reads environment variables that may come from a Secret."""

import os


def read_env(*names: str) -> str:
    """Returns the first that is set, without the newline that ends a Secret made with `echo`."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
