import pytest

from tests.runtime.processing.helpers import (
    byte_level,
    make_preprocessor,
    sentencepiece,
    write_tokenizer,
)


@pytest.fixture(scope="package")
def preprocessor(tmp_path_factory):
    return make_preprocessor(write_tokenizer(tmp_path_factory.mktemp("grammar")))


@pytest.fixture(scope="package", params=[byte_level, sentencepiece])
def either_preprocessor(request, tmp_path_factory):
    return make_preprocessor(write_tokenizer(tmp_path_factory.mktemp("grammar"), request.param))
