import pytest

from tests.runtime.processing.folders import (
    byte_level,
    prompts_of,
    sentencepiece,
    write_tokenizer,
)


@pytest.fixture(scope="package")
def prompts(tmp_path_factory):
    return prompts_of(write_tokenizer(tmp_path_factory.mktemp("grammar")))


@pytest.fixture(scope="package", params=[byte_level, sentencepiece])
def either_prompts(request, tmp_path_factory):
    return prompts_of(write_tokenizer(tmp_path_factory.mktemp("grammar"), request.param))
