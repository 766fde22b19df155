from functools import cache

import pytest

from tests.runtime.processing.helpers import make_preprocessor
from tests.runtime.processing.renderers.templates import SOURCES, write_model


@pytest.fixture(scope="package")
def with_template(tmp_path_factory):
    """Takes a template's name or its source, and returns a preprocessor."""

    @cache
    def make(template):
        if template.endswith(".jinja") and template.removesuffix(".jinja") not in SOURCES:
            pytest.skip(f"The real template {template} is not at hand")
        source = SOURCES.get(template.removesuffix(".jinja"), template)
        return make_preprocessor(write_model(tmp_path_factory.mktemp("chat"), source), 2**20)

    return make
