import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wakeful_api.dialects.openai.custom_tools.reader import CustomInputReader


def read(arguments, step):
    reader = CustomInputReader()
    pieces = [reader.add(arguments[at : at + step]) for at in range(0, len(arguments), step)]
    return "".join(pieces) + reader.finish()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text('a"\\\n\0u}é🦩'), st.booleans(), st.sampled_from([None, 2]), st.integers(1, 9))
def test_the_text_is_the_same_however_it_is_escaped_and_split(text, is_ascii, indent, step):
    assert read(json.dumps({"input": text}, ensure_ascii=is_ascii, indent=indent), step) == text


ODD = {
    "half a surrogate pair": (r'{"input":"\ud83e.\ud83e\u0041\ud83e"}', "\ufffd.\ufffdA\ufffd"),
    "a raw newline": ('{"input":"a\nb"}', "a\nb"),
    "cut off in an escape": (r'{"input":"a\u00', "a"),
    "another argument first": (json.dumps({"why": "." * 300, "input": "a"}), "a"),
    "another argument after": ('{"input":"a","why":"b"}', "a"),
    "no JSON at all": ("ls -l", "ls -l"),
}


@pytest.mark.parametrize(("arguments", "text"), ODD.values(), ids=ODD)
def test_odd_arguments_lose_nothing(arguments, text):
    assert read(arguments, 1) == read(arguments, 1000) == text
