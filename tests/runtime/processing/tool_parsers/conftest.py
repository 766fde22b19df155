import functools

import pytest

from tests.runtime.processing.tool_parsers.speaker import Speaker


@pytest.fixture(scope="session")
def speaker_of(tmp_path_factory):
    @functools.cache
    def speaker_of(name, has_tokens=True):
        return Speaker(name, tmp_path_factory.mktemp("family"), has_tokens=has_tokens)

    return speaker_of
