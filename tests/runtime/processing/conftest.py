from functools import cache

import pytest

from tests.runtime.processing.tool_models import family_preprocessor


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return cache(lambda family: family_preprocessor(tmp_path_factory.mktemp("tools"), family))
